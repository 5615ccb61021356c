"""The fixtures of every format version load and give their recorded results."""

import copy
import json
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import cofi_rs
from cofi_rs.state.migrations import FORMAT_VERSION, MIGRATIONS, apply_migrations
from cofi_rs.state.model_file import read_model_file

TESTS_DIRECTORY = Path(__file__).parents[1]
FIXTURE_DIRECTORY = TESTS_DIRECTORY / "model_files"
for_each_fixture = pytest.mark.parametrize(
    "path",
    sorted(FIXTURE_DIRECTORY.glob("version-*/*.cofi")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)


def read_without_migration(path):
    with safe_open(path, framework="numpy") as file:
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        return int(file.metadata()["version"]), json.loads(file.metadata()["description"]), arrays


def assert_recorded_results(model, path):
    namespace = {"model": model, "Interactions": cofi_rs.Interactions}
    for line in path.with_suffix(".jsonl").read_text("utf-8").splitlines():
        expression, expected = json.loads(line)
        actual = np.asarray(eval(expression, namespace))
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3, err_msg=expression)
        else:
            assert actual.tolist() == expected


@pytest.mark.parametrize("version", [*MIGRATIONS, FORMAT_VERSION])
def test_each_version_has_fixtures_of_every_kind(version):
    paths = list((FIXTURE_DIRECTORY / f"version-{version}").glob("*.cofi"))
    assert {cofi_rs.load(path).kind for path in paths} == {"ratings", "binary", "implicit"}
    assert {read_without_migration(path)[0] for path in paths} == {version}


@for_each_fixture
def test_fixture_gives_recorded_results(path):
    assert_recorded_results(cofi_rs.load(path), path)


@for_each_fixture
def test_resaved_fixture_gives_recorded_results(path, tmp_path):
    cofi_rs.load(path).save(tmp_path / "resaved")
    assert read_without_migration(tmp_path / "resaved")[0] == FORMAT_VERSION
    assert_recorded_results(cofi_rs.load(tmp_path / "resaved"), path)


@for_each_fixture
def test_results_do_not_depend_on_constructor_keywords(path):
    """Otherwise a changed keyword default would change the results of an old file."""
    model = cofi_rs.load(path)
    model.set_params(**{name: object() for name in model.get_params() if name != "threads"})
    assert_recorded_results(model, path)


@for_each_fixture
def test_resaving_reproduces_migrated_contents(path, tmp_path):
    """A failure means that the format has changed, and needs a new version and migration."""
    cofi_rs.load(path).save(tmp_path / "resaved")
    description, arrays = read_model_file(tmp_path / "resaved")
    expected_description, expected_arrays = read_model_file(path)
    # A new keyword does not change the meaning of an earlier file.
    assert description.pop("settings").items() >= expected_description.pop("settings").items()
    assert description == expected_description
    np.testing.assert_equal(arrays, expected_arrays)


@for_each_fixture
def test_migration_does_not_modify_its_arguments(path):
    contents = read_without_migration(path)
    expected = copy.deepcopy(contents)
    apply_migrations(*contents)
    np.testing.assert_equal(contents, expected)


def test_version_1_titles_are_migrated():
    assert cofi_rs.load(FIXTURE_DIRECTORY / "version-1" / "ratings-als.cofi").titles_ == {0: "Heat"}


@for_each_fixture
def test_docs_name_every_key_and_array(path):
    page = (TESTS_DIRECTORY.parent / "docs" / "model-file.md").read_text("utf-8")
    documented = set()
    for first_cell in re.findall(r"^\| (`.*?) \|", page, re.MULTILINE):
        first, *others = re.findall(r"`(.*?)`", first_cell)
        prefix = first.rpartition(".")[0]
        documented |= {first, *(prefix * name.startswith(".") + name for name in others)}
    description, arrays = read_model_file(path)
    names = [*(f"model.{key}" for key in description.pop("model")), *description, *arrays]
    placeholders = {
        r"\b(unknown_)?(user|item)(?=\.)": "SIDE",
        r"(?<=^refit\.tombstones\.)(user|item)$": "SIDE",
        r"(?<=^refit\.rotations\.)\w+$": "SPACE",
        r"\bnext_(period|event)\b": "HORIZON",
        r"^relevance\.": "",  # The choice model's arrays have the names of the model's own.
    }
    for pattern, placeholder in placeholders.items():
        names = [re.sub(pattern, placeholder, name) for name in names]
    assert set(names) <= documented
