"""Bred rules are valid, and the machine and the IR both do what a naive evaluator does."""

import functools
import random

import numpy as np
import pytest
from support.formulas import naive, program_of, signals, through_ir

from ranvier import ir, rules, search
from ranvier.backends import ExecutionMode, compile_program
from ranvier.errors import SettingError
from ranvier.search import machine
from ranvier.search.behaviour import fingerprint
from ranvier.search.bytecode import FIRST_STATE, OPCODES, Capacity, assemble
from ranvier.updates.catalogue import CATALOGUE
from ranvier.updates.local import LOCAL_RULES
from ranvier.updates.operations import ELEMENTWISE, REDUCTIONS

SHAPE = (5, 11)


@functools.cache
def compiled(names, capacity, mode):
    def update(instructions, scalars, tensors, *nodes):
        return machine.update(instructions, scalars, tensors, dict(zip(names, nodes, strict=True)))

    types = [
        machine.INSTRUCTIONS,
        ir.Type((capacity.scalars,)),
        ir.Type((capacity.tensors, *SHAPE)),
    ]
    types += [ir.Type(signals(SHAPE)[name].shape) for name in names]
    return compile_program(ir.trace(update, *types), mode)


def on_machine(rule, known, mode=ExecutionMode.LLVMRun):
    names = ("pre", "post", "reward") if rule.is_local else ("grad", "loss", "prev_loss")
    names += ("param", "step", "learning_rate")
    instructions, scalars, capacity = assemble(rule.formula)
    # Whatever an earlier update left in the other registers must not matter.
    tensors = np.full((capacity.tensors, *SHAPE), np.nan)
    tensors[0] = 0
    for register, name in enumerate(rule.state, FIRST_STATE):
        tensors[register] = known[name]
    run = compiled(names, capacity, mode)
    param, tensors = run(instructions, scalars, tensors, *map(known.get, names))
    return {"param": param} | dict(zip(rule.state, tensors[FIRST_STATE:], strict=False))


def check(rule, evaluator, seed=0):
    known = signals(SHAPE, rule.state, seed)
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


@pytest.mark.parametrize(("makers", "count"), [(CATALOGUE, 1000), (LOCAL_RULES, 250)])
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
    assert len(used) == len(OPCODES)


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
