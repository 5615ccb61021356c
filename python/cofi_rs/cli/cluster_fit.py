"""`cofi fit --scheduler`: fitting on a Dask cluster."""

from __future__ import annotations

from argparse import Namespace

from cofi_rs.cli import input_options, kind_detection, training
from cofi_rs.cli.messages import format_message, print_message
from cofi_rs.data.parsing.options import ReadOptions
from cofi_rs.models import Model


def fit_on_cluster(options: Namespace, init: Model | None) -> Model:
    from cofi_rs.distributed import frames, quantiles, workers

    if not options.scheduler.strip():
        raise ValueError("--scheduler requires an address, such as tcp://127.0.0.1:8786")
    keywords = input_options.get_column_keywords(options) | input_options.get_provided_options(
        options, (*input_options.ROW_OPTIONS, *input_options.DATE_OPTIONS)
    )
    text_options = (name for name in input_options.FORMAT_OPTIONS if name not in keywords)
    input_options.reject_options(options, text_options, "--scheduler, which reads only Parquet")
    source = frames.open_source(options.files, ReadOptions(**keywords))
    for note in source.notes:
        print_message(format_message(note, options))
    value_name = "event weight" if options.event_weights else source.options.value
    features = training.read_features(options)
    with workers.connect(options.scheduler) as client:
        kind = training.get_implied_kind(options, init)
        if kind is None:
            values = None if value_name is False else quantiles.sketch_values(source, client)
            detection = kind_detection.detect_kind_from_values(values, str(value_name))
            print_message(str(detection))
            kind = detection.kind
        model = training.create_model(kind, options, init)
        model.fit(source, init=init, client=client, **features)
    row_count = int(model.user_counts_.sum()) + model.repeats_
    size = training.format_data_size(row_count, len(model.user_counts_), len(model.item_counts_))
    print_message(f"the cluster learned from {size}")
    return model
