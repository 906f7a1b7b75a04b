"""Genomes that are edited, those that learning-to-learn wrote, and blocks that are referred to."""

import copy
import hashlib
import json
import zlib

import pytest
import torch
from support import graph_dicts as dicts

from ranvier import rules
from ranvier.errors import GraphIRBuildError


def gene_of(genome, kind):
    return [gene for gene in genome.nodes.values() if gene.node_type == kind][-1]


def first_move(graph_dict):
    return dicts.follow(rules.rebuild(graph_dict), 1)[0] - dicts.flat(dicts.start())


def test_edits_to_kinds_and_constants_take_effect():
    original = dicts.recorded("norm_clip")
    original["serialized_module"] = (dicts.FOLDER / "norm_clip.pt").read_bytes()
    genome = rules.genome_from_graph_dict(original)
    edited = copy.deepcopy(genome)
    subtraction = gene_of(edited, "aten::sub")
    subtraction.node_type = "aten::add"
    alpha = subtraction.dynamic_attributes["__arguments__"][2][0]
    edited.nodes[alpha].dynamic_attributes["value"] = 3
    torch.testing.assert_close(first_move(edited.to_graph_dict()), -3 * first_move(original))
    assert genome.to_graph_dict()["serialized_module"] == original["serialized_module"]


def test_connections_must_match_arguments():
    genome = rules.genome_from_graph_dict(dicts.recorded("sgd"))
    key = gene_of(genome, "aten::sub").key
    edge = next(edge for edge in genome.connections if edge[1] == key)
    genome.connections[edge].enabled = False
    with pytest.raises(
        GraphIRBuildError, match=f"gene {key}: it reads gene {edge[0]}, but no conn"
    ):
        rules.rebuild(genome.to_graph_dict())
    genome.connections[edge].enabled = True
    genome.connections[-2, key] = rules.ConnectionGene((-2, key))
    with pytest.raises(GraphIRBuildError, match=f"from gene -2 to gene {key}, which has no such"):
        rules.rebuild(genome.to_graph_dict())


@pytest.mark.parametrize(
    "respelt", [torch.Tensor.tolist, lambda edges: edges.flatten().tolist(), torch.Tensor.numpy]
)
def test_arrays_come_in_several_forms_and_through_json(respelt):
    encoded = dicts.only_genome(
        rules.genome_from_graph_dict(dicts.recorded("lion")).to_graph_dict()
    )
    encoded["edge_index"] = respelt(encoded["edge_index"])
    encoded["node_key_order"] = dict(enumerate(encoded["node_key_order"]))
    encoded = json.loads(json.dumps(encoded, default=lambda array: array.tolist()))
    assert rules.to_graph_dict(rules.rebuild(encoded)) == dicts.recorded("lion")


def hashed_genome():
    hashes = {"__input_types__": torch.tensor([0.25, 0.5]), "__num_inputs__": 2}
    return {
        "node_types": torch.tensor([0, 7, 3, 11]),
        "edge_index": torch.tensor([[0, 0, 2, 3], [2, 2, 3, 1]]),
        "node_attributes": [
            {"pin_role": "input"},
            {"node_type": "prim::DictConstruct", "pin_role": "output"},
            {"__node_kind__": "aten::mul", **hashes},
            {},
        ],
    }


def test_a_hashed_genome_loads_but_is_not_rebuilt():
    genome = rules.genome_from_graph_dict(hashed_genome())
    assert list(genome.nodes) == [0, 1, 2, 3]
    assert genome.edges == [(0, 2), (2, 3), (3, 1)]

    graph_dict = hashed_genome() | {"node_key_order": [-3, 0, 5, 6]}
    genome = rules.genome_from_graph_dict(graph_dict, key=8)
    kinds = {key: gene.node_type for key, gene in genome.nodes.items()}
    assert kinds == {0: "prim::DictConstruct", 5: "aten::mul", 6: "aten::grad"}
    assert genome.nodes[5].dynamic_attributes["__num_inputs__"] == 2
    back = genome.to_graph_dict()
    assert (back["node_types"].tolist(), back["node_key_order"]) == ([0, 7, 3, 11], [-3, 0, 5, 6])
    assert back["edge_index"].tolist() == [[0, 2, 3], [2, 3, 1]]
    for route in (rules.rebuild, rules.rebuild_and_script, rules.Rule.from_graph_dict):
        for given in (graph_dict, back):
            with pytest.raises(GraphIRBuildError, match=r"no argument order.*only hashes"):
                route(given)


