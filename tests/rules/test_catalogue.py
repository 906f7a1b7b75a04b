"""Each shipped rule against ``torch.optim``, or against its paper's algorithm written in torch."""

from functools import partial

import numpy as np
import pytest
import torch
from support import graph_dicts as dicts
from torch import optim

import ranvier as rv
from ranvier import rules
from ranvier.errors import SettingError


class FromPaper(optim.Optimizer):
    """Applies ``move(weight, gradient, memory, step, **settings)`` to each parameter."""

    def __init__(self, move, parameters, **settings):
        super().__init__(parameters, settings)
        self.move, self.steps = move, 0

    def step(self, closure):
        closure()
        self.steps += 1
        with torch.no_grad():
            for weight in self.param_groups[0]["params"]:
                memory = self.state.setdefault(weight, torch.zeros(2, *weight.shape).to(weight))
                self.move(weight, weight.grad, memory, self.steps, **self.defaults)


def lion(weight, gradient, memory, step, lr=1e-4, betas=(0.9, 0.99), weight_decay=0):
    weight -= lr * (torch.lerp(gradient, memory[0], betas[0]).sign() + weight_decay * weight)
    memory[0].lerp_(gradient, 1 - betas[1])


def lamb(weight, gradient, memory, step, lr=1e-3, betas=(0.9, 0.999), eps=1e-6, weight_decay=0):
    mean = memory[0].lerp_(gradient, 1 - betas[0]) / (1 - betas[0] ** step)
    power = memory[1].lerp_(gradient**2, 1 - betas[1]) / (1 - betas[1] ** step)
    update = mean / (power.sqrt() + eps) + weight_decay * weight
    weight -= lr * update * (weight.norm() / update.norm() if weight.any() else 1)


def adabelief(
    weight, gradient, memory, step, lr=1e-3, betas=(0.9, 0.999), eps=1e-16, weight_decay=0
):
    mean = memory[0].lerp_(gradient, 1 - betas[0])
    doubt = memory[1].lerp_((gradient - mean) ** 2, 1 - betas[1]).add_(eps)
    update = mean / (1 - betas[0] ** step) / ((doubt / (1 - betas[1] ** step)).sqrt() + eps)
    weight -= lr * (update + weight_decay * weight)


def signsgd(weight, gradient, memory, step, lr=1e-3, momentum=0, weight_decay=0):
    weight -= lr * (memory[0].lerp_(gradient, 1 - momentum).sign() + weight_decay * weight)


class Lookahead:
    def __init__(self, parameters, inner=optim.Adam, k=5, alpha=0.5):
        self.inner, self.k, self.alpha, self.steps = inner(parameters), k, alpha, 0
        self.pairs = [(fast.data, fast.detach().clone()) for fast in parameters]
        self.zero_grad = self.inner.zero_grad

    def step(self, closure):
        self.inner.step(closure)
        self.steps += 1
        for fast, slow in self.pairs if self.steps % self.k == 0 else ():
            fast.copy_(slow.lerp_(fast, self.alpha))


