"""Bred rules are valid, and the machine and the IR both do what a naive evaluator does."""

import functools
import itertools
import random

import numpy as np
import pytest
from support.formulas import naive, program_of, signals, through_ir

from ranvier import ir, rules, search
from ranvier.backends import ExecutionMode, compile_program
from ranvier.errors import FileError, SettingError
from ranvier.search import machine
from ranvier.search.behaviour import fingerprint
from ranvier.search.bytecode import Capacity, assemble
from ranvier.search.opcodes import FIRST_STATE, SIZES
from ranvier.updates.catalogue import CATALOGUE
from ranvier.updates.local import LOCAL_RULES
from ranvier.updates.operations import ELEMENTWISE, NOISE_KEY, REDUCTIONS
from ranvier.updates.shapes import COLUMNS, FULL, ROWS

SHAPE = (5, 11)
ELEMENT_BY_ELEMENT = {
    name: make
    for name, make in CATALOGUE.items()
    if not make().formula.has_matrices and not make().formula.offset
}


@functools.cache
def compiled(names, capacity, mode):
    tables = [*machine.table_types(capacity, SHAPE).values()]

    def update(instructions, scalars, *nodes):
        known = dict(zip(names, nodes[len(tables) :], strict=True))
        return machine.update(capacity, instructions, scalars, nodes[: len(tables)], known)[1]

    types = [machine.INSTRUCTIONS, ir.Type((capacity.scalars,)), *tables]
    types += [ir.as_node(signals(SHAPE)[name]).type for name in names]
    return compile_program(ir.trace(update, *types), mode)


def on_machine(rule, known, mode=ExecutionMode.LLVMRun):
    names = ("pre", "post", "reward") if rule.is_local else ("grad", "loss", "prev_loss")
    names += ("param", "step", "learning_rate", "progress", "schedule_steps", NOISE_KEY)
    instructions, scalars, capacity, _ = assemble(rule.formula)
    # Whatever an earlier update left in the other registers must not matter.
    types = machine.table_types(capacity, SHAPE)
    tables = {extent: np.full(of.shape, np.nan) for extent, of in types.items()}
    homes, free = (
        {"param": (FULL, 1)},
        {extent: itertools.count(FIRST_STATE[extent]) for extent in tables},
    )
    for table in tables.values():
        table[0] = 0
    for name, extent in sorted(
        rule.formula.shapes.items(), key=lambda x: x[0] != rule.formula.offset
    ):
        homes[name] = extent, next(free[extent])
        tables[extent][homes[name][1]] = known[name]
    run = compiled(names, capacity, mode)
    found = dict(
        zip(
            tables,
            run(instructions, scalars, *tables.values(), *map(known.get, names)),
            strict=True,
        )
    )
    return {name: found[extent][register] for name, (extent, register) in homes.items()}


def check(rule, evaluator, seed=0):
    known = signals(SHAPE, rule.formula.shapes, seed)
    found, wanted = evaluator(rule, known), naive(rule, known)
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], 1e-7, 1e-10, err_msg=str(rule))


def lineage(makers, count, seed):
    """Rules from mutations and crossovers that pile up, with no selection."""
    rng, pool = random.Random(seed), [make() for make in makers]
    for number in range(count):
        parents = rng.choices(pool, k=1 + (number % 4 == 0))
        child = (search.crossover if len(parents) > 1 else search.mutate)(*parents, number)
        pool[rng.randrange(len(pool))] = child if rng.random() < 0.9 else rng.choice([*makers])()
        yield child


@pytest.mark.parametrize(("makers", "count"), [(ELEMENT_BY_ELEMENT, 1000), (LOCAL_RULES, 250)])
def test_bred_rules_verify_and_match_a_naive_evaluator(makers, count):
    structures = set()
    for number, rule in enumerate(lineage(makers.values(), count, seed=0)):
        assert rules.Rule.from_dict(rule.to_dict()) == rule
        assert rule.is_local == (makers is LOCAL_RULES)
        assert rule.formula.without_unused_state() == rule.formula
        structures.add(tuple(term[:2] for term in rule.formula.terms))
        check(rule, on_machine, number)
        if number % 5 == 0:
            check(rule, through_ir, number)
    assert len(structures) > count / 2


def rule_of(terms, **outputs):
    empty = rules.sgd(None).to_dict()
    outputs = outputs or {"param": len(terms) - 1}
    return rules.Rule.from_dict(
        empty | {"terms": terms, "outputs": outputs, "state": [*outputs][1:]}
    )


def test_every_opcode_agrees_with_numpy(mode):
    leaves = [["read", name] for name in ("grad", "param", "row", "column", "loss", "step")]
    cases = [[["size", extent]] for extent in ("down", "across", "full")]
    cases += [[["read", name]] for name in ("noise", "progress", "schedule_steps", "param_ndim")]
    cases.append([["orthogonalize", 0, "full", 3, 1.5, -0.5, 0.1, 1e-7]])
    over_root = [["square", 0], ["sqrt", 6], ["multiply", 4, 7], ["add", 8, 5], ["divide", 1, 9]]
    cases += [[*over_root, ["tanh", 10]], [*over_root, ["multiply", 4, 10], ["subtract", 1, 11]]]
    for op, (_, arity, _) in ELEMENTWISE.items():
        for operands in ((0, 1, 2), (4, 5, 4), (4, 3, 5), (2, 4, 0)):
            cases += [[[op, *operands[:arity]]], [[op, *operands[:arity]], ["subtract", 1, 6]]]
    for op in REDUCTIONS:
        cases += [[[op, x, extent]] for x in (0, 2, 4) for extent in ("down", "across", "full")]
    used = set()
    for terms in cases:
        rule = rule_of(leaves + terms)
        check(rule, functools.partial(on_machine, mode=mode))
        used.update(assemble(rule.formula).instructions[:, 0].tolist())
    assert len(used) == SIZES[0]


