"""Cross-layer transcoders and autoencoders for a tiny model, in each format, with what they should give."""

import json

import numpy as np
import yaml

from tests.support.tiny import LAYERS, D, fit_decoder, random_encoder, save_tensors


def jump_relu(p, threshold):
    return np.where(p > threshold, p, 0)


def fvu(y, prediction):
    return ((y - prediction) ** 2).sum() / ((y - y.mean(0)) ** 2).sum()


class CrossLayer:
    """`slots[s][:, t]` is what layer s writes to layer t. No two are alike, and those before s are noise."""

    def __init__(self, seen, reads, skip=False):
        x, self.y = [layer[reads] for layer in seen], [layer["added"] for layer in seen]
        self.encoders = [random_encoder(x[n], n, 40) for n in range(LAYERS)]
        self.z = [jump_relu(x[n] @ w + b, threshold) for n, (w, b, threshold) in enumerate(self.encoders)]
        self.slots = 9 * np.random.default_rng(0).normal(size=(LAYERS, 40, LAYERS, D))
        self.b_dec, self.skips, self.predictions = [], [], []
        for t in range(LAYERS):
            rows, b_dec, own = fit_decoder(z := np.hstack(self.z[: t + 1]), x[t], self.y[t], skip)
            self.slots[: t + 1, :, t] = rows.reshape(t + 1, 40, D)
            self.b_dec.append(b_dec)
            self.skips.append(own if skip else None)
            self.predictions.append(z @ rows + b_dec + x[t] @ own)

    def save_circuit_tracer(self, folder, **config):
        for n, (w, b, threshold) in enumerate(self.encoders):
            tensors = {"W_enc": w.T, "b_enc": b, "b_dec": self.b_dec[n], "threshold": threshold}
            save_tensors(folder / f"W_enc_{n}.safetensors", **{f"{name}_{n}": t for name, t in tensors.items()})
            save_tensors(folder / f"W_dec_{n}.safetensors", **{f"W_dec_{n}": self.slots[n][:, n:]})
        (folder / "config.yaml").write_text(yaml.dump({"model_kind": "cross_layer_transcoder"} | config))

    def save_gemma_scope_2(self, folder):
        for n, (w, b, threshold) in enumerate(self.encoders):
            tensors = {"w_enc": w, "b_enc": b, "threshold": threshold, "w_dec": self.slots[n], "b_dec": self.b_dec[n]}
            file = folder / f"clt/width_120_l0_small_affine/params_layer_{n}.safetensors"
            save_tensors(file, **tensors, affine_skip_connection=self.skips[n])


class Autoencoder:
    """A JumpReLU. `b_dec` is far from 0, and is taken from the input first where `subtracts`."""

    def __init__(self, y, seed=0, subtracts=False):
        self.y, (self.w, self.b, self.threshold) = y, random_encoder(y, seed)
        self.threshold = self.threshold.clip(0) + 1e-4  # An embedding takes few values, and may sit right on it.
        self.z = jump_relu(y @ self.w + self.b, self.threshold)
        self.w_dec, self.b_dec, _ = fit_decoder(self.z, y, y, skip=False)
        self.prediction = self.z @ self.w_dec + self.b_dec
        self.b = self.b + subtracts * self.b_dec @ self.w
        self.tensors = {"b_enc": self.b, "b_dec": self.b_dec, "threshold": self.threshold}

    def save_saelens(self, folder, hook, **config):
        save_tensors(folder / "sae_weights.safetensors", W_enc=self.w, W_dec=self.w_dec, **self.tensors)
        usual = {"architecture": "jumprelu", "metadata": {"hook_name": hook}}
        (folder / "cfg.json").write_text(json.dumps(usual | config))

    def save_gemma_scope_1(self, folder):
        folder.mkdir(parents=True)
        np.savez(folder / "params.npz", W_enc=self.w, W_dec=self.w_dec, **self.tensors)

    def save_gemma_scope_2(self, folder, hook=None):
        save_tensors(folder / "params.safetensors", w_enc=self.w, w_dec=self.w_dec, **self.tensors)
        if hook:
            config = {"type": "sae", "architecture": "jump_relu", "hf_hook_point_in": hook, "hf_hook_point_out": hook}
            (folder / "config.json").write_text(json.dumps(config))
