"""Resets, parameters for one call, logs and schedules."""

import numpy as np

from support.scripts.parts import integrator, layer, line_and_cue, link, normal, results


def script_reset_to(lib):
    a, b = integrator(lib), integrator(lib)
    net = lib.Composition([a, b])
    net.run({a: [[1], [2]]})
    net.run({a: [[1], [2]]}, reset_stateful_functions_to={a: [5.0]})
    return results(net)


def script_reset_when(lib):
    a, b = integrator(lib), integrator(lib)
    net = lib.Composition([a, b])
    net.run({a: [[1], [2], [3], [4]]}, reset_stateful_functions_when=lib.AtTrial(2))
    net.run(
        {a: [[1], [2], [3]]},
        reset_stateful_functions_when={a: lib.AtTrial(1)},
        reset_stateful_functions_to={a: [5.0]},
    )
    return results(net)


def script_reset_mechanism_when(lib):
    a, b = integrator(lib, reset_stateful_function_when=lib.AtTrialStart()), integrator(lib)
    net = lib.Composition([a, b])
    net.run({a: [[1], [2], [3], [4]]})
    return results(net)


def script_mechanism_reset(lib):
    node = integrator(lib, 2, lib.Logistic, initial_value=[1, 1])
    node.execute([4, 4])
    node.reset([2, 3])
    a = np.array(node.value)
    b = np.array(node.execute([0, 0]))
    node.reset()
    return [a, b, np.array(node.value), np.array(node.execute([0, 0]))]


def script_runtime_params(lib):
    a, b = layer(lib, 1), integrator(lib, 1)
    net = lib.Composition([a, b])
    x = {a: [[1], [1], [1]]}
    net.run(
        x,
        runtime_params={
            a: {"slope": 3},
            b: {"integration_rate": (0.1, lib.AtTrial(1)), "noise": (1.0, lib.AfterTrial(1))},
        },
    )
    net.run(x)
    return results(net)


def script_runtime_execute(lib):
    a = layer(lib, 1)
    return [np.array(a.execute([1], runtime_params={"slope": 3})), np.array(a.execute([1]))]


def script_input_default(lib):
    a, b = lib.TransferMechanism(default_variable=[3, 4]), layer(lib)
    net = lib.Composition(nodes=[a, b])
    net.run({b: [[1, 2], [2, 3]]})
    return results(net)


def script_input_generator_function(lib):
    a = layer(lib)
    net = lib.Composition([a])

    def trials():
        for t in range(3):
            yield {a: [t, 1]}

    net.run(trials)
    net.run(trials(), num_trials=2)
    return results(net)


def script_log_modulated_parameter(lib):
    a, b, cue = line_and_cue(lib)
    control = lib.ControlMechanism(monitor_for_control=cue, control_signals=[("slope", b)])
    net = lib.Composition([a, b])
    net.add_nodes([cue, control])
    b.set_log_conditions(["mod_slope", "InputPort-0"])
    net.run({a: [[1], [2]], cue: [[3], [5]]}, context="c")
    return dict(b.log.nparray_dictionary()["c"])


def script_log_mod_matrix(lib):
    a, b = layer(lib), layer(lib)
    projection = link(lib, 1, 2, 2)
    net = lib.Composition([a, projection, b])
    projection.set_log_conditions("mod_matrix")
    net.run({a: normal(1, 2, 2)}, context="c")
    return dict(projection.log.nparray_dictionary()["c"])


def scheduled(lib, conditions, end=None, shape="chain", trials=2):
    """Three integrators under some conditions: values, results, callbacks and a log."""
    a, b, c = (integrator(lib, rate=rate) for rate in (0.3, 0.4, 0.5))
    net = lib.Composition(
        {"chain": [a, b, c], "fork": [[a, b], [a, c]], "join": [[a, c], [b, c]]}[shape]
    )
    net.scheduler.add_condition_set(conditions(a, b, c))
    events = []
    options = {
        f"call_{when}_{span}": (lambda t=t: events.append(t))
        for when, span, t in [
            ("before", "trial", "T"),
            ("after", "trial", "t"),
            ("before", "pass", "("),
            ("after", "pass", ")"),
            ("before", "time_step", "<"),
            ("after", "time_step", ">"),
        ]
    }
    c.set_log_conditions("value")
    net.run(
        {a: [[1], [2], [3]][:trials]},
        termination_processing=end and {lib.TimeScale.TRIAL: end(a, b, c)},
        **options,
    )
    log = c.log.nparray_dictionary().get(net.name, {})
    return {
        "values": [a.value, b.value, c.value],
        "results": results(net),
        "events": "".join(events),
        "log": [np.ravel(column) for column in log.values()],
    }


