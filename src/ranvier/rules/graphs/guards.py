"""What is checked before a node runs. TorchScript compiles these too, so they keep to its subset.

Counts are floats, which cannot overflow. ``at`` begins a message, where nothing else can name the
node.
"""

from typing import Optional

from torch import Tensor


def in_shape(shape: list[int]) -> float:
    """The elements in a shape. An empty axis counts as one, as a sum can remove it."""
    if len(shape) > 32:
        raise ValueError("a tensor is over the limit of 32 axes")
    count = 1.0
    for extent in shape:
        count *= float(max(extent, 1))
    return count


def in_all(tensors: list[Tensor]) -> float:
    """The elements in some tensors."""
    count = 0.0
    for tensor in tensors:
        count += in_shape(list(tensor.shape))
    return count


def in_broadcast(tensors: list[Tensor]) -> float:
    """The elements in the shape that some tensors broadcast to."""
    shape = list(tensors[0].shape)
    for tensor in tensors[1:]:
        other = list(tensor.shape)
        if other != shape:
            shape = _broadcast(shape, other)
    return in_shape(shape)


def _broadcast(left: list[int], right: list[int]) -> list[int]:
    joined = [1] * max(len(right) - len(left), 0) + left
    for at, extent in enumerate(right):
        axis = at + len(joined) - len(right)
        if joined[axis] == 1:
            joined[axis] = extent
        elif extent != 1 and extent != joined[axis]:
            raise ValueError(f"INVALID_GRAPH_SHAPE: the shapes {left} and {right} do not match")
    return joined


def in_selection(tensor: Tensor, indices: list[Optional[Tensor]]) -> float:  # noqa: UP045
    """At least as many elements as some indices can select."""
    count, axis = in_all([tensor]), 0
    for index in indices:
        if index is None:
            axis += 1
        elif index.element_size() == 1:
            axis += index.dim()
        else:
            extent = tensor.shape[axis] if axis < tensor.dim() else 1
            count *= max(in_all([index]) / max(extent, 1), 1.0)
            axis += 1
    return count


def in_parameters(named_parameters: list[tuple[str, Tensor]]) -> float:
    """The weights in a model."""
    return in_all([tensor for _, tensor in named_parameters])


def left_of(allowed: float, wanted: float, what: str, at: str = "") -> float:
    """What remains of an allowance."""
    if wanted > allowed:
        raise ValueError(f"{at}one call is over the limit on {what}")
    return allowed - wanted


def check_code(name: str, code: Optional[int], at: str = "") -> None:  # noqa: UP045
    """Refuse the codes of dtypes, layouts and memory formats other than the plain ones."""
    known = [0, 1]
    if name == "dtype":
        known = [0, 1, 2, 3, 4, 5, 6, 7, 11, 15]
    elif name == "layout":
        known = [0]
    if code is not None:  # noqa: SIM102  TorchScript refines one condition at a time.
        if code not in known:
            raise ValueError(f"{at}its {name} must be one of {known}, but it is {code}")


def check_division(dividend: float, divisor: float, at: str = "") -> None:
    """Refuse what makes a processor trap when the numbers are whole."""
    if divisor == 0 or (divisor == -1 and dividend <= -(2.0**63)):
        raise ValueError(f"{at}{dividend} cannot be divided by {divisor}")


def check_result(moved: dict[str, Tensor], named_parameters: list[tuple[str, Tensor]]) -> None:
    """Refuse a new value that could not be copied into its parameter."""
    for name, tensor in named_parameters:
        if name in moved and moved[name].shape != tensor.shape:
            raise ValueError(
                f"INVALID_GRAPH_SHAPE: the new value of '{name}' has the shape "
                + f"{list(moved[name].shape)}, but the parameter has {list(tensor.shape)}"
            )


def require(condition: bool, message: str, at: str) -> None:
    """Raise, in a way that leaves the code after it reachable for TorchScript's compiler."""
    if not condition:
        raise ValueError(at + message)
