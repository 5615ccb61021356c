"""The `cofi` command. Each subcommand is a module with `add_arguments` and `run_command`."""

from __future__ import annotations

import argparse
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from cofi_rs import __version__
from cofi_rs.cli import (
    demo,
    evaluate,
    fit,
    info,
    predict,
    recommend,
    recommend_users,
    search,
    serve,
    similar,
    update,
    vectors,
)
from cofi_rs.cli.messages import format_message, print_message
from cofi_rs.cli.streams import guard_standard_streams

_COMMANDS = (
    demo,
    fit,
    update,
    predict,
    recommend,
    recommend_users,
    similar,
    search,
    vectors,
    evaluate,
    info,
    serve,
)


class _ArgumentParser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        # With abbreviations, --item would be accepted as --items.
        super().__init__(allow_abbrev=False, **keywords)

    def error(self, message: str) -> NoReturn:
        print_message(f"error: {message}; see {self.prog} --help")
        sys.exit(2)


def _parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _ArgumentParser(
        prog="cofi",
        description="Recommendations from a file of ratings, likes, purchases or plays.",
        epilog="Start with: cofi demo. For a command's options: cofi COMMAND --help.",
    )
    parser.add_argument("--version", action="version", version=f"cofi_rs {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        name = command.__name__.rpartition(".")[2].replace("_", "-")
        summary = (command.__doc__ or "").strip()
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(run_command=command.run_command)
        command.add_arguments(subparser)
    if arguments and arguments[0] in subparsers.choices:
        # parse_intermixed_args accepts positionals after options, but does not support subparsers.
        return subparsers.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments or ["--help"])


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    with guard_standard_streams(), warnings.catch_warnings():
        options = _parse_arguments(sys.argv[1:] if arguments is None else arguments)

        def print_warning(message: Warning | str, *_: object, **__: object) -> None:
            print_message(message if isinstance(message, str) else format_message(message, options))

        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = print_warning
        try:
            options.run_command(options)
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        except (ValueError, TypeError, OSError, MemoryError, ImportError) as error:
            for line in f"error: {format_message(error, options)}".split("\n"):
                print_message(line)
            return 1
    return 0
