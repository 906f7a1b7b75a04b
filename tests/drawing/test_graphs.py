"""Pictures of graphs, read back from what Graphviz lays out."""

import json
from xml.etree import ElementTree

import graphviz
import pytest
from support.stored import controlled, custom, layer, link, models, nested, plain

import ranvier as rv
from ranvier.drawing.network import FIXED, LEARNING, MODULATION


class Layout:
    """Nodes and clusters by the first line of their text, and edges by their ends."""

    def __init__(self, picture):
        found = json.loads(picture.rendered("json"))
        lines = {item["_gvid"]: self.lines(item) for item in found["objects"]}
        self.nodes, self.clusters = {}, {}
        for item in found["objects"]:
            name, *rest = lines[item["_gvid"]]
            if item["name"].startswith("cluster"):
                self.clusters[name] = {lines[node][0] for node in item["nodes"]}
            else:
                self.nodes[name] = rest
        self.edges = {
            (lines[edge["tail"]][0], lines[edge["head"]][0]): {**edge, "text": self.lines(edge)}
            for edge in found.get("edges", ())
        }

    @staticmethod
    def lines(item):
        return [op["text"].strip() for op in item.get("_ldraw_", ()) if op["op"] == "T"]


def test_nesting_roles_and_widths():
    layout = Layout(nested().show_graph())
    assert layout.clusters == {"inner": {"loop", "slow", "gate"}, "core": {"loop", "slow"}}
    assert layout.nodes == {
        "in": ["Linear (3)", "INPUT"],
        "loop": ["Tanh (3)"],
        "slow": ["integrator → Logistic (4)"],
        "gate": ["Logistic (4)"],
        "bias": ["Linear (1)", "BIAS"],
        "out": ["Logistic (2)", "OUTPUT"],
    }
    assert len(layout.edges) == 7
    learned, back = layout.edges["in", "loop"], layout.edges["out", "in"]
    assert (learned["color"], learned["text"]) == (LEARNING, ["w", "3 \N{MULTIPLICATION SIGN} 3"])
    assert (back["color"], back["style"]) == (FIXED, "dashed")


def test_the_flattened_graph_has_the_same_edges_and_no_clusters():
    flat = Layout(nested().show_graph(show_pytorch=True))
    assert not flat.clusters
    assert len(flat.edges) == 7
    assert ("inner/core/slow", "inner/gate") in flat.edges


def test_nested_compositions_can_be_closed():
    closed = Layout(nested().show_graph(show_nested=False))
    assert closed.nodes["inner"] == ["3 mechanisms"]
    assert closed.edges.keys() == {
        ("in", "inner"),
        ("inner", "out"),
        ("bias", "out"),
        ("out", "in"),
    }
    assert Layout(nested().show_graph(show_nested=1)).clusters == {"inner": {"core", "gate"}}


def test_control_is_drawn_with_the_parameter_that_it_modulates():
    layout = Layout(controlled().show_graph())
    signals = {ends: e["text"] for ends, e in layout.edges.items() if e["color"] == MODULATION}
    assert signals == {
        ("attention", "out"): ["gain"],
        ("attention", "memory"): ["gain (override)"],
        ("boss", "attention"): ["bias (additive)"],
    }
    assert layout.nodes["boss"][-1] == "CONTROLLER"
    assert layout.nodes["merge"] == ["Concatenate (3 + 1 → 4)"]
    assert "rule: oja" in layout.edges["in", "memory"]["text"]
    assert "boss" not in Layout(controlled().show_graph(show_controller=False)).nodes


def test_many_parallel_projections_share_an_edge():
    layout = Layout(models().show_graph(show_dimensions=False))
    count, *rows = layout.edges["INPUT", "HIDDEN LAYER"]["text"]
    assert (count, len(rows)) == ("3 projections", 3)
    assert rows[0] == "INPUT TO RESET WEIGHTS, to reset"
    assert layout.nodes["RETRIEVE"] == ["MemoryRetrieval"]


