"""`cofi fit --event-log`: fitting to an export and to the logged events that it lacks."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from contextlib import closing
from typing import Any

from cofi_rs.cli import input_options
from cofi_rs.cli.messages import print_message
from cofi_rs.cli.paths import expand_path
from cofi_rs.data import Interactions
from cofi_rs.data.event_ids import read_event_ids
from cofi_rs.event_log import LogReader
from cofi_rs.models import Model, replay
from cofi_rs.results.text import format_count
from cofi_rs.state.log_overlap import append_logged_events, drop_erased_rows, find_export_end

_DIALECT_OPTIONS = ("header", "sep", "sheet", "encoding")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("event log").add_argument
    add("--event-log", type=expand_path, metavar="FILE", help="also fit to this log of cofi serve")
    add("--event-id-column", metavar="COLUMN", help="the export's event ids; event_id by default")


def create_logged_fit(options: Namespace) -> LoggedFit | None:
    if options.event_log is None and options.event_id_column is not None:
        raise ValueError("--event-id-column requires --event-log")
    return None if options.event_log is None else LoggedFit(options)


class LoggedFit:
    """The two steps around a fit. Both read the log up to its end when this object is created."""

    def __init__(self, options: Namespace) -> None:
        if options.scheduler is not None:
            raise ValueError("--event-log cannot be used with --scheduler")
        self._options = options
        with closing(LogReader(options.event_log)) as log:
            self._end_position = log.get_end_position()

    def merge_events(self, data: Interactions, model: Model) -> Interactions:
        """Drop the rows of erased ids from `data`, and append the logged events that it lacks."""
        options, event_ids = self._options, None
        if options.layout in (None, "long"):
            dialect: dict[str, Any] = input_options.get_provided_options(options, _DIALECT_OPTIONS)
            event_ids = read_event_ids(options.files, options.event_id_column, **dialect)
        with closing(LogReader(options.event_log)) as log:
            log.validate_kind(model.kind)
            export = drop_erased_rows(data, log)
            latest_time = find_export_end(data)
            value_policy = model.value_policy.apply_settings(model.get_params())
            merged = append_logged_events(
                export, log, self._end_position, value_policy, latest_time, event_ids
            )
        if event_ids or latest_time is not None:
            rule = f"that the export lacks, judged by {'event_id' if event_ids else 'time'}"
        else:
            rule = "without matching, because the export has neither times nor event_id"
        added = format_count(len(merged) - len(export), "logged event")
        dropped = format_count(len(data) - len(export), "row")
        print_message(f"added {added} {rule}; dropped {dropped} of erased ids")
        return merged

    def remove_tombstones(self, init: Model, merged: Interactions) -> None:
        """Let a refit from `init` keep the events that followed an erasure in the log."""
        with closing(LogReader(self._options.event_log)) as log:
            replay.remove_log_tombstones(init, log, merged)

    def finish_model(self, model: Model) -> None:
        with closing(LogReader(self._options.event_log)) as log:
            # Feature files can contain erased ids too.
            replay.apply_erasures(model, log, self._end_position)
            replay.replay_item_updates(model, log, 0, self._end_position)
            replay.set_log_position(model, log, self._end_position)
