"""The text and HTML forms of models, data and results."""

import pickle
import re
from xml.etree import ElementTree

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import cofi_rs

MARKUP = "<script>alert('&')</script>"


def parse_html(value):
    """Return the rows of cells of the HTML form, and all its text."""
    root = ElementTree.fromstring(value._repr_html_().encode())
    allowed_tags = {"div", "strong", "small", "table", "thead", "tbody", "tr", "th", "td"}
    assert {element.tag for element in root.iter()} <= allowed_tags
    rows = [[cell.text or "" for cell in row] for row in root.iter("tr")]
    return rows, " ".join(root.itertext())


@pytest.fixture(scope="module")
def markup_data():
    return cofi_rs.Interactions.from_arrays(
        [MARKUP, MARKUP, "Bo", "Bo", "Cy"], [MARKUP, "tea", MARKUP, "pot", "tea"]
    )


@pytest.mark.parametrize(
    "get_value",
    [
        lambda model, data: data,
        lambda model, data: model,
        lambda model, data: cofi_rs.ImplicitModel(solver=MARKUP),
        lambda model, data: model.recommend(),
        lambda model, data: model.recommend("Cy", extra_columns=[MARKUP]),
        lambda model, data: model.recommend_users(MARKUP),
        lambda model, data: model.similar_items(),
        lambda model, data: model.explain("Bo", "tea"),
        lambda model, data: model.predict_table(),
        lambda model, data: model.item_metadata_,
        lambda model, data: cofi_rs.evaluate(model, data, exclude_seen=False).per_user_metrics,
    ],
)
def test_html_escapes_ids_and_names(markup_data, get_value):
    model = cofi_rs.ImplicitModel().fit(markup_data)
    model.update_item_metadata({"item": ["tea"], MARKUP: ["\ud800"]})
    assert MARKUP in parse_html(get_value(model, markup_data))[1]


def test_html_and_text_show_same_cells_and_notes(default_case, default_model):
    data = default_case.make_data()
    train, test = cofi_rs.split(data, 0.2)
    evaluation = cofi_rs.evaluate(default_case().fit(train), test, k=[5, 10])
    for result in (
        evaluation,
        cofi_rs.compare_evaluations(evaluation, evaluation.baselines["popularity"]),
        cofi_rs.cross_validate(default_case(), data, 2),
        default_model.recommend([-1, 100, 101, 102]),
        default_model.recommend([]),
        default_model.explain(100, "i001"),
        default_model.predict_table(),
    ):
        assert parse_html(result)[1].split() == repr(result).split()


def test_displayed_results_show_titles(default_model):
    model = default_model.set_titles({item: f"<{item}>" for item in default_model.item_ids_})
    for result in (
        model.recommend(100),
        model.recommend_for({"i001": 1}),
        model.recommend_users("i001"),
        model.similar_items("i001"),
        model.explain(100, "i001"),
    ):
        [header, first_row, *_], _ = parse_html(result)
        title_index = header.index("title")
        assert first_row[title_index] == f"<{first_row[title_index - 1]}>"
        assert re.search(r"(i\d+) +<\1>", repr(result))
        assert "title" not in result.columns
    assert "for <i001> (id i001) =" in repr(model.explain(100, "i001"))
    assert repr(model.recommend(100, extra_columns=["title"])).count("title") == 1


def test_similar_users_shows_no_item_titles(default_case):
    model = default_case().fit(default_case.make_interactions([1, 2, 2], [1, 1, 2], [2, 2, -2]))
    assert "Heat" not in repr(model.set_titles({1: "Heat", 2: "Heat"}).similar_users())


@pytest.mark.parametrize("create_frame", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_set_titles_accepts_frame(default_model, create_frame):
    columns = {"movieId": ["i001", "i002"], "genres": ["a", "b"], "Title": ["Heat", None]}
    assert default_model.set_titles(create_frame(columns)).titles_ == {"i001": "Heat"}
    columns = {"item": ["i002"], "name": ["Up"]}
    assert default_model.set_titles(create_frame(columns)).titles_ == {"i002": "Up"}
    with pytest.raises(ValueError, match="titles needs a column named 'title'"):
        default_model.set_titles(create_frame(columns | {"genre": ["a"]}))


def test_set_titles_accepts_series(default_model):
    titles = pd.Series({"i001": "Heat", "i002": None})
    assert default_model.set_titles(titles).titles_ == {"i001": "Heat"}


def test_dataframe_constructor_keeps_column_names(default_model):
    default_model.update_item_metadata({"item": default_model.item_ids_, "in stock": [True] * 40})
    for result in (
        default_model.recommend(extra_columns=["in stock"]),
        default_model.similar_items("i001"),
        default_model.explain(100, "i001"),
    ):
        pd.testing.assert_frame_equal(pd.DataFrame(result), result.to_pandas(), check_dtype=False)
        assert pickle.loads(pickle.dumps(list(result))) == list(result)
