"""Assignment of roles to the columns of a long table, by heading and by contents."""

from __future__ import annotations

import re
from collections.abc import Iterable

from cofi_rs.data.column_detection import (
    ROLES,
    detect_column_role,
    detect_value_kind,
    find_best_headings,
    normalize_column_name,
    rank_heading,
    resolve_column_index,
)
from cofi_rs.data.parsing.dates import is_clock, is_date
from cofi_rs.data.parsing.numbers import is_value
from cofi_rs.data.parsing.table import Table, build_layout_error, build_message
from cofi_rs.errors import MessagePart, Parameter, ParameterError, ParameterWarning, warn_at_caller
from cofi_rs.validation import format_list

_FIRST_WEAK_RANK = {"user": 3, "item": 3, "value": 1, "time": 3}
"""From this rank on, a heading is ignored if the contents disagree. Below it, parsing reports."""
_NON_VALUE_HEADING = re.compile(
    r"|.*(id|index|idx|key|code|number|year|month|day|latitude|longitude|zip)"
    r"|unnamed\d+|(invoice|order|row|line)?(no|nr|num)|hour|age|lat|lon|lng"
)
_NON_ID = re.compile(r"(?i)true|false|yes|no|like|view|click|purchase|-?\d+\.\d*[1-9]\d*")
_HAS_CLOCK = re.compile(r".*:(?!00(:00)?$)\d")
_NUMERIC_TIME = re.compile(r"\d{9,}(\.\d+)?|(19|20)\d\d[01]\d[0-3]\d")


def detect_roles(table: Table) -> dict[str, int]:
    """Return the column index of each role that is certain, and an ambiguity for each other.

    Besides `ROLES`, there are "clock" (the time of day, beside a date) and "title".
    """
    choices = {role: getattr(table.options, role) for role in (*ROLES, "title")}
    if isinstance(choices["time"], (list, tuple)):
        choices["time"], choices["clock"] = choices["time"]
    roles: dict[str, int] = {}
    for role, choice in choices.items():
        if not (choice is None or (isinstance(choice, bool) and role not in ("user", "item"))):
            parameter = role.replace("clock", "time")
            index = resolve_column_index(choice, table.names, parameter)
            for other in (other for other in roles if roles[other] == index):
                template = "{} and {} both name the column {}"
                label = repr(table.get_label(index))
                raise build_message(template, Parameter(other), Parameter(parameter), label)
            roles[role] = index
    detector = _RoleDetector(table, roles)
    open_roles = [role for role in ROLES if choices[role] is None or choices[role] is True]
    if table.has_header:
        detector.detect_by_heading(open_roles)
    else:
        detector.detect_by_position(open_roles)
    detector.add_notes()
    return roles


def _join_parameters(separator: str, parameters: Iterable[Parameter]) -> ParameterError:
    return ParameterError(*[part for each in parameters for part in (separator, each)][1:])


def _is_timestamp(text: str) -> bool:
    return bool(_NUMERIC_TIME.fullmatch(text)) or is_date(text)


def _is_possible_id(text: str) -> bool:
    return not (_NON_ID.fullmatch(text) or is_date(text))


