"""Modelling scripts that run unchanged on ranvier and on PsyNeuLink.

``recorded.json`` holds what PsyNeuLink 0.21 gives for each. To record it again, run
``python -m support.scripts`` in ``tests/``, in an environment that has PsyNeuLink.
"""

from pathlib import Path

import numpy as np

from support.scripts import control, learning, mechanisms, running, structure

RECORDED = Path(__file__).with_name("recorded.json")

SCRIPTS = {
    name.removeprefix("script_"): script
    for module in (control, learning, mechanisms, running, structure)
    for name, script in vars(module).items()
    if name.startswith("script_")
}


def plain(value):
    """Arrays in any containers, as lists and dicts of numbers and text."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value
