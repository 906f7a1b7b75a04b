"""Each signature of each kind means in the interpreter what it means in TorchScript."""

import itertools
import re

import pytest
import torch
from support import graph_dicts as dicts
from support.graph_dicts import block, constant, graph, node

from ranvier import rules
from ranvier.errors import GraphIRBuildError
from ranvier.rules.graphs.kinds import OVERLOADS, REQUIRED
from ranvier.rules.graphs.types import parse_type

MATRIX = torch.tensor([[0.3, 1.7], [2.5, 0.1]], dtype=torch.float64)
SAMPLES = {
    "Tensor": [MATRIX, MATRIX.T + 0.25, MATRIX * 3],
    "int": [-7, 2],
    "float": [0.1, -2.5],
    "bool": [True, False],
    "str": ["a{}b", "c"],
    "Device": ["cpu"],
    "NoneType": [None],
    "List[int]": [[2, 2]],
    "List[float]": [[0.1, -3.0]],
    "List[bool]": [[True]],
    "List[str]": [["c"]],
    "List[Tensor]": [[MATRIX, MATRIX]],
    "Dict[str, int]": [{"c": 4}],
}
BY_NAME = {
    "dim": 1,
    "dtype": 6,
    "low": -3,
    "high": 9,
    "index": -1,
    "condition": MATRIX > 1,
    "mask": MATRIX > 1,
}
BY_NAME |= {"indices": [MATRIX > 1], "values": torch.tensor(5.0, dtype=torch.float64), "ord": 1}
ON_FLAGS = ("__and__", "__or__", "bitwise_not")
ON_ONE_ELEMENT = ("item", "Bool", "Float", "Int", "FloatImplicit", "IntImplicit", "ScalarImplicit")


def choices(argument):
    """The types to try for an argument."""
    found = []
    for of in argument.types:
        text = str(of.items[0] if of.name == "Optional" else of)
        text = {"T": "int", "K": "str", "List[T]": "List[int]"}.get(text, text)
        found += {"number": ["int", "float"], "Dict[K, T]": ["Dict[str, int]"]}.get(text, [text])
    return [text for text in found if text in SAMPLES]


def sample(name, argument, text, position):
    if name == "fill_" and argument.name == "y" and text == "Tensor":
        return torch.tensor(2.0)
    if argument.name == "key":
        return 1 if text == "int" else "c"
    if argument.name in BY_NAME and not (text == "List[int]" or argument.name == "ord"):
        return BY_NAME[argument.name]
    if argument.name in ("dim", "ord"):
        return {"List[int]": [1], "str": "fro", "int": 1, "float": 2.0}[text]
    value = SAMPLES[text][position % len(SAMPLES[text])]
    if name == "dot":
        return value[0]
    if text == "Tensor" and (name in ON_ONE_ELEMENT or argument.name == "value"):
        return torch.tensor(2.0)
    return value > 1 if text == "Tensor" and name in ON_FLAGS else value


def calls():
    """Each signature with each mix of types: its kind, its arguments and the type it gives."""
    for kind, overloads in OVERLOADS.items():
        name = kind.partition("::")[2]
        for overload in overloads if name != "grad" else ():
            needed = [a for a in overload.arguments if a.default is REQUIRED]
            if name.startswith("clamp") or name in ("tensor", "sum"):
                needed = overload.arguments[:2]
            mixes = [*itertools.product(*map(choices, needed))]
            for texts in mixes if name != "format" else mixes[: len(needed) - 1]:
                if texts[1:] == ("NoneType",) and name.startswith("clamp"):
                    continue
                values = map(sample, itertools.repeat(name), needed, texts, itertools.count())
                gives = str(overload.result).replace("number", "float")
                widest = "float" if "float" in str(texts) else "int"
                for variable, text in (("N", widest), ("K", "str"), ("T", "int")):
                    gives = re.sub(rf"\b{variable}\b", text, gives)
                yield kind, list(zip(texts, values, strict=True)), overload.result and gives


