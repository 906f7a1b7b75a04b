"""Time simulations of decisions beside ssm-simulators and PsyNeuLink, and a whole fit."""

import argparse
import contextlib
import io
import time
import warnings

import harness
import numpy as np
import pandas as pd

import ranvier as rv
from ranvier import fitting
from ranvier.parallel import set_num_threads

STEP, THRESHOLD, DELAY = 0.001, 0.8, 0.3
DRIVES, LEAK, COMPETITION, BOUND = [2.0, 1.5, 1.0], 0.5, 0.3, 1.5
BOUNDS = {"rate": (0, 4), "threshold": (0.2, 2), "non_decision_time": (0, 0.6)}


def ddm(lib, step=STEP, **options):
    steps = lib.DriftDiffusionIntegrator(
        rate=1.0, noise=1.0, threshold=THRESHOLD, non_decision_time=DELAY, time_step_size=step
    )
    ports = [lib.DECISION_OUTCOME, lib.RESPONSE_TIME]
    node = lib.DDM(function=steps, output_ports=ports, name="ddm")
    return lib.Composition(pathways=[node], **options), node, [1.0], DELAY


def lca(lib, **options):
    node = lib.LCAMechanism(
        input_shapes=len(DRIVES),
        function=lib.ReLU,
        leak=LEAK,
        competition=COMPETITION,
        self_excitation=0.0,
        noise=lib.NormalDist(),
        time_step_size=STEP,
        threshold=BOUND,
        max_executions_before_finished=20_000,
        reset_stateful_function_when=lib.AtTrialStart(),
        output_ports=[lib.RESULT, lib.DECISION_INDEX, lib.DECISION_TIME],
    )
    return lib.Composition(pathways=[node], **options), node, DRIVES, 0.0


def by_simulate(make, trials, dtype):
    net, node, stimulus, delay = make(rv, dtype=dtype)
    port = node.output_ports[-1]
    return lambda: (
        net.simulate([stimulus], trials, record=node.output_ports[-2:], seed=0)[port] - delay
    )


def by_run(make, lib, trials):
    net, node, stimulus, delay = make(lib)

    def run():
        net.run(inputs={node: [stimulus] * trials}, execution_mode=lib.ExecutionMode.LLVMRun)
        return np.array([result[-1][0] for result in net.results[-trials:]]) - delay

    return run


def by_ssm(make, trials):
    """Its accumulators stop at zero, where an LCAMechanism's only send zero, so times differ."""
    from ssms.basic_simulators.simulator import simulator

    name, values = "ddm", [1, THRESHOLD, 0.5, 0]
    if make is lca:
        name, values = "lca_3", [*DRIVES, BOUND, 0, 0, 0, LEAK, COMPETITION, 0]
    options = {"delta_t": STEP, "smooth_unif": False, "random_state": 0}
    return lambda: simulator(values, name, trials, **options)["rts"]


def steps(peers):
    for make, trials in ((ddm, 4096), (lca, 1024)):
        runs = {
            "ranvier": by_simulate(make, 32 * trials, "float64"),
            "ranvier, float32": by_simulate(make, 32 * trials, "float32"),
            "ranvier's run": by_run(make, rv, trials),
        }
        if "ssm" in peers:
            runs["ssm-simulators"] = by_ssm(make, trials)
        if "psyneulink" in peers:
            import psyneulink

            runs["PsyNeuLink LLVMRun"] = by_run(make, psyneulink, trials)
        times = {name: run() for name, run in runs.items()}
        for name, found in times.items():
            tolerance = 0.3 if make is lca and name == "ssm-simulators" else 0.08
            harness.require_close(name, [found.mean()], [times["ranvier"].mean()], tolerance)
        contenders = {name: (run, times[name].sum() / STEP / 1e6) for name, run in runs.items()}
        harness.report(f"{make.__name__.upper()}: a million steps", harness.race(contenders, 5))


def observed(trials, step):
    net, node, stimulus, _ = ddm(rv, step)
    outcomes = net.simulate([stimulus], trials, seed=1)[node][0, :, 0]
    return pd.DataFrame(outcomes, columns=["choice", "rt"]).astype({"choice": "category"})


def timed(title, search):
    start = time.perf_counter()
    found = search()
    print(f"  {title:34}{time.perf_counter() - start:10.2f} s  {np.round([*found], 3)}", flush=True)


def by_fit(table, step):
    net, node, *_ = ddm(rv, step)
    options = {"categorical": ["choice"], "parameters": {f"ddm.{k}": x for k, x in BOUNDS.items()}}
    outcomes = {node: ["choice", "rt"]}
    table = table.assign(stimulus=1)
    result = fitting.fit(net, table, {node: "stimulus"}, outcomes=outcomes, seed=0, **options)
    return result.parameters.iloc[0]


def by_estimation(lib, table, step):
    net, node, *_ = ddm(lib, step)
    pec = lib.ParameterEstimationComposition(
        nodes=[net],
        parameters={(name, node): np.linspace(*ends, 1000) for name, ends in BOUNDS.items()},
        outcome_variables=[*node.output_ports],
        data=table,
        optimization_function=lib.PECOptimizationFunction(
            "differential_evolution", max_iterations=2
        ),
        num_estimates=500,
        initial_seed=0,
        same_seed_for_all_parameter_combinations=True,
    )
    pec.controller.parameters.comp_execution_mode.set("LLVM")
    # No two stimuli are equal, so that ranvier cannot share their simulations.
    with contextlib.redirect_stdout(io.StringIO()):
        pec.run(inputs={net: np.linspace(0.99, 1.01, len(table))[:, None]})
    return pec.optimized_parameter_values.values()


def fits(peers):
    print(f"A whole fit, with compiling, of rate 1, threshold {THRESHOLD} and delay {DELAY}")
    timed("fit, 3,000 trials", lambda: by_fit(observed(3000, 0.005), 0.005))
    table = observed(50, 0.005)
    timed("ranvier's estimation, 50 trials", lambda: by_estimation(rv, table, 0.005))
    if "psyneulink" in peers:
        import psyneulink

        psyneulink.set_num_threads(1)
        timed("PsyNeuLink's, 50 trials", lambda: by_estimation(psyneulink, table, 0.005))


def main():
    parts = {"steps": steps, "fits": fits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", default=["ssm", "psyneulink"])
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    set_num_threads(1)
    for name in options.only:
        parts[name](options.peers)


if __name__ == "__main__":
    main()
