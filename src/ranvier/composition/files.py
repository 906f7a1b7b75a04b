"""The methods that save and load weights, and write checkpoints. No load runs code."""

from pathlib import Path

from ranvier import checks
from ranvier.compatibility import ported
from ranvier.errors import ArgumentError
from ranvier.graph.learning import Learner
from ranvier.storage.atomic import PathLike, as_file_name, as_path
from ranvier.training.runtime import runtime_of


@ported
def save(
    self: Learner,
    path: PathLike | None = None,
    directory: PathLike | None = None,
    filename: PathLike | None = None,
    context: object = None,
) -> Path:
    """Write all weights, nested ones too, in PsyNeuLink's ``.pnl`` format, and give the path.

    Give ``path``, or else ``directory`` and ``filename``, which default to the working
    directory and ``<name>_matrix_wts.pnl``. The default context is the one most recently used.
    A bias is saved as ``<projection>.bias``, of which PsyNeuLink knows nothing.
    """
    from ranvier.storage import pnl, weights

    file, state = _weight_file(self, path, directory, filename), self.state_in(context)
    keys = weights.keys_of(runtime_of(self).network)
    pnl.write_matrices(file, {key: state.read(slot) for slot, key in keys.items()})
    vars(self)["last_saved_weights"] = file
    return file


@ported
def load(
    self: Learner,
    path: PathLike | None = None,
    directory: PathLike | None = None,
    filename: PathLike | None = None,
    context: object = None,
    weights_only: bool = True,
) -> None:
    """Take the weights that ``save`` wrote, here or in PsyNeuLink, by the projections' names.

    They take effect at the next step. A file that does not fit changes nothing. Only matrices
    are ever read, whatever ``weights_only`` says.
    """
    from ranvier.storage import weights

    checks.flag("weights_only", weights_only)
    file, network = _weight_file(self, path, directory, filename), runtime_of(self).network
    found = weights.read_weights(file, network)
    state = self.state_in(context, create=True)
    for slot, array in found.items():
        state.write(slot, array)
    network.mark_used(state)
    vars(self)["last_loaded_weights"] = file


def checkpoint(self: Learner, path: PathLike) -> Path:
    """Write the graph and the state of every context for ``ranvier.restore``; give the path.

    Training goes on from there bit for bit, also if this is called between two minibatches.
    """
    from ranvier.storage.checkpoint import write_checkpoint

    file = as_path("the path of a checkpoint", path)
    write_checkpoint(file, self)
    return file


def _weight_file(self: Learner, path: object, directory: object, filename: object) -> Path:
    if path is not None:
        if directory is not None or filename is not None:
            raise ArgumentError("give either path, or directory and filename, but not both")
        return as_path("path", path)
    folder = Path.cwd() if directory is None else as_path("directory", directory)
    default = f"{as_file_name(self.name)}_matrix_wts.pnl"
    return folder / (default if filename is None else as_path("filename", filename))
