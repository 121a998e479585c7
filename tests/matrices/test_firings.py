"""Sums from packed activations, against dense products."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from llm_connectome.console import no_progress
from llm_connectome.matrices.coactivation import as_activations
from llm_connectome.matrices.pair_table import chosen_sums
from llm_connectome.schema import activations


@pytest.mark.parametrize("width", [40, 1 << 16, (1 << 16) + 1])
@given(seed=st.integers(0, 1000), estimate=st.sampled_from([0, 0.3, 1, 4]), chunk=st.sampled_from([40, 400, 10**6]))
@settings(max_examples=8)
def test_neither_the_chunks_nor_a_wrong_estimate_of_the_entries_change_a_sum(width, seed, estimate, chunk):
    """The features are the last of the width, whose numbers need the most bits. The first tokens have none."""
    rng = np.random.default_rng(seed)
    dense = rng.integers(1, 9, (2, 90, 12)) * (rng.random((2, 90, 12)) < 0.4) * (np.arange(90) > 20)[:, None]
    sides = (as_activations(sparse.hstack([sparse.csr_array((90, width - 12)), sparse.csr_array(z)])) for z in dense)
    left, right = (replace(z, entries=int(estimate * z.entries)) for z in sides)
    i, j = np.divmod(np.arange(144), 12)
    with mock.patch.object(activations, "CHUNK_ENTRIES", chunk):
        found = chosen_sums(left, right, i + width - 12, j + width - 12, no_progress)
    fires = (dense > 0).astype(int)
    assert found.T.tolist() == [(a.T @ b).ravel().tolist() for a, b in (dense, fires)]
