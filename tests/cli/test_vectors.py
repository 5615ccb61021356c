"""`cofi vectors`."""

import numpy as np
import pytest

import cofi_rs


@pytest.mark.parametrize(
    ("arguments", "id_column", "get_expected"),
    [
        ("", "item", lambda model: (model.item_ids_, model.get_item_vectors())),
        ("--all-users", "user", lambda model: (model.user_ids_, model.get_query_vectors())),
        ("--user 42 --user 7", "user", lambda model: ([42, 7], model.get_query_vectors([42, 7]))),
    ],
)
def test_exported_vectors_equal_those_of_the_model(cofi, arguments, id_column, get_expected):
    rows = cofi(f"vectors films.cofi --format csv {arguments}").rows
    ids, vectors = get_expected(cofi_rs.load("films.cofi"))
    assert [row[id_column] for row in rows] == list(map(str, ids))
    cells = [[row[f"v{column}"] for column in range(vectors.shape[1])] for row in rows]
    np.testing.assert_array_equal(np.array(cells, np.float32), vectors)
