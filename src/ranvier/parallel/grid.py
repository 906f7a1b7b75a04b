"""The axes of a sweep, and the slots that each one fills."""

import contextlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ranvier import checks
from ranvier.component import Handle, Slot
from ranvier.errors import NotFoundError, SettingError
from ranvier.functions.effects.noise import AdditiveNoise, Leakage
from ranvier.graph.learning import SEED, Rates, as_rates
from ranvier.graph.member import Member
from ranvier.ir import Array
from ranvier.keywords import DEFAULT_LEARNING_RATE
from ranvier.lowering.network import Network
from ranvier.lowering.request import rate_slot
from ranvier.training.rates import followers, own_keys

LEARNING_RATE, WEIGHT_DECAY, LEAKAGE = "learning_rate", "weight_decay", "leakage"


class Axis(NamedTuple):
    """One setting and its values. A rate has its key in a dict of rates, and a parameter none."""

    name: str
    values: Sequence[Any]
    slots: tuple[Slot, ...] = ()
    rate_key: object = None
    is_leakage: bool = False
    """Whether its values are leakages, and its slots the widths of the noise that gives them."""

    @property
    def length(self) -> int:
        """The number of values, which for a range may be more than ``len`` can give."""
        values = self.values
        return (
            (values[-1] - values[0]) // values.step + 1
            if isinstance(values, range)
            else len(values)
        )

    @property
    def is_parameter(self) -> bool:
        """Whether it fills parameters, and so is neither a rate nor the seed."""
        return self.rate_key is None and self.name != SEED

    def checked(self) -> "Axis":
        """The axis with plain numbers or arrays for values. Its parameters become inputs."""
        if self.name == SEED:
            values: list[Any] = [
                checks.seed("each seed", checks.whole("each seed", seed, 0)) for seed in self.values
            ]
        elif self.rate_key is not None:
            values = [checks.number(f"each {self.name}", rate, 0) for rate in self.values]
        elif self.is_leakage:
            values = [checks.number(f"each {self.name}", value, 0) for value in self.values]
            if max(values) >= 1:
                raise checks.refuse(f"each {self.name}", "a probability below 1", max(values))
            for slot in self.slots:
                slot.owner.specs[slot.name].vary(slot.owner)
        else:
            arrays = [checks.finite_array(f"each {self.name}", value) for value in self.values]
            values = [array if array.ndim else float(array) for array in arrays]
            for slot in self.slots:
                for value in values:
                    slot.owner.specs[slot.name].fitted(slot.owner, value)
        return self._replace(values=values)

    def label(self, position: int) -> str:
        """One value with its name. An array stands by its number."""
        value = self.values[position]
        return f"{self.name}={f'#{position}' if np.ndim(value) else f'{value:.10g}'}"

    def filling(self, position: int, others: Mapping[Slot, Array] = {}) -> dict[Slot, Array]:
        """What its slots hold for one value. Leakage refers to any precision among the others."""
        value = self.values[position]
        if self.is_leakage:
            return {slot: _width(slot, value, others) for slot in self.slots}
        if not self.is_parameter:
            return dict.fromkeys(self.slots, np.asarray(value))
        return {slot: slot.owner.specs[slot.name].fitted(slot.owner, value) for slot in self.slots}


class Grid(NamedTuple):
    """Every combination of the axes' values, numbered with the last axis changing fastest."""

    axes: tuple[Axis, ...]

    @property
    def size(self) -> int:
        """The number of members."""
        return math.prod(axis.length for axis in self.axes)

    def positions(self, member: int) -> list[int]:
        """Where a member is on each axis."""
        found = []
        for axis in reversed(self.axes):
            member, position = divmod(member, len(axis.values))
            found.append(position)
        return found[::-1]

    def settings(self, member: int) -> dict[str, Any]:
        """A member's value on each axis, by name."""
        pairs = zip(self.axes, self.positions(member), strict=True)
        return {axis.name: axis.values[position] for axis, position in pairs}

    def filling(self, member: int) -> dict[Slot, Array]:
        """What the slots of all axes hold for a member."""
        found: dict[Slot, Array] = {}
        pairs = zip(self.axes, self.positions(member), strict=True)
        for axis, position in sorted(pairs, key=lambda pair: pair[0].is_leakage):
            found |= axis.filling(position, found)
        return found

    def label(self, member: int) -> str:
        """A member's values, as a legend shows them."""
        pairs = zip(self.axes, self.positions(member), strict=True)
        return ", ".join(axis.label(position) for axis, position in pairs)


