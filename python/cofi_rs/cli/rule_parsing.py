"""Parsing the text of --where and --max-items-per-group, and files of per-user items."""

from __future__ import annotations

import math
import re
from typing import Any

from cofi_rs.data import read
from cofi_rs.data.parsing.numbers import BOOLEAN_BY_TEXT

_CONDITION = re.compile(r"([^<>=!]+)(<=|>=|!=|<|>|=)(.+)", re.DOTALL)
_KEY_BY_OPERATOR = {"<": "lt", "<=": "lte", ">": "gt", ">=": "gte"}


def parse_conditions(texts: list[str] | None) -> dict[str, Any] | None:
    """Return `where`. Several values of one attribute after "=" are alternatives."""
    values: dict[str, list[Any]] = {}
    comparisons: dict[str, dict[str, Any]] = {}
    for text in texts or ():
        if not (match := _CONDITION.fullmatch(text)):
            raise ValueError(f"--where takes a condition such as 'price<=20', got {text!r}")
        name, operator, value = map(str.strip, match.groups())
        interpretations = _list_interpretations(value)
        if operator == "=":
            values.setdefault(name, []).extend(interpretations)
        elif operator == "!=":
            comparisons.setdefault(name, {}).setdefault("not_in", []).extend(interpretations)
        else:
            comparisons.setdefault(name, {})[_KEY_BY_OPERATOR[operator]] = interpretations[-1]
    if conflicts := values.keys() & comparisons.keys():
        raise ValueError(f"--where cannot combine = with another operator for {min(conflicts)!r}")
    return {**values, **comparisons} or None


def parse_group_limits(texts: list[str] | None) -> dict[str, int] | None:
    limits = {}
    for text in texts or ():
        name, _, count = text.rpartition("=")
        if not (name and count.strip().isdecimal()):
            raise ValueError(
                f"--max-items-per-group takes an attribute and a count, as in category=2, "
                f"got {text!r}"
            )
        limits[name.strip()] = int(count)
    return limits or None


def read_items_by_user(path: str) -> dict[Any, list[Any]]:
    """Return the items of each user in a file with a user and an item column."""
    pairs = read(path, value=False, time=False)
    users, items = pairs.users.take(pairs.user_index), pairs.items.take(pairs.item_index)
    items_by_user: dict[Any, list[Any]] = {}
    for user, item in zip(users.tolist(), items.tolist(), strict=True):
        items_by_user.setdefault(user, []).append(item)
    return items_by_user


def _list_interpretations(text: str) -> list[Any]:
    """Return `text`, then the boolean or the number that it spells, if any."""
    if text.lower() in BOOLEAN_BY_TEXT:
        return [text, BOOLEAN_BY_TEXT[text.lower()]]
    for parse_number in (int, float):
        try:
            if math.isfinite(number := parse_number(text)):
                return [text, number]
        except (ValueError, OverflowError):
            continue
    return [text]
