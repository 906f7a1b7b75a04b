"""The one module that ``pytorch_representation`` gives for a context, kept up to date."""

import copy
import inspect
from typing import Any

import numpy as np
import torch

from ranvier import checks
from ranvier.compatibility import current_arguments, is_own
from ranvier.component import ContextKey, State
from ranvier.composition.bridge.blueprint import lower_module
from ranvier.composition.bridge.module import PytorchCompositionWrapper, stored_tensor
from ranvier.errors import TraceError
from ranvier.graph.learning import Learner
from ranvier.training.runtime import runtime_of

_SETTABLE = ("optimizer_type", "loss_spec", "weight_decay", "learning_rate", "minibatch_size")


def build(composition: Learner, context: ContextKey) -> PytorchCompositionWrapper:
    """A new module, of the type that the composition names."""
    chosen = getattr(composition, "pytorch_composition_wrapper_type", None)
    chosen = PytorchCompositionWrapper if chosen is None else chosen
    if not (isinstance(chosen, type) and issubclass(chosen, PytorchCompositionWrapper)):
        what = f"pytorch_composition_wrapper_type of {composition!r}"
        raise checks.refuse(what, "a subclass of PytorchCompositionWrapper", chosen)
    return chosen(composition, context)


class Mirror:
    """Holds a module. Whatever changes in the composition is copied to it, and nothing else."""

    def __init__(self, composition: Learner, state: State) -> None:
        self._composition, self._state = composition, state
        self._checked, self._design = composition._version.program, self._current_design()
        self._rebuild()

    def _current_design(self) -> object:
        network = runtime_of(self._composition).network
        names = [(member, member.name) for member in network.lineage]
        return lower_module(network), names, list(network.trainers), self._composition.dtype

    def _rebuild(self) -> None:
        self._module = build(self._composition, self._state)
        self._seen = {slot: self._state.read(slot).copy() for slot in self._module._slot_names}

    def module(self) -> PytorchCompositionWrapper:
        """The module: the same one as before, unless the graph has changed."""
        # Some edits, such as a new loss, leave the module as it is.
        if self._checked != (version := self._composition._version.program):
            design, before = self._current_design(), self._design
            if design != before:
                self._rebuild()
            self._checked, self._design = version, design
        for slot, name in self._module._slot_names.items():
            if not np.array_equal(array := self._state.read(slot), self._seen[slot]):
                self._seen[slot] = array.copy()
                with torch.no_grad():
                    getattr(self._module, name).copy_(stored_tensor(self._state, slot))
        return self._module


def composition_of(module: PytorchCompositionWrapper, options: dict[str, Any]) -> Any:
    """A copy of the composition that a module came from, with the module's weights and state."""
    names = module._slot_names
    if names.source is None or not is_own(type(module).__module__):
        raise TraceError(
            "from_torch cannot read a copy or a subclass of what to_torch() gave; use "
            "copy_weights_from_torch on the composition that it came from"
        )
    (net, state), slots = copy.deepcopy((names.source, list(names)))
    assert isinstance(net, Learner)
    runtime_of(net).adopt(state)
    for slot, name in zip(slots, names.values(), strict=True):
        state.write(slot, getattr(module, name).detach().cpu().numpy().copy())
    settable = [name for name in inspect.signature(type(net)).parameters if name in _SETTABLE]
    for name, value in current_arguments("from_torch", options, settable).items():
        setattr(net, name, value)
    return net
