"""Fits during which workers are killed or retired."""

import os
import signal
import threading
from collections import Counter

import dask.config
import numpy as np
import pytest
from sklearn.base import clone

from cofi_rs import ImplicitModel, RatingModel
from cofi_rs.distributed.history_shards import HistoryShards

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def kill_worker(client):
    """Kill one worker and return its address. Its nanny starts an empty one at a new address."""
    client.wait_for_workers(2)
    address, process_id = min(client.run(os.getpid).items())
    os.kill(process_id, getattr(signal, "SIGKILL", signal.SIGTERM))
    return address


@pytest.mark.parametrize(
    ("model", "delay_seconds"),
    [
        (RatingModel(iterations=16, rank_by="prediction"), 0.02),
        (RatingModel(solver="als", iterations=6, tol=0), 0),
        (ImplicitModel(solver="als", regularization=0.02, iterations=6), 0.01),
    ],
    ids=["default", "als with a speculative step", "implicit"],
)
def test_fit_is_bit_identical_after_worker_kill(
    client, to_dask, ratings, tmp_path, model, delay_seconds
):
    to_dask(ratings).to_parquet(tmp_path)
    client.wait_for_workers(2)
    expected, killed_addresses = clone(model).fit(tmp_path, client=client), []
    timer = threading.Timer(delay_seconds, lambda: killed_addresses.append(kill_worker(client)))

    def kill_worker_halfway(completed, total, cost):
        if completed == total // 2:
            timer.start()
        if completed == total // 2 + (2 if delay_seconds else 0):
            timer.join()

    model.set_params(progress=kill_worker_halfway).fit(tmp_path, client=client)
    assert killed_addresses[0] not in client.nthreads()
    np.testing.assert_equal(model.state_.serialize(), expected.state_.serialize())


def test_timed_fit_is_bit_identical_after_kills_between_tasks(client, to_dask, events, monkeypatch):
    client.wait_for_workers(2)
    model = ImplicitModel(4, link_weight=0.3, iterations=2)
    expected = clone(model).fit(to_dask(events), client=client)
    stream_results, call_counts = HistoryShards.stream_results, Counter()

    def kill_worker_and_stream(self, task_json, inputs):
        for task_name in ("ComputeResiduals", "FitTransitions"):
            call_counts[task_name] += task_name in task_json
            if task_name in task_json and call_counts[task_name] == 3:
                kill_worker(client)
        return stream_results(self, task_json, inputs)

    monkeypatch.setattr(HistoryShards, "stream_results", kill_worker_and_stream)
    model.fit(to_dask(events), client=client)
    assert min(call_counts.values()) > 3
    np.testing.assert_equal(model.state_.serialize(), expected.state_.serialize())


def test_adaptive_cluster_scales_up_from_zero_workers(start_cluster, to_dask, ratings):
    with start_cluster(0) as client:
        client.cluster.adapt(minimum=0, maximum=1, interval="100ms")
        model = RatingModel(solver="als", iterations=2).fit(to_dask(ratings), client=client)
    expected = RatingModel(solver="als", iterations=2).fit(ratings)
    np.testing.assert_allclose(model.user_factors_, expected.user_factors_, atol=1e-5)


def test_fit_continues_after_worker_loss(start_cluster, to_dask, ratings):
    def retire_one_worker(completed, total, cost):
        if completed == 1:
            client.retire_workers(list(client.nthreads())[:1], close_workers=True)

    with start_cluster(2) as client:
        model = RatingModel(solver="als", iterations=4, progress=retire_one_worker)
        model.fit(to_dask(ratings), client=client)
        assert len(client.nthreads()) == 1
    expected = RatingModel(solver="als", iterations=4).fit(ratings)
    np.testing.assert_allclose(model.user_factors_, expected.user_factors_, atol=1e-5)


def test_fit_raises_timeout_without_workers(start_cluster, to_dask, ratings):
    with (
        start_cluster(0) as client,
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        pytest.raises(TimeoutError, match="no worker for 1s"),
    ):
        RatingModel(solver="als").fit(to_dask(ratings), client=client)