def script_schedule_default(lib):
    return scheduled(lib, lambda a, b, c: {})


def script_schedule_every(lib):
    return scheduled(lib, lambda a, b, c: {b: lib.EveryNCalls(a, 2), c: lib.EveryNCalls(b, 2)})


def script_schedule_after(lib):
    return scheduled(
        lib, lambda a, b, c: {c: lib.AfterNCalls(b, 2)}, lambda a, b, c: lib.AfterNCalls(c, 2)
    )


def script_schedule_at_pass(lib):
    return scheduled(lib, lambda a, b, c: {a: lib.AtPass(0), b: lib.Always(), c: lib.AtPass(2)})


def script_schedule_after_passes(lib):
    return scheduled(lib, lambda a, b, c: {b: lib.AfterNPasses(2)})


def script_schedule_end_passes(lib):
    return scheduled(lib, lambda a, b, c: {}, lambda a, b, c: lib.AfterNPasses(3))


def script_schedule_end_at_pass(lib):
    return scheduled(lib, lambda a, b, c: {}, lambda a, b, c: lib.AtPass(2))


def script_schedule_end_mid(lib):
    return scheduled(lib, lambda a, b, c: {}, lambda a, b, c: lib.AfterNCalls(a, 2))


def script_schedule_never(lib):
    return scheduled(
        lib, lambda a, b, c: {b: lib.Never()}, lambda a, b, c: lib.AfterNCalls(c, 2), "fork"
    )


def script_schedule_empty_pass(lib):
    return scheduled(
        lib, lambda a, b, c: {a: lib.EveryNPasses(2)}, lambda a, b, c: lib.AfterNCalls(c, 2)
    )


def script_schedule_any(lib):
    return scheduled(
        lib,
        lambda a, b, c: {
            a: lib.Any(lib.AtPass(0), lib.EveryNCalls(b, 2)),
            b: lib.Any(lib.EveryNCalls(a, 1), lib.EveryNCalls(b, 1)),
        },
        lambda a, b, c: lib.AfterNCalls(b, 4),
    )


def script_schedule_siblings(lib):
    return scheduled(lib, lambda a, b, c: {b: lib.EveryNCalls(c, 2)}, None, "fork")


def script_schedule_not(lib):
    return scheduled(
        lib,
        lambda a, b, c: {
            b: lib.Not(lib.AtPass(1)),
            c: lib.All(lib.AfterNCalls(a, 3), lib.EveryNCalls(b, 1)),
        },
        None,
        "join",
    )


def script_schedule_threshold(lib):
    return scheduled(lib, lambda a, b, c: {b: lib.Threshold(a, "value", 0.7, ">", (0, 0))})


def script_schedule_threshold_end(lib):
    return scheduled(
        lib,
        lambda a, b, c: {},
        lambda a, b, c: lib.All(lib.AllHaveRun(), lib.Threshold(c, "value", 0.7, ">=", (0, 0))),
    )


def script_schedule_trials(lib):
    return scheduled(
        lib, lambda a, b, c: {b: lib.AtTrial(1)}, lambda a, b, c: lib.AfterNCalls(c, 1), "fork", 3
    )


def script_schedule_call_counts(lib):
    return scheduled(
        lib,
        lambda a, b, c: {b: lib.AtNCalls(a, 2), c: lib.BeforeNCalls(a, 3)},
        lambda a, b, c: lib.AfterCall(a, 3),
        "fork",
    )


def script_schedule_persist(lib):
    a = integrator(lib)
    net = lib.Composition([a])
    net.run({a: [1]}, termination_processing={lib.TimeScale.TRIAL: lib.AfterNCalls(a, 3)})
    net.run({a: [1]})
    return results(net)


def script_schedule_trial_counts(lib):
    a, b = integrator(lib), integrator(lib)
    net = lib.Composition(nodes=[a, b])
    net.scheduler.add_condition(b, lib.AtTrial(1))
    ending = {lib.TimeScale.TRIAL: lib.AfterNPasses(1)}
    for _ in range(2):
        net.run({a: [[1], [2]], b: [1]}, termination_processing=ending)
    return results(net)
