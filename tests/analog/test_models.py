"""Layers with backward passes of their own, and the graphs that join them."""

import copy
import functools
import gc
import logging
import pickle
import weakref

import pytest
import torch
from support.hardware import (
    MODELS,
    ByHand,
    Cube,
    Halve,
    Spike,
    by_hand_model,
    gradients,
    random,
    skipping_model,
    slope,
    spiking_model,
    tensor,
)
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import ranvier as rv
from ranvier import analog

INPUT, OUTPUT, STOP = analog.GraphEnum


def stepped(model, forward=None):
    model.zero_grad()
    y = (forward or model)(random(5, 3))
    y.square().sum().backward()
    return y.detach(), gradients(model)


@pytest.mark.parametrize("make", MODELS)
def test_every_way_to_go_backward_gives_the_same_gradients(make):
    _, wanted = stepped(make())
    by_loss, by_gradient, by_query = make(), make(), make()
    by_loss.loss_function = nn.MSELoss(reduction="sum")
    by_loss.loss(by_loss(random(5, 3)), torch.zeros(5, 2).double())
    assert_close(by_loss.backward(), by_gradient.backward(2 * by_gradient(random(5, 3))))
    queried = torch.autograd.grad(by_query(random(5, 3)).square().sum(), by_query.parameters())
    for found in (gradients(by_loss), gradients(by_gradient), list(queried)):
        assert_close(found, wanted)
    assert all(gradient is None for gradient in gradients(by_query))


@pytest.mark.parametrize("make", MODELS)
def test_a_used_model_pickles_and_copies(make):
    model = make()
    model.loss_function = nn.MSELoss()
    model.loss(model(random(5, 3)), random(5, 2))
    twins = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    wanted = stepped(model)
    for twin in twins:
        assert_close(stepped(twin), wanted)


def small_noisy_model():
    torch.manual_seed(0)
    layers = [analog.L2NormM(), analog.Linear(3, 2), analog.GaussianNoise(0.1, precision=4)]
    weights = analog.StochasticReducePrecision(16, seed=1)
    return analog.convert(analog.FullSequential(*layers).double(), weights=weights)


@pytest.fixture
def compiler(monkeypatch):
    # Given a handler, as pytest gives it, torch's trace log renders every graph.
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])
    torch.compiler.reset()
    return functools.partial(torch.compile, backend="aot_eager")


# torch's compiler sets off warnings of torch's own.
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
@pytest.mark.parametrize(
    ("make", "whole"),
    [
        (small_noisy_model, True),
        (spiking_model, True),
        (skipping_model, False),
        (by_hand_model, False),
    ],
)
def test_compiled_models_give_the_same_results(make, whole, compiler):
    reference = make()
    wanted = [stepped(reference) for _ in range(2)]
    model = make()
    compiled = compiler(model, fullgraph=whole)
    assert_close([stepped(model, compiled) for _ in range(2)], wanted)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_layer_can_be_used_twice_and_changed(compiler):
    spike, rounding = Spike(), analog.ReducePrecision(2)
    model = analog.Sequential(spike, Cube(), spike, rounding)
    compiled, x = compiler(model, fullgraph=True), tensor([3.0])
    assert slope(compiled, x).item() == 3 / 16 / 4
    compiled = compiler(rounding, fullgraph=True)
    assert compiled(tensor([0.3])).item() == 0.5
    rounding.precision = 4
    assert compiled(tensor([0.3])).item() == 0.25


def test_a_backward_graph_that_differs_matches_the_chain_rule_by_hand():
    model, x, gradient = skipping_model(), random(5, 3), random(5, 2, seed=1)
    first, _, last = model
    outer = analog.Sequential(model, analog.Identity())
    outer(x)
    hidden = gradient @ last.weight / 2
    assert_close(outer.backward(gradient), hidden @ first.weight)
    assert_close(first.weight.grad, hidden.T @ x)
    assert_close(last.weight.grad, gradient.T @ (first(x) >= 0).double())


