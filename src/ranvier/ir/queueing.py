"""Many runs of one while loop in a few vector lanes. A lane whose run ends takes the next.

Side by side, all runs would wait for the longest. Here each takes just its own trips, with the
same arithmetic, so the results do not depend on which lane a run gets, or when.
"""

from collections.abc import Sequence

import numpy as np

from ranvier.ir import build, control
from ranvier.ir.node import Node, Program
from ranvier.ir.ops import Kind, Type

Nodes = Sequence[Node]

# Handing out runs costs about as much as a few trips, so it waits for this share of idle lanes.
_IDLE_SHARE = 1 / 8


def queued_while(
    body: Program, args: Nodes, varies: Sequence[bool], runs: int, limit: int
) -> list[Node]:
    """The results of a while loop for each of so many runs, which lie along a last axis.

    The ``body`` is written for a few lanes, along the last axis of its flag, its carries and the
    other arguments that vary. Of the ``args``, those that vary have a last axis over the runs.
    """
    count, (lanes,) = len(body.outputs), body.inputs[0].shape
    own = [at for at in range(len(args)) if at < count or varies[at]]
    tables = {at: build.last_axis_first(args[at]) for at in own if varies[at]}
    # Each lane counts the trips that its run has left. An idle lane has the number ``runs``.
    start = [
        build.constant(0),
        build.constant(np.full(lanes, runs)),
        build.full(Type((lanes,), Kind.INT)),
        *(build.full(body.inputs[at].type) for at in own),
        *(build.full(Type((runs, *x.shape[:-1]), _summable(x.kind))) for x in body.outputs),
    ]

    def refill(state: list[Node]) -> tuple[Node, Nodes]:
        following, numbers, left, *rest = state
        values, results = dict(zip(own, rest, strict=False)), rest[len(own) :]
        is_free = ~(values[0] & (left > 0))
        for at, table in enumerate(results):
            x = build.cast(values[at], table.kind)
            ended = build.where(is_free & (numbers < runs), x, build.full(x.type))
            results[at] = build.scatter_add(table, numbers, build.last_axis_first(ended))
        free = build.cast(is_free, Kind.FLOAT)
        places = build.cast((free[None] @ build.constant(np.tri(lanes, k=-1).T))[0], Kind.INT)
        numbers = build.where(is_free, following + places, numbers)
        following = following + build.cast(free.sum(), Kind.INT)
        for at in own:
            new = (
                build.first_axis_last(build.gather(tables[at], numbers))
                if varies[at]
                else args[at][..., None]
            )
            values[at] = build.where(is_free, new, values[at])
        values[0] = values[0] & (numbers < runs)
        left = build.where(is_free, limit, left)
        # Once no run is waiting, the loop goes on until the last has ended.
        enough = build.where(following < runs, lanes - max(1, int(lanes * _IDLE_SHARE)), 0)
        left, *carries = _trips(
            body, [values.get(at, x) for at, x in enumerate(args)], left, enough, limit
        )
        values.update(enumerate(carries))
        return (numbers < runs).any(), [following, numbers, left, *values.values(), *results]

    _, last = control.while_loop(refill, build.constant(True), start, limit=runs + 1)
    found = zip(last[-count:], body.outputs, strict=True)
    return [build.first_axis_last(build.cast(table, x.kind)) for table, x in found]


def _trips(body: Program, args: Nodes, left: Node, enough: Node, limit: int) -> list[Node]:
    """Take trips in the lanes that go on, while there are more than enough of those."""
    count = len(body.outputs)

    def is_busy(left: Node, flag: Node) -> Node:
        return build.cast(flag & (left > 0), Kind.INT).sum() > enough

    def trip(state: list[Node]) -> tuple[Node, Nodes]:
        left, *carries = state
        goes_on, outputs = carries[0] & (left > 0), body(*carries, *args[count:])
        following = [build.where(goes_on, *pair) for pair in zip(outputs, carries, strict=True)]
        return is_busy(left - 1, following[0]), [left - 1, *following]

    return control.while_loop(trip, is_busy(left, args[0]), [left, *args[:count]], limit=limit)[1]


def _summable(kind: Kind) -> Kind:
    return Kind.INT if kind is Kind.BOOL else kind
