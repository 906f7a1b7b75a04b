"""Control signals and controllers."""

from support.scripts.parts import integrator, layer, line_and_cue, results, roles


def script_control_as_input(lib):
    a, b, _ = line_and_cue(lib)
    control = lib.ControlMechanism(control_signals=[("slope", b)])
    net = lib.Composition([a, b])
    net.add_node(control)
    net.run({a: [[1], [2]], control: [[3], [5]]})
    return {"results": results(net), "roles": roles(net, a, b, control)}


def script_control_no_input(lib):
    a, b, _ = line_and_cue(lib)
    control = lib.ControlMechanism(control_signals=[("slope", b)])
    net = lib.Composition([a, b])
    net.add_node(control)
    net.run({a: [[1], [2]]})
    return {"results": results(net)}


def script_control_origin(lib):
    a, b, cue = line_and_cue(lib)
    control = lib.ControlMechanism(monitor_for_control=cue, control_signals=[("slope", a)])
    net = lib.Composition([a, b])
    net.add_nodes([cue, control])
    roles_found = roles(net, a, b, cue, control)
    net.run({a: [[1], [2]], cue: [[3], [5]]})
    return {"results": results(net), "roles": roles_found}


def script_control_loop(lib):
    a, b, _ = line_and_cue(lib)
    control = lib.ControlMechanism(monitor_for_control=b, control_signals=[("slope", a)])
    net = lib.Composition([a, b])
    net.add_node(control)
    roles_found = roles(net, a, b, control)
    net.run({a: [[1], [2], [3]]})
    return {"results": results(net), "roles": roles_found}


def script_control_in_pathway(lib):
    a, b, _c = line_and_cue(lib)
    control = lib.ControlMechanism(monitor_for_control=a, control_signals=[("slope", b)])
    net = lib.Composition([a, control, b])
    roles_found = roles(net, a, b, control)
    net.run({a: [[2], [3]]})
    return {"results": results(net), "roles": roles_found}


def script_control_pathway_end(lib):
    a, b, cue = line_and_cue(lib)
    control = lib.ControlMechanism(control_signals=[("slope", b)])
    net = lib.Composition([[a, b], [cue, control]])
    roles_found = roles(net, a, b, cue, control)
    net.run({a: [[2], [3]], cue: [4]})
    return {"results": results(net), "roles": roles_found}


def script_control_two_signals(lib):
    a, b, cue = line_and_cue(lib)
    control = lib.ControlMechanism(
        monitor_for_control=cue,
        function=lib.Linear(slope=2),
        control_signals=[("slope", b), ("intercept", b)],
    )
    net = lib.Composition([a, b])
    net.add_nodes([cue, control])
    net.run({a: [[1], [2]], cue: [[3], [5]]})
    return results(net)


def script_control_two_monitors(lib):
    a, b, cue = line_and_cue(lib)
    control = lib.ControlMechanism(
        monitor_for_control=[cue, a], control_signals=[("slope", b), ("intercept", b)]
    )
    net = lib.Composition([a, b])
    net.add_nodes([cue, control])
    net.run({a: [[1], [2]], cue: [[3], [5]]})
    return results(net)


def script_control_two_on_one(lib):
    a, b, cue = line_and_cue(lib)
    control = lib.ControlMechanism(monitor_for_control=cue, control_signals=[("slope", b)])
    second = lib.ControlMechanism(
        monitor_for_control=a,
        control_signals=[lib.ControlSignal(modulates=("slope", b), modulation=lib.ADDITIVE)],
    )
    net = lib.Composition([a, b])
    net.add_nodes([cue, second, control])
    net.run({a: [[1], [2]], cue: [[3], [5]]})
    return results(net)


def script_control_override_first(lib):
    a, b, cue = line_and_cue(lib)
    control = lib.ControlMechanism(monitor_for_control=cue, control_signals=[("slope", b)])
    second = lib.ControlMechanism(
        monitor_for_control=a,
        control_signals=[lib.ControlSignal(modulates=("slope", b), modulation=lib.OVERRIDE)],
    )
    net = lib.Composition([a, b])
    net.add_nodes([cue, second, control])
    net.run({a: [[1], [2]], cue: [[3], [5]]})
    return results(net)


def script_control_rate(lib):
    a, b, cue = layer(lib, 1), integrator(lib), layer(lib, 1)
    control = lib.ControlMechanism(
        monitor_for_control=cue, control_signals=[("integration_rate", b)]
    )
    net = lib.Composition([a, b])
    net.add_nodes([cue, control])
    net.run({a: [[1], [2]], cue: [[0.3], [0.5]]})
    return results(net)


def script_control_port_spec(lib):
    a, b, cue = line_and_cue(lib)
    control = lib.ControlMechanism(monitor_for_control=cue, control=b.parameter_ports["slope"])
    net = lib.Composition([a, b])
    net.add_nodes([cue, control])
    return net.run({a: [1], cue: [3]})


def script_controller_added(lib):
    a, b, _ = line_and_cue(lib)
    control = lib.ControlMechanism(
        monitor_for_control=b, default_allocation=[4.0], control_signals=[("slope", a)]
    )
    net = lib.Composition([a, b])
    net.add_controller(control)
    net.run({a: [[1], [2], [3]]})
    return results(net)


def script_controller_before_input(lib):
    a, b, cue = line_and_cue(lib)
    control = lib.ControlMechanism(monitor_for_control=cue, control_signals=[("slope", b)])
    net = lib.Composition(
        [[a, b], [cue]], controller=control, enable_controller=True, controller_mode=lib.BEFORE
    )
    net.run({a: [[1], [2], [3]], cue: [[4], [5], [6]]})
    return results(net)


def script_kinds_of_modulation(lib):
    found = {}
    for kind in ("MULTIPLICATIVE", "ADDITIVE", "OVERRIDE", "DISABLE"):
        a, b, cue = line_and_cue(lib)
        signal = lib.ControlSignal(modulates=[("slope", b)], modulation=getattr(lib, kind))
        control = lib.ControlMechanism(monitor_for_control=cue, control_signals=[signal])
        net = lib.Composition([a, b])
        net.add_nodes([cue, control])
        net.run({a: [[1], [2]], cue: [[3], [5]]})
        slope = b.function.slope
        found[kind] = [results(net), slope.base, slope.modulated]
    return found


def script_controller_modes(lib):
    found = {}
    for when in (lib.BEFORE, lib.AFTER):
        a, b, _ = line_and_cue(lib)
        control = lib.ControlMechanism(monitor_for_control=b, control_signals=[("slope", a)])
        net = lib.Composition([a, b], controller=control, controller_mode=when)
        net.run({a: [[1], [2], [3]]})
        found[when] = [results(net), roles(net, a, b, control)]
    return found


def script_control_of_a_default_argument(lib):
    def line(x, gradient=2.0, height=1.0):
        return gradient * x + height

    node, cue = lib.ProcessingMechanism(input_shapes=2, function=line), layer(lib, 1)
    control = lib.ControlMechanism(monitor_for_control=cue, control_signals=[("gradient", node)])
    return lib.Composition(nodes=[cue, control, node]).run({cue: [3], node: [1, 2]})