def test_the_autograd_flag_ignores_the_backward_graph():
    model = skipping_model()
    model.use_autograd_graph = True
    assert not stepped(model)[1][0].any()


@pytest.mark.parametrize(
    ("node", "wanted"),
    [
        (analog.Clamp(), [1.0, -0.3]),
        (analog.Tanh(), [0.995055, -0.291313]),
        (Cube(), [27.0, -0.027]),
        (torch.sign, [1.0, -1.0]),
        (analog.ReducePrecision(2), [3.0, -0.3]),
        (analog.ReducePrecision(2).set_backward_function(analog.BackwardUsingForward), [3.0, -0.5]),
    ],
)
def test_any_layer_can_be_in_the_backward_graph_alone(node, wanted):
    model = analog.Sequential(analog.Identity())
    model.backward_graph.add_connection(OUTPUT, node, model[0], INPUT)
    found = slope(model, tensor([0.1, 0.2]), tensor([3.0, -0.3]))
    assert found.tolist() == pytest.approx(wanted, abs=1e-6)
    assert len(model) == 1


def test_direct_feedback_reaches_each_layer_from_the_output():
    first, middle, last = (nn.Linear(n, m).double() for n, m in ((3, 4), (4, 5), (5, 2)))
    to_first, to_middle = random(2, 4), random(2, 5)
    model = analog.Sequential(first, middle, last)
    model.backward_graph.add_connection(OUTPUT, last, STOP)
    model.backward_graph.add_connection(OUTPUT, lambda g: g @ to_middle, middle)
    model.backward_graph.add_connection(OUTPUT, lambda g: g @ to_first, first)
    x, error = random(6, 3), random(6, 2, seed=1)
    model(x)
    assert model.backward(error) is None
    assert_close(first.weight.grad, (error @ to_first).T @ x)
    assert_close(middle.bias.grad, (error @ to_middle).sum(0))


@pytest.mark.parametrize("on_tape", [False, True])
def test_routed_edges_reverse(on_tape):
    gain = nn.Parameter(tensor(1.5))

    def split(x, y):
        return x * y, gain * x

    def label(parts):
        return {"sum": parts[0] + parts[1], "gap": parts[0] - parts[1]}

    def merge(base, gap):
        return base * gap.sin()

    model = analog.Model()
    graph = model.forward_graph
    graph.add_edge(INPUT, split).add_edge(split, label, in_arg=True, out_arg=0)
    graph.add_edge(label, merge, in_kwarg="gap").add_edge(label, merge, in_kwarg="sum", out_arg=0)
    graph.add_edge(split, OUTPUT, in_arg=1).add_edge(merge, OUTPUT, out_arg=0)
    model.backward_graph.from_forward(graph)
    if on_tape:
        model.backward_graph.add_edge(OUTPUT, STOP)
    x, y = random(3).requires_grad_(), random(3, seed=1).requires_grad_()
    found = model.compile()(x, y=y)
    both = label(split(x, y))
    wanted = [merge(both["sum"], both["gap"]), gain * x]
    assert model.graphs.follows_autograd != on_tape
    assert_close(found, wanted)
    assert_close(*(torch.autograd.grad((a * b).sum(), [x, y, gain]) for a, b in (found, wanted)))


def test_modules_that_only_a_graph_holds_are_trained():
    model, layer = analog.Model(), nn.Linear(2, 2)
    model.forward_graph.add_connection(INPUT, layer, OUTPUT)
    assert list(model.compile().compile().parameters()) == list(layer.parameters())


def test_a_sequence_follows_a_replaced_layer_and_its_attributes():
    model = analog.Sequential({"only": analog.Tanh()})
    model.only = Cube()
    assert model(tensor([2.0])).item() == 8
    by_attribute = analog.Sequential()
    by_attribute.cube, by_attribute.loss_function = Cube(), nn.MSELoss()
    assert by_attribute(tensor([2.0])).item() == 8