REFERENCES = {
    "sgd": optim.SGD,
    "adagrad": optim.Adagrad,
    "rmsprop": optim.RMSprop,
    "adam": optim.Adam,
    "adamw": optim.AdamW,
    "radam": optim.RAdam,
    "rprop": optim.Rprop,
    "lookahead": Lookahead,
    **{move.__name__: partial(FromPaper, move) for move in (lion, lamb, adabelief, signsgd)},
}
MOMENTS = {"lr": 0.05, "betas": (0.7, 0.8), "eps": 1e-3, "weight_decay": 0.1}
SETTINGS = [
    ("sgd", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
    ("sgd", {"lr": 0.1, "momentum": 0.8, "nesterov": True}),
    ("sgd", {"lr": 0.1, "momentum": 0.8, "dampening": 0.3}),
    ("adagrad", {"lr": 0.1, "lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 2}),
    (
        "rmsprop",
        {"alpha": 0.8, "eps": 1e-3, "weight_decay": 0.1, "momentum": 0.5, "centered": True},
    ),
    ("adam", MOMENTS | {"amsgrad": True}),
    ("adam", {"betas": (0.0, 0.0)}),
    ("adamw", MOMENTS),
    ("radam", MOMENTS),
    ("radam", MOMENTS | {"decoupled_weight_decay": True}),
    ("radam", {"betas": (0.9, 0.5)}),
    ("rprop", {"lr": 0.1, "etas": (0.3, 1.5), "step_sizes": (0.02, 0.2)}),
    ("lion", {"lr": 0.05, "betas": (0.7, 0.8), "weight_decay": 0.1}),
    ("lamb", MOMENTS),
    ("adabelief", MOMENTS),
    ("signsgd", {"lr": 0.05, "momentum": 0.7, "weight_decay": 0.1}),
]


def pair(name, settings):
    renamed = {"learning_rate" if key == "lr" else key: value for key, value in settings.items()}
    return getattr(rules, name)(**renamed), partial(REFERENCES[name], **settings)


@pytest.mark.parametrize(("name", "settings"), [*((name, {}) for name in REFERENCES), *SETTINGS])
def test_as_a_torch_optimizer(name, settings):
    rule, reference = pair(name, settings)
    wanted = dicts.drive(reference, 20)
    torch.testing.assert_close(dicts.drive(rule.optimizer, 20), wanted, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("name", REFERENCES)
def test_in_float32(name):
    rule, reference = pair(name, {})
    found, wanted = (dicts.drive(make, 8, torch.float32) for make in (rule.optimizer, reference))
    torch.testing.assert_close(found, wanted, rtol=1e-5, atol=1e-6)


def test_lookahead_wraps_any_rule_even_itself():
    rule = rules.lookahead(rules.lookahead(rules.sgd(0.1, 0.9), k=2, alpha=0.8), k=3, alpha=0.4)
    inner = partial(Lookahead, inner=partial(optim.SGD, lr=0.1, momentum=0.9), k=2, alpha=0.8)
    wanted = dicts.drive(partial(Lookahead, inner=inner, k=3, alpha=0.4))
    torch.testing.assert_close(dicts.drive(rule.optimizer), wanted, rtol=1e-12, atol=1e-12)


def test_lamb_leaves_zero_and_rests_without_a_gradient():
    weight = torch.zeros(2, requires_grad=True)
    still = torch.ones(2, requires_grad=True)
    weight.grad, still.grad = torch.tensor([3.0, -3.0]), torch.zeros(2)
    rules.lamb(0.5).optimizer([weight, still]).step()
    torch.testing.assert_close(weight.detach(), torch.tensor([-0.5, 0.5]))
    assert still.tolist() == [1, 1]


RNG = np.random.default_rng(0)
MATRICES = [RNG.normal(size=(3, 5)), RNG.normal(size=(5, 2))]
INPUTS, TARGETS = RNG.normal(size=(4, 3)), RNG.normal(size=(4, 2))


def trained_in_a_composition(optimizer_type, mode):
    first, last = rv.ProcessingMechanism(input_shapes=3), rv.ProcessingMechanism(input_shapes=2)
    hidden = rv.ProcessingMechanism(input_shapes=5, function=rv.Tanh())
    projections = [rv.MappingProjection(matrix=matrix) for matrix in MATRICES]
    pathway = [first, projections[0], hidden, projections[1], last]
    net = rv.AutodiffComposition(pathway, optimizer_type=optimizer_type)
    for epochs in (1, 2):
        net.learn({first: INPUTS}, targets={last: TARGETS}, epochs=epochs, execution_mode=mode)
    return np.concatenate([projection.matrix.base.ravel() for projection in projections])


def trained_in_torch(reference):
    weights = [torch.tensor(matrix, requires_grad=True) for matrix in MATRICES]
    optimizer = reference(weights)
    for x, y in [*zip(torch.tensor(INPUTS), torch.tensor(TARGETS), strict=True)] * 3:

        def closure(x=x, y=y):
            optimizer.zero_grad()
            (torch.tanh(x @ weights[0]) @ weights[1] - y).square().mean().backward()

        optimizer.step(closure)
    return torch.cat([weight.detach().flatten() for weight in weights]).numpy()


@pytest.mark.parametrize("name", REFERENCES)
def test_as_optimizer_type_by_name(name, mode):
    wanted = trained_in_torch(REFERENCES[name])
    np.testing.assert_allclose(trained_in_a_composition(name, mode), wanted, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(("name", "settings"), [SETTINGS[at] for at in (1, 4, 5, 11, 13)])
def test_as_optimizer_type_with_settings(name, settings, mode):
    rule, reference = pair(name, settings)
    wanted = trained_in_torch(reference)
    np.testing.assert_allclose(trained_in_a_composition(rule, mode), wanted, rtol=1e-9, atol=1e-11)


def test_a_lifted_rule_trains_a_composition(mode):
    graph_dict = dicts.recorded("norm_clip")
    state = graph_dict["module_state"]

    def clipped(weight, gradient, memory, step):
        weight -= state["lr"] * min(1, state["cap"] / (gradient.norm() + state["tiny"])) * gradient

    found = trained_in_a_composition(rules.Rule.from_graph_dict(graph_dict), mode)
    np.testing.assert_allclose(found, trained_in_torch(partial(FromPaper, clipped)), rtol=1e-9)


def test_what_is_off_costs_nothing():
    assert rules.sgd().cost == (2, 0)
    terms, extents = rules.adam().formula.terms, rules.adam().formula.extents()
    for_each_weight = [term.op for term, extent in zip(terms, extents, strict=True) if extent]
    assert (for_each_weight.count("sqrt"), for_each_weight.count("divide")) == (1, 1)
    assert "expm1" not in for_each_weight


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(rules.adam, -0.1), "learning_rate of Rule 'adam' must be a finite number"),
        (partial(rules.adam, betas=(0.9, 1.0)), "betas of adam must be at least 0 and below 1"),
        (partial(rules.lion, betas=0.9), "betas of lion must be a pair"),
        (partial(rules.adamw, weight_decay=float("nan")), "weight_decay of adamw"),
        (partial(rules.sgd, nesterov=True), "needs a momentum"),
        (partial(rules.sgd, dampening=0.1), "no effect without a momentum"),
        (partial(rules.rprop, etas=(1.2, 0.5)), "etas of rprop"),
        (partial(rules.rprop, step_sizes=(1, 0.1)), "step_sizes of rprop"),
        (partial(rules.rmsprop, centered="yes"), "True or False"),
        (partial(rules.lookahead, k=0), "k of lookahead"),
        (partial(rules.lookahead, "adamv"), "Did you mean 'adam"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(SettingError, match=message):
        make()
