"""The check of attached histories against the fingerprints that a cluster fit stores."""

import numpy as np
import pandas as pd
import pytest

import cofi_rs
from cofi_rs import RatingModel, _core
from cofi_rs.state.model_file import read_model_file, write_model_file

ITEM_COUNT = 400
HISTORY_LENGTHS = [1, 2, 3, 8, 20, 100] * 20
EXCLUSIVE_ITEM = -1
"""Only user 0 has it. It sorts first, so removing it renumbers all other items."""
MISMATCH_MESSAGE = "lack an item that the user had in the fit"
FINGERPRINTS = "histories.training.fingerprints"


def sample_rows(seed, lengths=HISTORY_LENGTHS):
    rng = np.random.default_rng(seed)
    users = np.repeat(np.arange(1, len(lengths) + 1), lengths)
    items = np.concatenate([rng.choice(ITEM_COUNT, length, replace=False) for length in lengths])
    return pd.DataFrame({"user": users, "item": items, "value": rng.integers(1, 6, len(users))})


def compute_fingerprints(histories):
    """Return the fingerprint of each row of a matrix of item indices."""
    items = np.asarray(histories, np.uint32)
    users = np.repeat(np.arange(len(items), dtype=np.uint32), items.shape[1])
    entries = users, items.ravel(), np.ones(items.size, np.float32)
    shape = len(items), int(items.max()) + 1
    return _core.Shard(entries, shape, 1).compute_fingerprints()


@pytest.fixture(scope="module")
def train():
    exclusive_row = pd.DataFrame({"user": [0], "item": [EXCLUSIVE_ITEM], "value": [3]})
    return pd.concat([exclusive_row, sample_rows(0)], ignore_index=True)


@pytest.fixture(scope="module")
def model_path(client, to_dask, train, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.cofi"
    RatingModel(2, solver="als", iterations=1).fit(to_dask(train), client=client).save(path)
    return path


@pytest.fixture
def model(model_path):
    return cofi_rs.load(model_path)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_training_rows_with_newer_rows_pass_in_any_order(model, train, seed):
    data = pd.concat([train, sample_rows(seed)]).sample(frac=1, random_state=seed)
    assert model.set_histories(data).has_histories_


def test_training_rows_pass_after_a_superset(model, train):
    model.set_histories(pd.concat([train, sample_rows(1)]).query("user > 0"))
    assert model.set_histories(train).has_histories_


def test_each_replaced_item_is_detected(model, train):
    rows = train[train["user"] == 6]
    unseen_item = min(set(train["item"]) - set(rows["item"]))
    for item in rows["item"]:
        with pytest.raises(ValueError, match=MISMATCH_MESSAGE):
            model.set_histories(rows.replace({"item": {item: unseen_item}}))


def test_longer_unrelated_histories_are_rejected(model):
    with pytest.raises(ValueError, match=MISMATCH_MESSAGE):
        model.set_histories(sample_rows(1, [2 * length + 1 for length in HISTORY_LENGTHS]))


def test_check_survives_renumbering_of_items(model, train, tmp_path):
    model.set_histories(train[:1]).forget(0).save(tmp_path / "model.cofi")
    model = cofi_rs.load(tmp_path / "model.cofi")
    assert not model.knows_items(EXCLUSIVE_ITEM)
    with pytest.raises(ValueError, match=MISMATCH_MESSAGE):
        model.set_histories(sample_rows(1))
    assert model.set_histories(train).has_histories_


def test_model_without_fingerprints_checks_only_counts(model_path, train, tmp_path):
    description, arrays = read_model_file(model_path)
    del arrays[f"{FINGERPRINTS}.users"], arrays[f"{FINGERPRINTS}.item_keys"]
    write_model_file(tmp_path / "model.cofi", description, arrays)
    model = cofi_rs.load(tmp_path / "model.cofi")
    assert not model.set_histories(train[1:]).has_histories_
    other_rows = train.assign(item=train["item"].mask(train["user"] == 0, train["item"].max()))
    assert model.set_histories(other_rows).has_histories_


@pytest.mark.parametrize("name", ["users", "item_keys"])
def test_load_rejects_fingerprints_of_wrong_length(model_path, tmp_path, name):
    description, arrays = read_model_file(model_path)
    arrays[f"{FINGERPRINTS}.{name}"] = arrays[f"{FINGERPRINTS}.{name}"][1:]
    write_model_file(tmp_path / "model.cofi", description, arrays)
    with pytest.raises(cofi_rs.ModelFileError, match="user fingerprints"):
        cofi_rs.load(tmp_path / "model.cofi")


@pytest.mark.parametrize("length", [1, 2, 3])
def test_fingerprint_has_at_most_six_bits_per_item(length):
    fingerprints = compute_fingerprints(np.arange(5000 * length).reshape(-1, length))
    assert int(np.bitwise_or.reduce(fingerprints)).bit_count() == 6 * length


@pytest.mark.parametrize("items", [[7], [0, 5, 70_000], list(range(0, 300, 3))])
def test_fingerprint_matches_file_format(items):
    length, mask, checksum, bloom_filter = len(items), 2**64 - 1, 0, 0
    for item in items:
        # The first output of SplitMix64.
        value = ((length << 32 | item) + 0x9E3779B97F4A7C15) & mask
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & mask
        value = (value ^ value >> 27) * 0x94D049BB133111EB & mask
        value ^= value >> 31
        checksum += value
        bloom_filter |= 1 << (value >> 32) % (2 * length)
    expected = bloom_filter % 2**16 << 16 | checksum % 2 ** min(4 * length, 16)
    assert compute_fingerprints([items]).tolist() == [expected]
