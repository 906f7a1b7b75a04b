"""Ports, functions and the attributes that scripts read."""

import numpy as np

from support.scripts.parts import integrator, layer, link, normal

SUMMARIES = (
    "MEAN",
    "MEDIAN",
    "STANDARD_DEVIATION",
    "VARIANCE",
    "MAX_VAL",
    "MAX_ABS_VAL",
    "MAX_ONE_HOT",
    "MAX_ABS_ONE_HOT",
    "MAX_INDICATOR",
    "MAX_ABS_INDICATOR",
)


def sent(node, variable):
    node.execute(variable)
    return {port.name: port.value for port in node.output_ports}


def script_standard_ports(lib):
    ports = [getattr(lib, name) for name in SUMMARIES]
    return [
        sent(layer(lib, len(x), output_ports=list(ports)), x)
        for x in ([1, -5, 3, 2], [3, -3, 3, 2, 2])
    ]


def script_ports_of_two_items(lib):
    difference = {
        lib.NAME: "difference",
        lib.VARIABLE: (lib.OWNER_VALUE, 1),
        lib.FUNCTION: lambda x: x[0] - x[1],
    }
    nodes = [
        *(
            layer(lib, [2, 2], output_ports=ports)
            for ports in (None, ["u", "v"], [lib.RESULT], [lib.COMBINE])
        ),
        *(
            lib.ProcessingMechanism(input_shapes=[2, 2], output_ports=ports)
            for ports in (None, ["u", "v"], [lib.MEAN], [difference])
        ),
    ]
    return [sent(node, [[1, 2], [3, 4]]) for node in nodes]


def script_functions(lib):
    functions = [
        lib.Gaussian(standard_deviation=2, bias=0.5, scale=3, offset=1),
        lib.Dropout(p=0.5),
        lib.Logistic(bias=[1, 2, 3]),
        lib.ReLU(leak=2),
        *(
            lib.SoftMax(output=kept)
            for kept in (lib.MAX_VAL, lib.MAX_INDICATOR, lib.ARG_MAX, lib.ARG_MAX_INDICATOR)
        ),
        lambda x: x[0][0] * 2,
        lambda x: np.sum(x),
    ]
    return [
        lib.ProcessingMechanism(input_shapes=3, function=f).execute([-1, 2, 2]) for f in functions
    ]


def script_flat_weights_of_a_combination(lib):
    function = lib.LinearCombination(weights=[2, -1])
    return lib.ProcessingMechanism(input_shapes=[2, 2], function=function).execute([[1, 2], [3, 4]])


def script_functions_on_their_own(lib):
    x = np.array([-1, 0.5, 2])
    return [lib.Logistic(gain=2)(x), lib.Logistic().function(x), lib.Tanh().derivative(x)]


def script_values_at_rest_and_after_two_executions(lib):
    nodes = [
        layer(lib, 2, lib.Logistic, noise=0.5),
        layer(lib, noise=[0.5, 1]),
        layer(lib, clip=(1.5, 3)),
        integrator(lib, 2, lib.Logistic, 0.2, initial_value=[1, 2]),
        integrator(lib, 2, noise=0.3),
        integrator(lib, 2, rate=[0.1, 0.9]),
        lib.TransferMechanism(default_variable=[1, 2], integrator_mode=True),
        lib.RecurrentTransferMechanism(input_shapes=2, auto=1, hetero=-1),
    ]
    return [
        [np.array(node.value), *(np.array(node.execute([1, 2])) for _ in range(2))]
        for node in nodes
    ]


def script_recurrent_matrices(lib):
    matrix = normal(1, 2, 2)
    cases = [
        {},
        {"auto": 2},
        {"hetero": 3},
        {"auto": [1, 2]},
        {"hetero": matrix},
        {"matrix": matrix, "auto": 5},
        {"matrix": matrix, "hetero": 5},
    ]
    layers = [lib.RecurrentTransferMechanism(input_shapes=2, **case) for case in cases]
    return [node.recurrent_projection.matrix.base for node in layers]


def script_attributes(lib):
    a, b = layer(lib, name="first"), layer(lib, 3, lib.Logistic(gain=2), name="second")
    projection = link(lib, 1, 2, 3)
    net = lib.Composition([a, projection, b])
    called = np.array(net({a: [1, 2]}))
    return {
        "mechanism": [
            b.input_values,
            b.get_input_values(net),
            b.get_output_values(net),
            b.input_port.variable,
        ],
        "defaults": [
            b.defaults.variable,
            b.defaults.value,
            b.function.defaults.gain,
            b.input_shapes,
        ],
        "neighbours": [
            [node.name for node in nodes] for nodes in (b.senders, a.receivers, net.mechanisms)
        ],
        "projection": [
            projection.name,
            projection.variable,
            projection.value,
            projection.get_mod_matrix(net),
        ],
        "composition": [
            called,
            net.get_output_values(net),
            net.get_results_by_nodes(use_names=True),
        ],
    }


def script_log_layouts(lib):
    a, b = layer(lib), layer(lib, 2, lib.Logistic)
    net = lib.Composition([a, link(lib, 1, 2, 2), b])
    b.set_log_conditions(["value", "variable", "RESULT"])
    for trials in (2, 1):
        net.run({a: normal(1, trials, 2)}, context="subject")
    columns = b.log.nparray_dictionary()["subject"]
    return [
        list(columns.items()),
        b.logged_items,
        *(b.log.nparray(entries="value", header=header) for header in (True, False)),
    ]
