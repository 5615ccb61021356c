//! Training of the reranker: listwise softmax cross-entropy within each pool, by AdamW.

use faer::linalg::matmul::matmul;
use faer::{Accum, Par};

use super::cases::CandidateList;
use crate::dense::{view_columns, view_columns_mut};
use crate::error::Result;
use crate::kernel::{add_scaled, apply_softmax, run_vectorized};
use crate::random::{Draw, choose_batch_count, create_generator, fill_normal};
use crate::runtime::Job;
use crate::scoring::temporal::network::{BIAS_ROW, HIDDEN_COUNT, OUTPUT_ROW};
use crate::scoring::temporal::signals::{LinearWeights, SIGNAL_COUNT, Signals};
use crate::scoring::temporal::{Network, Reranker, score_pool};

/// With fewer pools that hold a next item, the linear score is left as it is.
const MIN_POOL_COUNT: usize = 200;
const MAX_EPOCHS: usize = 14;
/// Bounds the number of pools times the number of epochs.
const MAX_POOL_VISITS: usize = 100_000;
/// Falls linearly to 0.
const LEARNING_RATE: f32 = 0.01;
/// Divided by the number of pools, so that more data is regularized less.
const WEIGHT_DECAY: f32 = 800.0;
const INITIAL_STD_DEV: f32 = 0.1;
const POOLS_PER_STEP: usize = 64;
/// For the passes over all pools before the training.
const POOLS_PER_TASK: usize = 64;
const STREAM: u64 = 0x4e7;

struct Pool {
    /// Determines the pool's batch in the current epoch.
    draw: Draw,
    rows: Vec<Signals>,
    labels: Vec<f32>,
    linear_scores: Vec<f32>,
}

pub fn fit_reranker(
    job: &Job,
    lists: Vec<CandidateList>,
    weights: &LinearWeights,
    seed: u64,
) -> Result<Reranker> {
    let to_pool = |CandidateList { draw, mut rows, mut labels, pool_size, .. }| {
        rows.truncate(pool_size);
        labels.truncate(pool_size);
        let has_positive = labels.iter().any(|&label| label > 0.0);
        has_positive.then(|| Pool {
            draw,
            linear_scores: score_pool(weights, &mut rows),
            rows,
            labels,
        })
    };
    let mut pools: Vec<Pool> = job.map(lists, to_pool)?.into_iter().flatten().collect();
    let mut network = Network::ZERO;
    if pools.len() < MIN_POOL_COUNT {
        return Ok(Reranker::ZERO);
    }
    let summaries = job.map(pools.chunks(POOLS_PER_TASK), SignalSummary::new)?;
    let summary = summaries.into_iter().reduce(SignalSummary::merge).expect("there are pools");
    let (means, scales) = summary.compute_means_and_scales();
    job.map(pools.chunks_mut(POOLS_PER_TASK), |pools| {
        for row in pools.iter_mut().flat_map(|pool| &mut pool.rows) {
            *row = std::array::from_fn(|signal| (row[signal] - means[signal]) * scales[signal]);
        }
    })?;
    let mut random = create_generator(seed, STREAM, 0);
    fill_normal(&mut random, INITIAL_STD_DEV, network.0[..SIGNAL_COUNT].as_flattened_mut());
    let epochs = (MAX_POOL_VISITS / pools.len()).clamp(1, MAX_EPOCHS);
    let decay = WEIGHT_DECAY / pools.len() as f32;
    let batch_count = choose_batch_count(pools.len(), POOLS_PER_STEP);
    let get_batch_index = |pool: &Pool| pool.draw.to_index(batch_count);
    let (mut first_moments, mut second_moments, mut step) = (Network::ZERO, Network::ZERO, 0);
    for epoch in 0..epochs {
        pools.iter_mut().for_each(|pool| pool.draw = pool.draw.derive(u32::MAX));
        pools.sort_unstable_by_key(|pool| pool.draw);
        for batch in pools.chunk_by(|a, b| get_batch_index(a) == get_batch_index(b)) {
            let mut gradients = Network::ZERO;
            for part in job.map(batch, |pool| compute_gradient(&network, pool))? {
                add_scaled(1.0, part.0.as_flattened(), gradients.0.as_flattened_mut());
            }
            let progress = epoch as f32 + get_batch_index(&batch[0]) as f32 / batch_count as f32;
            let rate = LEARNING_RATE * (1.0 - progress / epochs as f32);
            step += 1;
            let corrections = [0.9f32, 0.99].map(|beta| 1.0 - beta.powi(step));
            let moments = (first_moments.0.as_flattened_mut().iter_mut())
                .zip(second_moments.0.as_flattened_mut());
            let parameters = network.0.as_flattened_mut().iter_mut();
            for ((parameter, gradient), (first, second)) in
                parameters.zip(gradients.0.as_flattened()).zip(moments)
            {
                *first += 0.1 * (gradient - *first);
                *second += 0.01 * (gradient * gradient - *second);
                let direction =
                    *first / corrections[0] / ((*second / corrections[1]).sqrt() + 1e-4);
                *parameter -= rate * (direction + decay * *parameter);
            }
        }
    }
    // Fold the standardization into the first layer.
    for signal in 0..SIGNAL_COUNT {
        let weights = network.0[signal].map(|weight| weight * scales[signal]);
        network.0[signal] = weights;
        add_scaled(-means[signal], &weights, &mut network.0[BIAS_ROW]);
    }
    Ok(Reranker { network, bounds: summary.bounds })
}

