"""`Run`, with the calls that compute a run or change it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError
from llm_connectome.extras import require_models_extra
from llm_connectome.files.note_files import parse_notes
from llm_connectome.files.presets import with_preset
from llm_connectome.graphdb.connection import Database
from llm_connectome.graphdb.inventory import scope_of
from llm_connectome.graphdb.loader import load_run
from llm_connectome.graphdb.runs import check_owner
from llm_connectome.run.reading import PathLike
from llm_connectome.run.tracing import RunOnText
from llm_connectome.schema.environment import Environment
from llm_connectome.schema.features import Features
from llm_connectome.schema.settings import (
    METHODS,
    AnalysisSettings,
    CompareSettings,
    ControlSettings,
    IngestOptions,
    LesionSettings,
    check_run_name,
    validated,
)
from llm_connectome.store.comparisons import still_compared_with
from llm_connectome.store.home import Home
from llm_connectome.store.notes import read_notes, set_notes_aside, write_notes
from llm_connectome.store.run import RunFolder
from llm_connectome.workers import working_on

if TYPE_CHECKING:
    from llm_connectome.compare.result import Comparison


class Run(RunOnText):
    """A model's connectome, as its folder holds it.

        run = Run.ingest("mine", model="EleutherAI/pythia-70m", transcoders="mine-4k", corpus="text/", tokens="50k")
        run.analyze(layers=[3], only="topology")
        z, tokens = run.activations(3), run.tokens()

    Keywords are the options of the command of the same name, with `_` for `-`. `load=False` is `--no-load`.
    """

    @staticmethod
    def open(name: str) -> Run:
        """A finished run in $CONNECTOME_HOME."""
        home = Home()
        return Run(home.open(str(name)).require_computed().name, home)

    @staticmethod
    def ingest(name: str, *, preset: PathLike | None = None, load: bool = True, **options: Any) -> Run:
        """Build a model's connectome and load it into Neo4j. The same call again resumes."""
        require_models_extra("ingest")
        from llm_connectome.ingest.plan import Plan

        check_run_name(name)
        given = {key: value for key, value in options.items() if value is not None} | (
            {} if load else {"no_load": True}
        )
        given = with_preset(str(preset), given) if preset else given
        how = validated(IngestOptions, {key: given.pop(key) for key in IngestOptions.model_fields if key in given})
        run = Run(name, Home())
        plan = Plan(name, given, how, run._home)
        from llm_connectome.ingest import pipeline  # It imports torch, which takes seconds.

        with nullcontext() if how.no_load else run._database() as database:
            pipeline.ingest(plan, database)
        return run

    @staticmethod
    def from_folder(folder: PathLike, name: str | None = None, *, replace: bool = False, load: bool = True) -> Run:
        """Copy a run's folder from elsewhere into the home, and load it. One that is here gains its results."""
        source = RunFolder.open(Path(folder).expanduser())
        run = Run(check_run_name(name or source.name), home := Home())
        if source.path.resolve() != home.folder(run.name).resolve():
            with home.lock(run.name, "load"), run._database() as database:
                if database.exists:
                    check_owner(database, run.name, (home.find(run.name) or source).manifest.id)
                home.import_run(source, run.name, replace)
        if load:
            run.load()
        return run

    def _database(self) -> Database:
        return Database(Environment(home=self._home.path))

    @contextmanager
    def _changing(self, command: str) -> Iterator[RunFolder]:
        with self._home.lock(self.name, command):
            yield self._folder()

    def load(self) -> bool:
        """Make Neo4j hold all that the folder does. Returns False where it did already."""
        with self._changing("load") as folder, self._database() as database:
            return load_run(database, folder)

    def _load_if_served(self, *folders: RunFolder) -> None:
        """For results that needed no database."""
        with self._database() as database:
            try:
                if not database.exists:
                    raise ConnectomeError("No database has been started here.")
                database.check()
            except ConnectomeError as error:
                commands = " and ".join(f"`connectome load {folder.name}`" for folder in folders)
                say(f"{error}\nThe results are stored in the home folder. Load them with {commands}.")
            else:
                for folder in folders:
                    load_run(database, folder)

    def analyze(
        self,
        *,
        all: bool = False,
        workers: int | None = None,
        ray: str | None = None,
        load: bool = True,
        no_load: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """Compute the paper's network metrics against nulls, where they are not stored yet. Returns their `metrics`."""
        from llm_connectome.survey.stored_run import RunAnalysis

        if all and options.get("only"):
            raise ConnectomeError("Pass either --all or --only.")
        settings = validated(AnalysisSettings, options | ({"only": METHODS} if all else {}))
        with self._changing("analyze") as folder, working_on(ray, workers) as pool:
            analysis = RunAnalysis(folder, settings, pool)
            analysis.complete()
            if load and not no_load:
                self._load_if_served(folder)
        return pd.DataFrame(analysis.wanted(), columns=["layer", "network"]).merge(self.metrics())

    def lesion(
        self,
        *,
        features: Features | None = None,
        supernode: tuple[int, int] | str | None = None,
        name: str | None = None,
        device: str = "auto",
        load: bool = True,
        no_load: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """Run the lesion studies, or take `features` or a `supernode` (layer, index) out of the running model.

        Returns a row a measure: study, layer, name, value, the 95% interval as low and high, and the mean of any null.
        """
        settings = validated(LesionSettings, options)
        require_models_extra("lesion")
        from llm_connectome.lesion.study import lesion_run
        from llm_connectome.lesion.targets import OwnLesion

        own = OwnLesion(features, supernode, name)
        return lesion_run(self._home, self.name, own, settings, device, load and not no_load)

    def compare(self, other: Run | str, *, load: bool = True, no_load: bool = False, **options: Any) -> "Comparison":
        """Match features and supernodes with another run's, and store what the two share. See `Comparison`."""
        from llm_connectome.compare.comparison import compare_runs

        settings, theirs = validated(CompareSettings, options), Run(str(other), self._home)
        with ExitStack() as locks:
            runs = {run.name: run for run in (self, theirs)}
            folders = [locks.enter_context(run._changing("compare")) for run in runs.values()]
            compare_runs(folders[0], folders[-1], settings)
            if load and not no_load:
                self._load_if_served(*folders)
        return self.comparison(other)

    def control(
        self, *, workers: int | None = None, load: bool = True, no_load: bool = False, **options: Any
    ) -> pd.DataFrame:
        """Make and analyse the run's two twins, and compare them with it. The same call again resumes.

        Returns the findings. `control` says whether each is learned, generic or fragile.
        """
        settings = validated(ControlSettings, options)
        require_models_extra("control")
        from llm_connectome.compare.twins import Twins
        from llm_connectome.report import findings
        from llm_connectome.report.runs import RunResults
        from llm_connectome.survey.stored_run import RunAnalysis

        twins = Twins(self._folder(), settings, self._home)
        twins.show_cost()
        if not settings.dry_run:
            reseeded, untrained = (
                Run.ingest(name, load=False, **twins.ingest_options(kind)) for kind, name in twins.names.items()
            )
            with working_on(None, workers) as pool:
                for run in reseeded, untrained, self:
                    with run._changing("control") as folder:
                        analysis = RunAnalysis(folder, AnalysisSettings(nulls=settings.nulls), pool)
                        analysis.compute(analysis.absent())
            for first, second in (self, reseeded), (self if twins.alike else reseeded, untrained):
                if second.name not in still_compared_with(first._folder()):
                    first.compare(second, device=settings.device, load=False)
            with (
                self._changing("control") as own,
                reseeded._changing("control") as a,
                untrained._changing("control") as b,
            ):
                twins.record(own)
                if load and not no_load:
                    self._load_if_served(own, a, b)
        return findings(RunResults(self._folder()))

    def report(
        self,
        output: PathLike = "report.html",
        *others: Run | str,
        figures: PathLike | None = None,
        format: str = "pdf",
        stored: bool = False,
        nulls: int = 50,
        workers: int | None = None,
        ray: str | None = None,
    ) -> pd.DataFrame:
        """Write the paper's figures and findings as one page, beside those of any `others`. Returns the findings.

        It first runs any analysis that is missing, unless `stored`.
        """
        from llm_connectome.report import findings
        from llm_connectome.report.output import check_figures_path, check_page_path, write_figures, write_page
        from llm_connectome.report.runs import opened
        from llm_connectome.survey.stored_run import RunAnalysis

        settings = validated(AnalysisSettings, {"only": METHODS, "nulls": nulls})
        runs = [Run(found.name, self._home) for found in opened([self, *others], self._home)]
        check_page_path(page := Path(output).expanduser())
        if folder := figures and Path(figures).expanduser():
            check_figures_path(folder, format.lower())
        with working_on(None if stored else ray, workers) as pool:
            analyses = {} if stored else {run: RunAnalysis(run._folder(), settings, pool) for run in runs}
            if todo := {run: jobs for run, analysis in analyses.items() if (jobs := analysis.absent())}:
                times = (f"{run} about {analyses[run].expected(jobs)}" for run, jobs in todo.items())
                say(f"Some analysis is missing, and will take: {', '.join(times)}. --stored draws only what there is.")
            for run in todo:
                with run._changing("report") as own:
                    analysis = RunAnalysis(own, settings, pool)
                    analysis.compute(analysis.absent())
                    run._load_if_served(own)
        found = opened(runs, self._home)
        write_page(found, page)
        if folder:
            write_figures(found, folder, format.lower())
        return findings(*found)

    def annotate(
        self,
        file: PathLike,
        *,
        encoding: str = "utf-8",
        column: str | None = None,
        same_transcoders: bool = False,
        replace: bool = False,
    ) -> int:
        """Add the notes in a file, a folder or a glob to the run's features. Returns how many there were."""
        with self._changing("annotate") as folder, self._database() as database:
            scope = scope_of(folder, self._home, database)
            notes = dict.fromkeys(parse_notes(file, folder, scope, encoding, column, same_transcoders))
            if replace:
                set_notes_aside(folder.path, self._home.path, self.name)
            write_notes(folder.path, [*([] if replace else read_notes(folder.path)), *notes])
            kept = {layer: set(scope.kept(layer).tolist()) for layer in folder.manifest.layers}
            if unkept := sum(note.index not in kept[note.layer] for note in notes):
                say(f"{unkept:,} notes are on features that this run did not keep. They stay in its folder.")
            load_run(database, folder)
        return len(notes)
