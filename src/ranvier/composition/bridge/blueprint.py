"""Lower a network to the programs that its torch module runs."""

from collections.abc import Mapping
from typing import NamedTuple

from ranvier import ir
from ranvier import keywords as kw
from ranvier.backends.torch import Supplied
from ranvier.component import Scope, Slot
from ranvier.errors import ModeError, SettingError
from ranvier.graph.clock import Clock
from ranvier.graph.learning import LEARNED_TRIALS, RUN_TRIALS, TRIAL_NUMBER
from ranvier.graph.mechanisms import Mechanism
from ranvier.graph.projections import is_weights
from ranvier.ir import ANY, Node
from ranvier.lowering import eligibility
from ranvier.lowering.lowered import Lowered, close
from ranvier.lowering.network import Network
from ranvier.lowering.request import INPUT, OVERRUN, Request
from ranvier.lowering.step import SENT, read_weights, trial_scope
from ranvier.lowering.trial import Arrivals, Trial

POSITION = "position in the batch"


class _RelayedTrial(Trial):
    """A trial in which each value passes through the module of its mechanism."""

    def __init__(self, network: Network) -> None:
        super().__init__(network, Request())
        self._relays = {node: Supplied(at) for at, node in enumerate(network.mechanisms)}

    def _fire(self, mechanism: Mechanism, scope: Scope, clock: Clock, arrivals: Arrivals) -> None:
        super()._fire(mechanism, scope, clock, arrivals)
        ports, items = range(len(mechanism.input_ports)), range(len(mechanism.widths))
        variable = [scope.read(Slot(mechanism, kw.VARIABLE, port)) for port in ports]
        value = [scope.read(Slot(mechanism, kw.VALUE, item)) for item in items]
        value = ir.foreign(self._relays[mechanism], [*variable, *value], [x.type for x in value])
        if mechanism.exclude_from_gradient_calc:
            value = [ir.stop_gradient(item) for item in value]
        mechanism.write(scope, kw.VALUE, value)


class Forward(NamedTuple):
    """A batch of trials. It records what the output ports send, and then any overrun.

    The slots in ``rows`` have an entry for each trial. If the batch writes no state, the program
    is that of one trial, to be run with a leading axis on those slots.
    """

    lowered: Lowered
    rows: tuple[Slot, ...]
    counter: Slot


class Blueprint(NamedTuple):
    """The programs for evaluation, for training, and for going back to the starting state."""

    evaluating: Forward
    training: Forward
    restart: Lowered

    @property
    def stored(self) -> list[Slot]:
        """The slots that last from one call to the next, apart from weights."""
        slots = list(self.restart.reads)
        for lowered, rows, _ in (self.evaluating, self.training):
            slots += [slot for slot in (*lowered.reads, *lowered.writes) if slot not in rows]
        return [slot for slot in dict.fromkeys(slots) if not is_weights(slot)]


def lower_module(network: Network) -> Blueprint:
    """The programs that the torch module of a network runs."""
    network.check()
    for projection in (p for p in network.projections if p.crossbar is not None):
        raise SettingError(
            f"{projection!r} is on a crossbar, which a composition's torch module cannot pulse; "
            "build torch layers, and use analog.convert(module, crossbar=...)"
        )
    evaluating, training = (_forward(network, is_learning) for is_learning in (False, True))
    state = {*evaluating.lowered.writes, *training.lowered.writes}
    for callback in ir.callbacks(training.lowered.program):
        raise ModeError(
            f"{callback} runs as Python ({callback.reason}), so it cannot be part of a torch "
            "module; write it so that it can be traced"
        )
    scope = Scope()
    for mechanism in network.mechanisms:
        if any(slot.owner.root is mechanism for slot in state):
            mechanism.restart(scope)
    for projection in network.eligible:
        eligibility.clear(projection, scope)
    scope.written = {slot: x for slot, x in scope.written.items() if slot in state}
    return Blueprint(evaluating, training, close(scope, {}, tidy=True))


def _trial(network: Network, scope: Scope) -> Lowered:
    """One trial, which writes only the state that the next one reads."""
    overrun = Slot(network.root, OVERRUN)
    found = _RelayedTrial(network).run(scope)
    records = {Slot(port, SENT): port.send(scope) for port in network.output_ports}
    if overrun in found:
        records[overrun] = found[overrun]
    written = scope.written
    scope.written = {slot: x for slot, x in written.items() if slot in scope.inputs}
    while True:
        trial = close(scope, records, tidy=True)
        if set(trial.writes) <= set(trial.reads):
            return trial
        scope.written = {slot: written[slot] for slot in trial.writes if slot in trial.reads}


def _forward(network: Network, is_learning: bool) -> Forward:
    root = network.root
    counter = Slot(root, LEARNED_TRIALS if is_learning else RUN_TRIALS)
    trial = _trial(network, trial_scope(network, is_learning=is_learning))

    scope = trial_scope(network, is_learning=is_learning)
    read_weights(network, scope)
    eligibility.attach(network, scope)

    position = Slot(root, POSITION)
    types = {position: ir.Type((), ir.Kind.INT)}
    types |= {Slot(port, INPUT): ir.Type((port.width,)) for port in network.input_ports}

    def run(known: Mapping[Slot, Node]) -> list[Node]:
        at = known[position]
        known = {**known, Slot(root, TRIAL_NUMBER): at, counter: scope.read(counter) + at}
        return trial(lambda slot, of: known[slot] if slot in known else scope.read(slot, of))

    def step(state: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
        outputs = run(dict(zip([*trial.writes, *types], [*state, *rows], strict=True)))
        return outputs[: len(state)], outputs[len(state) :]

    if trial.writes:
        tables = [
            scope.read(slot, ir.Type((ANY, *of.shape), of.kind)) for slot, of in types.items()
        ]
        last, records = ir.scan(step, [scope.read(slot) for slot in trial.writes], tables)
    else:
        last, records = [], run({slot: scope.read(slot, of) for slot, of in types.items()})
    scope.written = dict(zip(trial.writes, last, strict=True))
    lowered = close(scope, dict(zip(trial.records, records, strict=True)), tidy=True)
    return Forward(lowered, tuple(types), counter)
