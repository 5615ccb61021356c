"""The classic solvers and the course's functions, against cmfrec, NumPy and TensorFlow."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cmfrec
import numpy as np
import public_data
import scipy.sparse
from common import (
    THREAD_COUNT,
    RatingRows,
    compute_rmse,
    load_synthetic_split,
    print_result,
    run_jobs,
    time_call,
)

import cofi_rs

COURSE_CASES = (("ml-100k", 10), ("ml-1m", 48), ("ml-1m", 64))


def fit_als(train: RatingRows, factors: int, threads: int = THREAD_COUNT) -> cofi_rs.RatingModel:
    settings = {"regularization": 0.05, "iterations": 10, "tol": 0, "progress": False}
    model = cofi_rs.RatingModel(factors, solver="als", threads=threads, **settings)
    return model.fit(train.to_interactions())


def fit_cmfrec(train: RatingRows, factors: int) -> cmfrec.CMF:
    model = cmfrec.CMF(
        k=factors,
        lambda_=0.05,
        scale_lam=True,
        niter=10,
        use_cg=True,
        finalize_chol=False,
        use_float=True,
        precompute_for_predictions=False,
        nthreads=THREAD_COUNT,
    )
    return model.fit(scipy.sparse.coo_matrix((train.value, (train.user, train.item))))


def benchmark_als(seed: int, factors: int = 64) -> None:
    train, test = load_synthetic_split("ml10m", seed)
    baseline_seconds, baseline = time_call(partial(fit_cmfrec, train, factors), 1)
    seconds, model = time_call(partial(fit_als, train, factors))
    rating_range = train.value.min(), train.value.max()
    errors = [
        compute_rmse(np.clip(fitted.predict(test.user, test.item), *rating_range), test.value)
        for fitted in (model, baseline)
    ]
    note = f"RMSE {errors[0]:.4f}; cmfrec {errors[1]:.4f}"
    print_result(f"10 ALS iterations, ml10m, {factors} factors", seconds, baseline_seconds, note)


def benchmark_als_factors(seed: int) -> None:
    for factors in (10, 32, 100, 256):
        benchmark_als(seed, factors)


def benchmark_als_threads(seed: int) -> None:
    train, _ = load_synthetic_split("ml10m", seed)
    two_thread_seconds, one_thread_seconds = (
        time_call(partial(fit_als, train, 64, threads))[0] for threads in (2, 1)
    )
    print_result(
        "10 ALS iterations, two threads against one", two_thread_seconds, one_thread_seconds
    )


def load_dense_matrices(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return Y and R in the course's layout: items by users, in float64."""
    data = cofi_rs.Interactions.from_frame(public_data.load_data_set(name))
    Y, R = np.zeros((2, len(data.items), len(data.users)))
    Y[data.item_index, data.user_index], R[data.item_index, data.user_index] = data.values, 1
    return Y, R


def compute_error_with_numpy(
    flat_vector: np.ndarray, Y: np.ndarray, R: np.ndarray, regularization: float, factors: int
) -> tuple[float, np.ndarray]:
    X, W = np.split(flat_vector.reshape(-1, factors), [len(Y)])
    error = (X @ W.T - Y) * R
    cost = 0.5 * (np.sum(error**2) + regularization * flat_vector @ flat_vector)
    return cost, np.concatenate([error @ W, error.T @ X]).ravel() + regularization * flat_vector


def benchmark_compute_error(seed: int) -> None:
    for name, factors in COURSE_CASES:
        Y, R = load_dense_matrices(name)
        flat_vector = np.random.default_rng(seed).normal(size=sum(Y.shape) * factors)
        for mask in (R, R.astype(bool)):
            arguments = flat_vector, Y, mask, 1.5, factors
            seconds, actual = time_call(partial(cofi_rs.compute_error, *arguments), 30)
            baseline_seconds, expected = time_call(
                partial(compute_error_with_numpy, *arguments), 10
            )
            np.testing.assert_allclose(actual[1], expected[1], atol=1e-8)
            label = f"compute_error, {name}, {factors} factors, {mask.dtype} mask"
            print_result(label, seconds, baseline_seconds, "NumPy")


def build_tensorflow_step(
    X: np.ndarray, W: np.ndarray, Y: np.ndarray, R: np.ndarray, is_optimized: bool
) -> Callable[[], Any]:
    """Return one compiled step of the course's training loop.

    With `is_optimized`, it uses float32 and fused operations instead of the course's float64.
    """
    import tensorflow as tf

    dtype = tf.float32 if is_optimized else tf.float64
    half_squared_norm = (
        tf.nn.l2_loss if is_optimized else lambda values: 0.5 * tf.reduce_sum(values**2)
    )
    Y, R = tf.constant(Y, dtype), tf.constant(R, dtype)
    variables = [tf.Variable(array, dtype=dtype) for array in (X, W, np.zeros((1, len(W))))]
    optimizer = tf.keras.optimizers.Adam(0.1)

    @tf.function
    def run_step() -> Any:
        X, W, b = variables
        with tf.GradientTape() as tape:
            error = (tf.matmul(X, W, transpose_b=True) + b - Y) * R
            cost = half_squared_norm(error) + half_squared_norm(X) + half_squared_norm(W)
        optimizer.apply_gradients(zip(tape.gradient(cost, variables), variables, strict=True))
        return cost

    return run_step


def benchmark_adam(seed: int) -> None:
    for name, factors in COURSE_CASES:
        Y, R = load_dense_matrices(name)
        X, W = (np.random.default_rng(seed + n).normal(size=(n, factors)) for n in Y.shape)
        model = cofi_rs.RatingModel(
            solver="adam",
            iterations=200,
            tol=0,
            penalty="constant",
            regularization=1.0,
            normalize="item",
            threads=THREAD_COUNT,
            progress=False,
        )
        seconds, _ = time_call(partial(model.fit, public_data.load_data_set(name), init=(X, W)))
        for is_optimized, variant in enumerate(("as in the course", "optimized")):
            run_step = build_tensorflow_step(
                X, W, cofi_rs.normalize_ratings(Y, R)[0], R, bool(is_optimized)
            )
            run_step()  # Exclude compilation from the timing.
            baseline_seconds, costs = time_call(
                lambda run_step=run_step: [float(run_step()) for _ in range(200)], 1
            )
            note = f"cost {model.cost_history_[-1]:.0f}; TensorFlow, {variant}, {costs[-1]:.0f}"
            print_result(
                f"200 Adam steps, {name}, {factors} factors", seconds, baseline_seconds, note
            )


if __name__ == "__main__":
    run_jobs(
        __doc__,
        {
            "als": benchmark_als,
            "als_factors": benchmark_als_factors,
            "als_threads": benchmark_als_threads,
            "compute_error": benchmark_compute_error,
            "adam": benchmark_adam,
        },
    )