def test_kinds_have_the_numbers_that_learning_to_learn_gives_them():
    genome = rules.genome_from_graph_dict({"node_types": [0, 12, 19, 20, -1]})
    kinds = [gene.node_type for gene in genome.nodes.values()]
    assert kinds == ["aten::add", "prim::Constant", "tensor", "unknown::20", "unknown::-1"]

    written = rules.genome_from_graph_dict(dicts.recorded("sgd")).to_graph_dict()
    kinds = [attributes["node_type"] for attributes in written["node_attributes"]]
    numbers = dict(zip(kinds, written["node_types"].tolist(), strict=True))
    assert (numbers["aten::mul"], numbers["aten::grad"], numbers["prim::Loop"]) == (2, 11, 15)


def test_graph_ir_beside_a_hashed_genome_is_what_runs():
    graph_dict = hashed_genome() | dicts.recorded("sgd")
    assert rules.rebuild(graph_dict).edges == [(0, 2), (2, 3), (3, 1)]
    encoded = dicts.only_genome(rules.genome_from_graph_dict(graph_dict).to_graph_dict())
    assert torch.equal(first_move(encoded), first_move(dicts.recorded("sgd")))


def test_a_genome_needs_only_its_types():
    genome = rules.genome_from_graph_dict({"node_types": [4, 2]})
    assert (list(genome.nodes), genome.connections) == ([0, 1], {})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": [[0], [4]]}, "edge_index must be sources and then targets, from 0 to 3"),
        ({"edge_index": [0, 1, 2]}, "edge_index must be"),
        ({"node_types": [0.5] * 4}, "node_types must be whole numbers"),
        ({"node_attributes": [{}]}, "node_attributes has 1 entries, but node_types has 4"),
        ({"node_key_order": [1, 1, 2, 3]}, "4 different keys"),
    ],
)
def test_malformed_arrays_are_refused(change, message):
    with pytest.raises(GraphIRBuildError, match=message):
        rules.genome_from_graph_dict(hashed_genome() | change)


def compact(block):
    return json.dumps(block, sort_keys=True, separators=(",", ":")).encode()


def identity(block):
    return int.from_bytes(hashlib.sha256(compact(block)).digest()[:8], "big")


def payload(block):
    packed = zlib.compress(compact(block))
    return torch.tensor([len(packed), *packed, 0, 0], dtype=torch.float32)


@pytest.mark.parametrize("form", ["id", "reference", "payload"])
def test_blocks_may_be_held_elsewhere(form):
    graph_dict = dicts.recorded("bold_driver")
    blocks = [b for node in dicts.all_nodes(graph_dict["graph_ir"]) for b in node.get("blocks", ())]
    registry = rules.genome_from_graph_dict(graph_dict).to_graph_dict()["block_registry"]
    assert registry == {identity(block): block for block in blocks}
    for node in graph_dict["graph_ir"]["nodes"]:
        held = list(enumerate(node.pop("blocks", ())))
        if held and form == "id":
            node["blocks"] = [identity(block) for _, block in held]
        elif held and form == "reference":
            node["attributes"] = {f"__block_ref_{at}": identity(block) for at, block in held}
        elif held:
            node["attributes"] = {f"__block_payload_{at}": payload(block) for at, block in held}
    if form != "payload":
        graph_dict["block_registry"] = json.loads(json.dumps(registry))
    assert rules.to_graph_dict(rules.rebuild(graph_dict)) == dicts.recorded("bold_driver")


def test_a_block_that_holds_itself_or_is_damaged_is_refused():
    branch = dicts.node("prim::If", "yes", [1, 1])
    with pytest.raises(GraphIRBuildError, match="deeper than the limit"):
        rules.rebuild(dicts.graph(branch) | {"block_registry": {1: dicts.block([branch])}})
    damaged = dicts.node("prim::If", "yes", attributes={"__block_payload_0": [3.0, 1.0, 2.0, 3.0]})
    with pytest.raises(GraphIRBuildError, match=r"node 6 .*payload of its block is damaged"):
        rules.rebuild(dicts.graph(damaged))


def test_a_graph_at_the_limits_survives_being_a_genome():
    chain = [dicts.node("aten::neg", "w", **{f"v{at}": "Tensor"}) for at in range(94)]
    graph_dict, limits = dicts.graph(*chain), rules.Limits(nodes=100, data=1000)
    encoded = rules.genome_from_graph_dict(graph_dict, limits=limits).to_graph_dict()
    module = rules.rebuild(dicts.only_genome(encoded), limits=limits)
    assert module.node_types.count("aten::neg") == 94
