"""The contexts where features fire: most strongly, and at random within each quarter of their range."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from llm_connectome.console import Advance
from llm_connectome.jit import kernel
from llm_connectome.matrices.backend import Backend
from llm_connectome.matrices.ranges import maxima, parts_of_range
from llm_connectome.schema.activations import Activations, Array, SparseRows
from llm_connectome.store.run import RunFolder
from llm_connectome.store.shards import read_activations
from llm_connectome.store.tokens import Part, Windows, as_text, as_texts, read_vocabulary, read_windows

HELD_OUT_EXAMPLES, OTHER_EXAMPLES = 10, 3
IN_A_QUARTER = {"singled out": 3, "other": 1}
_TOKENS_BEFORE, _TOKENS_AFTER = 16, 8


def write_examples(run: RunFolder, layer: int, inputs: str, _backend: Backend, advance: Advance) -> None:
    """The strongest of hubs and representatives are held out. All others, and any silent there, are ingested."""
    vocabulary, top_part = read_vocabulary(run), "held_out" if run.manifest.held_out_tokens else "ingested"

    def text_of(part: Part) -> Text:
        windows = read_windows(run, part)
        return Text(windows, vocabulary, read_activations(run, part, layer, windows)[0], part == "held_out")

    ingested, features = (
        text_of("ingested"),
        run.table(layer, "features", ["index", "hub", "representative"]).to_pandas(),
    )
    kept, singled_out = features["index"].to_numpy(), (features["hub"] | features["representative"]).to_numpy()
    other = ingested if top_part == "ingested" else text_of("held_out")
    first = other.examples(strongest(other.activations, other.windows, kept[singled_out], HELD_OUT_EXAMPLES))
    rest = strongest(ingested.activations, ingested.windows, np.setdiff1d(kept, first["feature"]), OTHER_EXAMPLES)
    drawn = by_quarter(
        ingested.activations, ingested.windows, kept, IN_A_QUARTER["singled out"], run.manifest.settings.seed
    )
    drawn = drawn[(drawn["rank"] < IN_A_QUARTER["other"]) | drawn["feature"].isin(kept[singled_out])]
    table = pd.concat([first, ingested.examples(pd.concat([rest, drawn]))])
    table = table.drop_duplicates(["feature", "held_out", "row"]).assign(top=lambda own: own["quarter"].isna())
    table = table.sort_values(["feature", "top", "activation"], ascending=[True, False, False], kind="stable")
    run.write_table(layer, "examples", inputs, table.assign(number=table.groupby("feature").cumcount()))
    advance(1)


class Text:
    """Windows with a layer's activations, and the means to spell out any part of them."""

    def __init__(
        self, windows: Windows, vocabulary: Mapping[int, bytes], activations: Activations, held_out: bool
    ) -> None:
        self.windows, self.activations, self._held_out = windows, activations, held_out
        self._spelling = np.full(max(vocabulary) + 1, b"", object)
        self._spelling[list(vocabulary)] = np.array(list(vocabulary.values()), object)

    def examples(self, firings: pd.DataFrame) -> pd.DataFrame:
        """Rows of the table, for a `feature` on a `row` of the activations."""
        rows, starts = firings["row"].to_numpy(), self.windows.starts
        window = np.searchsorted(starts, rows, side="right") - 1
        first, stop = (
            np.maximum(starts[window], rows - _TOKENS_BEFORE),
            np.minimum(starts[window + 1], rows + 1 + _TOKENS_AFTER),
        )
        ends = (stop - first).cumsum()
        shown = np.arange(ends[-1] if len(ends) else 0) + np.repeat(stop - ends, stop - first)
        values = self._values(shown, np.repeat(firings["feature"].to_numpy(), stop - first))
        pieces = self._spelling[self.windows.ids[shown]].tolist()
        spans = zip((ends - stop + first).tolist(), ends.tolist(), (rows - first).tolist(), strict=True)
        spelled = [(*_context(pieces[a:b], at), as_texts(pieces[a:b]), values[a:b], at) for a, b, at in spans]
        table = pd.DataFrame(spelled, columns=["before", "token", "after", "tokens", "activations", "position"])
        table = table.assign(activation=values[ends - stop + rows], held_out=self._held_out)
        return table.join(firings.reindex(columns=["feature", "row", "quarter"]).reset_index(drop=True))

    def _values(self, rows: Array, features: Array) -> Array:
        z, values = self.activations, np.zeros(len(rows), np.float32)
        for start, stop in z.spans():
            if (own := (start <= rows) & (rows < stop)).any():
                values[own] = z.read(start, stop).as_matrix(z.width)[rows[own] - start, features[own]]
        return values


