"""Every error that ranvier raises. Each also inherits the built-in that fits it."""


class RanvierError(Exception):
    """The root of ranvier's errors."""

    @property
    def error_value(self) -> str:
        """The message."""
        return str(self)


class ArgumentError(RanvierError, TypeError):
    """An argument is unknown, misspelt or not supported."""


class SettingError(RanvierError, ValueError):
    """A component was given a value that it cannot have."""


class CompositionError(RanvierError, ValueError):
    """A composition cannot be built or run as asked."""


class NodeRoleError(SettingError, CompositionError):
    """A node cannot be given a role, or be kept from it."""


class AutodiffCompositionError(CompositionError):
    """A composition cannot learn as asked."""


class DataError(CompositionError):
    """Inputs or targets do not fit the composition."""


class ModeError(CompositionError):
    """The execution mode that was named cannot do the job."""


class NotFoundError(RanvierError, KeyError, IndexError):
    """No component has the given name or position."""

    # KeyError would print the message in quotes.
    __str__ = Exception.__str__


class DivergenceError(RanvierError, FloatingPointError):
    """The loss or a weight stopped being finite. ``step`` counts from 1 within the call."""

    def __init__(self, message: str, step: int = 0) -> None:
        super().__init__(message)
        self.step = step


class TraceError(RanvierError, TypeError):
    """A function does something that the IR cannot express."""


class ProgramError(RanvierError, ValueError):
    """An IR program, or the buffers given to it, are malformed."""


class GradientError(AutodiffCompositionError):
    """A gradient was asked for through an op that has none."""


class FileError(RanvierError, OSError, ValueError):
    """A file cannot be read or written, or does not fit the composition."""


class MissingDependencyError(RanvierError, ImportError):
    """A feature needs a package or a program that is not installed."""


class GraphIRBuildError(RanvierError, ValueError, RuntimeError):
    """A graph dict is malformed, passes a limit, or cannot be run or lifted as asked."""


# PsyNeuLink classes errors by the component that raises them, and ranvier by their cause. A
# component can raise several of these, so only the root catches all that such a name caught there.
ComponentError = RanvierError
MechanismError = ProcessingMechanismError = TransferError = RecurrentTransferError = ComponentError
ControlMechanismError = ControlSignalError = ModulatorySignalError = ComponentError
PortError = InputPortError = OutputPortError = ParameterPortError = ComponentError
ProjectionError = MappingError = DuplicateProjectionError = ComponentError
ParameterError = ConditionError = SchedulerError = LogError = ComponentError
RunError = GRUCompositionError = EMCompositionError = ShowGraphError = ComponentError
