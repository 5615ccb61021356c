"""`cofi demo`, `fit`, `info` and `evaluate`."""

import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import cofi_rs
from cofi_rs.data import read_table


def write_values(column_name, values):
    rows = [f"{row % 7},{row % 11},{value}" for row, value in enumerate(values)]
    Path("data.csv").write_text("\n".join([f"user,item,{column_name}", *rows]))


def test_demo_is_labeled_synthetic_and_relates_films_of_one_genre(cofi):
    films = read_table("films.csv")
    genre_by_title = dict(zip(films["title"], films["genre"], strict=True))
    result = cofi("demo")
    assert "synthetic" in result.out
    assert cofi_rs.simd_level() in result.out
    _, history_genres, recommended_genres, *related_genres, _ = (
        [genre_by_title[title] for title in re.findall("|".join(genre_by_title), section)]
        for section in result.out.split("\n\n")
    )
    assert recommended_genres[0] == history_genres[0]
    assert [(len(genres), len(set(genres))) for genres in related_genres] == [(6, 1), (6, 1)]


def test_demo_prints_titles_of_real_data(cofi, real_data):
    directory = real_data / "ml-latest-small"
    result = cofi("demo", directory / "ratings.csv", "--items", directory / "movies.csv")
    assert "Related to Forrest Gump (1994)" in result.out


@pytest.mark.parametrize("rows", ["a,x,3", "a,x,3\na,y,4", "a,x,3\nb,x,4"])
def test_demo_handles_user_without_candidates(cofi, rows):
    Path("tiny.csv").write_text(f"user,item,rating\n{rows}\n")
    assert "Recommended for user a" in cofi("demo tiny.csv").out


def test_fit_matches_python_api(cofi):
    result = cofi(
        "fit ratings.csv -o new.cofi --factors 3 --solver als --regularization 0.1 --seed 2"
    )
    assert (result.status, result.out) == (0, "")
    expected = cofi_rs.RatingModel(3, solver="als", regularization=0.1, seed=2).fit("ratings.csv")
    np.testing.assert_array_equal(cofi_rs.load("new.cofi").item_factors_, expected.item_factors_)


@pytest.mark.parametrize(
    ("column_name", "values", "kind"),
    [
        ("value", [1, 1, 1], "implicit"),
        ("value", [0, 1, 1], "binary"),
        ("rating", [-1, 1, 1], "binary"),
        ("Stars", [1, 1, 1, 1, 2, 5], "ratings"),
        ("quantity", [1, 2, 3, 4, 5], "implicit"),
        ("value", [1, 2, 3, 4, 5], "ratings"),
        ("value", [*[1, 2, 3, 9] * 30, 5000], "implicit"),
    ],
)
def test_fit_detects_and_reports_kind(cofi, column_name, values, kind):
    write_values(column_name, values)
    assert f"kind: {kind}, because" in cofi("fit data.csv -o new.cofi").err
    assert cofi_rs.load("new.cofi").kind == kind


@pytest.mark.parametrize("values", [[1, 1, 1, 1, 2, 5], [10, 50, 90], [1, 2, 2]])
def test_fit_requires_kind_for_ambiguous_values(cofi, values):
    write_values("value", values)
    assert "--kind" in cofi("fit data.csv -o new.cofi").error
    assert not Path("new.cofi").exists()
    assert cofi("fit data.csv -o new.cofi --kind ratings").status == 0
    assert cofi("fit data.csv -o new.cofi --no-value").status == 0
    assert cofi_rs.load("new.cofi").kind == "implicit"


def test_reading_error_suggests_working_options(cofi):
    Path("ambiguous.csv").write_text("a,sep=,c\nann,x,5\nbo,y,3\n")
    error = cofi("info ambiguous.csv").error
    assert "'sep='" in error
    assert "--user-column and --item-column" in error
    assert "--layout items-by-users" in error
    summary = cofi("info ambiguous.csv --user a --item-column 1 --value c --format json").out
    assert json.loads(summary)["mean"] == 4


@pytest.mark.parametrize("file_option", ["--items", "--item-features"])
@pytest.mark.parametrize(
    ("content", "suggested_option", "value"),
    [
        (b"item~title\n1~Up\n", "--side-sep", "~"),
        (b"sku,product_id,title\n1,9,Up\n", "--side-id-column", "sku"),
    ],
)
def test_side_file_error_suggests_working_option(
    cofi, file_option, content, suggested_option, value
):
    Path("side.csv").write_bytes(content)
    command = f"fit ratings.csv -o new.cofi {file_option} side.csv"
    assert suggested_option in cofi(command).error
    assert cofi(command, suggested_option, value).status == 0


def test_side_encoding_defaults_to_encoding(cofi):
    for encoding, side_option in (("shift_jis", ""), ("utf-8", "--side-encoding utf-8")):
        Path("t.csv").write_text("item,title\n1,七人の侍\n", encoding)
        cofi(f"fit ratings.csv -o new.cofi --items t.csv --encoding shift_jis {side_option}")
        assert cofi_rs.load("new.cofi").titles_ == {1: "七人の侍"}


def test_wide_table_error_suggests_working_options(cofi):
    Path("wide.csv").write_text("Film,Ann,Bo\nUp,1,2\nIt,3,\nTotal,4,2\n")
    command = "info wide.csv --layout items-by-users --format json"
    assert "pass --ignore Total to leave that out, or --ignore '' to" in cofi(command).error
    assert json.loads(cofi(command, "--ignore", "Total").out)["rows"] == 3
    assert json.loads(cofi(command, "--ignore", "").out)["rows"] == 5


