"""Fit a model to interaction files, and save it."""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace

from cofi_rs.cli import input_options, logged_fit, titles, training
from cofi_rs.cli.cluster_fit import fit_on_cluster
from cofi_rs.cli.item_metadata import (
    apply_metadata_tables,
    drop_forgotten_metadata,
    read_metadata_tables,
)
from cofi_rs.cli.messages import print_message
from cofi_rs.cli.paths import expand_path, validate_model_path
from cofi_rs.models.loading import load


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", type=expand_path, metavar="FILE", help="CSV, Parquet, JSON or xlsx")
    add("-o", "--output", required=True, type=expand_path, metavar="MODEL", help="the model file")
    add(
        "--init", type=expand_path, metavar="MODEL", help="start from this model; may be the output"
    )
    add("--scheduler", metavar="ADDRESS", help="fit a Parquet directory on this Dask cluster")
    titles.add_arguments(parser)
    add("--no-titles", action="store_true", help="ignore a title column in FILE")
    logged_fit.add_arguments(parser)
    training.add_arguments(parser)
    input_options.add_arguments(parser)


def run_command(options: Namespace) -> None:
    validate_model_path(options.output, options)
    metadata_tables = read_metadata_tables(options)
    init = None if options.init is None else load(options.init)
    log_steps = logged_fit.create_logged_fit(options)
    if options.scheduler is None:
        title = titles.get_title_keyword(options)
        data = input_options.read_interactions(options.files, options, title=title)
        item_titles = data.titles or titles.read_titles(options, data.items)
        features = training.read_features(options)
        model = training.create_model_for_data(data, options, init)
        if log_steps:
            data = log_steps.merge_events(data, model)
            if init:
                log_steps.remove_tombstones(init, data)
        start_time = time.perf_counter()
        model.fit(data, init=init, **features).set_titles(item_titles)
        if data.titles:
            # A title from the dropped rows of an erased user must not reach the model file.
            model.set_titles(model.titles_)
    else:
        item_titles = titles.read_titles(options, item_ids=None)
        start_time = time.perf_counter()
        model = fit_on_cluster(options, init).set_titles(item_titles)
        # The item ids are known only after the fit, which an error here would discard.
        if item_titles and not model.titles_:
            print_message(f"{options.items} has a title for none of the items")
    apply_metadata_tables(model, metadata_tables)
    drop_forgotten_metadata(model)
    if log_steps:
        log_steps.finish_model(model)
    model.save(options.output)
    elapsed_seconds = time.perf_counter() - start_time
    print_message(f"fitted the {model.kind} model in {elapsed_seconds:.2f} s: {options.output}")
