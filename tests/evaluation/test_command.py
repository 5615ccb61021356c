"""The splits, reports and comparison of `cofi evaluate`."""

import io
import json

import pandas as pd
import pytest

import cofi_rs
from cofi_rs.cli import main


@pytest.fixture
def run_evaluate(shop_events, tmp_path, monkeypatch, capsys):
    """Runs the command on the shop's events, and returns its table and its messages."""
    monkeypatch.chdir(tmp_path)
    shop_events.to_csv("events.csv", index=False)

    def run_command(arguments=""):
        status = main(f"evaluate events.csv --format csv {arguments}".split())
        stdout, stderr = capsys.readouterr()
        assert status == 0, stderr
        return pd.read_csv(io.StringIO(stdout), index_col=0), stderr

    return run_command


def test_events_with_times_are_split_by_time(run_evaluate, shop_problem):
    model, _, test = shop_problem
    expected = cofi_rs.evaluate(model, test, [5, 10], exclude_seen=False)
    table, stderr = run_evaluate("-k 5,10 --include-seen")
    assert "split: by time" in stderr
    assert table.model.to_dict() == pytest.approx(dict(expected))
    assert table.buy_again.to_dict() == pytest.approx(dict(expected.baselines["buy_again"]))
    cutoff_table, _ = run_evaluate(f"-k 5,10 --include-seen --cutoff-time {test.times.min()}")
    assert cutoff_table.equals(table)
    assert "horizon all_time" in run_evaluate("--by random")[1]
    assert "horizon next_period" in run_evaluate("--folds 2")[1]


def test_baseline_recommendations_are_compared(run_evaluate, shop_problem):
    model, train, test = shop_problem
    lists = model.recommend(horizon="all_time")
    lists.to_pandas().to_csv("lists.csv", index=False)
    other = cofi_rs.evaluate_recommendations(lists, test, train=train)
    expected = cofi_rs.compare_evaluations(cofi_rs.evaluate(model, test), other).to_pandas()
    table, stderr = run_evaluate("--baseline-recommendations lists.csv")
    assert "valid only if the system behind lists.csv was not trained on them" in stderr
    pd.testing.assert_frame_equal(table, expected.set_index("metric"))


@pytest.mark.parametrize(
    ("report", "index_name"),
    [
        ("intervals", "metric"),
        ("users", "user"),
        ("activity", "history_length"),
        ("popularity", "user_count"),
    ],
)
def test_report_selects_table(run_evaluate, report, index_name):
    table, _ = run_evaluate(f"--report {report} --factors 8")
    assert table.index.name == index_name
    assert len(table)


def test_missing_cell_is_null_in_json(shop_events, tmp_path, capsys):
    ratings = shop_events.drop_duplicates(["user", "item"]).eval("rating = item % 5 + 1")
    ratings.to_csv(tmp_path / "ratings.csv", index=False)
    assert main(["evaluate", str(tmp_path / "ratings.csv"), "--format", "json"]) == 0
    rows = {row["metric"]: row for row in json.loads(capsys.readouterr().out)}
    assert rows["rmse"]["recent_popularity"] is None
    assert rows["ndcg"]["recent_popularity"] > 0