def matrix_cases():
    """Each operation on each shape that it takes, as (terms, extent of the last)."""
    leaves = [["read", name] for name in ("grad", "left", "right", "row", "column", "loss")]
    leaves += [["transpose", at] for at in (0, 3, 4)] + [["sin", 1], ["sin", 2]]
    leaves += [["multiply", 9, 3], ["multiply", 10, 4], ["constant", 0]]
    operands = (0, 11, 12, 3, 4, 5, 6, 7, 8)
    extents = ("down", "across", "full", "(1, rows)", "(columns, 1)", "(columns, rows)")
    squares = {1: "(rows, rows)", 2: "(columns, columns)"}
    cases = [
        [[op, *(x, 8 + x, 5)[:arity]]] for op, (_, arity, _) in ELEMENTWISE.items() for x in squares
    ]
    for x in operands:
        cases += [[["transpose", x]]]
        cases += [[[op, x, over]] for op in REDUCTIONS for over in (*extents, *squares.values())]
        for y in operands:
            cases += [[["matmul", x, y, "down"]], [["matmul", x, y, "across"]]]
            cases += [[["multiply", x, y], ["add", 14, x]]]
    for x, square in squares.items():
        cases += [[["orthogonalize", 10 + x, square, 5, 3.4445, -4.775, 2.0315, 1e-7]]]
        for previous, refresh in ((13, 13), (8 + x, 13), (8 + x, 5)):
            cases += [[["eigenbasis", x, previous, refresh, square]]]
            cases += [[["inverse_root", x, previous, refresh, square, n]] for n in (2, 4)]
    cases += [[["orthogonalize", 6, "(columns, rows)", 2, 1.5, -0.5, 0, 1e-7]]]
    return [leaves + case for case in cases]


def test_every_operation_on_every_shape_agrees_with_numpy():
    blank = rules.soap(None).to_dict() | {"state": ["left", "right"]}
    blank["shapes"] = {name: blank["shapes"][name] for name in blank["state"]}
    used, accepted = set(), 0
    for terms in matrix_cases():
        last = len(terms) - 1
        for name, at in itertools.product(("left", "right", "param"), (last, last + 1)):
            outputs = {"param": 0, "left": 1, "right": 2} | {name: at}
            data = blank | {"terms": [*terms, ["transpose", last]], "outputs": outputs}
            try:
                rule = rules.Rule.from_dict(data)
            except FileError:
                continue  # The shapes do not fit.
            check(rule, on_machine)
            used.update(assemble(rule.formula).instructions[:, 0].tolist())
            if (accepted := accepted + 1) % 5 == 0:
                check(rule, through_ir)
    assert used >= set(range(SIZES[0], SIZES[-1]))


def test_only_a_rule_with_squares_gets_tables_of_them():
    assert assemble(rules.muon().formula).capacity == Capacity()
    assert assemble(rules.soap().formula).capacity.tables.keys() == {FULL, ROWS, COLUMNS}


def test_outputs_are_assigned_at_once():
    terms = [["read", "param"], ["read", "a"], ["read", "b"], ["add", 0, 1], ["constant", 2]]
    for param, a, b in np.ndindex(5, 5, 5):
        check(rule_of(terms, param=param, a=a, b=b), on_machine)


def test_branches_of_constants_count_and_dead_terms_do_not():
    terms = [["constant", 2], ["exp", 0], ["sum", 1, "full"], ["read", "grad"], ["add", 2, 3]]
    rule, known = rule_of(terms), signals(SHAPE)
    np.testing.assert_allclose(on_machine(rule, known)["param"], 55 * np.exp(2) + known["grad"])
    cluttered = rule_of([*terms, ["log", 3], ["read", "loss"], ["divide", 5, 6]], param=4)
    assert program_of(cluttered, known) is program_of(rule, known)
    assert assemble(cluttered.formula)[0].tolist() == assemble(rule.formula)[0].tolist()


def test_a_large_rule_gets_a_larger_machine():
    names = [f"m{n}" for n in range(9)]

    def rotate(param, grad, **state):
        old = [grad, *state.values()]
        return {"param": param - sum(old)} | {
            n: np.sin(x) for n, x in zip(names, old, strict=False)
        }

    rule = rules.Rule(rotate, names)
    assert assemble(rule.formula).capacity > Capacity()
    check(rule, functools.partial(on_machine, mode=ExecutionMode.Python))


def test_fingerprints_see_behaviour_and_not_form():
    def print_of(rule):
        return fingerprint(rule, assemble(rule.formula))

    def momentum(param, grad, trace):
        trace = grad / 4 + trace * 0.9
        return {"param": -(trace * 0.04 - param), "trace": trace}

    def late(param, grad, step):
        return {"param": param - np.where(step > 400, 0.02, 0.01) * grad}

    assert print_of(rules.Rule(momentum, ["trace"])) == print_of(rules.sgd(0.01, momentum=0.9))
    different = [make() for make in (*CATALOGUE.values(), *LOCAL_RULES.values())]
    different += [rules.adam(eps=1e-7), rules.adam(0.0011), rules.sgd(0.01), rules.Rule(late)]
    assert len({*map(print_of, different)}) == len(different)


def test_breeding_follows_its_seed_and_refuses_mixed_kinds():
    assert search.mutate(rules.adam(), 3) == search.mutate(rules.adam(), 3) != rules.adam()
    with pytest.raises(SettingError, match="local rule"):
        search.crossover(rules.adam(), rules.oja())
