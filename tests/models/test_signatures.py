"""The list methods spell out the fields of `RecommendOptions`, for `help` and type checkers."""

import inspect
from dataclasses import fields

import pytest

from cofi_rs.models import Model
from cofi_rs.query.options import RecommendOptions


@pytest.mark.parametrize("method", [Model.recommend, Model.recommend_for])
def test_keywords_match_recommend_options(method):
    _, _, *options, _ = inspect.signature(method).parameters.values()
    expected = {field.name: field.default for field in fields(RecommendOptions)}
    assert {option.name: option.default for option in options} == expected
