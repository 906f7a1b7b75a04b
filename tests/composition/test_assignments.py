"""An assignment to any attribute of a component takes effect, is refused, or is warned of."""

import pytest

import ranvier as rv


def network():
    nodes = [rv.TransferMechanism(), rv.MappingProjection(), rv.TransferMechanism()]
    return rv.AutodiffComposition(nodes)


def parts():
    net = network()
    node = net.nodes[0]
    return [net, net.scheduler, node, node.function, node.input_port, *node.efferents]


@pytest.mark.parametrize("part", parts(), ids=lambda part: type(part).__name__)
def test_an_unknown_attribute_is_warned_of(part):
    with pytest.warns(UserWarning, match="no attribute 'tempo'"):
        part.tempo = 1


def test_a_misspelling_gets_a_suggestion_and_an_internal_a_warning():
    node = network().nodes[0]
    with pytest.warns(UserWarning, match="integration_rate"):
        node.intergration_rate = 0.1
    with pytest.warns(UserWarning, match="widths .* is not a setting"):
        node.widths = (1,)


@pytest.mark.parametrize("name", ["value", "results", "torch_losses"])
def test_what_is_computed_is_refused(name):
    net = network()
    for error in (rv.RanvierError, AttributeError):
        with pytest.raises(error, match=f"{name} of .* is computed"):
            setattr(net.nodes[0] if name == "value" else net, name, [1.0])


def test_an_empty_list_clears_the_losses():
    net = network()
    net.learn([[1]], [[2]], epochs=3)
    net.losses = []
    net.learn([[1]], [[2]], epochs=2)
    assert len(net.losses) == 2


def test_an_attribute_of_a_users_subclass_takes_effect():
    class Power(rv.Function):
        def __init__(self):
            super().__init__()
            self.degree = 2

        def formula(self, x):
            return x**self.degree

    node = rv.TransferMechanism(function=Power)
    net = rv.Composition([node])
    assert net.run([2.0]) == 4
    node.function.degree = 3
    assert net.run([2.0]) == 8
