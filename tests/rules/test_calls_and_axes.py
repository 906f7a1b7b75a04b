"""Graphs that call functions, look at axes or estimate curvature, against TorchScript and torch."""

import numpy as np
import pytest
import torch
from support import graph_dicts as dicts
from support.optimizer_modules import Base, Curved, Named, slopes_of
from support.tasks import task, trained_loss
from torch import Tensor
from torch.nn import functional

import ranvier as rv
from ranvier import rules, search
from ranvier.errors import GradientError, GraphIRBuildError, SettingError


class Calling(torch.nn.Module):
    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        moved: dict[str, Tensor] = {}
        for name, w in named:
            size = torch.norm(w) + torch.norm(w, 1) + torch.norm(w, 3.0, 0, True)
            size = size + torch.norm(w, "fro", [-1], True)
            moved[name] = w + functional.relu(w) / size - 0.1 * functional.normalize(w, dim=0)
        return moved


class ByAxes(Base):
    """Scales matrices by rows and by columns, and treats vectors and filters apart."""

    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        moved: dict[str, Tensor] = {}
        for (name, w), g in zip(named, slopes_of(loss, named)):  # noqa: B905
            if w.dim() >= 2:
                matrix = g.reshape(g.shape[0], -1)
                if name not in self.v:
                    self.v[name] = torch.ones(matrix.size(1), dtype=w.dtype)
                self.v[name] = 0.5 * self.v[name] + matrix.abs().sum(dim=0)
                rows = torch.linalg.vector_norm(matrix, 2, [1], True) / matrix.size(0)
                matrix = matrix / (rows + self.v[name].unsqueeze(0) / self.v[name].sum())
                g = matrix.reshape_as(w)
            moved[name] = w - (0.5 if w.dim() == 4 else 1.0) * self.lr * g
        return moved


class DrawsTwice(Base):
    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        return {n: w + torch.randint(2, w.shape) - torch.randint(2, w.shape) for n, w in named}


class CountsAxes(Base):
    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        return {name: w / (1 + w.dim()) for name, w in named}


class SquaresTheSlope(Base):
    def forward(self, loss: Tensor, prev_loss: Tensor, named: Named) -> dict[str, Tensor]:
        moved: dict[str, Tensor] = {}
        for (name, w), g in zip(named, slopes_of(loss, named, True)):  # noqa: B905
            bend = torch.autograd.grad([(g * g).sum()], [w], retain_graph=True)[0]
            assert bend is not None
            moved[name] = w - bend
        return moved


def scripted(kind):
    with dicts.quiet_jit() as jit:
        return jit.script(kind())


def with_calls(block):
    """A block as learning-to-learn exports it, with no call inlined."""

    def values(found):
        return [dicts.value(value.debugName(), str(value.type())) for value in found]

    def described(node):
        attributes = {"name": node.s("name")} if node.hasAttribute("name") else {}
        if node.hasAttribute("value"):
            attributes["value"] = node.output().toIValue()
        return {
            "kind": node.kind(),
            "inputs": [value.debugName() for value in node.inputs()],
            "outputs": values(node.outputs()),
            "attributes": attributes,
            "blocks": list(map(with_calls, node.blocks())),
        }

    nodes = list(map(described, block.nodes()))
    return {"inputs": values(block.inputs()), "outputs": values(block.outputs()), "nodes": nodes}


@pytest.mark.parametrize("build", [rules.rebuild, rules.rebuild_and_script])
def test_the_functions_of_torch_run_without_their_bodies(build):
    module = scripted(Calling)
    graph_dict = {"graph_ir": with_calls(module.graph.block())}
    assert "prim::CallFunction" in {n["kind"] for n in dicts.all_nodes(graph_dict["graph_ir"])}
    torch.testing.assert_close(dicts.follow(build(graph_dict), 3), dicts.follow(module, 3))


def helped(owner):
    name = "_reshape_to_matrix"
    graph_dict = dicts.graph(
        dicts.node("prim::Constant", attributes={"name": name}, f=f"__torch__.any.{name}"),
        dicts.node("prim::CallFunction", "f w", matrix="Tensor"),
        dicts.node("prim::SetAttr", "self matrix", attributes={"name": "matrix"}),
        dicts.node("prim::CallMethod", "self w", attributes={"name": "_rms"}, size="Tensor"),
        dicts.node("prim::SetAttr", "self size", attributes={"name": "size"}),
        eps=0.25,
    )
    graph_dict["graph_ir"]["inputs"][0]["type_repr"] = f"__torch__.any.{owner}"
    return graph_dict


