"""Saving, loading and drawing a rule."""

import json
import pickle
import shutil
from xml.etree import ElementTree

import pytest

from ranvier import rules
from ranvier.errors import FileError
from ranvier.updates.catalogue import CATALOGUE

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz's program")


@pytest.mark.parametrize("name", [*CATALOGUE, "oja", "kohonen"])
def test_a_saved_rule_loads_as_itself(name, tmp_path):
    rule = getattr(rules, name)().replace(name=f'{name} "é"\n')
    rule.save(tmp_path / "rule.json")
    loaded = rules.Rule.load(str(tmp_path / "rule.json"))
    assert (loaded, loaded.name, type(loaded)) == (rule, rule.name, rules.Rule)
    assert json.loads((tmp_path / "rule.json").read_text("utf-8")) == rule.to_dict()
    assert type(pickle.loads(pickle.dumps(rule))) is rules.Rule


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again_loads(encoding, tmp_path):
    path = tmp_path / "rule.json"
    rules.lion().save(path)
    path.write_bytes(path.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    assert rules.Rule.load(path) == rules.lion()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-20], "is not JSON"),
        (lambda text: "", "it is empty"),
        (lambda text: "[" * 100_000, "is not JSON"),
        (lambda text: "[]", 'has no "format"'),
        (lambda text: text + " " * 2**22, "over the limit of 4,194,304 bytes"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "upgrade ranvier"),
        (lambda text: text.replace('"name"', '"name": "a", "name"'), "the key 'name' twice"),
        (lambda text: text.replace("multiply", "system"), "the rule is damaged"),
    ],
)
def test_a_damaged_file_is_named(damage, message, tmp_path):
    path = tmp_path / "rule.json"
    rules.sgd().save(path)
    path.write_text(damage(path.read_text("utf-8")), "utf-8")
    with pytest.raises(FileError, match=f"rule.json' cannot be read as a rule: .*{message}"):
        rules.Rule.load(path)


def test_paths_that_cannot_work(tmp_path):
    with pytest.raises(FileError, match="No such file"):
        rules.Rule.load(tmp_path / "absent.json")
    with pytest.raises(FileError, match="cannot be written"):
        rules.sgd().save(tmp_path / "absent" / "rule.json")
    with pytest.raises(FileError, match="needs a suffix"):
        rules.sgd().draw(tmp_path / "picture")
    assert not list(tmp_path.iterdir())


@needs_dot
def test_a_picture_has_each_operation_with_its_operands_in_order(tmp_path):
    def halving(param, grad, m):
        return {"param": param - m / 2, "m": 0.25 * m + grad}

    name = '<b>"a" & \\N</b>'
    picture = rules.Rule(halving, ["m"], name=name).draw(tmp_path / "rule.svg")
    drawn = ElementTree.parse(tmp_path / "rule.svg").findall(".//{*}text")
    operations = ["0.25 * x", "+", "x / 2", "a - b"]
    wanted = [name, "param", "grad", "m", *operations, "a", "b", "param'", "m'"]
    assert sorted(text.text.strip() for text in drawn) == sorted(wanted)
    assert picture.source.count("->") == 8
