"""Invalid input, output escaping, and imports."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pandas
import pytest

SPECIAL_STRINGS = [
    "=1+1",
    "+A1",
    "-2+3",
    "@SUM(A1)",
    "\x1b[31mred\x9b",
    "[bold]x[/]",
    'a,"b"\nc',
    "-5",
]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv -o new.cofi", "absent.csv: No such file"),
        ("fit ratings.csv", "-o/--output"),
        ("fit ratings.csv -o no/new.cofi", "cannot write no/new.cofi: No such file"),
        ("fit ratings.csv -o .", "Not a regular file"),
        ("fit ratings.csv -o new.cofi --factors 0", "factors must be"),
        ("fit ratings.csv -o new.cofi --kind binary", "labels must be 0 and 1"),
        ("fit ratings.csv -o new.cofi --kind ratings --no-value", "use --kind implicit"),
        ("fit ratings.csv -o new.cofi --title-column a", "--title-column a is not a column"),
        ("fit films.cofi -o new.cofi", "films.cofi"),
        ("recommend ratings.csv", "no model file"),
        ("recommend films.cofi -n 0", "n must be at least 1"),
        ("recommend films.cofi --user 1 --rate 1=5", "not allowed with"),
        ("recommend films.cofi --rate 1=nan", "an item and a number"),
        ("recommend films.cofi --format parquet", "requires -o"),
        ("recommend films.cofi -o out.xlsx", "cannot infer the format"),
        ("recommend films.cofi -o out.csv --format json", "does not match"),
        ("predict films.cofi ratings.csv --user 1", "--user-column"),
        ("similar films.cofi 99", "unknown item '99'"),
        ("evaluate films.cofi", "requires test data"),
        ("evaluate films.cofi ratings.csv --factors 3", "--factors cannot be used with"),
        ("evaluate ratings.csv --folds 3 --report users", "--report cannot be used with --folds"),
        ("evaluate ratings.csv --by time", "--by time needs times"),
        ("evaluate ratings.csv --plot films.csv", "is neither"),
        ("train", "invalid choice"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(cofi, command, message):
    original_files = set(Path().iterdir())
    assert message in cofi(command).error
    assert set(Path().iterdir()) == original_files


@pytest.mark.parametrize(
    "command",
    [
        "fit ratings.csv -o ./ratings.csv",
        "fit ratings.csv -o symlink.csv",
        "fit ratings.csv -o hardlink.csv",
        "fit ratings.csv --items films.csv -o films.csv",
        "fit ratings.csv --item-features films.csv -o films.csv",
        "predict films.cofi ratings.csv -o ratings.csv",
        "recommend films.cofi --format csv -o films.cofi",
        "similar films.cofi --items films.csv -o films.csv",
        "evaluate films.cofi --test-file ratings.csv -o ratings.csv",
        "evaluate ratings.csv --plot hardlink.png",
    ],
)
def test_input_file_is_never_overwritten(cofi, command):
    Path("symlink.csv").symlink_to("ratings.csv")
    Path("hardlink.csv").hardlink_to("ratings.csv")
    Path("hardlink.png").hardlink_to("ratings.csv")
    original_files = {path: path.read_bytes() for path in Path().iterdir()}
    assert "it is the input" in cofi(command).error
    assert {path: path.read_bytes() for path in Path().iterdir()} == original_files


@pytest.fixture(params=["ids", "titles"])
def special_column(request, cofi):
    """Fits special.cofi, and returns the output column that contains SPECIAL_STRINGS."""
    items = SPECIAL_STRINGS if request.param == "ids" else range(len(SPECIAL_STRINGS))
    pandas.DataFrame({"user": 1, "item": items, "rating": 3}).to_parquet("r.parquet")
    pandas.DataFrame({"item": items, "title": SPECIAL_STRINGS}).to_csv("t.csv", index=False)
    cofi("fit r.parquet -o special.cofi", *["--items", "t.csv"] * (request.param == "titles"))
    return "item" if request.param == "ids" else "title"


def test_formulas_are_escaped_in_csv_only(cofi, special_column):
    for name in ("it's.csv", "o.json", "o[1].parquet"):
        assert cofi("predict special.cofi -o", name).status == 0
    with Path("it's.csv").open(newline="", encoding="utf-8") as file:
        cells = {row[special_column] for row in csv.DictReader(file)}
    assert cells == {*(f"'{text}" for text in SPECIAL_STRINGS[:4]), *SPECIAL_STRINGS[4:]}
    assert {row[special_column] for row in json.loads(Path("o.json").read_bytes())} == set(
        SPECIAL_STRINGS
    )
    assert set(pandas.read_parquet("o[1].parquet")[special_column]) == set(SPECIAL_STRINGS)


@pytest.mark.parametrize("format", ["table", "csv", "json"])
def test_control_characters_are_escaped_on_terminal(cofi, special_column, monkeypatch, format):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    stdout = cofi("predict special.cofi --format", format).out
    assert "".join(stdout.split()).isprintable()
    assert "x1b[31mred" in stdout
    assert "[bold]x[/]" in stdout
    assert cofi("similar special.cofi", "\x1b[31mre").error.isprintable()


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], text=True, timeout=60, capture_output=True)


def test_commands_run_without_optional_dependencies(cofi):
    script = """if True:
        import sys
        for name in ("pandas", "polars", "pyarrow", "scipy", "matplotlib"):
            sys.modules[name] = None
        from cofi_rs.cli import main
        sys.exit(any(main(command.split()) for command in sys.argv[1:]))
    """
    commands = [
        "demo",
        "fit ratings.csv --items films.csv -o new.cofi",
        "recommend new.cofi -o all.parquet",
        "predict new.cofi all.parquet --format json",
        "evaluate ratings.csv -k 5 --format csv",
    ]
    result = run_python("-c", script, *commands)
    assert result.returncode == 0, result.stderr


def test_help_skips_heavy_imports():
    imported = run_python("-X", "importtime", "-m", "cofi_rs", "--help").stderr.split()
    assert "numpy" in imported
    assert not {"duckdb", "fastapi", "narwhals", "matplotlib", "pandas", "pooch"} & set(imported)


def test_package_imports_submodules_lazily():
    script = """if True:
        import sys, cofi_rs
        assert "cofi_rs.models" not in sys.modules and not hasattr(cofi_rs, "fit")
        assert cofi_rs.errors.ParameterWarning and cofi_rs.results.Ranking
        from cofi_rs import *
        assert set(cofi_rs.__all__) <= set(dir()) & set(dir(cofi_rs))
    """
    assert run_python("-c", script).stderr == ""
