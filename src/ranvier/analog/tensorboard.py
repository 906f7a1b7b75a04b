"""Log a model's losses, weights, graph and summary for TensorBoard."""

import os
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from ranvier import checks
from ranvier.analog.inspecting import Loader, example_input, get_model_summaries, trial_copy
from ranvier.errors import FileError
from ranvier.storage.atomic import PathLike, as_file_name, as_path


class TensorboardModelLog:
    """The TensorBoard log of ``model``, in the folder ``log_dir``. It needs that package.

    ``tensorboard`` is torch's ``SummaryWriter``, for anything else that is to be logged. While
    ``layer_data`` is on, each pass of training also logs a histogram of each trainable parameter.
    """

    def __init__(self, model: nn.Module, log_dir: PathLike) -> None:
        if not isinstance(model, nn.Module):
            raise checks.refuse("the model of a TensorboardModelLog", "a torch module", model)
        self.model, self.layer_data = model, True
        self._open(log_dir)
        if hasattr(model, "subscribe_tensorboard"):
            model.subscribe_tensorboard(self)  # type: ignore[operator]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def set_log_dir(self, log_dir: PathLike) -> Self:
        """Close the log, and go on in the folder ``log_dir``."""
        earlier = self.tensorboard
        self._open(log_dir)
        earlier.close()
        return self

    def on_compile(self, layer_data: bool = True) -> Self:
        """Set ``layer_data``. If that is on, log histograms of the first weights, as epoch -1."""
        self.layer_data = checks.flag("layer_data", layer_data)
        self._add_histograms(-1)
        return self

    def add_graph(
        self,
        train_loader: Loader | None = None,
        model: nn.Module | None = None,
        input_size: Sequence[int] | None = None,
    ) -> Self:
        """Log the graph of a model, unless that has been done.

        TensorBoard shows one graph in a run, so each goes into a folder of its own.

        Args:
            train_loader: Batches of (inputs, targets). Only the shape of the first inputs is used.
            model: The module to trace. None is the log's own.
            input_size: The shape of the input, batch included. None takes it from ``train_loader``.
        """
        model = self.model if model is None else model
        if model in self._graphed:
            return self
        with trial_copy(model) as twin, warnings.catch_warnings():
            # The trace is only drawn, so it need not repeat itself, or hold for other inputs.
            warnings.simplefilter("ignore", torch.jit.TracerWarning)  # type: ignore[attr-defined]
            warnings.filterwarnings("ignore", r"`torch\.jit\.\w+` is deprecated")
            warnings.filterwarnings("ignore", "The input to trace is already a ScriptModule")
            x = example_input(twin, input_size, train_loader)
            self._graphed.append(model)
            with torch.no_grad():
                trace = torch.jit.trace(twin.eval(), x, check_trace=False, strict=False)  # type: ignore[no-untyped-call]
            name = as_file_name(f"graph_{len(self._graphed)}_{type(model).__name__}")
            with _writer(Path(self.tensorboard.log_dir) / name) as writer:
                writer.add_graph(trace, x)
        return self

    def add_summary(
        self,
        input_size: Sequence[int] | None = None,
        train_loader: Loader | None = None,
        model: nn.Module | None = None,
        **options: Any,
    ) -> tuple[str, str]:
        """Log the two summaries of ``get_model_summaries``, and return them.

        Args:
            input_size: The shape of the input, batch included. None takes it from ``train_loader``.
            train_loader: Batches of (inputs, targets). Only the shape of the first inputs is used.
            model: The module to summarise. None is the log's own.
            **options: Arguments for ``torchinfo.summary``.
        """
        model = self.model if model is None else model
        texts = get_model_summaries(model, input_size, train_loader, **options)
        for title, text in zip(("str", "summary"), texts, strict=True):
            # TensorBoard reads Markdown, where only an indented block keeps its columns.
            block = textwrap.indent(text, "    ")
            self.tensorboard.add_text(f"{title} ({type(model).__name__})", block)
        return texts

    def register_training(
        self, epoch: int | None, train_loss: float, train_accuracy: float | None
    ) -> Self:
        """Log the results of an epoch of training, and any histograms.

        Args:
            epoch: The step to log them under. None counts on from the last.
            train_loss: The mean loss.
            train_accuracy: The mean accuracy, or None.
        """
        self._add_histograms(self._add_scores("train", epoch, train_loss, train_accuracy))
        return self

    def register_testing(
        self, epoch: int | None, test_loss: float, test_accuracy: float | None
    ) -> Self:
        """Log the results of a test.

        Args:
            epoch: The step to log them under. None counts on from the last.
            test_loss: The mean loss.
            test_accuracy: The mean accuracy, or None.
        """
        self._add_scores("test", epoch, test_loss, test_accuracy)
        return self

    def close(self) -> None:
        """Write all that is pending, and close the file."""
        self.tensorboard.close()

    def _open(self, log_dir: PathLike) -> None:
        self.tensorboard = _writer(as_path("log_dir", log_dir))
        self._graphed: list[nn.Module] = []
        self._epochs = {"train": -1, "test": -1}

    def _add_scores(self, part: str, epoch: int | None, loss: float, accuracy: float | None) -> int:
        epoch = self._epochs[part] = self._epochs[part] + 1 if epoch is None else epoch
        self.tensorboard.add_scalar(f"Loss/{part}", loss, epoch)
        if accuracy is not None:
            self.tensorboard.add_scalar(f"Accuracy/{part}", accuracy, epoch)
        return epoch

    def _add_histograms(self, epoch: int) -> None:
        for name, parameter in self.model.named_parameters() if self.layer_data else ():
            # A histogram needs a finite value, and a run that diverges must still be logged.
            values = parameter.detach()[parameter.isfinite()]
            if parameter.requires_grad and values.numel():
                self.tensorboard.add_histogram(name, values.cpu().double(), epoch)


def _writer(folder: Path) -> Any:
    package = checks.optional_module("torch.utils.tensorboard", "a TensorBoard log", "tensorboard")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FileError(
            f"{str(folder)!r} cannot be the folder of a log: {error.strerror}"
        ) from None
    return package.SummaryWriter(os.fspath(folder.absolute()))
