"""Names for settings. The values are PsyNeuLink's, so a script may also spell them out."""

from enum import StrEnum

# Matrices
AUTO_ASSIGN_MATRIX = "AutoAssignMatrix"
DEFAULT_MATRIX = AUTO_ASSIGN_MATRIX
FULL_CONNECTIVITY_MATRIX = "FullConnectivityMatrix"
HOLLOW_MATRIX = "HollowMatrix"
IDENTITY_MATRIX = "IdentityMatrix"
RANDOM_CONNECTIVITY_MATRIX = "RandomConnectivityMatrix"
ZEROS_MATRIX = "ZerosMatrix"

# Ports
COMBINE = "combine"
DEFAULT_INPUT = "default_input"
DEFAULT_VARIABLE = "default_variable"
EXPONENT = "exponent"
FUNCTION = "function"
INPUT_PORT, INPUT_PORTS = "InputPort", "input_ports"
INPUT_SHAPES = "input_shapes"
INTERNAL_ONLY = "internal_only"
MECHANISM = "MECHANISM"
NAME = "name"
OUTPUT_PORT, OUTPUT_PORTS = "OutputPort", "output_ports"
OWNER_VALUE = "OWNER_VALUE"
PARAMS = "params"
PORT_TYPE = "port_type"
PRODUCT = "product"
PROJECTIONS = "projections"
SHADOW_INPUTS = "shadow_inputs"
SUM = "sum"
WEIGHT = "weight"

# Compositions
DEFAULT = "default"
DICT, TEXT = "dict", "text"
MAYBE = "MAYBE"
NESTED = "nested"

# The step of a minibatch after which an episodic memory stores it, beside ALL
FIRST = "first"
LAST = "last"

# Standard output ports, and the outputs of a SoftMax
ALL = "all"
ARG_MAX = "arg_max"
ARG_MAX_INDICATOR = "arg_max_indicator"
MAX_ABS_INDICATOR = "MAX_ABS_INDICATOR"
MAX_ABS_ONE_HOT = "MAX_ABS_ONE_HOT"
MAX_ABS_VAL = "MAX_ABS_VAL"
MAX_INDICATOR = "MAX_INDICATOR"
MAX_ONE_HOT = "MAX_ONE_HOT"
MAX_VAL = "MAX_VAL"
MEAN = "MEAN"
MEDIAN = "MEDIAN"
RESULT = "RESULT"
STANDARD_DEVIATION = "standard_deviation"
VARIANCE = "variance"

# Parameters
BIAS = "bias"
GAIN = "gain"
INITIAL_VALUE = "initial_value"
INTEGRATION_RATE = "integration_rate"
INTERCEPT = "intercept"
LEAK = "leak"
MATRIX = "matrix"
NOISE = "noise"
OFFSET = "offset"
RATE = "rate"
SCALE = "scale"
SLOPE = "slope"
VALUE = "value"
VARIABLE = "variable"
X_0 = "x_0"

# Control
ADDITIVE = ADDITIVE_PARAM = "additive_param"
AFTER = "after"
BEFORE = "before"
CONTROL = "control"
DISABLE = "DISABLE"
FEEDBACK = "feedback"
MODULATES = "modulates"
MODULATION = "modulation"
MULTIPLICATIVE = MULTIPLICATIVE_PARAM = "multiplicative_param"
OVERRIDE = "OVERRIDE"

# The comparators of a Threshold
EQUAL, NOT_EQUAL = "==", "!="
GREATER_THAN, GREATER_THAN_OR_EQUAL = ">", ">="
LESS_THAN, LESS_THAN_OR_EQUAL = "<", "<="

# Learning
EPOCHS, INPUTS, TARGETS = "epochs", "inputs", "targets"
CPU = "cpu"
CUDA = "cuda"
MPS = "mps"
DEFAULT_LEARNING_RATE = "default_learning_rate"
LEARNED_PROJECTIONS = "LEARNED_PROJECTIONS"
TARGET = "TARGET"
TARGET_MECHANISM = "TARGET_MECHANISM"
TRAINING_SET = "training set"


class LearningScale(StrEnum):
    """The spans of training, shortest first."""

    OPTIMIZATION_STEP = "optimization_step"
    TRIAL = "trial"
    MINIBATCH = "minibatch"
    EPOCH = "epoch"
    RUN = "run"


OPTIMIZATION_STEP, TRIAL, MINIBATCH, EPOCH, RUN = LearningScale
