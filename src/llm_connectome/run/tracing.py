"""A run's model on a text of your own."""

from functools import partial
from typing import TYPE_CHECKING, Any

from llm_connectome.errors import ConnectomeError, NoTraceError
from llm_connectome.extras import require_models_extra
from llm_connectome.graphdb.inventory import scope_of
from llm_connectome.run.reading import RunData
from llm_connectome.schema.features import Features, feature_keys, supernode_key
from llm_connectome.schema.settings import TraceOptions, validated
from llm_connectome.store.run import RunFolder
from llm_connectome.trace.changes import Settings, changes_of
from llm_connectome.trace.limits import MAX_NEW_TOKENS, check_text

if TYPE_CHECKING:
    from llm_connectome.trace.intervention import Intervention
    from llm_connectome.trace.result import Trace
    from llm_connectome.trace.tracer import Tracer


class RunOnText(RunData):
    _held: "tuple[object, Tracer] | None" = None

    def _tracer(self, folder: RunFolder, **options: Any) -> "Tracer":
        """The model stays loaded for as long as this object lives."""
        require_models_extra("trace")
        from llm_connectome.trace.tracer import Tracer

        own = validated(TraceOptions, {key: value for key, value in options.items() if value is not None})
        key = own, folder.manifest.settings, folder.manifest.inputs, folder.manifest.reading
        if self._held is None or self._held[0] != key:
            self._held = key, Tracer(folder, own.device, own.model, own.transcoders)
        return self._held[1]

    def trace(self, text: str, *, target: str | None = None, **options: Any) -> "Trace":
        """The attribution graph of what the model predicts after a text, or of one `target` token.

        `options` are `device`, and `model` and `dictionary` for where the run's own have moved to.
        """
        check_text(text)
        if (folder := self._folder()).manifest.kind not in ("transcoder", "cross_layer_transcoder"):
            raise NoTraceError(
                f"Run {self.name} has no traces: an autoencoder does not stand in for an MLP, as a transcoder does. "
                "Its features can still be set on a text."
            )
        tracer = self._tracer(folder, **options)
        from llm_connectome.trace.result import Trace

        found = tracer.attribution(prompt := tracer.prompt(text), target)
        return Trace(folder, prompt, *found, partial(self.intervene, text, **options))

    def intervene(
        self,
        text: str,
        set: Settings | None = None,
        *,
        features: Features | None = None,
        supernode: tuple[int, int] | str | None = None,
        value: float = 0,
        new_tokens: int = 12,
        **options: Any,
    ) -> "Intervention":
        """The predictions after a text, and its likeliest continuation, before and after features are set.

            run.intervene("The treaty was signed in 18", {"3/17": 0, "s4/2@6": 5.0})
            run.intervene("The treaty was signed in 18", features=db.search("demo", "18??"), value=0)

        "s4/2" is a supernode, and "@6" one position. `options` are as for `trace`.
        """
        check_text(text)
        if not 0 <= new_tokens <= MAX_NEW_TOKENS:
            raise ConnectomeError(f"A continuation has 0 to {MAX_NEW_TOKENS} tokens.")
        scope = scope_of(folder := self._folder(), self._home)
        keys: list[Any] = [] if features is None else feature_keys(features, scope)
        keys += [] if supernode is None else ["s{}/{}".format(*supernode_key(supernode, scope))]
        changes = [
            own for given in (dict.fromkeys(keys, value), set) if given for own in changes_of(folder, scope, given)
        ]
        if not changes:
            raise ConnectomeError('Nothing is set. Name features or a supernode, as in {"3/17": 0}.')
        tracer = self._tracer(folder, **options)
        return tracer.intervention(tracer.prompt(text), changes, new_tokens)
