"""A run folder of the size of the paper's Gemma 3 1B: 26 layers × 16,384 features, with random contents."""

import numpy as np
import pandas as pd

from benchmarks.synthetic import empty_run, heavy_tailed
from llm_connectome import analysis, coactivation_edges
from llm_connectome.analysis.coupling import supernode_projection
from llm_connectome.schema.tables import LayerSummary, TransitionSummary
from llm_connectome.store.paths import layer_summary_path, transition_summary_path

LAYERS, WIDTH, DENSITY, SUPERNODES, WORDS = 26, 16_384, 0.001, 800, 30_000


def skewed(rng, size, count):
    weights = rng.lognormal(0, 1, size)
    return rng.choice(size, count, p=weights / weights.sum())


def named(rng, count):
    tokens = [[f" word{number}" for number in row] for row in skewed(rng, WORDS, (count, 10)).tolist()]
    return {"index": np.arange(count), "top_tokens": tokens, "label": [" ·".join(row[:3]).strip() for row in tokens]}


def layer_tables(rng, edges, supernode):
    degree = np.bincount(edges[["source", "target"]].to_numpy().ravel(), minlength=WIDTH)
    features = pd.DataFrame(named(rng, WIDTH)).assign(count=3000, frequency=0.003, mean_activation=1.0, degree=degree)
    features = features.assign(community=supernode % 40, participation=0.5, supernode=supernode, representative=False)
    features["hub"] = features.index.isin(np.argsort(-degree)[:20])
    words = skewed(rng, WORDS, (3 * WIDTH, 11)).tolist()
    before, token, after = (
        ["".join(f" word{number}" for number in row[part]) for row in words]
        for part in (slice(7), slice(7, 8), slice(8, None))
    )
    examples = pd.DataFrame({"feature": np.arange(3 * WIDTH) // 3, "activation": rng.random(3 * WIDTH)})
    return {
        "features": features,
        "supernodes": pd.DataFrame(named(rng, SUPERNODES)).assign(size=np.bincount(supernode, minlength=SUPERNODES)),
        "examples": examples.assign(before=before, token=token, after=after, held_out=False),
        "coactivates": edges.assign(rank=edges.index + 1),
        "aligns_with": edges,
    }


def transition_tables(rng, supernode):
    count = round(DENSITY * WIDTH**2)
    feeds = pd.DataFrame({end: skewed(rng, WIDTH, 2 * count) for end in ("source", "target")}).drop_duplicates()[:count]
    # Real virtual weights mostly join like supernodes.
    near = rng.random(count) < 0.9
    feeds.loc[near, "target"] = (feeds["source"][near] + rng.integers(0, 200, near.sum())) % WIDTH
    feeds = feeds.drop_duplicates()
    signed = rng.choice([-1, 1], len(feeds)) * (0.1 + rng.exponential(0.05, len(feeds)))
    feeds = feeds.assign(
        weight=abs(signed), signed=signed, effective=signed, pearson=rng.normal(0, 0.1, len(feeds)), count=9
    )
    return {"feeds": feeds, "couples_to": analysis.supernode_coupling(feeds, supernode, supernode)}


def effective_tables(rng, layer, supernode):
    """About 20 DRIVES and 4 RELAYS_TO edges a feature. Three in five lead to the next layer."""
    count, tables = 24 * WIDTH, {}
    later = np.minimum(layer + rng.geometric(0.6, count), LAYERS - 1)
    edges = pd.DataFrame({"source": skewed(rng, WIDTH, count), "target_layer": later})
    edges["target"] = (edges["source"] + rng.integers(0, 200, count)) % WIDTH
    edges = edges.drop_duplicates().assign(share=lambda own: rng.normal(0.05, 0.1, len(own)), count=9)
    tables["drives"] = edges[: 20 * WIDTH].assign(attribution=0.001, pearson=0.1)
    tables["relays_to"] = edges[edges["target_layer"] == layer + 1][: 4 * WIDTH].assign(head=0, distance=2.0)
    by_layer = tables["drives"].groupby("target_layer")
    parts = (
        supernode_projection(own, supernode, supernode, np.ones(WIDTH)).assign(target_layer=n) for n, own in by_layer
    )
    return tables | {"projects_to": pd.concat(parts)}


def build(home, name):
    rng, supernode = np.random.default_rng(0), np.arange(WIDTH) * SUPERNODES // WIDTH
    run = empty_run(home, name, LAYERS, 1_000_000)
    edges = coactivation_edges(heavy_tailed(200_000, WIDTH, 50), DENSITY)
    for layer in range(LAYERS):
        tables = layer_tables(rng, edges, supernode) | (transition_tables(rng, supernode) if layer + 1 < LAYERS else {})
        tables |= effective_tables(rng, layer, supernode) if layer + 1 < LAYERS else {}
        for table, rows in tables.items():
            run.write_table(layer, table, "", rows)
        sizes = {"index": layer, "width": WIDTH, "features": WIDTH, "largest_component": WIDTH, "edges": len(edges)}
        sizes["supernodes"] = SUPERNODES
        summary = dict.fromkeys(LayerSummary.model_fields, 1) | sizes | {"density": DENSITY, "supernode_route": "none"}
        run.write_record(layer_summary_path(layer), "", LayerSummary(**summary))
        if layer + 1 < LAYERS:
            run.write_record(
                transition_summary_path(layer),
                "",
                TransitionSummary(**dict.fromkeys(TransitionSummary.model_fields, 1)),
            )
    run.save()
    return run
