"""A search improves on its start, and one seed gives one history however it is run."""

import itertools
import json
import math
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import principal_component
import pytest
from support.cluster import local_cluster
from support.tasks import network, task

import ranvier as rv
from ranvier import cli, rules, search
from ranvier.errors import FileError, RanvierError
from ranvier.search import population as populations
from ranvier.search import suite

START = [rules.sgd(0.1), rules.adam(0.01)]
FIRST, LITTER = 14, 10


def evolve(generations=10, tasks=None, **options):
    options = {"start": START, "population_size": 2 * LITTER, "seed": 1} | options
    return search.evolve(tasks or [task(), task(steps=12)], FIRST + generations * LITTER, **options)


@pytest.fixture(scope="module")
def unbroken():
    return evolve()


def test_a_search_beats_the_shipped_rules_and_its_controls():
    found = {
        s: search.evolve(task(), 900, strategy=s) for s in ("evolution", "random", "constants")
    }
    result = found["evolution"]
    assert result.loss < 0.6 * result.history[0].best_loss
    assert result.loss < min(found["random"].loss, found["constants"].loss)
    assert isinstance(result.best, rules.Rule)
    assert result.history[-1].evaluations == 900 == sum(result.history[-1][-4:])
    assert min(result.history[-1][-4:]) > 0


def test_the_front_holds_true_losses_and_nothing_that_is_beaten(unbroken):
    front = unbroken.front
    losses = [search.evaluate([m.rule for m in front], t) for t in (task(), task(steps=12))]
    np.testing.assert_allclose([m.loss for m in front], np.sqrt(np.prod(losses, axis=0)), 1e-12)
    assert len(front) > 1
    assert unbroken.best == front[0].rule
    for one, other in itertools.permutations(front, 2):
        assert np.less([one.loss, *one.cost], [other.loss, *other.cost]).any()


def test_constants_alone_keep_the_structure():
    result = evolve(start=[rules.lion(0.01)], strategy="constants")
    assert all(member.cost <= rules.lion().cost for member in result.front)
    assert result.loss < result.history[0].best_loss


def test_ten_generations_are_five_and_five(unbroken, tmp_path):
    path = tmp_path / "search.json"
    assert evolve(5, checkpoint=path).history == unbroken.history[:6]
    # This one ends within a generation, which must leave no trace.
    options = {"start": START, "population_size": 20, "checkpoint": path, "resume": True}
    search.evolve([task(), task(steps=12)], FIRST + 6 * LITTER + 3, 1, **options)
    resumed = evolve(checkpoint=path, resume=True)
    assert resumed == unbroken
    history = resumed.history
    assert [row.generation for row in history] == list(range(11))
    assert {row.population for row in history} == {20}
    assert all(a.best_loss >= b.best_loss for a, b in itertools.pairwise(history))
    data = json.loads(path.read_text("utf-8"))
    by_id = {number: rule for number, rule, _ in data["members"] + data["front"]}
    assert all(by_id[number] == rule for number, rule, _ in data["members"] + data["front"])


@pytest.mark.parametrize("threads", [1, 5])
def test_threads_do_not_change_the_history(unbroken, threads):
    rv.set_num_threads(threads)
    try:
        assert evolve() == unbroken
    finally:
        rv.set_num_threads(None)
    assert evolve(seed=2).history != unbroken.history


def test_a_cluster_does_not_change_the_history(unbroken):
    with local_cluster(workers=2) as client:
        assert evolve(executor=client) == unbroken


def test_the_funnel_picks_the_best_and_never_shapes_the_search(unbroken):
    larger = [task(steps=60, name="a|b"), task(steps=120)]
    result = evolve(funnel=larger)
    assert (result.history, result.front) == (unbroken.history, unbroken.front)
    first, second = (stage.ranking for stage in result.funnel)
    assert {m.id for m, _ in second} == {m.id for m, _ in first[: math.ceil(len(first) / 2)]}
    winner, loss = second[0]
    assert result.best == winner.rule
    assert loss <= search.evaluate([winner.rule], larger[1])[0]
    assert "## Funnel: a\\|b" in result.report()
    assert str(result.best) in str(result)


def test_rules_that_fail_are_never_the_best():
    dividing = rules.Rule(lambda param, grad: {"param": param - grad / (grad - grad)})
    growing = rules.Rule(lambda param, grad: {"param": np.exp(np.exp(param * param + grad + 9))})
    good = rules.Rule(lambda param, grad: {"param": param - 0.1 * grad})
    for start in itertools.permutations([dividing, good, growing]):
        result = search.evolve(task(), 3, start=start)
        assert (result.best, result.history[-1].failed) == (good, 2)
    lost = search.evolve(
        task(score=lambda *_: np.nan), 30, start=START, funnel=task(), population_size=8
    )
    assert (lost.best, lost.front, lost.loss) == (None, [], math.inf)
    assert "Every candidate failed" in lost.report()


