"""Graph dicts for tests: the recorded ones, small ones written by hand, and a problem to solve."""

import json
import warnings
from contextlib import contextmanager
from pathlib import Path

import torch

FOLDER = Path(__file__).parents[1] / "conformance" / "rules"
RECORDED = ("sgd", "momentum", "adam", "lion", "bold_driver", "norm_clip")
GENOME_KEYS = ("node_types", "edge_index", "node_attributes", "node_key_order")


def recorded(name):
    return json.loads((FOLDER / f"{name}.graph.json").read_text("utf-8"))


def only_genome(graph_dict):
    return {key: graph_dict[key] for key in GENOME_KEYS}


@contextmanager
def quiet_jit():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        yield torch.jit


def value(name, type_repr):
    return {"name": name, "type_repr": type_repr}


def node(kind, inputs="", blocks=(), attributes=None, **outputs):
    """``inputs`` has the names with spaces between, and ``outputs`` the type of each name."""
    data = {
        "kind": kind,
        "inputs": inputs.split(),
        "outputs": [*map(value, outputs, outputs.values())],
    }
    rare = {"attributes": attributes, "blocks": list(blocks)}
    return data | {key: part for key, part in rare.items() if part}


def constant(name, type_repr, content=None):
    return node("prim::Constant", attributes={"value": content}, **{name: type_repr})


def block(nodes=(), inputs=None, **outputs):
    return {
        "inputs": [value(*pair) for pair in (inputs or {}).items()],
        "outputs": [value(*pair) for pair in outputs.items()],
        "nodes": list(nodes),
    }


def graph(*nodes, **state):
    """A graph that runs some nodes and moves nothing. ``w`` is its first parameter."""
    inputs = {"self": "__torch__.Test", "loss": "Tensor", "prev_loss": "Tensor"}
    inputs["named"] = "List[Tuple[str, Tensor]]"
    start = [
        constant("zero", "int", 0),
        constant("yes", "bool", 1),
        constant("none", "NoneType"),
        node("aten::__getitem__", "named zero", pair="Tuple[str, Tensor]"),
        node("prim::TupleUnpack", "pair", name="str", w="Tensor"),
        node("prim::DictConstruct", moved="Dict[str, Tensor]"),
    ]
    root = block([*start, *nodes], inputs, moved="Dict[str, Tensor]")
    return {"graph_ir": root, "module_state": state}


def repeat(trips, *nodes, name="i"):
    return node("prim::Loop", f"{trips} yes", [block(nodes, {name: "int"}, yes="bool")])


def all_nodes(data):
    for part in data["nodes"]:
        yield part
        for inner in part.get("blocks", ()):
            yield from all_nodes(inner)


def start(dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    shapes = {"first": (3, 4), "bias": (4,), "second": (4, 2)}
    return {
        name: torch.randn(shape, generator=generator, dtype=torch.float64)
        .to(dtype)
        .requires_grad_()
        for name, shape in shapes.items()
    }


def loss_of(weights):
    inputs = torch.linspace(-1, 2, 15, dtype=weights["first"].dtype).reshape(5, 3).sin()
    outputs = torch.tanh(inputs @ weights["first"] + weights["bias"]) @ weights["second"]
    return (outputs - inputs[:, :2]).square().mean()


def flat(weights):
    return torch.cat([weight.detach().flatten() for weight in weights.values()])


def follow(module, steps=12):
    """The weights after each call of a module in learning-to-learn's convention."""
    weights, previous, path = start(), torch.zeros(1, dtype=torch.float64), []
    with torch.random.fork_rng():
        torch.manual_seed(1)
        for _ in range(steps):
            loss = loss_of(weights).reshape(1)
            weights |= module(loss, previous, list(weights.items()))
            weights = {name: w.detach().clone().requires_grad_() for name, w in weights.items()}
            previous = loss.detach()
            path.append(flat(weights))
    return torch.stack(path)


def train(optimizer, weights, steps=12, scheduler=None):
    """The weights after each step of a torch optimizer."""

    def closure():
        optimizer.zero_grad()
        loss = loss_of(weights)
        loss.backward()
        return loss

    path = []
    for _ in range(steps):
        optimizer.step(closure)
        if scheduler is not None:
            scheduler.step()
        path.append(flat(weights))
    return torch.stack(path)


def drive(make, steps=12, dtype=torch.float64):
    weights = start(dtype)
    return train(make(list(weights.values())), weights, steps)
