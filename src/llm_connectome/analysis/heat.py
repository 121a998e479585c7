"""The spectral heat capacity (Villegas et al. 2022), and the spectrum of a whole weighted matrix."""

import numpy as np
from scipy import fft, signal, sparse, special
from scipy.sparse.csgraph import breadth_first_order
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from llm_connectome.analysis.diffusion import COLUMNS, chebyshev_moments
from llm_connectome.analysis.graphs import NO_EDGES, AnyGraph, largest_component, normalised_adjacency
from llm_connectome.jit import in_threads
from llm_connectome.schema.activations import Array
from llm_connectome.schema.results import Measured

TAUS = np.geomspace(0.1, 1000, 400)
EXACT_NODES = 30_000
PROBES = 2048
_MOMENTS = 256
"""For a graph with no gap. At τ = 1,000, the next Chebyshev coefficient of exp(−τλ) is below 1e-15."""
_PEAK = ("heat_peak_tau", "heat_peak_height", "heat_peak_fwhm")


def heat_capacity(graph: AnyGraph, seed: int = 0, probes: int | None = None) -> Measured:
    """C(τ) = τ² Var(λ) under weights exp(−τλ), over the normalised Laplacian of the largest component.

    It is exact up to 30,000 nodes. Above that, or with `probes`, traces are estimated from that many
    random vectors. A peak has a prominence of 5% of the maximum or more; the highest is described.
    """
    graph, result = largest_component(graph), Measured()
    if not graph.ecount():
        return result.lacks(("heat_peaks", *_PEAK, "heat_exact"), NO_EDGES)
    n = graph.vcount()
    probes = min(n, probes or (n if n <= EXACT_NODES else PROBES))
    curve = capacity_curve(*_spectral_measure(normalised_adjacency(graph), probes, seed))
    peaks = signal.find_peaks(curve, prominence=0.05 * curve.max())[0]
    result.put(heat_peaks=len(peaks), heat_exact=probes == n).draw("heat_capacity", TAUS, curve)
    result.draw("heat_peaks", TAUS[peaks], curve[peaks])
    if not len(peaks):
        return result.lacks(_PEAK, "The curve has no peak for τ from 0.1 to 1,000.")
    top = peaks[curve[peaks].argmax()]
    result.put(heat_peak_tau=TAUS[top], heat_peak_height=curve[top])
    return result.put("The curve does not fall to half its peak on both sides.", heat_peak_fwhm=_width(curve, top))


def capacity_curve(eigenvalues: Array, weights: Array) -> Array:
    """At TAUS, for a spectrum where each eigenvalue counts `weights` times. Noise below 1e-6 is rounded off."""
    boltzmann = weights * np.exp(-np.outer(TAUS, eigenvalues))
    mean, square = (boltzmann @ eigenvalues**power / boltzmann.sum(axis=1) for power in (1, 2))
    return np.asarray((TAUS**2 * (square - mean**2)).clip(min=0).round(6))


def _width(curve: Array, top: int) -> float | None:
    """In decades of τ, between the nearest crossings of half the peak's height."""
    half, ends = curve[top] / 2, []
    for side in slice(top, None), slice(top, None, -1):
        heights, decades = curve[side], np.log10(TAUS[side])
        if not (below := int(np.argmax(heights < half))):
            return None
        ends.append(np.interp(half, heights[[below, below - 1]], decades[[below, below - 1]]))
    return float(ends[0] - ends[1])


def _spectral_measure(matrix: sparse.csr_array, probes: int, seed: int) -> tuple[Array, Array]:
    """Points and weights that give the same heat capacity as the spectrum does.

    They come from the traces of Chebyshev polynomials of the matrix, on the range from the spectral gap to 2. Each
    node belongs to one probe, with a random sign. With a probe for each node the traces are exact.
    """
    n, rng = matrix.shape[0], np.random.default_rng(seed)
    probe, sign = rng.permutation(n) % probes, rng.choice([-1.0, 1.0], n)
    # The zero mode is known and dominates at large τ, so it is taken out of the probes and added exactly.
    zero_mode = np.sqrt(np.diff(matrix.indptr) / matrix.nnz)
    radius = 1 - (gap := _gap(matrix, zero_mode)) / 2
    stretched, count = (matrix + gap / 2 * sparse.eye_array(n)) / radius, _moments_needed(n, gap)
    order = breadth_first_order(matrix, 0, return_predecessors=False)  # Neighbours' rows then stay in the cache.
    stretched, probe, sign, zero_mode = stretched[order][:, order], probe[order], sign[order], zero_mode[order]

    def moments(first: int) -> Array:
        columns = (probe[:, None] == np.arange(first, first + COLUMNS)) * sign[:, None]
        columns -= np.outer(zero_mode, np.einsum("n,nc->c", zero_mode, columns))
        return chebyshev_moments(stretched, columns, count)

    traces = np.sum(in_threads(moments, range(0, probes, COLUMNS)), axis=0)
    points = gap + radius * (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count))
    return np.append(points, 0), np.append(fft.dct(traces, type=3) / count, 1)


def _gap(matrix: sparse.csr_array, zero_mode: Array) -> float:
    """A little less than the Laplacian's second eigenvalue, or 0 where that is not quickly found."""
    others = LinearOperator(matrix.shape, lambda x: matrix @ x - zero_mode * (zero_mode * x).sum(), dtype=float)
    start = np.random.default_rng(0).normal(size=len(zero_mode))
    try:
        (largest,) = eigsh(others, 1, which="LA", v0=start, tol=1e-5, maxiter=50, return_eigenvectors=False)
    except ArpackError:
        return 0.0
    return max(0.0, float(np.floor(950 * (1 - largest))) / 1000)  # Rounded, so that the last bits do not matter.


def _moments_needed(nodes: int, gap: float) -> int:
    """The first Chebyshev coefficient of exp(−τλ) that is left out must not move C(τ) by 1e-11."""
    counts = np.arange(16, _MOMENTS, 2)
    errors = nodes * TAUS**2 * np.exp(-TAUS * gap) * special.ive(counts[:, None], TAUS * (1 - gap / 2))
    return int(counts[errors.max(axis=1) < 1e-11].min(initial=_MOMENTS))


SPECTRUM = ("fiedler", "spectral_gap")


def weighted_spectrum(weights: Array) -> Measured:
    """λ₂ and λ₂ / λ_max of the normalised Laplacian of a dense symmetric matrix with a zero diagonal."""
    strength = weights.sum(axis=1, dtype=np.float64)
    n = len(weights)
    if n < 2 or not strength.all():
        return Measured().lacks(SPECTRUM, "It needs two nodes or more, each with some weight.")
    scale = strength**-0.5
    if n <= 200:
        values = np.linalg.eigvalsh(weights * np.outer(scale, scale))
    else:
        operator = LinearOperator((n, n), lambda x: scale * (weights @ (scale * x.ravel())), dtype=float)
        start = np.random.default_rng(0).random(n)
        values = np.sort(eigsh(operator, 3, which="BE", v0=start, ncv=60, tol=1e-9, return_eigenvectors=False))
    second, largest = max(0.0, 1 - values[-2]), 1 - values[0]
    return Measured().put(fiedler=round(second, 7), spectral_gap=round(second / largest, 7))