def split_rates(
    network: Network, learning_rate: object
) -> tuple[Rates, dict[object, Sequence[Any]]]:
    """Rates that hold for all members, with 0 for those that are swept; and the latter's values."""
    is_dict = isinstance(learning_rate, Mapping)
    given: Any = learning_rate if is_dict else {DEFAULT_LEARNING_RATE: learning_rate}
    given = own_keys(network, given)
    swept = {
        key: _values(LEARNING_RATE, rate)
        for key, rate in given.items()
        if not (rate is None or _is_single(rate))
    }
    return as_rates(LEARNING_RATE, {**given, **dict.fromkeys(swept, 0.0)}), swept


def read_grid(
    network: Network,
    rates: Rates,
    swept_rates: Mapping[object, Sequence[Any]],
    weight_decay: object,
    parameters: object,
    seeds: object,
) -> Grid:
    """The grid that the arguments name. Its values are not looked at yet: they may be too many."""
    axes = [_rate_axis(network, rates, key, values) for key, values in swept_rates.items()]
    if weight_decay is not None:
        values = [weight_decay] if _is_single(weight_decay) else _values(WEIGHT_DECAY, weight_decay)
        trainers = dict.fromkeys(network.trainers.values())
        axes.append(Axis(WEIGHT_DECAY, values, tuple(Slot(t, WEIGHT_DECAY) for t in trainers)))
    if parameters is not None:
        if not isinstance(parameters, Mapping):
            raise checks.refuse("parameters", 'a dict such as {"hidden.gain": [1, 2]}', parameters)
        names = _parameter_names(network)
        for key, given in parameters.items():
            tied = key if type(key) is tuple and key else (key,)
            if any(map(_is_leakage, tied)) and not all(part in names.values() for part in tied):
                axes.append(_leakage_axis(network, tied, given))
                continue
            slots = tuple(_parameter(network, names, part) for part in tied)
            name = ", ".join(names[slot] for slot in slots)
            axes.append(Axis(name, _values(name, given), slots))
    if seeds is not None:
        axes.append(Axis(SEED, _values("seeds", seeds), (Slot(network.root, SEED),)))
    for slot, count in Counter(slot for axis in axes for slot in axis.slots).items():
        if count > 1:
            raise SettingError(f"{slot.name} of {slot.owner!r} is swept twice; name it once")
    return Grid(tuple(axes))


def _is_single(value: object) -> bool:
    return isinstance(value, str) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def _values(what: str, given: Any) -> Sequence[Any]:
    if _is_single(given) or isinstance(given, Mapping | bytes):
        raise checks.refuse(what, "a list, a range or an array of values", given)
    values = given if isinstance(given, range) else list(given)
    if not values:
        raise checks.refuse(what, "at least one value", given)
    return values


def _rate_axis(network: Network, rates: Rates, key: object, values: Sequence[Any]) -> Axis:
    is_default = key == DEFAULT_LEARNING_RATE
    name = LEARNING_RATE if is_default else f"{getattr(key, 'name', key)}.{LEARNING_RATE}"
    slots = [*map(rate_slot, followers(network, rates, key))]
    if not slots:
        raise SettingError(
            f"sweeping {name} would have no effect, because a more particular rate holds for every "
            f"projection of {network.root!r} that it names; sweep a dict of rates by projection"
        )
    return Axis(name, values, tuple(slots), key)


