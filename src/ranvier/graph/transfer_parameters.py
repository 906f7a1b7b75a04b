"""The parameters of a TransferMechanism that take more than a plain number."""

from typing import Any, TypeAlias

import numpy as np

from ranvier import checks
from ranvier.component import Parameter, Setting, Slot, State
from ranvier.errors import SettingError
from ranvier.functions.custom import unbound
from ranvier.functions.distributions import Distribution
from ranvier.ir import Array

# The mechanism is built from these, so its class cannot be named here.
Owner: TypeAlias = Any


def _is_open(bound: object) -> bool:
    return bound is None or (isinstance(bound, float | np.floating) and abs(bound) == np.inf)


def as_bounds(what: str, value: Any) -> tuple[float | None, float | None] | None:
    """A pair of (lowest, highest), with None for a side that is open."""
    if value is None:
        return None
    if not isinstance(value, list | tuple | np.ndarray) or np.shape(np.array(value, object)) != (
        2,
    ):
        raise checks.refuse(what, "a pair of (lowest, highest)", value)
    low, high = (None if _is_open(bound) else checks.number(what, bound) for bound in value)
    if low is not None and high is not None and low > high:
        raise checks.refuse(what, "in the order (lowest, highest)", value)
    return low, high


class PerUnit(Parameter):
    """One number, one for each unit, or one for each unit of each port."""

    def check(self, component: Owner, value: Any) -> Array:
        """The value as one number, or as one vector over all ports."""
        what, widths = f"{self.name} of {component!r}", [p.width for p in component.input_ports]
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

    def assign(self, component: Owner, value: Any, context: object) -> None:
        """Set the numbers, or the distribution."""
        is_class = isinstance(value, type) and issubclass(value, Distribution)
        source = value() if is_class else unbound(value)
        if callable(source) and not isinstance(source, Distribution):
            wanted = "numbers, NormalDist() or UniformDist(), which draw alike in every mode"
            raise checks.refuse(f"noise of {component!r}", wanted, value)
        is_random = isinstance(source, Distribution)
        if is_random and context is not None:
            raise SettingError(f"the noise of {component!r} has one distribution in all contexts")
        super().assign(component, 0.0 if is_random else source, context)
        if is_random or (component.noise_source is not None and context is None):
            component.noise_source = source if is_random else None


class IntegrationRate(PerUnit):
    """Tells its mechanism when the units come to differ, which shapes eligibility traces."""

    def assign(self, component: Owner, value: object, context: object) -> None:
        """Set the rate."""
        super().assign(component, value, context)
        if np.ndim(component.declared.get(self.name)) and not component._had_unit_rates:
            component._had_unit_rates = True


class TerminationThreshold(Parameter):
    """A number, or None for no threshold, which is kept as one that every change is below."""

    def __init__(self) -> None:
        super().__init__(np.inf, low=0)

    def check(self, component: Owner, value: object) -> Array:
        """The value as one number."""
        if value is None or (isinstance(value, float | np.ndarray) and np.all(value == np.inf)):
            return np.asarray(np.inf)
        if (array := super().check(component, value)).size != 1:
            raise checks.refuse(f"{self.name} of {component!r}", "one number, or None", array)
        return array.reshape(())

    def assign(self, component: Owner, value: object, context: object) -> None:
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

    def assign(self, component: Owner, value: object, context: object) -> None:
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


def _states(component: Owner) -> list[State]:
    """The state of every context in which a mechanism may have run."""
    states = [state for host in component.all_hosts() for state in host.all_states()]
    return [*dict.fromkeys([component.state_alone(), *states])]
