"""No process of a fit holds all the events, however small the data is."""

from collections import Counter

import pytest
from distributed import WorkerPlugin

from cofi_rs import ImplicitModel, RatingModel, _core
from cofi_rs.distributed.history_shards import HistoryShards
from cofi_rs.distributed.partitions import Partition


class PeakRowCounter(WorkerPlugin):
    """Records the most rows that a worker stores of the partitions, and of any one sharding."""

    def setup(self, worker):
        self.worker, self.peaks = worker, Counter()

    def transition(self, key, start, finish, **_):
        if finish != "memory":
            return
        partition_rows, shard_rows = 0, Counter()
        for stored_key, value in list(self.worker.data.items()):
            if isinstance(value, Partition):
                partition_rows += len(value.data)
            elif isinstance(value, _core.HistoryShard | _core.Shard):
                shard_rows[stored_key[:2]] += len(value)
        self.peaks |= {"partitions": partition_rows, "shards": max(shard_rows.values(), default=0)}


@pytest.fixture
def get_worker_peaks(client):
    client.register_plugin(PeakRowCounter(), name="peaks")
    yield lambda: client.run(lambda dask_worker: dict(dask_worker.plugins["peaks"].peaks)).values()
    client.unregister_worker_plugin("peaks")


@pytest.fixture
def client_pairs(monkeypatch):
    """Every user and item pair that the client receives from the shards."""
    stream_results, pairs = HistoryShards.stream_results, set()

    def record_pairs(self, task_json, inputs):
        for fields, arrays in stream_results(self, task_json, inputs):
            pairs.update(zip(arrays.get("users", ()), arrays.get("items", ()), strict=True))
            yield fields, arrays

    monkeypatch.setattr(HistoryShards, "stream_results", record_pairs)
    return pairs


@pytest.mark.parametrize(
    ("model", "columns"),
    [
        (ImplicitModel(), ["user", "item"]),
        (ImplicitModel(), ["user", "item", "time"]),
        (RatingModel(iterations=3, rank_by="relevance"), ["user", "item", "value"]),
    ],
    ids=["implicit", "timed", "relevance"],
)
def test_no_process_holds_all_events(
    client, small_events, tmp_path, get_worker_peaks, client_pairs, model, columns
):
    data = small_events.drop_duplicates(["user", "item"])[columns]
    data.to_parquet(tmp_path / "only-part.parquet", index=False)
    model.fit(tmp_path, client=client)
    # 75% of the rows as a sample, and 15% of the others as held-out items.
    assert 0 < len(client_pairs) < 0.82 * len(data)
    assert not model.state_.serialize()[1]["histories.indices"].size
    for peaks in get_worker_peaks():
        assert 0.4 * len(data) < peaks["shards"] < 0.6 * len(data)
        assert 0.4 * len(data) < peaks["partitions"] < 0.6 * len(data)
