"""Roles, pathways, loops and nesting."""

import numpy as np

from support.scripts.parts import integrator, layer, link, normal, results, roles


def script_roles_chain(lib):
    a, b, c, d = (layer(lib) for _ in range(4))
    net = lib.Composition([[a, b, c], [d]])
    return roles(net, a, b, c, d)


def script_roles_bias(lib):
    a, b, c = layer(lib), layer(lib), layer(lib)
    bias = lib.ProcessingMechanism(default_variable=[1.0, 2])
    net = lib.Composition([[a, b, c], [(bias, lib.NodeRole.BIAS), b]])
    net.run({a: [1, 2]})
    return {"roles": roles(net, a, b, c, bias), "results": results(net)}


def script_cycle_all(lib):
    a, b, c = (
        layer(lib, 1, lib.Linear(slope=2)),
        layer(lib, 1, lib.Linear(intercept=1)),
        layer(lib, 1, lib.Logistic),
    )
    net = lib.Composition([a, b, c, a])
    roles_found = roles(net, a, b, c)
    net.run({a: [[1], [2], [3]]})
    return {"roles": roles_found, "results": results(net)}


def script_cycle_start(lib):
    a, b, c = (
        layer(lib, 1, lib.Linear(slope=2)),
        layer(lib, 1, lib.Linear(intercept=1)),
        layer(lib, 1),
    )
    net = lib.Composition([[a, b, a], [b, c]])
    roles_found = roles(net, a, b, c)
    net.run({a: [[1], [2], [3]]})
    return {"roles": roles_found, "results": results(net)}


def script_cycle_end(lib):
    a, b, c = (
        layer(lib, 1, lib.Linear(slope=2)),
        layer(lib, 1, lib.Linear(intercept=1)),
        layer(lib, 1),
    )
    net = lib.Composition([a, b, c, b])
    roles_found = roles(net, a, b, c)
    net.run({a: [[1], [2], [3]]})
    return {"roles": roles_found, "results": results(net)}


def script_cycle_initialize(lib):
    a, b, c = (
        layer(lib, 1, lib.Linear(slope=2)),
        layer(lib, 1, lib.Linear(intercept=1)),
        layer(lib, 1),
    )
    net = lib.Composition([a, b, c, b])
    net.run({a: [[1], [2], [3]]}, initialize_cycle_values={b: [4], c: [7]})
    return results(net)


def script_feedback_to_origin(lib):
    a, b, c = layer(lib, 1), layer(lib, 1, lib.Linear(intercept=1)), layer(lib, 1, lib.Logistic)
    net = lib.Composition([a, b, c])
    net.add_projection(sender=c, receiver=a, feedback=True)
    roles_found = roles(net, a, b, c)
    net.run({a: [[1], [2], [3]]})
    return {"roles": roles_found, "results": results(net)}


def script_feedback_no_loop(lib):
    a, b, c = layer(lib, 1), layer(lib, 1, lib.Linear(intercept=1)), layer(lib, 1, lib.Logistic)
    net = lib.Composition([a, b])
    net.add_node(c)
    net.add_projection(sender=b, receiver=c, feedback=True)
    roles_found = roles(net, a, b, c)
    net.run({a: [[1], [2], [3]]})
    return {"roles": roles_found, "results": results(net)}


def script_feedback_tuple(lib):
    a, b = layer(lib, 1), layer(lib, 1, lib.Linear(intercept=1))
    net = lib.Composition([a, b, (lib.MappingProjection(matrix=[[0.5]]), lib.FEEDBACK), a])
    roles_found = roles(net, a, b)
    net.run({a: [[1], [2], [3]]})
    return {"roles": roles_found, "results": results(net)}


def script_feedback_side(lib):
    a, b, c, d = (layer(lib, 1, lib.Linear(intercept=i)) for i in range(4))
    net = lib.Composition([[a, b, c], [b, d]])
    net.add_projection(sender=d, receiver=b, feedback=True)
    roles_found = roles(net, a, b, c, d)
    net.run({a: [[1], [2], [3]]})
    return {"roles": roles_found, "results": results(net)}