/// The range and the moments of each signal over the rows of some pools.
struct SignalSummary {
    bounds: [Signals; 2],
    count: f64,
    sums: [f64; SIGNAL_COUNT],
    square_sums: [f64; SIGNAL_COUNT],
}

impl SignalSummary {
    fn new(pools: &[Pool]) -> Self {
        let summarize_row = |row: &Signals| Self {
            bounds: [*row; 2],
            count: 1.0,
            sums: row.map(f64::from),
            square_sums: row.map(|value| f64::from(value).powi(2)),
        };
        let rows = pools.iter().flat_map(|pool| &pool.rows);
        rows.map(summarize_row).reduce(Self::merge).expect("a pool has a positive row")
    }

    #[inline]
    fn merge(mut self, other: Self) -> Self {
        self.count += other.count;
        for signal in 0..SIGNAL_COUNT {
            self.bounds[0][signal] = self.bounds[0][signal].min(other.bounds[0][signal]);
            self.bounds[1][signal] = self.bounds[1][signal].max(other.bounds[1][signal]);
            self.sums[signal] += other.sums[signal];
            self.square_sums[signal] += other.square_sums[signal];
        }
        self
    }

    /// (x − mean) × scale standardizes a signal x.
    fn compute_means_and_scales(&self) -> (Signals, Signals) {
        /// Keeps a signal that hardly varies in training from being amplified when it does later.
        const MIN_VARIANCE: f64 = 0.01;
        let means = self.sums.map(|sum| sum / self.count);
        let scales = std::array::from_fn(|signal| {
            let variance = self.square_sums[signal] / self.count - means[signal].powi(2);
            (variance + MIN_VARIANCE).powf(-0.5) as f32
        });
        (means.map(|mean| mean as f32), scales)
    }
}

fn compute_gradient(network: &Network, pool: &Pool) -> Box<Network> {
    let Pool { rows, labels, linear_scores, .. } = pool;
    let mut gradient = Box::new(Network::ZERO);
    let mut probabilities = linear_scores.clone();
    let mut activations = network.add_corrections(rows, &mut probabilities);
    apply_softmax(&mut probabilities);
    let label_sum: f32 = labels.iter().sum();
    run_vectorized(
        #[inline(always)]
        || {
            let (mut bias_sums, mut output_sums) = (gradient.0[BIAS_ROW], gradient.0[OUTPUT_ROW]);
            // Each activation is replaced by the derivative for its unit's input.
            for ((hidden, probability), label) in
                activations.iter_mut().zip(&probabilities).zip(labels)
            {
                let slope = label_sum * probability - label;
                for unit in 0..HIDDEN_COUNT {
                    output_sums[unit] += slope * hidden[unit];
                    let derivative = slope * network.0[OUTPUT_ROW][unit];
                    hidden[unit] = if hidden[unit] > 0.0 { derivative } else { 0.0 };
                    bias_sums[unit] += hidden[unit];
                }
            }
            (gradient.0[BIAS_ROW], gradient.0[OUTPUT_ROW]) = (bias_sums, output_sums);
        },
    );
    let (slopes, inputs) = (view_columns(&activations), view_columns(rows));
    let output = view_columns_mut(&mut gradient.0[..SIGNAL_COUNT]);
    matmul(output, Accum::Replace, slopes, inputs.transpose(), 1.0, Par::Seq);
    gradient
}
