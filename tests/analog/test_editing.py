"""Sequentials as lists, graphs on their own, and the small names that scripts use."""

import pytest
import torch
from torch import nn

from ranvier import analog
from ranvier.errors import RanvierError
from ranvier.particles import NytoModule

X = torch.linspace(-1, 1, 6).reshape(3, 2)

EDITS = {
    "insert": lambda model, new: model.insert(1, new),
    "insert from the end": lambda model, new: model.insert(-1, new),
    "insert at the end": lambda model, new: model.insert(3, new),
    "extend": lambda model, new: model.extend([new, new]),
    "assign": lambda model, new: model.__setitem__(-2, new) or model,
    "delete": lambda model, new: model.__delitem__(slice(0, 2)) or model,
    "pop": lambda model, new: model.append(model.pop(0)),
    "add": lambda model, new: model + type(model)(new),
    "add in place": lambda model, new: model.__iadd__(type(model)(new)),
    "repeat": lambda model, new: 2 * model * 2,
    "repeat in place": lambda model, new: model.__imul__(3),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("kind", [analog.Sequential, analog.FullSequential])
def test_a_sequential_is_edited_as_torchs_is(kind, edit):
    *layers, new = nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2), nn.Linear(2, 2)
    found, wanted = kind(*layers), nn.Sequential(*layers)
    found(X)
    found, wanted = edit(found, new), edit(wanted, new)
    assert list(found) == list(wanted)
    assert list(found.state_dict()) == list(wanted.state_dict())
    slopes = [torch.autograd.grad(m(X).sum(), list(m.parameters())) for m in (found, wanted)]
    torch.testing.assert_close(*slopes)


def test_named_layers_keep_their_names():
    model = analog.Sequential(nn.Tanh(), {"head": nn.Linear(2, 2)}, nn.ReLU())
    del model[0]
    model[0] = nn.Identity()
    assert [name for name, _ in model.named_children()] == ["head", "1"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda model: model.insert(3, nn.Tanh()), "has 2 layers, and so none at 3"),
        (lambda model: model.pop("first"), "a position in Sequential"),
        (lambda model: model.extend([nn.Tanh(), torch.tanh]), "a torch module"),
        (lambda model: model + nn.Tanh(), "a Sequential or a list"),
        (lambda model: model * 0, "the number of repeats"),
        (lambda model: model.pop(0), "was added by hand"),
    ],
)
def test_a_bad_edit_changes_nothing(edit, message):
    layers = [nn.Linear(2, 2), nn.Tanh()]
    model = analog.Sequential(*layers)
    model.backward_graph.add_connection(model.graphs.OUTPUT, layers[0], model.graphs.INPUT)
    with pytest.raises(RanvierError, match=message):
        edit(model)
    assert list(model) == layers


def test_a_sequential_that_is_a_particle_keeps_its_arithmetic():
    class Net(analog.Sequential, NytoModule):
        pass

    net = Net(nn.Linear(2, 2))
    torch.testing.assert_close((2 * net + net)(X), 3 * net(X))


def test_later_bases_are_initialised_unless_they_need_arguments():
    class Counting:
        def __init__(self):
            self.count = 0

    class Labelled:
        def __init__(self, text):
            self.text = text

    class First(analog.Layer, Counting):
        pass

    class Second(analog.Layer, Labelled):
        def __init__(self):
            analog.Layer.__init__(self)
            Labelled.__init__(self, "mine")

    assert (First().count, Second().text) == (0, "mine")


def forked():
    def fork(x):
        return {"square": x * x, "triple": 3 * x}

    graphs = analog.ModelGraph()
    graphs.forward_graph.add_connection(graphs.INPUT, fork, graphs.OUTPUT)
    return graphs, fork


def test_graphs_calculate_both_ways_and_keep_each_call():
    graphs, fork = forked()
    assert not graphs.ready_for_forward()
    graphs.forward_graph.compile()
    assert (graphs.ready_for_forward(), graphs.ready_for_backward()) == (True, False)
    outputs = graphs.forward_graph.calculate(X)
    calls = graphs.forward_input_output_graph
    assert list(calls) == [graphs.INPUT, fork, graphs.OUTPUT]
    assert torch.equal(calls[fork].inputs.args[0], X)
    assert calls[fork].outputs.kwargs["triple"] is outputs["triple"]
    with pytest.raises(RanvierError, match="a gradient for 'cube'"):
        graphs.backward_graph.calculate(cube=X)
    ones = torch.ones_like(X)
    torch.testing.assert_close(graphs.backward_graph.calculate(triple=ones, square=X), 3 + 2 * X**2)
    assert graphs.forward_input_output_graph is None


def test_a_later_edge_into_a_slot_replaces_the_earlier():
    graphs = analog.ModelGraph()
    graphs.forward_graph.add_edge(graphs.INPUT, graphs.OUTPUT, in_arg=0, out_arg=0)
    with pytest.warns(UserWarning, match="takes the place of an earlier one"):
        graphs.forward_graph.add_edge(graphs.INPUT, graphs.OUTPUT, in_arg=1, out_arg=0)
    assert torch.equal(graphs.compile().forward_graph.calculate([X, -X]), -X)


def test_a_choice_of_device():
    choice = analog.CPUCuda()
    assert choice.is_using_cuda == (torch.device("cpu"), False)
    assert choice.use_cuda_if_available().is_cuda == torch.cuda.is_available()
    assert choice.set_device("meta").get_module_device(nn.Tanh()).type == "meta"
    assert choice.get_module_device(nn.Linear(1, 1)).type == "cpu"
    with pytest.raises(RanvierError, match="a torch device"):
        choice.set_device("gpu")
    model = analog.Sequential(nn.Linear(1, 1))
    model.device = choice.device
    assert model[0].weight.is_meta


def test_the_small_functions():
    x = torch.linspace(-1, 1, 2001, dtype=torch.float64)
    assert torch.trapezoid(analog.gaussian_dirac_delta(x, 0.1), x).item() == pytest.approx(1)
    assert analog.gaussian_dirac_delta(0.0, -1) == pytest.approx(torch.pi**-0.5)
    assert (analog.to_matrix(x).shape, analog.to_matrix(X).shape) == ((1, 2001), (3, 2))
    two, nothing = analog.to_nongrad_parameter(2, None)
    assert (two.item(), two.dtype, two.requires_grad, nothing) == (2, torch.float32, False, None)


def test_what_is_absent_says_what_to_use():
    with pytest.raises(AttributeError, match=r"'train'.*model\.train_on"):
        _ = analog.train
