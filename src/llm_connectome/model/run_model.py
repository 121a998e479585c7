"""The model and the dictionaries that a run was made with."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from llm_connectome.console import Advance, no_progress
from llm_connectome.errors import ConnectomeError
from llm_connectome.files.hub import absolute
from llm_connectome.model.capture import Captured, capture, default_batch_tokens
from llm_connectome.model.devices import free_memory
from llm_connectome.model.dictionary import Dictionary
from llm_connectome.model.formats import DictionarySet, Offer
from llm_connectome.model.hooks import HookedModel
from llm_connectome.model.model_files import ModelFiles
from llm_connectome.schema.activations import Array
from llm_connectome.schema.dictionaries import Reading
from llm_connectome.schema.manifest import Manifest
from llm_connectome.schema.settings import Dtype

MEMORY_SHARE = 0.6
"""Of what the model leaves free, for the dictionaries. The rest is for a batch and a shard."""


class RunModel:
    """They are loaded at first use, also in another process that it is sent to."""

    def __init__(self, manifest: Manifest, device: str, files: tuple[ModelFiles, DictionarySet] | None = None) -> None:
        self._manifest, self._device, self._given = manifest, device, files
        self._held: dict[int, Dictionary] = {}

    @staticmethod
    def moved(manifest: Manifest, device: str, dtype: Dtype | None = None, **places: str | None) -> RunModel:
        """`places` say where its `model` or its `transcoders` are now."""
        changes = {key: absolute(spec) for key, spec in places.items() if spec} | {
            "dtype": dtype or manifest.settings.dtype
        }
        return RunModel(manifest.model_copy(update={"settings": manifest.settings.model_copy(update=changes)}), device)

    def __reduce__(self) -> tuple[Any, ...]:
        return RunModel, (self._manifest, self._device, self.files)

    @cached_property
    def files(self) -> tuple[ModelFiles, DictionarySet]:
        if self._given:
            return self._given
        manifest, settings = self._manifest, self._manifest.settings
        model = ModelFiles(settings.model)
        if model.pin.sha256 != manifest.inputs.model.sha256:
            raise ConnectomeError(f"{settings.model} is not the model of run {manifest.name}: its files differ.")
        dictionaries = DictionarySet(Offer(settings.transcoders, settings.variant), settings.layers, manifest.depth)
        if dictionaries.hashes != manifest.transcoder_hashes:
            raise ConnectomeError(
                f"{settings.transcoders} is not the dictionary of run {manifest.name}: its files differ."
            )
        return model, dictionaries

    @cached_property
    def model(self) -> HookedModel:
        return HookedModel.load(self.files[0], self._manifest.settings.dtype, self._device)

    def unload(self) -> None:
        self._held = {}
        self.__dict__.pop("model", None)

    def read_as(self, reading: Reading) -> None:
        self._manifest, self._held = self._manifest.model_copy(update={"reading": reading}), {}

    def dictionaries(self, layers: Iterable[int]) -> dict[int, Dictionary]:
        """Before any has to be loaded, those of other layers leave memory."""
        layers = sorted(layers)
        if absent := [layer for layer in layers if layer not in self._held]:
            self._held = {layer: self._held[layer] for layer in layers if layer in self._held}
        for layer in absent:
            self._held[layer] = self.files[1].load(layer, self._manifest.reading).to(self.model.device)
        return {layer: self._held[layer] for layer in layers}

    def capture(
        self,
        layers: Sequence[int],
        windows: list[Array],
        batch_tokens: int | None = None,
        advance: Advance = no_progress,
    ) -> dict[int, Captured]:
        dictionaries = self.dictionaries(self.files[1].needed_for(layers))
        size = batch_tokens or default_batch_tokens(self.model.device)
        found = capture(self.model, dictionaries, windows, size, advance)
        return {layer: found[layer] for layer in layers}

    def groups_beside(self, layer: int, others: Sequence[int]) -> list[list[int]]:
        """The `others`, in groups whose dictionaries fit in memory with that of `layer`, if they are of its size."""
        size = self.dictionaries([layer])[layer].bytes
        count = max(1, int(MEMORY_SHARE * free_memory(self.model.device) / size))
        return [list(others[start : start + count]) for start in range(0, len(others), count)]
