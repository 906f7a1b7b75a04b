"""Seeded damage to the bytes of files, and to the JSON inside them."""

import copy

_STRANGERS = (None, True, -1, 0, 1, 7, 2**40, 2**70, 0.5, "", "0", "value", [], [[]], [1, 2], {})


def corrupted(data, rng):
    """Bytes with a bit flipped, or with a run cut off, taken out, overwritten or put in."""
    at, length = int(rng.integers(len(data))), int(rng.integers(1, 9))
    before, after = data[:at], data[at:]
    return [
        before + bytes([after[0] ^ 1 << int(rng.integers(8))]) + after[1:],
        before,
        before + after[length:],
        before + b"\xff" * length + after[length:],
        before + rng.bytes(length) + after,
    ][rng.integers(5)]


def mutated(document, rng):
    """A copy of some JSON with one value removed, or replaced by a strange one or by another."""
    document = copy.deepcopy(document)
    places = list(_places(document))
    (holder, key), (other, other_key) = (places[i] for i in rng.integers(len(places), size=2))
    match rng.integers(4):
        case 0:
            del holder[key]
        case 1:
            holder[key] = copy.deepcopy(other[other_key])
        case _:
            holder[key] = copy.deepcopy(_STRANGERS[rng.integers(len(_STRANGERS))])
    return document


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
