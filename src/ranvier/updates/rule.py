"""The rule: a pure function from a parameter, its signals and visible state to their new values."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from ranvier import checks
from ranvier.compatibility import is_own
from ranvier.errors import FileError, SettingError, TraceError
from ranvier.functions.traced import warn_of_draws
from ranvier.updates.encoding import MOST_TERMS, decode, encode, state_names
from ranvier.updates.equations import equations
from ranvier.updates.formula import Builder, Cost, Formula
from ranvier.updates.operations import GRADIENT_SIGNALS, LOCAL_SIGNALS, SIGNALS, Extent
from ranvier.updates.tracing import Symbol, inlined, position_of

FORMAT, VERSION = "ranvier.rule", 1
_KEYS = {"format", "version", "name", "learning_rate", "terms", "outputs", "state"}


class Rule:
    """An optimizer or a local learning rule, written in plain NumPy for one tensor.

    The function asks for what it needs by naming its arguments: ``param``, ``step`` (from 1),
    ``learning_rate``, each unit's ``row`` and ``column``, its own ``state``, which starts at zero,
    and either ``grad``, ``loss`` and ``prev_loss`` or, for a local rule, ``pre``, ``post`` and
    ``reward``. ``**state`` takes all state at once. It returns a dict of the new ``param`` and
    state.

    The function is called once, here. What is kept is its ``formula``, which holds for any shape:
    ``axis=0`` is a tensor's first axis, and ``axis=1`` all of its others, even if it has none.
    Two rules are equal if their formulas and learning rates are. ``print`` shows the equations.
    """

    formula: Formula
    name: str
    learning_rate: float | None
    """The rate to use when none is given."""
    asks: tuple[str, ...]
    """The signals and state that the rule reads."""

    def __init__(
        self,
        function: Callable[..., Mapping[str, Any]],
        state: Sequence[str] = (),
        *,
        name: str | None = None,
        learning_rate: float | None = None,
    ) -> None:
        if not callable(function):
            raise checks.refuse("the first argument of Rule", "a function", function)
        vars(self)["name"] = getattr(function, "__name__", "rule") if name is None else name
        names = state_names(f"the state of {self!r}", state)
        arguments = inspect.signature(function).parameters
        rate = arguments.get("learning_rate")
        if learning_rate is None and rate is not None and rate.default is not rate.empty:
            learning_rate = rate.default
        formula = self._trace(function, arguments, names)
        is_users = not is_own(getattr(function, "__module__", None))
        if is_users and self._trace(function, arguments, names).terms != formula.terms:
            warn_of_draws(repr(self))
        self._adopt(formula, self.name, learning_rate)

    def _trace(
        self,
        function: Callable[..., Mapping[str, Any]],
        arguments: Mapping[str, inspect.Parameter],
        state: tuple[str, ...],
    ) -> Formula:
        builder, asked, offered = Builder(), list[str](), (*SIGNALS, *state)
        for name, argument in arguments.items():
            if argument.kind is argument.VAR_KEYWORD:
                asked += [other for other in state if other not in arguments]
            elif argument.default is argument.empty or name == "learning_rate":
                asked.append(checks.one_of(f"each argument of {self!r}", name, offered))
            elif name in offered:
                raise SettingError(
                    f"the argument {name!r} of {self!r} is always given, so its default would "
                    "never be used; drop the default. State starts at zero"
                )
        given = {n: Symbol(builder, builder.read(n), SIGNALS.get(n, Extent.FULL)) for n in asked}
        wanted = ("param", *state)
        try:
            found = function(**given)
            if isinstance(found, Mapping) and set(found) == set(wanted):
                return builder.finish({name: position_of(builder, found[name]) for name in wanted})
        except TraceError as error:
            raise TraceError(f"{self!r}: {error}") from error
        except Exception as error:
            raise TraceError(
                f"{self!r} cannot be traced: {type(error).__name__}: {error}"
            ) from error
        raise SettingError(f"{self!r} must return a dict of {wanted}, not {checks.shown(found)}")

    def _adopt(self, formula: Formula, name: object, learning_rate: object) -> None:
        if not isinstance(name, str) or not name:
            raise checks.refuse("the name of a rule", "some text", name)
        vars(self).update(formula=formula, name=name, asks=formula.reads, learning_rate=None)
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
        if name in ("formula", "name", "learning_rate"):
            raise SettingError(
                f"{name} of {self!r} cannot be changed; make another rule with replace(), or set "
                "the learning_rate of the composition"
            )
        super().__setattr__(name, value)

    @classmethod
    def from_formula(
        cls, formula: Formula, *, name: str = "rule", learning_rate: float | None = None
    ) -> Self:
        """The rule with a formula."""
        rule = cls.__new__(cls)
        rule._adopt(formula, name, learning_rate)
        return rule

    @classmethod
    def of(cls, rule: "Rule") -> Self:
        """An equal rule of this class."""
        if not isinstance(rule, Rule):
            raise checks.refuse("the argument of Rule.of", "a Rule", rule)
        return cls.from_formula(rule.formula, name=rule.name, learning_rate=rule.learning_rate)

    def replace(self, *, name: str | None = None, learning_rate: float | None = None) -> Self:
        """The same formula with another name or default rate."""
        return self.from_formula(
            self.formula,
            name=self.name if name is None else name,
            learning_rate=self.learning_rate if learning_rate is None else learning_rate,
        )

    @property
    def state(self) -> tuple[str, ...]:
        """The names of the tensors that the rule keeps for each parameter."""
        return self.formula.state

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
        return "\n".join([*rate, *equations(self.formula)])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Rule):
            return NotImplemented
        return (self.formula, self.learning_rate) == (other.formula, other.learning_rate)

    def __hash__(self) -> int:
        return hash((self.formula, self.learning_rate))

    def update(self, known: Mapping[str, Any]) -> dict[str, Any]:
        """The new parameter and state, from ``param`` and the values that the rule asks for.

        The values are nodes of the IR, or the arguments of another rule that builds on this one.
        """
        param, formula = known["param"], self.formula
        is_nested = isinstance(param, Symbol)
        outputs = inlined(formula, known, param.builder) if is_nested else formula.trace(known)
        return dict(zip(formula.names, outputs, strict=True))

    def to_dict(self) -> dict[str, Any]:
        """The rule as plain data, which JSON can hold."""
        header = {"format": FORMAT, "version": VERSION}
        settings = {"name": self.name, "learning_rate": self.learning_rate}
        return header | settings | encode(self.formula)

    @classmethod
    def from_dict(cls, data: object) -> Self:
        """The rule that ``to_dict`` gave some data for. No code in the data can run."""
        if not isinstance(data, Mapping) or data.get("format") != FORMAT:
            raise FileError(f'this is not a rule: it must be a dict with "format": "{FORMAT}"')
        if data.get("version") != VERSION:
            raise FileError(
                f"the rule has format version {checks.shown(data.get('version'))}, but this "
                f"ranvier reads version {VERSION}; upgrade ranvier"
            )
        try:
            if data.keys() != _KEYS:
                raise checks.refuse("its keys", str(sorted(_KEYS)), list(data))
            formula = decode(data["terms"], data["outputs"], data["state"])
            return cls.from_formula(formula, name=data["name"], learning_rate=data["learning_rate"])
        except (SettingError, OverflowError) as error:
            raise FileError(f"the rule is damaged: {error}") from None
