"""What a Python function can reach besides its arguments, and whether running it changed that.

Tracing runs a function once, so it would lose every later side effect and random draw. They are
found by saving all that the function's code names, and comparing afterwards.
"""

import contextlib
import dis
import functools
import io
import logging
import operator
import pickle
import queue
import random
import sys
import sysconfig
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ranvier.compatibility import is_own
from ranvier.component import Component

# These bound the time that looking takes. What lies beyond them is taken not to change.
_MOST_OBJECTS, _LARGEST_ARRAY = 10_000, 1 << 22

_LIBRARIES = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
_TRUSTED = {"numpy", "scipy", "torch", *sys.stdlib_module_names}
_STREAMS = (Iterator, io.IOBase, logging.Logger, queue.Queue, queue.SimpleQueue)
_PRINTING = {"print", "pprint", "stdout", "stderr"}
_COMPUTED = {"value", "variable", "input_values", "output_values", "results"}
_ABSENT = object()


class _Saved(NamedTuple):
    """One thing as it was: what changing it amounts to, and how to compare it and put it back."""

    effect: str
    is_changed: Callable[[], bool]
    restore: Callable[[], object]


class Surroundings:
    """The globals, closures, attributes and random generators that a function reaches, as now.

    It also reaches the objects that it is ``given`` by name.
    """

    def __init__(self, function: Callable[..., Any] | None, given: Mapping[str, object]) -> None:
        self.streams: list[str] = []
        """The files, iterators and the like that it reaches, whose use cannot be undone."""
        self._components: dict[Component, None] = {}
        self._saved: list[_Saved] = []
        self._printed = io.StringIO()
        self._package = _package_of(getattr(function, "__module__", None))
        self._names = {"__call__", "__wrapped__"}
        self._unnamed: dict[str, list[object]] = defaultdict(list)
        """Attributes that are followed only if some code turns out to name them."""
        self._waiting: deque[tuple[str, object]] = deque([("itself", function), *given.items()])

        self._save_global_generators()
        seen: dict[int, object] = {}
        while self._waiting and len(seen) < _MOST_OBJECTS:
            name, value = self._waiting.popleft()
            if id(value) not in seen:
                seen[id(value)] = value
                self._visit(name, value)

    @property
    def observed(self) -> list[Component]:
        """The mechanisms, ports and compositions whose values it may read."""
        return [*self._components] if self._names & _COMPUTED else []

    def effect(self) -> str | None:
        """What has been done to them since they were saved, in words, if anything."""
        if self._printed.tell():
            return "it prints"
        return next((saved.effect for saved in self._saved if saved.is_changed()), None)

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Run code, and then put back what it changed. What it prints is dropped."""
        with contextlib.ExitStack() as stack:
            if self._names & _PRINTING:
                stack.enter_context(contextlib.redirect_stdout(self._printed))
                stack.enter_context(contextlib.redirect_stderr(self._printed))
            try:
                yield
            finally:
                for saved in self._saved:
                    if saved.is_changed():
                        saved.restore()

    def _visit(self, name: str, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, MethodType):
            self._follow(name, (value.__self__, value.__func__))
        elif isinstance(value, BuiltinMethodType):
            self._follow(name, [value.__self__])
        elif isinstance(value, functools.partial):
            self._follow(name, (value.func, *value.args, *value.keywords.values()))
        elif isinstance(value, staticmethod | classmethod | property):
            self._follow(name, [value.fget if isinstance(value, property) else value.__func__])
        elif isinstance(value, dict | list | set | deque | tuple | np.ndarray):
            self._visit_container(name, value)
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self._save_generator(repr(name), value)
        elif isinstance(value, _STREAMS) or value is logging:
            self.streams.append(name)
        elif isinstance(value, Component):
            self._components.update({value: None} if value.observables else {})
        elif isinstance(value, ModuleType | type):
            self._visit_namespace(value)
        elif isinstance(value, SimpleNamespace) or self._is_users(type(value).__module__):
            self._visit_object(name, value)

    def _visit_function(self, function: FunctionType) -> None:
        self._offer(vars(function))
        if not self._is_users(function.__module__):
            return
        code, space = function.__code__, function.__globals__
        for name in (name for part in _parts_of(code) for name in part.co_names):
            self._names.add(name)
            self._follow(name, self._unnamed.pop(name, ()))
        for name in _globals_in(code):
            self._follow(name, [space.get(name)])
            self._save_global(name, space)
            if name in ("open", "input") and name not in space:
                self.streams.append(name)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                self._follow(name, [cell.cell_contents])
                self._save_field(name, cell, "cell_contents")
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        self._follow("a default argument", defaults)
        self._save_items(function.__name__, vars(function))

    def _visit_container(self, name: str, value: Any) -> None:
        if isinstance(value, np.ndarray):
            if value.flags.writeable and value.size <= _LARGEST_ARRAY:
                before = value.copy()
                restore = functools.partial(np.copyto, value, before)
                self._save(name, lambda: value.tobytes() != before.tobytes(), restore)
            return
        if not isinstance(value, tuple):
            self._save_items(name, value)
        self._follow(name, value.values() if isinstance(value, dict) else value)

    def _visit_namespace(self, space: ModuleType | type) -> None:
        if self._is_users(space.__name__ if isinstance(space, ModuleType) else space.__module__):
            self._offer(dict(vars(space)))
            self._follow(space.__name__, getattr(space, "__bases__", ()))
            for name in vars(space):
                if not name.startswith("__") and not callable(vars(space)[name]):
                    self._save_field(name, space, name)

    def _visit_object(self, name: str, value: object) -> None:
        self._follow(name, [type(value)])
        if hasattr(value, "__dict__"):
            self._save_items(name, vars(value))
            self._offer(vars(value))
        for slot in getattr(type(value), "__slots__", ()):
            if hasattr(value, slot):
                self._offer({slot: getattr(value, slot)})
                self._save_field(name, value, slot)

    def _is_users(self, module: str | None) -> bool:
        if is_own(module) or _package_of(module) in _TRUSTED:
            return False
        path = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        return _package_of(module) == self._package or not path.startswith(_LIBRARIES)

    def _follow(self, name: str, values: Iterable[object]) -> None:
        self._waiting.extend((name, x) for x in values if not isinstance(x, str | float | int))

    def _offer(self, attributes: dict[str, Any]) -> None:
        for name, value in attributes.items():
            if name in self._names:
                self._follow(name, [value])
            else:
                self._unnamed[name].append(value)

    # Saving

    def _save(
        self, name: str, is_changed: Callable[[], bool], restore: Callable[[], object]
    ) -> None:
        self._saved.append(_Saved(f"it changes {name!r}", is_changed, restore))

    def _save_global(self, name: str, space: dict[str, Any]) -> None:
        before = space.get(name, _ABSENT)

        def restore() -> object:
            return space.pop(name) if before is _ABSENT else space.update({name: before})

        self._save(name, lambda: space.get(name, _ABSENT) is not before, restore)

    def _save_field(self, name: str, holder: object, field: str) -> None:
        def read() -> object:
            # A class's own entry is wanted, not what a descriptor makes of it.
            return vars(holder).get(field) if isinstance(holder, type) else getattr(holder, field)

        before = read()
        self._save(name, lambda: read() is not before, lambda: setattr(holder, field, before))

    def _save_items(self, name: str, container: Any) -> None:
        def items() -> list[object]:
            return [*container, *(container.values() if isinstance(container, dict) else ())]

        def is_changed() -> bool:
            return len(now := items()) != len(held) or any(map(operator.is_not, now, held))

        def restore() -> None:
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(before)

        held, before = items(), dict(container) if isinstance(container, dict) else [*container]
        self._save(name, is_changed, restore)

    def _save_global_generators(self) -> None:
        self._save_state("np.random", np.random.get_state, np.random.set_state)
        self._save_state("the random module", random.getstate, random.setstate)

    def _save_generator(self, name: str, generator: Any) -> None:
        if isinstance(generator, np.random.Generator):
            bits = generator.bit_generator
            self._save_state(name, lambda: bits.state, functools.partial(setattr, bits, "state"))
        elif isinstance(generator, np.random.RandomState):
            self._save_state(name, generator.get_state, generator.set_state)
        elif not isinstance(generator, random.SystemRandom):
            self._save_state(name, generator.getstate, generator.setstate)

    def _save_state(self, name: str, read: Callable[[], Any], write: Callable[[Any], None]) -> None:
        before = read()

        def is_changed() -> bool:
            return pickle.dumps(read()) != pickle.dumps(before)

        self._saved.append(_Saved(f"it draws from {name}", is_changed, lambda: write(before)))


def _package_of(module: object) -> str:
    return str(module).partition(".")[0]


def _globals_in(code: CodeType) -> list[str]:
    steps = (step for part in _parts_of(code) for step in dis.get_instructions(part))
    return sorted({step.argval for step in steps if step.opname.endswith("_GLOBAL")})


def _parts_of(code: CodeType) -> Iterator[CodeType]:
    """Some code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _parts_of(constant)
