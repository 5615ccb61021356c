"""Score a new fit on held-out rows, or a saved model on a test file, against a baseline."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import replace
from typing import Any

import numpy as np

from cofi_rs.cli import input_options, list_options, output, plot_output, titles, training
from cofi_rs.cli.input_options import get_provided_options, read_interactions, reject_options
from cofi_rs.cli.item_metadata import merge_metadata_tables, read_metadata_tables
from cofi_rs.cli.messages import print_message
from cofi_rs.cli.paths import expand_path
from cofi_rs.data import Interactions, split
from cofi_rs.data.columns import Array
from cofi_rs.data.splitting import SPLIT_METHODS
from cofi_rs.evaluation import (
    Comparison,
    Evaluation,
    compare_evaluations,
    cross_validate,
    evaluate,
    evaluate_recommendations,
)
from cofi_rs.evaluation.evaluator import LIST_OPTION_NAMES
from cofi_rs.metrics import DEFAULT_K
from cofi_rs.models import Model, load
from cofi_rs.results import Table
from cofi_rs.state.model_file import is_model_file

_SPLIT_OPTIONS = ("test", "by", "cutoff_time")
_REPORT_ATTRIBUTES = {
    "users": "per_user_metrics",
    "activity": "by_user_activity",
    "popularity": "by_item_popularity",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        type=expand_path,
        metavar="FILE",
        help="data to split and fit; or a saved model, then its test data",
    )
    add = parser.add_argument_group("testing").add_argument
    add(
        "--test",
        type=_parse_test_size,
        metavar="X",
        help="the fraction or count to hold out; 0.1 by default",
    )
    add(
        "--by",
        choices=SPLIT_METHODS,
        help="the split method; by default time for implicit feedback with times, else random",
    )
    add("--cutoff-time", metavar="TIME", help="split by time, and test on all rows from TIME on")
    add("--test-file", type=expand_path, metavar="FILE", help="fit all rows, and test on this file")
    add("--folds", type=int, metavar="N", help="cross-validate with N folds")
    add(
        "-k",
        "--k",
        type=_parse_cutoffs,
        help="the cutoffs of the ranking metrics, such as 5,10; by default the value of -n",
    )
    add("--threshold", type=float, metavar="X", help="the minimum value of a relevant test row")
    add_report = parser.add_mutually_exclusive_group().add_argument
    add_report(
        "--baseline-recommendations",
        type=expand_path,
        metavar="FILE",
        help="compare with another system's lists, in the columns user, item and rank",
    )
    add_report(
        "--report",
        choices=["intervals", *_REPORT_ATTRIBUTES],
        help="print confidence intervals, or the metrics by user, activity or item popularity",
    )
    add(
        "--plot",
        nargs="?",
        const="plots",
        type=expand_path,
        metavar="PATH",
        help="a directory for three plots (plots by default), or one .png, .svg or .pdf for all",
    )
    list_options.add_recommend_arguments(parser)
    parser.set_defaults(n=None)
    input_options.add_histories_argument(parser)
    output.add_arguments(parser)
    titles.add_arguments(parser)
    training.add_arguments(parser)
    input_options.add_arguments(parser)


def _parse_test_size(text: str) -> float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ArgumentTypeError(f"expected a fraction or a row count, got {text!r}") from None


def _parse_cutoffs(text: str) -> int | list[int]:
    try:
        return [*map(int, text.split(","))] if "," in text else int(text)
    except ValueError:
        raise ArgumentTypeError(
            f"expected an integer or several, as in 5,10, got {text!r}"
        ) from None


def run_command(options: Namespace) -> None:
    writer, plot_paths = output.ResultWriter(options), plot_output.get_plot_paths(options)
    has_saved_model = is_model_file(options.files[0])
    if not has_saved_model:
        reject_options(options, ["histories"], "a new fit")
    if options.folds is not None and not has_saved_model:
        _write_result(writer, _run_cross_validation(options))
        return
    model, test = _load_model(options) if has_saved_model else _fit_model(options)
    titles.override_titles(model, options)
    keywords = _get_evaluation_keywords(options, titles.ItemResolver(model))
    result = evaluate(model, test, **keywords)
    if plot_paths:
        plot_output.write_plots(model, test, plot_paths)
    if options.baseline_recommendations:
        keywords["k"] = result.k or DEFAULT_K
        lists_path = options.baseline_recommendations
        other = evaluate_recommendations(lists_path, test, train=model, **keywords)
        comparison = compare_evaluations(result, other)
        other_notes = [f"{lists_path}: {note}" for note in other.notes if note not in result.notes]
        if not (has_saved_model or options.test_file):
            other_notes.append(
                "The test rows were held out here; the comparison is valid only if the system "
                f"behind {lists_path} was not trained on them. --test-file takes a shared split."
            )
        _write_result(
            writer, replace(comparison, notes=[*result.notes, *comparison.notes, *other_notes])
        )
    elif options.report:
        for note in result.notes:
            print_message(note)
        writer.write(_build_report(result, options.report))
    else:
        _write_result(writer, result)


def _write_result(writer: output.ResultWriter, result: Evaluation | Comparison) -> None:
    if writer.format != "table":
        for note in result.notes:
            print_message(note)
    writer.write(result.to_columns(), table_lines=[str(result)])


def _build_report(result: Evaluation, name: str) -> dict[str, Array]:
    if name != "intervals":
        table: Table = getattr(result, _REPORT_ATTRIBUTES[name])
        return table.to_dict()
    intervals = result.confidence_intervals
    low, high = np.array([*intervals.values()]).T
    values = np.array([result[key] for key in intervals])
    return {"metric": np.array(list(intervals), object), "model": values, "low": low, "high": high}


def _get_evaluation_keywords(
    options: Namespace, resolver: titles.ItemResolver | None
) -> dict[str, Any]:
    """Return `k`, `threshold` and the list options. Without `resolver`, items must be ids."""
    values = list_options.get_recommend_values(options, resolver)
    k = options.n if options.k is None else options.k
    keywords = {name: values[name] for name in LIST_OPTION_NAMES if name in values}
    return {"k": k, "threshold": options.threshold, **keywords}


def _get_split_keywords(options: Namespace, model: Model, data: Interactions) -> dict[str, Any]:
    keywords = get_provided_options(options, [*_SPLIT_OPTIONS, "seed"])
    if options.by is not None:
        return keywords
    if options.cutoff_time is not None:
        keywords["by"] = "time"
    elif (
        model.kind == "implicit" and data.times is not None and np.any(data.times != data.times[:1])
    ):
        print_message("split: by time, since the events have times (--by overrides this)")
        keywords["by"] = "time"
    return keywords


def _run_cross_validation(options: Namespace) -> Evaluation:
    single_split_options = [
        "cutoff_time",
        "test_file",
        "plot",
        "baseline_recommendations",
        "report",
    ]
    reject_options(options, single_split_options, "--folds")
    data, features = read_interactions(options.files, options), training.read_features(options)
    model = training.create_model_for_data(data, options)
    keywords = _get_split_keywords(options, model, data) | _get_evaluation_keywords(options, None)
    metadata = merge_metadata_tables(read_metadata_tables(options), data.items)
    return cross_validate(
        model, data, options.folds, item_metadata=metadata, **keywords, **features
    )


def _load_model(options: Namespace) -> tuple[Model, Interactions]:
    """Return the saved model and its test data."""
    fit_options = sorted(set(training.FIT_OPTIONS) - {"threads"})
    reject_options(options, [*_SPLIT_OPTIONS, "folds", *fit_options], "a saved model")
    model_path, *test_paths = options.files
    test_paths += [options.test_file] if options.test_file else []
    if not test_paths:
        raise ValueError(f"a saved model requires test data: cofi evaluate {model_path} test.csv")
    model = load(model_path).set_params(threads=options.threads)
    if options.histories:
        model.set_histories(read_interactions(options.histories, options))
    return model, read_interactions(test_paths, options)


def _fit_model(options: Namespace) -> tuple[Model, Interactions]:
    """Return a model fitted to the training data, and the test data."""
    if options.test_file:
        reject_options(options, _SPLIT_OPTIONS, "--test-file")
    train, features = read_interactions(options.files, options), training.read_features(options)
    model = training.create_model_for_data(train, options)
    if options.test_file:
        test = read_interactions([options.test_file], options)
    else:
        train, test = split(train, **_get_split_keywords(options, model, train))
    return model.fit(train, **features), test
