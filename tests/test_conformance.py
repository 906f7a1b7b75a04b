"""The cases whose values were recorded from the libraries that ranvier follows."""

import importlib
import inspect
import json
from pathlib import Path

import pytest
from conformance import run

FOLDER = Path(run.__file__).parent
EXPECTED = {
    s: json.loads((FOLDER / f"{s}_expected.json").read_text("utf-8")) for s in run.LIBRARIES
}
# Nytorch 1.1.0 leaks a parameter of the old species (9) into a detached one, over its own (8).
# So it records 9 + 9 for a particle plus its clone, against what the case says that it shows.
EXPECTED["particles"]["detach"]["within_new"][-1] = 8 + 8
# AnalogVNN refuses a width without a leakage or a precision, which here describes a noise.
for kind in ("gaussian", "laplacian"):
    EXPECTED["analog"][f"{kind}_noise_formulas"]["one_argument_rejected"] = False
CASES = [(suite, name, None) for suite in EXPECTED for name in EXPECTED[suite]]
CASES += [("composition", name, mode) for name in EXPECTED["composition"] for mode in run.MODES]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Some cases call torch.jit themselves.
@pytest.mark.parametrize(("suite", "name", "forced_mode"), CASES)
def test_case(suite, name, forced_mode):
    case = run.load_cases(FOLDER / f"{suite}_cases.py")[name]
    library = importlib.import_module(run.LIBRARIES[suite])
    if forced_mode is not None:
        library = run.OneMode(library, forced_mode)
    fault = run.fault(case, library, EXPECTED[suite][name])
    if forced_mode in ("Python", "LLVMRun") and "import torch" in inspect.getsource(case):
        assert fault.startswith("ModeError")
    else:
        assert fault is None
