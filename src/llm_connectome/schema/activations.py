"""Sparse activations: one row a token, one column a feature."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array = NDArray[Any]

# Non-zero values held in memory at once. It bounds memory whatever the number of tokens.
CHUNK_ENTRIES = 1 << 24


class SparseRows(NamedTuple):
    """Consecutive tokens in CSR form. Features ascend within a token, and no value is 0."""

    indptr: Array
    """int32, from 0: token t owns the entries indptr[t]:indptr[t + 1]."""
    features: Array
    """int32."""
    values: Array

    @staticmethod
    def of(matrix: sparse.csr_array) -> SparseRows:
        return SparseRows(matrix.indptr, matrix.indices.astype(np.int32, copy=False), matrix.data)

    @property
    def tokens(self) -> int:
        return len(self.indptr) - 1

    def as_matrix(self, width: int) -> sparse.csr_array:
        return sparse.csr_array((self.values, self.features, self.indptr), (self.tokens, width))

    def between(self, start: int, stop: int) -> SparseRows:
        first, last = self.indptr[start], self.indptr[stop]
        indptr = (self.indptr[start : stop + 1] - first).astype(np.int32, copy=False)
        return SparseRows(indptr, self.features[first:last], self.values[first:last])


def concatenate(parts: Sequence[SparseRows]) -> SparseRows:
    indptr = np.zeros(sum(part.tokens for part in parts) + 1, np.int32)
    np.cumsum(np.concatenate([np.diff(part.indptr) for part in parts]), out=indptr[1:])
    features = np.concatenate([part.features for part in parts])
    return SparseRows(indptr, features, np.concatenate([part.values for part in parts]))


@dataclass(frozen=True)
class Activations:
    """A tokens × features matrix that is read a chunk of tokens at a time."""

    tokens: int
    width: int
    entries: int
    """How many values are not 0. It sizes the chunks, so an estimate will do."""
    read: Callable[[int, int], SparseRows]

    @staticmethod
    def in_memory(rows: SparseRows, width: int) -> Activations:
        return Activations(rows.tokens, width, len(rows.values), rows.between)

    def held(self) -> Activations:
        """For many passes: in memory, if that takes no more than a few chunks."""
        fits = self.entries <= 4 * CHUNK_ENTRIES
        return Activations.in_memory(self.read(0, self.tokens), self.width) if fits else self

    def between(self, start: int, stop: int) -> Activations:
        entries = self.entries * (stop - start) // max(self.tokens, 1)
        return Activations(stop - start, self.width, entries, lambda a, b: self.read(start + a, start + b))

    def on(self, tokens: Array) -> sparse.csr_array:
        """The rows of some tokens, which ascend."""
        parts = ((span, tokens[slice(*np.searchsorted(tokens, span))]) for span in self.spans())
        return sparse.vstack([self.read(*at).as_matrix(self.width)[own - at[0]] for at, own in parts], format="csr")

    def only(self, tokens: Array) -> Activations:
        """The same, read a chunk at a time."""

        def read(start: int, stop: int) -> SparseRows:
            first, chosen = tokens[start], tokens[start:stop]
            return SparseRows.of(self.read(first, chosen[-1] + 1).as_matrix(self.width)[chosen - first])

        return Activations(len(tokens), self.width, self.entries, read)  # A read covers the tokens between them too.

    def spans(self, parts: int = 1) -> Iterator[tuple[int, int]]:
        """Equal ranges of tokens with about CHUNK_ENTRIES values each, or fewer. `parts` cuts each finer."""
        chunks = max(1, -(-self.entries * parts // CHUNK_ENTRIES))
        step = max(1, -(-self.tokens // chunks))
        for start in range(0, self.tokens, step):
            yield start, min(start + step, self.tokens)
