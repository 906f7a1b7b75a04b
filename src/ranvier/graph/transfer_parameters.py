"""The parameters of a TransferMechanism that take more than a plain number."""

from typing import Any, TypeAlias

import numpy as np

from ranvier import checks
from ranvier.component import ContextKey, Handle, Parameter, Setting, Slot, State
from ranvier.component.rows import by_port
from ranvier.errors import SettingError
from ranvier.functions.noise import as_source
from ranvier.ir import Array

# The mechanism is built from these, so its class cannot be named here.
Owner: TypeAlias = Any


def _is_open(bound: object) -> bool:
    return bound is None or (isinstance(bound, float | np.floating) and abs(bound) == np.inf)


def as_bounds(what: str, value: Any) -> tuple[float | None, float | None] | None:
    """A pair of (lowest, highest), with None for a side that is open."""
    if value is None:
        return None
    is_sequence = isinstance(value, list | tuple | np.ndarray)
    if not is_sequence or np.array(value, object).shape != (2,):
        raise checks.refuse(what, "a pair of (lowest, highest)", value)
    low, high = (None if _is_open(bound) else checks.number(what, bound) for bound in value)
    if low is not None and high is not None and low > high:
        raise checks.refuse(what, "in the order (lowest, highest)", value)
    return low, high


class PerUnit(Parameter):
    """One number, one for each unit, or one for each unit of each port."""

    def check(self, component: Owner, value: Any) -> Array:
        """The value as one number, or as one vector over all ports."""
        what, widths = f"{self.name} of {component!r}", component.drive_widths
        if len(set(widths)) > 1 and np.iterable(value) and len(list(value)) == len(widths):
            value = np.concatenate(component.one_trial(what, value, widths))
        array = super().check(component, value)
        if array.size == 1:
            return array.reshape(())
        if array.size == sum(widths) and array.shape[-1] in (array.size, widths[0]):
            return array.ravel()
        if {array.size} == set(widths):
            return np.tile(array.ravel(), len(widths))
        raise checks.refuse(what, f"one number, or one for each unit of the widths {widths}", array)


class Noise(PerUnit):
    """Numbers, or a distribution, which the mechanism keeps as its ``noise_source``."""

    def fitted(self, component: Owner, value: object) -> Array:
        """Only numbers can differ between contexts."""
        if (source := component.noise_source) is not None:
            raise SettingError(
                f"the noise of {component!r} is {source!r} in every context, call and sweep; "
                f"vary one of its parameters, {list(source.specs)}"
            )
        return super().fitted(component, value)

    def assign(self, component: Owner, value: Any, context: ContextKey) -> None:
        """Set the numbers, or the distribution."""
        source = as_source(f"noise of {component!r}", value)
        if source is not None and context is not None:
            raise SettingError(f"the noise of {component!r} has one distribution in all contexts")
        super().assign(component, value if source is None else 0.0, context)
        if source is not None or (component.noise_source is not None and context is None):
            component.noise_source = source


class IntegrationRate(PerUnit):
    """Tells its mechanism when the units come to differ, which shapes eligibility traces."""

    def check(self, component: Owner, value: Any) -> Array:
        """The value, within the range of the integrator's own rate."""
        array, rate = super().check(component, value), type(component.integrator_function).rate
        for extreme in (array.min(), array.max()):
            checks.number(f"{self.name} of {component!r}", extreme, rate.low, rate.high)
        return array

    def assign(self, component: Owner, value: object, context: ContextKey) -> None:
        """Set the rate."""
        super().assign(component, value, context)
        if np.ndim(component.declared.get(self.name)) and not component._had_unit_rates:
            component._had_unit_rates = True


class TerminationThreshold(Parameter):
    """A number, or None for no threshold, which is kept as one that every change is below."""

    def __init__(self) -> None:
        super().__init__(np.inf)

    def check(self, component: Owner, value: object) -> Array:
        """The value as one number."""
        if value is None or (isinstance(value, float | np.ndarray) and np.all(value == np.inf)):
            return np.asarray(np.inf)
        if (array := super().check(component, value)).size != 1:
            raise checks.refuse(f"{self.name} of {component!r}", "one number, or None", array)
        if component.measures_change:
            checks.number(f"{self.name} of {component!r}", array.item(), low=0)
        return array.reshape(())

    def assign(self, component: Owner, value: object, context: ContextKey) -> None:
        """Set the threshold. Once no context has one, the program needs no loop."""
        super().assign(component, value, context)
        is_used = any(state.holds(Slot(component, self.name)) for state in _states(component))
        if value is None and context is None and not is_used and self.name in component.declared:
            del component.declared[self.name]
            component._edited()


class IntegratorMode(Parameter, Setting[bool]):  # type: ignore[misc]
    """True or False. It shapes the program until a context, call or sweep gives its own value."""

    def __init__(self, is_on: bool = False, name: str = "") -> None:
        super().__init__(float(is_on))
        self.name = name

    def __get__(self, component: Owner, owner: type) -> Any:
        if component is None:
            return self
        if self.name not in component.declared:
            return vars(component)[self.name]
        return self._is_on(component, component.state_in())

    def _is_on(self, component: Owner, state: State) -> bool:
        # Reading an empty slot would flatten the composition anew after each edit.
        slot = Slot(component, self.name)
        return bool(state.read(slot) if state.holds(slot) else component.initial(slot))

    def check(self, component: Owner, value: object) -> Array:
        """The flag as a number, which is how contexts hold it."""
        if isinstance(value, np.ndarray) and value.shape == () and value in (0, 1):
            value = bool(value)
        return np.asarray(checks.flag(f"{self.name} of {component!r}", value), float)

    def assign(self, component: Owner, value: object, context: ContextKey) -> None:
        """Switch in one context, or in all that have no value of their own."""
        is_on = bool(self.check(component, value))
        were_off = [state for state in _states(component) if not self._is_on(component, state)]
        if context is None:
            # The default is what the program takes as a constant, so each mechanism has its own.
            own = IntegratorMode(is_on, self.name)
            component.specs = {**component.specs, self.name: own}
            component.__dict__[self.name] = is_on
            Parameter.assign(own, component, is_on, None)
            component._edited()
        else:
            super().assign(component, is_on, context)
        for state in were_off:
            if self._is_on(component, state):
                component.resume_integration(state)


class Integral(Handle):
    """The state of a transfer mechanism's integrator, as (ports, width)."""

    component: Owner

    def _slots(self) -> list[Slot]:
        return [Slot(self.component, self.name, i) for i in range(len(self.component.drive_widths))]

    def get(self, context: ContextKey = None) -> Array:
        """The state in a context: by default, the one most recently used."""
        state = self.component.state_in(context)
        return by_port([state.unsynched.get(slot, state.read(slot)) for slot in self._slots()])

    def _assign(self, value: object, context: ContextKey, override: bool) -> None:
        """Replace the state in a context. None sends it back to the ``initial_value``."""
        owner, widths = self.component, self.component.drive_widths
        state = owner.state_in(context, create=True)
        start = owner.specs["initial_value"].check(owner, value) if value is not None else None
        for slot, end, width in zip(self._slots(), np.cumsum(widths), widths, strict=True):
            whole = None if start is None else np.resize(start, sum(widths))
            part = owner.initial_in(slot, state) if whole is None else whole[end - width : end]
            state.write(slot, np.array(part))
        owner.forget_traces(state)


def _states(component: Owner) -> list[State]:
    """The state of every context in which a mechanism may have run."""
    states = [state for host in component.all_hosts() for state in host.all_states()]
    return [*dict.fromkeys([component.state_alone(), *states])]
