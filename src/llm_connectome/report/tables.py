"""The report's tables, as DataFrames."""

from itertools import product

import pandas as pd

from llm_connectome.report.claims import CLAIMS
from llm_connectome.report.controls import controlled
from llm_connectome.report.rules import span
from llm_connectome.report.runs import RunChoice, RunResults, opened
from llm_connectome.schema.comparison import TWINS
from llm_connectome.schema.results import LESION, lesion_figures
from llm_connectome.schema.scoreboard import OVER_ALL, scoreboard_rows, scoreboard_table, scoreboard_text

# The paper's Table 1: a claim, what is known of brains, what it found, and the metric that stands for it here.
_COMPARED = (
    (0, "ω near 0", "ω near 0", "ω", "omega"),
    (3, "from primary to association cortex", "from early to late layers", "Q", "modularity"),
    (4, "dimension near 2.0", "dimension near 1.35", "dimension", "box_local_dimension"),
    (2, "hub lesions do outsized damage", "removing hubs breaks the graph", "mean share left", "percolation_degree"),
    (6, "tracts and fMRI agree only locally", "cosine and Pearson agree only locally", "Mantel r", "mantel"),
    (5, "one peak, or a plateau: the paper says both", "one peak", "peaks", "heat_peaks"),
)
_RANGES = {"C": "clustering", "L": "path_length", "ω": "omega", "Q": "modularity", "r": "assortativity"}
_RANGES |= {"degree skewness": "degree_skew"}
_PAPER_RANGES = {
    "Gemma 3 270M, in the paper": "0.25 to 0.46|4.0 to 7.7|−0.17 to 0.57|0.48 to 0.88|0.18 to 0.78|1.9 to 7.8",
    "Gemma 3 1B, in the paper": "0.30 to 0.83|1.9 to 7.6|−0.43 to 0.32|0.09 to 0.93|−0.43 to 0.82|0.3 to 8.1",
}


def findings(*runs: RunChoice) -> pd.DataFrame:
    """For each claim of the paper and each run: the verdict, its evidence and rule, and the paper's own figure.

    `control` says whether it is learned, generic or fragile, and the last two columns are the twins' verdicts.
    """
    found, rows = opened(runs), []
    for claim, run in product(CLAIMS, found):
        control, _, twins = controlled(claim, run)
        verdicts = (twins[kind].verdict if twins else None for kind in TWINS)
        rows.append((claim.name, run.name, *claim.judge(run), claim.rule, claim.paper, control, *verdicts))
    return pd.DataFrame(rows, columns=["claim", "run", "verdict", "evidence", "rule", "paper", "control", *TWINS])


def comparison(*runs: RunChoice) -> pd.DataFrame:
    """The paper's Table 1, of brains against feature networks, with a column for each run."""
    found, rows = opened(runs), []
    for number, brain, paper, label, name in _COMPARED:
        digits, claim = 0 if name == "heat_peaks" else 2, CLAIMS[number]
        own = (
            f"{claim.judge(run).verdict}; {label} {span(values, digits)}"
            if (values := run.values(name).values())
            else "–"
            for run in found
        )
        rows.append((claim.name, brain, paper, *own))
    return pd.DataFrame(rows, columns=["property", "brain networks", "Gemma 3, in the paper", *(r.name for r in found)])


def ranges(*runs: RunChoice) -> pd.DataFrame:
    """The paper's Table 2: the range of each metric over the layers."""
    digits = {"path_length": 1, "degree_skew": 1}
    rows = [(r.name, *(span(r.values(n).values(), digits.get(n, 2)) for n in _RANGES.values())) for r in opened(runs)]
    rows += [(model, *values.split("|")) for model, values in _PAPER_RANGES.items()]
    return pd.DataFrame(rows, columns=["run", *_RANGES])


def place(spec: str) -> str:
    """Only the last part of a local path, since a report gets passed around."""
    return spec.rstrip("/").rpartition("/")[2] if spec.startswith("/") else spec


