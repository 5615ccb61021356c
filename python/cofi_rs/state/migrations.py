"""Upgrades of a serialized model from each format version to the next.

A migration is a pure function of `(description, arrays)`. It writes the layout of its target
version literally and never calls the current serializers, which later versions change. If a
version adds a constructor keyword whose default differs from the earlier behavior, its migration
stores the earlier behavior explicitly.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from cofi_rs.data import Ids
from cofi_rs.data.columns import Array
from cofi_rs.state.arrays import (
    NamedArrays,
    SerializedModel,
    add_prefix,
    decode_json,
    encode_json,
    select_by_prefix,
)


def migrate_v1_to_v2(description: dict[str, Any], arrays: NamedArrays) -> SerializedModel:
    """Key the titles by id, move the feature encoders into arrays, and split the model by term."""
    description, arrays = dict(description), dict(arrays)

    item_ids = Ids.from_arrays(select_by_prefix("item.ids.", arrays), "item").values.tolist()
    titles = list(decode_json(arrays.pop("titles")))
    if len(titles) > len(item_ids):
        raise ValueError(f"the file has {len(titles)} titles but {len(item_ids)} items")
    pairs = zip(item_ids, titles, strict=False)
    title_column = {str(item): title for item, title in pairs if title is not None}
    arrays["item_metadata"] = encode_json({"title": title_column})

    for side, records in dict(description.pop("features")).items():
        arrays[f"{side}.features.encoder"] = encode_json(list(map(_migrate_v1_encoder, records)))
        arrays[f"{side}.features.effects"] = arrays.pop(f"{side}.feature_effects")
    description["model"] = _migrate_v1_model(description["model"], arrays)
    return description | {"time_scale": None, "log_position": None}, arrays


def _migrate_v1_encoder(record: dict[str, Any]) -> dict[str, Any]:
    kinds = {"trend": "quantile", "bands": "bins", "tags": "tags", "vector": "embedding"}
    fields = dict(record["fields"])
    if record["kind"] == "vector":
        fields["mean"] = fields.pop("centre")
    return {"column": record["column"], "kind": kinds[record["kind"]], "fields": fields}


_SIDES = ("user", "item")
_V1_CSR_ARRAYS = {"offsets": "offsets", "columns": "indices", "values": "values"}


def _migrate_v1_model(model: dict[str, Any], arrays: NamedArrays) -> dict[str, Any]:
    """Return the description of the histories and the score terms, and rename their `arrays`."""
    new_names = {f"history.{old}": f"histories.{new}" for old, new in _V1_CSR_ARRAYS.items()}
    new_names |= {f"links.{old}": f"item_item.{new}" for old, new in _V1_CSR_ARRAYS.items()}
    new_names["item.means"] = "histories.training.item_means"
    solver = _migrate_v1_solver(dict(model["rule"]))
    for side in _SIDES:
        new_names[f"{side}.counts"] = f"histories.training.{side}_counts"
        new_names[f"{side}.gram"] = f"factors.{side}.gram"
        for rows in (side, f"unknown_{side}"):
            new_names |= {f"{rows}.{key}": f"factors.{rows}.{key}" for key in ("vectors", "bias")}
            state, factor_count = arrays.pop(f"{rows}.state"), arrays[f"{rows}.vectors"].shape[-1]
            fields = _split_v1_state(solver["kind"], state, factor_count)
            arrays |= add_prefix(f"factors.{rows}.", fields)
    arrays |= {new: arrays.pop(old) for old, new in new_names.items() if old in arrays}
    return {
        "output": model["output"],
        "terms": ["factors", "item_item"] if "item_item.offsets" in arrays else ["factors"],
        "histories": {"duplicate_policy": "sum" if solver["kind"] == "implicit_als" else "latest"},
        "factors": {"solver": solver},
    }


def _migrate_v1_solver(rule: dict[str, Any]) -> dict[str, Any]:
    kind = rule.pop("solver")
    if kind == "implicit":
        return {
            "kind": "implicit_als",
            **rule["penalty"],
            "balance_scales": rule["weighting"]["balance"],
            "active_counts": rule["active"],
            "intercepts": rule["intercepts"],
        }
    solver = {"kind": kind, **_rename_keys(rule, _V1_SOLVER_KEYS)}
    if kind == "bayes":
        for side in _SIDES:
            solver["priors"][side]["activity"]["min_normalizer"] = 0.0
        if solver["likelihood"]["kind"] == "gaussian":
            options = {
                "has_row_weights": False,
                "scales_user_prior": False,
                "huber_threshold": None,
            }
            solver["likelihood"] |= options
    return solver


_V1_SOLVER_KEYS = {
    "overall": "global_score",
    "excess": "variance_inflation",
    "likelihood": {"deviation": "std_dev", "precision": "noise_precision"},
    "priors": {
        side: {
            "activity": {"counts": "count_range"},
            "usual_pull": "mean_implicit_effect",
            "newcomer": "cold_start",
        }
        for side in _SIDES
    },
}


def _rename_keys(record: dict[str, Any], new_keys: Mapping[str, Any]) -> dict[str, Any]:
    """`new_keys` maps a key to its new name, or to the `new_keys` of the record under it."""
    renamed = {}
    for key, value in dict(record).items():
        if isinstance(new_key := new_keys.get(key, key), str):
            renamed[new_key] = value
        else:
            renamed[key] = _rename_keys(value, new_key)
    return renamed


def _split_v1_state(solver_kind: str, state: Array, factor_count: int) -> NamedArrays:
    """Split the matrix in which version 1 stored the solver's in-memory state of each row."""
    if state.ndim != 2:
        raise ValueError(f"a state array must have 2 dimensions, got shape {state.shape}")
    columns: dict[str, int | slice] = {}
    if solver_kind == "implicit_als":
        columns = {"weight": 0, "geometric_mean": 1, "prior_mean": slice(2, None)}
    elif solver_kind == "bayes":
        # Blocks of a value per factor, one for the bias and a scalar, padded to 16 columns.
        value_count, block_width = factor_count + 1, -(-(factor_count + 2) // 16) * 16
        columns = {
            "variance": slice(value_count),
            "noise_multiplier": value_count,
            "implicit_effect": slice(block_width, block_width + value_count),
            "has_implicit_effect": block_width + value_count,
            "feature_effect": slice(2 * block_width, 2 * block_width + value_count),
        }
    try:
        fields = {name: state[:, column] for name, column in columns.items()}
    except IndexError:
        raise ValueError(f"a state array has only {state.shape[1]} columns") from None
    # A side without features has no columns for its last field.
    return {name: field for name, field in fields.items() if field.shape[1:] != (0,)}


MIGRATIONS: dict[int, Callable[[dict[str, Any], NamedArrays], SerializedModel]] = {
    1: migrate_v1_to_v2,
}
"""The migration from each earlier version to its successor."""

FORMAT_VERSION = max(MIGRATIONS) + 1


def apply_migrations(
    version: int, description: dict[str, Any], arrays: NamedArrays
) -> SerializedModel:
    """Upgrade a model of format `version` to `FORMAT_VERSION`."""
    for source_version in range(version, FORMAT_VERSION):
        description, arrays = MIGRATIONS[source_version](description, arrays)
    return description, arrays
