"""Tables on their way out of pandas."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def with_none(table: "pd.DataFrame") -> "pd.DataFrame":
    """Of Python's own values, with None for each kind of missing one."""
    return table.astype(object).where(table.notna(), None)
