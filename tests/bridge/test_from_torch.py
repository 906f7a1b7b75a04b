"""A module as a composition: it must compute and learn what the module does."""

import pytest
import torch
from support.bridged import assert_learns_alike
from torch import nn
from torch.nn import functional

import ranvier as rv


class Custom(nn.Module):
    """Some layers, and a formula that uses them."""

    def __init__(self, formula):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(8, 2)
        self.w, self.v = nn.Parameter(torch.randn(4, 4)), nn.Parameter(torch.randn(4))
        self.register_buffer("scale", torch.rand(4) + 1)
        self.formula = formula

    def forward(self, *inputs):
        return self.formula(self, *inputs)


@pytest.mark.parametrize(
    "activation",
    [
        nn.Sigmoid(), nn.Tanh(), nn.ReLU(), nn.ReLU(inplace=True), nn.LeakyReLU(0.2), nn.ELU(0.7),
        nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Softplus(), nn.Softplus(2, 1), nn.Softsign(),
        nn.Hardtanh(-0.3, 0.4), nn.ReLU6(), nn.Softmax(1), nn.LogSoftmax(-1), nn.Identity(),
        nn.Dropout(0),
    ],
    ids=repr,
)  # fmt: skip
def test_each_activation_carries_over(activation):
    assert_learns_alike(nn.Sequential(nn.Linear(4, 5), activation, nn.Linear(5, 2)), (4,))


def overwritten(m, x):
    hidden = m.a(x)
    before = m.b(hidden * 2)
    functional.relu(hidden, inplace=True)
    return hidden + before


def gated(m, x):
    value, gate = m.a(x).chunk(2, dim=1)
    return value * gate.sigmoid()


def with_dead_work(m, x):
    hidden = m.a(x)
    m.b(hidden).tanh()
    return hidden


FORMULAS = {
    "residual": lambda m, x: x + m.b(m.a(x).relu()),
    "parallel": lambda m, x: torch.tanh(m.a(x) + m.b(x)),
    "read twice": lambda m, x: (h := m.a(x)) * h + h - m.b(h) / (1 + h.abs()),
    "joined": lambda m, x: m.c(torch.cat([h := m.a(x), h.exp()], dim=-1)),
    "stored": lambda m, x: functional.gelu(x @ m.w + m.v) * m.scale - 0.5,
    "functional": lambda m, x: functional.linear(x.sin(), m.a.weight, m.v) @ m.b.weight.T,
    "scaled": lambda m, x: 1 - 2 * m.a((x - m.scale) / m.scale).clamp(min=-0.2) ** 2,
    "constant": lambda m, x: -m.a(x) + torch.arange(4.0),
    "sliced": lambda m, x: m.a(x)[:, 1:3] + torch.split(m.b(x), [2, 2], 1)[1],
    "outputs": lambda m, x: (m.b(h := m.a(x).tanh()), h, x, h),
    "overwritten": overwritten,
    "gated": gated,
    "dead work": with_dead_work,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_each_kind_of_graph_carries_over(name):
    assert_learns_alike(Custom(FORMULAS[name]), (4,))


def test_several_inputs_and_images_carry_over_in_every_mode(mode):
    def formula(m, image, cue):
        return m.c(torch.cat([m.a(image.view(image.size(0), -1)), m.b(cue.flatten(1))], 1))

    assert_learns_alike(Custom(formula), (2, 2), (4,), mode=mode)


def test_a_lone_layer_and_a_frozen_one_carry_over():
    assert_learns_alike(nn.Linear(3, 2, bias=False), (3,))
    frozen = nn.Linear(3, 3).requires_grad_(False)
    module = nn.Sequential(nn.Flatten(), frozen, nn.Tanh(), frozen, nn.Linear(3, 2))
    assert_learns_alike(module, (3, 1))


def test_a_plain_network_has_one_node_a_layer_and_leaves_the_module_alone():
    module = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Dropout(0.2), nn.Linear(4, 2)).eval()
    x = torch.randn(5, 3)
    net = rv.from_torch(module, x[0], name="copy")
    assert net.nodes.names == ["input", "0", "0.bias", "3.bias", "3"]
    assert net.projections.names == list(module.state_dict())
    assert (net.name, net.dtype, module.training) == ("copy", "float32", False)
    assert net.nodes["0"].function[1].p.base == 0.2
    torch.testing.assert_close(net.to_torch().eval()(x), module(x))


def hooked():
    layer = nn.Linear(4, 4)
    layer.register_forward_hook(lambda _, args, y: y * 2)
    return nn.Sequential(layer)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), r"'1' \(BatchNorm1d\)"),
        (lambda: nn.Sequential(nn.Sequential(nn.Conv1d(1, 1, 2))), r"'0.0' \(Conv1d\)"),
        (lambda: nn.GRU(4, 4), r"the module \(GRU\)"),
        (lambda: nn.Linear(5, 4), "takes 5 units, but example_input gives it 4"),
        (lambda: nn.Softmax(0), "along dim=0"),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)), "ParametrizedLinear"),
        (hooked, r"'0' \(Linear\): it has hooks"),
        (lambda: nn.Sequential(Custom(lambda m, x: x.cumsum(1))), "'cumsum' in the layer '0'"),
        (
            lambda: nn.Sequential(Custom(lambda m, x: x if x.sum() else -x)),
            r"'0' \(Custom\).*trace",
        ),
        (lambda: Custom(lambda m, x: m.a(m.a(x))), "'a.weight' a second time"),
        (lambda: Custom(lambda m, x: x * m.v), "'v' learns"),
        (lambda: Custom(lambda m, x: x[0]), "the only indexing"),
        (lambda: Custom(lambda m, x: x.add(x, alpha=2)), "alpha"),
        (lambda: Custom(lambda m, x: (m.a(x).relu_(), x)), "'relu_'"),
        (lambda: Custom(lambda m, x: m.a(x) if m.training else x), "one thing in train"),
        (lambda: Custom(lambda m, x: functional.dropout(x)), "drops units in eval"),
        (lambda: Custom(lambda m, x: None), "the module's result"),
    ],
)
def test_what_cannot_be_taken_is_named(make, message):
    with pytest.raises(rv.TraceError, match=message):
        rv.from_torch(make(), torch.ones(2, 4))


@pytest.mark.parametrize(
    ("module", "example"),
    [(torch.tanh, [1.0]), (nn.Tanh(), 1.0), (nn.Tanh(), "x"), (nn.Tanh(), ())],
)
def test_wrong_arguments_are_refused(module, example):
    with pytest.raises(rv.SettingError, match="must be"):
        rv.from_torch(module, example)
