"""The extension matches its stubs, and no argument makes it panic."""

import ast
import inspect
import json
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import cofi_rs
from cofi_rs import _core
from cofi_rs.query.filters import IndexFilter, QueryItems
from cofi_rs.query.options import ResolvedOptions
from strategies import ARRAY_LAYOUTS


def iter_stub_signatures():
    """Yield the dotted name and parameter names of each function and class in the stub."""
    for node in ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text()).body:
        if isinstance(node, ast.FunctionDef):
            yield node.name, get_parameter_names(node)
        elif isinstance(node, ast.ClassDef) and not has_decorator(node, "type_check_only"):
            yield node.name, None
            for method in node.body:
                if isinstance(method, ast.FunctionDef) and not method.name.startswith("_"):
                    yield f"{node.name}.{method.name}", get_parameter_names(method)


def has_decorator(node, name):
    return any(decorator.id == name for decorator in node.decorator_list)


def get_parameter_names(function):
    if has_decorator(function, "property"):
        return None
    return [argument.arg for argument in (*function.args.args, *function.args.kwonlyargs)]


def iter_extension_signatures(owner=_core, prefix=""):
    for name in vars(owner):
        if not name.startswith("_"):
            member = getattr(owner, name)
            is_function = inspect.isroutine(member)
            yield prefix + name, list(inspect.signature(member).parameters) if is_function else None
            if inspect.isclass(member):
                yield from iter_extension_signatures(member, f"{name}.")


def test_stubs_match_extension():
    assert dict(iter_stub_signatures()) == dict(iter_extension_signatures())


def test_set_simd_level_rejects_unknown_name():
    assert cofi_rs.simd_level() == cofi_rs.simd_levels()[0]
    with pytest.raises(ValueError, match=r"baseline.*mmx"):
        cofi_rs.set_simd_level("mmx")


def capture_fit_call(model, name, data, **arguments):
    """Fit `model`, and return the extension function `name` with the arguments it received."""
    with mock.patch.object(_core, name, wraps=getattr(_core, name)) as spy:
        model.set_params(iterations=model.iterations or 2, threads=1).fit(data, **arguments)
    return getattr(_core, name), *spy.call_args.args


class FakeCoordinator:
    """Replaces the cluster with one shard, and records the half-step calls that a fit makes."""

    def __init__(self, columns):
        self.shard, self.steps = _core.Shard(columns, (3, 3), 1), {}

    def fit(self, function, ratings, *arguments):
        (counts, means), summary = (
            self.shard.compute_row_statistics(),
            self.shard.summarize_values(1),
        )
        counts, means = ({"user": array, "item": array} for array in (counts, means))
        statistics = SimpleNamespace(counts=counts, means=means, summary=summary)
        self.matrix = SimpleNamespace(coordinator=self, statistics=statistics)
        self.history_shard = _core.HistoryShard(ratings, (0, 3))
        sharded = SimpleNamespace(
            histories=self,
            matrix=self.matrix,
            statistics=statistics,
            fingerprints=self.shard.compute_fingerprints(),
        )
        function(sharded, *arguments)

    def broadcast(self, archive):
        return archive

    def stream_results(self, task, inputs):
        return [self.history_shard.run_task(task, inputs, 1)]

    def derive_matrix(self, task, inputs, item_count):
        return self.matrix

    def send_factors(self, users, items):
        self.rows = {"user": users, "item": items}

    def fetch_factors(self, side):
        return [self.rows[side]]

    def multiply_pattern(self, side, matrix, scales):
        return self.shard.multiply_pattern(
            [(0, 3, (matrix, matrix[:, :1], matrix[:, :0]))], scales, 1
        )

    def announce_next_step(self, side, request):
        pass

    def run_half_step(self, side, request, state, prior_means, is_fetched):
        vectors, bias, columns = self.rows["item" if side == "user" else "user"]
        fixed_blocks = [(0, 3, (vectors, bias, columns[:, slice(*state)]))]
        call = (self.shard.run_half_step, request, self.rows[side], fixed_blocks, prior_means, 1)
        self.steps[json.loads(request)["step_name"], state] = call
        self.rows[side], *step_statistics = call[0](*call[1:])
        return tuple(step_statistics)


