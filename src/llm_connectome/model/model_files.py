"""A model's files: its configuration first, so that mistakes show before the weights are downloaded."""

import json
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from llm_connectome.errors import ConnectomeError, first_line
from llm_connectome.model.source import Source
from llm_connectome.schema.manifest import Pin
from llm_connectome.schema.settings import TextSettings
from llm_connectome.store.files import value_hash
from llm_connectome.text.encoding import window_start

_TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "tokenizer.model",
    "spiece.model",
)
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ConnectomeError(f"{path} is not valid JSON: {first_line(error)}.") from None
    if not isinstance(content, dict):
        raise ConnectomeError(f"{path} should hold a JSON object.")
    return content


class ModelFiles:
    def __init__(self, spec: str) -> None:
        self.spec = spec
        self._source = Source(spec)
        # Read as plain JSON: importing transformers takes longer than a refusal should.
        config = read_json(self._source.fetch("config.json"))
        self._config: dict[str, Any] = config | (config.get("text_config") or {})

    @staticmethod
    def checked(settings: TextSettings) -> ModelFiles:
        """Refuses layers, a context or a precision that the model does not have."""
        files = ModelFiles(settings.model)
        if settings.layers and settings.layers[-1] >= files.depth:
            raise ConnectomeError(
                f"{files.spec} has layers 0 to {files.depth - 1}, so there is no layer {settings.layers[-1]}."
            )
        if settings.context and settings.context > files.context_limit:
            raise ConnectomeError(
                f"--context {settings.context} is over the limit of {files.spec}, {files.context_limit:,} tokens."
            )
        if settings.dtype == "float16" and files.family.startswith("gemma3"):
            raise ConnectomeError("Gemma 3 overflows in float16. Use --dtype float32 or bfloat16.")
        return files

    def _setting(self, *names: str) -> int | None:
        value = next((self._config[name] for name in names if self._config.get(name)), None)
        return int(value) if value else None

    @cached_property
    def depth(self) -> int:
        if depth := self._setting("num_hidden_layers", "n_layer", "num_layers", "n_layers"):
            return depth
        raise ConnectomeError(f"{self.spec} does not look like a language model: config.json has no layer count.")

    @property
    def family(self) -> str:
        return str(self._config.get("model_type"))

    @property
    def width(self) -> int | None:
        return self._setting("hidden_size", "n_embd", "d_model", "n_embed")

    @property
    def has_rms_norms(self) -> bool:
        return "rms_norm_eps" in self._config

    @property
    def caps_attention(self) -> bool:
        return bool(self._config.get("attn_logit_softcapping"))

    @property
    def is_parallel(self) -> bool:
        """Whether attention and the MLP of a layer both read the layer's input, as in pythia."""
        return self.family == "gpt_neox" and bool(self._config.get("use_parallel_residual", True))

    @property
    def context_limit(self) -> int:
        return self._setting("max_position_embeddings", "n_positions", "max_seq_len") or sys.maxsize

    @cached_property
    def _tokenizer_names(self) -> list[str]:
        return [name for name in _TOKENIZER_FILES if name in self._source.files]

    @cached_property
    def _weight_names(self) -> list[str]:
        name = next((name for name in _WEIGHTS if name in self._source.files), None)
        if name is None:
            raise ConnectomeError(f"{self.spec} has no weights: expected one of {', '.join(_WEIGHTS)}.")
        if not name.endswith(".json"):
            return [name]
        shards = sorted(set(read_json(self._source.fetch(name))["weight_map"].values()))
        if lost := [shard for shard in shards if shard not in self._source.files]:
            raise ConnectomeError(f"{self.spec} has no file {lost[0]}.")
        return shards

    @property
    def files(self) -> list[tuple[Source, str]]:
        """The configuration, the tokenizer and the weights."""
        return [(self._source, name) for name in ("config.json", *self._tokenizer_names, *self._weight_names)]

    @cached_property
    def pin(self) -> Pin:
        hashes = [source.sha256(name) for source, name in self.files]
        return Pin(revision=self._source.revision, sha256=value_hash(hashes))

    def _folder_with(self, *names: str) -> Path:
        """It downloads those that the model has."""
        for name in set(names) & set(self._source.files):
            self._source.fetch(name)
        return self._source.fetch("config.json").parent

    @property
    def folder(self) -> Path:
        """With the weights in it."""
        return self._folder_with(*(name for name in _WEIGHTS if name.endswith(".json")), *self._weight_names)

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import AutoTokenizer

        if not self._tokenizer_names:
            raise ConnectomeError(f"{self.spec} has no tokenizer. Save one into it with tokenizer.save_pretrained.")
        folder = self._folder_with(*self._tokenizer_names, "chat_template.jinja")
        try:
            return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # The tokenizers library raises plain Exception.
            raise ConnectomeError(f"Cannot load the tokenizer of {self.spec}: {first_line(error)}") from None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "tokenizer"}

    @property
    def bos(self) -> int:
        if (token := window_start(self.tokenizer)) is not None:
            return token
        raise ConnectomeError(f"The tokenizer of {self.spec} has neither a BOS nor an EOS token to start a window.")
