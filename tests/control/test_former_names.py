"""The ports of a control mechanism still answer to their default names in the first release."""

import pytest

import ranvier as rv


def test_ports_by_position():
    node = rv.TransferMechanism(name="node")
    control = rv.ControlMechanism(control_signals=[("slope", node), ("intercept", node)])
    assert control.output_ports["OutputPort-1"] is control.control_signals[1]
    assert control.input_ports["InputPort-0"] is control.input_port
    with pytest.raises(KeyError):
        node.output_ports["OutputPort-0"]
