"""The keywords of control."""

from ranvier.component.modulation import ControlProjection
from ranvier.graph.outcomes import CONCATENATE, SEPARATE

__all__ = [
    "ADJUSTMENT_COST_FCT_ADDITIVE_PARAM",
    "ADJUSTMENT_COST_FCT_MULTIPLICATIVE_PARAM",
    "ADJUSTMENT_COST_FUNCTION",
    "AGENT_REP",
    "ALLOCATION",
    "COMBINE_COSTS_FCT_ADDITIVE_PARAM",
    "COMBINE_COSTS_FCT_MULTIPLICATIVE_PARAM",
    "COMBINE_COSTS_FUNCTION",
    "CONCATENATE",
    "CONTROL_ALLOCATION",
    "COST_OPTIONS",
    "DIRECTION",
    "DURATION_COST_FCT_ADDITIVE_PARAM",
    "DURATION_COST_FCT_MULTIPLICATIVE_PARAM",
    "DURATION_COST_FUNCTION",
    "GATING_ALLOCATION",
    "INTENSITY_COST_FCT_ADDITIVE_PARAM",
    "INTENSITY_COST_FCT_MULTIPLICATIVE_PARAM",
    "INTENSITY_COST_FUNCTION",
    "MODULATED_MECHANISMS",
    "MONITOR_FOR_GATING",
    "NUM_ESTIMATES",
    "SEARCH_SPACE",
    "SEPARATE",
    "STATE_FEATURES",
    "STATE_FEATURE_FUNCTION",
    "ControlProjection",
]

ADJUSTMENT_COST_FCT_ADDITIVE_PARAM = "adjustment_cost_fct_add_param"
ADJUSTMENT_COST_FCT_MULTIPLICATIVE_PARAM = "adjustment_cost_fct_mult_param"
ADJUSTMENT_COST_FUNCTION = "adjustment_cost_fct"
AGENT_REP = "agent_rep"
ALLOCATION = "allocation"
COMBINE_COSTS_FCT_ADDITIVE_PARAM = "combine_costs_fct_add_param"
COMBINE_COSTS_FCT_MULTIPLICATIVE_PARAM = "combine_costs_fct_mult_param"
COMBINE_COSTS_FUNCTION = "combine_costs_fct"
CONTROL_ALLOCATION = "control_allocation"
COST_OPTIONS = "cost_options"
DIRECTION = "direction"
DURATION_COST_FCT_ADDITIVE_PARAM = "duration_cost_fct_add_param"
DURATION_COST_FCT_MULTIPLICATIVE_PARAM = "duration_cost_fct_mult_param"
DURATION_COST_FUNCTION = "duration_cost_fct"
GATING_ALLOCATION = "gating_allocation"
INTENSITY_COST_FCT_ADDITIVE_PARAM = "intensity_cost_fct_add_param"
INTENSITY_COST_FCT_MULTIPLICATIVE_PARAM = "intensity_cost_fct_mult_param"
INTENSITY_COST_FUNCTION = "intensity_cost_fct"
MODULATED_MECHANISMS = "modulated_mechanisms"
MONITOR_FOR_GATING = "monitor_for_gating"
NUM_ESTIMATES = "num_estimates"
SEARCH_SPACE = "search_space"
STATE_FEATURES = "state_features"
STATE_FEATURE_FUNCTION = "state_feature_function"