class _RoleDetector:
    def __init__(self, table: Table, roles: dict[str, int]) -> None:
        self.table, self.names, self.roles = table, table.names, roles
        self.select_columns = table.select_columns

    def list_unread(self) -> list[int]:
        table = self.table
        indices = (index for index in range(len(self.names)) if index not in self.roles.values())
        return [
            i for i in indices if (table.has_header and self.names[i] != "") or table.get_sample(i)
        ]

    def list_choices(self, role: str, indices: list[int], *extra: bool) -> ParameterError:
        labels = [*map(self.table.get_label, indices[:4]), *extra]
        return _join_parameters(" or ", (Parameter(role, label) for label in labels))

    def add_id_ambiguity(self, roles: list[str], hint: MessagePart) -> None:
        template = f"cannot tell which column is the {' and which the '.join(roles)}: pass "
        parameters = _join_parameters(" and ", map(Parameter, roles))
        self.table.add_ambiguity(template + "{}{}{}", parameters, self.table.layout_hint, hint)

    def build_value_ambiguity(self, indices: list[int]) -> ParameterError:
        labels = format_list([self.table.get_label(index) for index in indices])
        template = "the values could be in column {}: pass {}, or `value=False` to count every row"
        return build_message(template + " as 1", labels, self.list_choices("value", indices))

    def detect_by_heading(self, open_roles: list[str]) -> None:
        undetected = []
        for role in open_roles:
            matches = self.find_candidates(role)
            if len(matches) == 1:
                self.roles[role] = matches[0]
            elif matches:
                choices = self.list_choices(role, matches, *[False] * (role in ("value", "time")))
                self.table.add_ambiguity(f"several columns could be the {role}: pass {{}}", choices)
            else:
                undetected.append(role)
        if id_roles := [role for role in undetected if role in ("user", "item")]:
            self.table.reject_property_rows()
            recipe = build_layout_error("; if all rows are one user's", "One user's export")
            self.add_id_ambiguity(
                id_roles, recipe if "user" in id_roles and "value" in self.roles else ""
            )
        if "value" in undetected and (indices := self.find_possible_values()):
            ambiguity = self.build_value_ambiguity(indices)
            if self.table.ambiguities or {"user", "item"} & set(open_roles):
                self.table.ambiguities.append(ambiguity)
            else:  # The caller has looked at the columns, and named the ones to read.
                warn_at_caller(ParameterWarning(ambiguity))
        if "time" in open_roles and "time" in self.roles:
            dates = self.select_columns([self.roles["time"]], is_date)
            clocks = self.select_columns(self.rank_unread("time"), is_clock)
            if dates and len(clocks) == 1 and not self.select_columns(dates, _HAS_CLOCK.match):
                self.roles["clock"] = clocks[0]
        if self.table.options.title is True:
            for index in find_best_headings("title", self.names, self.list_unread())[:1]:
                self.roles["title"] = index

    def rank_unread(self, role: str) -> dict[int, int]:
        """Return the rank of each unread column whose heading fits `role`."""
        ranks = {index: rank_heading(str(self.names[index]), role) for index in self.list_unread()}
        return {index: rank for index, rank in ranks.items() if rank is not None}

    def find_candidates(self, role: str) -> list[int]:
        """Return the best column for `role`, and any that compete with it."""
        if role == "value" and self.table.options.event_weights is not None:
            return find_best_headings("event", self.names, self.list_unread())
        ranks, select_columns = self.rank_unread(role), self.select_columns
        strong = [index for index, rank in ranks.items() if rank < _FIRST_WEAK_RANK[role]]
        # A rating competes with any other value, and a date with a number that may be a duration.
        if role == "value":
            agreeing = select_columns(ranks, is_value)
            agreeing += [index for index in ranks if not self.table.get_sample(index)]
            ratings = (
                i for i in self.list_unread() if detect_value_kind(self.names[i]) == "rating"
            )
            competing = select_columns(ratings, is_value)
        elif role == "time":
            competing = select_columns(ranks, _is_timestamp)
            agreeing = competing + select_columns(strong, is_value)
        else:
            competing = []
            agreeing = strong or select_columns(ranks, _is_possible_id)
        best = find_best_headings(role, self.names, agreeing or strong)
        return sorted({*best, *competing} if best and set(best).isdisjoint(competing) else best)

    def find_possible_values(self) -> list[int]:
        """Return the unread columns of numbers that are not evidently ids, times or attributes."""
        table = self.table
        indices = [
            index
            for index in self.list_unread()
            if not _NON_VALUE_HEADING.fullmatch(normalize_column_name(self.names[index]))
            and detect_column_role(self.names[index]) in (None, "value")
            and index not in table.partition_columns
        ]
        numeric = self.select_columns(indices, is_value)
        if numeric := sorted(set(numeric) - set(self.select_columns(numeric, _is_timestamp))):
            return numeric
        # A column that starts empty can be judged only by its later cells.
        late = table.load_columns({i: "text" for i in indices if not table.get_sample(i)})
        return [index for index, column in late.items() if any(map(is_value, column.texts[:2]))]

    def detect_by_position(self, open_roles: list[str]) -> None:
        """Assume the order user, item, value, time, as far as choices and contents allow it."""
        roles, unread = self.roles, self.list_unread()
        column_count = len(unread) + len(roles)
        is_wide = column_count > len(ROLES)
        if id_roles := [role for role in ("user", "item") if role not in roles]:
            indices, unread = unread[: len(id_roles)], unread[len(id_roles) :]
            if is_wide or len(self.select_columns(indices, _is_possible_id)) < len(id_roles):
                return self.add_id_ambiguity(id_roles, "; with no header, give positions from 0")
            roles.update(zip(id_roles, indices, strict=True))
        last_id_index = max(roles["user"], roles["item"])
        is_standard = not is_wide and all(index > last_id_index for index in unread)
        dates = self.select_columns(unread, is_date)
        if "value" in open_roles and (indices := [index for index in unread if index not in dates]):
            index = indices[0]
            if "time" in open_roles and self.select_columns([index], _is_timestamp):
                template = "column {} could hold values or times: pass `value={}` or `time={}`"
                return self.table.add_ambiguity(template, str(index), index, index)
            if is_standard and index < roles.get("time", len(self.names)):
                roles["value"] = index
            elif numeric_indices := self.select_columns(indices, is_value):
                self.table.ambiguities.append(self.build_value_ambiguity(numeric_indices))
        if "time" in open_roles and not is_wide:
            indices = self.select_columns(unread := self.list_unread(), _is_timestamp)
            if is_standard and column_count == len(ROLES):
                indices += [index for index in unread if index > last_id_index + 1]
            roles.update(("time", index) for index in indices[:1])
        return None

    def add_notes(self) -> None:
        table, options, unread = self.table, self.table.options, self.list_unread()
        labels = {role: table.get_label(index) for role, index in self.roles.items()}
        if "clock" in labels:
            labels["time"] = [labels["time"], labels["clock"]]
        chosen = (Parameter(role, labels[role]) for role in ROLES if role in labels)
        table.add_note("columns: {}", _join_parameters(", ", chosen))
        if not table.has_header and options.user is options.item is None and "item" in labels:
            template = "no header, so users are assumed to come first; to swap, pass `user={}` and "
            table.add_note(template + "`item={}`", labels["item"], labels["user"])
        if shown := unread[:99]:
            table.add_note("unread columns: {}", format_list([*map(table.get_label, shown)], 99))
        if "time" not in labels and options.time is None:
            for label in map(table.get_label, self.select_columns(shown, is_date)[:1]):
                table.add_note("no times were read; `time={}` would read dates", label)
        if "value" not in labels and options.value is None:
            for index in find_best_headings("event", self.names, unread)[:1]:
                template = "every row counts as 1; to weigh events, pass `value={}` and "
                table.add_note(template + "`event_weights=`", table.get_label(index))
