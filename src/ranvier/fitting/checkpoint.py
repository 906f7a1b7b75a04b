"""The scores that a fit has worked out, as versioned JSON, so that it can go on from them."""

import json
import time
from pathlib import Path

import numpy as np

from ranvier import checks
from ranvier.ir import Array
from ranvier.storage.atomic import write_atomically
from ranvier.storage.reading import FIT, read_json, reading

_SECONDS_BETWEEN_WRITES = 5


class ScoreLog:
    """Scores by a text that names the group, the repeats and the point. A path keeps them.

    Optimizers are seeded, so a fit that starts again asks for the same points, up to where it was.
    The ``signature`` is some scores that tell this model and data from any other.
    """

    def __init__(self, path: Path | None, signature: Array) -> None:
        self.scores: dict[str, float] = {}
        self._path, self._signature = path, signature
        if path is not None and path.exists():
            with reading(path, FIT.title):
                self._load(read_json(path, FIT))
        self.save()

    def _load(self, document: dict[str, dict[str, float]]) -> None:
        stored = checks.real_array("its signature", document["signature"])
        if stored.shape != self._signature.shape or not np.allclose(stored, self._signature, 1e-9):
            raise ValueError(
                "it is of another model, table, seed or settings, so this fit cannot go on from "
                "it; use the same, with seed=, or another file"
            )
        self.scores = {key: checks.number("a score", x) for key, x in document["scores"].items()}

    def add(self, key: str, score: float) -> None:
        """Keep a score, and write the file now and then."""
        self.scores[key] = score
        if time.monotonic() > self._due:
            self.save()

    def save(self) -> None:
        """Write the file, if there is one."""
        if self._path is not None:
            head = {"format": FIT.key, "version": FIT.version}
            document = {**head, "signature": self._signature.tolist(), "scores": self.scores}
            write_atomically(self._path, json.dumps(document).encode())
        self._due = time.monotonic() + _SECONDS_BETWEEN_WRITES
