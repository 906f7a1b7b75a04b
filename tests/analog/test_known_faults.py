"""The right behaviour in each place where AnalogVNN 1.0.8 is wrong, hangs or crashes."""

import copy
import math
import pickle

import pytest
import torch
from support.hardware import ByHand, Cube, Spike, gradients, noisy_model, random, slope, tensor
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import ranvier as rv
from ranvier import analog

PASSING = [
    lambda: analog.ReducePrecision(4),
    lambda: analog.StochasticReducePrecision(4),
    lambda: analog.GaussianNoise(leakage=0.5, precision=4),
    lambda: analog.LaplacianNoise(leakage=0.5, precision=4),
    lambda: analog.UniformNoise(leakage=0.5, precision=4),
    lambda: analog.PoissonNoise(scale=2, precision=4),
    analog.PhaseChangeMemory,
]


def test_gelu_has_the_slope_of_gelu():
    layer, x = analog.GeLU(), tensor([1.0, -0.3, 2.5])
    layer(x)
    assert_close(layer.backward(torch.ones_like(x)), slope(functional.gelu, x))
    assert slope(layer, x)[0].item() == pytest.approx(1.0833, abs=1e-4)


@pytest.mark.parametrize("listed", [False, True])
def test_a_layer_can_be_used_twice(listed):
    class Squash(analog.Layer, analog.BackwardModule):
        def forward(self, x):
            return torch.tanh(x)

        def backward(self, gradient):
            return gradient / torch.cosh(self.inputs) ** 2

    for layer in (Squash(), analog.Tanh()):
        layer.use_autograd_graph = True
        twice = (analog.Sequential if listed else nn.Sequential)(layer, layer)
        assert twice(tensor([2.0])).item() == pytest.approx(math.tanh(math.tanh(2)))
        assert slope(twice, tensor([2.0])).item() == pytest.approx(0.0313, abs=1e-4)


def test_plain_backward_reaches_every_parameter():
    model = noisy_model()
    model(random(5, 3)).square().sum().backward()
    assert all(gradient.abs().sum() > 0 for gradient in gradients(model))


@pytest.mark.parametrize("make", PASSING)
@pytest.mark.parametrize("training", [True, False])
def test_lone_effects_pass_gradients_straight_through(make, training):
    gradient = random(2, 3, seed=1)
    assert torch.equal(slope(make().train(training), random(2, 3), gradient), gradient)


def test_a_pseudo_parameter_is_listed_once_and_steps_once():
    plain = nn.Linear(3, 2).double()
    layer = copy.deepcopy(plain)
    analog.PseudoParameter.parametrize_module(layer, lambda w: w)
    norms = []
    for module in (plain, layer):
        module(random(4, 3)).square().sum().backward()
        norms.append(nn.utils.clip_grad_norm_(module.parameters(), 0.5))
        torch.optim.SGD(module.parameters(), 0.1).step()
    assert_close(*norms)
    assert_close(layer.state_dict(), plain.state_dict())


def test_tied_weights_stay_tied_under_a_transformation():
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    second.weight = first.weight
    model = nn.Sequential(first, second)
    analog.PseudoParameter.parametrize_module(model, analog.ReducePrecision(4))
    first.weight = torch.full((2, 2), 0.3)
    assert len(list(model.parameters())) == 3
    assert second.weight.unique().tolist() == [0.25]


def test_a_copy_of_a_parameterized_layer_gets_its_own_gradient():
    layer = nn.Linear(3, 2).double()
    analog.PseudoParameter.parameterize(layer, "weight", analog.Clamp())
    twin = copy.deepcopy(layer)
    twin(random(4, 3)).sum().backward()
    assert gradients(layer) == [None, None]
    assert_close(gradients(twin)[0], random(4, 3).sum(0).expand(2, 3))


@pytest.mark.parametrize("by_hand", [False, True])
def test_the_backward_pass_sees_the_noisy_weights_of_its_forward_pass(by_hand):
    layer = analog.Linear(3, 3).double()
    nn.init.zeros_(layer.bias)
    if by_hand:
        layer.set_backward_function(ByHand)
    analog.PseudoParameter.parameterize(layer, "weight", analog.GaussianNoise(1.0, precision=1))
    model, identity = analog.Sequential(layer), torch.eye(3, dtype=torch.float64)
    seen = model(identity).T
    assert_close(model.backward(identity), seen)
    assert_close(gradients(layer)[0], identity)


def test_train_leaves_a_transformation_in_eval():
    layer = nn.Linear(30, 2)
    pseudo = analog.PseudoParameter.parameterize(layer, "weight", nn.Dropout(0.5))
    assert torch.equal(layer.eval().train().weight, pseudo.original)


