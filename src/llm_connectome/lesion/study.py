"""`connectome lesion RUN`: the studies over a run's layers, with results kept in its folder and in Neo4j."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from llm_connectome.console import Advance, duration, progress, say, scaled
from llm_connectome.errors import ConnectomeError, memory_errors
from llm_connectome.graphdb.connection import Database
from llm_connectome.graphdb.inventory import scope_of
from llm_connectome.graphdb.loader import load_run
from llm_connectome.graphdb.runs import check_owner
from llm_connectome.lesion.controls import matched_sets
from llm_connectome.lesion.damage import against_controls, damage, predicting
from llm_connectome.lesion.effects import NextLayer, measured_concentration, weights_against_effects
from llm_connectome.lesion.forward import Lesion, check_shortcut
from llm_connectome.lesion.scoreboard import SOURCES, layers_run, lesion_trials
from llm_connectome.lesion.scores import scores
from llm_connectome.lesion.targets import OwnLesion, Target, chosen_target
from llm_connectome.lesion.text import HeldOut
from llm_connectome.lesion.where_they_fire import (
    Effects,
    against_controls_where_they_fire,
    changed_predictions,
    effects_where_they_fire,
)
from llm_connectome.model.devices import resolve_device
from llm_connectome.model.run_model import RunModel
from llm_connectome.schema.environment import Environment
from llm_connectome.schema.features import Features
from llm_connectome.schema.networks import DRIVES, VIRTUAL, lacks_network
from llm_connectome.schema.results import LESION, Measured, StoredResult, Value, lesion_figures
from llm_connectome.schema.scoreboard import BY_LAYER, OVER_ALL
from llm_connectome.schema.settings import STUDIES, LesionSettings, checked_layers, validated
from llm_connectome.store.files import value_hash
from llm_connectome.store.home import Home
from llm_connectome.store.paths import ResultKey
from llm_connectome.store.pieces import Pieces
from llm_connectome.store.results import (
    find_result,
    has_effects,
    holds,
    remove_namesakes,
    trials_paths,
    write_changes,
    write_effects,
    write_result,
    write_trials,
)
from llm_connectome.store.run import RunFolder

_VERSION = 1
"""Raise it with any change that alters results, so that stored ones are not taken for finished."""
_EFFECT_SOURCES = 64


def lesion(
    run: str,
    *,
    features: Features | None = None,
    supernode: tuple[int, int] | str | None = None,
    name: str | None = None,
    device: str = "auto",
    load: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Run the studies, or lesion `features` or a `supernode` (layer, index). Stored results are reused.

        lesion("demo", layers=[2, 3], only="hubs")
        lesion("demo", features=db.search("demo", "exception"), name="exceptions")

    `settings` are the command's options. It returns a row a measure: study, layer, name, value, the 95%
    interval as low and high, and the mean of any null.
    """
    own = OwnLesion(features, supernode, name)
    return lesion_run(Home(), str(run), own, validated(LesionSettings, settings), device, load)


@memory_errors("Finished work is kept. Free some of it")
def lesion_run(home: Home, run: str, own: OwnLesion, settings: LesionSettings, device: str, load: bool) -> pd.DataFrame:
    with home.lock(run, "lesion"), Database(Environment(home=home.path)) if load else nullcontext() as database:
        folder = home.open(run).require_computed()
        target = chosen_target(folder, scope_of(folder, home, database), own, settings)
        if target is None and VIRTUAL not in folder.networks:
            if "hubs" not in (settings.only or STUDIES):
                folder.require(VIRTUAL)
            say(f"{lacks_network(run, VIRTUAL, folder.manifest.cannot_have[VIRTUAL.name])} Only hubs are lesioned.")
        elif target is None and DRIVES not in folder.networks and BY_LAYER in (settings.only or STUDIES):
            say(f"{lacks_network(run, DRIVES, folder.manifest.cannot_have.get(DRIVES.name))} Only FEEDS is scored.")
        study = Study(folder, settings, resolve_device(device))
        jobs = list(study.jobs(target))
        if database:
            check_owner(database, run, folder.manifest.id)
        results = study.complete(jobs)
        if target:
            remove_namesakes(folder, jobs[0].key)
        if database:
            load_run(database, folder)
    rows = lesion_figures({(job.layer, job.key.network): found for job, found in results})
    return pd.DataFrame(rows).astype(dict.fromkeys(["value", "low", "high", "null"], float))


