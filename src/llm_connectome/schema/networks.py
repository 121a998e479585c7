"""The networks of a run, declared once.

The Parquet tables, the loader, Cypher, GraphQL, the client and export are all derived from these declarations.
To add a property or a filter, add it here, and compute the property in `ingest`.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from llm_connectome.errors import ConnectomeError

Label = Literal["Feature", "Supernode"]
PathSign = Literal["positive", "negative", "any"]
"""Paths on which every edge excites, those that inhibit on balance, or all."""


class Column(NamedTuple):
    name: str
    type: type[int] | type[float]
    description: str | None = None
    optional: bool = False
    """Whether an edge can lack it. Say so for a column that runs of an earlier release do not have."""


class Filter(NamedTuple):
    """An argument that narrows a list of edges."""

    name: str
    column: str
    test: Literal["at_least", "at_most", "magnitude_at_least", "is_zero", "is_known"]
    default: float | None = None
    description: str | None = None

    @property
    def is_switch(self) -> bool:
        return self.test.startswith("is_")


class ApiNames(NamedTuple):
    """What GraphQL calls a network's types and fields."""

    edge: str
    """The type of an edge with both its ends."""
    listing: str
    """The root field for a layer's strongest edges."""
    outgoing: str
    """The field of a node. On a supernode it leads both ways, by its argument `upstream`."""
    incoming: str | None = None
    """The field of a feature for the edges that reach it from earlier layers."""
    seen: str | None = None
    """The type of an edge as one of its features sees it."""
    interface: str | None = None
    """What those two types share."""


@dataclass(frozen=True)
class Network:
    name: str
    relationship: str
    description: str
    """Of one edge."""
    reach: Literal["within", "next", "later"]
    """Where an edge's target lies. Within a layer, edges have no direction, and the source is the lower index."""
    columns: tuple[Column, ...]
    strength: str
    """The column whose magnitude ranks edges, and scores a step of a path."""
    sign: str
    api: ApiNames
    nodes: Label = "Feature"
    filters: tuple[Filter, ...] = ()
    rank: str | None = None
    """A column that numbers the edges from the strongest, where `strength` alone does not."""
    orders: tuple[str, ...] = ()
    """Columns that a user can rank by in place of `strength`. The first is the default."""
    summarises: str | None = None
    """For supernodes, the network of the feature edges that are summed."""
    measured: Column | None = None
    """A property that some edges gain later, from the lesion study `study`."""
    study: str | None = None
    paths_follow: PathSign = "any"
    """Which paths are found unless the user says."""

    def __reduce__(self) -> tuple[Any, ...]:
        """In a worker too, it is the one that is declared, so `is` tells networks apart there."""
        return network_named, (self.name, self.nodes)

    @property
    def table(self) -> str:
        return self.relationship.lower()

    @property
    def directed(self) -> bool:
        return self.reach != "within"

    @property
    def step(self) -> int | None:
        """The target's layer minus the source's, where that is the same for all edges."""
        return {"within": 0, "next": 1}.get(self.reach)

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def properties(self) -> tuple[Column, ...]:
        """All that an edge in the database can have."""
        return (*self.columns, self.measured) if self.measured else self.columns

    def target_layers(self, layer: int, layers: Iterable[int]) -> list[int]:
        """Those of `layers` that edges out of `layer` can reach."""
        return [other for other in layers if (other > layer if self.step is None else other == layer + self.step)]

    def source_layers(self, layers: Collection[int]) -> list[int]:
        return [layer for layer in layers if self.target_layers(layer, layers)]


NETWORKS: dict[str, Network] = {}


def declare(network: Network) -> Network:
    NETWORKS[network.name] = network
    return network


def networks_of(nodes: Label) -> list[Network]:
    return [network for network in NETWORKS.values() if network.nodes == nodes]


def network_named(name: str, nodes: Label = "Feature") -> Network:
    names = [network.name for network in networks_of(nodes)]
    if name not in names:
        raise ConnectomeError(f"There is no network {name!r} of {nodes.lower()}s; there are: {', '.join(names)}.")
    return NETWORKS[name]


def lacks_network(run: str, network: Network, reason: str | None) -> ConnectomeError:
    """`reason` is why it cannot have them at all."""
    remedy = f". {reason}" if reason else " yet. Repeat its ingest command, which adds them."
    return ConnectomeError(f"Run {run} has no {network.relationship} edges{remedy}")


def summary_of(name: str) -> Network:
    """The network between supernodes that sums one between features."""
    for network in NETWORKS.values():
        if network.summarises == name:
            return network
    raise ConnectomeError(f"The {network_named(name).name} network is not summed between supernodes.")


_BOTH_FIRE = Column("count", int, "Tokens on which both fire.")
_PEARSON_ACROSS = Column("pearson", float, "Of the two features' activations on the same token.")
_LESIONED = Filter("lesioned", "effect", "is_known", description="Only edges with an `effect`.")

COACTIVATION = declare(
    Network(
        "coactivation",
        "COACTIVATES",
        "Two features of a layer that fire together. All measures are over all tokens.",
        "within",
        (
            *(Column(measure, float) for measure in ("pearson", "jaccard", "cosine", "npmi")),
            _BOTH_FIRE,
            Column("rank", int, "Among the layer's edges, from 1."),
        ),
        strength="pearson",
        sign="pearson",
        rank="rank",
        filters=(Filter("min_pearson", "pearson", "magnitude_at_least", 0, "On the magnitude."),),
        api=ApiNames("Coactivation", "coactivations", "neighbours", seen="Neighbour"),
    )
)

