"""A graph is data: whatever is wrong with one, the error names the node, and nothing hangs."""

import copy
import random
from collections import Counter

import pytest
import torch
from support import graph_dicts as dicts
from support.graph_dicts import block, constant, graph, node, repeat

from ranvier import rules
from ranvier.errors import GraphIRBuildError, SettingError

FOREVER = constant("forever", "int", 2**63 - 1)
SMALL = rules.Limits(steps=500, steps_per_parameter=100, elements=10**5)


def nested(depth):
    inner = []
    for _ in range(depth):
        inner = [node("prim::If", "yes", [block(inner), block()])]
    return inner


def doubling(times):
    inner = []
    for _ in range(times):
        inner = [inner, inner]
    return inner


def carrying(type_repr, first, *nodes):
    """A loop without end that turns ``x`` into ``y``."""
    body = block(nodes, {"i": "int", "x": type_repr}, yes="bool", y=type_repr)
    return [FOREVER, node("prim::Loop", f"forever yes {first}", [body], last=type_repr)]


@pytest.mark.parametrize(
    "build", [rules.rebuild, rules.rebuild_and_script, rules.Rule.from_graph_dict]
)
@pytest.mark.parametrize(
    ("graph_dict", "message"),
    [
        (
            graph(node("aten::from_file", "name", y="Tensor")),
            r"node 6 \(aten::from_file.*not among",
        ),
        (graph(node("prim::If", "yes", [block(), block([node("prim::PythonOp")])])), "node 6.1.0"),
        (graph(node("aten::sqr", "w", y="Tensor")), "Did you mean 'aten::sqrt'"),
        (graph(node("aten::neg\nimport os", "w")), "node 6 must be a dict with a kind"),
        (graph(node("aten::neg", "v", y="Tensor")), r"gives 'y'\): it reads 'v', which is not def"),
        (
            graph(repeat("zero", constant("c", "int", 1)), node("aten::neg", "c", y="int")),
            "reads 'c'",
        ),
        (graph(node("aten::neg", "w", w="Tensor")), "'w' is defined twice"),
        (graph(node("aten::add", "w name", y="Tensor")), r"cannot take \(Tensor, str\); it takes"),
        (graph(node("aten::neg", "w", y="int")), r"outputs must be \(Tensor\), not \(int\)"),
        (graph(node("prim::If", "w", [block(), block()])), r"its condition must be \(bool\)"),
        (graph(node("prim::Loop", "zero yes")), "must have 1 blocks, not 0"),
        (graph(node("prim::Loop", "zero yes", [7])), "7 is not in block_registry"),
        (graph(node("prim::TupleIndex", "pair w", y="str")), "its index must be one int"),
        (graph(constant("x", "int", "one")), "'one' is not of the type int"),
        (graph(constant("x", "int", 2**63)), "is not of the type int"),
        (graph(constant("x", "int[]", [1, "a"])), "its attribute 'value' must be"),
        (graph(constant("x", "int", print)), "data must be numbers, text"),
        (graph(node("prim::GetAttr", "self", attributes={"name": "l"}, x="float"), lr=1), "'lr'"),
        (graph(node("prim::GetAttr", "w", attributes={"name": "T"}, x="Tensor")), "must be self"),
        (graph(node("prim::SetAttr", "self w", attributes={"name": "t"}), t=0), "not of the type"),
        (graph(*nested(25)), "deeper than the limit of 24"),
        (graph(*[node("prim::Constant")] * 10_000), "limit of 10,000 nodes"),
        (
            graph(node("prim::ListConstruct", "w " * 100_001, x="Tensor[]")),
            "limit of 100,000 inputs",
        ),
        (graph(constant("x", "int" + "[]" * 100)), "at most 200 characters"),
        (graph(x=doubling(60)), r"module_state\['x'\].*limit"),
        (graph(x=torch.zeros(1).expand(2**40)), "limit of 33,554,432 elements"),
    ],
)
def test_a_faulty_graph_is_refused_when_it_is_built(build, graph_dict, message):
    with pytest.raises(GraphIRBuildError, match=message):
        build(graph_dict)


