"""A run's settings. Each field's description is also its help text on the command line."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from llm_connectome.errors import ConnectomeError
from llm_connectome.schema.networks import network_named, networks_of

Measure = Literal["pearson", "jaccard", "cosine", "npmi"]
VirtualWeights = Literal["signed", "effective"]
Dtype = Literal["float32", "bfloat16", "float16"]
Method = Literal["topology", "percolation", "boxes", "heat", "coupling", "robustness", "bands"]
METHODS: tuple[Method, ...] = get_args(Method)
GRAPH_METHODS: tuple[str, ...] = ("topology", "percolation", "boxes", "heat")
"""Those that need only a graph's edges."""
StudyName = Literal["edges", "hubs", "effects", "coupling"]
STUDIES: tuple[StudyName, ...] = get_args(StudyName)

MAX_EDGES = 10_000_000
"""The most edges in one network of one layer."""
MIN_COUNT = 10
"""A feature is kept when it fires on at least this many tokens and its variance is not 0."""
MAX_FVU = 0.8
MAX_TOKENS = 1_000_000_000
DEFAULT_CONTEXT = 1024
SECOND_NAMES = {"transcoders": "dictionary"}
_MODEL = "A causal language model: a hub id (ID or ID@REVISION) or a folder."


def check_run_name(name: str) -> str:
    """A run's name is also its folder's, so it must be harmless on any file system."""
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,62}[A-Za-z0-9_-])?", name):
        raise ConnectomeError(
            f"{name!r} cannot name a run. Use up to 64 letters, digits, '.', '_' or '-', "
            "starting with a letter or digit."
        )
    return name


def checked_layers(run: str, present: Sequence[int], wanted: Iterable[int] | None) -> list[int]:
    """The layers asked for, ascending, or all of the run's for None."""
    layers = sorted(set(present if wanted is None else wanted))
    if absent := [layer for layer in layers if layer not in present]:
        raise ConnectomeError(f"Run {run} has no layer {absent[0]}; it has: {', '.join(map(str, present))}.")
    return layers


def _parse_count(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d{1,3}(?:[,_]\d{3})+|\d+|\d+\.\d+(?=\s*[kmbe]))\s*([kmb]|e\d)?", value.strip().lower())
    if match:
        exponent = {"k": "e3", "m": "e6", "b": "e9"}.get(match[2], match[2] or "")
        number = Decimal(re.sub("[,_]", "", match[1]) + exponent)
        if number == int(number) and not ("," in match[1] and exponent):  # "1,500k" may mean 1.5k.
            return int(number)
    raise ValueError("write a whole number such as 50000, 50k or 1M")


