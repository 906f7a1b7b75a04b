"""Networks that between them use everything that a checkpoint must hold, with data by name."""

import numpy as np

import ranvier as rv
from ranvier.functions import effects
from ranvier.updates import Rule

TRIALS = 10
RECORDS = (
    *("results", "learning_results", "value"),
    *("torch_losses", "trial_losses", "torch_sample_values", "torch_targets"),
)


class Softsign(rv.Function):
    gain = rv.Parameter(1.0)
    power = rv.Parameter(2.0, low=0)

    def formula(self, x, gain, power):
        return gain * x / (1 + abs(gain * x) ** power)


def signum(param, grad, m, learning_rate):
    m = 0.9 * m + 0.1 * grad
    return {"param": param - learning_rate * np.sign(m), "m": m}


def layer(name, width, function=rv.Logistic, **options):
    return rv.TransferMechanism(name=name, input_shapes=width, function=function, **options)


def link(**options):
    return rv.MappingProjection(matrix=rv.XavierMatrix(), **options)


def plain(**options):
    """Adam, dropout and noise, with no seed."""
    hidden = layer("hidden", 5, [rv.Tanh(gain=1.5), rv.Dropout(p=0.2)], noise=rv.NormalDist())
    hidden.noise_source.standard_deviation = 0.1
    hidden.set_log_conditions(rv.VALUE)
    pathway = [layer("in", 3, rv.Linear), link(name="first"), hidden, link(), layer("out", 2)]
    options = {"optimizer_type": "adam", "learning_rate": 0.05, "name": "plain", **options}
    return rv.AutodiffComposition(pathway, **options)


def nested(**options):
    """Two levels of nesting, a bias, an integrator with a trace, recurrence and feedback."""
    loop = rv.RecurrentTransferMechanism(name="loop", input_shapes=3, function=rv.Tanh, hetero=0.1)
    slow = layer("slow", 4, integrator_mode=True, integration_rate=[0.1, 0.2, 0.3, 0.4])
    core = rv.AutodiffComposition([loop, link(), slow], name="core", learning_rate=0.2, seed=5)
    gate = layer("gate", 4, clip=(0.1, None))
    inner = rv.AutodiffComposition([core, link(name="w"), gate], name="inner")
    first, out = layer("in", 3, rv.Linear), layer("out", 2)
    net = rv.AutodiffComposition(
        [first, link(name="w"), inner, link(learning_rate=0.3), out],
        weight_decay=0.01,
        learning_rate={"w": 0.1, rv.DEFAULT_LEARNING_RATE: 0.05},
        name="nested",
        **options,
    )
    bias = rv.ProcessingMechanism(name="bias", default_variable=[1.0])
    net.add_node(bias, rv.NodeRole.BIAS)
    net.add_projection(link(), bias, out)
    net.add_projection(link(learnable=False), out, first, feedback=True)
    net.projections["w"].set_log_conditions(rv.MATRIX)
    return net


def custom(**options):
    """A user's functions, gradient, class, loss and rule, in float32, with analog weights."""
    spike = rv.UserDefinedFunction(
        lambda x, level: (x > level) * 1.0, backward=lambda g, x: g / (1 + abs(x)) ** 2, level=0.1
    )
    device = [effects.Clamp(), effects.ReducePrecision(precision=16), lambda w: w * 0.9]
    pathway = [
        layer("in", 3, lambda x: x * np.tanh(np.log1p(np.exp(x)))),
        link(transformation=device),
        layer("spikes", 6, spike),
        link(backward_matrix=np.linspace(-1, 1, 12).reshape(6, 2)),
        layer("out", 2, [Softsign(gain=1.5), rv.Linear(slope=[1.0, 2.0])]),
    ]
    return rv.AutodiffComposition(
        pathway,
        optimizer_type=Rule(signum, ["m"]),
        loss_spec=lambda y, t: np.log(np.cosh(y - t)).mean(),
        learning_rate=0.01,
        dtype="float32",
        name="custom",
        **options,
    )


