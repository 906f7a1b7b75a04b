"""Large converted models: what they keep between reads, and the example with a transformer."""

import pickle
from types import SimpleNamespace

import pytest
import torch
import transformer_drift
from support.gpt import Conv1D
from support.hardware import random
from torch import nn
from torch.testing import assert_close

from ranvier import analog
from ranvier.analog import arrays, kernel

CHAINS = {
    "devices": lambda: [analog.PhaseChangeMemory(1e5)],
    "quiet devices": lambda: [analog.PhaseChangeMemory(1e5, read_noise=0, compensate=False)],
    "levels": lambda: [analog.Clamp(), analog.ReducePrecision(16)],
    "noisy levels": lambda: [analog.ReducePrecision(16), analog.GaussianNoise(0.1)],
    "all": lambda: [analog.L2Norm(), analog.PhaseChangeMemory(1e5), nn.ReLU(inplace=True)],
    "in place": lambda: [analog.Clamp(), nn.LeakyReLU(0.5, inplace=True)],
}


def history(chain, scale):
    """The weights that a layer reads, twice after each of many changes."""
    torch.manual_seed(0)
    model = analog.convert(nn.Conv1d(16, 32, 3), weights=chain, scale=scale, seed=0).eval()
    other = analog.convert(nn.Conv1d(16, 32, 3), weights=chain, scale=scale, seed=1)
    effects = model.weight_pseudo.transformation
    changes = [
        lambda: next(model.parameters()).data.mul_(3),
        lambda: model.weight_pseudo().zero_(),
        lambda: [setattr(layer, "time", 1e7) for layer in effects],
        lambda: [setattr(layer, "precision", 4) for layer in effects],
        lambda: analog.set_noise(model, False),
        lambda: analog.set_noise(model, True),
        lambda: model.load_state_dict(other.state_dict()),
        lambda: effects.insert(0, analog.Clamp(-0.1, 0.1)),
        lambda: effects[0].register_forward_hook(lambda layer, x, y: -y),
        model.double,
        model.train,
        model.eval,
    ]
    found = []
    with torch.no_grad():
        for change in [lambda: None, *changes]:
            change()
            found += [model.weight.clone(), model.weight.clone()]
    return found


@pytest.mark.parametrize("scale", [None, "column"])
@pytest.mark.parametrize("chain", CHAINS)
def test_what_is_kept_changes_no_reading(chain, scale, monkeypatch):
    monkeypatch.setattr(kernel, "BLOCK", 100)
    found = history(CHAINS[chain](), scale)
    monkeypatch.undo()
    monkeypatch.setattr(arrays, "_FEWEST_KEPT", 10**9)
    assert_close(found, history(CHAINS[chain](), scale), rtol=1e-6, atol=1e-7)


def test_a_second_read_draws_only_the_read_noise_and_a_copy_leaves_out_what_is_kept(monkeypatch):
    model = analog.convert(nn.Linear(64, 64), weights=analog.PhaseChangeMemory(1e5)).eval()
    size, x = len(pickle.dumps(model)), random(2, 64).float()
    with torch.inference_mode():
        model(x)
    draws, randn = [], torch.randn
    monkeypatch.setattr(torch, "randn", lambda *a, **k: draws.append(a) or randn(*a, **k))
    model(x).sum().backward()
    assert len(draws) == 2
    assert len(pickle.dumps(model)) < size + model.weight.nbytes


class Classifier(nn.Module):
    """A transformer with one huge weight, as pretrained ones have, in a unit that nothing reads."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(2, 32)
        self.encoder = nn.TransformerEncoderLayer(32, 2, 32, dropout=0, batch_first=True)
        self.head = nn.Linear(32, 3, bias=False)
        with torch.no_grad():
            self.head.weight[:2] = self.encoder(self.table.weight[:, None])[:, 0]
            self.head.weight[2, 0] = 1e4

    def forward(self, tokens):
        return SimpleNamespace(logits=self.head(self.encoder(self.table(tokens)))[:, 0, :2])


def test_a_scale_for_each_unit_saves_a_transformer_with_outliers(tmp_path):
    def load(name, sentences):
        torch.manual_seed(0)
        return Classifier(), [{"tokens": torch.tensor([["good" in s] for s in sentences]).long()}]

    sentences, path = tmp_path / "sentences.tsv", tmp_path / "plot.png"
    sentences.write_text("A bad film.\t0\nA good film.\t1\n", "utf-8")
    ideal, scores = transformer_drift.main(path, sentences=sentences, load=load)
    by_unit, by_layer = scores.values()
    assert ideal == by_unit.min() == 1
    assert by_layer.mean() < 0.9
    assert path.read_bytes().startswith(b"\x89PNG")


def test_the_linear_layer_of_gpt_2_converts_as_torchs_does():
    torch.manual_seed(0)
    linear, x = nn.Linear(5, 3), torch.randn(4, 5)
    plain, stored = (
        analog.convert(layer, precision=4, scale="column") for layer in (linear, Conv1D(linear))
    )
    assert_close(stored(x), plain(x))
    assert_close(stored.weight.T, plain.weight)
    assert not torch.allclose(plain.weight, linear.weight)