def build_half_step_calls():
    """Return a valid call per kind of half-step. A diagonal matrix serves as both sides' shard."""
    index = np.arange(3, dtype=np.uint32)
    columns = index, index, np.array([1, 2, 4], np.float32)
    data, coordinator = cofi_rs.Interactions.from_arrays(*columns), FakeCoordinator(columns)
    als_keywords = {"solver": "als", "regularization": 0.1, "iterations": 2}
    for model, name in [
        (cofi_rs.RatingModel(2, **als_keywords), "fit_classic"),
        (cofi_rs.ImplicitModel(2, **als_keywords), "fit_implicit"),
        (cofi_rs.RatingModel(2, iterations=16, rank_by="prediction"), "fit_bayes"),
    ]:
        coordinator.fit(*capture_fit_call(model, name, data))
    assert [kind for kind, _ in coordinator.steps] == [
        "classic_als",
        "implicit_als",
        "bayes_statistics",
        "bayes_sweep",
        "bayes_sweep",
        "bayes_fold_in",
    ]
    return {f"{kind} reading {state}": call for (kind, state), call in coordinator.steps.items()}


def build_valid_calls():
    """Return a tuple of a function and valid arguments, keyed by the function's name."""
    index, int64_indices = np.array([0, 1, 2], np.uint32), np.arange(3)
    values, matrix = np.ones(3, np.float32), np.ones((3, 3))
    columns, times = (index, index, values), np.arange(3.0)
    is_member, query_items = np.ones(3, np.uint8), QueryItems(np.arange(4, dtype=np.uint64), index)
    group_limits = [(_core.ItemGroups(index, index, 3, 3), 1)]
    item_filter = IndexFilter(
        index, index[:1], _core.ItemSet(is_member), 1, query_items, query_items, False, group_limits
    )
    options = ResolvedOptions(2, True, item_filter, 0.5, 0.5, [])
    data, init = cofi_rs.Interactions.from_arrays(*columns, times), (matrix, matrix)
    core = cofi_rs.RatingModel(3).fit(data).state_.core
    prediction_core = cofi_rs.RatingModel(3, rank_by="prediction").fit(data).state_.core
    ratings = build_diagonal_ratings(3, 3)
    implicit_core = cofi_rs.ImplicitModel(3).fit(data).state_.core
    signed_ratings = _core.Ratings(columns, (3, 3), "signed", 1, times)
    entries = (np.arange(4), index, values, np.zeros(3, np.uint32))
    genre_features = pd.DataFrame({"item": index, "genre": ["a", "a", "b"]})
    fit_bayes = capture_fit_call(
        cofi_rs.RatingModel(3), "fit_bayes", data, item_features=genre_features
    )
    feature_model, _, _, (_, effects) = fit_bayes[0](*fit_bayes[1:])
    _, item_features = fit_bayes[3]
    observed = _core.ObservedRatings.from_dense(matrix, matrix, "item", 1)
    ids = _core.IdMap.encode_integers(int64_indices, True)[0]
    text_ids = _core.IdMap.encode_list(["a", "b"], True)[0]
    text = np.frombuffer(b"an id that is long", np.uint8)
    views = np.frombuffer(b"\x12\0\0\0an i" + bytes(8), np.uint8)
    shard, block = _core.Shard(columns, (3, 3), 1), matrix.astype(np.float32)
    history_shard = _core.HistoryShard(ratings, (0, 3))
    calls = [
        (_core.Shard, columns, (3, 3), 1),
        (_core.Shard.from_arrays, *shard.__reduce__()[1]),
        (shard.get_global_columns,),
        (shard.compute_row_statistics,),
        (shard.compute_fingerprints,),
        (shard.compute_column_totals,),
        (shard.summarize_values, 1),
        (shard.extract_entries, 1, 3),
        (_core.Shard.merge_summaries, [shard.summarize_values(1)]),
        (_core.HistoryShard, ratings, (0, 3)),
        (_core.HistoryShard.from_archive, *history_shard.__reduce__()[1]),
        (history_shard.to_rating_shard,),
        (history_shard.select_likes, 1),
        (history_shard.run_task, '"ExtractRows"', [("{}", {"users": index})], 1),
        (core.get_calibration_users,),
        (core.compute_score_ranges, [0, 1]),
        (core.with_score_ranges, [1.0]),
        (shard.multiply_pattern, [(0, 3, (block, block[:, :1], block))], values, 1),
        (core.find_missing_history, index),
        (drop_histories(prediction_core).find_mismatched_history,),
        (drop_histories(prediction_core).with_histories, columns, times, False, 1),
        (_core.IdMap.encode_integers, int64_indices, True),
        (_core.IdMap.encode_list, ["a", "b"], True),
        (ids.find_one, 1),
        (ids.find_list, [1, "a"]),
        (ids.find_integers, int64_indices),
        (ids.take, int64_indices),
        (ids.select, int64_indices),
        (ids.find_map, text_ids),
        (ids.extend_with, ids),
        (text_ids.pack_texts,),
        (_core.TextEncoder,),
        (_core.TextEncoder().finish, True, True),
        (_core.simd_levels,),
        (_core.simd_level,),
        (_core.set_simd_level, _core.simd_level()),
        (_core.TextEncoder().push_list, ["a"]),
        (_core.TextEncoder().push_texts, int64_indices, text),
        (_core.TextEncoder().push_views, views, [text]),
        (_core.ObservedRatings.from_columns, (index, index, np.ones(3)), (3, 3), 1),
        (_core.ObservedRatings.from_dense, matrix, matrix, "item", 1),
        (
            _core.compute_dense_cost_and_gradient,
            matrix,
            matrix,
            "item",
            (matrix, matrix, None),
            1.0,
            1,
        ),
        (_core.deduplicate_by_address, np.array(["a", None], dtype=object)),
        (_core.SplitKeys, index, index, [1, 2, 3]),
        (_core.SplitKeys(index, index, [1, 2, 3]).mask_rank_range, index, index, 1, 2),
        (_core.compact_codes, index.copy(), 3),
        (observed.compute_means, "item"),
        (observed.find_outside_unit_range,),
        (observed.compute_cost_and_gradient, (matrix, matrix, matrix[0]), 1.0, "logistic", 1),
        (_core.Ratings, columns, (3, 3), "latest", 1, times),
        (ratings.compute_std, 1),
        capture_fit_call(cofi_rs.RatingModel(solver="als"), "fit_classic", data, init=init),
        capture_fit_call(cofi_rs.ImplicitModel(3), "fit_implicit", data, init=init),
        fit_bayes,
        (_core.Features, *entries),
        (feature_model.with_side_features, "item", index, item_features, effects, 1),
        (core.predict_std, index, index, 1),
        (_core.create_baseline, core, "buy_again", 1),
        (_core.get_last_event_times, core, index),
        (core.find_seen_pairs, index, index),
        (core.get_item_means,),
        (implicit_core.with_horizon, "next_event"),
        (core.with_relevance_scores,),
        (core.get_row_count, "user"),
        (core.get_vectors, "user"),
        (core.get_biases, "item"),
        (core.get_history_lengths, "item"),
        (core.serialize,),
        (core.get_history, 1),
        (core.predict, index, index, 1),
        (core.predict_table, index, index, 1),
        (core.recommend, index, options, 1),
        (core.recommend_users, index, index, 2, True, 1),
        (_core.ItemSet, is_member),
        (_core.ItemGroups, index, index, 3, 3),
        (core.find_similar, "item", index, 2, "euclidean", item_filter, 1),
        (core.explain, 1, 1),
        (core.fold_in_user, index, values, None),
        (core.apply_update, columns, times, (3, 3), (1.0, 1.0), 1),
        (core.update_users, columns, times, 3),
        (core.retain,),
        (core.retain().release,),
        (ids.compute_keys,),
        (_core.select_likes, signed_ratings, 1),
        (_core.attach_dislikes, implicit_core, signed_ratings),
        (_core.export_vectors, core, "user", index, 1),
        (_core.start_trace,),
        (_core.stop_trace,),
        (core.find_exclusive_items, index),
        (core.erase_rows, index[:1], index[1:], 1),
        (core.select_users, index, 1),
        (_core.Model.deserialize, *core.serialize()),
    ]
    return {call[0].__qualname__: call for call in calls} | build_half_step_calls()


