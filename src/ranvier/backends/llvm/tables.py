"""Reach rows of a table by indices that are only known at run time."""

from collections.abc import Callable

from ranvier.backends.llvm.code import Code, Value
from ranvier.backends.llvm.elementwise import copy, map_elements
from ranvier.backends.llvm.memory import View
from ranvier.ir import ANY, Op


def flag(code: Code, view: View) -> str:
    """A stored boolean, as the condition of a branch."""
    return code.get(f"trunc i8 {code.get(f'load i8, ptr {view.address(code)}')} to i1")


def chosen_row(code: Code, table: View, index: View) -> View:
    """The row that a stored index names. Clamping it is what keeps any index safe."""
    last = code.pure(f"sub i64 {table.rows if table.shape[0] == ANY else table.shape[0]}, 1")
    wanted = Value("i64", code.get(f"load i64, ptr {index.address(code)}"))
    wanted = code.intrinsic("smax.i64", wanted, Value("i64", "0"))
    return table.row(code, code.intrinsic("smin.i64", wanted, Value("i64", last)).name)


def gather(code: Code, table: View, indices: View, target: View) -> None:
    """Copy the chosen rows out of a table."""
    _for_rows(code, table, indices, target, lambda chosen, row: copy(code, chosen, row))


def scatter(code: Code, table: View, indices: View, rows: View) -> None:
    """Replace the chosen rows of a table."""
    _for_rows(code, table, indices, rows, lambda chosen, row: copy(code, row, chosen))


def scatter_add(code: Code, table: View, indices: View, rows: View) -> None:
    """Add to the chosen rows of a table."""

    def add(chosen: View, row: View) -> None:
        map_elements(
            code, [chosen, row], [chosen], lambda v, pair: [v.apply(Op.ADD, row.kind, *pair)], 4
        )

    _for_rows(code, table, indices, rows, add)


def _for_rows(
    code: Code, table: View, indices: View, rows: View, act: Callable[[View, View], None]
) -> None:
    if not indices.shape:
        act(chosen_row(code, table, indices), rows)
        return
    code.each(
        indices.shape[0],
        lambda at: act(chosen_row(code, table, indices.row(code, at)), rows.row(code, at)),
    )
