"""The methods that save and load weights, and write checkpoints. No load runs code."""

from pathlib import Path

from ranvier import checks
from ranvier.compatibility import ported
from ranvier.component import ContextKey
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
    context: ContextKey = None,
) -> Path:
    """Save all weights, nested ones too, in PsyNeuLink's ``.pnl`` format, and return the path.

    A bias is saved as ``<projection>.bias``, which PsyNeuLink does not know. To save the graph and
    the optimizer's state as well, use ``checkpoint``.

    Args:
        path: The file. Give either this, or ``directory`` and ``filename``.
        directory: The file's directory. None is the working directory.
        filename: The file's name. None is ``<name of the composition>_matrix_wts.pnl``.
        context: The context whose weights are saved. None is the one that was used most recently.

    Examples:
        >>> import ranvier as rv
        >>> source = rv.ProcessingMechanism(input_shapes=2, name="source")
        >>> total = rv.ProcessingMechanism(name="total")
        >>> net = rv.AutodiffComposition([source, total], learning_rate=0.1)
        >>> path = net.save("weights.pnl")
        >>> last_output = net.learn([[1, 2]], [[0]])
        >>> net.load(path)
        >>> net.predict([[1, 2]]).item()
        3.0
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
    context: ContextKey = None,
    weights_only: bool = True,
) -> None:
    """Load weights from a ``.pnl`` file that ``save`` wrote, here or in PsyNeuLink.

    Matrices are matched to projections by name. A file that does not fit raises ``FileError`` and
    changes nothing.

    Args:
        path: The file. Give either this, or ``directory`` and ``filename``.
        directory: The file's directory. None is the working directory.
        filename: The file's name. None is ``<name of the composition>_matrix_wts.pnl``.
        context: The context that gets the weights. None is the one that was used most recently.
        weights_only: Has no effect: only matrices are ever read, and no code in the file is run.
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
    """Save the graph and the state of every context for ``ranvier.restore``; return the path.

    The restored composition goes on training bit for bit as this one would, even if the checkpoint
    was written by a callback between two minibatches.

    Args:
        path: The file to write. It is replaced whole or not at all.

    Examples:
        >>> import ranvier as rv
        >>> source = rv.ProcessingMechanism(input_shapes=2, name="source")
        >>> total = rv.ProcessingMechanism(name="total")
        >>> net = rv.AutodiffComposition([source, total], learning_rate=0.1)
        >>> last_output = net.learn([[1, 2]], [[0]])
        >>> restored = rv.restore(net.checkpoint("net.ckpt"))
        >>> restored.predict([[1, 2]]).item() == net.predict([[1, 2]]).item()
        True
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
