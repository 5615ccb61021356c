"""The options that control how input files are read, and checks of option combinations."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterable
from typing import Any, Literal

from cofi_rs.cli.messages import format_message, print_message
from cofi_rs.cli.paths import expand_path
from cofi_rs.data import Interactions, read, read_table
from cofi_rs.data.column_detection import ROLES
from cofi_rs.data.columns import Array
from cofi_rs.data.parsing.options import CHOICES, LAYOUTS

_DIALECT_ARGUMENTS: dict[str, dict[str, Any]] = {
    "header": {"action": BooleanOptionalAction, "help": "whether the first row names the columns"},
    "sep": {
        "type": lambda text: text.replace(r"\t", "\t"),
        "metavar": "TEXT",
        "help": r"the field delimiter; \t for a tab",
    },
    "sheet": {"metavar": "NAME", "help": "the sheet of a workbook"},
    "encoding": {"metavar": "NAME", "help": "the text encoding, such as shift_jis"},
    "decimal": {"choices": [".", ","], "metavar": "MARK", "help": "the decimal separator"},
    "dayfirst": {"action": BooleanOptionalAction, "help": "whether 01/02/2024 is in February"},
    "date_format": {"metavar": "FORMAT", "help": "a strptime format, such as %%y-%%m-%%d"},
    "timezone": {"metavar": "NAME", "help": "for dates without one, as in Europe/London"},
}
ROW_OPTIONS = ("on_missing_id", "on_negative_value", "missing_values", "event_weights")
DATE_OPTIONS = ("dayfirst", "date_format", "timezone")
FORMAT_OPTIONS = ("layout", "ignore", *_DIALECT_ARGUMENTS)
# These depend on the exporting system's locale, so title and feature files inherit them.
_LOCALE_OPTIONS = ("encoding", "decimal", "dayfirst", "timezone")


def add_arguments(parser: ArgumentParser, *, ids_only: bool = False) -> None:
    """With `ids_only`, values and times are not read, and --user and --item are not aliases."""
    add = parser.add_argument_group(
        "reading", "Required only for an ambiguous file. COLUMN is a name or a zero-based index."
    ).add_argument
    if ids_only:
        for role in ("user", "item"):
            add(f"--{role}-column", metavar="COLUMN")
        parser.set_defaults(value_column=False, time_column=False, layout=None, ignore=None)
        parser.set_defaults(**dict.fromkeys(ROW_OPTIONS))
    else:
        for role in ("user", "item", "value"):
            add(f"--{role}-column", f"--{role}", metavar="COLUMN")
        add(
            "--time-column",
            "--time",
            action="append",
            metavar="COLUMN",
            help="give it twice to combine a date and a time of day",
        )

        add(
            "--no-value",
            dest="value_column",
            help="count every row as 1",
            action="store_const",
            const=False,
        )
        add(
            "--no-time", dest="time_column", help="ignore times", action="append_const", const=False
        )
        add("--layout", choices=["long", *LAYOUTS], help="the orientation of a wide table")
        add("--ignore", action="append", metavar="LABEL", help="skip a wide table's row or column")
        add("--missing-values", action="append", metavar="CODE", help="a code for 'not rated'")
        add(
            "--no-missing-values",
            dest="missing_values",
            action="store_const",
            const=[],
            help="every value is a rating",
        )
        add(
            "--on-negative-value",
            choices=CHOICES["on_negative_value"],
            help="subtract takes returns off purchases; keep by default",
        )
        add(
            "--event-weights",
            type=_parse_weights,
            metavar="view=1,buy=5",
            help="the value of each named event",
        )
    add(
        "--on-missing-id",
        choices=CHOICES["on_missing_id"],
        help="for rows whose id is empty or a placeholder such as NULL",
    )
    _add_dialect_arguments(add, prefix="")


def _parse_weights(text: str) -> dict[str, float]:
    try:
        pairs = (pair.rsplit("=", 1) for pair in text.split(","))
        return {event.strip(): float(weight) for event, weight in pairs}
    except ValueError:
        raise ArgumentTypeError(f"expected pairs such as view=1,buy=5, got {text!r}") from None


def add_side_file_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "reading titles and features", "Required only for an ambiguous file."
    ).add_argument
    add("--side-id-column", metavar="COLUMN")
    _add_dialect_arguments(add, prefix="side-")


def _add_dialect_arguments(add_argument: Callable[..., object], prefix: str) -> None:
    for name, keywords in _DIALECT_ARGUMENTS.items():
        add_argument(f"--{prefix}{name.replace('_', '-')}", **keywords)


def add_histories_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--histories",
        action="append",
        type=expand_path,
        metavar="FILE",
        help="for a model fitted on a cluster: the training rows of the queried users",
    )


def get_provided_options(options: Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return the options among `names` that the command line sets."""
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def reject_options(options: Namespace, names: Iterable[str], conflict: str) -> None:
    """Raise ValueError if any option among `names` is set. `conflict` ends the message."""
    for name in get_provided_options(options, names):
        raise ValueError(f"--{name.replace('_', '-')} cannot be used with {conflict}")


def get_column_keywords(options: Namespace) -> dict[str, Any]:
    keywords = {role: getattr(options, f"{role}_column") for role in ROLES}
    if isinstance(time := keywords["time"], list) and (len(time) == 1 or time[-1] is False):
        keywords["time"] = time[-1]
    return keywords


def read_interactions(
    paths: list[str], options: Namespace, *, title: str | bool = False
) -> Interactions:
    """Read `paths`, and report what was chosen, left unread and dropped."""
    keywords = get_column_keywords(options)
    keywords |= get_provided_options(options, (*FORMAT_OPTIONS, *ROW_OPTIONS))
    if options.ignore:
        # --ignore '' means ignore=[].
        keywords["ignore"] = [label for label in options.ignore if label]
    data = read(paths, title=title, **keywords)
    for line in data.report.lines:
        if not isinstance(line, Warning):  # Warnings have been printed.
            print_message(format_message(line, options))
    return data


def read_side_file(
    path: str, side: Literal["item", "user"], options: Namespace, *, as_text: bool = False
) -> dict[str, Array]:
    """Read a title or feature file with the --side-* options."""
    names = ("id_column", *_DIALECT_ARGUMENTS)
    keywords = {name: getattr(options, f"side_{name}") for name in names}
    for name in _LOCALE_OPTIONS:
        if keywords[name] is None:
            keywords[name] = getattr(options, name, None)
    try:
        return read_table(path, side, as_text=as_text, **keywords)
    except ValueError as error:
        raise ValueError(format_message(error, options, "side_")) from None
