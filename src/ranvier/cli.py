"""The command line: ``ranvier demo``, ``ranvier show`` and ``ranvier search``."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import ranvier
from ranvier.demo import train_on_digits
from ranvier.errors import RanvierError
from ranvier.search import command

_INTERRUPTED, _PIPE_CLOSED = 130, 141


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ranvier", description=ranvier.__doc__)
    parser.add_argument("--version", action="version", version=ranvier.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    demo = commands.add_parser("demo", help="train a network to read digits")
    demo.add_argument("--epochs", type=int, default=100, help="default: %(default)s")
    demo.add_argument("--plot", type=Path, default="losses.png", help="default: %(default)s")
    demo.set_defaults(act=lambda options: train_on_digits(options.epochs, options.plot))

    show = commands.add_parser("show", help="draw the network in a checkpoint")
    show.add_argument("file", type=Path, help="what checkpoint() wrote")
    show.add_argument("-o", "--output", type=Path, help="an .svg, .png, .pdf or .gv file")
    show.add_argument("--flat", action="store_true", help="flatten nested networks")
    show.add_argument("--learning", action="store_true", help="add targets and losses")
    show.add_argument("--ports", action="store_true", help="add ports and parameters")
    show.set_defaults(act=_show)

    search = commands.add_parser("search", help="evolve an update rule")
    command.add_arguments(search)
    search.set_defaults(act=command.main)
    return parser


def _show(options: argparse.Namespace) -> None:
    network = ranvier.restore(options.file)
    output = options.output or Path(f"{options.file.stem}.svg")
    network.show_graph(
        path=output,
        show_pytorch=options.flat,
        show_learning=options.learning,
        show_node_structure=options.ports,
    )
    print(output)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    options = _parser().parse_args(arguments)
    try:
        status = options.act(options) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has all that it wants. Python's own flush at exit must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except RanvierError as error:
        print(f"ranvier: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
