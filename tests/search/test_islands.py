"""The search on islands: directions, tuned rates, fresh seeds and the funnel."""

import json
import math
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.cluster import local_cluster
from support.tasks import INPUTS, TARGETS, loss_of

import ranvier as rv
from ranvier import rules, search
from ranvier.backends import compile_program
from ranvier.errors import FileError, RanvierError
from ranvier.search import islands, starts, suite
from ranvier.search.breeding import DirectionBreeder
from ranvier.search.directions import direction, rule_along
from ranvier.search.tuning import climb, scan

START, SIZE = [rules.adamw(), rules.soap(), rules.sgd(momentum=0.9)], 16


def network(seed=0, matrix=None, **options):
    """One matrix, so that there is little to compile."""
    ends = (
        rv.TransferMechanism(input_shapes=5),
        rv.TransferMechanism(input_shapes=3, function=rv.Tanh),
    )
    pathway = [ends[0], rv.XavierMatrix() if matrix is None else matrix, ends[1]]
    return rv.AutodiffComposition(pathway, seed=seed, **options)


OPTIONS = {"minibatch_size": 8, "schedule": "cosine", "randomize_minibatches": True}


def task(net=None, steps=12):
    return search.Task(net or network(), INPUTS, TARGETS, steps=steps, **OPTIONS)


def evolve(generations=6, tasks=None, **options):
    options = {"start": START, "population_size": SIZE, "islands": 2, "seed": 1} | options
    return search.evolve(tasks or [task(), task(steps=20)], 3 + generations * SIZE, **options)


@pytest.fixture(scope="module", autouse=True)
def early_migration():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(islands, "_MIGRATION_INTERVAL", 2)
        yield


@pytest.fixture(scope="module")
def unbroken(early_migration):
    return evolve()


def weights_after(rule, **options):
    net = network(optimizer_type=rule)
    net.learn(INPUTS, TARGETS, steps=8, execution_mode=rv.ExecutionMode.Python, **OPTIONS | options)
    return net.projections[0].matrix.base


