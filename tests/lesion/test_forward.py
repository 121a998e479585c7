"""Lesions in the running model, against hooks that are written out by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from llm_connectome.console import no_progress
from llm_connectome.lesion.damage import damage
from llm_connectome.lesion.effects import NextLayer
from llm_connectome.lesion.forward import Shortcut, lesioned
from llm_connectome.model.dictionary import Dictionary
from llm_connectome.model.hooks import HookedModel
from llm_connectome.model.model_files import ModelFiles
from llm_connectome.model.sites import LAST_OF_MLP, MLP, NORM_BEFORE_MLP, Site
from llm_connectome.store.pieces import Pieces
from llm_connectome.store.tokens import Windows
from tests.support import tiny

WINDOWS = [np.array(window, np.int32) for window in tiny.windows(tiny.documents(7))]
NOTHING = np.empty(0, int)


def random_transcoder(seed, writes):
    torch.manual_seed(seed)
    matrices = torch.randn(40, tiny.D) / 4, torch.full((40,), -1.0), torch.randn(40, tiny.D) / 4, torch.randn(tiny.D)
    return Dictionary(*matrices, Site(MLP, "input"), Site(writes, "output"), "relu", skip=torch.randn(tiny.D, tiny.D))


@pytest.fixture(
    scope="module",
    params=[("gpt_neox", LAST_OF_MLP), ("gemma3_text", LAST_OF_MLP), ("gemma3_text", MLP), ("gpt2", MLP)],
    ids=str,
)
def setup(request, tmp_path_factory):
    (family, writes), folder = request.param, tmp_path_factory.mktemp("model")
    plain = tiny.make_model(family, folder)
    transcoders = {layer: random_transcoder(layer, writes) for layer in range(3)}

    def by_hand(window, lesion):
        """The logits, and each layer's activations."""
        z, handles = {}, []
        for n, t in transcoders.items():
            chosen = lesion.get(n, NOTHING)

            def read(_, x, n=n, t=t):
                z[n] = functional.linear(x[0][0, 1:], t.encoder, t.encoder_bias).relu()

            def write(_, __, y, n=n, t=t, chosen=chosen):
                y[0, 1:] -= z[n][:, chosen] @ t.decoder[chosen]

            handles.append(tiny.layer_module(plain, n, "mlp").register_forward_pre_hook(read))
            handles.append(
                tiny.layer_module(plain, n, "mlp" if writes == MLP else "added").register_forward_hook(write)
            )
        logits = plain(torch.tensor([[0, *window]])).logits[0].double()
        for handle in handles:
            handle.remove()
        return logits, z

    return HookedModel.load(ModelFiles(str(folder)), "float32", "cpu"), transcoders, by_hand


@pytest.mark.parametrize("layer", range(3))
def test_an_empty_lesion_leaves_the_logits_unchanged_and_the_layers_below_idle(setup, layer):
    model, transcoders, _ = setup
    (ids, counted), shortcut, numbers, calls = model.batch(WINDOWS), Shortcut(model, layer), range(len(WINDOWS)), []
    with shortcut.recording(numbers):
        intact = model.logits(ids)
    with (
        shortcut.taken(numbers, ids.shape[1]),
        lesioned(model, transcoders, {layer: NOTHING}, counted),
        model.watching(0, Site(MLP, "input"), calls.append),
    ):
        assert torch.equal(model.logits(ids), intact)
    assert len(calls) == (layer == 0)
    assert torch.equal(model.logits(ids), intact)


def test_a_transcoder_that_reads_before_the_gain(setup):
    model, transcoders, _ = setup
    own = {n: replace(t, reads=Site(NORM_BEFORE_MLP, "normalized")) for n, t in transcoders.items()}
    always = own[1].encoder_bias.index_fill(0, torch.tensor([38, 39]), 5)
    own[1] = replace(own[1], encoder_bias=always, decoder=own[1].decoder * (torch.arange(40) < 39)[:, None])
    trials = NextLayer(model, own, 1, Windows.of(WINDOWS, list(range(len(WINDOWS)))))
    assert abs(trials.effect(np.array([39]), range(len(WINDOWS)))).max() < 1e-6
    assert abs(trials.effect(np.array([38]), range(len(WINDOWS)))).max() > 1e-3


def test_loss_and_kl_of_a_lesion_in_two_layers(setup, tmp_path):
    model, transcoders, by_hand = setup
    lesions = [{1: np.arange(9), 2: np.array([3, 30])}, {1: NOTHING}]
    found = damage(model, {n: transcoders[n] for n in (1, 2)}, lesions, WINDOWS, Pieces(tmp_path), no_progress)
    for window, sums in zip(WINDOWS, found[0], strict=True):
        p, q = (by_hand(window, lesion)[0][1:-1].log_softmax(1) for lesion in ({}, lesions[0]))
        following = torch.tensor(window[1:]).long()
        rise = functional.nll_loss(q, following, reduction="sum") - functional.nll_loss(p, following, reduction="sum")
        assert sums == pytest.approx([rise.item(), (p.exp() * (p - q)).sum().item()], abs=2e-3)
    assert found[0, :, 1].sum() > 0.1
    assert not found[1].any()


@pytest.mark.parametrize("features", [[4], [0, 7, 21]])
def test_effects_on_the_next_layer(setup, features):
    model, transcoders, by_hand = setup
    trials = NextLayer(model, transcoders, 1, Windows.of(WINDOWS, list(range(len(WINDOWS)))))
    for numbers in [2, 0], list(range(len(WINDOWS))), [1]:
        changes = []
        for number in numbers:
            intact, changed = (by_hand(WINDOWS[number], lesion)[1] for lesion in ({}, {1: features}))
            changes.append((intact[2] - changed[2])[intact[1][:, features].any(1)])
        expected = torch.cat(changes).mean(0).numpy()
        assert trials.effect(np.array(features), numbers) == pytest.approx(expected, abs=1e-4, nan_ok=True)
    assert np.isnan(trials.effect(np.array(features), [])).all()
