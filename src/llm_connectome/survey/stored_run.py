"""`connectome analyze RUN`: the methods over a run's layers, with results kept in its folder."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import igraph as ig
import numpy as np
import pandas as pd

from llm_connectome.analysis.graphs import from_edges
from llm_connectome.console import Advance, duration, progress, say, scaled
from llm_connectome.errors import ConnectomeError, TooLargeError
from llm_connectome.matrices.coactivation import pairs_at
from llm_connectome.matrices.cpu import NumbaBackend
from llm_connectome.matrices.stored_layer import StoredLayer
from llm_connectome.schema.networks import COACTIVATION, NETWORKS, Network
from llm_connectome.schema.results import Measured, StoredResult
from llm_connectome.schema.settings import GRAPH_METHODS, MAX_EDGES, AnalysisSettings, checked_layers
from llm_connectome.store.paths import ResultKey
from llm_connectome.store.results import EDGE_ENDS, find_result, write_result
from llm_connectome.store.run import RunFolder
from llm_connectome.store.shards import has_activations
from llm_connectome.survey import bands, toolbox, whole_matrices
from llm_connectome.survey.costs import Shape, method_seconds
from llm_connectome.survey.whole_matrices import MAX_CONTROL_ENTRIES, MAX_SPECTRUM_FEATURES
from llm_connectome.workers import Workers

PAPER_THRESHOLD = 0.15
# Each robustness check: its density as a multiple of the run's, and whether it gets nulls.
ROBUSTNESS = {"half": (0.5, True), "twice": (2, True), "five_times": (5, False)}
COACTIVATION_ROBUSTNESS = {"threshold": (2, False), "token_only": (1, False)}
FEW_NULLS = 3
"""For the checks without nulls: enough for the means in ω and σ, and too few for z-scores."""
type Derived = Measured | pd.DataFrame | list[bands.Half]


class Job(NamedTuple):
    layer: int
    network: str
    methods: Sequence[str]
    settings: AnalysisSettings
    edges: int
    """About how many, for the expected time."""
    derive: Callable[[StoredLayer], Derived] | None
    """From the activations, the result itself or the graphs to analyse. None for the run's own edges."""
    check: bool = False
    """Whether it is a robustness check, to be compared with the graph that it varies."""


def _derive_layer(run: RunFolder, layer: int, jobs: Mapping[int, Job], advance: Advance) -> dict[int, Derived]:
    """A layer's jobs go together, since most need the same sums.

    The bands need none of those. They run beside the rest, and so use the cores that its serial steps leave idle.
    """
    stored, found = StoredLayer(run.require_here(), layer, NumbaBackend(remembers=True)), {}
    side = ThreadPoolExecutor(1)
    beside = {number: side.submit(_derive, stored, job) for number, job in jobs.items() if "bands" in job.methods}
    side.shutdown(wait=False)
    for number, job in jobs.items():
        found[number] = beside[number].result() if number in beside else _derive(stored, job)
        advance(1 / len(jobs))
    return found


def _derive(layer: StoredLayer, job: Job) -> Derived:
    assert job.derive
    try:
        found = job.derive(layer)
    except TooLargeError as error:
        if not job.check:
            raise
        return Measured().lacks(["overlap"], str(error).partition(". ")[0])
    return found[EDGE_ENDS].astype(np.int32) if isinstance(found, pd.DataFrame) else found


def _token_only(settings: AnalysisSettings, layer: StoredLayer) -> pd.DataFrame:
    count = pairs_at(settings.density, len(layer.kept)) if settings.density else layer.run.layer(layer.index).edges
    return whole_matrices.token_only_edges(layer, count, settings.seed).assign(target_layer=layer.index)


def network_name(settings: AnalysisSettings) -> str:
    """What results are stored under. Those at another density do not replace the run's own."""
    return settings.network + (f"_density_{settings.density:g}" if settings.density else "")


