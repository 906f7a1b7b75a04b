"""Fits to tables whose trials come from plain NumPy, or whose best parameters are known."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.decisions import BOUNDS, TRUTH, diffusion, trials

import ranvier as rv
from ranvier import fitting
from ranvier.backends.llvm import executable
from ranvier.errors import FileError

QUICK = {"repeats": 2048}
SMALL = trials(300, coherence=(1, -1))


def fit(table, model=None, **options):
    model = model or diffusion()
    return fitting.fit(model.net, table, **{**model.fitting, **options})


@functools.cache
def small_fit():
    return fit(SMALL, bootstrap=20, **QUICK)


def estimates(result, row=0):
    return result.parameters.iloc[row].to_dict()


def gaussian():
    """A model of y = slope * x + noise, and the arguments that fit it."""
    node = rv.TransferMechanism(noise=rv.NormalDist(), name="line")
    bounds = {"line.slope": (0.2, 4), "line.intercept": (-3, 3)}
    return rv.Composition([node]), {"outcomes": {node: "y"}, "parameters": bounds, "seed": 0}


def test_a_diffusion_is_recovered():
    result = fit(trials(3000, 0.005), diffusion(0.005, rate=3, threshold=1.5))
    assert estimates(result) == pytest.approx(TRUTH, rel=0.1)
    assert result.independent
    assert result.aic == pytest.approx(6 - 2 * result.log_likelihood)
    assert result.bic == pytest.approx(3 * np.log(3000) - 2 * result.log_likelihood)


@pytest.mark.parametrize("optimizer", ["nelder-mead", "differential_evolution", "cmaes"])
def test_a_normal_sample_gives_its_mean_spread_likelihood_and_intervals(optimizer):
    (net, options), y = gaussian(), np.random.default_rng(1).normal(-1, 2, 400)
    table = pd.DataFrame({"y": y})
    result = fitting.fit(net, table, optimizer=optimizer, bootstrap=500, repeats=16384, **options)
    wanted = {"line.slope": y.std(), "line.intercept": y.mean()}
    assert estimates(result) == pytest.approx(wanted, abs=y.std() / 20)  # A standard error.
    best = stats.norm(y.mean(), y.std()).logpdf(y).sum()
    assert result.log_likelihood == pytest.approx(best, abs=4)
    low, high = result.intervals["line.intercept"].iloc[0]
    assert high - low == pytest.approx(2 * 1.96 * y.std() / 20, rel=0.2)
    assert low < y.mean() < high


def test_choices_alone_give_the_rate_of_their_share():
    model, table = diffusion(), trials(2000)
    options = {"outcomes": {model.choice: "choice"}, "parameters": {"ddm.rate": (0, 3)}}
    result = fit(table, model, **options)
    share, bound = table.choice.mean(), 0.8 + 0.5826 * 0.1
    assert estimates(result)["ddm.rate"] == pytest.approx(
        np.log(share / (1 - share)) / 2 / bound, rel=0.04
    )
    best = stats.bernoulli(share).logpmf(table.choice).sum()
    assert result.log_likelihood == pytest.approx(best, abs=0.5)
    assert result.plot().axes[0].patches[1].get_height() == share


def test_two_continuous_outcomes():
    node = rv.TransferMechanism(input_shapes=2, noise=rv.NormalDist(), name="pair")
    table = pd.DataFrame(np.random.default_rng(0).normal(0, 1.5, (500, 2)), columns=["a", "b"])
    options = {"outcomes": {node: ["a", "b"]}, "parameters": {"pair.slope": (0.5, 3)}}
    result = fitting.fit(rv.Composition([node]), table, seed=0, **options)
    assert estimates(result)["pair.slope"] == pytest.approx(table.to_numpy().std(), rel=0.04)


def test_groups_and_levels_get_their_own_estimates(tmp_path):
    parts = [
        trials(700, rate=rate, threshold=threshold, seed=seed).assign(subject=who, told=told)
        for who, rate in (("$s2", 2), ("$s1", 1))
        for seed, (told, threshold) in enumerate((("speed", 0.5), ("care", 1)))
    ]
    options = {"by": "subject", "depends_on": {"ddm.threshold": "told"}, "repeats": 8192}
    result = fit(table := pd.concat(parts), **options)
    wanted = pd.DataFrame(
        [[1, 1, 0.5, 0.3], [2, 1, 0.5, 0.3]],
        pd.Index(["$s1", "$s2"], name="subject"),
        ["ddm.rate", "ddm.threshold[care]", "ddm.threshold[speed]", "ddm.non_decision_time"],
    )
    pd.testing.assert_frame_equal(result.parameters, wanted, check_dtype=False, rtol=0.12)
    simulated = result.simulate(5)
    assert simulated.subject.tolist() == 5 * table.subject.tolist()
    means = [each.groupby(["subject", "told"]).rt.mean() for each in (simulated, table)]
    np.testing.assert_allclose(*means, rtol=0.05)
    figure = result.plot(tmp_path / "fit.png", by=["subject", "told"])
    assert figure.axes[1].get_title() == "subject = $s1, told = speed"


def test_a_lapse_absorbs_impossible_times():
    table, options = trials(2000, threshold=1), {"lapse": 0.02, "repeats": 8192}
    clean = fit(table, **options)
    table.loc[[5, 9], "rt"] = 0.05
    spoiled = fit(table, **options)
    assert np.isfinite(spoiled.log_likelihood)
    assert estimates(spoiled) == pytest.approx(estimates(clean), rel=0.05)


def test_unfinished_trials_stay_in_the_denominator():
    table = trials(3000, rate=0.5, threshold=1).assign(late=lambda t: t.rt > 1.305)
    table.loc[table.late, ["choice", "rt"]] = np.nan
    result = fit(table, diffusion(limit=100), unfinished="late", repeats=16384)
    assert estimates(result) == pytest.approx(dict(zip(TRUTH, (0.5, 1, 0.3), strict=True)), rel=0.1)
    assert result.simulate(10).late.mean() == pytest.approx(table.late.mean(), abs=0.03)


def test_trials_that_depend_on_earlier_ones_run_in_order():
    noise = rv.NormalDist(standard_deviation=0.2)
    trace = rv.TransferMechanism(integrator_mode=True, name="trace")
    report = rv.TransferMechanism(noise=noise, name="report")
    rng, level, rows = np.random.default_rng(0), 0, []
    for x in rng.choice([-1, 1], 150):
        level += 0.3 * (x - level)
        rows.append((x, level + 0.2 * rng.normal()))
    result = fitting.fit(
        rv.Composition([trace, report]),
        pd.DataFrame(rows, columns=["x", "y"]),
        {trace: "x"},
        outcomes={report: "y"},
        parameters={"trace.integration_rate": (0, 1)},
        seed=0,
    )
    assert not result.independent
    assert estimates(result)["trace.integration_rate"] == pytest.approx(0.3, abs=0.03)


def quiet_start(x, **columns):
    """A table for an integrator whose inputs are zero, and leave no trace, until some row."""
    y = np.random.default_rng(0).normal(size=len(x))
    return pd.DataFrame({"x": x, "y": y, **columns})


@pytest.mark.parametrize(
    ("table", "by", "is_independent"),
    [
        (quiet_start([0] * 150 + [1, 0, 0]), None, False),
        (quiet_start([0] * 20 + [1, 0, 0], subject=[0] * 20 + [1] * 3), "subject", False),
        (quiet_start([0] * 20 + [-1]), None, False),
        (quiet_start([0] * 20 + [1]), None, True),
    ],
    ids=["in the last rows", "in a short group", "once rows are merged and sorted", "nowhere"],
)
def test_a_dependence_between_trials_is_found_wherever_it_starts(table, by, is_independent):
    trace = rv.TransferMechanism(integrator_mode=True)
    report = rv.TransferMechanism(noise=rv.NormalDist(), name="report")
    result = fitting.fit(
        rv.Composition([trace, report]),
        table,
        {trace: "x"},
        outcomes={report: "y"},
        parameters={"report.intercept": (-3, 3)},
        by=by,
        repeats=2048,
        seed=0,
    )
    assert result.independent is is_independent


def test_an_objective_is_maximised():
    (net, options), y = gaussian(), np.random.default_rng(1).normal(1, 2, 200)

    def moments(simulated, observed):
        gaps = simulated.y.mean() - observed.y.mean(), simulated.y.std() - observed.y.std()
        return -np.hypot(*gaps)

    result = fitting.fit(net, pd.DataFrame({"y": y}), objective=moments, bootstrap=3, **options)
    wanted = {"line.slope": y.std(ddof=1), "line.intercept": y.mean()}
    assert estimates(result) == pytest.approx(wanted, abs=0.04)
    assert result.statistics.objective.item() > -1e-2
    assert 0 < np.diff(result.intervals["line.intercept"].iloc[0]).item() < 1
    with pytest.raises(ValueError, match="no aic"):
        _ = result.aic


SPELLINGS = {
    "shuffled": lambda t: t.sample(frac=1, random_state=0),
    "repeated index": lambda t: t.set_axis(["a"] * len(t)),
    "nullable": lambda t: t.convert_dtypes(),
    "categorical": lambda t: t.astype({"choice": "category", "coherence": "category"}),
    "flags": lambda t: t.astype({"choice": bool}),
    "text": lambda t: t.assign(
        choice=t.choice.map({0: " FALSE", 1: "True"}), coherence=[*map(str, t.coherence)]
    ),
    "in the index": lambda t: t.set_index("coherence"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_tables_as_people_save_them_fit_alike(spelling):
    result = fit(SPELLINGS[spelling](SMALL), bootstrap=20, **QUICK)
    np.testing.assert_allclose(result.parameters, small_fit().parameters, 1e-9)
    np.testing.assert_allclose(result.intervals, small_fit().intervals, 1e-6)


def test_text_labels_go_in_and_come_out():
    table = SMALL.assign(choice=SMALL.choice.map({0: "Left ", 1: "right"}))
    result = fit(table, categorical={"choice": {"left": 0, "right": 1}}, **QUICK)
    assert estimates(result) == estimates(small_fit())
    assert set(result.simulate().choice) == {"left", "right"}
    assert result.plot().legends[0].texts[0].get_text() == "choice = left"


def test_a_fit_compiles_once_and_changes_nothing(monkeypatch):
    model, compiled, real = diffusion(step=0.02, dtype="float32"), [], executable.MachineCode
    monkeypatch.setattr(executable, "MachineCode", lambda *a: compiled.append(1) or real(*a))
    before = pickle.loads(pickle.dumps(model.net))
    result = fit(SMALL.assign(who=[0, 0, 1] * 100), model, by="who", **QUICK)
    assert len(compiled) == 1
    np.testing.assert_array_equal(model.net.run([[1]]), before.run([[1]]))
    assert pickle.loads(pickle.dumps(result)).simulate().equals(result.simulate())


def test_a_checkpoint_resumes_to_the_same_estimates(tmp_path, monkeypatch):
    path, scored, real = tmp_path / "fit.json", [], fitting.problem.Problem.score

    def interrupted(*arguments):
        scored.append(1)
        if len(scored) == 60:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(fitting.problem.Problem, "score", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(SMALL, checkpoint=path, **QUICK)
    resumed = fit(SMALL, checkpoint=path, **QUICK)
    assert estimates(resumed) == estimates(small_fit())
    assert resumed.evaluations == small_fit().evaluations - 58
    saved = path.read_bytes()
    for table, options in ((SMALL[1:], {}), (SMALL, {"seed": 1}), (SMALL, {"lapse": 0.01})):
        with pytest.raises(FileError, match="another model, table, seed"):
            fit(table, checkpoint=path, **QUICK, **options)
    assert path.read_bytes() == saved


def test_an_estimate_on_a_bound_gets_a_warning():
    with pytest.warns(UserWarning, match="ddm.threshold sits on its upper bound of 0.6"):
        fit(SMALL, parameters=BOUNDS | {"ddm.threshold": (0.2, 0.6)}, **QUICK)


def spoiled(column, value, row=7):
    table = SMALL.astype({column: object})
    table.loc[row, column] = value
    return table


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (SMALL.assign(rt=1000 * SMALL.rt), {}, "'rt' is out of the model's reach.*milliseconds"),
        (SMALL.rename(columns={"rt": "RT"}), {}, "column 'rt', but the table has only"),
        (SMALL.rename(columns={"coherence": "rt"}), {"inputs": None}, "2 columns named 'rt'"),
        (spoiled("rt", None), {}, "'rt' has no value in row 7"),
        (spoiled("rt", 0), {}, "'rt' holds 0 in row 7"),
        (spoiled("rt", "0,53"), {}, "'rt' holds '0,53' in row 7"),
        (spoiled("coherence", np.inf), {}, "'coherence' holds inf in row 7"),
        (spoiled("choice", 2), {}, r"'choice' holds 2 in row 7, but the model gives only \[0.0, 1"),
        (spoiled("choice", "left"), {}, "give the model's value for each label"),
        (SMALL, {"categorical": {"choice": {0: 0}}}, "none of the labels"),
        (SMALL, {"categorical": ["choice", "rt"]}, "'rt' is categorical, but its port gives"),
        (SMALL, {"categorical": ["choise"]}, "choise"),
        (SMALL, {"categorical": None}, "name it in categorical"),
        (SMALL, {"parameters": {"ddm.rat": (0, 1)}}, "Did you mean 'ddm.rate'"),
        (SMALL, {"parameters": {"ddm.rate": (4, 0)}}, "bounds of ddm.rate .*the lower first"),
        (SMALL, {"parameters": {"ddm.threshold": (-1, 1)}}, "threshold"),
        (SMALL, {"depends_on": {"ddm.noise": "coherence"}}, "ddm.noise; give it bounds"),
        (SMALL.assign(who=["a"] * 299 + ["b"]), {"by": "who"}, "who 'b' has 1 trials"),
        (SMALL.assign(who=["a"] * 299 + [" "]), {"by": "who"}, "'who' has no value in row 299"),
        (SMALL.assign(who=["a", "A "] * 150), {"by": "who"}, "both 'A ' and 'a'"),
        (SMALL.assign(who=pd.Categorical(["a"] * 300, [*"ab"])), {"by": "who"}, "no row has.*b"),
        (SMALL[:0], {}, "no rows"),
        (SMALL.to_numpy(), {}, "DataFrame"),
        (SMALL, {"lapse": 2}, "lapse"),
        (SMALL, {"lapse": 0.1, "objective": max}, "objective= replaces"),
        (SMALL, {"optimizer": "bfgs"}, "optimizer"),
        (SMALL, {"repeats": 2**29}, "lower repeats"),
        (SMALL, {"unfinished": "rt"}, "'rt' must be True or False"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_before_the_search(table, options, message, monkeypatch):
    monkeypatch.delattr(fitting.front, "Search")
    with pytest.raises((rv.errors.RanvierError, UserWarning), match=message):
        fit(table, **{**QUICK, **options})
