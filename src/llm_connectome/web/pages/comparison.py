"""A run beside another, and what became of one node in other runs."""

from llm_connectome.api.comparisons import comparison
from llm_connectome.graphdb import listings
from llm_connectome.graphdb.connection import Row
from llm_connectome.schema.comparison import FATES
from llm_connectome.schema.networks import Label, networks_of
from llm_connectome.web.pages.shared import Values, node_address, to_nodes
from llm_connectome.web.view import Links, Table, View, address, call

_SHOWN: dict[Label, tuple[str, ...]] = {
    "Feature": ("other_label", "score", "count", "other_count", "change", "status"),
    "Supernode": ("other_label", "overlap", "overlap_null", "matched_members", "fate"),
}
_PLACE = "other", "other_layer", "other_index"


def _links(run: str, label: Label, other: str | None = None) -> Links:
    def match(row: Row) -> str | None:
        place = other or row["other"], label, row["other_layer"], row["other_index"]
        return None if row["other_index"] is None else node_address(*place)

    return {**to_nodes(run, label), "other_label": match, "other": lambda row: address(run, "compare", row["other"])}


def _python(run: str, other: str, label: Label) -> str:
    return call("db.matches", run, other, **({"supernodes": True} if label == "Supernode" else {}))


def compared(view: View, run: str, other: str) -> Values:
    values: Values = {"found": comparison(view.api, run, other)}
    layers, python = listings.compared_layers(run, other), call("db.comparison", run, other)
    for name, title, columns in (
        ("matched", "Features", ["other_layer", "features", "compared", "matched", "matched_null", "matched_by_token"]),
        ("edges", "Edges", [f"{network.name}_kept" for network in networks_of("Feature")]),
        ("fates", "Supernodes", [*FATES, "appears", "overlap", "overlap_null"]),
    ):
        values[name] = view.listed(name, title, layers.only("layer", *columns), python, {}, size=50)
    for label, shown in _SHOWN.items():
        listing = listings.matches(label, run, other=other).only("layer", "index", "label", *_PLACE[1:], *shown)
        name, links = f"{label.lower()}s", _links(run, label, other)
        values[name] = view.listed(name, f"Each {label.lower()}", listing, _python(run, other, label), links, size=15)
    return values


def elsewhere(view: View, label: Label, node: Row) -> Table | None:
    """None where its run has not been compared."""
    run, layer, index = node["run"], node["layer"], node["index"]
    listing = listings.matches(label, run, layer=layer, index=index).only(*_PLACE, *_SHOWN[label])
    python = call("db.cypher", listing.spelled(0, 1000).replace("\n", " "))
    table = view.listed("elsewhere", "In other runs", listing, python, _links(run, label))
    return table if table.rows or table.page > 1 else None