@dataclass
class RunAnalysis:
    """The caller holds the run's lock."""

    run: RunFolder
    settings: AnalysisSettings
    workers: Workers

    @property
    def _network(self) -> Network:
        return NETWORKS[self.settings.network]

    @property
    def layers(self) -> list[int]:
        manifest, network = self.run.require_computed().manifest, self._network
        layers = checked_layers(manifest.name, manifest.layers, self.settings.layers)
        self.run.require(network)
        if self.settings.density and network not in whole_matrices.AT_ANY_DENSITY:
            raise ConnectomeError(f"The {network.name} network is not chosen by a density, so --density cannot apply.")
        if linked := [layer for layer in layers if network.target_layers(layer, manifest.layers)]:
            return linked
        raise ConnectomeError(
            f"The {network.name} network joins two layers, and run {manifest.name} has no such pair here."
        )

    def wanted(self) -> list[tuple[int, str]]:
        """The layers and networks that these settings give results for."""
        return list(dict.fromkeys((job.layer, job.network) for job in self._all_jobs))

    @cached_property
    def _all_jobs(self) -> list[Job]:
        return [job for layer in self.layers for job in self._jobs(layer)]

    def missing(self) -> list[Job]:
        jobs = []
        for job in self._all_jobs:
            stored = {
                method: find_result(self.run, ResultKey(job.layer, job.network, method)) for method in job.methods
            }
            todo = [m for m, old in stored.items() if not old or old.settings != toolbox.settings_of(m, job.settings)]
            if todo:
                jobs.append(job._replace(methods=todo))
        return jobs

    def absent(self) -> list[Job]:
        """Those with no result under any settings, but for any that need activations which the folder lacks."""
        jobs = [
            job._replace(
                methods=[m for m in job.methods if not find_result(self.run, ResultKey(job.layer, job.network, m))]
            )
            for job in self._all_jobs
        ]
        return [job for job in jobs if job.methods and (not job.derive or has_activations(self.run))]

    def expected(self, jobs: list[Job]) -> str:
        costs = map(self._seconds, jobs)
        return duration(5 + sum(whole / self.workers.machines + own / self.workers.count for whole, own in costs))

    def complete(self) -> None:
        """Compute what is not stored yet under these settings."""
        jobs = self.missing()
        if any(job.derive for job in jobs) and not has_activations(self.run):
            raise ConnectomeError(
                f"The folder of run {self.run.name} came without its activations. Copy them too, or pass "
                "--only topology,percolation,boxes."
            )
        if jobs:
            say(f"Expect about {self.expected(jobs)} on {self.workers.count} workers.")
        self.compute(jobs)

    def compute(self, jobs: list[Job]) -> None:
        costs = [self._seconds(job) for job in jobs]
        if jobs:
            with self.run.timed("analysis"), progress("Analysing", sum(map(sum, costs))) as advance:
                self._work(jobs, costs, advance)

    def _work(self, jobs: list[Job], costs: list[tuple[float, float]], advance: Advance) -> None:
        """First all that needs the activations, by layer, and then the pieces of all graphs together."""
        by_layer = defaultdict[int, dict[int, Job]](dict)
        for number, job in enumerate(jobs):
            if job.derive:
                by_layer[job.layer][number] = job
        tasks = {layer: partial(_derive_layer, self.run, layer, own) for layer, own in by_layer.items()}
        weights = {layer: sum(costs[number][0] for number in own) for layer, own in by_layer.items()}
        derived = dict.fromkeys(range(len(jobs)))
        for _, results in self.workers.run_large(tasks, lambda layer, amount: advance(weights[layer] * amount)):
            for number, found in results.items():
                if isinstance(found, pd.DataFrame):
                    derived[number] = found
                    continue
                result = found if isinstance(found, Measured) else bands.margins(found, self.workers)
                self._keep(jobs[number], jobs[number].methods[0], result)
                del derived[number]
        own = lru_cache(1)(self._edges)
        works = [self._graph_work(jobs[n], edges, own, scaled(advance, costs[n][1])) for n, edges in derived.items()]
        toolbox.run_together(works, self.workers)

    def _seconds(self, job: Job) -> tuple[float, float]:
        """On a whole machine, to go through the activations, and on one core, for the graph."""
        summary = self.run.layer(job.layer)
        nodes = summary.features * len({job.layer, *self._network.target_layers(job.layer, self.run.manifest.layers)})
        graph_methods = [method for method in job.methods if method in GRAPH_METHODS]
        whole = 2e-8 * summary.width**2 + 2e-9 * self.run.manifest.tokens * summary.l0**2
        own = sum(toolbox.expected_seconds(graph_methods, Shape(nodes, job.edges), job.settings))
        if "bands" in job.methods:
            topology = method_seconds("topology", Shape(nodes, job.edges), job.settings)
            return bands.HALVES * (whole / 6 + topology / min(self.workers.count, bands.HALVES)), 0
        return whole * {"coupling": 2, "spectrum": 1}.get(job.methods[0], 0.3 if job.derive else 0), own

    def _jobs(self, layer: int) -> Iterator[Job]:
        settings, summary, name = self.settings, self.run.layer(layer), network_name(self.settings)
        coactivation, own_edges = self._network is COACTIVATION, self.run.row_count(layer, self._network.table)
        by_threshold = coactivation and self.run.manifest.settings.threshold is not None
        own_density = own_edges / pairs_at(1, summary.features) if by_threshold else summary.density
        density = settings.density or own_density
        edges = round(own_edges * density / own_density) if own_edges else pairs_at(density, summary.features)
        edges_at = partial(whole_matrices.edges_at, network=self._network, density=density)
        if methods := [method for method in GRAPH_METHODS if method in settings.methods]:
            yield Job(layer, name, methods, settings, edges, edges_at if settings.density else None)
        if coactivation and "heat" in settings.methods:
            if summary.features > MAX_SPECTRUM_FEATURES:
                say(f"Layer {layer} gets no threshold-free spectrum: the limit is {MAX_SPECTRUM_FEATURES:,} features.")
            yield Job(layer, settings.network, ["spectrum"], settings, 0, whole_matrices.spectrum)
        if "coupling" in settings.methods:
            yield Job(
                layer, "coactivation", ["coupling"], settings, 0, partial(whole_matrices.coupling, seed=settings.seed)
            )
        if "robustness" in settings.methods and self._network in whole_matrices.AT_ANY_DENSITY:
            if coactivation and summary.l0 * self.run.manifest.tokens > MAX_CONTROL_ENTRIES:
                say(f"Layer {layer} gets no token-only control: the limit is {MAX_CONTROL_ENTRIES:,} activations.")
            for check, (times, nulls) in (ROBUSTNESS | (COACTIVATION_ROBUSTNESS if coactivation else {})).items():
                if check in ROBUSTNESS and density and min(1.0, times * density) / density * edges > MAX_EDGES:
                    say(f"Layer {layer} gets no {name}_{check}: the limit is {MAX_EDGES:,} edges.")
                own = settings.model_copy(update={"nulls": settings.nulls if nulls else min(FEW_NULLS, settings.nulls)})
                derive = {
                    "token_only": partial(_token_only, settings),
                    "threshold": partial(edges_at, threshold=PAPER_THRESHOLD),
                }.get(check, partial(edges_at, density=min(1.0, times * density)))
                yield Job(layer, f"{name}_{check}", ["topology"], own, round(times * edges), derive, check=True)
        if coactivation and "bands" in settings.methods and not settings.density:
            yield Job(layer, name, ["bands"], settings, edges, partial(bands.halves, seed=settings.seed))

    def _keep(self, job: Job, method: str, result: Measured) -> None:
        settings = toolbox.settings_of(method, job.settings)
        write_result(
            self.run,
            StoredResult(layer=job.layer, network=job.network, method=method, settings=settings, result=result),
        )

    def _edges(self, layer: int) -> pd.DataFrame:
        if self.settings.density:
            stored = StoredLayer(self.run, layer, NumbaBackend())
            return whole_matrices.edges_at(stored, self._network, self.settings.density)
        return self.run.edges(self._network, layer).select(EDGE_ENDS).to_pandas()

    def _graph(self, layer: int, edges: pd.DataFrame) -> ig.Graph:
        """Features without an edge are outside the largest component, so they need not be left out."""
        layers = sorted({layer, *self._network.target_layers(layer, self.run.manifest.layers)})
        starts = np.cumsum([0, *(self.run.layer(number).width for number in layers)])
        source = edges["source"].to_numpy()
        target = edges["target"].to_numpy() + starts[np.searchsorted(layers, edges["target_layer"])]
        order = np.lexsort((target, source))
        return from_edges(starts[-1], source[order], target[order])

    def _graph_work(
        self, job: Job, edges: pd.DataFrame | None, own: Callable[[int], pd.DataFrame], advance: Advance
    ) -> toolbox.GraphWork:
        edges, more = own(job.layer) if edges is None else edges, {}
        if job.check:
            varied = own(job.layer)
            more["overlap"] = len(edges.merge(varied, on=EDGE_ENDS)) / len(varied) if len(varied) else None

        def keep(method: str, result: Measured) -> None:
            if job.settings.nulls < self.settings.nulls:
                result.nulls.clear()
            self._keep(job, method, result.put(**more))

        return toolbox.GraphWork(self._graph(job.layer, edges), job.methods, job.settings, self.run.path, advance, keep)
