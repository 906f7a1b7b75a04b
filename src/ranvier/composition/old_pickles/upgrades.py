"""What each class of the first release lacked, or held in another form.

An object is upgraded in place, so that all that refers to it stays right. What it refers to may
not be filled yet, except that the members of a composition are filled before it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ranvier import keywords as kw
from ranvier import schedules
from ranvier.component import Handle, Slot
from ranvier.component.modulation import ControlProjection
from ranvier.component.pickles import LAYOUT
from ranvier.component.state import Version
from ranvier.composition.old_pickles.contexts import upgrade_contexts
from ranvier.errors import FileError
from ranvier.functions.costs import TransferWithCosts
from ranvier.functions.integrators import AdaptiveIntegrator
from ranvier.functions.learning import BackPropagation
from ranvier.graph.autoassociation import AutoAssociativeProjection
from ranvier.graph.conditions import Never
from ranvier.graph.graph import Graph
from ranvier.graph.learning import SEED
from ranvier.graph.projections import MappingProjection
from ranvier.graph.termination import CHANGE
from ranvier.graph.weights import Start
from ranvier.graph.wiring import Waiting
from ranvier.lowering.request import Request
from ranvier.training.resuming import span_of
from ranvier.training.runtime import Runtime, runtime_of
from ranvier.training.schedule import factors_for
from ranvier.training.settings import Settings
from ranvier.training.sources import Source

# Classes go by name here, since some of them belong to higher layers.
_ADDED: dict[str, dict[str, object]] = {
    "Component": {"_layout": LAYOUT},
    "Function": {"_default_variable": None},
    "NormalDist": {"seed": None},
    "UniformDist": {"seed": None},
    "SoftMax": {"per_item": True, "adaptive": False, "seed": None},
    "Port": {"connections": None},
    "InputPort": dict.fromkeys(("function", "weight", "exponent", "_shadowed")),
    "ControlSignal": {"samples": None},
    "Mechanism": {
        "execute_until_finished": True,
        "max_iterations": None,
        "max_executions_before_finished": None,
    },
    "TransferMechanism": {
        "has_initializers": None,
        "on_resume_integrator_mode": kw.CURRENT_VALUE,
        "termination_comparison_op": kw.LESS_THAN_OR_EQUAL,
        "_criterion": CHANGE,
        "_had_unit_rates": False,
    },
    "ControlMechanism": {
        "objective_mechanism": None,
        "combine_costs": None,
        "compute_reconfiguration_cost": None,
        "compute_net_outcome": None,
        "_shared_modulation": kw.MULTIPLICATIVE,
    },
    "MappingProjection": {"feedback": None, "exclude_in_autodiff": False, "_crossbar": None},
    "Composition": {"_companions": None},
    "Pathway": {"composition": None},
}
_REQUEST = (
    *("trains", "is_learning", "batch", "short_batch", "repeats", "records", "frozen"),
    *("untrained", "ending", "resets", "overrides", "part", "columns", "reward"),
)


def upgrade(old: object) -> None:
    """Give an object all that its class and its bases have gained."""
    bases = [base for base in type(old).__mro__[::-1] if base.__module__.startswith("ranvier.")]
    for base in bases:
        vars(old).update(_ADDED.get(base.__name__, {}) | vars(old))
    for base in bases:
        if base.__name__ in _CHANGED:
            _CHANGED[base.__name__](old, vars(old))


def _member(member: Any, own: dict[str, Any]) -> None:
    own["aux_components"] = []


def _input_port(port: Any, own: dict[str, Any]) -> None:
    senders = own.pop("sources")
    own.update(shadows=[], connections=senders if senders and port.parent is None else None)


def _control_signal(signal: Any, own: dict[str, Any]) -> None:
    targets = own.pop("targets")
    links = [ControlProjection(None, Handle(slot.owner, slot.name)) for slot in targets]
    own.update(control_projections=links, costs=TransferWithCosts().owned_by(signal))
    for slot, link in zip(targets, links, strict=True):
        link.sender = signal
        if slot.name == kw.INTEGRATION_RATE and signal.width > 1:
            vars(slot.owner)["_had_unit_rates"] = True


def _mechanism(mechanism: Any, own: dict[str, Any]) -> None:
    if own.get("reset_stateful_function_when") is None:
        own["reset_stateful_function_when"] = Never()
    own["starting_outputs"] = {}


def _transfer(mechanism: Any, own: dict[str, Any]) -> None:
    own["_noise_source"], own["_integrator"] = own.pop("noise_source"), AdaptiveIntegrator()
    own["_integrator"].owned_by(mechanism).hand_over()
    own["_had_unit_rates"] |= np.ndim(own["declared"].get(kw.INTEGRATION_RATE)) > 0
    own["_began_integrating"] = own["integrator_mode"]
    mechanism.integrator_mode = own["integrator_mode"]


def _recurrent(mechanism: Any, own: dict[str, Any]) -> None:
    if type(link := own["recurrent_projection"]) is MappingProjection:
        link.__class__ = AutoAssociativeProjection


def _projection(projection: Any, own: dict[str, Any]) -> None:
    del own["_built"]
    own["starts"] = {kw.MATRIX: Start(own.pop("spec"))}


def _pathway(pathway: Any, own: dict[str, Any]) -> None:
    del own["learning_components"]
    own["learning_function"] = BackPropagation if own.pop("learns") else None


def _composition(graph: Any, own: dict[str, Any]) -> None:
    own.update(_version=Version(), flexible=set(), _indexes={})
    runtime = own["_runtime"] = Runtime(graph)
    runtime.device, runtime.last_mode = own.pop("device"), own.pop("last_execution_mode")
    runtime.default_state, runtime.states = own.pop("default_state"), own.pop("states")
    del own["_derived"]
    links, own["waiting"] = own["waiting"], Waiting()
    for place, link in enumerate(links):
        own["waiting"]._by_absent.setdefault(link.sender.owner, []).append((0, place, link))
    for pathway in own["_pathways"]:
        pathway.composition = graph
    Graph.__setstate__(graph, dict(own))  # Its members must know it before it is flattened.
    upgrade_contexts(graph)


def _ensemble(ensemble: Any, own: dict[str, Any]) -> None:
    own.update(runtime=runtime_of(own["net"]), slots=[link.slot for link in own["projections"]])


def _fitness(fitness: Any, own: dict[str, Any]) -> None:
    del own["_crews"]
    own.update(_workers={}, _prepared=None)


def _supervised(fitness: Any, own: dict[str, Any]) -> None:
    own.update(_data=own["_data"][:2], _loss=own["_data"][2], _validation=None)


def _task(task: Any, own: dict[str, Any]) -> None:
    """It held the order of its data, and now holds the sampler that gives that order."""
    net, order, data = own["_net"], own.pop("_order"), own["_data"]
    request = own["_request"] = Request(**dict(zip(_REQUEST, own["_request"], strict=False)))
    state, source = net.state_in(), Source(data, data.size, data.size)
    plain = Settings(own.pop("_mode"), learns=True, steps=task.steps, reward=request.reward)
    for shuffles in (False, True):
        settings = plain._replace(batch=request.batch, repeats=request.repeats, shuffles=shuffles)
        sampler = source.sampler(settings, int(state.read(Slot(net, SEED))))
        steps = span_of(runtime_of(net).history(state), settings, source, sampler).steps
        if np.array_equal(sampler.order(steps.start, task.steps), order):
            factors = factors_for(settings._replace(schedule=schedules.constant()), task.steps)
            own.update(_settings=settings, _sampler=sampler, _steps=steps, _factors=factors)
            own["_short_batch"] = sampler.short_batch
            return
    raise FileError(
        f"{task!r} was pickled by the first release, in a context that the pickle does not hold; "
        "make the task again from its composition and data"
    )


_CHANGED: dict[str, Callable[[Any, dict[str, Any]], None]] = {
    "Member": _member,
    "InputPort": _input_port,
    "ControlSignal": _control_signal,
    "Mechanism": _mechanism,
    "TransferMechanism": _transfer,
    "RecurrentTransferMechanism": _recurrent,
    "MappingProjection": _projection,
    "Pathway": _pathway,
    "Composition": _composition,
    "Ensemble": _ensemble,
    "Fitness": _fitness,
    "Supervised": _supervised,
    "Task": _task,
}