def script_self_loop(lib):
    a, b = layer(lib, 1), layer(lib, 1, lib.Linear(intercept=1))
    net = lib.Composition([a, b])
    net.add_projection(lib.MappingProjection(matrix=[[0.5]]), b, b)
    roles_found = roles(net, a, b)
    net.run({a: [[1], [2], [3]]})
    return {"roles": roles_found, "results": results(net)}


def script_recurrent_alone(lib):
    b = lib.RecurrentTransferMechanism(input_shapes=2, function=lib.Logistic, auto=0.5, hetero=-1)
    net = lib.Composition([b])
    net.run({b: normal(1, 3, 2)})
    return {"roles": roles(net, b), "results": results(net)}


def script_recurrent_integrator(lib):
    b = lib.RecurrentTransferMechanism(
        input_shapes=2,
        function=lib.Logistic,
        hetero=-1,
        integrator_mode=True,
        integration_rate=0.2,
        initial_value=[[1, -1]],
        noise=0.1,
    )
    a = layer(lib)
    net = lib.Composition([a, b])
    at_first = np.array(b.value)
    net.run({a: normal(1, 3, 2)})
    net.reset()
    after_reset = np.array(b.value)
    net.run({a: normal(1, 3, 2)})
    return {"at_first": at_first, "after_reset": after_reset, "results": results(net)}


def script_results_order(lib):
    a, b, c, d = (layer(lib, 1, lib.Linear(intercept=i)) for i in range(4))
    net = lib.Composition()
    net.add_nodes([d, a, b, c])
    net.add_linear_processing_pathway([a, b, d])
    net.add_linear_processing_pathway([a, c])
    net.require_node_roles(b, lib.NodeRole.OUTPUT)
    net.run({a: [1]})
    return results(net)


def script_pathway_sets(lib):
    a, b, c, d = (layer(lib, 1, lib.Linear(intercept=i)) for i in range(4))
    net = lib.Composition([a, {b, c}, d])
    net.run({a: [1]})
    return {"results": results(net), "roles": roles(net, a, b, c, d)}


def script_pathway_mixed(lib):
    a, b, c = (layer(lib, 1, lib.Linear(intercept=i)) for i in range(3))
    net = lib.Composition(pathways=[a, [b, c]])
    net.run({a: [1], b: [2]})
    return results(net)


def script_pathway_keyword(lib):
    a, b = layer(lib), layer(lib)
    net = lib.Composition([a, lib.FULL_CONNECTIVITY_MATRIX, b])
    return net.run({a: [1, 2]})


def script_pathway_list_matrix(lib):
    a, b = layer(lib), layer(lib)
    net = lib.Composition([a, [[1, 2], [3, 4]], b])
    return net.run({a: [1, 2]})


def script_pathway_twice(lib):
    a, b, c = layer(lib), layer(lib), layer(lib)
    net = lib.Composition([[a, normal(1, 2, 2), b], [a, b, c]])
    return net.run({a: [1, 2]})


def script_pathway_twice_matrix(lib):
    a, b, c = layer(lib), layer(lib), layer(lib)
    matrix = normal(1, 2, 2)
    net = lib.Composition([[a, matrix, b], [a, matrix, b, c]])
    return net.run({a: [1, 2]})


def script_pathway_predeclared(lib):
    a, b = layer(lib), layer(lib)
    link(lib, 1, 2, 2, sender=a, receiver=b)
    net = lib.Composition([a, b])
    return net.run({a: [1, 2]})


def script_nodes_predeclared(lib):
    a, b = layer(lib), layer(lib)
    link(lib, 1, 2, 2, sender=a, receiver=b)
    net = lib.Composition(nodes=[a, b])
    return net.run({a: [1, 2]})


def script_port_sources(lib):
    a, b = layer(lib), layer(lib, 3)
    c = lib.ProcessingMechanism(input_ports=[a, b], function=lib.Concatenate)
    net = lib.Composition(nodes=[a, b, c])
    return net.run({a: [1, 2], b: [3, 4, 5]})


def script_exclude_role(lib):
    a, b, c = layer(lib, 1), layer(lib, 1), layer(lib, 1, lib.Linear(slope=2))
    net = lib.Composition([[a, b], [a, c]])
    net.exclude_node_roles(b, lib.NodeRole.OUTPUT)
    return net.run({a: [1]})