ZEROS = "size none none none none"
GRAD = [
    node("prim::ListConstruct", "loss", ys="Tensor[]"),
    node("prim::ListConstruct", "w", xs="Tensor[]"),
]
FAILING_CALLS = {
    r"Limits.steps": [FOREVER, repeat("forever", repeat("forever", name="j"))],
    r"Limits.elements.*aten::zeros": [
        constant("size", "int[]", [2**40] * 3),
        node("aten::zeros", ZEROS, y="Tensor"),
    ],
    r"Limits.elements.*aten::ones": [
        constant("size", "int[]", [0, 2**40]),
        node("aten::ones", ZEROS, y="Tensor"),
    ],
    r"Limits.elements.*aten::mul": carrying(
        "Tensor",
        "w",
        node("aten::flatten", "x", row="Tensor"),
        constant("end", "int", 1),
        node("aten::unsqueeze", "row end", column="Tensor"),
        node("aten::mul", "row column", y="Tensor"),
    ),
    r"Limits.elements.*aten::add": carrying("str", "name", node("aten::add", "x x", y="str")),
    r"Limits.elements.*aten::cat": carrying(
        "Tensor",
        "w",
        node("prim::ListConstruct", "x x", xs="Tensor[]"),
        node("aten::cat", "xs", y="Tensor"),
    ),
    r"32 axes": carrying("Tensor", "w", node("aten::unsqueeze", "x zero", y="Tensor")),
    r"Limits.gradients.*aten::grad": [
        *GRAD,
        FOREVER,
        repeat("forever", node("aten::grad", "ys xs none yes", gs="Tensor?[]")),
    ],
    r"Limits.gradient_graphs.*aten::grad": [
        *GRAD,
        FOREVER,
        repeat("forever", node("aten::grad", "ys xs none yes yes", gs="Tensor?[]")),
    ],
    r"cannot be divided by 0.*aten::remainder": [node("aten::remainder", "zero zero", y="int")],
    r"cannot be divided by 0.*aten::floordiv": [
        node("prim::ListConstruct", empty="int[]"),
        node("aten::len", "empty", length="int"),
        node("aten::floordiv", "length length", y="int"),
        node("aten::__getitem__", "named y", chosen="Tuple[str, Tensor]"),
        node("prim::SetAttr", "self chosen", attributes={"name": "chosen"}),
    ],
    r"dtype must be one of.*aten::to": [
        constant("code", "int", 99),
        node("aten::to", "w code", y="Tensor"),
    ],
    r"input is None.*prim::unchecked_cast": [node("prim::unchecked_cast", "none", y="Tensor")],
    r"first.*prim::RaiseException": [node("prim::RaiseException", "name")],
    r"INVALID_GRAPH_SHAPE.*aten::sub": [
        constant("other", "Tensor", torch.ones(7)),
        node("aten::sub", "w other", y="Tensor"),
    ],
    r"INVALID_GRAPH_SHAPE.*new value of 'first'": [node("aten::_set_item", "moved name loss")],
}


@pytest.mark.parametrize("build", [rules.rebuild, rules.rebuild_and_script])
@pytest.mark.parametrize("message", FAILING_CALLS)
def test_a_call_stops_at_a_limit_or_a_fault(build, message):
    module = build(graph(*FAILING_CALLS[message]), limits=SMALL)
    with pytest.raises(GraphIRBuildError if build is rules.rebuild else torch.jit.Error) as caught:
        dicts.follow(module, 1)
    for part in message.split(".*"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    "failing",
    [
        node("aten::reshape_as", "w loss", y="Tensor"),
        node("aten::item", "w", y="number"),
        node("aten::Bool", "w", y="bool"),
        node("aten::add_", "copy w", y="Tensor"),
        node("aten::size", "w far", y="int"),
    ],
    ids=lambda failing: failing["kind"],
)
def test_torchs_own_complaints_about_shapes_are_marked_too(failing):
    given = [node("aten::zeros_like", "loss", copy="Tensor"), constant("far", "int", 5)]
    with pytest.raises(
        GraphIRBuildError, match=rf"^INVALID_GRAPH_SHAPE at node 8 \({failing['kind']}"
    ):
        dicts.follow(rules.rebuild(graph(*given, failing)), 1)


def test_a_call_that_fails_changes_nothing():
    def get(name, type_repr):
        return node("prim::GetAttr", "self", attributes={"name": name}, **{name: type_repr})

    module = rules.rebuild(
        graph(
            *(get("sums", "Dict[str, Tensor]"), get("total", "Tensor")),
            node("aten::_set_item", "sums name w"),
            node("aten::add_", "total loss", again="Tensor"),
            node("prim::SetAttr", "self zero", attributes={"name": "t"}),
            node("aten::__getitem__", "moved name", y="Tensor"),
            sums={},
            total=torch.ones(1, dtype=torch.float64),
            t=5,
        )
    )
    with pytest.raises(GraphIRBuildError, match=r"node 11 .*there is no key 'first'"):
        dicts.follow(module, 1)
    assert (module.sums, module.total.item(), module.t) == ({}, 1.0, 5)
    assert not module.total.requires_grad