@pytest.mark.parametrize(
    "rule",
    [
        rules.sgd(0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
        rules.adamw(0.1, weight_decay=0.3),
        rules.lamb(0.1),
        rules.lion(0.1, weight_decay=0.2),
        rules.muon(0.1),
        rules.soap(0.1, weight_decay=0),
    ],
    ids=lambda rule: rule.name,
)
def test_a_rule_is_its_rate_times_its_direction(rule):
    assert "learning_rate" not in direction(rule).reads
    along = rule_along(direction(rule), "along").replace(learning_rate=0.1)
    np.testing.assert_allclose(weights_after(along), weights_after(rule), 1e-9)
    assert direction(along) == direction(rule)


@pytest.mark.parametrize("name", ["rprop", "lookahead", "schedule_free"])
def test_a_rule_without_a_direction_is_refused(name):
    with pytest.raises(RanvierError, match=f"{name}.*strategy='evolution'"):
        evolve(start=[name])


def test_children_are_directions_that_score_as_they_learn():
    rng, problem = random.Random(0), task()
    first = starts.directions(None, [problem])
    breeder = DirectionBreeder(["param", "grad"], rng, starts.capacity_for(first))
    pool, operations = [direction(rule) for rule in first[:3]], set()
    for number in range(300):
        rule, bytecode = breeder.child(rng.choice(pool), pool, "child")
        pool.append(direction(rule))
        operations |= {term.op for term in rule.formula.terms}
        assert set(rule.signals) <= {"param", "grad", "step", "learning_rate", "param_ndim"}
        assert rules.Rule.from_dict(rule.to_dict()) == rule
        rule = rule.replace(learning_rate=0.02)
        if number % 20 == 0 and (found := problem.attempt(rule, bytecode).final) < math.inf:
            net = network(optimizer_type=rule)
            net.learn(INPUTS, TARGETS, steps=12, execution_mode=rv.ExecutionMode.Python, **OPTIONS)
            assert found == pytest.approx(loss_of(net), 1e-6)
    assert {"orthogonalize", "eigenbasis", "inverse_root", "matmul"} <= operations


@pytest.mark.parametrize(("seed", "steps"), [(0, 12), (5, 12), (6, 31)])
def test_a_varied_task_is_the_task_of_that_seed_and_length(seed, steps):
    wanted = search.evaluate([rules.adam(0.1)], task(network(seed), steps))
    assert search.evaluate([rules.adam(0.1)], task().varied(seed=seed, steps=steps)) == wanted


def test_a_longer_task_may_meet_a_short_minibatch():
    def made(steps):
        return search.Task(network(), INPUTS, TARGETS, steps=steps, minibatch_size=10)

    assert search.evaluate(["adam"], made(2).varied(steps=9)) == search.evaluate(["adam"], made(9))


def test_another_seed_keeps_weights_that_were_given_or_learnt():
    learnt, idle = network(), [rules.sgd(0.0)]
    learnt.learn(INPUTS, TARGETS, execution_mode=rv.ExecutionMode.Python)
    for net, is_kept in (
        (network(matrix=np.ones((5, 3))), True),
        (learnt, True),
        (network(), False),
    ):
        before, after = (search.evaluate(idle, t) for t in (task(net), task(net).varied(seed=9)))
        assert (before == after) == is_kept


@pytest.mark.parametrize("best", [3e-4, 0.01, 0.7])
def test_tuning_finds_the_bottom_of_a_bowl_beside_a_cliff(best):
    def loss_at(rate):
        return math.inf if rate > 3 * best else 1 + math.log(rate / best) ** 2

    assert 1 / 1.2 < scan(loss_at, 0.01).rate / best < 1.2
    assert 1 / 1.5 < climb(loss_at, 20 * best, 2).rate / best < 1.5


def test_tune_does_as_well_as_a_grid():
    problem = task()
    for rule in search.tune(["adam", rules.lion()], problem):
        grid = [rule.replace(learning_rate=rate) for rate in np.geomspace(1e-3, 3, 12)]
        assert search.evaluate([rule], problem) <= 1.2 * search.evaluate(grid, problem).min()
    with pytest.raises(RanvierError, match="no learning_rate to tune"):
        search.tune([rules.Rule(lambda param, grad: {"param": param - grad})], problem)


def test_the_winner_beats_the_tuned_start_on_seeds_that_it_never_saw():
    problem = task()
    problem.attempt(START[1], starts.assemble(START[1].formula))
    search.evolve(problem, 9)
    compiled = compile_program.cache_info().misses
    result = search.evolve(problem, 500, population_size=32)
    assert compile_program.cache_info().misses == compiled
    fresh = [problem.varied(seed=seed) for seed in range(8)]
    tuned = search.tune([result.best, "adamw", "soap", "muon"], fresh[:3])
    ours, *others = np.log([search.evaluate(tuned, each) for each in fresh[3:]]).mean(axis=0)
    assert ours < min(others) - 0.1
    assert result.history[-1].evaluations == 500 == sum(result.history[-1][-4:])
    assert result.history[-1].stopped > 100


def test_the_funnel_has_fresh_seeds_a_longer_horizon_and_the_best_start(unbroken):
    result = evolve(funnel=search.Task(network(), INPUTS, TARGETS, steps=30, name="own", **OPTIONS))
    assert [stage.task for stage in result.funnel] == ["fresh seeds", "10 times the steps", "own"]
    assert (result.history, result.funnel[:2]) == (unbroken.history, unbroken.funnel)
    for stage in result.funnel:
        assert sum(member.id < len(START) for member, _ in stage.ranking) == 1
    assert result.funnel[1].ranking[0][1] < result.funnel[0].ranking[0][1] / 10
    assert result.best == result.funnel[-1].ranking[0][0].rule


def test_six_generations_are_three_and_three(unbroken, tmp_path):
    path = tmp_path / "search.json"
    evolve(3, checkpoint=path)
    assert evolve(checkpoint=path, resume=True) == unbroken
    for options, words in [
        ({"islands": 3}, "its islands"),
        ({"tasks": [task(steps=13), task(steps=20)]}, "its tasks"),
        ({"strategy": "evolution", "islands": None}, "its strategy"),
    ]:
        with pytest.raises(FileError, match=words):
            evolve(checkpoint=path, resume=True, **options)
    whole = json.loads(path.read_text("utf-8"))
    # Another release may compile the same tasks in another way.
    path.write_text(
        json.dumps(whole | {"settings": whole["settings"] | {"tasks": [1, 2]}}), "utf-8"
    )
    assert evolve(checkpoint=path, resume=True) == unbroken
    for damage in ({key: junk} for key in whole for junk in (None, [[0]], [[[0, {}, [], []]]])):
        path.write_text(json.dumps(whole | damage), "utf-8")
        with pytest.raises(FileError, match=r"search\.json"):
            evolve(checkpoint=path, resume=True)


def test_workers_do_not_change_the_result(unbroken):
    rv.set_num_threads(3)
    try:
        assert evolve() == unbroken
    finally:
        rv.set_num_threads(None)
    with local_cluster(workers=1) as client:
        assert evolve(executor=client) == unbroken


def test_a_search_in_which_all_fail_has_no_best(tmp_path):
    problem = search.Task(network(), INPUTS, TARGETS, steps=2, score=lambda *_: np.nan)
    for resume in (False, True):
        lost = evolve(1, problem, checkpoint=tmp_path / "search.json", resume=resume)
        assert (lost.best, lost.front, lost.loss) == (None, [], math.inf)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"strategy": "random"}, "no effect"),
        ({"islands": 17}, "at most"),
        ({"islands": 0}, "islands"),
    ],
)
def test_bad_arguments_are_refused(options, words):
    with pytest.raises(RanvierError, match=words):
        evolve(**options)


def test_the_command_keeps_its_files_when_its_reader_has_gone(tmp_path):
    script = tmp_path / "tasks.py"
    script.write_text(
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
        "from support.tasks import task\n"
        "tasks, start = [task()], ['adam']\n",
        "utf-8",
    )
    command = [sys.executable, "-u", "-m", "ranvier", "search", script, "--evaluations", "9"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as child:
        child.stdout.close()
        assert b"Traceback" not in child.stderr.read()
    assert rules.Rule.load(tmp_path / "search" / "best.json").name


def test_the_commands_tasks_are_distinct_and_scheduled():
    tasks = suite.scheduled_tasks()
    assert all(each.is_scheduled for each in tasks)
    assert len({each.digest() for each in tasks}) == 8
