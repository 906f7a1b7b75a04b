"""A search as a file: safetensors with a JSON header. Reading one runs no code."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ranvier import checks
from ranvier.ir import Array
from ranvier.particles.bounds import Bounds
from ranvier.particles.methods.record import Choice, Generation, Standing
from ranvier.storage.atomic import write_atomically
from ranvier.storage.reading import POPULATION, read_tensors, reading


def _digest(seed: object, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(repr(seed).encode())
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _arrays(standing: Standing, history: list[Generation]) -> dict[str, Array]:
    arrays = {f"state/{name}": array for name, array in standing.arrays.items()}
    arrays["best"] = standing.best_weights
    if standing.bounds is not None:
        arrays["bounds"] = np.stack(standing.bounds)
    if standing.chosen is not None:
        arrays["chosen"], arrays["chosen fitness"] = map(np.asarray, standing.chosen)
    arrays["history"] = np.array(history, float).reshape(-1, len(Generation._fields))
    return {name: np.asarray(array, order="C") for name, array in arrays.items()}


def write(
    path: Path, search: dict[str, Any], standing: Standing, history: list[Generation]
) -> None:
    """Save a search. ``search`` describes it, and must be the same for it to be read."""
    arrays = _arrays(standing, history)
    digest = _digest(standing.seed, arrays)
    header = {
        "version": POPULATION.version,
        "search": search,
        "seed": standing.seed,
        "sha256": digest,
    }
    write_atomically(path, safetensors.numpy.save(arrays, {POPULATION.key: json.dumps(header)}))


def read(path: Path, search: dict[str, Any], like: Standing) -> tuple[Standing, list[Generation]]:
    """The saved state of a search that is described in the same way, and has arrays like these."""
    with reading(path, POPULATION.title):
        header, arrays = read_tensors(path, POPULATION)
        for what, own in json.loads(json.dumps(search)).items():
            if (saved := header["search"].get(what)) != own:
                raise ValueError(
                    f"it was saved with {what} {checks.shown(saved)}, but this search has "
                    f"{checks.shown(own)}; build it as the saved one was built"
                )
        if header["sha256"] != _digest(header["seed"], arrays):
            raise ValueError("it is damaged, as its contents do not match their checksum")
        return _standing(header["seed"], arrays, like)


def _standing(
    seed: object, arrays: dict[str, Array], like: Standing
) -> tuple[Standing, list[Generation]]:
    rows = arrays.pop("history", np.zeros(()))
    row = like.best_weights
    expected = like._replace(
        bounds=Bounds(row, row) if "bounds" in arrays else None,
        chosen=Choice(row, 0.0) if "chosen" in arrays else None,
    )
    wanted = {key: array for key, array in _arrays(expected, []).items() if key != "history"}
    forms = [{key: (a.shape, a.dtype) for key, a in side.items()} for side in (arrays, wanted)]
    is_history = (
        rows.shape[1:] == (len(Generation._fields),) and np.isfinite(rows[:, [0, -1]]).all()
    )
    if not (is_history and forms[0] == forms[1] and type(seed) is int and seed >= 0):
        raise ValueError("it is damaged, as its arrays are not those that its header describes")
    history = [Generation(int(n), a, b, c, int(failed)) for n, a, b, c, failed in rows.tolist()]
    best_fitness = history[-1].best_so_far if history else np.inf
    state = {key: arrays[f"state/{key}"] for key in like.arrays}
    bounds = expected.bounds and Bounds(*arrays["bounds"])
    if like.bounds is not None and not (bounds and np.array_equal(bounds, like.bounds)):
        raise ValueError(
            f"it was saved with {'other' if bounds else 'no'} bounds; build the search without "
            "any, and it takes those of the file"
        )
    chosen = expected.chosen and Choice(arrays["chosen"], float(arrays["chosen fitness"]))
    return Standing(
        seed, len(history), best_fitness, arrays["best"], state, bounds, chosen
    ), history
