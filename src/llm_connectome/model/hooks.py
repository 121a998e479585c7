"""A running model, and the hooks into its layers."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from llm_connectome.errors import ConnectomeError, first_line, is_out_of_memory
from llm_connectome.model.anatomy import Anatomy
from llm_connectome.model.cpu_ops import use_fast_linear
from llm_connectome.model.devices import full_float32, reuse_freed_memory
from llm_connectome.model.model_files import ModelFiles
from llm_connectome.model.norms import normalize, scale_of
from llm_connectome.model.sites import ADDED, LAST_OF_MLP, Site
from llm_connectome.model.watchers import StopForwardError, Watcher, hook
from llm_connectome.schema.activations import Array
from llm_connectome.schema.settings import Dtype
from llm_connectome.store.tokens import token_ids

_LOGITS = {"cpu": 1 << 25, "cuda": 1 << 28}
"""In a batch."""


def load_pretrained(files: ModelFiles, dtype: Dtype, device: str) -> Any:
    from transformers import AutoModelForCausalLM

    # The fused kernel leaves out a cap on attention scores, without a word.
    folder, options = files.folder, {"attn_implementation": "eager"} if files.caps_attention else {}
    try:
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=getattr(torch, dtype), trust_remote_code=False, output_loading_info=True, **options
        )
    except Exception as error:  # Each of the libraries underneath has its own kinds.
        if is_out_of_memory(error):
            raise
        raise ConnectomeError(f"Cannot load {files.spec} as a causal language model: {first_line(error)}") from None
    model, report = loaded
    if missing := sorted(report["missing_keys"]):  # transformers would fill them with random numbers.
        raise ConnectomeError(f"{files.spec} lacks {len(missing)} of its weights, such as {missing[0]}.")
    return model.to(device).eval().requires_grad_(False)


class HookedModel(Anatomy):
    def __init__(self, model: Any, depth: int, bos: int) -> None:
        self.model, self.bos = model, bos
        base = model.get_decoder() if model.base_model is model else model.base_model
        self.body = getattr(base, "language_model", base)
        """Without the output head: logits over a large vocabulary would cost more than the layers."""
        lists = [(n, m) for n, m in self.body.named_modules() if isinstance(m, nn.ModuleList) and len(m) == depth]
        if not lists:
            raise ConnectomeError(f"Cannot find the {depth} layers of this {type(model).__name__}.")
        self.layers_name: str = lists[0][0]
        self.width: int = model.get_input_embeddings().weight.shape[1]
        self.device: torch.device = model.device
        use_fast_linear(model)
        if self.device.type == "cpu":
            reuse_freed_memory()
        self._batch_shape: tuple[int, ...] = ()
        model.get_input_embeddings().register_forward_pre_hook(self._note_batch)
        self.head: nn.Linear = model.get_output_embeddings()
        super().__init__(self.body, lists[0][1], lambda: self.run(torch.full((1, 2), bos, device=self.device)))

    def _note_batch(self, _module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        self._batch_shape = arguments[0].shape

    @staticmethod
    def load(files: ModelFiles, dtype: Dtype, device: str) -> HookedModel:
        return HookedModel(load_pretrained(files, dtype, device), files.depth, files.bos)

    def batch(self, windows: list[Array]) -> tuple[Tensor, Tensor]:
        """Ids with BOS, padded on the right, and the positions of the counted tokens once flattened.

        A causal model never looks to the right, so the padding needs no attention mask.
        """
        lengths = np.array([len(window) for window in windows])
        positions = np.arange(lengths.max() + 1)
        filled, fed = (positions > 0) & (positions <= lengths[:, None]), np.concatenate(windows)
        ids, counted = np.full(filled.shape, self.bos, np.int64), filled.copy()
        ids[filled], counted[filled] = token_ids(fed), fed >= 0
        if ids.max() >= (size := self.model.get_input_embeddings().num_embeddings):
            raise ConnectomeError(f"The tokenizer gives id {ids.max()}, and the model has only {size} tokens.")
        return torch.from_numpy(ids).to(self.device), torch.from_numpy(np.flatnonzero(counted)).to(self.device)

    def run(self, ids: Tensor) -> None:
        with torch.inference_mode(), full_float32(), suppress(StopForwardError):
            self.body(input_ids=ids, use_cache=False)

    def logits(self, ids: Tensor) -> Tensor:
        with torch.inference_mode(), full_float32():
            logits: Tensor = self.model(input_ids=ids, use_cache=False).logits
        return logits

    def logits_at(self, ids: Tensor, places: Callable[[], Tensor]) -> Tensor:
        """Only on some of the flattened positions. `places` is asked for them once the layers have run."""
        with hook(self.head, "input", lambda x: x.flatten(0, 1)[places()][None]):
            return self.logits(ids)[0]

    def last_logits(self, ids: Tensor) -> Tensor:
        """Of a batch of one window."""
        return self.logits_at(ids, lambda: torch.tensor([-1], device=self.device))[0]

    @property
    def logit_batch_tokens(self) -> int:
        """It also bounds a batch's attention patterns, which take 4 bytes × heads × context for each token."""
        return min(4096, _LOGITS[self.device.type] // len(self.head.weight))

    @contextmanager
    def watching(self, layer: int, site: Site, watcher: Watcher) -> Iterator[None]:
        """`watcher` sees the tensor at a site as windows × positions × d, and may replace it."""
        module, addition, streams = self.module(layer, site.module), self.additions[layer], list[Tensor]()
        if site == ADDED and self.adds_more_than_mlp(layer):
            raise ConnectomeError(
                f"Layer {layer} of the model adds more to the residual stream than one MLP's output, so there is no "
                "telling what hook_mlp_out is."
            )
        ends_mlp = site.side == "output" and addition and module is self.module(layer, LAST_OF_MLP)
        factor = addition.factor if addition and site == ADDED else 1.0
        centred = site.side == "normalized" and self.is_centring(module)

        def translated(tensor: Tensor) -> Tensor | None:
            whole = tensor.view(*self._batch_shape, -1) if tensor.ndim == 2 else tensor  # Llama 4's is flat.
            if site.side == "normalized":
                watcher(normalize(module, whole, centred))
                return None
            seen = whole.float() - streams.pop() if streams else whole
            seen = seen if factor == 1 else seen.float() * factor
            if (changed := watcher(seen)) is None:
                return None
            return (changed if seen is whole else whole + (changed - seen) / factor).to(tensor.dtype).view_as(tensor)

        with ExitStack() as hooks:
            if ends_mlp and addition and addition.holds_stream:
                hooks.enter_context(hook(self.stream_before_mlp(layer), "input", streams.append))
            hooks.enter_context(hook(module, "output" if site.side == "output" else "input", translated))
            yield

    @contextmanager
    def watching_scale(self, norm: nn.Module | None, watcher: Callable[[Tensor], None]) -> Iterator[None]:
        """`watcher` sees the norm's 1 / sqrt(variance + ε), as windows × positions. It is not called for None."""
        if norm is None:
            yield
            return
        centred = self.is_centring(norm)
        with hook(norm, "input", lambda x: watcher(scale_of(norm, x, centred))):
            yield

    def stopping_after(self, layer: int) -> AbstractContextManager[None]:
        def stop(_: Tensor) -> None:
            raise StopForwardError

        return hook(self.layers[layer], "output", stop)
