"""The model file: a JSON description and named arrays in safetensors, with a checksum."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from cofi_rs.files import PathLike, expand_home, write_atomically
from cofi_rs.state.arrays import NamedArrays, SerializedModel
from cofi_rs.state.migrations import FORMAT_VERSION as FORMAT_VERSION
from cofi_rs.state.migrations import MIGRATIONS, apply_migrations

FORMAT_NAME = "cofi_rs"
_READABLE_VERSIONS = tuple(map(str, (*MIGRATIONS, FORMAT_VERSION)))


class ModelFileError(ValueError):
    """The file is not a complete model that this release can open."""


def write_model_file(path: PathLike, description: dict[str, Any], arrays: NamedArrays) -> None:
    """Write a file of `FORMAT_VERSION` atomically. A new file is private to its owner."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    description_json = json.dumps(description, allow_nan=False)
    metadata = {
        "format": FORMAT_NAME,
        "version": str(FORMAT_VERSION),
        "description": description_json,
        "checksum": _compute_checksum(description_json, arrays),
    }
    try:
        with write_atomically(path) as temporary_path:
            save_file(arrays, temporary_path, metadata)
    except SafetensorError as error:
        raise OSError(f"cannot save to {path}: {error}") from None


def read_model_file(path: PathLike) -> SerializedModel:
    """Read a file of any supported version, and return its contents in `FORMAT_VERSION`."""
    return read_model_file_with_checksum(path)[0]


def read_model_file_with_checksum(path: PathLike) -> tuple[SerializedModel, str]:
    from safetensors import SafetensorError, safe_open

    expanded_path = expand_home(path)
    # Unlike safetensors, `open` raises an OSError with the errno and the file name.
    expanded_path.open("rb").close()
    try:
        # With mmap, a file that is truncated during the read would raise SIGBUS.
        with safe_open(expanded_path, framework="numpy", backend="pread") as file:
            metadata = file.metadata() or {}
            version = _parse_version(path, metadata)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError, AttributeError) as error:
        raise ModelFileError(f"{path} is truncated, damaged or no model file: {error}") from None
    description_json = metadata.get("description", "")
    if metadata.get("checksum") != _compute_checksum(description_json, arrays):
        raise ModelFileError(f"{path} is damaged: its checksum does not match its contents")
    with report_invalid_contents(path):
        return apply_migrations(version, json.loads(description_json), arrays), metadata["checksum"]


@contextmanager
def report_invalid_contents(path: PathLike) -> Iterator[None]:
    """Convert the exceptions that malformed contents cause into `ModelFileError`."""
    try:
        yield
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        reason = f"{type(error).__name__}: {error}"
        raise ModelFileError(f"{path} does not hold a valid model: {reason}") from None


def is_model_file(path: PathLike) -> bool:
    """Whether the file has the suffix or the header of a model file. A pipe is not read."""
    path = expand_home(path)
    if path.suffix == ".cofi" or not path.is_file():
        return path.suffix == ".cofi"
    with path.open("rb") as file:
        return file.read(32)[8:].startswith(b'{"__metadata__"')


def _parse_version(path: PathLike, metadata: dict[str, str]) -> int:
    if metadata.get("format") != FORMAT_NAME:
        raise ModelFileError(f"{path} is no cofi_rs model file")
    if (version := metadata.get("version", "")) not in _READABLE_VERSIONS:
        raise ModelFileError(
            f"{path} has format version {version!r}, and this release opens versions 1 to "
            f"{FORMAT_VERSION}; if the file is from a newer release, upgrade cofi_rs"
        )
    return int(version)


def _compute_checksum(description_json: str, arrays: NamedArrays) -> str:
    checksum = zlib.crc32(description_json.encode())
    for name, array in sorted(arrays.items()):
        label = f"{name} {array.dtype.name} {'x'.join(map(str, array.shape))}"
        checksum = zlib.crc32(array.reshape(-1).data, zlib.crc32(label.encode(), checksum))
    return f"{checksum:08x}"
