"""Find the active units of one-hot and other sparse inputs, so that a step can skip the others."""

from collections.abc import Mapping

import numpy as np

from ranvier.backends import optimize
from ranvier.component import Slot
from ranvier.ir import Array
from ranvier.ir.sparsity import with_active_units
from ranvier.lowering.lowered import Lowered

NARROWEST = 32
"""Fewer input units than these fill a few vectors, and leave nothing to gain."""

# A row that is gathered costs about as much as this many in a matrix product.
_UNITS_PER_ACTIVE = 16
_MOST_ACTIVE = 8


class SparseTable(np.ndarray):
    """A table of inputs with, for each pattern, a list of its active units and one of their values.

    Copies and views of it have no lists. It holds for one call only, since it shares its memory
    with the user's array.
    """

    lists: tuple[Array, Array] | None = None


def _most_active(table: Array) -> int:
    return min(_MOST_ACTIVE, table.shape[1] // _UNITS_PER_ACTIVE)


def looks_sparse(table: Array) -> bool:
    """Whether the first and last patterns have few active units. Dense data costs no more."""
    most = _most_active(table)
    return bool(np.count_nonzero(table[0]) <= most and np.count_nonzero(table[-1]) <= most)


def with_lists(table: Array) -> Array:
    """The table as a ``SparseTable``, if every pattern has few active units."""
    is_active, most = table != 0, _most_active(table)
    if np.count_nonzero(is_active) > most * len(table):
        return table
    patterns, active = np.divmod(np.flatnonzero(is_active), table.shape[1])
    ranks = np.arange(len(patterns)) - np.searchsorted(patterns, patterns)
    if (highest := int(ranks.max(initial=0))) >= most:
        return table
    # Each length is a program of its own, so lists are filled up with zeros to a power of two.
    shape = (len(table), 1 << highest.bit_length())
    units, values = np.zeros(shape, np.int64), np.zeros(shape, table.dtype)
    units[patterns, ranks], values[patterns, ranks] = active, table[patterns, active]
    sparse = table.view(SparseTable)
    sparse.lists = units, values
    return sparse


def lists_of(table: Array) -> tuple[Array, Array] | None:
    """The active units and their values, if a table comes with them."""
    return table.lists if isinstance(table, SparseTable) else None


def reading_lists(dense: Lowered, counts: Mapping[Slot, int]) -> Lowered:
    """The program that also reads the lists, each of some length, for some of its tables."""
    positions = {dense.reads.index(slot): count for slot, count in counts.items()}
    added = [Slot(slot.owner, name) for slot in counts for name in ("active units", "their values")]
    program = with_active_units(optimize(dense.program), positions)
    return dense._replace(program=program, reads=(*dense.reads, *added))