def test_graphs_that_are_not_static_follow_edits():
    graphs, cube = analog.ModelGraph(), Cube()
    graphs.forward_graph.add_connection(INPUT, OUTPUT)
    graphs.compile(is_static=False).forward_graph.add_connection(INPUT, cube, OUTPUT)
    assert [y.item() for y in graphs.forward_graph(tensor([2.0]), False)] == [2, 8]


def test_a_built_in_layer_uses_the_backward_function_that_it_is_given():
    layer = analog.GaussianNoise(0.1, precision=4).set_backward_function(Halve)
    assert slope(layer, tensor([1.0])).item() == 0.5


def test_eval_lets_go_of_the_last_batch():
    model, x = skipping_model(), random(5, 3)
    model(x)
    held = weakref.ref(x)
    del x
    model.eval()
    gc.collect()
    assert held() is None


def test_conv2d_is_torch_s_convolution():
    layer, x = analog.Conv2d(4, 6, 3, stride=2, padding=1, groups=2).double(), random(2, 4, 7, 7)
    analog.PseudoParameter.parameterize(layer, "weight", analog.ReducePrecision(8))
    levels = (next(layer.parameters()) * 8).round() / 8
    assert_close(layer(x), functional.conv2d(x, levels, layer.bias, 2, 1, groups=2))
    assert layer.inputs is x


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda g: (g, g), "Cube '1' must return one gradient for each of its 1 inputs"),
        (lambda g: g.sum(0), r"Cube '1' must return a gradient of shape \(2, 3\) .* shape \(3,\)"),
        (lambda g: 1.0, "Cube '1' must return a gradient of shape .* returns 1.0"),
    ],
)
def test_a_wrong_backward_function_is_named(backward, message):
    model = analog.Sequential(analog.Tanh(), Cube().set_backward_function(backward))
    with pytest.raises(rv.GradientError, match=message):
        slope(model, random(2, 3))


def test_a_wrong_weight_gradient_is_named():
    class Unsummed(ByHand):
        def backward(self, gradient):
            self.set_grad_of(self.bias, gradient)

    model = analog.Sequential(analog.Linear(3, 2).double().set_backward_function(Unsummed))
    with pytest.raises(rv.GradientError, match=r"Linear '0' gives a gradient of shape \(5, 2\)"):
        stepped(model)


def test_a_backward_graph_that_does_not_fit_is_named():
    model = analog.Sequential(analog.Linear(3, 4), analog.Linear(4, 2)).double()
    model.backward_graph.add_connection(OUTPUT, model[0], INPUT)
    with pytest.raises(rv.GradientError, match=r"sends Linear '0' a gradient of shape \[\(5, 2\)"):
        stepped(model)


def test_a_cycle_names_its_layers():
    model = analog.Model()
    model.a, model.b = analog.Tanh(), Cube()
    model.forward_graph.add_connection(INPUT, model.a, model.b, OUTPUT).add_edge(model.b, model.a)
    with pytest.raises(rv.CompositionError, match="cycle: Tanh 'a' -> Cube 'b' -> Tanh 'a'"):
        model.compile()


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: analog.Model(3), "log_dir must be a str or a Path"),
        (lambda: analog.ModelGraph(allow_loops=True), "cannot have loops"),
        (lambda: analog.Sequential(analog.Tanh), "must be a torch module"),
        (lambda: analog.Layer()(1), "Layer must define forward"),
        (lambda: analog.Model().forward_graph.add_edge(OUTPUT, Cube()), "runs from INPUT"),
        (lambda: analog.Sequential().train_on([]), "has no optimizer"),
        (lambda: analog.Sequential().test_on([]), "no samples"),
        (lambda: analog.Clamp()([1.0]), "input of Clamp must be a tensor"),
        (lambda: analog.PseudoParameter.parameterize(nn.Linear(1, 1), "wieght", None), "'weight'"),
        (lambda: analog.PseudoParameter(random(2), transformation=torch.sum)(), r"shape \(2,\)"),
    ],
)
def test_bad_input_is_refused(action, message):
    with pytest.raises(rv.RanvierError, match=message):
        action()