def test_every_signature_agrees_with_torchscript():
    nodes, state = [], {}
    for number, (kind, arguments, gives) in enumerate(calls()):
        names = [f"a{number}_{at}" for at in range(len(arguments))]
        for name, (text, value) in zip(names, arguments, strict=True):
            state[name] = value
            nodes.append(node("prim::GetAttr", "self", attributes={"name": name}, **{name: text}))
        result = f"{kind} {number}"
        nodes.append(node(kind, " ".join(names), **{f"r{number}": gives} if gives else {}))
        if gives:
            nodes.append(node("prim::SetAttr", f"self r{number}", attributes={"name": result}))
    assert {part["kind"] for part in nodes} >= set(OVERLOADS) - {"aten::grad"}
    states = []
    for build in (rules.rebuild, rules.rebuild_and_script):
        module = build(graph(*nodes, **state))
        with torch.jit.optimized_execution(False):
            dicts.follow(module, 1)
        states.append(rules.to_graph_dict(module)["module_state"])
    assert states[0].keys() == states[1].keys()
    for name, found in states[0].items():
        wanted = states[1][name]
        if name.startswith(("aten::isnan", "aten::isinf")) and type(wanted) is int:
            wanted = bool(wanted)  # The TorchScript of torch 2.6 answers with 0 or 1.
        assert type(found) is type(wanted), name
        if isinstance(found, torch.Tensor | float):
            torch.testing.assert_close(found, wanted, rtol=1e-15, atol=0, equal_nan=True, msg=name)
        else:
            assert repr(found) == repr(wanted), name


@pytest.mark.parametrize(
    ("spelling", "same"),
    [
        ("Tensor?", "Optional[Tensor]"),
        ("int[]", "List[int]"),
        ("Tensor?[]?", "Optional[List[Optional[Tensor]]]"),
        ("Dict[str,Tuple[float[],Device?]]", "Dict[str, Tuple[List[float], Optional[Device]]]"),
        (" List[ Tuple[str, number] ]", "List[Tuple[str, number]]"),
        ("Tuple[()]", "Tuple[()]"),
    ],
)
def test_types_have_several_spellings(spelling, same):
    assert str(parse_type(spelling)) == same


@pytest.mark.parametrize(
    "spelling",
    [
        "Any",
        "complex",
        "Union[int, float]",
        "Float(2)",
        "",
        "List",
        "List[int",
        "Dict[str]",
        "T",
        3,
    ],
)
def test_other_types_are_refused(spelling):
    with pytest.raises(GraphIRBuildError, match=r"node 6 \(prim::Constant\): .*type"):
        rules.rebuild(graph(constant("x", spelling, 1)))


@pytest.mark.parametrize("build", [rules.rebuild, rules.rebuild_and_script])
def test_every_form_of_constant(build):
    forms = {
        "flag": ("bool", True, True),
        "bit": ("bool", 0, False),
        "whole": ("float", 2, 2.0),
        "least": ("int", -(2**63), -(2**63)),
        "endless": ("float", float("-inf"), float("-inf")),
        "any": ("number", 0.5, 0.5),
        "text": ("str", "'\"\\\n{0} é # \x00", "'\"\\\n{0} é # \x00"),
        "where": ("Device", "cpu", torch.device("cpu")),
        "nothing": ("Tensor?", None, None),
        "counts": ("int[]", [1, 2], [1, 2]),
        "rates": ("List[float]", [0.5, 1], [0.5, 1.0]),
        "flags": ("bool[]", [True], [True]),
        "words": ("str[]", ["a"], ["a"]),
        "empty": ("int[]", [], []),
        "betas": ("Tuple[float, float]", [0.9, 0.99], (0.9, 0.99)),
        "table": ("Tensor", MATRIX, MATRIX),
        "tables": ("Tensor[]", [MATRIX], [MATRIX]),
    }
    nodes = [constant(name, text, value) for name, (text, value, _) in forms.items()]
    nodes += [node("prim::SetAttr", f"self {name}", attributes={"name": name}) for name in forms]
    encoded = rules.genome_from_graph_dict(graph(*nodes)).to_graph_dict()
    module = build(dicts.only_genome(encoded))
    dicts.follow(module, 1)
    state = rules.to_graph_dict(module)["module_state"]
    assert {n: repr(v) for n, v in state.items()} == {n: repr(f[2]) for n, f in forms.items()}


@pytest.mark.parametrize("build", [rules.rebuild, rules.rebuild_and_script])
def test_loops_carry_values_and_stop_early(build):
    body = block(
        [
            node("aten::add", "a b", next="int"),
            node("aten::lt", "next bound", goes="bool"),
            node("aten::append", "seen i", again="int[]"),
        ],
        {"i": "int", "a": "int", "b": "int"},
        goes="bool",
        b="int",
        next="int",
    )
    module = build(
        graph(
            *(constant(n, "int", v) for n, v in (("one", 1), ("bound", 20), ("most", 2**63 - 1))),
            constant("seen", "int[]", [9]),
            node("prim::Loop", "most yes zero one", [body], before="int", last="int"),
            node("prim::TupleConstruct", "before last seen", all="Tuple[int, int, int[]]"),
            node("prim::SetAttr", "self all", attributes={"name": "forward"}),
        )
    )
    dicts.follow(module, 2)
    assert rules.to_graph_dict(module)["module_state"] == {"forward": (13, 21, [9, *range(7)])}