@pytest.mark.parametrize("divide", [0, 0.5, 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("precision", [3, 4, 10, 49, 255])
def test_levels_stay_exactly_where_they_are(divide, dtype, precision):
    levels = torch.arange(-2 * precision, 2 * precision + 1, dtype=dtype) / precision
    assert torch.equal(analog.ReducePrecision(precision, divide)(levels), levels)


def test_constants_have_the_precision_of_the_data():
    zeros = torch.zeros(5, dtype=torch.float64)
    wide, unit = (analog.GaussianNoise(std, precision=4, seed=0)(zeros) for std in (0.1, 1.0))
    assert torch.equal(wide, unit * 0.1)
    assert analog.BinaryStep()(zeros).dtype is torch.float64


@pytest.mark.parametrize("kind", [analog.GaussianNoise, analog.LaplacianNoise, analog.UniformNoise])
@pytest.mark.parametrize("leakage", [1.5, 1, -0.1, math.nan])
def test_leakage_is_checked(kind, leakage):
    with pytest.raises(rv.SettingError, match=f"leakage of {kind.__name__}"):
        kind(leakage=leakage, precision=4)


@pytest.mark.parametrize(("low", "high"), [(0, 0.25), (-0.05, 0.4), (-0.6, -0.1), (-0.3, 0.2)])
def test_off_centre_uniform_noise_reports_the_leakage_that_it_has(low, high):
    noise = analog.UniformNoise(low, high, precision=4, seed=0)
    measured = (analog.reduce_precision(noise(torch.zeros(50_000)), 4) != 0).double().mean()
    assert noise.leakage == pytest.approx(measured.item(), abs=0.01)
    assert analog.UniformNoise(low, high, noise.leakage).precision == pytest.approx(4)


def test_extreme_inputs_give_no_nan():
    x = torch.tensor([100.0, -200.0, 0.0])
    for layer, reference in [
        (analog.ELU(), functional.elu),
        (analog.SELU(), functional.selu),
        (analog.SiLU(), functional.silu),
    ]:
        assert_close(layer(x), reference(x))
        assert_close(slope(layer, x[:2]), slope(reference, x[:2]))
        assert_close(layer(random(9)), reference(random(9)))
    assert analog.L2NormM()(torch.zeros(2, 3)).abs().sum() == 0


def test_layers_can_be_added_after_compiling():
    model = analog.FullSequential(analog.Tanh()).compile()
    model.add_sequence(Cube()).compile()
    assert_close(model(random(3)), random(3).tanh() ** 3)


def test_a_copy_of_a_called_layer_uses_its_own_parameters():
    layer = analog.Linear(3, 2).double()
    layer(random(4, 3))
    twin = copy.deepcopy(layer)
    nn.init.zeros_(twin.weight)
    assert_close(twin(random(4, 3)), twin.bias.expand(4, 2))


@pytest.mark.parametrize("start", ["loss", "model", "train_on"])
def test_a_model_with_the_autograd_flag_goes_backward_once(start):
    model = analog.FullSequential(analog.Linear(3, 2), analog.Tanh()).double()
    model.use_autograd_graph, model.loss_function = True, nn.MSELoss()
    model.optimizer = torch.optim.SGD(model.parameters(), 0.0)
    x, target = random(4, 3), random(4, 2)
    if start == "train_on":
        model.train_on([(x, target)])
    else:
        loss, _ = model.loss(model(x), target)
        (loss if start == "loss" else model).backward()
    weights = list(model.parameters())
    reference = functional.mse_loss(functional.linear(x, *weights).tanh(), target)
    assert_close(gradients(model), list(torch.autograd.grad(reference, weights)))


@pytest.mark.parametrize("make", [*PASSING, analog.GeLU, analog.L1NormM, analog.Identity])
def test_layers_pickle_and_store_no_settings(make):
    layer = make()
    layer(random(2, 3).requires_grad_() * 2)
    assert not list(layer.parameters())
    assert set(layer.state_dict()) <= {"stream"}
    assert "forward" not in vars(layer)
    results = []
    for twin in (pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer), layer):
        torch.manual_seed(0)
        results.append((twin(random(2, 3)).tolist(), repr(twin)))
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("kind", [analog.Sequential, analog.FullSequential])
def test_a_sequence_needs_no_wiring(kind):
    model = kind(Cube(), Spike())
    model(tensor([2.0]))
    assert model.backward(tensor([1.0])).item() == pytest.approx(12 / 81)


def test_defaults_and_conversions_work():
    reference = analog.PoissonNoise(scale=8, precision=4)
    assert analog.PoissonNoise(None, reference.max_leakage, 4).scale == pytest.approx(8)
    assert analog.PoissonNoise(8, reference.max_leakage).precision == pytest.approx(4)
    assert "scale=0.5" in repr(analog.LaplacianNoise(scale=0.5, precision=2))
    x = random(2, 3)
    assert_close(analog.GaussianNoise(0.5, precision=2).cdf(x), torch.special.ndtr(2 * x))
    assert analog.ReducePrecision().precision == 8
    assert torch.equal(analog.PseudoParameter(x)(), x)


@pytest.mark.parametrize("is_static", [True, False])
@pytest.mark.parametrize("has_extra_edge", [False, True])
def test_a_fork_reverses_without_indices(is_static, has_extra_edge):
    graphs, left, right = analog.ModelGraph(), analog.Tanh(), Cube()
    for branch in (left, right):
        graphs.forward_graph.add_connection(graphs.INPUT, branch, torch.sub, graphs.OUTPUT)
    if has_extra_edge:
        graphs.backward_graph.add_edge(graphs.OUTPUT, graphs.INPUT)
    graphs.compile(is_static=is_static, auto_backward_graph=True)
    x = random(2, 3)
    graphs.forward_graph((x,), True)
    wanted = slope(lambda x: x.tanh() - x**3, x) + has_extra_edge
    assert_close(graphs.backward_graph((torch.ones_like(x),)), wanted)


def test_a_model_takes_any_input_and_leaves_it_alone():
    model, x = analog.FullSequential(analog.Linear(3, 2)).double(), random(5, 4, 3)
    assert model(x).shape == (5, 4, 2)
    assert not x.requires_grad
    assert_close(slope(lambda x: model(2 * x), x), 2 * model[0].weight.sum(0).expand(5, 4, 3))


@pytest.mark.parametrize("before", [analog.Clamp, analog.ReducePrecision, Spike, analog.Identity])
def test_embeddings_and_in_place_activations_work(before):
    found = []
    for inplace in (False, True):
        torch.manual_seed(0)
        model = analog.FullSequential(nn.Embedding(5, 3), before(), nn.LeakyReLU(0.3, inplace))
        model(torch.tensor([1, 4]))
        assert model.backward(torch.ones(2, 3)) is None
        found.append(gradients(model))
    assert_close(*found)
    assert found[0][0].any()


def test_a_custom_backward_pass_takes_keywords():
    class Scale(analog.Layer, analog.BackwardModule):
        def forward(self, x, *, by, offset=0):
            return x * by + offset

        def backward(self, gradient):
            return gradient * self.inputs.kwargs["by"], 7 * gradient

    layer = Scale()
    layer.use_autograd_graph = True
    x, by = tensor([1.0], grad=True), tensor([3.0], grad=True)
    layer(x, by=by, offset=2).backward()
    assert (x.grad.item(), by.grad.item()) == (3, 7)


@pytest.mark.parametrize("make", [Spike, analog.Clamp, analog.ReducePrecision, analog.L2Norm])
def test_a_custom_backward_pass_works_under_vmap_and_in_eval(make):
    layer, x = make().eval(), random(4, 3)
    layer.use_autograd_graph = True
    assert_close(torch.vmap(layer)(x), layer(x))
    each = torch.vmap(torch.func.grad(lambda row: layer(row).sum()))(x)
    assert_close(each, slope(layer, x))
    assert each.any()


def test_the_backward_function_can_change_after_a_call():
    layer = Cube().set_backward_function(lambda gradient: 2 * gradient)
    layer.use_autograd_graph = True
    assert slope(layer, tensor([2.0])).item() == 2
    layer.backward_function = lambda gradient: 3 * gradient
    assert (layer(tensor([2.0])).item(), slope(layer, tensor([2.0])).item()) == (8, 3)


def test_backward_using_forward_is_a_base_class():
    class Mirrored(Cube, analog.BackwardUsingForward):
        pass

    assert slope(analog.Sequential(Mirrored()), tensor([5.0]), tensor([2.0])).item() == 8


def test_training_is_quiet_and_needs_no_accuracy(capsys):
    model = analog.FullSequential(analog.Linear(3, 2)).double()
    model.loss_function, model.optimizer = nn.MSELoss(), torch.optim.SGD(model.parameters(), 0.1)
    batches = [(random(4, 3), random(4, 2))]
    before, accuracy, after, _ = model.fit(batches, batches)
    assert after < before
    assert accuracy is None
    assert capsys.readouterr() == ("", "")


def test_a_second_backward_says_what_is_missing():
    model = analog.FullSequential(analog.Tanh())
    model(tensor([1.0]))
    model.backward(tensor([1.0]))
    with pytest.raises(rv.GradientError, match="call the model in training mode before each"):
        model.backward(tensor([1.0]))
