"""Random mixtures of features agree with a torch loop, and across modes."""

from dataclasses import dataclass, field

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.networks import close

import ranvier as rv

TRIALS, RATE = 5, 0.05
FUNCTIONS = {rv.Logistic: torch.sigmoid, rv.Tanh: torch.tanh, rv.SoftMax: lambda x: x.softmax(-1)}


@dataclass(eq=False)
class Unit:
    """A node of a random graph. With two ports, it joins them end to end after its function."""

    ports: list
    function: type
    is_product: bool = False
    leak: float | None = None
    is_controlled: bool = False
    ancestors: set = field(default_factory=set)

    @property
    def width(self):
        return sum(self.ports)


@dataclass(eq=False)
class Edge:
    sender: Unit
    receiver: Unit
    port: int
    matrix: np.ndarray
    is_feedback: bool
    learns: bool


class Design:
    """Units in order. The first is a cue and the second a stimulus; a run of the rest is nested."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.units, self.edges = [Unit([1], rv.Logistic), self.unit(1)], []
        for _ in range(random.integers(2, 6)):
            unit = self.unit(random.choice([1, 1, 2]))
            unit.is_product, unit.is_controlled = random.random(2) < 0.3
            for port in range(len(unit.ports)):
                for sender in random.choice(self.units, random.integers(1, 3), replace=False):
                    self.join(sender, unit, port, is_feedback=False)
                    unit.ancestors |= {sender, *sender.ancestors}
            if earlier := [
                u for u in self.units[2:] if u in unit.ancestors and random.random() < 0.3
            ]:
                self.join(unit, earlier[0], 0, is_feedback=True)
            self.units.append(unit)
        if not any(edge.sender is self.units[0] for edge in self.edges):
            self.join(self.units[0], self.units[-1], 0, is_feedback=False)
        first, last = sorted(random.integers(2, len(self.units) + 1, 2))
        self.nested = self.units[first:last]
        senders = {edge.sender for edge in self.edges if not edge.is_feedback}
        self.outputs = [unit for unit in self.units if unit not in senders]
        self.inputs = {unit: random.normal(size=(TRIALS, unit.width)) for unit in self.units[:2]}
        self.targets = {unit: random.random((TRIALS, unit.width)) for unit in self.outputs}
        self.batch, self.optimizer = int(random.integers(1, 5)), random.choice(["SGD", "Adam"])

    def unit(self, ports):
        widths = self.random.choice([1, 2, 3, 5, 9, 17], ports).tolist()
        leak = self.random.uniform(0.2, 0.8) if self.random.random() < 0.3 else None
        return Unit(widths, self.random.choice(list(FUNCTIONS)), leak=leak)

    def join(self, sender, receiver, port, is_feedback):
        matrix = self.random.normal(0, 0.5, (sender.width, receiver.ports[port]))
        learns = self.random.random() < 0.8
        self.edges.append(Edge(sender, receiver, port, matrix, is_feedback, learns))

    def build(self):
        nodes = {unit: self.mechanism(unit) for unit in self.units}
        inner = rv.Composition(nodes=[nodes[unit] for unit in self.nested])
        net = rv.AutodiffComposition(optimizer_type=self.optimizer, learning_rate=RATE)
        net.add_nodes([inner if unit in self.nested else nodes[unit] for unit in self.units])
        links = []
        for edge in self.edges:
            port = nodes[edge.receiver].input_ports[edge.port]
            links.append(rv.MappingProjection(nodes[edge.sender], port, edge.matrix, edge.learns))
            holder = inner if {edge.sender, edge.receiver} <= set(self.nested) else net
            holder.add_projection(links[-1], feedback=edge.is_feedback)
        if gains := [(rv.GAIN, nodes[unit]) for unit in self.units if unit.is_controlled]:
            cue = nodes[self.units[0]]
            net.add_node(rv.ControlMechanism(monitor_for_control=cue, control_signals=gains))
        return net, nodes, links

    @staticmethod
    def mechanism(unit):
        combine = rv.PRODUCT if unit.is_product else rv.SUM
        return rv.TransferMechanism(
            input_ports=[{rv.INPUT_SHAPES: width, rv.COMBINE: combine} for width in unit.ports],
            function=[unit.function, rv.Concatenate],
            integrator_mode=unit.leak is not None,
            integration_rate=unit.leak,
        )

    def is_in_a_loop(self, unit):
        backward = [edge for edge in self.edges if edge.is_feedback]
        reached, stack = set(), [unit]
        while stack and backward:
            sender = stack.pop()
            found = {edge.receiver for edge in self.edges if edge.sender is sender} - reached
            reached |= found
            stack += found
        return unit in reached


class Reference:
    """The same network as a torch loop over trials."""

    def __init__(self, design):
        self.design, self.results = design, []
        self.weights = {e: torch.tensor(e.matrix, requires_grad=True) for e in design.edges}
        self.sums = {u: [torch.zeros(n).double() for n in u.ports] for u in design.units}
        self.values = {unit: self.respond(unit, self.sums[unit], 1) for unit in design.units}
        # For each edge with an eligibility trace: the sender's activity, integrated.
        self.traces = {
            edge: torch.zeros(edge.sender.width).double()
            for edge in design.edges
            if edge.receiver.leak and not edge.receiver.is_product
            if not design.is_in_a_loop(edge.receiver)
        }

    @staticmethod
    def respond(unit, ports, gain):
        return torch.cat([FUNCTIONS[unit.function](gain * x) for x in ports])

    def arriving(self, unit, port, trial):
        if unit in self.design.inputs:
            return torch.tensor(self.design.inputs[unit][trial])
        edges = [e for e in self.design.edges if e.receiver is unit and e.port == port]
        for edge in self.traces.keys() & edges:
            self.traces[edge] = self.traces[edge].lerp(self.values[edge.sender].detach(), unit.leak)
        terms = torch.stack([self.values[edge.sender] @ self.weights[edge] for edge in edges])
        return terms.prod(0) if unit.is_product else terms.sum(0)

    def trial(self, trial):
        for unit in self.design.units:
            ports = [self.arriving(unit, port, trial) for port in range(len(unit.ports))]
            if unit.leak:
                pairs = zip(self.sums[unit], ports, strict=True)
                ports = self.sums[unit] = [old.lerp(x, unit.leak) for old, x in pairs]
            gain = self.values[self.design.units[0]] if unit.is_controlled else 1
            self.values[unit] = self.respond(unit, ports, gain)
        self.results += [self.values[unit].detach().numpy() for unit in self.design.outputs]
        errors = [self.values[u] - torch.tensor(t[trial]) for u, t in self.design.targets.items()]
        return sum((error**2).mean() for error in errors)

    def cut_the_past(self):
        self.values = {unit: value.detach() for unit, value in self.values.items()}
        self.sums = {unit: [x.detach() for x in sums] for unit, sums in self.sums.items()}
        for edge, trace in self.traces.items():
            sums, weights = self.sums[edge.receiver], self.weights[edge]
            sums[edge.port] = sums[edge.port] + trace @ (weights - weights.detach())

    def learn(self, epochs):
        learning = [weights for edge, weights in self.weights.items() if edge.learns]
        groups = [{"params": learning, "lr": RATE}]
        optimizer = getattr(torch.optim, self.design.optimizer)(groups)
        for trials in torch.arange(TRIALS).split(self.design.batch) * epochs:
            self.cut_the_past()
            optimizer.zero_grad()
            (sum(map(self.trial, trials.tolist())) / len(trials)).backward()
            optimizer.step()


def flat(results):
    return [np.asarray(port) for trial in results for port in trial]


def keyed(nodes, data):
    return {nodes[unit]: table for unit, table in data.items()}


@settings(max_examples=16)
@given(st.integers(0, 10**6))
def test_training_agrees_with_a_torch_loop(seed):
    design = Design(seed)
    reference = Reference(design)
    reference.learn(epochs=2)
    # Adam divides by the size of a gradient, and so magnifies the rounding of one near zero.
    tolerance = 1e-9 if design.optimizer == "SGD" else 1e-7
    net, nodes, links = design.build()
    for mode in rv.ExecutionMode:
        data = keyed(nodes, design.inputs), keyed(nodes, design.targets)
        net.learn(*data, epochs=2, minibatch_size=design.batch, execution_mode=mode, context=mode)
        close(flat(net.results), reference.results, tolerance)
        wanted = [weights.detach().numpy() for weights in reference.weights.values()]
        close([link.matrix.base for link in links], wanted, tolerance)


def random_condition(random, nodes, mechanisms):
    node, count = random.choice(nodes), int(random.integers(1, 4))
    options = [
        rv.EveryNCalls(node, count),
        rv.AfterNCalls(node, count),
        rv.EveryNPasses(count),
        rv.Not(rv.AtPass(count - 1)),
        rv.Any(rv.AtTrial(count), rv.AtNCalls(node, count)),
        rv.Threshold(random.choice(mechanisms), rv.VALUE, random.random(), "<", (0, 0)),
    ]
    return options[random.integers(len(options))]


@settings(max_examples=14)
@given(st.integers(0, 10**6))
def test_schedules_and_logs_agree_across_modes_and_with_one_time_step_at_a_time(seed):
    design = Design(seed)
    (net, nodes, _), random = design.build(), design.random
    mechanisms, passes = list(nodes.values()), int(random.integers(1, 9))
    for node in random.choice(net.nodes, 2):
        net.scheduler.add_condition(node, random_condition(random, net.nodes, mechanisms))
    early = rv.All(rv.AfterNPasses(1), random_condition(random, net.nodes, mechanisms))
    net.termination_processing = {rv.TimeScale.TRIAL: rv.Any(rv.AfterNPasses(passes), early)}
    logged = random.choice(mechanisms)
    logged.set_log_conditions([rv.VALUE, "mod_gain"])
    inputs = keyed(nodes, design.inputs)
    net.run(inputs, call_after_time_step=lambda: None, execution_mode=rv.ExecutionMode.Python)
    results, log = flat(net.results), logged.log.to_dataframe(contexts=net).iloc[:, 1:]
    for mode in rv.ExecutionMode:
        net.run(inputs, execution_mode=mode, context=mode)
        close(flat(net.results), results)
        close(logged.log.to_dataframe(contexts=mode).iloc[:, 1:], log)
