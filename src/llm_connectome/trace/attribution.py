"""The edges of a trace: each source's direct contribution to every later pre-activation.

What each source writes is pushed through the frozen model. The sources of one position go together, and only from that
position on, since nothing reaches back.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from llm_connectome.console import Advance
from llm_connectome.errors import ConnectomeError, TooLargeError
from llm_connectome.schema.activations import Array
from llm_connectome.trace.frozen import FrozenModel, Mlp
from llm_connectome.trace.limits import MAX_NODES

_TOLERANCE = 2e-3
"""Of the sum of a target's |edges|, for the check that they add up."""


class Block(NamedTuple):
    """The edges into some consecutive nodes, from all the nodes before the first of them."""

    first: int
    weights: Array
    """Targets × sources."""

    @property
    def targets(self) -> slice:
        return slice(self.first, self.first + len(self.weights))


class Attribution(NamedTuple):
    nodes: pd.DataFrame
    """kind, layer, index, position, activation, input and constant. Each comes after all its sources."""
    blocks: list[Block]


@torch.inference_mode()
def attribute(frozen: FrozenModel, is_parallel: bool, ids: Array, logits: list[int], advance: Advance) -> Attribution:
    """`ids` are the text's tokens, and `logits` the next ones that become nodes."""
    nodes, length = _nodes(frozen, ids, logits), len(ids)
    if len(nodes) > MAX_NODES:
        raise TooLargeError(
            f"A trace has at most {MAX_NODES:,} nodes, and this text makes {len(nodes):,}. With this dictionary, "
            f"shorten it to about {max(1, length * MAX_NODES // len(nodes))} tokens."
        )
    readers, biases, real = frozen.logit_readers(logits)
    firsts = np.searchsorted(nodes["layer"], np.arange(len(frozen.mlps) + 1)).tolist()
    sizes = [*(len(mlp.firing.values) for mlp in frozen.mlps), len(logits)]
    blocks = [Block(first, np.zeros((size, first), np.float32)) for first, size in zip(firsts, sizes, strict=True)]
    for start in range(length):
        sources = np.flatnonzero(nodes["position"] == start + 1)
        for block, found in zip(blocks, _pushed(frozen, is_parallel, readers, start), strict=True):
            block.weights[len(block.weights) - len(found) :, sources[: found.shape[1]]] = found.cpu().numpy()
        advance(2 * (length - start) / length / (length + 1))
    own = [*(mlp.biases if mlp.dictionary else mlp.firing.values for mlp in frozen.mlps), biases]
    inputs = [*(mlp.firing.values for mlp in frozen.mlps), real]
    for block, found, bias, real in zip(blocks, _pushed(frozen, is_parallel, readers, None), own, inputs, strict=True):
        rows = nodes.index[block.targets]
        nodes.loc[rows, "constant"], nodes.loc[rows, "input"] = (
            x.double().cpu().numpy() for x in (found[:, 0] + bias, real)
        )
        _check_sums(block, nodes.loc[rows])
    return Attribution(nodes, blocks)


def _nodes(frozen: FrozenModel, ids: Array, logits: list[int]) -> pd.DataFrame:
    """The embeddings are in layer −1, and the logits in the layer after the last."""
    positions = np.arange(1, len(ids) + 1)
    parts = [{"kind": "embedding", "layer": -1, "index": ids, "position": positions}]
    for layer, mlp in enumerate(frozen.mlps):
        tokens, features, values = (x.cpu().numpy() for x in (mlp.firing.tokens, *mlp.firing[1:]))
        parts.append(
            {"kind": "feature", "layer": layer, "index": features, "position": tokens + 1, "activation": values}
        )
        parts.append({"kind": "error", "layer": layer, "index": -1, "position": positions})
    parts.append({"kind": "logit", "layer": len(frozen.mlps), "index": logits, "position": len(ids)})
    table = pd.concat(map(pd.DataFrame, parts), ignore_index=True).astype({"index": int, "activation": float})
    return table.assign(input=np.nan, constant=np.nan)


def _pushed(frozen: FrozenModel, is_parallel: bool, logit_readers: Tensor, position: int | None) -> list[Tensor]:
    """For each layer and then the logits: targets from that position on × its sources so far, in the nodes' order.

    With no position, there is one source, which writes all the constants.
    """
    start, (length, width) = position or 0, frozen.embeddings.shape
    count = 1 if position is None else 1 + sum(int(mlp.firing.counts[start]) + 1 for mlp in frozen.mlps)
    streams, used, found = frozen.embeddings.new_zeros((count, length - start, width)), 1, []
    born: list[tuple[int, slice]] = []
    if position is not None:
        streams[0, 0] = frozen.embeddings[start]
    for layer, (attention, mlp) in enumerate(zip(frozen.attention, frozen.mlps, strict=True)):
        live = streams[:used]
        attended = attention(live, start)
        if position is None:
            attended += attention.constant
        if not is_parallel:
            live += attended
        found.append(_read(mlp, live, start))
        if mlp.skip is not None:
            live += mlp.skipped(live, start)
        if is_parallel:
            live += attended
        if position is None:
            live += mlp.constant
            continue
        born.append((layer, rows := slice(used, used + int(mlp.firing.counts[start]))))
        for earlier, own in born:
            _write(frozen.mlps[earlier], mlp, layer - earlier, start, streams[own, 0])
        streams[rows.stop, 0], used = mlp.written(mlp.error[start, None], slice(start, start + 1))[0], rows.stop + 1
    return [*found, logit_readers @ streams[:, -1].T]


def _read(mlp: Mlp, streams: Tensor, start: int) -> Tensor:
    counts = mlp.firing.counts.tolist()
    if not mlp.dictionary:
        return streams.new_zeros((0, len(streams)))
    readers = mlp.readers[sum(counts[:start]) :].split(counts[start:])
    return torch.cat([rows @ streams[:, place].T for place, rows in enumerate(readers)])


def _write(source: Mlp, into: Mlp, ahead: int, position: int, streams: Tensor) -> None:
    """Add what each of the source's features at a position writes in a layer so many after its own."""
    if source.dictionary and ahead <= source.dictionary.later_layers:
        own = source.firing.tokens == position
        rows = source.dictionary.rows(ahead, source.firing.features[own]) * source.firing.values[own, None]
        streams += into.written(rows, slice(position, position + 1))


def _check_sums(block: Block, targets: pd.DataFrame) -> None:
    """The constants are computed and not fitted, so this fails for any part of the model that is not followed."""
    missing = block.weights.sum(1, dtype=np.float64) + targets["constant"] - targets["input"]
    if not (missing.abs() <= _TOLERANCE * (np.abs(block.weights).sum(1) + targets["constant"].abs() + 0.01)).all():
        raise ConnectomeError(
            f"The edges into layer {targets['layer'].iloc[0]} do not add up to what the model computed, so this model "
            "or dictionary has a part that a trace does not follow."
        )