def test_limits_grow_with_the_model():
    tight = rules.Limits(steps=50, steps_per_parameter=60, elements=0, elements_per_weight=30)
    named = [(f"w{at}", torch.ones(50, requires_grad=True)) for at in range(100)]
    loss = sum(weight.sum() for _, weight in named).reshape(1)
    moved = rules.rebuild(dicts.recorded("adam"), limits=tight)(loss, loss, iter(named))
    torch.testing.assert_close(moved["w99"], torch.full([50], 0.95))


def test_wrong_arguments_are_named():
    module, loss = rules.rebuild(dicts.recorded("sgd")), torch.ones(1)
    with pytest.raises(SettingError, match="prev_loss must be a tensor"):
        module(loss, 0.0, [])
    with pytest.raises(SettingError, match="a name and a tensor"):
        module(loss, loss, [loss])
    with pytest.raises(GraphIRBuildError, match=r"aten::grad.*does not require grad"):
        module(loss, loss, [("w", torch.ones(2, requires_grad=True))])
    with pytest.raises(SettingError, match="steps of Limits"):
        rules.Limits(steps=-1)


ODD_VALUES = (None, 0, -1, 3, 2**62, 2**70, 1e300, float("nan"), True, "", "lr", [], [[]], {}, b"x")
TYPES = ("Tensor", "int", "float", "bool", "str", "number", "Tensor?", "Tensor[]", "NoneType")


def slots(data):
    """Every place in nested data, as its container and key."""
    for key, item in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(item, dict | list):
            yield from slots(item)


def mutate_form(data, rng):
    container, key = rng.choice(list(slots(data)))
    if rng.random() < 0.3:
        del container[key]
    else:
        container[key] = copy.deepcopy(rng.choice(ODD_VALUES))


def mutate_meaning(graph_dict, rng):
    """A change that keeps the form, and often the types."""
    nodes = list(dicts.all_nodes(graph_dict["graph_ir"]))
    types = {value["name"]: value["type_repr"] for part in nodes for value in part["outputs"]}
    chosen = rng.choice(nodes)
    match rng.randrange(5):
        case 0 | 1 if chosen["inputs"]:
            at = rng.randrange(len(chosen["inputs"]))
            alike = [name for name in types if types[name] == types.get(chosen["inputs"][at])]
            chosen["inputs"][at] = rng.choice(alike or list(types))
        case 2 if chosen["outputs"]:
            chosen["outputs"][0]["type_repr"] = rng.choice(TYPES)
        case 3:
            scalars = [part for part in nodes if "value" in part.get("attributes", {})]
            rng.choice(scalars)["attributes"]["value"] = rng.choice([0, 1, -1, 2**62, 1e308])
        case _:
            family = rng.choice([rules.KINDS, ("aten::add", "aten::mul", "aten::div", "aten::pow")])
            chosen["kind"] = rng.choice(family)


def outcome(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except GraphIRBuildError:
        return None


@pytest.mark.parametrize("name", dicts.RECORDED)
def test_mutants_are_refused_or_run_alike_by_every_route(name):
    rng, seen = random.Random(name), Counter()
    for _ in range(120):
        mutant = dicts.recorded(name)
        mutate_meaning(mutant, rng)
        if rng.random() < 0.25:
            mutate_form(mutant, rng)
        module = outcome(rules.rebuild, mutant, limits=SMALL)
        path = module and outcome(dicts.follow, module, 3)
        rule = module and outcome(rules.Rule.from_graph_dict, mutant)
        seen["refused" if module is None else "failed" if path is None else "ran"] += 1
        if path is not None and rule is not None and path.abs().max() < 1e6:
            seen["lifted"] += 1
            torch.testing.assert_close(dicts.drive(rule.optimizer, 3), path)
        if path is not None and seen["ran"] % 10 == 0:
            scripted = rules.rebuild_and_script(mutant, limits=SMALL)
            torch.testing.assert_close(dicts.follow(scripted, 3), path, equal_nan=True)
    assert min(seen["refused"], seen["ran"], seen["lifted"]) >= 5


def test_mutant_genomes_are_refused_or_run():
    encoded = dicts.only_genome(rules.genome_from_graph_dict(dicts.recorded("sgd")).to_graph_dict())
    encoded |= {key: encoded[key].tolist() for key in ("node_types", "edge_index")}
    rng, seen = random.Random(0), Counter()
    for _ in range(300):
        mutant = copy.deepcopy(encoded)
        mutate_form(mutant, rng)
        genome = outcome(rules.genome_from_graph_dict, mutant)
        module = genome and outcome(rules.rebuild, genome.to_graph_dict(), limits=SMALL)
        seen[genome is None, module is None] += 1
        if module is not None:
            outcome(dicts.follow, module, 1)
    assert len(seen) == 3