def controlled(**options):
    """Ragged ports, control, a controller, conditions, a local rule and a learning pathway."""
    squares = {rv.NAME: "squares", rv.FUNCTION: lambda x: x * x}
    first = layer("in", 3, rv.Linear, output_ports=[rv.RESULT, rv.MEAN, squares])
    merge = rv.ProcessingMechanism(
        name="merge",
        input_ports=[
            {rv.NAME: "gated", rv.VARIABLE: [0, 0, 0], rv.COMBINE: rv.PRODUCT},
            {rv.NAME: "own", rv.VARIABLE: [0.5], rv.DEFAULT_INPUT: rv.DEFAULT_VARIABLE},
        ],
        function=rv.Concatenate(scale=0.5),
    )
    out, memory = layer("out", 2), layer("memory", 2, Softsign, integrator_mode=True)
    net = rv.Composition(name="controlled", **options)
    net.add_backpropagation_learning_pathway(
        [first, link(), merge, link(), out], 0.2, rv.Loss.SSE, name="taught"
    )
    net.add_projection(link(learning_rule="oja", learning_rate=0.01), first, memory)
    attention = rv.ControlMechanism(
        name="attention",
        monitor_for_control=first.output_ports[rv.MEAN],
        function=rv.Logistic,
        control_signals=[(rv.GAIN, out), rv.ControlSignal((rv.GAIN, memory), rv.OVERRIDE)],
    )
    net.add_node(attention)
    net.add_controller(
        rv.ControlMechanism(
            name="boss",
            monitor_for_control=memory,
            function=lambda x: x.mean(),
            control_signals=rv.ControlSignal((rv.BIAS, attention), rv.ADDITIVE),
            default_allocation=0.25,
        )
    )
    net.scheduler.add_condition(memory, rv.All(rv.EveryNCalls(first, 2), rv.Not(rv.AtTrialStart())))
    memory.reset_stateful_function_when = rv.AtTrial(2)
    memory.set_log_conditions("mod_gain")
    net.exclude_node_roles(memory, rv.NodeRole.OUTPUT)
    net.termination_processing = {rv.TimeScale.TRIAL: rv.Any(rv.AllHaveRun(), rv.AtPass(4))}
    return net


def models(**options):
    """Subclasses of compositions, mechanisms and functions: a GRU and an episodic memory."""
    first, out = layer("in", 3, rv.Linear), layer("out", 2)
    gru = rv.GRUComposition(3, 2, bias=True, name="gru")
    memory = rv.EMComposition([[0, 0], [0, 0, 0]], 4, memory_fill=(0.0, 0.1), name="memory")
    net = rv.AutodiffComposition([first, gru], learning_rate=0.1, name="models", **options)
    net.add_node(memory)
    net.add_projection(link(), gru, memory.input_nodes[0])
    net.add_projection(link(learnable=False), first, memory.input_nodes[1])
    for node in memory.retrieved_nodes:
        net.add_projection(link(), node, out)
    return net


NETWORKS = {build.__name__: build for build in (plain, nested, custom, controlled, models)}


def data(net):
    rng = np.random.default_rng(0)
    return {
        "inputs": {net.nodes["in"]: rng.normal(size=(TRIALS, 3))},
        "targets": {net.nodes["out"]: rng.random((TRIALS, 2))},
    }


def train(net, steps, shuffles=True, **options):
    """Shuffled minibatches of three, so that an epoch has four steps and the last is short."""
    net.learn(**data(net), steps=steps, minibatch_size=3, randomize_minibatches=shuffles, **options)
    return net


def weights(net, context=None):
    network, state = net.network, net.state_in(context)
    return {network.path_name(p): p.matrix.get(state).copy() for p in network.projections}


def snapshot(net):
    """All that a user can read off a composition, as lists that compare exactly."""
    network = net.network
    seen = {name: _lists(getattr(net, name)) for name in RECORDS}
    seen |= {name: matrix.tolist() for name, matrix in weights(net).items()}
    seen |= {network.path_name(m): _lists([m.value, m.variable]) for m in network.mechanisms}
    for member in (*network.mechanisms, *network.projections):
        for context, log in member.log.nparray_dictionary().items():
            # Runs are numbered by call, and trials within it, so these tell where calls were cut.
            seen[member.name, context] = {
                item: _lists(rows) for item, rows in log.items() if item not in ("Run", "Trial")
            }
    return seen


def _lists(value):
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.tolist()
    return [_lists(item) for item in value]
