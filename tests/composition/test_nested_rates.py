"""Which rate a projection takes, three compositions deep. The values are PsyNeuLink 0.21's."""

import pytest

import ranvier as rv


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"outer": 0.3, "middle": 0.2}, 0.2),
        ({"outer": 0.3, "middle": False}, 0),
        ({"outer": 0.3, "middle": False, "own": True}, 0.3),
        ({"middle": 0.2, "call": 0.4}, 0.4),
        ({"own": 0.1, "entry": None}, 0.1),
        ({"own": 0.1, "entry": True}, 0.1),
        ({"own": 0.1, "entry": None, "middle": 0.25}, 0.25),
        ({"own": False, "entry": None}, 0),
        ({"own": 0.1, "entry": None, "outer": 0.3}, 0.3),
        ({"own": 0.1, "entry": None, "call": 0.4}, 0.4),
        ({"own": False, "entry": None, "outer": 0.3}, 0.3),
        ({"inner": False, "entry": None, "outer": 0.3}, 0),
        ({"inner": False, "entry": True, "outer": 0.3}, 0.3),
        ({"own": 0.1, "listed": None, "inner": 0.2}, 0.1),
        ({"own": 0.1, "listed": True, "inner": 0.2}, 0.2),
        ({"own": False, "listed": None, "inner": 0.2}, 0),
        ({"listed": 0.15, "entry": None, "inner": 0.2}, 0.15),
        ({"listed": False, "entry": None, "inner": 0.2}, 0),
    ],
    ids=str,
)
def test_the_rate_that_holds(given, expected):
    a, b, m, n, x, y = (rv.ProcessingMechanism() for _ in range(6))
    link = rv.MappingProjection(a, b, learning_rate=given.get("own"))

    def rates(entry, default):
        keys = {entry: link, default: rv.DEFAULT_LEARNING_RATE}
        return {key: given[name] for name, key in keys.items() if name in given}

    inner = rv.AutodiffComposition([a, link, b], learning_rate=rates("listed", "inner"))
    middle = rv.AutodiffComposition([m, inner, n], learning_rate=given.get("middle"))
    net = rv.AutodiffComposition([x, middle, y], learning_rate=given.get("outer"))
    net.learn([[1]], [[2]], learning_rate=rates("entry", "call"), execution_mode="Python")
    assert link.parameters.matrix.get(net).item() == pytest.approx(1 + 2 * expected)
