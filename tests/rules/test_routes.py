"""Every route from a graph dict gives the optimizer that TorchScript itself runs."""

import copy
import functools
import io
import json
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from support import graph_dicts as dicts
from support import optimizer_modules as modules

from ranvier import rules
from ranvier.errors import GraphIRBuildError, SettingError

every_module = pytest.mark.parametrize("kind", [*modules.LIFTABLE, *modules.UNLIFTABLE])


@functools.cache
def exported(kind):
    """The graph dict of a module, and the path that TorchScript takes with it."""
    with dicts.quiet_jit() as jit:
        scripted = jit.script(kind())
    text = json.dumps(rules.to_graph_dict(scripted))
    return json.loads(text), dicts.follow(scripted)


def assert_same(found, wanted, tolerance=1e-12):
    torch.testing.assert_close(found, wanted, rtol=tolerance, atol=tolerance)


def saved(module):
    buffer = io.BytesIO()
    with dicts.quiet_jit() as jit:
        jit.save(module, buffer)
    return buffer.getvalue()


@every_module
def test_an_export_runs_as_the_module_does(kind):
    graph_dict, path = exported(kind)
    assert not torch.equal(path[0], path[-1])
    assert_same(dicts.follow(rules.rebuild(graph_dict)), path)


@every_module
def test_a_scripted_rebuild_saves_loads_and_exports_the_same_graph(kind):
    graph_dict, path = exported(kind)
    loaded = rules.rebuild({"serialized_module": saved(rules.rebuild_and_script(graph_dict))})
    assert json.loads(json.dumps(rules.to_graph_dict(loaded))) == graph_dict
    assert_same(dicts.follow(loaded), path)


@every_module
def test_a_genome_loses_nothing(kind):
    graph_dict, path = exported(kind)
    genome = dicts.only_genome(rules.genome_from_graph_dict(graph_dict).to_graph_dict())
    back = rules.genome_from_graph_dict(genome).to_graph_dict()
    assert {key: back[key] for key in graph_dict} == graph_dict
    assert_same(dicts.follow(rules.rebuild(genome)), path)


@pytest.mark.parametrize("kind", modules.LIFTABLE)
def test_a_lifted_rule_takes_the_same_path(kind):
    graph_dict, path = exported(kind)
    rule = rules.Rule.from_graph_dict(graph_dict)
    assert rule.name == kind.__name__
    assert_same(dicts.drive(rule.optimizer), path, 1e-10)


@pytest.mark.parametrize(("kind", "reason"), modules.UNLIFTABLE.items())
def test_what_cannot_be_lifted_is_named(kind, reason):
    with pytest.raises(GraphIRBuildError, match=f"{kind.__name__} cannot be lifted.*{reason}"):
        rules.Rule.from_graph_dict(exported(kind)[0])


def test_a_lifted_rule_is_as_lean_as_one_written_by_hand():
    def by_hand(param, grad, learning_rate, trace):
        trace = trace * state["keep"] + grad
        return {"param": param - trace * learning_rate, "trace": trace}

    graph_dict = dicts.recorded("momentum")
    state = graph_dict["module_state"]
    lifted = rules.Rule.from_graph_dict(graph_dict, name="heavy ball")
    assert lifted == rules.Rule(by_hand, ["trace"], learning_rate=state["lr"])
    assert lifted.name == "heavy ball"
    assert rules.Rule.from_graph_dict(dicts.recorded("adam")).state == ("avg", "power")


def test_state_from_mid_training_is_not_lifted():
    module = rules.rebuild(dicts.recorded("momentum"))
    dicts.follow(module, 2)
    with pytest.raises(GraphIRBuildError, match="treats parameters by their names"):
        rules.Rule.from_graph_dict(rules.to_graph_dict(module))


