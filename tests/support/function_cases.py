"""Functions and variables on which ranvier and PsyNeuLink agree.

Run this file where PsyNeuLink 0.21 is installed to record its results in ``function_values.json``.
"""

import importlib
import json
from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("function_values.json")

ONE = [[0.5, -1.0, 2.0]]
TWO = [[0.5, -1.0, 2.0], [1.0, 3.0, 0.25]]
TIED = [[1.0, -2.0, 2.0, -1.0, 2.0]]
SHARES = [[0.2, 0.3, 0.5], [0.1, 0.6, 0.3]]
SQUARE = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 10.0]]
TALL = [[1.0, 2.0], [3.0, -4.0], [5.0, 6.0]]
METRICS = [
    "difference", "max_abs_diff", "euclidean", "dot_product", "normed_L0_similarity", "cosine",
    "correlation", "cross-entropy", "energy",
]  # fmt: skip
MODES = [
    "MAX_VAL", "MAX_ABS_VAL", "MAX_INDICATOR", "MAX_ABS_INDICATOR", "MIN_VAL", "MIN_ABS_VAL",
    "MIN_INDICATOR", "MIN_ABS_INDICATOR", "arg_max", "arg_max_abs", "arg_max_indicator",
    "arg_max_abs_indicator", "arg_min", "arg_min_abs", "arg_min_indicator", "arg_min_abs_indicator",
]  # fmt: skip
DIFFUSION = {"drift_rate": 0.3, "threshold": 0.8, "noise": 0.7, "non_decision_time": 0.1}
OFF_CENTRE = {**DIFFUSION, "starting_value": 0.2, "shenhav_et_al_compat_mode": True}

CASES = {
    "gaussian": ("Gaussian", {"standard_deviation": 2.0, "bias": 0.5, "scale": 3.0}, TWO),
    "normalize": ("Normalize", {}, TWO),
    "normalize-all": ("Normalize", {"per_item": False}, TWO),
    "normalize-short": ("Normalize", {"eps": 3.0}, TWO),
    "softmax-all": ("SoftMax", {"per_item": False, "gain": 0.5}, TWO),
    "softmax-masked": ("SoftMax", {"gain": 2.0, "mask_threshold": 1.5}, TWO),
    "softmax-all-masked": ("SoftMax", {"mask_threshold": 2.5}, TWO),
    "softmax-adaptive": ("SoftMax", {"gain": "adaptive", "adapt_base": 2.0}, ONE[0]),
    "combination": ("LinearCombination", {"operation": "cross-entropy", "scale": 2.0}, SHARES),
    "reduce": ("Reduce", {"weights": [1.0, 2.0, 3.0], "exponents": 2.0, "offset": 1.0}, TWO),
    "reduce-product": ("Reduce", {"operation": "product", "scale": 2.0}, TWO),
    "means": ("CombineMeans", {"operation": "product", "scale": 2.0, "offset": 1.0}, TWO),
    "rearrange": ("Rearrange", {"arrangement": [(1, 0), (0, 0)], "scale": 2.0}, TWO),
    "matrix": ("MatrixTransform", {"matrix": TALL}, TWO),
    "matrix-cosine": ("MatrixTransform", {"matrix": TALL, "normalize": True}, ONE[0]),
    "matrix-l0": (
        "MatrixTransform",
        {"matrix": [[1.0, 2.0, 4.0]], "operation": "difference", "normalize": True},
        [1.4],
    ),
    "angle": ("Angle", {}, [0.5, -1.0, 2.0, 0.3, 1.1]),
    "delta": ("PredictionErrorDeltaFunction", {"gamma": 0.5}, TWO),
    **{f"{m}": ("Distance", {"metric": m}, SHARES) for m in METRICS},
    **{f"{m}-normalized": ("Distance", {"metric": m, "normalize": True}, SHARES) for m in METRICS},
    "stability": ("Stability", {"matrix": SQUARE, "metric": "euclidean"}, ONE[0]),
    "stability-transferred": ("Stability", {"matrix": SQUARE, "transfer_fct": np.tanh}, ONE[0]),
    "hollow-energy": ("Energy", {"normalize": True}, ONE[0]),
    "hollow-entropy": ("Entropy", {}, SHARES[0]),
    "loss": ("LossFunction", {"normalize": True}, TWO),
    **{mode: ("OneHot", {"mode": mode}, TIED[0]) for mode in MODES},
    "one-hot-last": ("OneHot", {"tie": "last", "abs_val": True}, TIED[0]),
    "one-hot-ports": ("OneHot", {"direction": "min", "indicator": True}, TWO),
    "diffusion": ("DriftDiffusionAnalytical", DIFFUSION, [1.5]),
    "diffusion-strong": ("DriftDiffusionAnalytical", DIFFUSION, [-9.0]),
    "diffusion-prior": ("DriftDiffusionAnalytical", OFF_CENTRE, [-1.5]),
}

if __name__ == "__main__":
    package = "psyneulink.core.components.functions.nonstateful"
    families = ("transfer", "transform", "objective", "selection", "distribution")
    names = {}
    for family in families:
        names |= vars(importlib.import_module(f"{package}.{family}functions"))
    lines = []
    for case, (kind, arguments, x) in CASES.items():
        result = names[kind](default_variable=x, **arguments)(np.array(x))
        lines.append(f" {json.dumps(case)}: {json.dumps(np.array(result, float).tolist())}")
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
