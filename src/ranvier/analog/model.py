"""The model: a layer made of a forward and a backward graph, with a loss and a training loop."""

import itertools
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Self

import torch
from torch import Tensor, nn

from ranvier import checks
from ranvier.analog.devices import as_device, first_tensor
from ranvier.analog.edges import unwrapped
from ranvier.analog.graphs import BackwardGraph, ForwardGraph, ModelGraph
from ranvier.analog.layer import Layer
from ranvier.analog.tensorboard import TensorboardModelLog
from ranvier.analog.tracing import function_of
from ranvier.analog.values import ArgsKwargs
from ranvier.errors import CompositionError, DataError, SettingError
from ranvier.functions.base import Function
from ranvier.functions.custom import Chain
from ranvier.functions.transfer import Identity
from ranvier.storage.atomic import PathLike

Batches = Iterable[tuple[Tensor, Tensor]]
Scores = tuple[float, float | None]
Device = torch.device | str | None


class Model(Layer):
    """A network of layers with a forward graph, a backward graph, a loss and a training loop.

    ``loss.backward()`` and ``model.backward()`` give the same gradients. With no edges in
    ``backward_graph``, or with ``use_autograd_graph``, they retrace ``forward_graph``.

    Args:
        tensorboard_log_dir: A folder for a TensorBoard log, or None for no log.
        device: Where ``compile`` moves the model. None leaves it where it is.
    """

    not_layers = ("loss_function", "accuracy_function")

    tensorboard: TensorboardModelLog | None = None
    """The log that ``train_on`` and ``test_on`` write to. A copy of the model has none."""

    def __init__(self, tensorboard_log_dir: PathLike | None = None, device: Device = None) -> None:
        super().__init__()
        self.graphs = ModelGraph()
        self.loss_function: Callable[..., Tensor] | None = None
        self.accuracy_function: Callable[..., Any] | None = None
        self.optimizer: torch.optim.Optimizer | None = None
        self.adopted: list[str] = []
        """The names that it gave to modules which only its graphs held."""
        self._device = device
        if tensorboard_log_dir is not None:
            self.create_tensorboard(tensorboard_log_dir)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {**state, "tensorboard": None} if self._log else state

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.not_layers:
            if value is not None and (not callable(value) or isinstance(value, type)):
                wanted = "a function or a module of (output, target)"
                raise checks.refuse(f"{name} of {self.label}", wanted, value)
            # torch would let only another module follow a module.
            self._modules.pop(name, None)
        super().__setattr__(name, value)

    @property
    def forward_graph(self) -> ForwardGraph:
        """How it computes its outputs."""
        return self.graphs.forward_graph

    @property
    def backward_graph(self) -> BackwardGraph:
        """How its gradients go back."""
        return self.graphs.backward_graph

    @property
    def use_autograd_graph(self) -> bool:
        """Whether the backward edges are ignored. Setting it also sets every layer inside."""
        return self.graphs.use_autograd_graph

    @use_autograd_graph.setter
    def use_autograd_graph(self, value: bool) -> None:
        value = checks.flag(f"use_autograd_graph of {self.label}", value)
        for part in self.modules():
            if isinstance(part, Layer):
                (part.graphs if isinstance(part, Model) else part).use_autograd_graph = value

    @property
    def device(self) -> torch.device:
        """Where its weights are. Setting it moves them."""
        first = first_tensor(self)
        return torch.device(self._device or "cpu") if first is None else first.device

    @device.setter
    def device(self, device: torch.device | str) -> None:
        self.to(as_device(f"device of {self.label}", device))
        self._device = device

    @property
    def _log(self) -> TensorboardModelLog | None:
        # A subclass may keep a writer of its own under that name.
        return self.tensorboard if isinstance(self.tensorboard, TensorboardModelLog) else None

    def create_tensorboard(self, log_dir: PathLike) -> TensorboardModelLog:
        """Start a TensorBoard log in the folder ``log_dir``, for ``train_on`` and ``test_on``."""
        return TensorboardModelLog(self, log_dir)

    def subscribe_tensorboard(self, tensorboard: TensorboardModelLog) -> Self:
        """Write to the log ``tensorboard`` from now on."""
        if not isinstance(tensorboard, TensorboardModelLog):
            raise checks.refuse(f"the log of {self.label}", "a TensorboardModelLog", tensorboard)
        self.tensorboard = tensorboard
        tensorboard.on_compile(tensorboard.layer_data)
        return self

    def compile(self, device: Device = None, layer_data: bool = True) -> Self:  # type: ignore[override]
        """Check the graphs and register the modules in them, so that the model can be called.

        Args:
            device: Where to move the model. None keeps any earlier choice.
            layer_data: Whether its TensorBoard log, if it has one, gets histograms of the weights.
        """
        self._name_layers()
        self.graphs.compile()
        self._adopt_nodes()
        self._name_layers()
        self.use_autograd_graph = self.use_autograd_graph
        self._device = device or self._device
        if self._log:
            self._log.on_compile(layer_data)
        return self if self._device is None else self.to(self._device)

    def train(self, mode: bool = True) -> Self:
        """Enter or leave training. Leaving it lets go of the last pass."""
        if not mode:
            self.graphs.forget()
        return super().train(mode)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Send the inputs into the forward graph, and give what reaches OUTPUT."""
        self._prepare()
        return self.forward_graph(ArgsKwargs(args, kwargs), self.training)

    def stages(self) -> list[Any] | None:
        """Its nodes in order if they form a plain chain, or None. For ``ranvier.from_torch``."""
        self._prepare()
        if self.overrides_autograd() or not self.graphs.follows_autograd:
            raise CompositionError(
                f"the backward pass of {self.label} does not retrace its forward graph, as that of "
                "a composition does; give its layers backward functions, or use backward_matrix"
            )
        if type(self).forward is not Model.forward or not self.forward_graph.is_chain:
            return None
        return [unwrapped(step.node) for step in self.graphs.steps[1:-1]]

    def as_function(self) -> Function:
        """Its layers' functions, one after another; or, if it is no chain, all of it, traced."""
        self._prepare()
        retraces = self.graphs.follows_autograd and not self.overrides_autograd()
        stages = self.stages() if retraces else None
        if stages is None:
            return super().as_function()
        return Chain([function_of(stage) for stage in stages] or [Identity()])

    def loss(self, output: Any, target: Any) -> tuple[Tensor, Any]:
        """The loss of ``output`` against ``target``, and the accuracy or None.

        In training, ``backward`` starts from this loss.
        """
        if self.loss_function is None:
            raise SettingError(f"{self.label} has no loss_function; assign one")
        loss = self.loss_function(output, target)
        if self.training:
            self.graphs.set_loss(loss)
        accuracy = self.accuracy_function
        return loss, None if accuracy is None else accuracy(output, target)

    def backward(self, *gradients: Tensor | None) -> Any:
        """Run the backward pass, and give the gradients of the inputs.

        It starts from the ``gradients`` of the outputs or, if there are none, from the last loss.
        """
        return self.backward_graph(gradients)

    def train_on(
        self, train_loader: Batches, epoch: int | None = None, test_run: bool = False
    ) -> Scores:
        """Train for one epoch with ``optimizer``, and give the mean loss and accuracy.

        Args:
            train_loader: Batches of (inputs, targets) to train on, such as a ``DataLoader``.
            epoch: The step under which a TensorBoard log gets the results. None counts on from the
                last.
            test_run: Whether to stop after one batch, as a quick check.
        """
        if self.optimizer is None:
            raise SettingError(f"{self.label} has no optimizer; assign one")
        finds, self.graphs.finds_input_gradients = self.graphs.finds_input_gradients, False
        try:
            scores = self.train()._pass_over(train_loader, test_run, self.optimizer)
        finally:
            self.graphs.finds_input_gradients = finds
        if self._log:
            self._log.register_training(epoch, *scores)
        return scores

    def test_on(
        self, test_loader: Batches, epoch: int | None = None, test_run: bool = False
    ) -> Scores:
        """Give the mean loss and accuracy on some data. The model is left in eval mode.

        Args:
            test_loader: Batches of (inputs, targets) to test on, such as a ``DataLoader``.
            epoch: The step under which a TensorBoard log gets the results. None counts on from the
                last.
            test_run: Whether to stop after one batch, as a quick check.
        """
        with torch.no_grad():
            scores = self.eval()._pass_over(test_loader, test_run, None)
        if self._log:
            self._log.register_testing(epoch, *scores)
        return scores

    def fit(
        self, train_loader: Batches, test_loader: Batches, epoch: int | None = None
    ) -> tuple[float, float | None, float, float | None]:
        """Train for one epoch and then test. Give the loss and accuracy of the one, then the other.

        Args:
            train_loader: Batches of (inputs, targets) to train on, such as a ``DataLoader``.
            test_loader: Batches of (inputs, targets) to test on, such as a ``DataLoader``.
            epoch: The step under which a TensorBoard log gets the results. None counts on from the
                last.
        """
        return (*self.train_on(train_loader, epoch), *self.test_on(test_loader, epoch))

    def _prepare(self) -> None:
        if not self.graphs.is_compiled and self.graphs.is_static:
            raise CompositionError(f"{self.label} is new or has changed; call compile() first")
        self.graphs.require_compiled()

    def _pass_over(
        self, batches: Batches, stops_early: bool, optimizer: torch.optim.Optimizer | None
    ) -> Scores:
        samples, total_loss, total_accuracy, device = 0, 0.0, 0.0, self.device
        for x, target in itertools.islice(batches, 1 if stops_early else None):
            loss, accuracy = self.loss(self(x.to(device)), target.to(device))
            if self._log and not samples:
                self._log_graph(self._log, x)
            if optimizer is not None:
                optimizer.zero_grad()
                self.backward()
                optimizer.step()
            samples += len(x)
            total_loss += loss.item() * len(x)
            total_accuracy += 0.0 if accuracy is None else float(accuracy) * len(x)
        if not samples:
            raise DataError(f"the loader gave {self.label} no samples")
        has_accuracy = self.accuracy_function is not None
        return total_loss / samples, total_accuracy / samples if has_accuracy else None

    def _log_graph(self, log: TensorboardModelLog, x: Tensor) -> None:
        try:
            log.add_graph([(x,)], self)
        except Exception as error:  # Whatever stops the tracer must not stop the training.
            warnings.warn(f"the graph of {self.label} is not logged: {error}", stacklevel=4)

    def _adopt_nodes(self) -> None:
        """Register the modules that only a graph holds, or they would neither train nor move."""
        names = (f"node_{number}" for number in itertools.count())
        known = set(self.modules())
        for node in map(unwrapped, (*self.forward_graph.nodes, *self.backward_graph.nodes)):
            if isinstance(node, nn.Module) and node not in known:
                self.adopted.append(next(name for name in names if not hasattr(self, name)))
                self.add_module(self.adopted[-1], node)
                known.update(node.modules())

    def _name_layers(self) -> None:
        for name, part in self.named_modules():
            if name and isinstance(part, Layer):
                part.place = name
