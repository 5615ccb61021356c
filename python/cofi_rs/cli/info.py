"""Describe a saved model, a data file as it is parsed, or this installation."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np

from cofi_rs import __version__, simd_level
from cofi_rs.cli import input_options
from cofi_rs.cli.kind_detection import detect_kind
from cofi_rs.cli.paths import expand_path
from cofi_rs.data import Interactions
from cofi_rs.models import Model, load
from cofi_rs.results.text import format_count, format_printable
from cofi_rs.state.model_file import is_model_file


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", type=expand_path, metavar="FILE", help="a model, or data"
    )
    parser.add_argument("--format", choices=["table", "json"], default="table")
    input_options.add_arguments(parser)


def run_command(options: Namespace) -> None:
    if not options.files:
        summary: dict[str, Any] = {"version": __version__, "simd": simd_level()}
    elif is_model_file(options.files[0]):
        if len(options.files) > 1:
            raise ValueError(f"cofi info takes one model, got {len(options.files)} files")
        summary = _summarize_model(load(options.files[0]))
    else:
        summary = _summarize_data(input_options.read_interactions(options.files, options))
    if options.format == "json":
        print(json.dumps(summary, indent=2))
        return
    settings = summary.pop("settings", {})
    summary |= {name: value for name, value in settings.items() if name not in summary}
    name_width = max(map(len, summary))
    for name, value in summary.items():
        print(format_printable(f"{name:{name_width}}  {_format_value(value)}"))


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return f"{format_count(len(value), 'row')}, which --format json shows"
    return format(value, "," if type(value) is int else "g" if type(value) is float else "")


def _summarize_model(model: Model) -> dict[str, Any]:
    return {
        "kind": model.kind,
        "users": len(model.user_counts_),
        "items": len(model.item_counts_),
        "pairs": int(model.user_counts_.sum()),
        "histories": model.has_histories_,
        "titles": len(model.titles_),
        "factors": model.item_factors_.shape[1],
        "iterations": len(model.cost_history_),
        "settings": model.settings_,
    }


def _summarize_data(data: Interactions) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "rows": len(data),
        "users": len(data.users),
        "items": len(data.items),
    }
    if data.has_values:
        values = data.values
        summary |= {"lowest": float(values.min()), "highest": float(values.max())}
        summary["mean"] = float(values.mean(dtype=np.float64))
    if data.times is not None:
        summary |= {"earliest": str(data.times.min()), "latest": str(data.times.max())}
    try:
        summary["kind"] = detect_kind(data).kind
    except ValueError:
        summary["kind"] = "ratings or implicit"
    first_row = data.take(slice(1)).to_dict()
    return summary | {f"first_{name}": str(first_row[name][0]) for name in ("user", "item")}
