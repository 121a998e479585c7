"""What an ingest is to do. Making a plan imports no torch, so that a mistake shows at once."""

from collections.abc import Mapping
from typing import Any

from llm_connectome.console import say
from llm_connectome.errors import ConnectomeError
from llm_connectome.files.hub import absolute, parse_hub_id
from llm_connectome.ingest.disk import check_downloads
from llm_connectome.ingest.texts import TextReader
from llm_connectome.model.formats import DictionarySet, Offer
from llm_connectome.model.model_files import ModelFiles
from llm_connectome.schema.dictionaries import Reading
from llm_connectome.schema.settings import DEFAULT_CONTEXT, IngestOptions, RunSettings, option, validated
from llm_connectome.store.home import Home
from llm_connectome.store.run import RunFolder


class Plan:
    def __init__(self, name: str, given: Mapping[str, Any], options: IngestOptions, home: Home) -> None:
        """`given` are the settings that the user chose. The dictionary supplies a model and a context."""
        self.name, self.options, self.home = name, options, home
        settings, existing = validated(RunSettings, {"model": "?", **given}), home.find(name)
        offer = None if "model" in given else Offer(absolute(settings.transcoders), settings.variant)
        if offer:
            settings = settings.model_copy(update={"model": _named_model(offer, settings)})
        self.model = ModelFiles.checked(settings)
        paths = {key: getattr(settings, key) for key in ("model", "transcoders", "corpus", "examples_corpus")}
        paths = {key: absolute(spec) for key, spec in paths.items() if spec}
        chosen = settings.model_fields_set | ({"in_order"} if settings.shuffle is not None else set())
        if existing and existing.manifest.settings.transcoders != paths["transcoders"]:
            chosen |= {"context"}
        kept = existing.manifest.kept_defaults if existing else {}
        self.kept_defaults = {key: value for key, value in kept.items() if key not in chosen}
        settings = settings.model_copy(update=paths | self.kept_defaults)
        offer = offer or Offer(settings.transcoders, settings.variant)
        self.dictionaries = DictionarySet(offer, settings.layers, self.model.depth)
        self.dictionaries.check_width(self.model.width)
        context = settings.context or min(self.dictionaries.about.context or DEFAULT_CONTEXT, self.model.context_limit)
        self.settings = settings.model_copy(update={"context": context, "layers": self.dictionaries.layers})
        self.reader = TextReader(self.settings, self.model)
        self.resumed(existing)
        if not options.ray:  # Each node downloads for itself.
            check_downloads(self.model, self.dictionaries, home.runs)

    @property
    def readings(self) -> tuple[Reading, ...]:
        """Those of the dictionary that are possible on this model. Two of the doubts are about LayerNorm alone."""
        ways = self.dictionaries.about.readings
        is_moot = self.model.has_rms_norms and len(ways) > 1 and {"after_gain", "centred"} & set(ways)
        return ("as_stated",) if is_moot else ways

    def resumed(self, existing: RunFolder | None) -> RunFolder | None:
        """The run that this continues. One with other settings is refused, unless it is to be replaced."""

        def shown(value: object) -> str:
            if isinstance(value, bool | None):
                return "set" if value else "unset"
            return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)

        if existing is None or self.options.replace:
            return None
        old = dict(existing.manifest.settings)
        if changes := [
            f"{option(key)} {shown(old[key])}, not {shown(new)}" for key, new in self.settings if new != old[key]
        ]:
            raise ConnectomeError(
                f"Run {self.name} exists with other settings ({'; '.join(changes)}). "
                "Choose another name, or pass --replace."
            )
        return existing


def _named_model(offer: Offer, settings: RunSettings) -> str:
    model = offer.about(settings.layers).model
    if not model or (offer.source.revision and not parse_hub_id(model)):  # A file from the hub names no local path.
        raise ConnectomeError(f"--model is needed, since {settings.transcoders} does not name its model.")
    say(f"The model is {model}, which the dictionary names. --model chooses another.")
    return model