def _fingerprint(value: object) -> int:
    return int(value_hash(value)[:13], 16)


class Job(NamedTuple):
    study: str
    layer: int
    settings: dict[str, Value]
    """Those that the result depends on."""
    passes: int
    reaches_logits: bool
    work: Callable[[Pieces, Advance], Measured]
    lesioned: tuple[int, ...] = ()
    """The layers, for a lesion against controls and for the scoreboard."""
    method: str = "lesion"

    @property
    def key(self) -> ResultKey:
        return ResultKey(self.layer, LESION + self.study, self.method)


class Study:
    """The caller holds the run's lock."""

    def __init__(self, run: RunFolder, settings: LesionSettings, device: str) -> None:
        self._run, self._settings = run, settings
        self._source = RunModel.moved(run.manifest, device, model=settings.model, transcoders=settings.transcoders)
        self._text = HeldOut(run, settings, self._source)

    def jobs(self, target: Target | None) -> Iterator[Job]:
        run, settings = self._run, self._settings
        shared: dict[str, Value] = {"version": _VERSION, "seed": settings.seed, "tokens": self._text.tokens}
        shared["text"] = _fingerprint(self._text.windows.sha256)

        def against_matched(study: str, chosen: Lesion) -> Job:
            features = _fingerprint({layer: indices.tolist() for layer, indices in chosen.items()})
            own = shared | {"controls": settings.controls, "features": features}
            return Job(
                study, min(chosen), own, settings.controls + 2, True, partial(self._damage, chosen), tuple(chosen)
            )

        if target:
            job = against_matched(*target)
            both = partial(self._damage, target.features, where_they_fire=job.key)
            yield job._replace(work=both, passes=2 * job.passes)
            return
        layers, studies = checked_layers(run.name, run.manifest.layers, settings.layers), settings.only or STUDIES
        linked = [layer for layer in layers if layer in run.manifest.transitions]
        scored = [layer for layer in layers if len(layers_run(run, layer)) > 1 and BY_LAYER in studies]
        if not scored and "hubs" not in studies and not (linked and set(studies) - {BY_LAYER}):
            raise ConnectomeError(f"These studies need a layer and the next, and run {run.name} has no such pair here.")
        if scored:
            yield from self._scoreboard_jobs(scored, shared)
        for layer in layers if "hubs" in studies else []:
            features = run.table(layer, "features", ["index", "hub"]).to_pandas()
            yield against_matched("hubs", {layer: features["index"][features["hub"]].to_numpy()})
        for study, size, work in ("effects", "sources", self._effects), ("coupling", "supernodes", self._coupling):
            for layer in linked if study in studies else []:
                count = getattr(settings, size) or _EFFECT_SOURCES
                yield Job(study, layer, shared | {size: count}, count, False, partial(work, layer))

    def _scoreboard_jobs(self, layers: list[int], shared: dict[str, Value]) -> Iterator[Job]:
        """One a layer, and then one that pools them with any that were scored before."""
        run, sources = self._run, self._settings.sources or SOURCES
        own = shared | {"sources": sources, "tokens": self._settings.tokens}
        for layer in layers:
            work = partial(self._scoreboard, layer, sources)
            yield Job(BY_LAYER, layer, own, sources, False, work, layers_run(run, layer), "scoreboard")
        earlier = {n: find_result(run, ResultKey(n, LESION + BY_LAYER, "scoreboard")) for n in trials_paths(run)}
        pooled = {n: found.settings for n, found in earlier.items() if found} | dict.fromkeys(layers, own)
        settings: dict[str, Value] = {"pooled": _fingerprint(sorted(pooled.items()))}
        yield Job(OVER_ALL, run.manifest.layers[0], settings, 0, False, self._pooled, run.manifest.layers, "scoreboard")

    def _scoreboard(self, layer: int, sources: int, pieces: Pieces, advance: Advance) -> Measured:
        run, settings, layers = self._run, self._settings, layers_run(self._run, layer)
        trials = lesion_trials(
            run, self._source, self._text, layer, sources, settings.tokens, settings.seed, pieces, advance
        )
        write_trials(run, layer, trials, layers)
        write_effects(run, DRIVES, layer, trials[trials["network"] == DRIVES.table].dropna(subset="strength"), layers)
        return scores(trials, settings.seed)

    def _pooled(self, _pieces: Pieces, _advance: Advance) -> Measured:
        parts = [pd.read_parquet(self._run.reading(path)) for path in trials_paths(self._run).values()]
        return scores(pd.concat(parts, ignore_index=True), self._settings.seed)

    def _is_whole(self, job: Job) -> bool:
        """Whether the files beside a stored result are there too."""
        if job.study == BY_LAYER:
            return has_effects(self._run, DRIVES, job.layer) and job.layer in trials_paths(self._run)
        if job.study not in (*STUDIES, OVER_ALL):
            return holds(self._run, job.key.path("parquet"))
        return job.study != "effects" or has_effects(self._run, VIRTUAL, job.layer)

    def complete(self, jobs: list[Job]) -> list[tuple[Job, Measured]]:
        run, results = self._run, {}
        for number, job in enumerate(jobs):
            old = find_result(run, job.key)
            if old and old.settings == job.settings and self._is_whole(job):
                results[number] = old.result
        if todo := [number for number in range(len(jobs)) if number not in results]:
            seconds = dict(zip(todo, self._seconds([jobs[number] for number in todo]), strict=True))
            trials = sum(jobs[number].passes for number in todo)
            cost = duration(sum(seconds.values()))
            say(f"Expect up to {cost} for {trials:,} passes over {self._text.tokens:,} tokens.")
            with progress("Lesioning", sum(seconds.values())) as advance:
                for number in todo:
                    results[number] = self._work(jobs[number], scaled(advance, seconds[number]))
        return [(job, results[number]) for number, job in enumerate(jobs)]

    def _work(self, job: Job, advance: Advance) -> Measured:
        run = self._run
        pieces = Pieces(run.path, run.key_of(job.key.made_from(job.lesioned)), job.key, job.settings)
        with run.timed("lesion"):
            result = job.work(pieces, advance)
            write_result(run, StoredResult(**job.key._asdict(), settings=job.settings, result=result), job.lesioned)
        pieces.clear()
        return result

    def _seconds(self, jobs: list[Job]) -> list[float]:
        """From one timed batch. A trial's dictionaries and comparisons cost about a layer, or a third of the head."""
        model, windows = self._source.model, [self._text.windows[n] for n in self._text.sample]
        check_shortcut(model, windows[0])
        ids, counted = model.batch(windows[: max(1, model.logit_batch_tokens // max(map(len, windows)))])
        times = []
        for work in model.run, model.logits:
            started = time.monotonic()
            work(ids)
            counted.sum().item()  # Waits for a GPU.
            times.append((time.monotonic() - started) * self._text.tokens / len(counted))
        depth = len(model.layers)
        layer, head = times[0] / depth, max(0, times[1] - times[0])
        return [
            job.passes
            * (
                (depth - job.layer + 1) * layer + 1.3 * head
                if job.reaches_logits
                else 2 * max(1.5, len(job.lesioned)) * layer
            )
            for job in jobs
        ]

    def _damage(
        self, chosen: Lesion, pieces: Pieces, advance: Advance, where_they_fire: ResultKey | None = None
    ) -> Measured:
        settings, text, dictionaries = self._settings, self._text, self._source.dictionaries(chosen)
        if not (size := sum(map(len, chosen.values()))):
            advance(1)
            return Measured().lacks(["loss", "kl"], "The layer has no edges, so no hubs.")
        rng, sets, totals = np.random.default_rng(settings.seed), {}, np.zeros((2, 2))
        for layer, indices in chosen.items():
            table = self._run.table(layer, "features").to_pandas().set_index("index")
            table["size"] = table["mean_activation"].abs() * dictionaries[layer].lengths().numpy()[table.index]
            sets[layer] = matched_sets(table, indices, settings.controls, rng)
            amounts = pd.concat([table["frequency"], table["frequency"] * table["size"]], axis=1)
            totals += [amounts.loc[indices].sum(), amounts.loc[np.concatenate(sets[layer])].sum() / settings.controls]
        lesions = [chosen, *({layer: sets[layer][number] for layer in sets} for number in range(settings.controls))]
        windows = [text.windows[number] for number in text.sample]
        advance = scaled(advance, 0.5 if where_they_fire else 1)
        sums = damage(self._source.model, dictionaries, lesions, windows, pieces, advance)
        predicted = np.array([len(predicting(window)) for window in windows])
        result = against_controls(sums, predicted, text.windows.documents[text.sample], settings.seed)
        with np.errstate(divide="ignore", invalid="ignore"):
            frequency, amount = totals[1] / totals[0]
        result.put(features=size, matched_frequency=frequency, matched_size=amount)
        if where_they_fire:
            result.merge(self._where_they_fire(where_they_fire, lesions, pieces, advance))
        return result.draw("features", *zip(*((n, i) for n in chosen for i in chosen[n].tolist()), strict=True))

    def _where_they_fire(self, key: ResultKey, lesions: list[Lesion], pieces: Pieces, advance: Advance) -> Measured:
        source, settings, layers = self._source, self._settings, sorted(lesions[0])
        text, intact = self._text.activations(layers, source)

        def effects(lesion: Lesion) -> Effects:
            dictionaries = source.dictionaries(layers)
            return effects_where_they_fire(
                source.model, dictionaries, lesion, text, intact, settings.tokens, settings.seed
            )

        sums = []
        for number, control in enumerate(lesions[1:]):
            sums.append(pieces.array(["control", number], partial(lambda own: effects(own).sums, control)))
            advance(1 / len(lesions))
        own = effects(lesions[0])
        write_changes(self._run, key, changed_predictions(own, text, source.files[0].tokenizer), layers)
        advance(1 / len(lesions))
        return against_controls_where_they_fire([own.sums, *sums], settings.seed)

    def _next_layer(self, layer: int) -> NextLayer:
        return NextLayer(self._source.model, self._source.dictionaries([layer, layer + 1]), layer, self._text.windows)

    def _effects(self, layer: int, pieces: Pieces, advance: Advance) -> Measured:
        feeds, trials = self._run.edges(VIRTUAL, layer).to_pandas(), self._next_layer(layer)
        sources = (
            feeds.groupby("source")["weight"].sum().nlargest(self._settings.sources or _EFFECT_SOURCES).index.to_numpy()
        )
        edges = feeds[feeds["source"].isin(sources)].assign(effect=np.nan)
        for source, windows in zip(sources.tolist(), self._text.windows_for(layer, sources), strict=True):
            effect = pieces.array([source, windows], partial(trials.effect, np.array([source]), windows))
            own = edges["source"] == source
            edges.loc[own, "effect"] = effect[edges["target"][own]]
            advance(1 / len(sources))
        result = weights_against_effects(edges, self._settings.seed)
        write_effects(self._run, VIRTUAL, layer, edges.dropna(subset="effect"))
        return result

    def _coupling(self, layer: int, pieces: Pieces, advance: Advance) -> Measured:
        run, trials, effects = self._run, self._next_layer(layer), {}
        upstream, groups = run.membership(layer), range(min(self._settings.supernodes, run.layer(layer).supernodes))
        for group in groups:
            effects[group] = pieces.array(
                group, partial(trials.effect, np.flatnonzero(upstream == group), self._text.sample)
            )
            advance(1 / len(groups))
        feeds = run.edges(VIRTUAL, layer).to_pandas()
        return measured_concentration(effects, feeds, upstream, run.membership(layer + 1), self._settings.seed)