def _settings(run: RunResults) -> dict[str, tuple[str, bool]]:
    """Each setting, and whether it is the paper's."""
    settings, manifest = run.manifest.settings, run.manifest
    layers = [run.folder.layer(layer) for layer in run.layers]
    widths, densities, l0 = ([getattr(layer, name) for layer in layers] for name in ("width", "density", "l0"))
    nulls = [null.count for null in run.nulls("clustering", "configuration").values()]
    examples = place(settings.examples_corpus or "other documents of the corpus")
    share = f", {use.share:.0%} of the corpus" if (use := manifest.corpus_use) and (use.share or 0) >= 0.01 else ""
    edges = f"density {' to '.join(dict.fromkeys(f'{d:.2g}' for d in (min(densities), max(densities))))}"
    edges = f"{settings.measure}, {edges if settings.threshold is None else f'at or above {settings.threshold:g}'}"
    return {
        "model": (place(settings.model), "gemma-3-270m" in settings.model or "gemma-3-1b" in settings.model),
        "layers": (f"{len(layers)} of {manifest.depth}", len(layers) == manifest.depth),
        "dictionary": (
            f"{manifest.kind.replace('_', ' ')}s from “{place(settings.transcoders)}”",
            "gemma-scope-2" in settings.transcoders and manifest.kind == "transcoder",
        ),
        "features a layer": (span(widths, 0), set(widths) == {16_384}),
        "features that fire on a token": (span(l0, 0), all(40 <= value <= 60 for value in l0)),
        "text": (place(settings.corpus), "fineweb-edu" in settings.corpus.lower()),
        "tokens": (f"{manifest.tokens:,}{share}", manifest.tokens == 1_000_000),
        "edges": (edges, edges == "pearson, density 0.001"),
        "virtual weights": (settings.virtual_weights, settings.virtual_weights == "signed"),
        "nulls of each kind": (span(nulls, 0), set(nulls) == {50}),
        "examples": (examples if manifest.held_out_tokens else "the ingested text", "pile-uncopyrighted" in examples),
        "context": (f"{settings.context:,} tokens", True),
        "supernodes": (f"τ = {settings.tau:g}, cut at {settings.cut:g}, {layers[0].supernode_route}", True),
    }


_PAPER_SETTINGS = (
    *("Gemma 3 270M and 1B", "all", "Gemma Scope 2 transcoders", "16,384", "about 50", "FineWeb-Edu", "1,000,000"),
    *("pearson, density 0.001", "signed", "50", "Pile-uncopyrighted", "not stated", "not stated"),
)


def differences(run: RunResults) -> list[str]:
    """Each setting that is not the paper's, in words."""
    settings = zip(_settings(run).items(), _PAPER_SETTINGS, strict=True)
    return [
        f"{name}: {own} (the paper: {paper})" for (name, (own, same)), paper in settings if not same and own != span([])
    ]


def departures(runs: list[RunResults]) -> pd.DataFrame:
    """The runs' settings beside the paper's. A ≠ marks each that differs."""
    own = {r.name: {name: "≠ " * (not same) + text for name, (text, same) in _settings(r).items()} for r in runs}
    table = pd.DataFrame(own)
    table.insert(0, "the paper", _PAPER_SETTINGS)
    return table.rename_axis("the setting").reset_index()


def scores(runs: list[RunResults]) -> pd.DataFrame:
    """The scoreboard's rows for all layers together, up to a distance of five layers."""
    parts = {}
    for run in (run for run in runs if run.values("sources", LESION + OVER_ALL)):
        table = scoreboard_table(scoreboard_rows(lesion_figures(run.results), run.name))
        parts[run.name] = scoreboard_text(
            table[table["layer"].isna() & (table["distance"].fillna(0) <= 5)].drop(columns="layer")
        )
    return pd.concat(parts, names=["run"]).reset_index("run") if parts else pd.DataFrame()


def own_lesions(runs: list[RunResults]) -> pd.DataFrame:
    """Those of supernodes and lists of features."""
    rows = []
    for run in runs:
        for (layer, network), found in run.results.items():
            if network.startswith(LESION) and network != f"{LESION}hubs" and found.values.get("kl") is not None:
                cells = []
                for name in "loss", "kl", "control_kl", "kl_ratio", "matched_size":
                    value, low, high = (found.values.get(name + end) for end in ("", "_low", "_high"))
                    cells.append(
                        "" if value is None else f"{value:.3g}" + ("" if low is None else f" [{low:.3g}, {high:.3g}]")
                    )
                rows.append((run.name, network.removeprefix(LESION), layer, found["features"], *cells))
    columns = "run", "lesion", "from layer", "features", "rise in loss", "KL", "KL of controls", "ratio"
    return pd.DataFrame(rows, columns=[*columns, "size of controls, ideally 1"])
