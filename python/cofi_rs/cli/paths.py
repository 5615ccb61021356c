"""Path arguments, and the validation of output paths before any input is read."""

from __future__ import annotations

import os
from argparse import Namespace
from pathlib import Path

from cofi_rs.files import validate_output_path
from cofi_rs.state.model_file import is_model_file

_INPUT_OPTIONS = (
    "files",
    "model",
    "items",
    "item_metadata",
    "only_file",
    "exclude_file",
    "item_features",
    "user_features",
    "test_file",
    "baseline_recommendations",
    "histories",
)


def expand_path(text: str) -> str:
    """Expand "~". Unlike a `Path`, the text keeps the form in which messages must show it."""
    return os.path.expanduser(text)  # noqa: PTH111


def validate_result_path(path: str | Path, options: Namespace) -> None:
    """Raise if `path` cannot be written, or is one of the input files in `options`."""
    try:
        validate_output_path(path)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from None
    if not Path(path).exists():
        return
    for name in _INPUT_OPTIONS:
        value = getattr(options, name, None) or []
        for input_path in value if isinstance(value, list) else [value]:
            if Path(input_path).exists() and Path(path).samefile(input_path):
                raise ValueError(f"cannot write {path}: it is the input {input_path}")


def validate_model_path(path: str, options: Namespace) -> None:
    """Like `validate_result_path`, but also reject a non-empty file that is not a model.

    Otherwise ``cofi fit -o *.csv`` would overwrite the first file that the glob matches.
    """
    validate_result_path(path, options)
    if Path(path).exists() and Path(path).stat().st_size and not is_model_file(path):
        raise ValueError(f"cannot write {path}: it exists and is not a model file")
