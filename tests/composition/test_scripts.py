"""Scripts give what they give on PsyNeuLink, in every mode."""

import json

import pytest
from conformance.run import OneMode
from support.scripts import RECORDED, SCRIPTS, plain

import ranvier as rv

WANTED = json.loads(RECORDED.read_text("utf-8"))


def roughly(value):
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    if isinstance(value, list):
        return [roughly(item) for item in value]
    return pytest.approx(value, rel=1e-9, abs=1e-9) if isinstance(value, float) else value


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_gives_what_psyneulink_gives(name, mode):
    assert plain(SCRIPTS[name](OneMode(rv, mode.name))) == roughly(WANTED[name])