def _parse_layers(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        value = ",".join(map(str, value))
    if value is None:
        return None
    layers: set[int] = set()
    for part in str(value).split(","):
        match = re.fullmatch(r"\s*(\d{1,4})\s*(?:[-–]\s*(\d{1,4})\s*)?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError("write layers such as 2-3 or 0,4,7, counting from 0")
        layers.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(sorted(layers))


Count = Annotated[int, BeforeValidator(_parse_count)]
Layers = Annotated[tuple[int, ...] | None, BeforeValidator(_parse_layers)]
Name = Annotated[str, Field(min_length=1)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _no_truth_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[info.field_name or ""].annotation is not bool:
            raise ValueError("it takes a value, not true or false")
        return value


class EdgeRule(Settings):
    """Which pairs of features become edges."""

    density: float | None = Field(
        None, gt=0, le=1, description="Share of pairs that become edges. Default: 0.001 × 16,384 / width."
    )
    measure: Measure = Field("pearson", description="Ranks co-activation: pearson, jaccard, cosine or npmi.")
    threshold: float | None = Field(
        None, ge=-1, le=1, description="Keep every co-activating pair at or above this, whatever the density."
    )

    def density_at(self, width: int) -> float:
        """The default keeps the paper's mean degree at any width."""
        return self.density or min(1.0, 0.001 * 16_384 / max(width, 1))


class TextSettings(Settings):
    """Which text goes through which model. Training and ingest share these."""

    model: Name = Field(description=_MODEL)
    corpus: Name = Field(description="A file, folder or quoted glob, or a hub data set.")
    corpus_config: str | None = Field(None, description="The hub data set's config, such as sample-10BT.")
    split: str | None = Field(None, description="The data set's split, or all. Default: train, or the only one.")
    column: str | None = Field(None, description="The column with the text, where there could be several.")
    encoding: str = Field("utf-8", description="The encoding of local text, CSV and JSON files.")
    tokens: Count = Field(1_000_000, ge=1, le=MAX_TOKENS, description="Tokens to use: 50000, 50k, 1M.")
    context: Count | None = Field(
        None, ge=2, description="Tokens in a window, BOS included. Default: as the dictionary was trained, or 1,024."
    )
    layers: Layers = Field(None, description="Layers, from 0: 2-3 or 0,4,7. Default: all.")
    in_order: bool = Field(False, description="Read a local corpus from its start, not as a sample of all of it.")
    shuffle: int | None = Field(
        None, ge=0, description="The seed of that sample, in place of --seed. It also shuffles a hub data set."
    )
    dtype: Dtype = Field("float32", description="The model's precision: float32, bfloat16 or float16.")
    seed: int = Field(0, ge=0, lt=2**31, description="The seed of every other random step.")

    @model_validator(mode="before")
    @classmethod
    def _one_order(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(shuffle := values.get("shuffle"), bool):  # As a preset may say it.
            values = values | ({"shuffle": values.get("seed", 0)} if shuffle else {"shuffle": None, "in_order": True})
        if isinstance(values, dict) and values.get("in_order") is True and values.get("shuffle") is not None:
            raise ConnectomeError("Pass either --in-order or --shuffle.")
        return values

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError:
            raise ValueError("name an encoding such as utf-8, utf-16 or cp1252") from None
        return encoding


class RunSettings(EdgeRule, TextSettings):
    """Everything that decides a run's result."""

    model: Name = Field(description=f"{_MODEL} Default: the one that the dictionary names.")
    transcoders: Name = Field(description="Transcoders or autoencoders: a hub id (ID[/FOLDER][@REVISION]) or a folder.")
    variant: str | None = Field(
        None, description="Where a layer has several dictionaries, which: width_16k_l0_big_affine."
    )
    examples_corpus: str | None = Field(
        None, description="Held-out text for examples. Default: other documents of the corpus."
    )
    examples_config: str | None = Field(None, description="As --corpus-config, for the examples corpus.")
    examples_split: str | None = Field(None, description="As --split, for the examples corpus.")
    examples_column: str | None = Field(None, description="As --column, for the examples corpus.")
    samples: Count = Field(4096, ge=0, le=1_000_000, description="Held-out documents to take examples from.")
    virtual_weights: VirtualWeights = Field(
        "signed", description="Ranks cross-layer edges: signed (the paper's) or effective (through the norm)."
    )
    reach: int | None = Field(None, ge=1, description="Join layers that are at most this far apart. Default: all.")
    tau: float = Field(5.0, gt=0, le=1000, description="Diffusion time of the supernodes.")
    cut: float = Field(0.7, gt=0, lt=1, description="Cosine distance at which supernodes stop merging.")


class IngestOptions(Settings):
    """Choices that do not change a run's result."""

    max_fvu: float = Field(
        MAX_FVU, ge=0, allow_inf_nan=True, description="Stop where a dictionary explains less than this allows."
    )
    device: str = Field("auto", description="auto, cpu, cuda or cuda:N.")
    batch_tokens: Count | None = Field(None, ge=1, description="Tokens in a batch. Lower it to save memory.")
    ray: str | None = Field(None, description="Work on this Ray cluster: HOST:PORT, or auto.")
    replace: bool = Field(False, description="Replace a run of this name, once the new one is computed.")
    no_load: bool = Field(False, description="Write the run folder, and leave Neo4j alone.")


class TrainSettings(TextSettings):
    kind: Literal["transcoder", "autoencoder"] = Field(
        "transcoder", description="transcoder, of each MLP, or autoencoder, of the residual stream after each layer."
    )
    width: Count = Field(4096, ge=2, le=1 << 20, description="Features in each layer.")
    k: int = Field(32, ge=1, description="Features that may fire on a token.")


def _parse_methods(value: Any) -> Any:
    return tuple(name.strip().lower() for name in value.split(",")) if isinstance(value, str) else value


class AnalysisSettings(Settings):
    layers: Layers = Field(None, description="Layers, from 0: 2-3 or 0,4,7. Default: all.")
    network: Annotated[str, AfterValidator(lambda name: network_named(name).name)] = Field(
        "coactivation", description=f"One of: {', '.join(network.name for network in networks_of('Feature'))}."
    )
    only: Annotated[tuple[Method, ...] | None, BeforeValidator(_parse_methods)] = Field(
        None, description=f"Some of: {', '.join(METHODS)}. Default: all but the last two."
    )
    nulls: int = Field(50, ge=0, le=10_000, description="Random graphs of each kind.")
    density: float | None = Field(None, gt=0, le=1, description="Keep this share of pairs, the heaviest.")
    exact_betweenness: bool = Field(False, description="Attack by exact betweenness, not from 256 sources.")
    seed: int = Field(0, ge=0, lt=2**31, description="The seed of every random step.")

    @property
    def methods(self) -> tuple[Method, ...]:
        return self.only or METHODS[:-2]


class Whereabouts(Settings):
    model: Name | None = Field(None, description="Where the run's model is, if it has moved.")
    transcoders: Name | None = Field(None, description="Where the run's dictionary is, if it has moved.")


class TraceOptions(Whereabouts):
    device: str = Field("auto", description="auto, cpu, cuda or cuda:N.")


class CompareSettings(Settings):
    tokens: Count | None = Field(
        None,
        ge=100,
        le=10_000_000,
        description="Shared tokens to match features on. Default: 1M where both runs stored them, and otherwise 100k.",
    )
    seed: int = Field(0, ge=0, lt=2**31, description="The seed of the sample and of the nulls.")
    device: str = Field("auto", description="auto, cpu, cuda or cuda:N.")


class ControlSettings(Settings):
    train_tokens: Count | None = Field(
        None, ge=1, le=MAX_TOKENS, description="Tokens to train each twin's dictionary on. Default: as the run's own."
    )
    width: Count | None = Field(None, ge=2, le=1 << 20, description="Features in each layer. Default: as the run's.")
    k: int | None = Field(None, ge=1, description="Features that may fire on a token. Default: as the run's.")
    nulls: int = Field(50, ge=2, le=10_000, description="Random graphs of each kind, for what is still to analyse.")
    device: str = Field("auto", description="auto, cpu, cuda or cuda:N.")
    replace: bool = Field(False, description="Replace runs that have the twins' names and other settings.")
    dry_run: bool = Field(False, description="Show the cost, and do nothing.")


class LesionSettings(Whereabouts):
    layers: Layers = Field(None, description="Layers, from 0: 2-3 or 0,4,7. Default: all.")
    only: Annotated[tuple[StudyName, ...] | None, BeforeValidator(_parse_methods)] = Field(
        None, description=f"Some of: {', '.join(STUDIES)}. Default: all."
    )
    tokens: Count = Field(8192, ge=2, le=1_000_000, description="Held-out tokens in each trial.")
    controls: int = Field(10, ge=2, le=1000, description="Matched control sets for each lesion of hubs or your own.")
    sources: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description="Features of each layer to lesion one at a time. Default: 32 for edges, 64 for effects.",
    )
    supernodes: int = Field(24, ge=1, le=1000, description="Supernodes of each layer to lesion, the largest first.")
    seed: int = Field(0, ge=0, lt=2**31, description="The seed of every random step.")
    corpus: Name | None = Field(None, description="Text that the run did not ingest. Default: its held-out text.")
    corpus_config: str | None = Field(None, description="The hub data set's config.")
    split: str | None = Field(None, description="The hub data set's split.")
    column: str | None = Field(None, description="The column with the text, where there could be several.")
    encoding: str = Field("utf-8", description="The encoding of local text and of --features.")


def option(field: str) -> str:
    return "--" + field.replace("_", "-")


def by_first_names(options: Mapping[str, Any]) -> dict[str, Any]:
    renamed = dict(options)
    for first, second in SECOND_NAMES.items():
        if (value := renamed.pop(second, None)) is not None:
            if renamed.get(first) is not None:
                raise ConnectomeError(f"{option(first)} and {option(second)} are one option. Pass either.")
            renamed[first] = value
    return renamed


def _as_typed(value: Any) -> Any:
    """A path, or a NumPy value out of a DataFrame, as the text or number that a user would type."""
    return os.fspath(value) if isinstance(value, os.PathLike) else getattr(value, "tolist", lambda: value)()


def validated[M: BaseModel](model: type[M], values: Mapping[str, Any]) -> M:
    """Build settings, or say in a line each which options are wrong."""
    try:
        return model.model_validate({key: _as_typed(value) for key, value in by_first_names(values).items()})
    except ValidationError as error:
        lines = []
        for fault in error.errors():
            name, reason = option(str(fault["loc"][0])), fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "missing":
                lines.append(f"{name} is needed.")
            elif fault["type"] == "extra_forbidden":
                lines.append(f"There is no setting {fault['loc'][0]!r}.")
            else:
                lines.append(f"{name} {fault['input']}: {reason[0].lower()}{reason[1:]}.")
        raise ConnectomeError(" ".join(lines)) from None
