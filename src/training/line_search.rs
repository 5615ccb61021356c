//! A smooth estimate of the best setting along one axis, from noisy trials one step apart.
//!
//! The estimate is the mean of the offsets k of the trials, with the weights
//!
//! ```text
//! w_k = exp(z_k − k² / 2)
//! ```
//!
//! where z_k sums, over the steps from 0 to k, each step's gain in standard errors. The best point of
//! the grid would jump by a whole step when two trials tie. This mean is continuous in the data.

use super::validation::PerUserNdcg;
use crate::error::Result;

/// The trials along one axis. `S` is the state that a trial leaves for the next one.
pub(super) struct LineSearch<S> {
    points: Vec<WeightedPoint>,
    /// That of the point with the highest weight.
    pub best_state: S,
}

struct WeightedPoint {
    offset: i32,
    log_weight: f64,
    ndcg: PerUserNdcg,
}

impl<S> LineSearch<S> {
    /// Tries one step each way, and goes on while the weights rise, for up to `max_steps`.
    /// `run_trial` takes an offset and the state of its inner neighbor.
    pub fn run(
        state: S,
        ndcg: PerUserNdcg,
        max_steps: i32,
        mut run_trial: impl FnMut(i32, &S) -> Result<(S, PerUserNdcg)>,
    ) -> Result<Self> {
        let mut points = vec![WeightedPoint { offset: 0, log_weight: 0.0, ndcg }];
        let (mut states, mut best) = (vec![Some(state)], 0);
        for direction in [1, -1] {
            // `rise` is that of the last step. Below 1 it scales the next point's weight, which
            // therefore enters the mean gradually.
            let (mut inner, mut rise) = (0, 1.0f64);
            for step in 1..=max_steps {
                let inner_state = states[inner].as_ref().expect("the inner state is retained");
                let (state, ndcg) = run_trial(direction * step, inner_state)?;
                states.push(Some(state));
                let gain = ndcg.compute_z_score(&points[inner].ndcg) - (f64::from(step) - 0.5);
                let log_weight = points[inner].log_weight + gain + rise.min(1.0).ln();
                (inner, rise) = (points.len(), log_weight - points[inner].log_weight);
                points.push(WeightedPoint { offset: direction * step, log_weight, ndcg });
                best = if log_weight > points[best].log_weight { inner } else { best };
                for index in (1..inner).filter(|&index| index != best) {
                    states[index] = None;
                }
                if rise <= 0.0 {
                    break;
                }
            }
        }
        Ok(Self { points, best_state: states[best].take().expect("the best state is retained") })
    }

    /// Each point with its weight. The weights sum to 1.
    fn iter_weighted(&self) -> impl Iterator<Item = (f64, &WeightedPoint)> {
        let max = self.points.iter().map(|point| point.log_weight).fold(0.0, f64::max);
        let total: f64 = self.points.iter().map(|point| (point.log_weight - max).exp()).sum();
        self.points.iter().map(move |point| ((point.log_weight - max).exp() / total, point))
    }

    /// The estimate, in steps from the start.
    pub fn compute_mean_offset(&self) -> f32 {
        self.iter_weighted().map(|(weight, point)| weight * f64::from(point.offset)).sum::<f64>()
            as f32
    }

    /// The nDCG to expect at the estimate.
    pub fn compute_mean_ndcg(&self) -> PerUserNdcg {
        PerUserNdcg::from_weighted_sum(
            self.iter_weighted().map(|(weight, point)| (weight, &point.ndcg)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn estimate_follows_the_optimum_without_jumps() {
        let estimate_optimum = |optimum: f64| {
            let compute_ndcg = |offset: i32| {
                let loss = 0.01 * (f64::from(offset) - optimum).powi(2);
                let noise = |user: i32| 0.02 * f64::from(user * (offset + 9)).sin();
                PerUserNdcg((0..50).map(|user| 0.5 - loss + noise(user)).collect())
            };
            let run_trial = |offset, _: &()| Ok(((), compute_ndcg(offset)));
            LineSearch::run((), compute_ndcg(0), 4, run_trial).unwrap().compute_mean_offset()
        };
        let estimates: Vec<_> =
            (-200..=200).map(|i| estimate_optimum(f64::from(i) / 100.0)).collect();
        assert!(estimates.windows(2).all(|pair| (pair[1] - pair[0]).abs() < 0.05));
        assert!(estimates[0] < -1.3 && estimates[200].abs() < 0.2 && estimates[400] > 1.3);
    }
}
