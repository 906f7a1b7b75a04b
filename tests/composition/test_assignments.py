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


def test_an_initializer_that_is_assigned_after_use_follows_the_seed():
    def draws(seed):
        layers = [rv.TransferMechanism(input_shapes=2) for _ in range(3)]
        net = rv.Composition(layers, seed=seed)
        net.run([[1, 1]], execution_mode=rv.ExecutionMode.Python)
        for link in [*net.projections] * 2:
            link.matrix = rv.XavierMatrix()
            yield link.matrix.base[0, 0]

    assert [*draws(0)] == [*draws(0)]
    assert len({*draws(0), *draws(1), *draws(None), *draws(None)}) == 16


def test_a_pathway_warns_if_it_leaves_out_a_projection_to_another_port():
    sender = rv.ProcessingMechanism()
    receiver = rv.ProcessingMechanism(input_shapes=(1, 1))
    rv.MappingProjection(sender, receiver.input_ports[1], name="second")
    with pytest.warns(UserWarning, match="leaves out .*second"):
        rv.Composition([sender, receiver])