def _context(pieces: list[bytes], position: int) -> tuple[str, str, str]:
    """The text before a token, the token, and the text after it, each in whole characters."""
    text, begin = b"".join(pieces), len(b"".join(pieces[:position]))
    end = begin + len(pieces[position])
    while 0 < begin < len(text) and text[begin] & 0xC0 == 0x80:
        begin -= 1
    while end < len(text) and text[end] & 0xC0 == 0x80:
        end += 1
    return text[:begin].decode(errors="ignore"), as_text(text[begin:end]), text[end:].decode(errors="ignore")


def strongest(activations: Activations, text: Windows, features: Array, count: int) -> pd.DataFrame:
    """For each of `features`, the `row` and `rank` of its `count` strongest firings, at most one from a window."""
    slots = np.full(activations.width, -1)
    slots[features] = np.arange(len(features))
    values = np.full((len(features), count), -np.inf)
    positions, windows = np.zeros(values.shape, np.int64), np.full(values.shape, -1)
    for start, stop in activations.spans(parts=16):
        _keep_strongest(*activations.read(start, stop), start, text.starts, slots, values, positions, windows)
    slot, rank = np.nonzero(windows >= 0)
    return pd.DataFrame({"feature": features[slot], "row": positions[slot, rank], "rank": rank})


def by_quarter(activations: Activations, text: Windows, features: Array, count: int, seed: int) -> pd.DataFrame:
    """Likewise for firings drawn at random from each `quarter` of a feature's range, from 1.

    Each quarter becomes a feature of its own, whose activations are random numbers.
    """
    highest, rng = maxima(activations), np.random.default_rng(seed)

    def read(start: int, stop: int) -> SparseRows:
        rows = activations.read(start, stop)
        quarters = 4 * rows.features + parts_of_range(rows, highest, 4)
        return SparseRows(rows.indptr, quarters, rng.random(len(quarters), np.float32))

    quartered = replace(activations, width=4 * activations.width, read=read)
    found = strongest(quartered, text, (4 * features[:, None] + np.arange(4)).ravel(), count)
    return found.assign(feature=found["feature"] // 4, quarter=found["feature"] % 4 + 1)


@kernel
def _keep_strongest(
    indptr: Array,
    features: Array,
    activations: Array,
    offset: int,
    window_starts: Array,
    slots: Array,
    values: Array,
    positions: Array,
    windows: Array,
) -> None:
    """Insertion into each feature's sorted list. A tie goes to the earlier token."""
    last = values.shape[1] - 1
    window = np.searchsorted(window_starts, offset, side="right") - 1
    for token in range(len(indptr) - 1):
        while window_starts[window + 1] <= offset + token:
            window += 1
        for entry in range(indptr[token], indptr[token + 1]):
            slot, value = slots[features[entry]], activations[entry]
            if slot < 0 or value <= values[slot, last]:
                continue
            place = 0  # The entry to give up: this window's own, or else the weakest.
            while place < last and windows[slot, place] != window:
                place += 1
            if value <= values[slot, place]:
                continue
            while place > 0 and values[slot, place - 1] < value:
                values[slot, place] = values[slot, place - 1]
                positions[slot, place] = positions[slot, place - 1]
                windows[slot, place] = windows[slot, place - 1]
                place -= 1
            values[slot, place], positions[slot, place], windows[slot, place] = value, offset + token, window