def drop_histories(core):
    description, arrays = core.serialize()
    counts = np.ones(3, np.uint32)
    statistics = {"user_counts": counts, "item_counts": counts, "item_means": np.ones(3)}
    arrays |= {f"histories.training.{name}": array for name, array in statistics.items()}
    return _core.Model.deserialize(description, arrays)


def test_valid_calls_cover_every_function_and_constructor():
    functions = {name for name, arguments in iter_extension_signatures() if arguments is not None}
    classes = {name for name, member in vars(_core).items() if inspect.isclass(member)}
    constructors = {name for name in classes if "__new__" in vars(getattr(_core, name))}
    assert {
        call[0].__qualname__ for call in build_valid_calls().values()
    } == functions | constructors


def build_diagonal_ratings(entry_count, size):
    index = np.arange(entry_count, dtype=np.uint32)
    return _core.Ratings(
        (index, index, np.ones(entry_count, np.float32)), (size, size), "latest", 1
    )


def generate_invalid_variants(value):
    """Yield malformed and boundary-value replacements for `value`."""
    yield None
    if isinstance(value, np.ndarray) and value.dtype == object:
        # Object arrays cannot be byte-swapped, or misaligned outside a structured dtype.
        layouts = ARRAY_LAYOUTS.keys() - {"byte-swapped", "unaligned"}
        yield from (ARRAY_LAYOUTS[name](value) for name in sorted(layouts))
        yield from (value[:0], value[None], np.zeros(value.shape, np.uintp))
    elif isinstance(value, np.ndarray):
        yield from (apply_layout(value) for apply_layout in ARRAY_LAYOUTS.values())
        yield from (value[:0], value[..., :0], value[:-1], value[..., :-1], value[::-1].copy())
        yield from (value[None], np.concatenate([value, value]), value.astype(np.int16))
        yield np.broadcast_to(value[:1], value.shape)
        if value.dtype.kind == "f":
            extremes = [np.nan, np.inf, np.finfo(value.dtype).max, 0]
        else:
            extremes = [np.iinfo(value.dtype).min, np.iinfo(value.dtype).max, 3, 64]
        yield from (np.full_like(value, extreme) for extreme in extremes)
    elif isinstance(value, (tuple, list, dict)):
        container_type = getattr(value, "_make", type(value))
        for key in value if isinstance(value, dict) else range(len(value)):
            for variant in generate_invalid_variants(value[key]):
                modified = dict(value) if isinstance(value, dict) else list(value)
                modified[key] = variant
                yield container_type(modified)
        yield {} if isinstance(value, dict) else ()
    elif isinstance(value, str) and value.startswith("{"):
        yield from map(json.dumps, generate_invalid_variants(json.loads(value)))
    elif isinstance(value, str):
        yield from ("", "\ud800")
    elif isinstance(value, float):
        yield from (np.nan, np.inf, -1.0)
    elif isinstance(value, int):
        yield from (-1, 0, 4, 2**64)
    elif isinstance(value, _core.IdMap):
        yield from (_core.IdMap.encode_list(ids, True)[0] for ids in ([], [""], [2**64 - 1], [-1]))
    elif isinstance(value, _core.Ratings):
        yield from (
            build_diagonal_ratings(size, shape) for size, shape in [(0, 0), (0, 3), (1, 1), (9, 9)]
        )


