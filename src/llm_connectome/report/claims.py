"""The paper's claims: what each means, what the paper found, and our rule for it in words."""

from collections.abc import Callable
from typing import NamedTuple

from llm_connectome.report import rules
from llm_connectome.report.by_depth import over_null
from llm_connectome.report.runs import RunResults


class Claim(NamedTuple):
    name: str
    meaning: str
    """For a newcomer, with its terms."""
    rule: str
    paper: str
    """What it found in Gemma 3."""
    figure: str
    judge: Callable[[RunResults], rules.Finding]


_U = "peaks in the middle third of the model, whose mean is 10% or more above that of each other third."
CLAIMS = (
    Claim(
        "Small world",
        "Features form tight clusters, yet few edges separate any two. C is the clustering coefficient, and ω runs "
        "from −1 for a lattice, through 0 for a small world, to 1 for a random graph.",
        "|ω| ≤ 0.5, and C is 3 standard deviations above that of rewired graphs.",
        "ω is −0.17 to 0.57 in 270M, and −0.43 to 0.32 in 1B.",
        "topology",
        rules.small_world,
    ),
    Claim(
        "Heavy-tailed degrees",
        "A feature's degree is its number of edges. A few hubs have far more than the rest, which skews the "
        "distribution.",
        "Degree skewness is 2 or more, and 3 standard deviations above that of random graphs.",
        "Skewness is 1.9 to 7.8 in 270M, and 0.3 to 8.1 in 1B.",
        "degrees",
        rules.heavy_tails,
    ),
    Claim(
        "Hub vulnerability",
        "Removing central features breaks the graph's largest connected part, its largest component, faster than "
        "removing random ones. An attack takes them by degree, or by betweenness: how many shortest paths they lie "
        "on.",
        "Averaged over removing 0 to 50% of the nodes, both attacks leave a largest component 10% or more below "
        "random removal's, and the worse leaves no more than it does in a rewired graph.",
        "About 0.40 of the largest component survives the random removal of half the nodes, and attacks collapse it.",
        "percolation",
        rules.hub_vulnerability,
    ),
    Claim(
        "Modularity rises with depth",
        "Modularity, Q, is how cleanly a graph splits into communities. Spearman's ρ is its rank correlation with the"
        " layer.",
        "Spearman's ρ with the layer is above 0 at p < 0.05, for both Q and Q minus that of rewired graphs.",
        "Q rises from 0.48 to 0.88 in 270M, and from 0.46 to 0.93 in 1B.",
        "topology",
        rules.rising_modularity,
    ),
    Claim(
        "Two fractal regimes",
        "The boxes needed to cover a graph fall with their size as two power laws, which meet at a crossover. ΔAIC is"
        " how much better that fits than one.",
        "Two lines beat one by ΔAIC > 10, beat an exponential and a truncated power law, and do not do so in a "
        "rewired graph.",
        "The local exponent is 1.37 ± 0.14 in 270M and 1.34 ± 0.11 in 1B, below a crossover near 6.",
        "box_curves",
        rules.two_regimes,
    ),
    Claim(
        "A single heat peak",
        "Heat spreads over the graph for a time τ. A peak of its heat capacity marks one scale at which the graph has"
        " structure.",
        "The curve has one peak, whose τ or height differs from a rewired graph's by a factor of 1.5 or more.",
        "Every layer has one peak, at τ from 9.5 to 17.5.",
        "heat_curves",
        rules.single_peak,
    ),
    Claim(
        "Structure and function agree only locally",
        "Features that write in like directions (structure) fire together (function) only if they are very alike. "
        "Mantel r correlates the two over all pairs.",
        "|Mantel r| < 0.1, and the top 0.1% of structural pairs co-activate twice as much as all pairs, or more.",
        "Mantel r is −0.007 to 0.034, and the enrichment 20 to 25.",
        "structure_function",
        rules.dissociation,
    ),
    Claim(
        "Coupling is an inverted U",
        "A supernode is a group of features that fire together. concentration_80 is the share of the next layer's "
        "supernodes that get 80% of its weight, so low is focused.",
        f"concentration_80 {_U}",
        "From 0.01–0.03 it peaks at 0.144 (9 → 10) in 270M and 0.190 (11 → 12) in 1B, then falls.",
        "coupling",
        lambda run: rules.inverted_u(run, run.values("concentration_80")),
    ),
    Claim(
        "… and is so over its null",
        "The same, divided by its value when the supernodes' members are shuffled, since their sizes alone can make a"
        " peak.",
        f"concentration_80 over its shuffled null {_U}",
        "It has no null for this.",
        "coupling",
        lambda run: rules.inverted_u(run, over_null(run, "concentration_80")),
    ),
)
