"""A metric as a ratio of per-user totals, and bootstrap intervals over users."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cofi_rs.data.columns import Array

_RESAMPLE_COUNT = 1000
_MAX_BUCKET_COUNT = 2000
_INTERVAL_QUANTILES = (0.025, 0.975)


class UserTotals(NamedTuple):
    """The metric (Σ sums / Σ weights) ** exponent. Both arrays have an entry for each test user."""

    sums: Array
    weights: Array
    """The user's number of test rows; for a ranking metric, 1 if they have a relevant item."""
    exponent: float = 1.0

    def compute_mean(self, users: Array | slice = slice(None)) -> float:
        """Return the metric over `users`, or 0 if they have no weight."""
        return float((self.sums[users].sum() / max(self.weights[users].sum(), 1)) ** self.exponent)

    def compute_user_values(self) -> Array:
        """Return the metric of each user, or NaN for a user without weight."""
        values: Array = self.sums / np.where(self.weights > 0, self.weights, np.nan)
        return values**self.exponent


def resample_metrics(metrics: Mapping[str, UserTotals]) -> dict[str, Array]:
    """Return each metric on bootstrap resamples of the users who have weight in it.

    The draws depend only on the number of such users, so two systems with the same users get the
    same resamples. Many users are resampled in random buckets, which bounds the cost.
    """
    draws: dict[int, tuple[Array, Array]] = {}
    samples = {}
    for name, (sums, weights, exponent) in metrics.items():
        users = np.flatnonzero(weights)
        if not len(users):
            samples[name] = np.zeros(_RESAMPLE_COUNT)
            continue
        if len(users) not in draws:
            draws[len(users)] = _draw_resamples(len(users))
        buckets, multiplicities = draws[len(users)]
        # Unlike a BLAS product, `einsum` gives the same result for any thread count.
        sample_sums, sample_weights = (
            np.einsum("rb,b->r", multiplicities, np.bincount(buckets, totals[users]))
            for totals in (sums, weights)
        )
        samples[name] = (sample_sums / sample_weights) ** exponent
    return samples


def _draw_resamples(user_count: int) -> tuple[Array, Array]:
    """Return each user's bucket, and how often each resample draws each bucket."""
    rng, bucket_count = np.random.default_rng(0), min(user_count, _MAX_BUCKET_COUNT)
    draws = rng.integers(bucket_count, size=(_RESAMPLE_COUNT, bucket_count))
    multiplicities = np.array([np.bincount(row, minlength=bucket_count) for row in draws])
    return rng.permutation(user_count) % bucket_count, multiplicities.astype(np.float64)


def compute_interval(samples: Array) -> tuple[float, float]:
    """Return the 95% percentile interval of bootstrap `samples`."""
    low, high = np.quantile(samples, _INTERVAL_QUANTILES).tolist()
    return low, high
