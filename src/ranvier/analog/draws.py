"""Random numbers for the layers: from torch's global generator, or from a stream of their own."""

import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor

from ranvier.functions.effects import Draw

SEED, TRAINING_CALLS, EVALUATION_CALLS = range(3)
"""What a stream holds. The counts are apart so that evaluating never alters a training run."""


def new_stream(seed: int) -> Tensor:
    """The state of a stream from which nothing was drawn."""
    return torch.tensor([seed, 0, 0])


def derived_seed(*numbers: int) -> int:
    """A seed that is independent of those for other numbers."""
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=8).digest()) >> 2


def drawn(
    draws: tuple[Draw, ...],
    like: Tensor,
    stream: Tensor | None,
    is_learning: bool,
    numbers: Sequence[int] | None = None,
) -> list[Tensor]:
    """A tensor for each draw, or for some. The stream, if there is one, moves on by one call."""
    chosen = list(enumerate(draws)) if numbers is None else [(n, draws[n]) for n in numbers]
    if stream is None or like.is_meta:
        return [_sample(draw.distribution, like, None) for _, draw in chosen]
    counter = TRAINING_CALLS if is_learning else EVALUATION_CALLS
    # torch.compile cannot see into a generator, but can call an operator that hides one.
    from_stream = _operator if torch.compiler.is_compiling() else _from_stream
    tensors = []
    for number, draw in chosen:
        lasts = draw.is_lasting and not is_learning
        entry = SEED if lasts else counter
        tensors.append(from_stream(stream, like.detach(), draw.distribution, number, entry))
    stream[counter] += 1
    return tensors


def _sample(distribution: str, like: Tensor, generator: torch.Generator | None) -> Tensor:
    sample = torch.randn if distribution == "normal" else torch.rand
    if generator is None:
        values = sample(like.shape, dtype=like.dtype, device=like.device)
    else:
        values = sample(like.shape, dtype=like.dtype, device=like.device, generator=generator)
    # torch can draw a zero, which the formulas do not expect.
    return values if distribution == "normal" else values.clamp_min(torch.finfo(like.dtype).eps / 4)


def _from_stream(
    stream: Tensor, like: Tensor, distribution: str, number: int, entry: int
) -> Tensor:
    state = stream.tolist()
    # The CPU's generator reads 32 bits of its seed. Adding the count keeps calls from colliding.
    calls = 0 if entry == SEED else state[entry]
    seed = derived_seed(state[SEED], number, entry, *like.shape) + calls
    return _sample(distribution, like, torch.Generator(like.device).manual_seed(seed))


_operator = torch.library.custom_op("ranvier::from_stream", _from_stream, mutates_args=())
_operator.register_fake(lambda stream, like, *_: like.new_empty(like.shape))
