"""The rule: a pure function from a parameter, its signals and visible state to their new values."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ranvier import checks
from ranvier.compatibility import is_own
from ranvier.errors import FileError, SettingError, TraceError
from ranvier.functions.traced import warn_of_draws
from ranvier.updates.encoding import MOST_TERMS, decode, encode, offset_among, state_shapes
from ranvier.updates.equations import equations
from ranvier.updates.formula import Builder, Cost, Formula
from ranvier.updates.operations import (
    GRADIENT_SIGNALS,
    LOCAL_SIGNALS,
    READ,
    SCHEDULE_SIGNALS,
    SIGNALS,
    UNRESERVED,
    Extent,
)
from ranvier.updates.tracing import Symbol, inlined, position_of

FORMAT, VERSION = "ranvier.rule", 2
_KEYS = {"format", "version", "name", "learning_rate", "terms", "outputs", "state"}
_OPTIONAL_KEYS = {1: set(), 2: {"shapes", "offset", "axes"}}

UNITS, STORED = AXES = ("units", "stored")
"""What rows and columns are in torch: senders and receivers, or a tensor's first axis and the rest.
"""


class _Tracer(Builder):
    """A rule that builds on another takes over what its axes and its offset are."""

    axes, offset = UNITS, None


class Rule:
    """An optimizer or a local learning rule, written in plain NumPy for one tensor.

    The function is called once, here. What is kept is its ``formula``, which holds for any shape.
    ``print`` shows the equations. Two rules are equal if their formulas and learning rates are, so
    that they train a composition alike. Their names may differ, and so may their ``axes``.

    Args:
        function: It names what it needs as its arguments: ``param``, its state, and signals such as
            ``grad``, ``step`` and ``learning_rate``, or ``pre`` and ``post`` for a local rule.
            ``**state`` takes all state at once. It returns a dict of the new ``param`` and state.
        state: The names of tensors that it keeps, which start at zero. A dict also gives each a
            shape: ("rows", "columns"), ("rows", "rows") or ("columns", "columns").
        name: By default, that of the function.
        learning_rate: The rate to use when none is given. By default, that of the function.
        offset: The name of a state that is added to the weights where the gradient is taken.
        axes: What rows and columns are in torch. By default they are "units", the senders and the
            receivers. With "stored" they are a tensor's first axis, and all its others.
    """

    formula: Formula
    name: str
    learning_rate: float | None
    """The rate to use when none is given."""
    asks: tuple[str, ...]
    """The signals and state that the rule reads."""
    axes: str
    """One of ``AXES``. It is "units" for every rule that cannot tell rows from columns."""

    def __init__(
        self,
        function: Callable[..., Mapping[str, Any]],
        state: Sequence[str] | Mapping[str, tuple[str, str]] = (),
        *,
        name: str | None = None,
        learning_rate: float | None = None,
        offset: str | None = None,
        axes: str | None = None,
    ) -> None:
        if not callable(function):
            raise checks.refuse("the first argument of Rule", "a function", function)
        vars(self)["name"] = getattr(function, "__name__", "rule") if name is None else name
        shapes = state_shapes(f"the state of {self!r}", state)
        for key, value in state.items() if isinstance(state, Mapping) else ():
            if not isinstance(value, tuple | list) and np.any(value):
                checks.warn(
                    f"the state {key!r} of {self!r} starts at zero, whatever value it is given; "
                    "for another start, use np.where(step == 1, ...)"
                )
        offset = offset_among(f"offset of {self!r}", offset, shapes)
        rate = inspect.signature(function).parameters.get("learning_rate")
        if learning_rate is None and rate is not None and rate.default is not rate.empty:
            learning_rate = rate.default
        builder = _Tracer(shapes)
        formula = self._trace(builder, function, offset)
        is_users = not is_own(getattr(function, "__module__", None))
        if is_users and self._trace(_Tracer(shapes), function, offset).terms != formula.terms:
            warn_of_draws(repr(self))
        self._adopt(formula, self.name, learning_rate, builder.axes if axes is None else axes)

    def _trace(
        self, builder: _Tracer, function: Callable[..., Mapping[str, Any]], offset: str | None
    ) -> Formula:
        arguments, state = inspect.signature(function).parameters, builder.shapes
        asked, offered = list[str](), SIGNALS | state
        for name, argument in arguments.items():
            if argument.kind is argument.VAR_KEYWORD:
                asked += [other for other in state if other not in arguments]
            elif argument.default is argument.empty or name == "learning_rate":
                asked.append(checks.one_of(f"each argument of {self!r}", name, offered))
            elif name in state or (name in offered and name not in UNRESERVED):
                raise SettingError(
                    f"the argument {name!r} of {self!r} is always given, so its default would "
                    "never be used; drop the default. State starts at zero"
                )
        given = {n: Symbol(builder, builder.read(n), Extent(offered[n])) for n in asked}
        wanted = ("param", *state)
        try:
            found = function(**given)
            if isinstance(found, Mapping) and set(found) == set(wanted):
                outputs = {name: position_of(builder, found[name]) for name in wanted}
                return builder.finish(outputs, offset or builder.offset)
        except TraceError as error:
            raise TraceError(f"{self!r}: {error}") from error
        except Exception as error:
            raise TraceError(
                f"{self!r} cannot be traced: {type(error).__name__}: {error}"
            ) from error
        raise SettingError(f"{self!r} must return a dict of {wanted}, not {checks.shown(found)}")

    def _adopt(
        self, formula: Formula, name: object, learning_rate: object, axes: object = UNITS
    ) -> None:
        if not isinstance(name, str) or not name:
            raise checks.refuse("the name of a rule", "some text", name)
        vars(self).update(formula=formula, name=name, asks=formula.reads, learning_rate=None)
        axes = checks.one_of(f"axes of {self!r}", axes, AXES)
        vars(self).update(axes=axes if formula.has_axes and not self.is_local else UNITS)
        if formula.offset is not None and self.is_local:
            raise SettingError(f"{self!r} is local, and takes no gradient at an offset; drop that")
        if len(formula.terms) > MOST_TERMS:
            raise SettingError(
                f"{self!r} has {len(formula.terms)} terms, which is over the limit of {MOST_TERMS}"
            )
        if self.is_local and (mixed := [s for s in GRADIENT_SIGNALS if s in self.asks]):
            raise SettingError(
                f"{self!r} asks for {mixed[0]!r} and for pre, post or reward; a rule learns either "
                "from a loss or from local activity"
            )
        if learning_rate is not None:
            rate = checks.number(f"learning_rate of {self!r}", learning_rate, 0)
            vars(self).update(learning_rate=rate)
            if "learning_rate" not in self.asks:
                raise SettingError(
                    f"{self!r} is given a learning_rate, but does not use one; give its function a "
                    "learning_rate argument, or drop the rate"
                )

    def __setattr__(self, name: str, value: object) -> None:
        # Networks share rules, and rules are keys in caches.
        if name in ("formula", "name", "learning_rate", "axes"):
            raise SettingError(
                f"{name} of {self!r} cannot be changed; make another rule with replace(), or set "
                "the learning_rate of the composition"
            )
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "axes" not in state:  # The first release had only one meaning for them.
            self._adopt(self.formula, self.name, self.learning_rate, STORED)

    @classmethod
    def from_formula(
        cls,
        formula: Formula,
        *,
        name: str = "rule",
        learning_rate: float | None = None,
        axes: str = UNITS,
    ) -> Self:
        """Make a rule from a formula that has been traced already.

        Args:
            formula: The ``formula`` of another rule, or one that a search has bred.
            name: What messages call the rule.
            learning_rate: The rate to use when none is given, or None.
            axes: "units" or "stored", as for the constructor.
        """
        rule = cls.__new__(cls)
        rule._adopt(formula, name, learning_rate, axes)
        return rule

    @classmethod
    def of(cls, rule: "Rule") -> Self:
        """A copy of ``rule`` that is of this class."""
        if not isinstance(rule, Rule):
            raise checks.refuse("the argument of Rule.of", "a Rule", rule)
        return cls.from_formula(
            rule.formula, name=rule.name, learning_rate=rule.learning_rate, axes=rule.axes
        )

    def replace(
        self,
        *,
        name: str | None = None,
        learning_rate: float | None = None,
        axes: str | None = None,
    ) -> Self:
        """A copy of the rule with other settings. None keeps a setting as it is.

        Args:
            name: What messages call the rule.
            learning_rate: The rate to use when none is given.
            axes: "units" or "stored", as for the constructor.
        """
        return self.from_formula(
            self.formula,
            name=self.name if name is None else name,
            learning_rate=self.learning_rate if learning_rate is None else learning_rate,
            axes=self.axes if axes is None else axes,
        )

    @property
    def state(self) -> tuple[str, ...]:
        """The names of the tensors that the rule keeps for each parameter."""
        return self.formula.state

    @property
    def signals(self) -> tuple[str, ...]:
        """What the rule asks for, apart from its state."""
        return tuple(name for name in self.asks if name not in self.state)

    @property
    def follows_schedule(self) -> bool:
        """Whether it asks how far the schedule has come, or how long that is."""
        return any(signal in self.signals for signal in SCHEDULE_SIGNALS)

    @property
    def is_local(self) -> bool:
        """Whether it learns from a projection's activity or a reward, in place of a gradient."""
        return any(signal in self.asks for signal in LOCAL_SIGNALS)

    @property
    def cost(self) -> Cost:
        """The operations in one update, and the tensors of state."""
        return self.formula.cost

    def __repr__(self) -> str:
        return f"Rule {self.name!r}"

    def __str__(self) -> str:
        rate = [] if self.learning_rate is None else [f"learning_rate = {self.learning_rate:.6g}"]
        axes = ["in torch, the axes are those that a tensor is stored with"] * (self.axes == STORED)
        return "\n".join([*rate, *axes, *equations(self.formula)])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Rule):
            return NotImplemented
        return (self.formula, self.learning_rate) == (other.formula, other.learning_rate)

    def __hash__(self) -> int:
        return hash((self.formula, self.learning_rate))

    def update(self, known: Mapping[str, Any]) -> dict[str, Any]:
        """Apply the rule within another, and give a dict of the new ``param`` and state.

        Args:
            known: ``param`` and all else that the rule asks for, by name. The values are the
                arguments of the outer rule, or nodes of the IR.
        """
        param, formula = known["param"], self.formula
        is_nested = isinstance(param, Symbol)
        if is_nested and self.axes == STORED:
            param.builder.axes = STORED
        if is_nested and formula.offset is not None:
            param.builder.offset = _state_behind(self, known[formula.offset])
        outputs = inlined(formula, known, param.builder) if is_nested else formula.trace(known)
        return dict(zip(formula.names, outputs, strict=True))

    def to_dict(self) -> dict[str, Any]:
        """The rule as plain data, which JSON can hold, in the first version that can express it."""
        formula = self.formula
        is_newer = (
            formula.has_matrices
            or formula.offset is not None
            or not set(UNRESERVED).isdisjoint(self.signals)
            or (formula.has_axes and self.axes == UNITS and not self.is_local)
        )
        header = {"format": FORMAT, "version": VERSION if is_newer else 1}
        settings = {"name": self.name, "learning_rate": self.learning_rate}
        return header | settings | ({"axes": self.axes} if is_newer else {}) | encode(formula)

    @classmethod
    def from_dict(cls, data: object) -> Self:
        """Make the rule that ``to_dict`` gave ``data`` for. No code in the data can run."""
        if not isinstance(data, Mapping) or data.get("format") != FORMAT:
            raise FileError(f'this is not a rule: it must be a dict with "format": "{FORMAT}"')
        if (version := data.get("version")) not in tuple(_OPTIONAL_KEYS):
            raise FileError(
                f"the rule has format version {checks.shown(data.get('version'))}, but this "
                f"ranvier reads up to version {VERSION}; upgrade ranvier"
            )
        try:
            if data.keys() - _OPTIONAL_KEYS[version] != _KEYS:
                raise checks.refuse("its keys", str(sorted(_KEYS)), list(data))
            axes = data.get("axes", STORED if version == 1 else UNITS)
            return cls.from_formula(
                decode(data), name=data["name"], learning_rate=data["learning_rate"], axes=axes
            )
        except (SettingError, TraceError, OverflowError) as error:
            raise FileError(f"the rule is damaged: {error}") from None


def _state_behind(inner: Rule, value: object) -> str:
    """The name of the outer rule's state that an inner rule gets as its offset."""
    if isinstance(value, Symbol):
        op, _, name = value.builder.terms[value.position]
        if op == READ and name in value.builder.shapes:
            return str(name)
    raise TraceError(
        f"{inner.formula.offset!r} of {inner!r} is an offset, so it must be given state"
    )
