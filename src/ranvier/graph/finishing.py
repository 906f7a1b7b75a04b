"""Repeating a mechanism's execution until it has finished, each time that it is scheduled."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from ranvier import checks, ir
from ranvier.component import ContextKey, Scope, Setting, Slot, evaluate
from ranvier.component.scope import MAX_ITERATIONS
from ranvier.graph.clock import Flag, negation
from ranvier.graph.member import Member
from ranvier.ir import Kind, Node, Operand

EXECUTIONS = "num_executions_before_finished"
UNDER_WAY = "under way"
"""The slot that is 1 while the latest execution has not finished, so that the count goes on."""


class _Limit(Setting[int]):
    """A count. Until it is set, it reads as the limit of the mechanism's latest composition."""

    def __init__(self) -> None:
        super().__init__(self._checked)

    @staticmethod
    def _checked(what: str, value: object) -> Any:
        return None if value is None else checks.count(what, value)

    def __get__(self, mechanism: Any, owner: type) -> Any:
        if mechanism is None:
            return self
        own = vars(mechanism).get(self._name)
        return own or mechanism.limit_in(next(mechanism.all_hosts(), None))


class Finishing(Member):
    """The part of a mechanism that repeats its execution until it has finished.

    A subclass with a criterion overrides ``may_be_unfinished`` and ``has_finished``.
    """

    execute_until_finished = Setting(checks.flag)
    max_iterations = _Limit()
    """The limit of each of its loops. To reach it is an error."""
    max_executions_before_finished = _Limit()
    """A deadline, if it is given: after so many executions the turn ends as if it had finished."""
    default_iterations: ClassVar[int] = MAX_ITERATIONS
    """The limit where neither the mechanism nor its scheduler has been given one."""

    def __init__(self, name: str | None) -> None:
        super().__init__(name)
        self.max_iterations = None

    @property
    def _deadline(self) -> int | None:
        deadline: int | None = vars(self).get("max_executions_before_finished")
        return deadline

    def limit_in(self, composition: Any) -> int:
        """The most iterations of one of its loops in a ``composition``, or alone for None."""
        shared = MAX_ITERATIONS if composition is None else composition.scheduler.max_passes
        shared = self.default_iterations if shared == MAX_ITERATIONS else shared
        limit: int = vars(self)["max_iterations"] or max(shared, self._deadline or 0)
        return limit

    @property
    def may_be_unfinished(self) -> bool:
        """Whether an execution can leave it unfinished. If not, it has no loop and no count."""
        return False

    def has_finished(self, scope: Scope) -> Flag:
        """The formula of whether it has finished, for the state in ``scope``. It writes nothing."""
        return True

    def is_finished(self, context: ContextKey = None) -> bool:
        """Whether it has finished, in a ``context``: by default, the one most recently used."""
        state = self.state_in(context)
        return bool(evaluate(lambda scope, _: [ir.as_node(self.has_finished(scope))], state)[0][0])

    @property
    def is_finished_flag(self) -> bool:
        """Whether its latest turn ended with it finished, in the context most recently used."""
        return not self.state_in().read(Slot(self, UNDER_WAY))

    @is_finished_flag.setter
    def is_finished_flag(self, flag: bool) -> None:
        # It only decides whether the count goes on. Conditions ask the criterion.
        goes_on = not checks.flag(f"is_finished_flag of {self!r}", flag)
        self.state_in().write(Slot(self, UNDER_WAY), np.asarray(float(goes_on)))

    def begin_span(self, scale: str, scope: Scope, flag: Flag = True) -> None:
        """A hook for the start of a time step, pass, trial or run. By default it does nothing.

        Args:
            scale: The name of the ``TimeScale`` that begins.
            scope: The scope to write any change of state to.
            flag: Whether it really begins, as a bool or as a traced one.
        """

    @property
    def num_executions_before_finished(self) -> int:
        """How many executions it took to finish, or has taken so far."""
        count: int = self.handle(EXECUTIONS).get()
        return count

    def fire(self, variable: Sequence[Node], scope: Scope) -> None:
        """Execute once."""
        raise NotImplementedError

    def perform(self, receive: Callable[[Scope], list[Node]], scope: Scope) -> None:
        """The formula of all that it does when it is scheduled: one execution, or a loop of them.

        ``receive`` gives the variable for each execution, and the results are written to ``scope``.
        """
        if not self.may_be_unfinished:
            self.fire(receive(scope), scope)
            return
        count, under_way = Slot(self, EXECUTIONS), Slot(self, UNDER_WAY)

        def step(scope: Scope, *_: Node) -> list[Operand]:
            scope.write(count, scope.read(count) + 1)
            self.fire(receive(scope), scope)
            is_late = self._deadline is not None and scope.read(count) >= self._deadline
            return [ir.as_node(self.has_finished(scope)) | is_late]

        self.begin_span("TIME_STEP", scope)
        scope.write(count, scope.read(count) * scope.read(under_way))
        if self.execute_until_finished:
            scope.loop(step, [False], until=lambda _, is_done: is_done)
            scope.write(under_way, ir.constant(0.0))
        else:
            goes_on = negation(ir.as_node(step(scope)[0]).reshape(()))
            scope.write(under_way, ir.cast(goes_on, Kind.FLOAT))

    def restart_count(self, scope: Scope) -> None:
        """Set its count of executions in ``scope`` to zero."""
        if self.may_be_unfinished:
            scope.write(Slot(self, EXECUTIONS), ir.constant(0.0))