def test_equivalent_rules_are_trained_once():
    scored = []
    problem = task(score=lambda weights, outputs: scored.append(1) or outputs.var())
    long = rules.Rule(lambda param, grad: {"param": -(grad / 8 + grad / 8 - param)})
    short = rules.Rule(lambda param, grad: {"param": param - grad / 4})
    result = search.evolve(problem, 2, start=[long, short])
    assert (len(scored), result.history[-1].cached, result.best) == (1, 1, short)


def test_the_cache_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(populations, "MOST_REMEMBERED", 25)
    evolve(checkpoint=tmp_path / "search.json")
    assert len(json.loads((tmp_path / "search.json").read_text("utf-8"))["cache"]) == 25


def test_a_checkpoint_is_not_overwritten_or_mixed_with_another_search(tmp_path):
    path = tmp_path / "search.json"
    evolve(2, checkpoint=path)
    saved = path.read_text("utf-8")
    for options, words in [
        ({"resume": False}, "resume=True"),
        ({"seed": 5}, "differs in its seed"),
        ({"start": START[:1]}, "differs in its start"),
        ({"tasks": [task(network(seed=3)), task(steps=12)]}, "differs in its tasks"),
        ({"tasks": [task(network(loss_spec=rv.Loss.L1)), task(steps=12)]}, "differs in its tasks"),
        ({"generations": 1}, "has had 34 already"),
    ]:
        with pytest.raises(RanvierError, match=words):
            evolve(**{"checkpoint": path, "resume": True} | options)
    assert path.read_text("utf-8") == saved
    whole = json.loads(saved)
    damages = [{key: junk} for key in whole for junk in (None, [[0]], {"a": 1})]
    for text in (saved[:-9], "[" * 10**5, *(json.dumps(whole | damage) for damage in damages)):
        path.write_text(text, "utf-8")
        with pytest.raises(FileError, match=r"search\.json"):
            evolve(checkpoint=path, resume=True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tasks": [network()]}, "a Task or a list"),
        ({"start": []}, "some optimizers"),
        ({"start": ["adam", rules.oja()]}, "not both"),
        ({"strategy": "randon"}, "Did you mean"),
        ({"population_size": 1}, "at least 2"),
        ({"resume": True}, "needs checkpoint"),
        ({"checkpoint": "no/such/folder/search.json"}, "cannot be written"),
        ({"executor": 2}, "distributed.Client"),
    ],
)
def test_bad_arguments_are_refused(options, words):
    with pytest.raises(RanvierError, match=words):
        evolve(**options)


def test_the_command_goes_on_after_a_kill(tmp_path, capsys):
    script, folder = tmp_path / "tasks.py", tmp_path / "out"
    script.write_text(
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
        "from support.tasks import task\n"
        "tasks, start = [task()], ['adam']\n",
        "utf-8",
    )
    arguments = ["search", str(script), "--output", str(folder), "--population-size", "20"]
    command = [sys.executable, "-m", "ranvier", *arguments, "--evaluations", "100000000"]
    checkpoint = folder / "checkpoint.json"

    def history():
        return json.loads(checkpoint.read_text("utf-8"))["history"] if checkpoint.exists() else []

    with subprocess.Popen(command) as child:
        while not history() and child.poll() is None:
            time.sleep(0.05)
        child.kill()
    budget = history()[-1][1] + 50
    assert cli.main([*arguments, "--resume", "--progress", "--evaluations", str(budget)]) == 0
    wanted, shown = (
        search.evolve(task(), budget, start=["adam"], population_size=20),
        capsys.readouterr(),
    )
    assert wanted.report() in shown.out
    assert f"{budget}/{budget}" in shown.err
    assert rules.Rule.load(folder / "best.json") == wanted.best
    assert (folder / "history.png").read_bytes().startswith(b"\x89PNG")


def test_the_commands_own_tasks_can_be_learnt():
    for problem in suite.small_tasks()[3:]:
        idle, trained = search.evaluate([rules.sgd(0.0), rules.adam(0.01)], problem)
        assert trained < idle / 2
    assert len({problem.digest() for problem in suite.larger_tasks()}) == 3


def test_a_search_from_hebbian_learning_finds_the_first_principal_component(tmp_path):
    distances = principal_component.main(tmp_path / "plot.png", evaluations=2000)
    assert distances["found"] < 0.25 < 10 < distances["Hebb"]
    assert (tmp_path / "plot.png").is_file()
