"""Pictures of graphs and TensorBoard logs say what is so, and change no number."""

import copy
import re
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from ranvier import analog
from ranvier.errors import RanvierError

X, Y = torch.linspace(-1, 1, 8).reshape(4, 2), torch.ones(4, 3)
needs_graphviz = pytest.mark.skipif(shutil.which("dot") is None, reason="needs Graphviz")


def arrows(picture):
    """The solid edges, by the first line of each end's label."""
    labels = dict(
        re.findall(r'^\t(n\d+) \[label="?([^"\\\]]*?)(?:\\n|"| shape|\])', picture.source, re.M)
    )
    edges = re.findall(r"^\t(n\d+) -> (n\d+)(?!.*dashed)", picture.source, re.M)
    return {(labels[source], labels[sink]) for source, sink in edges}


def noisy():
    torch.manual_seed(0)
    noises = [analog.GaussianNoise(std=0.1, precision=4, seed=seed) for seed in (None, 1)]
    model = analog.Sequential(analog.Linear(2, 3), nn.BatchNorm1d(3), *noises)
    model.loss_function = nn.MSELoss()
    model.optimizer = torch.optim.SGD(model.parameters(), 0.1)
    return model


def test_a_graph_is_drawn_with_its_routes():
    graphs = analog.ModelGraph()
    graphs.forward_graph.add_edge(graphs.INPUT, torch.tanh, in_arg=1, out_kwarg="input")
    graphs.forward_graph.add_edge(torch.tanh, graphs.OUTPUT)
    graphs.compile(auto_backward_graph=True)
    forward, backward = map(
        analog.to_graphviz_digraph, (graphs.forward_graph, graphs.backward_graph)
    )
    assert arrows(forward) == {("INPUT", "tanh"), ("tanh", "OUTPUT")}
    assert arrows(backward) == {("OUTPUT", "tanh"), ("tanh", "INPUT")}
    assert "[1] → input" in forward.source
    assert "input → [1]" in backward.source
    assert "in_arg=1" in analog.to_graphviz_digraph(graphs.forward_graph, real_label=True).source


@needs_graphviz
def test_pictures_are_written(tmp_path):
    model = noisy()
    drawn = model.forward_graph.render("net", tmp_path / "new")
    assert Path(drawn).read_bytes().startswith(b"%PDF")
    model.forward_graph.save(tmp_path / "new" / "bare", format="svg", cleanup=True)
    traced = analog.save_autograd_graph_from_module(tmp_path / "new" / "slopes", model, X)
    assert "0.weight" in Path(traced).read_text("utf-8")
    names = {file.name for file in (tmp_path / "new").iterdir()}
    assert names == {"net", "net.pdf", "bare.svg", "slopes.svg"}


def test_the_autograd_graph_is_drawn():
    w = torch.ones(2, requires_grad=True)
    y = (w**3).sum()
    picture = analog.get_autograd_dot_from_outputs(y, {"w": w}, {"y": y})
    power, total = "PowBackward0", "SumBackward0"
    assert arrows(picture) == {("w", power), (power, total), (total, "y")}
    assert "exponent: 3" in picture.source
    assert "dashed" in picture.source
    y.backward()
    bare = analog.get_autograd_dot_from_outputs([y], show_attrs=False, show_saved=False).source
    assert "exponent" not in bare
    assert "dashed" not in bare
    with pytest.raises(RanvierError, match="outputs must be a tensor"):
        analog.get_autograd_dot_from_outputs(3)


def test_from_forward_ignores_the_backward_edges():
    model = analog.Sequential(first := nn.Linear(2, 2), nn.Tanh())
    model.backward_graph.add_connection(model.graphs.OUTPUT, first, model.graphs.INPUT)
    sources = [
        analog.get_autograd_dot_from_module(model, X, from_forward=f).source for f in (False, True)
    ]
    assert ["TanhBackward0" in source for source in sources] == [False, True]
    assert not model.use_autograd_graph


def test_drawing_changes_no_number():
    wanted = noisy().fit([(X, Y)], [(X, Y)])
    model = noisy()
    analog.get_autograd_dot_from_module(model, X)
    assert model.fit([(X, Y)], [(X, Y)]) == wanted


@pytest.fixture
def events():
    pytest.importorskip("torchinfo")
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    return lambda folder: reader.EventAccumulator(str(folder)).Reload()


def test_a_log_holds_the_training_and_changes_no_number(events, tmp_path):
    plain = noisy()
    wanted = [plain.fit([(X, Y)], [(X, Y)]) for _ in range(2)]
    model = noisy()
    with model.create_tensorboard(tmp_path) as log:
        described, table = log.add_summary(train_loader=[(X, Y)])
        assert [model.fit(iter([(X, Y)]), [(X, Y)], epoch) for epoch in (5, None)] == wanted
    assert described == repr(model)
    assert "Total params: 15" in table
    assert copy.deepcopy(model).tensorboard is None

    logged = events(tmp_path)
    for tag, column in (("Loss/train", 0), ("Loss/test", 2)):
        found = {event.step: event.value for event in logged.Scalars(tag)}
        assert found == pytest.approx({5: wanted[0][column], 6: wanted[1][column]})
    assert logged.Histograms("0.weight")[-1].histogram_value.max == model[0].weight.max()
    (traced,) = tmp_path.glob("graph_*")
    assert any(node.op == "aten::linear" for node in events(traced).Graph().node)


def test_histograms_can_be_turned_off(events, tmp_path):
    model = analog.Sequential(tensorboard_log_dir=tmp_path).compile(layer_data=False)
    model.append(nn.Linear(2, 3))(X)
    model.tensorboard.register_training(0, 1.0, 0.5).close()
    tags = events(tmp_path).Tags()
    assert (tags["scalars"], tags["histograms"]) == (["Loss/train", "Accuracy/train"], [])
