"""Square matrices, which is how brain connectomes come."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from llm_connectome.errors import ConnectomeError
from llm_connectome.files.graphs.edges import Choice, Edges, too_large
from llm_connectome.files.graphs.numbers import are_numbers, as_numbers
from llm_connectome.schema.settings import MAX_EDGES


def matrix_edges(file: Path, matrix: Any, names: list[str] | None, choice: Choice) -> Edges:
    """A cell that is not 0 is an edge. A node with no value in its row or column was not measured."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        shape = " × ".join(map(str, matrix.shape))
        raise ConnectomeError(f"{file} holds a {shape} array. Save one square matrix, or a row for each edge.")
    if choice.names_ends or not (choice.weight is None or choice.unweighted):
        raise ConnectomeError(f"{file} is a square matrix, so --source, --target and --weight do not apply.")
    n = matrix.shape[0]
    if max(n, matrix.nnz if sparse.issparse(matrix) else np.count_nonzero(matrix)) > 2 * MAX_EDGES:
        raise too_large(file)
    cells = sparse.coo_array(matrix if sparse.issparse(matrix) else np.asarray(matrix, float)).astype(float)
    cells.sum_duplicates()
    cells.eliminate_zeros()
    source, target, weight = cells.row, cells.col, cells.data
    unknown = ~np.isfinite(weight) & (source != target)
    measured = np.bincount(np.concatenate([source[unknown], target[unknown]]), minlength=n) < max(1, 2 * (n - 1))
    comparable = sparse.csr_array((np.where(np.isfinite(weight), weight, np.pi), (source, target)), (n, n))
    symmetric = not (comparable != comparable.T).nnz
    taken = (source <= target) | (not symmetric)
    if taken.sum() > MAX_EDGES + n and symmetric:
        raise too_large(file)
    number = np.where(measured, measured.cumsum() - 1, 0)
    weight = np.where(measured[source] & measured[target], weight, np.nan)
    kept = [name for name, known in zip(names or map(str, range(n)), measured, strict=True) if known]
    kind = "a symmetric" if symmetric else "an asymmetric"
    description = f"{kind} matrix of {n:,} nodes, {'with' if names else 'without'} labels."
    ends = number[source[taken]], number[target[taken]]
    return Edges(kept, *ends, weight[taken], {}, description, lists_nodes=True)


def table_matrix(file: Path, cells: pd.DataFrame) -> tuple[np.ndarray, list[str] | None] | None:
    """The numbers and labels of a table that is a square matrix, with labels above it, beside it, both or neither."""
    (height, width), top, left = cells.shape, cells.iloc[0], cells[0]
    if abs(height - width) > 1 or width < 2:
        return None
    if height == width and top.iloc[-1] == "" and top.iloc[0] != "" and not are_numbers(top).all():
        top = top.shift(fill_value="")  # R leaves out the corner.
    counted = top.iloc[1:].tolist() in ([str(n + first) for n in range(width - 1)] for first in (0, 1))
    both = height == width and (
        not (are_numbers(top).all() and are_numbers(left).all())
        or (top.iloc[1:].tolist() == left.iloc[1:].tolist() and (top.iloc[0] == "" or counted) and width > 3)
    )
    has_top, has_left = both or height > width, both or width > height
    body = cells.iloc[int(has_top) :, int(has_left) :]
    if len(body) < 2 or not are_numbers(body.stack()).all():
        return None
    columns = top.iloc[int(has_left) :].tolist() if has_top else None
    rows = left.iloc[int(has_top) :].tolist() if has_left else None
    if not both and (labels := columns or rows) and are_numbers(pd.Series(labels)).all() and not _is_numbering(labels):
        return None  # It is a table of numbers that is nearly square.
    matrix = as_numbers(file, body.stack().droplevel(1)).reshape(body.shape)
    same_labels = rows and columns and sorted(map(_bare, rows)) == sorted(map(_bare, columns))
    # So small a table is more likely to be a few edges.
    if len(body) <= 3 and not (
        same_labels or (not (rows or columns) and len(body) == 3 and np.array_equal(matrix, matrix.T))
    ):
        return None
    if rows and columns and same_labels and len(set(map(_bare, rows))) == len(rows):
        matrix = matrix[:, pd.Index(list(map(_bare, columns))).get_indexer(list(map(_bare, rows)))]
    elif rows and columns and not (same_labels or _is_numbering(rows) or _is_numbering(columns)):
        odd = next((row for row in rows if _bare(row) not in set(map(_bare, columns))), rows[0])
        raise ConnectomeError(
            f"{file} looks like a matrix, but its rows and columns name different nodes: no column is {odd[:40]!r}. "
            "If it lists edges, name the columns with --source and --target."
        )
    labels = columns if columns and (not rows or _is_numbering(rows)) else rows
    return matrix, labels if labels and len(set(labels)) == len(labels) else None


def _bare(label: str) -> str:
    """R turns the column "1 a-b" into "X1.a.b"."""
    return re.sub(r"^X(?=[\d\W_])|[\W_]", "", label)


def _is_numbering(labels: list[str]) -> bool:
    digits = [re.sub(r"^[A-Za-z_ ]{0,6}", "", label) for label in labels]
    return any(digits == [str(n + first) for n in range(len(labels))] for first in (0, 1))