def exercise_result(result):
    """Query a model that was built from accepted arguments, to expose deferred panics."""
    model = result[0] if isinstance(result, tuple) else result
    if isinstance(model, _core.Model):
        user_indices = np.arange(model.get_row_count("user") + 1, dtype=np.uint32)
        model.recommend(
            user_indices, ResolvedOptions(2, True, IndexFilter(None, None), 0.5, 0.0, []), 1
        )
        model.predict_table(user_indices, user_indices, 1)
        model.explain(0, 0)
        try:
            model.serialize()
        except ValueError as error:
            if "a baseline cannot" not in str(error):
                raise
    if isinstance(result, _core.Features):
        settings = json.dumps({"loss": "squared", "seed": 0, "iterations": 2})
        exercise_result(
            _core.fit_bayes(
                build_diagonal_ratings(3, 3),
                (np.arange(3, dtype=np.uint32),) * 2,
                (None, result),
                settings,
                (1, 1),
                1,
                None,
            )
        )


@pytest.mark.parametrize("name", build_valid_calls())
def test_invalid_arguments_raise_instead_of_panicking(name):
    function, *arguments = build_valid_calls()[name]
    exercise_result(function(*arguments))
    rejection_count = 0
    for invalid_arguments in filter(None, generate_invalid_variants(arguments)):
        # PanicException derives from BaseException, so a panic fails the test.
        try:
            exercise_result(function(*invalid_arguments))
        except (TypeError, ValueError, IndexError, OverflowError, MemoryError, OSError):
            rejection_count += 1
        except AttributeError as error:
            # The extension reads the fields of options by name. Any other miss is a stale test.
            if error.name not in ResolvedOptions._fields + IndexFilter._fields:
                raise
            rejection_count += 1
    assert rejection_count or not arguments or name == "IdMap.find_one"


@pytest.mark.parametrize("layout", sorted(ARRAY_LAYOUTS.keys() - {"byte-swapped"}))
def test_shard_accepts_factors_in_any_layout(layout):
    index, ones = np.arange(3, dtype=np.uint32), np.ones(3, np.float32)
    shard = _core.Shard((index, index[::-1].copy(), ones), (3, 3), 1)
    matrix = np.arange(12, dtype=np.float32).reshape(3, 4)
    rows = ARRAY_LAYOUTS[layout](matrix), matrix[:, :1], matrix[:, :0]
    np.testing.assert_array_equal(shard.multiply_pattern([(0, 3, rows)], ones, 1), matrix[::-1])


@pytest.mark.parametrize("layout", ARRAY_LAYOUTS)
def test_from_dense_reads_or_rejects_each_layout(layout):
    matrix = np.arange(12.0).reshape(3, 4)
    try:
        observed = _core.ObservedRatings.from_dense(
            ARRAY_LAYOUTS[layout](matrix), np.ones((3, 4)), "item", 1
        )
    except (TypeError, ValueError):
        assert layout in ("byte-swapped", "unaligned", "in records")
    else:
        assert observed.compute_means("item").tolist() == [1.5, 5.5, 9.5]
