//! Softmax regression (conditional logit) over each case's candidates, by Newton's method.
//!
//! ```text
//! loss(w) = Σ_cases Σ_i label_i (ln Σ_j m_j exp(w·x_j) − w·x_i) + ½ RIDGE |w − prior|²
//! ```
//!
//! where m_j is the number of items that candidate j stands for.

use faer::linalg::matmul::matmul;
use faer::linalg::solvers::Solve;
use faer::{Accum, Mat, Par, Side};

use super::cases::CandidateList;
use crate::dense::view_columns;
use crate::error::Result;
use crate::kernel::{add_scaled, apply_softmax, dot};
use crate::runtime::Job;
use crate::scoring::temporal::signals::{LINEAR_COUNT, LinearWeights};

const RIDGE: f64 = 2.0;
const MAX_EVALUATIONS: usize = 24;
/// Newton's method stops once it expects to lower the loss by less than this for each case.
const TOLERANCE: f64 = 5e-4;
const LISTS_PER_TASK: usize = 32;

struct Derivatives {
    loss: f64,
    gradient: Mat<f64>,
    hessian: Mat<f64>,
}

pub fn fit_softmax_regression(
    job: &Job,
    lists: &[&CandidateList],
    prior: &LinearWeights,
    start: &LinearWeights,
) -> Result<LinearWeights> {
    let mut weights = *start;
    let mut current = compute_derivatives(job, lists, prior, &weights)?;
    let mut step_size = 1.0;
    for _ in 0..MAX_EVALUATIONS {
        let Ok(cholesky) = current.hessian.llt(Side::Lower) else { break };
        let step = cholesky.solve(&current.gradient);
        let decrease: f64 =
            (0..LINEAR_COUNT).map(|k| step[(k, 0)] * current.gradient[(k, 0)]).sum();
        if decrease <= 2.0 * TOLERANCE * lists.len() as f64 {
            break;
        }
        let trial = std::array::from_fn(|k| weights[k] - (step_size * step[(k, 0)]) as f32);
        let derivatives = compute_derivatives(job, lists, prior, &trial)?;
        if derivatives.loss < current.loss {
            (weights, current, step_size) = (trial, derivatives, (2.0 * step_size).min(1.0));
        } else {
            step_size /= 4.0;
        }
    }
    Ok(weights)
}

fn compute_derivatives(
    job: &Job,
    lists: &[&CandidateList],
    prior: &LinearWeights,
    weights: &LinearWeights,
) -> Result<Derivatives> {
    let parts = job.map(lists.chunks(LISTS_PER_TASK), |lists| {
        let (mut loss, mut gradient) = (0.0, [0.0; LINEAR_COUNT]);
        let mut hessian = Mat::<f32>::zeros(LINEAR_COUNT, LINEAR_COUNT);
        let mut deviations: Vec<LinearWeights> = Vec::new();
        for list in lists {
            let rows = list.rows.iter().map(|row| &row[..LINEAR_COUNT]);
            let scores: Vec<f32> = rows.clone().map(|row| dot(row, weights)).collect();
            let mut probabilities = list.log_multiplicities.clone();
            add_scaled(1.0, &scores, &mut probabilities);
            let normalizer = apply_softmax(&mut probabilities);
            let label_sum: f32 = list.labels.iter().sum();
            let mut mean = [0.0; LINEAR_COUNT];
            rows.clone().zip(&probabilities).for_each(|(row, &p)| add_scaled(p, row, &mut mean));
            deviations.clear();
            for (index, row) in rows.enumerate() {
                let deviation: LinearWeights = std::array::from_fn(|k| row[k] - mean[k]);
                if list.labels[index] > 0.0 {
                    loss += f64::from(list.labels[index] * (normalizer - scores[index]));
                    add_scaled(-list.labels[index], &deviation, &mut gradient);
                }
                let scale = (label_sum * probabilities[index]).sqrt();
                deviations.push(deviation.map(|value| scale * value));
            }
            let matrix = view_columns(&deviations);
            matmul(&mut hessian, Accum::Add, matrix, matrix.transpose(), 1.0, Par::Seq);
        }
        (loss, gradient, hessian)
    })?;
    let offset = |k: usize| f64::from(weights[k] - prior[k]);
    let penalty: f64 = (0..LINEAR_COUNT).map(|k| 0.5 * RIDGE * offset(k).powi(2)).sum();
    Ok(Derivatives {
        loss: penalty + parts.iter().map(|part| part.0).sum::<f64>(),
        gradient: Mat::from_fn(LINEAR_COUNT, 1, |k, _| {
            RIDGE * offset(k) + parts.iter().map(|part| f64::from(part.1[k])).sum::<f64>()
        }),
        hessian: Mat::from_fn(LINEAR_COUNT, LINEAR_COUNT, |j, k| {
            RIDGE * f64::from(j == k)
                + parts.iter().map(|part| f64::from(part.2[(j, k)])).sum::<f64>()
        }),
    })
}
