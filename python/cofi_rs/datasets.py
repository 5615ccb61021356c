"""A synthetic example that ships with the package, and public sets downloaded on request."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import NamedTuple

from cofi_rs.data import Interactions, read, read_table
from cofi_rs.files import PathLike, expand_home
from cofi_rs.validation import format_list

GROUPLENS = "https://files.grouplens.org/datasets/movielens"


class ExampleFiles(NamedTuple):
    """`ratings` has the columns user, item and rating; `items` has item, title and genre."""

    ratings: Path
    items: Path


def example() -> Interactions:
    """Synthetic ratings, from 1 to 5 stars, of 40 invented films by users 1 to 200.

    The items' ids are their titles.

    Examples
    --------
    >>> example()
    <Interactions: 3,200 rows, 200 users, 40 items, values 1 to 5>
    """
    files = example_files()
    rows, films = read(files.ratings).to_dict(), read_table(files.items, "item")
    titles = films["title"][films["item"].searchsorted(rows["item"])]
    return Interactions.from_arrays(rows["user"], titles, rows["value"])


def example_files() -> ExampleFiles:
    """The paths of the files behind `example`, in which the films are numbered."""
    directory = Path(__file__).parent / "example"
    return ExampleFiles(directory / "ratings.csv", directory / "films.csv")


class MovieLensFiles(NamedTuple):
    """The files of one MovieLens set. `terms` is its README, which holds the licence."""

    ratings: Path
    items: Path
    terms: Path


_CSV_MEMBERS = ("ratings.csv", "movies.csv", "README.txt")
_MEMBERS = {
    "ml-latest-small": _CSV_MEMBERS,
    "ml-100k": ("u.data", "u.item", "README"),
    "ml-1m": ("ratings.dat", "movies.dat", "README"),
    "ml-10m": ("ratings.dat", "movies.dat", "README.html"),
    "ml-20m": _CSV_MEMBERS,
    "ml-25m": _CSV_MEMBERS,
    "ml-32m": _CSV_MEMBERS,
}


def movielens(
    name: str = "ml-latest-small",
    *,
    cache: PathLike | None = None,
    url: str = GROUPLENS,
) -> Interactions:
    """The ratings of a MovieLens set, downloaded from GroupLens on first use.

    The download prints the terms of use to standard error.

    Parameters
    ----------
    name : {"ml-latest-small", "ml-100k", "ml-1m", "ml-10m", "ml-20m", "ml-25m", "ml-32m"}
    cache : path, optional
        The cache directory; by default ``cofi_rs`` in the user's cache directory.
    url : str, optional
        The base URL of ``<name>.zip``.
    """
    return read(movielens_files(name, cache=cache, url=url).ratings)


def movielens_files(
    name: str = "ml-latest-small",
    *,
    cache: PathLike | None = None,
    url: str = GROUPLENS,
) -> MovieLensFiles:
    """Like `movielens`, but gives the paths of the ratings, the titles and the terms."""
    import pooch

    if name not in _MEMBERS:
        raise ValueError(f"name must be one of {format_list(list(_MEMBERS))}, got {name!r}")
    directory = expand_home(pooch.os_cache("cofi_rs") if cache is None else cache) / name
    files = MovieLensFiles(*(directory / member for member in _MEMBERS[name]))
    if not all(file.exists() for file in files):
        _download_archive(f"{url.rstrip('/')}/{name}.zip", files)
        print(
            f"{name} is the work of GroupLens, University of Minnesota. It is for research: cite "
            "it, and do not use it commercially without their permission. The full terms, which "
            f"also say whether you may pass it on, are in {files.terms}",
            file=sys.stderr,
        )
    return files


def _download_archive(url: str, files: MovieLensFiles) -> None:
    """Extract `files` through a temporary directory, so a failed download leaves no file."""
    import tempfile
    import zipfile
    import zlib

    import pooch

    directory = files.ratings.parent
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        archive = Path(temporary_directory) / "archive.zip"
        try:
            pooch.HTTPDownloader(timeout=30)(url, str(archive), None)
            with zipfile.ZipFile(archive) as zip_file:
                members = {Path(member).name: member for member in zip_file.namelist()}
                if missing_names := [file.name for file in files if file.name not in members]:
                    raise OSError(f"the archive lacks {format_list(missing_names)}")
                for file in files:
                    Path(zip_file.extract(members[file.name], temporary_directory)).replace(file)
        except (OSError, zipfile.BadZipFile, zlib.error) as error:
            raise OSError(f"cannot download {url}: {error}") from None
