"""The mechanism that compares a sample with a target."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from ranvier import checks
from ranvier import keywords as kw
from ranvier.compatibility import ported
from ranvier.errors import ComponentError, SettingError
from ranvier.functions.base import FunctionLike
from ranvier.functions.combination import LinearCombination, Reduce
from ranvier.functions.losses import Loss
from ranvier.graph import layout
from ranvier.graph.named import Named
from ranvier.graph.objective import ObjectiveMechanism
from ranvier.graph.port_base import PortsLike
from ranvier.graph.ports import InputPort, OutputPort, listed

__all__ = ["ComparatorMechanism", "ComparatorMechanismError"]

ComparatorMechanismError = ComponentError


class ComparatorMechanism(ObjectiveMechanism):
    """Compares a sample with a target. By default its ``OUTCOME`` is ``target - sample``.

    Args:
        default_variable: Two vectors of one width: the inputs where nothing is sent.
        sample: What sends the sample: a mechanism, an output port, or anything else that an
            ``ObjectiveMechanism`` can monitor. None leaves the port for a projection or an input.
        target: The same for the target.
        function: Takes the sample and the target. None is their difference.
        output_ports: As for any mechanism. It may also name "SUM", "SSE" and "MSE": the sum of the
            outcome, and the sum and the mean of its squares.
        name: Its name in errors, drawings and checkpoints.
        input_shapes: The widths of the two ports, which must be equal.
        input_ports: Other names or widths for the two ports, which are by default ``SAMPLE`` and
            ``TARGET``.
    """

    @ported
    def __init__(
        self,
        default_variable: ArrayLike | None = None,
        sample: PortsLike = None,
        target: PortsLike = None,
        function: FunctionLike = None,
        output_ports: PortsLike = None,
        name: str | None = None,
        *,
        input_shapes: Sequence[int] | None = None,
        input_ports: PortsLike = None,
    ) -> None:
        what = f"input_ports of {type(self).__name__}"
        forms = [None, None] if input_ports is None else listed(input_ports)
        if len(forms) != 2:
            raise checks.refuse(what, "two ports, for the sample and the target", input_ports)
        sources = {kw.SAMPLE: sample, kw.TARGET: target}
        ports = [
            _port(what, *source, form) for source, form in zip(sources.items(), forms, strict=True)
        ]
        super().__init__(
            ports,
            default_variable,
            input_shapes,
            LinearCombination(weights=[[-1], [1]]) if function is None else function,
            output_ports,
            name,
        )

    def _output_ports(self, specs: object) -> Named[OutputPort]:
        if len(set(self.input_shapes)) > 1:
            raise SettingError(
                f"the sample and the target of {self!r} have the widths {self.input_shapes}; "
                "give default_variable or input_shapes one width for both"
            )
        if isinstance(specs, dict):
            return super()._output_ports(specs)
        return super()._output_ports([self._standard_port(spec) for spec in listed(specs)])

    def _standard_port(self, spec: object) -> object:
        name = spec.name if isinstance(spec, Loss) else spec
        reductions = {
            kw.SUM: Reduce(),
            "SUM": Reduce(),
            "SSE": Reduce(exponents=2),
            "MSE": Reduce(exponents=2, scale=1 / self.widths[0]),
        }
        if isinstance(name, str) and name in reductions:
            return OutputPort(name=name, variable=(kw.OWNER_VALUE, 0), function=reductions[name])
        return spec

    @property
    def sample(self) -> OutputPort | None:
        """The port that sends the sample, if one does."""
        return next((link.sender for link in self.input_ports[0].links), None)

    @property
    def target(self) -> OutputPort | None:
        """The port that sends the target, if one does."""
        return next((link.sender for link in self.input_ports[1].links), None)


def _port(what: str, name: str, source: object, form: Any) -> InputPort:
    """The port for a sample or a target, with the name and the width of its form, if it has one."""
    if source is None:
        source, form = form, None
    port = layout._as_input_port(what, InputPort if source is None else source)
    if form is not None:
        given = layout._as_input_port(what, form)
        port.name = given.name or port.name
        if given.width:
            port.settle(given.default)
    port.name = port.name or name
    return port
