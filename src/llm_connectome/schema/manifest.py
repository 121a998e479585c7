"""manifest.json: what a run is, what it was made from, and the checksum of every file in it."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal
from uuid import uuid4

from pydantic import AwareDatetime, BaseModel, Field

from llm_connectome.schema.dictionaries import RESIDUAL_KINDS, Kind, Reading
from llm_connectome.schema.networks import VIRTUAL
from llm_connectome.schema.settings import RunSettings
from llm_connectome.schema.version import FORMAT_VERSION

_MISREAD_BY_FORMAT_1 = ("bloom", "gemma2", "granite", "mpt")
"""It mistook what their MLPs add, or left out the soft-capping of their attention."""

# Paths come from folders that people pass around, so none may lead outside the run.
RelativePath = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_.-]*(/[a-z0-9][a-z0-9_.-]*)*$")]


class StoredFile(BaseModel):
    sha256: str
    inputs: str
    """A hash of everything that the file was computed from. It is reused only where that matches."""
    made_from: list[str] = []
    """For a result, the names of the facts that `inputs` is the hash of. See `Manifest.fact`."""
    written: AwareDatetime | None = None
    """For a result. It decides between two copies of a run that both have one."""


class Pin(BaseModel):
    """An input as it was when the run read it."""

    revision: str | None = None
    """The commit, for an input from the hub."""
    sha256: str
    """Of the weights and their configuration, or of a corpus's token ids."""


class Inputs(BaseModel):
    model: Pin
    transcoders: Pin
    corpus: Pin
    examples: Pin

    def changed_from(self, other: Inputs) -> list[str]:
        return [name for name, pin in self if pin.sha256 != getattr(other, name).sha256]


class CorpusUse(BaseModel):
    """How much of its corpus a run saw."""

    documents: int
    """Those ingested."""
    corpus_documents: int | None = None
    """The distinct ones that there are. None where the corpus was read only as far as needed."""
    share: float | None = None
    """Of the corpus's characters, likewise."""
    duplicates: int = 0
    """Exact repeats that were dropped."""

    def __str__(self) -> str:
        repeats = f" {self.duplicates:,} exact duplicates were dropped." * bool(self.duplicates)
        if self.corpus_documents is None or self.share is None:
            return f"The text is the first {self.documents:,} documents that the corpus gives.{repeats}"
        share = f"{100 * self.share:.0f}" if self.share >= 0.1 else f"{100 * self.share:.2g}"
        documents = f"{self.documents:,} of the corpus's {self.corpus_documents:,} documents"
        return f"The text is {documents}, {share}% of it.{repeats}"


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    name: str
    id: str = Field(default_factory=lambda: uuid4().hex)
    """Random. It tells this run from someone else's of the same name, and outlives --replace."""
    status: Literal["computing", "computed"] = "computing"
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    settings: RunSettings
    """With `context` and `layers` filled in."""
    inputs: Inputs
    depth: int
    """The number of layers in the model."""
    tokens: int
    """T. It is below `settings.tokens` where the corpus is shorter."""
    held_out_tokens: int
    """0 where no text was left, and all examples come from the ingested text."""
    corpus_use: CorpusUse | None = None
    """None for text that was read under format 1."""
    kept_defaults: dict[str, Any] = {}
    """Settings that an earlier release gave by default. They stay the defaults for a run of this name."""
    transcoder_hashes: dict[int, str]
    dictionary: str
    """A fingerprint of the whole set of transcoders. Where two runs share it, a feature index means the same."""
    kind: Kind = "transcoder"
    reading: Reading | None = None
    """How the dictionary's files are read. None where that was never decided, which means as they state."""
    family: str | None = None
    """The model's `model_type`. Format 1 did not record it."""
    cannot_have: dict[str, str] = {}
    """The networks that this model or dictionary cannot have, each with the reason."""
    former_graph_hashes: dict[str, str] = {}
    """What a database that an earlier release loaded calls this graph, and what it is called now."""
    versions: dict[str, str] = {}
    device: str = "cpu"
    stage_seconds: dict[str, float] = {}
    files: dict[RelativePath, StoredFile] = {}

    @property
    def layers(self) -> tuple[int, ...]:
        return self.settings.layers or ()

    @property
    def transitions(self) -> list[int]:
        """The layers that have virtual weights: those whose next layer in the model is in the run too."""
        return [] if self.kind == "mlp_autoencoder" else VIRTUAL.source_layers(self.layers)

    def layers_driving(self, layer: int) -> list[int]:
        """The run's earlier layers that can have direct edges into this one.

        A residual autoencoder describes the whole stream, so all that earlier layers supply passes through the last.
        """
        if self.kind == "mlp_autoencoder":
            return []
        reach = 1 if self.kind in RESIDUAL_KINDS else self.settings.reach or layer
        return [n for n in self.layers if 0 < layer - n <= reach]

    def layers_driven(self, layer: int) -> list[int]:
        return [n for n in self.layers if layer in self.layers_driving(n)]

    def attention_after(self, layer: int) -> int:
        """The layer whose attention first reads what this one's features write."""
        return layer + (self.kind != "residual_pre_autoencoder")

    @property
    def model_key(self) -> str:
        """The model's hash. It differs where format 1 read the same files otherwise, so none of that work counts."""
        changes = [self.reading] * (self.reading not in (None, "as_stated"))
        revised = (self.family or "").startswith(_MISREAD_BY_FORMAT_1)
        return "-".join([self.inputs.model.sha256, *map(str, changes), *["2"] * revised])

    def fact(self, name: str) -> object:
        """The value of something that a result can depend on, or None where the run lacks it.

        That is "inputs:model", "settings:dtype", "transcoder:3" and their like, or a file's path for its checksum.
        """
        match name.split(":"):
            case ["inputs", "model"]:
                return self.model_key
            case ["inputs", key]:
                return next((pin.sha256 for own, pin in self.inputs if own == key), None)
            case ["settings", key]:
                return dict(self.settings).get(key)
            case ["transcoder", layer]:
                return next((value for own, value in self.transcoder_hashes.items() if str(own) == layer), None)
        return self.files[name].sha256 if name in self.files else None


class NamesARun:
    """Stands for its name wherever a run is named."""

    name: str

    def __str__(self) -> str:
        return self.name
