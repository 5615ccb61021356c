"""Parquet on a cluster gives the rows that `cofi_rs.read` gives."""

import polars as pl
import pytest

import cofi_rs.cluster
from cofi_rs import RatingModel, read

PARTS = {
    "rating=5/part-0": {"user": [1, None, 3], "item": [2, 2, 4], "date": ["31/01/2024"] * 3},
    "rating=5/part-1.parquet": {"user": [], "item": []},
    "rating=3.5/000000_0": {"item": [3], "user": [1.0], "date": ["2024-02-01"]},
    "_temporary/0/part-0.parquet": {"user": [9], "item": [9]},
}


def write_parts(directory, parts):
    for name, columns in parts.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        pl.DataFrame(columns).write_parquet(directory / name)


def compute_rows(client, path, **options):
    return pl.from_pandas(client.compute(cofi_rs.cluster.read(path, **options), sync=True)).rows()


def test_hive_directory_gives_same_rows_as_local_read(client, tmp_path):
    write_parts(tmp_path, PARTS)
    expected = read(tmp_path, on_missing_id="drop").to_polars().rows()
    assert len(expected) == 3
    assert compute_rows(client, tmp_path, on_missing_id="drop") == expected


def test_fit_asks_about_missing_ids_and_counts_dropped_rows(client, tmp_path):
    write_parts(tmp_path, PARTS)
    model = RatingModel(iterations=1, rank_by="prediction")
    with pytest.raises(ValueError, match=r"part-0: row 2, column 'user'.*on_missing_id='drop'"):
        model.fit(tmp_path, client=client)
    with pytest.warns(UserWarning, match=r"dropped rows with no user id \(empty\): 1"):
        model.fit(cofi_rs.cluster.read(tmp_path, on_missing_id="drop"), client=client)
    assert model.user_counts_.tolist() == [2, 1]


@pytest.mark.parametrize("row_count", [1, 3, 140_001])
def test_only_part_is_read_in_halves(tmp_path, row_count):
    frame = pl.DataFrame({"user": range(row_count), "item": [7] * row_count})
    frame.write_parquet(tmp_path / "only-part.parquet")
    partitions = cofi_rs.cluster.read(tmp_path).to_delayed()
    halves = [partition.compute(scheduler="sync") for partition in partitions]
    assert max(map(len, halves)) == (row_count + 1) // 2
    assert [user for half in halves for user in half["user"]] == list(range(row_count))


def test_part_without_column_is_named(tmp_path):
    write_parts(
        tmp_path, {"a": {"user": [1], "item": [2]}, "b": {"user": [1], "item": [3], "rating": [4]}}
    )
    with pytest.raises(ValueError, match="b has 'item', 'rating', 'user'"):
        cofi_rs.cluster.read(tmp_path)


def test_returns_are_subtracted_across_parts(client, tmp_path):
    purchases = {"user": [1, 2, 3], "item": [7, 7, 7], "quantity": [5, 1, 2]}
    write_parts(tmp_path, {"a": purchases, "b": purchases | {"quantity": [-2, -1, 1]}})
    rows = compute_rows(client, tmp_path, on_negative_value="subtract")
    assert sorted(rows) == [(1, 7, 3), (3, 7, 1), (3, 7, 2)]
