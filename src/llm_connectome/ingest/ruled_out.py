"""The networks that a model or a kind of dictionary cannot have."""

from llm_connectome.model.attention import FAMILIES, FOLLOWED
from llm_connectome.schema.networks import COUPLING, DRIVES, PROJECTIONS, RELAYS, VIRTUAL
from llm_connectome.store.details import read_details, read_write_norm
from llm_connectome.store.run import RunFolder

_EFFECTIVE = DRIVES.name, PROJECTIONS.name, RELAYS.name


def networks_ruled_out(run: RunFolder) -> dict[str, str]:
    """Each with the reason. The run must be captured."""
    manifest, sources = run.manifest, run.manifest.layers[:-1]
    if manifest.kind == "mlp_autoencoder":
        reason = (
            "An autoencoder of the MLP's output reads after the MLP's nonlinearity, so no weight leads into its "
            "features. Transcoders and autoencoders of the residual stream have edges between layers."
        )
        return dict.fromkeys([VIRTUAL.name, COUPLING.name, *_EFFECTIVE], reason)
    if bent := [layer for layer in sources if read_write_norm(run, layer) is None]:
        reason = f"Layer {bent[0]} of the model does not simply add its MLP's output to the residual stream."
        return dict.fromkeys(_EFFECTIVE, reason)
    if manifest.kind == "cross_layer_transcoder" and any(
        (read_details(run, layer, 0, "write_scale")[0] != 1).any() for layer in sources
    ):
        reason = "The cross-layer transcoder writes before each layer's own norm, so its rows cannot be added up."
        return dict.fromkeys(_EFFECTIVE, reason)
    if manifest.family not in FAMILIES and sources:
        return {RELAYS.name: f"{FOLLOWED}, and not in {manifest.family}."}
    return {}