def test_a_helper_is_known_only_in_its_own_optimizer():
    module, w = rules.rebuild(helped("AdaFactorBackprop")), torch.arange(24.0).reshape(2, 3, 4)
    module(torch.zeros(1), torch.zeros(1), [("w", w)])
    assert torch.equal(module.matrix, w.reshape(2, 12))
    assert module.size.item() == pytest.approx(np.sqrt(np.mean(np.arange(24) ** 2) + 0.25))
    with pytest.raises(GraphIRBuildError, match="'_reshape_to_matrix', whose body was not"):
        rules.rebuild(helped("Another"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("f w", "takes 6 arguments"),
        ("f w word none yes none none", "must be a number or 'fro'"),
        ("f w none none yes w none", "cannot write into out="),
    ],
)
def test_a_bad_call_is_refused(arguments, message):
    graph_dict = dicts.graph(
        dicts.node("prim::Constant", f="__torch__.torch.functional.norm"),
        dicts.constant("word", "str", "nuc"),
        dicts.node("prim::CallFunction", arguments, y="Tensor"),
    )
    with pytest.raises(GraphIRBuildError, match=f"prim::CallFunction.*{message}"):
        rules.rebuild(graph_dict)


@pytest.fixture(scope="module")
def by_axes():
    return rules.Rule.from_graph_dict(rules.to_graph_dict(ByAxes()))


@pytest.fixture(scope="module")
def curved():
    return rules.Rule.from_graph_dict(rules.to_graph_dict(Curved()))


def quartic(w):
    return (w * torch.arange(1, w.numel() + 1).reshape(w.shape)).sin().sum() ** 4


@pytest.mark.parametrize("shape", [(), (3,), (3, 1), (1, 3), (3, 2), (2, 3, 2), (2, 1, 2, 2)])
def test_a_rule_follows_the_axes_as_its_graph_does(by_axes, shape):
    wanted = torch.full(shape, 0.3, dtype=torch.float64, requires_grad=True)
    found, module = wanted.detach().clone().requires_grad_(), ByAxes()
    optimizer = by_axes.optimizer([found])
    for _ in range(3):
        wanted = module(quartic(wanted), None, [("w", wanted)])["w"].detach().requires_grad_()
        optimizer.zero_grad()
        quartic(found).backward()
        optimizer.step()
    torch.testing.assert_close(found, wanted, rtol=1e-10, atol=0)


def network(rule):
    source, output = rv.ProcessingMechanism(input_shapes=3), rv.ProcessingMechanism(input_shapes=2)
    link = rv.MappingProjection(matrix=np.full((3, 2), 0.3))
    return rv.AutodiffComposition([source, link, output], optimizer_type=rule), link


def test_such_a_rule_trains_a_composition(by_axes, mode):
    x, y = torch.tensor([[1.0, -2, 3]]).double(), torch.tensor([[1.0, -1]]).double()
    net, link = network(by_axes)
    net.learn(inputs=x, targets=y, epochs=3, execution_mode=mode)
    w, module = torch.full((3, 2), 0.3, dtype=torch.float64, requires_grad=True), ByAxes()
    for _ in range(3):
        w = module(functional.mse_loss(x @ w, y), None, [("w", w)])["w"].detach().requires_grad_()
    np.testing.assert_allclose(link.matrix.base, w.detach(), rtol=1e-9)


def test_a_search_scores_such_a_rule_as_learning_does(by_axes):
    (score,) = search.evaluate([by_axes], task(steps=3, execution_mode=rv.ExecutionMode.Python))
    assert score == pytest.approx(trained_loss(by_axes, steps=3), 1e-9)


def test_such_a_rule_is_saved(by_axes, curved, tmp_path):
    for rule in (by_axes, curved, rules.Rule.of(rules.lookahead(by_axes))):
        rule.save(tmp_path / "rule.json")
        assert rules.Rule.load(tmp_path / "rule.json") == rule


@pytest.mark.filterwarnings("ignore:Using backward.. with create_graph=True")
@pytest.mark.parametrize("keeping", ["retain_graph", "create_graph"])
def test_a_rule_estimates_curvature_as_its_graph_does(curved, keeping):
    weights = dicts.start()
    optimizer = curved.optimizer(weights.values())
    with torch.random.fork_rng():
        torch.manual_seed(1)
        for _ in range(4):
            optimizer.zero_grad()
            loss = dicts.loss_of(weights)
            loss.backward(**{keeping: True})
            optimizer.step(loss=loss if keeping == "retain_graph" else None)
    wanted = dicts.follow(Curved(), 4)[-1]
    torch.testing.assert_close(dicts.flat(weights), wanted, rtol=1e-10, atol=0)


def test_curvature_is_refused_where_it_cannot_be_had(curved):
    with pytest.raises(GradientError, match="retain_graph=True"):
        dicts.drive(curved.optimizer)
    with pytest.raises(SettingError, match="needs a torch optimizer"):
        network(curved)[0].learn(inputs=[[1, 2, 3]], targets=[[0, 1]])
    with pytest.raises(SettingError, match="only a torch optimizer gives"):
        search.evaluate([curved], task())


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (DrawsTwice, "a second time"),
        (CountsAxes, "does more with the number of axes"),
        (SquaresTheSlope, "differentiates something other than the loss"),
    ],
)
def test_what_goes_beyond_those_is_named(kind, reason):
    with pytest.raises(GraphIRBuildError, match=reason):
        rules.Rule.from_graph_dict(rules.to_graph_dict(kind()))
