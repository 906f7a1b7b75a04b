"""A program across lanes gives each member what the plain program gives it."""

import numpy as np
import pytest
from support.programs import random_program

from ranvier import ir
from ranvier.backends import ExecutionMode, compile_program
from ranvier.errors import ProgramError
from ranvier.ir import ANY, Kind, Type
from ranvier.ir.lanes import across_lanes


def check(program, members, varies, mode=ExecutionMode.Python):
    """``members`` holds each one's arguments. Those that do not vary are taken from the first."""
    members = [
        [own if flag else first for own, first, flag in zip(args, members[0], varies, strict=True)]
        for args in members
    ]
    wide = across_lanes(program, varies, len(members))
    columns = zip(zip(*members, strict=True), varies, strict=True)
    found = compile_program(wide.program, mode)(
        *(np.stack(column, -1) if flag else column[0] for column, flag in columns)
    )
    alone = compile_program(program, ExecutionMode.Python)
    for lane, args in enumerate(members):
        for ours, flag, wanted in zip(found, wide.outputs, alone(*args), strict=True):
            np.testing.assert_allclose(ours[..., lane] if flag else ours, wanted, 1e-9, 1e-11)


def check_random(seed, mode):
    program, args = random_program(seed)
    rng = np.random.default_rng(seed)
    members = [[rng.normal(size=x.shape) for x in args] for _ in range(rng.choice([2, 3, 4]))]
    check(program, members, [bool((1 + seed % 7) >> bit & 1) for bit in range(3)], mode)


def test_random_programs():
    for seed in range(80):
        check_random(seed, ExecutionMode.Python)


@pytest.mark.parametrize("seed", range(200, 206))
def test_random_programs_in_native_code(seed):
    check_random(seed, ExecutionMode.LLVMRun)


def test_members_leave_a_loop_at_their_own_trips(mode):
    def halvings(x):
        def trip(carries):
            return carries[0] / 2 > 1, [carries[0] / 2, carries[1] + 1]

        unfinished, last = ir.while_loop(trip, x > 1, [x, ir.constant(0)], limit=6)
        return [unfinished, *last]

    members = [[np.asarray(x)] for x in (0.5, 3.0, 40.0, 1e6)]
    check(ir.trace(halvings, Type()), members, [True], mode)


def test_members_walk_open_data_in_their_own_orders(mode):
    def walk(table, order):
        def step(carries, rows):
            total = 0.5 * carries[0] + ir.gather(table, rows[0]).sum(0)
            return [total], [total]

        last, rows = ir.scan(step, [ir.full(Type((3,)))], [order])
        return [*last, *rows]

    rng = np.random.default_rng(0)
    members = [[rng.normal(size=(5, 3)), rng.integers(-1, 7, (6, 2))] for _ in range(4)]
    program = ir.trace(walk, Type((ANY, 3)), Type((ANY, 2), Kind.INT))
    check(program, members, [False, True], mode)
    with pytest.raises(ProgramError, match="open length"):
        across_lanes(program, [True, True], 4)


def test_only_what_depends_on_a_member_is_widened():
    program = ir.trace(lambda rate, x, count: [x * rate, count + 1], Type(), Type((3,)), Type())
    wide = across_lanes(program, [True, False, False], 4, feeds=[(0, 1), (1, 2)])
    assert wide.inputs == (True, True, False)
    assert [x.shape for x in wide.program.outputs] == [(3, 4), ()]