DECODER = declare(
    Network(
        "decoder",
        "ALIGNS_WITH",
        "Two features of a layer that write in a like direction.",
        "within",
        (
            Column("cosine", float, "Of the two decoder rows."),
            Column("pearson", float, "Of the two features' activations."),
        ),
        strength="cosine",
        sign="cosine",
        filters=(Filter("min_cosine", "cosine", "magnitude_at_least", 0, "On the magnitude."),),
        api=ApiNames("DecoderEdge", "decoder_edges", "aligned", seen="Alignment"),
    )
)

VIRTUAL = declare(
    Network(
        "virtual",
        "FEEDS",
        "A virtual weight from a feature to one in the next layer.",
        "next",
        (
            Column("weight", float, "|signed|, or |effective| in a run with --virtual-weights effective."),
            Column("signed", float, "The source's decoder row times the target's encoder row."),
            Column("effective", float, "The same through the norm between the layers. Take signs from this."),
            _PEARSON_ACROSS,
            _BOTH_FIRE,
        ),
        strength="weight",
        sign="effective",
        measured=Column(
            "effect", float, "After `connectome lesion`: the target's activation with the source minus without.", True
        ),
        study="effects",
        filters=(
            Filter("min_weight", "weight", "at_least", 0),
            Filter("min_pearson", "pearson", "at_least", -1, "0.3 keeps the features that co-activate."),
            Filter("max_pearson", "pearson", "at_most", 1),
            Filter("never_together", "count", "is_zero", description="Only features that fire on no common token."),
            _LESIONED,
        ),
        api=ApiNames("VirtualWeight", "virtual_weights", "targets", "sources", "Feed", "Weighted"),
    )
)

COUPLING = declare(
    Network(
        "coupling",
        "COUPLES_TO",
        "The virtual weights from one supernode to one in the next layer, summed.",
        "next",
        (
            Column("mass", float, "The sum of `weight`. It mostly follows the supernodes' sizes."),
            Column("signed_mass", float, "The same with the sign of `effective`."),
            Column("lift", float, "Mass over what the two supernodes' total masses would lead one to expect."),
            Column("share", float, "Of the source's outgoing mass."),
            Column("edges", int, "The number of feature pairs."),
        ),
        strength="share",
        sign="signed_mass",
        nodes="Supernode",
        orders=("lift", "mass"),
        summarises="virtual",
        filters=(Filter("min_edges", "edges", "at_least", 5, "Lift is noisy for couplings of few feature pairs."),),
        api=ApiNames("Coupling", "couplings", "couplings"),
    )
)

_MIN_SHARE = Filter("min_share", "share", "magnitude_at_least", 0, "On the magnitude.")

DRIVES = declare(
    Network(
        "drives",
        "DRIVES",
        "What a feature supplies directly to one in any later layer, on the same token of real text.",
        "later",
        (
            Column("share", float, "The part of the target's activation that the source supplies. Negative inhibits."),
            Column("attribution", float, "The same in the target's own units, as a mean over all tokens."),
            _PEARSON_ACROSS,
            _BOTH_FIRE,
        ),
        strength="share",
        sign="share",
        measured=Column("effect", float, "After `connectome lesion`: the share as a lesion measured it.", True),
        study="edges",
        paths_follow="positive",
        filters=(_MIN_SHARE, _LESIONED),
        api=ApiNames("Drive", "drives", "driven", "drivers", "DriveEnd", "Driving"),
    )
)

PROJECTIONS = declare(
    Network(
        "projection",
        "PROJECTS_TO",
        "The DRIVES edges from one supernode to one in any later layer, summed.",
        "later",
        (
            Column("share", float, "The part of the target's activation that the source supplies, over its members."),
            Column("excitation", float, "Its positive part."),
            Column("inhibition", float, "Its negative part, which is 0 or less."),
            Column("edges", int, "The number of feature pairs."),
        ),
        strength="share",
        sign="share",
        nodes="Supernode",
        summarises="drives",
        paths_follow="positive",
        filters=(_MIN_SHARE, Filter("min_edges", "edges", "at_least", 1)),
        api=ApiNames("Projection", "projections", "projections"),
    )
)

RELAYS = declare(
    Network(
        "relays",
        "RELAYS_TO",
        "What attention carries from a feature to one on a later token.",
        "later",
        (
            Column("share", float, "The part of the target's activation that the source supplies. Negative inhibits."),
            Column("head", int, "The head that carries most, in the first attention after the source."),
            Column("distance", float, "Tokens from the source to the target, as a mean weighted by attention."),
            Column("count", int, "Pairs of tokens on which the two fire, and which attention joins."),
        ),
        strength="share",
        sign="share",
        paths_follow="positive",
        filters=(_MIN_SHARE,),
        api=ApiNames("Relay", "relays", "relay_targets", "relay_sources", "RelayEnd", "Relaying"),
    )
)

PAPER_NETWORKS = (COACTIVATION, DECODER, VIRTUAL, COUPLING)
"""Every release has made these, for any dictionary that can have them."""


def usual_networks(present: Collection[str]) -> list[Network]:
    """Of those that a run has, the ones that a graph is made of unless the user names others."""
    return [network for network in (COACTIVATION, VIRTUAL) if network.name in present]