def test_the_test_modules_use_every_kind_in_the_census():
    prim = (
        "GetAttr Constant ListConstruct If Loop TupleUnpack unchecked_cast DictConstruct min "
        "SetAttr device dtype TupleIndex"
    )
    aten = (
        "__getitem__ _set_item len grad __is__ __isnot__ append __not__ __contains__ detach Bool "
        "clone item to mul sub add div sqrt pow clamp sign abs neg remainder maximum reciprocal gt "
        "where lt ne eq isfinite mean sum all linalg_norm zeros_like size tensor zeros full_like "
        "dim index unsqueeze reshape_as ones_like randint index_put_"
    )
    census = {f"prim::{n}" for n in prim.split()} | {f"aten::{n}" for n in aten.split()}
    kinds = (*modules.LIFTABLE, *modules.UNLIFTABLE, modules.Curved)
    graphs = [exported(kind)[0] for kind in kinds]
    graphs += map(dicts.recorded, dicts.RECORDED)
    used = {node["kind"] for graph in graphs for node in dicts.all_nodes(graph["graph_ir"])}
    assert census - used == set()
    assert "aten::le" in rules.KINDS


@pytest.mark.parametrize("name", dicts.RECORDED)
def test_a_saved_module_exports_what_was_recorded(name):
    loaded = rules.rebuild({"serialized_module": (dicts.FOLDER / f"{name}.pt").read_bytes()})
    assert rules.to_graph_dict(loaded) == dicts.recorded(name)


def test_the_first_route_that_applies_wins():
    paths = {n: dicts.follow(rules.rebuild(dicts.recorded(n)), 2) for n in ("sgd", "lion", "adam")}
    graph_dict = dicts.only_genome(
        rules.genome_from_graph_dict(dicts.recorded("sgd")).to_graph_dict()
    )
    assert_same(dicts.follow(rules.rebuild(graph_dict | {"graph_ir": None}), 2), paths["sgd"])
    graph_dict |= dicts.recorded("lion")
    assert_same(dicts.follow(rules.rebuild(graph_dict), 2), paths["lion"])
    graph_dict["serialized_module"] = (dicts.FOLDER / "adam.pt").read_bytes()
    assert_same(dicts.follow(rules.rebuild(graph_dict), 2), paths["adam"])


@pytest.mark.parametrize("build", [rules.rebuild, rules.rebuild_and_script])
@pytest.mark.parametrize("route", ["bytes", "graph_ir", "genome"])
def test_each_route_describes_its_genome(build, route):
    encoded = rules.genome_from_graph_dict(dicts.recorded("lion")).to_graph_dict()
    keys = encoded["node_key_order"]
    edges = [(keys[a], keys[b]) for a, b in encoded["edge_index"].T.tolist()]
    module = build(
        {
            "bytes": {"serialized_module": (dicts.FOLDER / "lion.pt").read_bytes()},
            "graph_ir": dicts.recorded("lion"),
            "genome": dicts.only_genome(encoded),
        }[route]
    )
    assert module.edges == edges
    assert module.edge_parameter_count == len(set(edges))
    assert (module.input_keys, module.output_keys) == ([-1, -2, -3], [0])
    assert module.node_types == [gene["node_type"] for gene in encoded["node_attributes"]]
    assert module.original_module_type == "__torch__.rules.Lion"


def test_config_key_and_genome_are_used():
    config = SimpleNamespace(
        genome_config=SimpleNamespace(input_keys=[-4, -5, -6], output_keys=[9])
    )
    genome = rules.genome_from_graph_dict(dicts.recorded("sgd"), config.genome_config, key=3)
    assert (genome.key, sorted(genome.inputs)) == (3, [-6, -5, -4])
    assert genome.nodes[9].node_type == "prim::Return"
    module = rules.rebuild_and_script({}, config, 5, genome)
    assert (module.input_keys, module.output_keys, module.genome_key) == ([-4, -5, -6], [9], 5)
    assert_same(dicts.follow(module, 2), dicts.follow(rules.rebuild(dicts.recorded("sgd")), 2))
    with pytest.raises(SettingError, match="three input_keys"):
        rules.rebuild_and_script(dicts.recorded("sgd"), SimpleNamespace(input_keys=[-1]))