def test_feature_file_dates_are_used_as_numbers(cofi):
    def fit_item_factors(format_cell):
        rows = (f"{item},{format_cell(item)}" for item in range(1, 41))
        Path("f.csv").write_text("\n".join(["item,released", *rows]))
        cofi("fit ratings.csv --item-features f.csv -o new.cofi")
        return cofi_rs.load("new.cofi").item_factors_

    date_factors = fit_item_factors(lambda item: f"{1980 + item}-01-31" if item > 1 else "")
    np.testing.assert_array_equal(
        date_factors, fit_item_factors(lambda item: 1980 + item if item > 1 else "")
    )


def test_fit_overwrites_only_model_or_empty_file(cofi):
    original_content = Path("films.csv").read_bytes()
    assert "not a model" in cofi("fit -o films.csv ratings.csv").error
    assert Path("films.csv").read_bytes() == original_content
    Path("films.cofi").rename("films.bin")
    Path("empty").touch()
    assert [cofi("fit ratings.csv -o", name).status for name in ("films.bin", "empty")] == [0, 0]


def test_warning_is_printed_as_one_line(cofi):
    result = cofi("fit ratings.csv ratings.csv -o new.cofi")
    assert "\ncofi: 3,200 of 6,400 rows repeat a user and item; the latest counts\n" in result.err


def test_info_detects_model_file_by_content(cofi):
    Path("films.cofi").rename("films.bin")
    summary = json.loads(cofi("info films.bin --format json").out)
    expected = {"kind": "ratings", "users": 200, "items": 40, "pairs": 3200, "titles": 40}
    assert summary.items() >= expected.items()
    assert re.search(r"pairs +3,200", cofi("info films.bin").out)
    assert cofi_rs.__version__ in cofi("info").out


def test_evaluate_matches_python_api(cofi):
    def get_metrics(arguments):
        rows = cofi(f"evaluate {arguments} --format csv").rows
        return {row["metric"]: float(row["model"]) for row in rows}

    train, test = cofi_rs.split("ratings.csv", 2, "user", seed=3)
    model = cofi_rs.RatingModel(seed=3).fit(train)
    model.save("train.cofi")
    train.to_pandas().to_csv("train.csv", index=False)
    test.to_pandas().to_csv("test.csv", index=False)
    expected = dict(cofi_rs.evaluate(model, test, 5))
    assert get_metrics("ratings.csv --test 2 --by user --seed 3 -k 5") == expected
    assert get_metrics("train.csv --test-file test.csv --seed 3 -k 5") == expected
    assert get_metrics("train.cofi test.csv -k 5") == expected
    expected = dict(cofi_rs.cross_validate(cofi_rs.RatingModel(), "ratings.csv", 3))
    assert get_metrics("ratings.csv --folds 3") == expected
    assert "nDCG@10" in cofi("evaluate ratings.csv --kind implicit").out


def test_evaluate_reports_training_overlap_in_every_format(cofi):
    assert "Also in the training data" in cofi("evaluate films.cofi ratings.csv").out
    assert "Also in the training data" in cofi("evaluate films.cofi ratings.csv --format json").err


def test_evaluate_writes_plots(cofi):
    assert "RMSE" in cofi("evaluate ratings.csv --items films.csv --plot out/plots").out
    signatures = {path.name: path.read_bytes()[:4] for path in Path("out/plots").iterdir()}
    names = ["learning-curve.png", "item-map.png", "predictions.png"]
    assert signatures == dict.fromkeys(names, b"\x89PNG")
    cofi("evaluate films.cofi ratings.csv --plot all.svg")
    assert Path("all.svg").read_text().count('id="axes_') == 3


def test_missing_plot_extra_is_reported_before_fit(cofi, monkeypatch):
    monkeypatch.delitem(sys.modules, "cofi_rs.plots", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    result = cofi("evaluate ratings.csv --plot")
    assert result.err == f"{result.error}\n"
    assert 'pip install ".[plot]"' in result.error


def test_documented_commands_succeed(cofi):
    page = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text("utf-8")
    examples = re.findall(r"^cofi (.+)$", page, re.MULTILINE)
    assert len(examples) > 15
    for example in examples:
        result = cofi("", *shlex.split(example))
        assert result.status == 0, f"{example}: {result.err}"


def test_rating_scale_option_rejects_rating(cofi):
    error = cofi("fit ratings.csv -o new.cofi --rating-scale 2 5").error
    assert "which is outside --rating-scale" in error


def test_on_duplicate_option_counts_impressions(cofi, tmp_path):
    rows = [f"{row % 7},{row % 5},{int(row % 11 == 0)}" for row in range(700)]
    (tmp_path / "clicks.csv").write_text("\n".join(["user,item,click", *rows]))
    command = "fit clicks.csv --kind binary -o clicks.cofi"
    assert "pass --on-duplicate count" in cofi(command).error
    assert cofi(command, "--on-duplicate", "count").status == 0
    predictions = cofi_rs.load("clicks.cofi").predict_table().values
    assert predictions.mean() == pytest.approx(1 / 11, abs=0.005)


@pytest.mark.parametrize(
    "option", ["--rank-by prediction", "--rating-scale 1 5", "--on-duplicate count"]
)
def test_implicit_kind_rejects_option_for_ratings_or_labels(cofi, option):
    error = cofi(f"fit ratings.csv --kind implicit {option} -o new.cofi").error
    assert f"{option.split()[0]} cannot be used with implicit feedback" in error
