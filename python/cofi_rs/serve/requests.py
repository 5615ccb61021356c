"""The request schema of each endpoint.

A field that is named after a field of `RecommendOptions` reaches the model without further code.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    GetPydanticSchema,
    Json,
    Tag,
    model_validator,
)
from pydantic_core import core_schema

from cofi_rs.query.options import RecommendOptions, SimilarityMetric
from cofi_rs.serve import limits
from cofi_rs.state.horizon import Horizon

_ID_SCHEMA = core_schema.union_schema(
    [core_schema.int_schema(strict=True), core_schema.str_schema()],
    custom_error_type="id_type",
    custom_error_message="An id should be an integer or a string",
)
# Pydantic 2.12 supports `fail_fast` for a dict only in the core schema.
_FAIL_FAST = GetPydanticSchema(lambda source, handler: {**handler(source), "fail_fast": True})

Id = Annotated[int | str, GetPydanticSchema(lambda *_: _ID_SCHEMA)]
IdBatch = Annotated[list[Id], Field(max_length=limits.MAX_BATCH_SIZE, fail_fast=True)]
ItemIds = Annotated[list[Id], Field(max_length=limits.MAX_ITEM_IDS, fail_fast=True)]
ItemValues = Annotated[dict[str, float], Field(max_length=limits.MAX_ITEM_IDS), _FAIL_FAST]
History = Annotated[
    Annotated[ItemValues, Tag("values")] | Annotated[ItemIds, Tag("items")],
    Discriminator(lambda history: "items" if isinstance(history, list) else "values"),
    Field(description="Values by item id; for likes and counts, a list of ids with the value 1."),
]
ItemsByUser = Annotated[dict[str, ItemIds], Field(max_length=limits.MAX_BATCH_SIZE), _FAIL_FAST]
BatchItemIds = Annotated[
    Annotated[ItemsByUser, Tag("users")] | Annotated[ItemIds, Tag("items")],
    Discriminator(lambda ids: "users" if isinstance(ids, dict) else "items"),
]
# The model validates the conditions.
Where = Annotated[dict[str, Any], Field(max_length=limits.MAX_ATTRIBUTES)]
GroupLimits = Annotated[dict[str, int], Field(max_length=limits.MAX_ATTRIBUTES), _FAIL_FAST]
ColumnNames = Annotated[list[str], Field(max_length=limits.MAX_ATTRIBUTES, fail_fast=True)]
_WHERE_DESCRIPTION = (
    "By item attribute: a value, a list of values, or an object of gt, gte, lt, lte and not_in."
)


class BaseRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @property
    def row_count(self) -> int:
        """The maximum number of rows in the response."""
        return 1

    def get_users(self) -> list[int | str]:
        """Return the ids in the field `user`, `exclude_seen_by` or `users`, if there is one."""
        fields = vars(self)
        user = fields.get("user", fields.get("exclude_seen_by"))
        return fields.get("users") or [] if user is None else [user]


class _UnknownIdFields(BaseRequest):
    unknown: Literal["allow", "error"] = Field(
        "allow", description="Whether an unknown id gets the fallback result or status 422."
    )


class _ScoringFields(_UnknownIdFields):
    horizon: Horizon | None = Field(
        None, description="What to predict; by default next_period if the model has times."
    )


class _ListFields(BaseRequest):
    n: int = Field(10, ge=1, le=limits.MAX_LIST_LENGTH, description="The maximum list length.")

    @property
    def row_count(self) -> int:
        return self.n


class _RecommendFields(_ScoringFields, _ListFields):
    """The list options that a query string can express."""

    exclude_seen: bool | None = Field(None, description="By default true, unless only_seen is.")
    only_seen: bool = Field(False, description="List only items of the user's history.")
    min_users_per_item: int = Field(0, ge=0, description="Exclude items with fewer users.")
    diversity: float = Field(0.0, ge=0, le=1, description="The penalty for similar items.")

    def to_options(self, novelty: float) -> RecommendOptions:
        return RecommendOptions.from_mapping(vars(self) | {"novelty": novelty})


class _RecommendBodyFields(_RecommendFields):
    """The list options that require a JSON body."""

    where: Where | None = Field(None, description=_WHERE_DESCRIPTION)
    max_items_per_group: GroupLimits | None = Field(
        None, description="By item attribute, the most items of a list that share a value."
    )
    extra_columns: ColumnNames | None = Field(
        None, description="Item attributes, or relevance_score, to add to each item."
    )


class _WhereParameter(BaseRequest):
    where: Json[Where] | None = Field(None, description=f"As JSON text. {_WHERE_DESCRIPTION}")


class RecommendRequest(_RecommendFields, _WhereParameter):
    user: Id


class AudienceRequest(_ScoringFields, _ListFields):
    item: Id
    exclude_seen: bool = Field(True, description="Exclude the users who have the item.")


class BatchRecommendRequest(_RecommendBodyFields):
    users: IdBatch
    candidates: BatchItemIds | None = Field(
        None, description="The only items to consider: one list, or a list by user id."
    )
    exclude: BatchItemIds | None = Field(
        None, description="Items to exclude: one list, or a list by user id."
    )

    @property
    def row_count(self) -> int:
        return len(self.users) * self.n

    @model_validator(mode="after")
    def _validate_row_count(self) -> Self:
        if self.row_count > limits.MAX_RESPONSE_ROWS:
            raise ValueError(
                f"users × n must be at most {limits.MAX_RESPONSE_ROWS:,}, got {self.row_count:,}"
            )
        return self


class HistoryRecommendRequest(_RecommendBodyFields):
    history: History
    candidates: ItemIds | None = Field(None, description="The only items to consider.")
    exclude: ItemIds | None = Field(None, description="Items to exclude.")


class PredictRequest(_ScoringFields):
    user: Id
    item: Id


class BatchPredictRequest(_ScoringFields):
    users: IdBatch
    items: IdBatch

    @property
    def row_count(self) -> int:
        return len(self.users)


class SimilarRequest(_ListFields, _WhereParameter):
    item: Id
    exclude_seen_by: Id | None = Field(None, description="Exclude the items of this user.")
    metric: SimilarityMetric = "weighted"


class ExplainRequest(PredictRequest, _ListFields):
    pass


class HistoryExplainRequest(_ScoringFields, _ListFields):
    history: History
    item: Id


class SearchRequest(_ListFields):
    q: str = Field(
        "", max_length=limits.MAX_SEARCH_LENGTH, description="Words of a title, or an id."
    )
