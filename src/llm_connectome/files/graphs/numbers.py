"""Cells that hold numbers."""

from pathlib import Path

import numpy as np
import pandas as pd

from llm_connectome.errors import ConnectomeError

NUMBER = r"[-+−]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+−]?\d+)?"
WHOLE = r"-?\d+([.,]0*)?"
MISSING = r"(?i)|[-+−]?(inf|infinity|∞|nan)|<?na>?|#?n/a|null|none|#(div/0|num|value)!"
_TRUTH = {"true": "1", "false": "0"}


def are_numbers(cells: pd.Series) -> pd.Series:
    """A missing one counts."""
    return cells.str.fullmatch(NUMBER) | cells.str.fullmatch(MISSING) | cells.str.lower().isin(_TRUTH)


def as_numbers(file: Path, cells: pd.Series) -> np.ndarray:
    """`cells` are by line number. A missing one is NaN."""
    words = cells[~cells.str.fullmatch(NUMBER)]
    if len(wrong := words[~are_numbers(words)]):
        raise ConnectomeError(
            f"{file}, line {wrong.index[0]}: the weight {wrong.iloc[0][:40]!r} is not a number. "
            "Mend it, or choose with --weight, which can be none."
        )
    if len(words):
        cells = cells.mask(cells.str.fullmatch(MISSING), "nan").str.lower().replace(_TRUTH)
    cells = cells.str.replace("−", "-")
    for mark in ",.":
        # Beside plain whole numbers, 1,250 may be over a thousand. So may 1.250, which no program writes for 1.25.
        marked = cells[cells.str.fullmatch(rf"-?[1-9]\d{{0,2}}[{mark}]\d{{3}}")]
        all_alike = 0 < len(marked) == cells.str.contains(mark, regex=False).sum()
        if all_alike and cells.str.fullmatch(r"-?\d{1,3}").any() and (mark == "," or marked.str.endswith("0").any()):
            raise ConnectomeError(
                f"{file}, line {marked.index[0]}: the {mark!r} in {marked.iloc[0]!r} could mark thousands or decimals. "
                "Save the weights without thousands separators, and with a decimal point."
            )
    return np.asarray(cells.str.replace(",", ".").astype("float64[pyarrow]"), float)
