"""Run a function of a test module in a fresh interpreter."""

import os
import subprocess
import sys
from pathlib import Path

_CALL = "import runpy, sys; runpy.run_path(sys.argv[1])[sys.argv[2]](*sys.argv[3:])"


def run_in_child(function, *args):
    """Call the function with the arguments as strings, and give what it printed."""
    command = [sys.executable, "-c", _CALL, function.__code__.co_filename, function.__name__]
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    done = subprocess.run(
        [*command, *map(str, args)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stderr}"
    return done.stdout
