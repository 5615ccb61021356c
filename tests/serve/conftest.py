import threading
from contextlib import ExitStack, closing, contextmanager
from itertools import count

import httpx
import numpy as np
import pytest

import cofi_rs
from cofi_rs import serve
from cofi_rs.event_log import LogWriter
from live_shop import fit_shop_model, get_history
from server_process import wait_until

SPECIAL_ITEM_IDS = ["AC/DC", "Amélie", "../a b?c=1&d#e+%2F", "東京物語", "007", "7", "__proto__"]
SPECIAL_USER_IDS = ["zoë/1", "null", "42"]


def fit_two_cluster_model(kind, users, items, seed=0):
    """Fit to two user clusters, each of which prefers its own half of the items."""
    rng = np.random.default_rng(seed)
    is_same_cluster = np.add.outer(np.arange(len(users)), np.arange(len(items))) % 2 == 0
    rows, columns = np.nonzero(
        rng.random(is_same_cluster.shape) < np.where(is_same_cluster, 0.6, 0.2)
    )
    is_liked = is_same_cluster[rows, columns]
    model_class, values = {
        "ratings": (cofi_rs.RatingModel, 1 + 3 * is_liked + rng.integers(2, size=len(rows))),
        "binary": (cofi_rs.BinaryModel, is_liked),
        "implicit": (cofi_rs.ImplicitModel, 1 + 4 * is_liked),
    }[kind]
    ids = [users[row] for row in rows], [items[column] for column in columns]
    data = cofi_rs.Interactions.from_arrays(*ids, values)
    return model_class(4, iterations=10, threads=1).fit(data)


@pytest.fixture(scope="session")
def fit_model():
    def fit_model(kind="ratings", items=None, seed=0):
        users = [*SPECIAL_USER_IDS, *(f"u{number}" for number in range(60))]
        return fit_two_cluster_model(
            kind, users, items or [*SPECIAL_ITEM_IDS, *(f"i{n}" for n in range(23))], seed
        )

    return fit_model


@pytest.fixture(scope="session")
def run_server(tmp_path_factory):
    """Serves a model on 127.0.0.1, regardless of the address in `policy`, and yields a client."""
    directory, file_numbers = tmp_path_factory.mktemp("served"), count()

    @contextmanager
    def run_server(model, policy=None, novelty=0.0, event_log=None):
        path = directory / f"{next(file_numbers)}.cofi"
        model.save(path)
        reloader = serve.ModelReloader(path, novelty, event_log)
        server = serve.create_server(serve.create_app(reloader, policy or serve.AccessPolicy()))
        with serve.create_listener(serve.AccessPolicy("127.0.0.1"), 0) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                with httpx.Client(
                    base_url=url, trust_env=False, verify=False, timeout=30
                ) as client:
                    client.model, client.path, client.reloader = model, path, reloader
                    client.get("/health")
                    yield client
            finally:
                server.should_exit = True
                thread.join()

    return run_server


@pytest.fixture
def start_server(run_server):
    """Like `run_server`, but the server stops when the test ends."""
    with ExitStack() as stack:
        yield lambda *arguments, **keywords: stack.enter_context(run_server(*arguments, **keywords))


@pytest.fixture(scope="session")
def clients(run_server, fit_model):
    with ExitStack() as stack:
        yield {
            kind: stack.enter_context(
                run_server(fit_model(kind).set_titles({"AC/DC": "Back in Black"}))
            )
            for kind in ("ratings", "binary", "implicit")
        }


@pytest.fixture
def client(clients):
    return clients["ratings"]


@pytest.fixture(params=["ratings", "binary", "implicit"])
def client_of_each_kind(clients, request):
    return clients[request.param]


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "events.db"


@pytest.fixture
def run_live_server(run_server, log_path):
    """Like `run_server`, with the event log at `log_path`."""

    @contextmanager
    def run_live_server(model):
        with closing(LogWriter(log_path)) as log, run_server(model, event_log=log) as client:

            def post_events(*events):
                response = client.post("/events", json={"events": events})
                assert response.status_code == 200, response.text
                return response.json()

            def swap_model(new_model):
                generation = client.reloader.generation
                new_model.save(client.path)
                wait_until(lambda: client.reloader.generation > generation)

            def wait_for_merge():
                """Return the served model, once it includes every acknowledged event."""
                wait_until(lambda: not len(client.reloader.snapshot.pending_rows))
                return client.reloader.snapshot.model

            client.log, client.post_events, client.swap_model = log, post_events, swap_model
            client.wait_for_merge = wait_for_merge
            client.get_history = lambda user: get_history(wait_for_merge(), user)
            yield client

    return run_live_server


@pytest.fixture(scope="session")
def shop_model():
    return fit_shop_model()


@pytest.fixture
def live_client(run_live_server, shop_model):
    with run_live_server(shop_model) as client:
        yield client