def _is_leakage(key: object) -> bool:
    return isinstance(key, Leakage) or (isinstance(key, str) and key.split(".")[-1] == LEAKAGE)


def _leakage_axis(network: Network, keys: Sequence[object], given: object) -> Axis:
    """The axis for some leakages: of one noise, of all in a member, or of all in the network."""
    members: list[Member] = [*network.mechanisms, *network.projections]
    noises = {
        noise: f"{network.path_name(member)}.{LEAKAGE}"
        for member in members
        for noise in member.functions()
        if isinstance(noise, AdditiveNoise)
    }
    chosen: list[AdditiveNoise] = []
    for key in keys:
        if not _is_leakage(key):
            raise checks.refuse("each key that is tied to a leakage", "a leakage", key)
        found = [noise for noise, name in noises.items() if key in (LEAKAGE, name, noise.leakage)]
        if not found:
            raise NotFoundError(
                f"{network.root!r} has no {key!r} to vary. Gaussian, Laplacian and uniform noise "
                f"have a leakage, and here those are {[*dict.fromkeys(noises.values())]}"
            )
        chosen += found
    for noise in chosen:
        if noise.precision is None:
            raise SettingError(f"{noise!r} has no levels to leak from; give it a precision")
    name = ", ".join(noises[key.noise] if isinstance(key, Leakage) else str(key) for key in keys)
    slots = tuple(Slot(noise, width) for noise in chosen for width in noise.specs)
    return Axis(name, _values(name, given), slots, is_leakage=True)


def _width(slot: Slot, leakage: float, others: Mapping[Slot, Array]) -> Array:
    """A width of noise, at the precision that is swept beside it, or else at the noise's own."""
    noise = slot.owner
    beside = (x for s, x in others.items() if s.name == "precision" and s.owner.root is noise.root)
    width = noise.width(leakage, next(beside, noise.precision))[slot.name]
    return noise.specs[slot.name].fitted(noise, width)  # type: ignore[no-any-return]


def _parameter_names(network: Network) -> dict[Slot, str]:
    """``member.parameter``, with the function's name and number in between where that is needed."""
    names = {}
    members: list[Member] = [*network.mechanisms, *network.projections]
    for member in members:
        owners, path = [member, *member.functions()], network.path_name(member)
        counts = Counter(name for owner in owners for name in owner.specs)
        kinds = Counter(owner.name for owner in owners)
        for number, owner in enumerate(owners):
            part = owner.name if kinds[owner.name] == 1 else f"{owner.name}-{number - 1}"
            for name in owner.specs:
                is_plain = counts[name] == 1 or owner is member
                names[Slot(owner, name)] = f"{path}.{name}" if is_plain else f"{path}.{part}.{name}"
    return names


def _parameter(network: Network, names: Mapping[Slot, str], key: object) -> Slot:
    if isinstance(key, Handle):
        if Slot(key.component, key.name) not in names:
            raise NotFoundError(
                f"{key.name} of {key.component!r} is not a parameter of a mechanism or a "
                f"projection in {network.root!r}, so it cannot be varied"
            )
        return Slot(key.component, key.name)
    if not isinstance(key, str):
        wanted = 'a parameter, its name such as "hidden.gain", or a tuple of those'
        raise checks.refuse("each key of parameters", wanted, key)
    for slot, name in names.items():
        if name == key:
            return slot
    member, _, last = key.rpartition(".")
    for mechanism in (m for m in network.mechanisms if network.path_name(m) == member):
        with contextlib.suppress(NotFoundError, SettingError):  # It may be another name for one.
            if (slot := mechanism.find_parameter(last)) in names:
                return slot
    close = [n for n in names.values() if n.startswith(member) and n.endswith(f".{last}")]
    hint = f" Did you mean one of {close}?" if close else checks.suggestion(key, names.values())
    raise NotFoundError(f"{network.root!r} has no parameter {key!r} to vary.{hint}")