def script_remove(lib):
    a, b, c = layer(lib, 1), layer(lib, 1, lib.Linear(slope=3)), layer(lib, 1, lib.Linear(slope=2))
    net = lib.Composition([a, b, c])
    net.remove_node(c)
    return net.run({a: [1]})


def script_shared_mechanism(lib):
    a, b, c = integrator(lib), layer(lib, 1), layer(lib, 1, lib.Linear(slope=2))
    first = lib.Composition([a, b])
    second = lib.Composition([a, c])
    return [np.array(n.run({a: [1]})) for n in (first, second, first)]


def script_shared_matrix(lib):
    a, b = layer(lib), layer(lib)
    first = lib.Composition([a, normal(1, 2, 2), b])
    second = lib.Composition([a, b])
    return [np.array(n.run({a: [1, 2]})) for n in (first, second)]


def script_add_after_run(lib):
    a, b, c = integrator(lib), integrator(lib), layer(lib, 1)
    net = lib.Composition([a, b])
    net.run({a: [1]})
    net.add_linear_processing_pathway([b, c])
    net.run({a: [1]})
    return results(net)


def script_nested_two_in(lib):
    a, b, c = (layer(lib, 1, lib.Linear(slope=i + 2)) for i in range(3))
    inner = lib.Composition([[a, c], [b, c]])
    x = layer(lib, 1)
    net = lib.Composition([x, inner])
    net.run({x: [1]})
    return {"roles": roles(net, x, inner), "results": results(net)}


def script_nested_two_out(lib):
    a, b, c = (layer(lib, 1, lib.Linear(slope=i + 2)) for i in range(3))
    inner = lib.Composition([[a, b], [a, c]])
    x = layer(lib, 1)
    net = lib.Composition([inner, x])
    net.run({inner: [1]})
    return {"roles": roles(net, x, inner), "results": results(net)}


def script_nested_to_nested(lib):
    a, b, c, d = (layer(lib, 1, lib.Linear(slope=i + 2)) for i in range(4))
    first = lib.Composition(nodes=[a, b])
    second = lib.Composition(nodes=[c, d])
    net = lib.Composition([first, second])
    net.run({first: {a: [1], b: [10]}})
    return {"roles": roles(net, first, second), "results": results(net)}


def script_nested_partial_out(lib):
    a, b, c = (layer(lib, 1, lib.Linear(slope=i + 2)) for i in range(3))
    inner = lib.Composition([[a, b], [a, c]])
    x = layer(lib, 1, lib.Linear(intercept=100))
    net = lib.Composition(nodes=[inner, x])
    net.add_projection(sender=b, receiver=x)
    net.run({a: [1]})
    return {"roles": roles(net, x, inner), "results": results(net)}


def script_nested_inputs_list(lib):
    a, b = (layer(lib, 1, lib.Linear(slope=i + 2)) for i in range(2))
    inner = lib.Composition(nodes=[a, b])
    net = lib.Composition([inner])
    net.run({inner: [[[1], [2]], [[3], [4]]]})
    return {"results": results(net), "inner": inner.output_values}


def script_nested_schedule(lib):
    a, b = integrator(lib), integrator(lib)
    inner = lib.Composition([a, b])
    inner.scheduler.add_condition(b, lib.EveryNCalls(a, 2))
    x, y = integrator(lib), layer(lib, 1)
    net = lib.Composition([x, inner, y])
    net.scheduler.add_condition(y, lib.EveryNCalls(inner, 2))
    net.run({x: [[1], [2]]})
    return results(net)


def script_nested_feedback(lib):
    a, b = layer(lib, 1), layer(lib, 1, lib.Logistic)
    inner = lib.Composition([a, b])
    x, y = layer(lib, 1), layer(lib, 1, lib.Linear(intercept=1))
    net = lib.Composition([x, inner, y])
    net.add_projection(sender=y, receiver=a, feedback=True)
    net.run({x: [[1], [2]]})
    return results(net)


def script_nested_cycle(lib):
    a, b = layer(lib, 1), layer(lib, 1, lib.Logistic)
    inner = lib.Composition([a, b])
    x, y = layer(lib, 1), layer(lib, 1, lib.Linear(intercept=1))
    net = lib.Composition([x, inner, y, inner])
    net.run({x: [[1], [2]]})
    return results(net)
