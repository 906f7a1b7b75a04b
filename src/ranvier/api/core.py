"""The public names that every program needs: compositions, their parts, and errors."""

from ranvier.backends import ExecutionMode
from ranvier.component import Context, Parameter, Scope
from ranvier.composition import AutodiffComposition, Composition
from ranvier.composition.loading import from_torch, restore
from ranvier.errors import (
    ArgumentError,
    AutodiffCompositionError,
    CompositionError,
    DataError,
    DivergenceError,
    FileError,
    GradientError,
    GraphIRBuildError,
    MissingDependencyError,
    ModeError,
    NotFoundError,
    RanvierError,
    SettingError,
    TraceError,
)
from ranvier.functions.base import Function
from ranvier.functions.custom import UserDefinedFunction
from ranvier.functions.losses import Loss
from ranvier.functions.stateful import StatefulFunction, StateVariable
from ranvier.graph.conditions import (
    AfterCall,
    AfterNCalls,
    AfterNPasses,
    AfterNTrials,
    AfterPass,
    AfterTrial,
    All,
    AllHaveRun,
    Always,
    Any,
    AtNCalls,
    AtPass,
    AtTrial,
    AtTrialStart,
    BeforeNCalls,
    BeforePass,
    BeforeTrial,
    Condition,
    EveryNCalls,
    EveryNPasses,
    EveryNTrials,
    Never,
    Not,
    Threshold,
    TimeScale,
)
from ranvier.graph.control import ControlMechanism, ControlSignal
from ranvier.graph.log import LogCondition
from ranvier.graph.matrices import KaimingMatrix, RandomMatrix, XavierMatrix
from ranvier.graph.mechanisms import Mechanism, ProcessingMechanism
from ranvier.graph.pathways import BackPropagation, Pathway
from ranvier.graph.ports import InputPort, OutputPort
from ranvier.graph.projections import MappingProjection
from ranvier.graph.structure import NodeRole
from ranvier.graph.transfer import RecurrentTransferMechanism, TransferMechanism
from ranvier.models import EMComposition, GRUComposition
from ranvier.models.episodic import AUTO, WEIGHTED_AVG
from ranvier.models.fields import FIELD_WEIGHT, LEARN_FIELD_WEIGHT, TARGET_FIELD
from ranvier.parallel import TooLargeError, get_num_threads, set_num_threads
from ranvier.storage.kinds import storable
from ranvier.training.progress import ReportProgress
from ranvier.training.reports import ReportOutput, ReportParams

__all__ = [
    "AUTO",
    "FIELD_WEIGHT",
    "LEARN_FIELD_WEIGHT",
    "TARGET_FIELD",
    "WEIGHTED_AVG",
    "AfterCall",
    "AfterNCalls",
    "AfterNPasses",
    "AfterNTrials",
    "AfterPass",
    "AfterTrial",
    "All",
    "AllHaveRun",
    "Always",
    "Any",
    "ArgumentError",
    "AtNCalls",
    "AtPass",
    "AtTrial",
    "AtTrialStart",
    "AutodiffComposition",
    "AutodiffCompositionError",
    "BackPropagation",
    "BeforeNCalls",
    "BeforePass",
    "BeforeTrial",
    "Composition",
    "CompositionError",
    "Condition",
    "Context",
    "ControlMechanism",
    "ControlSignal",
    "DataError",
    "DivergenceError",
    "EMComposition",
    "EveryNCalls",
    "EveryNPasses",
    "EveryNTrials",
    "ExecutionMode",
    "FileError",
    "Function",
    "GRUComposition",
    "GradientError",
    "GraphIRBuildError",
    "InputPort",
    "KaimingMatrix",
    "LogCondition",
    "Loss",
    "MappingProjection",
    "Mechanism",
    "MissingDependencyError",
    "ModeError",
    "Never",
    "NodeRole",
    "Not",
    "NotFoundError",
    "OutputPort",
    "Parameter",
    "Pathway",
    "ProcessingMechanism",
    "RandomMatrix",
    "RanvierError",
    "RecurrentTransferMechanism",
    "ReportOutput",
    "ReportParams",
    "ReportProgress",
    "Scope",
    "SettingError",
    "StateVariable",
    "StatefulFunction",
    "Threshold",
    "TimeScale",
    "TooLargeError",
    "TraceError",
    "TransferMechanism",
    "UserDefinedFunction",
    "XavierMatrix",
    "from_torch",
    "get_num_threads",
    "restore",
    "set_num_threads",
    "storable",
]
