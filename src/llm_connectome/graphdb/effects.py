"""What lesions measured on edges."""

from llm_connectome.graphdb.connection import Database
from llm_connectome.schema.networks import Network
from llm_connectome.store.files import value_hash
from llm_connectome.store.results import effects_path, has_effects, read_effects
from llm_connectome.store.run import RunFolder


def _measurable(run: RunFolder) -> list[tuple[Network, int]]:
    networks = (network for network in run.networks if network.measured)
    return [(network, layer) for network in networks for layer in network.source_layers(run.manifest.layers)]


def effects_hash(run: RunFolder) -> str | None:
    files = [run.files[effects_path(*place)].sha256 for place in _measurable(run) if has_effects(run, *place)]
    return value_hash(files) if files else None


def load_effects(database: Database, run: RunFolder) -> None:
    """The folder's are written before any others go, so an interruption leaves no layer without."""
    for network, layer in _measurable(run):
        assert network.measured
        name, kind, effects = network.measured.name, network.relationship, read_effects(run, network, layer)
        effects["end"] = effects["target_layer"].astype(str) + "/" + effects["target"].astype(str)
        for source, edges in effects.groupby("source"):
            database.write(
                f"""MATCH (:Feature {{run: $run, layer: $layer, index: $source}})-[e:{kind}]->(b)
                SET e.{name} = $effects[toString(b.layer) + '/' + toString(b.index)]""",
                run=run.name,
                layer=layer,
                source=int(source),
                effects=dict(zip(edges["end"], edges[name].tolist(), strict=True)),
            )
        database.write(
            f"""MATCH (a:Feature {{run: $run, layer: $layer}}) WHERE NOT a.index IN $sources
            MATCH (a)-[e:{kind}]->() WHERE e.{name} IS NOT NULL REMOVE e.{name}""",
            run=run.name,
            layer=layer,
            sources=effects["source"].unique().tolist(),
        )