@pytest.mark.parametrize("build", [rules.rebuild, rules.rebuild_and_script])
def test_rebuilds_share_nothing_with_each_other_or_their_dict(build):
    graph_dict = dicts.recorded("adam")
    first, other, second = build(graph_dict), build(dicts.recorded("lion")), build(graph_dict)
    path = dicts.follow(first, 3)
    assert not torch.allclose(dicts.follow(other, 3), path)
    assert (first.t, second.t) == (3, 0)
    assert_same(dicts.follow(second, 3), path)
    assert graph_dict == dicts.recorded("adam")
    first.t, first.avg, first.power = 0, {}, {}
    assert_same(dicts.follow(first, 3), path)


def test_a_module_copies_pickles_and_exports_its_present_state():
    module = rules.rebuild(dicts.recorded("adam"))
    dicts.follow(module, 3)
    restored = rules.rebuild(dicts.recorded("adam"))
    restored.load_state_dict(module.state_dict())
    twins = [copy.deepcopy(module), pickle.loads(pickle.dumps(module)), restored]
    twins += [
        build(rules.to_graph_dict(module)) for build in (rules.rebuild, rules.rebuild_and_script)
    ]
    path = dicts.follow(module, 3)
    for twin in twins:
        assert_same(dicts.follow(twin, 3), path)
    with pytest.raises(
        GraphIRBuildError, match=r"module_state\['t'\]: 'soon' is not of the type int"
    ):
        module.t = "soon"


def test_a_call_whose_body_is_missing_is_refused_unless_the_module_is_there():
    function = dicts.node("prim::Constant", attributes={"name": "norm"}, f="__torch__.torch.norm")
    calling = dicts.graph(function, dicts.node("prim::CallFunction", "f w", y="Tensor"))
    method = dicts.node("prim::CallMethod", "self w", attributes={"name": "_rms"}, y="Tensor")
    for graph_dict, callee in ((calling, "norm"), (dicts.graph(method), "_rms")):
        with pytest.raises(
            GraphIRBuildError, match=f"calls '{callee}', whose body was not exported"
        ):
            rules.rebuild(graph_dict)
    whole = calling | {"serialized_module": (dicts.FOLDER / "sgd.pt").read_bytes()}
    assert rules.Rule.from_graph_dict(whole) == rules.Rule.from_graph_dict(dicts.recorded("sgd"))


@pytest.mark.parametrize(
    ("graph_dict", "message"),
    [
        ({}, "needs serialized_module, graph_ir or node_types"),
        ("adam.graph.json", "a graph dict must be a dict"),
        ({"serialized_module": b"not a module"}, "serialized_module cannot be loaded"),
        ({"serialized_module": "adam.pt"}, "the bytes that torch.jit.save wrote"),
    ],
)
def test_a_dict_with_no_route_is_refused(graph_dict, message):
    for route in (rules.rebuild, rules.genome_from_graph_dict, rules.Rule.from_graph_dict):
        with pytest.raises(GraphIRBuildError, match=message):
            route(graph_dict)


def test_only_the_adapter_needs_torchscript(monkeypatch):
    for name in ("script", "load", "save", "trace"):
        monkeypatch.delattr(torch.jit, name)
    genome = dicts.only_genome(rules.genome_from_graph_dict(dicts.recorded("adam")).to_graph_dict())
    path = dicts.follow(rules.rebuild(genome))
    assert_same(dicts.drive(rules.Rule.from_graph_dict(genome).optimizer), path)


def test_rules_are_made_and_saved_without_torch(tmp_path):
    code = (
        "import sys; from ranvier import rules; rules.lamb().save(sys.argv[1]);"
        "print(rules.Rule.load(sys.argv[1]).name, {'torch', 'graphviz'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, tmp_path / "rule.json"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "lamb set()\n"
