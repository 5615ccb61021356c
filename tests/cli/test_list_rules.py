"""Item attributes and list rules on the command line."""

from pathlib import Path

import pytest

import cofi_rs


@pytest.fixture
def model(cofi):
    """The model in shop.cofi, which is fitted with the attributes in catalog.csv."""
    items = cofi_rs.load("films.cofi").item_ids_
    rows = [
        f"{item},Film {item},{'abc'[row % 3]}|x{row % 2},{row}.5,{row % 4 > 0}"
        for row, item in enumerate(items)
    ]
    Path("catalog.csv").write_text("\n".join(["item,title,genre,price,in_stock", *rows]))
    assert cofi("fit ratings.csv --items catalog.csv -o shop.cofi").status == 0
    return cofi_rs.load("shop.cofi")


def get_ids(result, column="item"):
    return [int(row[column]) for row in result.rows]


@pytest.mark.parametrize(
    ("arguments", "rules"),
    [
        ("--where in_stock=true", {"where": {"in_stock": True}}),
        ("--where genre=a --where genre=b", {"where": {"genre": ["a", "b"]}}),
        ("--where genre!=a", {"where": {"genre": {"not_in": "a"}}}),
        ("--where price>5 --where price<=20.5", {"where": {"price": {"gt": 5, "lte": 20.5}}}),
        ("--only-seen", {"only_seen": True}),
        ("--min-users-per-item 80", {"min_users_per_item": 80}),
        ("--max-items-per-group genre=2", {"max_items_per_group": {"genre": 2}}),
        ("--diversity 0.8", {"diversity": 0.8}),
    ],
)
def test_rule_options_match_keywords(cofi, model, arguments, rules):
    expected = model.recommend(1, **rules)["item"].tolist()
    assert expected != model.recommend(1)["item"].tolist()
    assert get_ids(cofi(f"recommend shop.cofi --user 1 --format csv {arguments}")) == expected


def test_pair_files_filter_each_user(cofi, model):
    Path("only.csv").write_text("user,item\n1,3\n1,4\n2,5\n2,4\n")
    Path("exclude.csv").write_text("user,item\n1,4\n")
    command = "recommend shop.cofi --include-seen --only-file only.csv --exclude-file exclude.csv"
    rows = cofi(f"{command} --format csv").rows
    assert sorted(row["user"] + row["item"] for row in rows) == ["13", "24", "25"]


def test_metadata_file_overrides_stored_attributes(cofi, model):
    Path("stock.csv").write_text("item,in_stock,shelf\n3,no,A1\n")
    command = "recommend shop.cofi --user 1 --include-seen --only 3 --item-metadata stock.csv"
    (row,) = cofi(f"{command} --extra-columns shelf,in_stock --format csv").rows
    assert (row["title"], row["shelf"], row["in_stock"]) == ("Film 3", "A1", "false")


def test_items_file_with_repeated_ids_gives_only_titles(cofi):
    Path("orders.csv").write_text("item,title,customer\n1,Heat,ann\n1,Heat,bob\n")
    assert "only the titles" in cofi("fit ratings.csv --items orders.csv -o new.cofi").err
    assert cofi_rs.load("new.cofi").item_metadata_.columns == ("item", "title")


def test_similar_search_and_recommend_users_match_methods(cofi, model):
    similar = cofi("similar shop.cofi 3 --where genre=a --exclude-seen-by 1 --format csv")
    expected = model.similar_items(3, where={"genre": "a"}, exclude_seen_by=1)
    assert get_ids(similar, "neighbour") == expected["neighbour"].tolist()
    audience = cofi("recommend-users shop.cofi 3 --format csv")
    assert get_ids(audience, "user") == model.recommend_users(3)["user"].tolist()
    assert get_ids(cofi("search shop.cofi film 1 --format csv")) == model.search_items("film 1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--where genre", "--where takes a condition"),
        ("--where genre=a", "add attributes with --item-metadata"),
        ("--where a=1 --where a<2", "cannot combine"),
        ("--max-items-per-group genre", "as in category=2"),
        ("--only 1 --only-file ratings.csv", "--only cannot be used with --only-file"),
    ],
)
def test_invalid_rule_names_its_option(cofi, arguments, message):
    cofi_rs.RatingModel(2, iterations=2).fit("ratings.csv").save("plain.cofi")
    assert message in cofi(f"recommend plain.cofi --user 1 {arguments}").error


def test_rate_rejects_file_of_pairs(cofi):
    error = cofi("recommend films.cofi --rate 1=5 --exclude-file ratings.csv").error
    assert error.endswith("--exclude-file cannot be used with --rate")


def test_table_leaves_missing_attribute_blank(cofi):
    Path("stock.csv").write_text("item,aisle\n3,A1\n")
    command = "recommend films.cofi --user 1 --include-seen --only 4 --item-metadata stock.csv"
    header, row = cofi(f"{command} --extra-columns aisle").out.splitlines()
    assert (header.split()[-2:], row.split()[-1]) == (["rank", "aisle"], "1")


def test_cross_validation_applies_rules_on_attributes(cofi):
    Path("stock.csv").write_text("item,in_stock\n1,no\n2,yes\n3,yes\n30,yes\n")
    command = "evaluate ratings.csv --folds 2 --iterations 2 --include-seen --format csv"
    rules = "--items films.csv --item-metadata stock.csv --where in_stock=yes --where genre=space"
    metrics = {row["metric"]: float(row["model"]) for row in cofi(f"{command} {rules}").rows}
    assert metrics["coverage"] == 2 / 40
