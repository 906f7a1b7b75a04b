"""Programs as data."""

import copy
import json
import pickle

import numpy as np
import pytest
from support.damage import mutated
from support.programs import random_program

from ranvier import ir
from ranvier.errors import ProgramError
from ranvier.ir import Kind, Type, serialize


def through_json(program):
    return json.loads(json.dumps(serialize.to_data(program), allow_nan=False))


def test_random_programs_come_back_as_the_same_object():
    programs = [random_program(seed)[0] for seed in range(40)]
    assert any(node.bodies for program in programs for node in program.nodes)
    for program in programs:
        assert serialize.from_data(through_json(program)) is program


def test_constants_keep_every_bit():
    floats = np.array([np.nan, -np.inf, -0.0, 5e-324])
    program = ir.trace(lambda: [floats, np.array([2**63 - 1]), np.array([True, False])])
    assert serialize.from_data(through_json(program)) is program


def test_a_long_program_pickles_and_copies():
    def long(x):
        for _ in range(3000):
            x = np.tanh(x)
        return x

    program = ir.trace(long, Type((2,)))
    assert pickle.loads(pickle.dumps(program)) is program
    assert copy.deepcopy(program) is program


def test_torch_code_is_refused():
    program = ir.trace(lambda x: ir.foreign(abs, [x], [x.type]), Type((2,)))
    with pytest.raises(ProgramError, match="torch code"):
        serialize.to_data(program)


def one(*nodes, shape=(2,)):
    program = {"inputs": [[list(shape), "float"]], "nodes": list(nodes), "outputs": [len(nodes)]}
    return {"version": 1, "programs": [program]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "not a program"),
        ({**one(), "version": 2}, "format version 2"),
        (one(["exp", [1], None, []]), "does not come before"),
        (one(["exp", [-1], None, []]), "does not come before"),
        (one(["eval", [0], None, []]), "'eval' is not a valid Op"),
        (one(["foreign", [0], None, []]), "cannot be foreign"),
        (one(["reshape", [0], [3], []]), "does not fill the shape"),
        (one(["slice", [0], [0, 0.5, 2], []]), "not a 64-bit integer"),
        (one(["broadcast", [0], [2**40, 2], []]), "elements in one tensor"),
        (one(shape=[1] * 17), "axes in one tensor"),
        (one(*[["exp", [0], None, []]] * 100_000), "100001 nodes"),
    ],
)
def test_what_is_no_program_is_refused(data, message):
    with pytest.raises(ProgramError, match=message):
        serialize.from_data(data)


def test_bodies_count_wherever_they_are_used():
    inputs = [[[], str(Kind.BOOL)]]
    programs = [{"inputs": inputs, "nodes": [], "outputs": [0]}]
    for body in range(16):
        nodes = [["cond", [0, 0], None, [body, body]], ["result", [1], 0, []]]
        programs.append({"inputs": inputs, "nodes": nodes, "outputs": [2]})
    assert len(serialize.from_data({"version": 1, "programs": programs[:5]}).nodes) == 3
    with pytest.raises(ProgramError, match="nodes; the limit"):
        serialize.from_data({"version": 1, "programs": programs})


def test_mutated_data_is_a_valid_program_or_a_clear_error():
    rng, refused = np.random.default_rng(0), 0
    for seed in range(10):
        data = through_json(random_program(seed, size=6)[0])
        for _ in range(40):
            try:
                program = serialize.from_data(mutated(data, rng))
            except ProgramError:
                refused += 1
            else:
                assert serialize.from_data(through_json(program)) is program
    assert refused > 300
