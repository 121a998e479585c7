"""Dictionary formats. Each module finds its own files in a source, and loads a layer's as a Dictionary."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from llm_connectome.console import progress, say
from llm_connectome.errors import ConnectomeError
from llm_connectome.model.formats import circuit_tracer, gemma_scope_1, gemma_scope_2, saelens, sparsify
from llm_connectome.model.formats.entry import About, Entry, Listing
from llm_connectome.model.source import Source
from llm_connectome.schema.dictionaries import Reading, kind_under
from llm_connectome.store.files import value_hash

if TYPE_CHECKING:
    from llm_connectome.model.dictionary import Dictionary

_FORMATS = (gemma_scope_2, sparsify, circuit_tracer, saelens, gemma_scope_1)


class Offer:
    """What a folder or a repository holds of one variant. Listing it downloads no weights."""

    def __init__(self, spec: str, variant: str | None) -> None:
        self.spec, self.source = spec, Source(spec)
        listing: Listing | None = next(filter(None, (format_.find(self.source, variant) for format_ in _FORMATS)), None)
        if listing is None:
            raise ConnectomeError(
                f"{spec} holds no transcoders or autoencoders in a known format (Gemma Scope 2 or 1, sparsify, "
                "circuit-tracer, SAELens). Name the folder that has all the layers in it. Pickled weights are never "
                "opened."
            )
        self.covers_model, wanted = listing.covers_model, listing.variant
        self.entries = [entry for entry in listing.entries if wanted in (None, entry.variant)] or [
            entry for entry in listing.entries if f"/{wanted}/" in f"/{entry.variant}/"
        ]
        if not self.entries:
            known = _some({entry.variant for entry in listing.entries if entry.variant}) or "none"
            where = f"The downloaded copy of {spec}" if self.source.is_partial else spec
            raise ConnectomeError(f"{where} has no variant {wanted!r}; it has: {known}. Choose with --variant.")

    def entry(self, layer: int) -> Entry:
        found = [entry for entry in self.entries if entry.layer == layer]
        if not found:
            present = ",".join(map(str, sorted({entry.layer for entry in self.entries})))
            raise ConnectomeError(
                f"{self.spec} has no dictionary for layer {layer}. Add it, or choose with --layers from: {present}."
            )
        if len(found) > 1:
            variants = _some(repr(entry.variant) for entry in found)
            raise ConnectomeError(
                f"{self.spec} has several dictionaries for layer {layer}. Choose a --variant: {variants}."
            )
        for source, name in found[0].files:
            if name not in source.files:
                raise ConnectomeError(f"The dictionary of layer {layer} is missing its file {name} in {source.spec}.")
        return found[0]

    def about(self, layers: tuple[int, ...] | None) -> About:
        """Of the first of these layers, or of the first that there is."""
        entry = self.entry(min(layers or (entry.layer for entry in self.entries)))
        with _blaming(entry):
            return entry.about()


def _some(names: Iterable[str]) -> str:
    names = sorted(names)
    return ", ".join(names[:40]) + (f" and {len(names) - 40} more" if len(names) > 40 else "")


class DictionarySet:
    """One dictionary for each of a run's layers."""

    def __init__(self, offer: Offer, layers: tuple[int, ...] | None, depth: int) -> None:
        self.source, self._depth, present = offer.source, depth, [entry.layer for entry in offer.entries]
        if layers is None and max(present) >= depth:
            raise ConnectomeError(
                f"{offer.spec} has a dictionary for layer {max(present)}, and the model has {depth} layers. "
                "Was it made for another model?"
            )
        self.about = offer.about(layers)
        usual = range(depth) if offer.covers_model else range(min(present), max(present) + 1)
        self.layers = layers or self.about.layers or tuple(usual)
        if layers is None and len(self.layers) < depth:
            say(f"The dictionaries cover layers {', '.join(map(str, self.layers))} of the model's {depth}.")
        self._entries = {layer: offer.entry(layer) for layer in self.needed_for(self.layers)}
        self._other_entries = [entry for entry in offer.entries if entry.layer not in self._entries]
        if self.source.is_partial:
            names = _some(entry.files[0][1] for entry in self._entries.values())
            say(f"Only what was downloaded can be chosen from, and the hub may have other variants. Taking: {names}.")

    def needed_for(self, layers: Iterable[int]) -> list[int]:
        """Whose features write to these layers."""
        return list(range(max(layers) + 1)) if self.about.kind == "cross_layer_transcoder" else sorted(layers)

    @property
    def files(self) -> list[tuple[Source, str]]:
        return list(dict.fromkeys(file for entry in self._entries.values() for file in entry.files))

    def check_width(self, width: int | None) -> None:
        """Refuse another model's dictionary by the header of one file, which needs no download."""
        source, name = (entry := next(iter(self._entries.values()))).files[0]
        biases = [shape for key, shape in source.tensor_shapes(name).items() if key.startswith("b_dec")]
        if width and biases and biases[0] and biases[0][-1] != width:
            raise ConnectomeError(
                f"The dictionary of layer {entry.layer} writes {biases[0][-1]} dimensions where the model has {width}. "
                f"Was it made for another model?{f' It names {self.about.model}.' if self.about.model else ''}"
            )

    @staticmethod
    def _hashes_of(entries: list[Entry], description: str) -> dict[int, str]:
        """Of each one's files, and of what their names say about them."""
        hashes = {}
        with progress(description, len(entries)) as advance:
            for entry in entries:
                hashes[entry.layer] = value_hash([source.sha256(name) for source, name in entry.files], entry.hook)
                advance(1)
        return hashes

    @cached_property
    def _own_hashes(self) -> dict[int, str]:
        return self._hashes_of(list(self._entries.values()), "Reading the dictionaries")

    @cached_property
    def hashes(self) -> dict[int, str]:
        """For each of the run's layers, of all the files that its activations and its fit depend on."""
        needed = {layer: [self._own_hashes[n] for n in self.needed_for([layer])] for layer in self.layers}
        return {layer: own[0] if len(own) == 1 else value_hash(own) for layer, own in needed.items()}

    @cached_property
    def fingerprint(self) -> str:
        """Of the whole set, so that runs of different layers share it."""
        layers = Counter(entry.layer for entry in self._other_entries)
        whole = [e for e in self._other_entries if layers[e.layer] == 1 and all(n in s.files for s, n in e.files)]
        return value_hash(self._own_hashes | self._hashes_of(whole, "Reading the other layers' dictionaries"))[:16]

    def load(self, layer: int, reading: Reading | None = None) -> "Dictionary":
        entry = self._entries[layer]
        paths = [source.fetch(name) for source, name in entry.files]
        with _blaming(entry):
            found = entry.load(*paths).read_as(reading)
            if found.kind != (kind := kind_under(reading, self.about.kind)):
                raise ConnectomeError(f"its kind is {found.kind}, and that of the first layer is {kind}")
            if found.onward is not None and (reached := layer + found.later_layers + 1) != self._depth:
                raise ConnectomeError(f"it is for a model of {reached} layers, and this one has {self._depth}")
        return found


@contextmanager
def _blaming(entry: Entry) -> Iterator[None]:
    start = f"Cannot use the dictionary of layer {entry.layer} ({entry.files[0][1]})"
    try:
        yield
    except KeyError as error:
        raise ConnectomeError(f"{start}: it has no {error}.") from None
    except ConnectomeError as error:
        raise ConnectomeError(f"{start}: {str(error).rstrip('.')}.") from None
