"""How well lesions confirm `promotes`, on the run that CONNECTOME_RUN names. It measures truth, and not speed."""

import os

import numpy as np

from llm_connectome.lesion.text import HeldOut
from llm_connectome.lesion.where_they_fire import effects_where_they_fire
from llm_connectome.model.predictions import token_texts
from llm_connectome.model.run_model import RunModel
from llm_connectome.schema.settings import LesionSettings
from llm_connectome.store.home import Home

FEATURES, TOKENS, MIN_FIRINGS = 30, 2048, 20


def main():
    run, rng = Home().open(os.environ.get("CONNECTOME_RUN", "demo")), np.random.default_rng(0)
    source = RunModel(run.manifest, "cpu")
    text, intact = HeldOut(run, LesionSettings(), source).activations(run.manifest.layers, source)
    spelled = np.array(token_texts(source.files[0].tokenizer, list(range(len(source.model.head.weight)))), object)
    print("layer, of the 10 tokens most raised those found, of its own 10 those really raised")
    for layer in run.manifest.layers:
        promotes = run.table(layer, "features").to_pandas().set_index("index")["promotes"]
        firings, scores = np.diff(intact[layer].tocsc().indptr)[promotes.index], []
        for index in rng.permutation(promotes.index[firings >= MIN_FIRINGS])[:FEATURES]:
            lesion, dictionaries = {layer: np.array([index])}, source.dictionaries([layer])
            effects = effects_where_they_fire(source.model, dictionaries, lesion, text, intact, TOKENS, 0)
            raised, own = effects.before - effects.after, np.isin(spelled, promotes[index])
            scores.append((own[np.argsort(-raised)[:10]].mean(), (raised[own] > 0).sum() / max(own.sum(), 1)))
        means, errors = np.mean(scores, axis=0), np.std(scores, axis=0) / np.sqrt(len(scores))
        print(layer, *(f"{mean:.2f} ± {error:.2f}" for mean, error in zip(means, errors, strict=True)), flush=True)