def test_options_add_and_remove_detail():
    net = plain()
    full = Layout(net.show_graph(show_all=True, active_items=net.projections["first"]))
    assert {("out", "Loss.MSE"), ("TARGET for out", "Loss.MSE")} < full.edges.keys()
    assert full.nodes["hidden"] == [
        "TransferMechanism",
        "Tanh[gain=1.5] → Dropout[p=0.2] (5)",
        "in: InputPort-0 (5)",
        "out: RESULT (5)",
    ]
    assert full.edges["hidden", "out"]["text"][0] == net.projections[1].name
    assert full.edges["in", "hidden"]["penwidth"] == "4"
    assert net.nodes.names == ["in", "hidden", "out"]
    bare = Layout(net.show_graph(show_dimensions=False, show_projection_labels=False))
    assert (bare.nodes["in"], bare.edges["in", "hidden"]["text"]) == (["Linear", "INPUT"], [])


def test_a_restored_network_is_drawn_as_the_original(tmp_path):
    for net in (custom(), controlled()):
        twin = rv.restore(net.checkpoint(tmp_path / "c"))
        assert twin.show_graph(show_all=True).source == net.show_graph(show_all=True).source


@pytest.mark.parametrize(
    ("name", "drawn"),
    [
        *[(name, name) for name in ("<b>bold</b>", 'a" ]; x -> y [label="', "\\N \\G \\l end\\")],
        *[(name, name) for name in ("&amp; &#65;", "a:b|{c}", "node", r"back\"quote", "né 神经")],
        ("two\nlines\x00\ud800", r"two\nlines\x00\ud800"),
        ("x" * 100_000, "x" * 399 + "…"),
    ],
    ids=range(10),
)
def test_any_name_is_plain_text(name, drawn):
    inner = rv.Composition([layer(name, 1), link(name=name), layer("b", 1)], name=name)
    svg = rv.Composition([inner], name=name).show_graph().rendered("svg")
    root = ElementTree.fromstring(svg)
    texts = [item.text.strip() for item in root.iter("{http://www.w3.org/2000/svg}text")]
    assert texts.count(drawn) == 4
    assert svg.count(b'class="node"') == 2


def test_notebooks_show_it_inline_and_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture = plain().show_graph()
    assert isinstance(picture, graphviz.Digraph)
    assert ">hidden<" in picture._repr_mimebundle_(include=None)["image/svg+xml"]
    assert plain().show_graph(output_fmt="source") == picture.source
    assert rv.Composition(name="empty").show_graph().rendered("svg").count(b">empty<") == 1
    assert not list(tmp_path.iterdir())


def test_files_take_their_format_from_the_suffix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = plain(name="a/b")
    net.show_graph(path="mon réseau.PNG")
    net.show_graph(output_fmt="pdf")
    assert (tmp_path / "mon réseau.PNG").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "a_b.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "graph"}, "needs a suffix"),
        ({"path": "graph.docx"}, "format of a picture"),
        ({"path": "graph.svg", "output_fmt": "pdf"}, "conflicts"),
        ({"direction": "up"}, "direction must be one of"),
        ({"show_nested": -1}, "show_nested"),
        ({"show_learnig": True}, "Did you mean 'show_learning'"),
        ({"active_items": layer("away", 1)}, "'away', which is no node"),
    ],
)
def test_bad_options_are_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rv.RanvierError, match=message):
        plain().show_graph(**options)
    assert not list(tmp_path.iterdir())


def test_without_dot_the_error_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(rv.MissingDependencyError, match="apt install graphviz"):
        plain().show_graph(path=tmp_path / "graph.svg")
    plain().show_graph(path=tmp_path / "graph.gv")
    assert (tmp_path / "graph.gv").read_text("utf-8").startswith("digraph")


def test_a_transformation_has_a_line_for_each_function():
    chain = rv.MappingProjection(transformation=[rv.Tanh(), rv.ReLU()])
    net = rv.Composition([rv.TransferMechanism(name="a"), chain, rv.TransferMechanism(name="b")])
    assert Layout(net.show_graph()).edges["a", "b"]["text"][1:] == ["Tanh", "→ ReLU"]
