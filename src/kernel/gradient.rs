//! The loss over the entries of one sparse row, and its gradient with respect to both sides.

use fearless_simd::{dispatch, prelude::*};
use serde::{Deserialize, Serialize};

use super::Entries;
use super::gather::{Gather, MAX_CHUNK_ENTRIES};
use super::level::get_dispatch_level;
use super::logistic::compute_cross_entropy;
use super::simd::{load, mask_first_lanes, splat, store};
use crate::dense::MatrixView;
use crate::real::Real;

/// The loss of a score s against a target t.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Loss {
    /// ½(s − t)²
    Squared,
    /// The cross-entropy of sigmoid(s) against t.
    Logistic,
}

/// A mutable view of the padded vectors and the biases of consecutive rows.
pub struct RowsMut<'a, T> {
    pub vectors: &'a mut [T],
    pub bias: &'a mut [T],
}

impl<T: Real> RowsMut<'_, T> {
    pub fn fill_zero(&mut self) {
        self.vectors.fill(T::zero());
        self.bias.fill(T::zero());
    }

    #[inline]
    pub fn row_mut(&mut self, index: usize, padded_width: usize) -> RowsMut<'_, T> {
        let vectors = &mut self.vectors[index * padded_width..][..padded_width];
        RowsMut { vectors, bias: &mut self.bias[index..=index] }
    }
}

/// Returns Σ_j loss(x·y_j + o_j, t_j), where y_j is a row of `other_vectors`. The weights of
/// `entries` hold the offsets o_j (the sum of both biases), and its targets hold t_j.
///
/// Adds the gradient with respect to x and its bias to `row_gradient`, and the gradient with respect
/// to each y_j and its bias to `other_gradients`. An empty `other_gradients.bias` is skipped.
pub fn accumulate_row_gradient<T: Real>(
    loss: Loss,
    x: &[T],
    other_vectors: MatrixView<T>,
    entries: &Entries<T>,
    row_gradient: RowsMut<T>,
    other_gradients: &mut RowsMut<T>,
) -> T {
    dispatch!(get_dispatch_level(), simd => accumulate_row_gradient_simd(
        simd, loss, x, other_vectors, entries, row_gradient, other_gradients
    ))
}

#[inline(always)]
fn accumulate_row_gradient_simd<S: Simd, T: Real>(
    simd: S,
    loss: Loss,
    x: &[T],
    other_vectors: MatrixView<T>,
    entries: &Entries<T>,
    row_gradient: RowsMut<T>,
    other_gradients: &mut RowsMut<T>,
) -> T {
    let zero = splat::<T, S>(simd, 0.0);
    let (mut loss_sum, mut derivative_sum) = (zero, zero);
    let rows = Gather::new(simd, other_vectors, entries).with_half_chunks();
    let mut derivatives = [T::zero(); MAX_CHUNK_ENTRIES];
    for chunk in rows.iter_chunks() {
        for start in rows.iter_blocks(&chunk) {
            let score = rows.compute_dots::<true>(start, x) + load(simd, &entries.weights, start);
            let target = load(simd, &entries.targets, start);
            let (entry_loss, derivative) = match loss {
                Loss::Squared => {
                    let error = score - target;
                    (error * error * T::from_f64(0.5), error)
                }
                Loss::Logistic => compute_cross_entropy::<S, T>(simd, score, target),
            };
            let is_entry = mask_first_lanes::<T, S>(simd, entries.len() - start);
            let derivative = is_entry.select(derivative, zero);
            loss_sum += is_entry.select(entry_loss, zero);
            derivative_sum += derivative;
            store::<T, S>(derivative, &mut derivatives, start - chunk.start);
        }
        if !other_gradients.bias.is_empty() {
            for (&column, &derivative) in entries.columns()[chunk.clone()].iter().zip(&derivatives)
            {
                other_gradients.bias[column as usize] += derivative;
            }
        }
        let (x_gradient, y_gradients) = (&mut *row_gradient.vectors, &mut *other_gradients.vectors);
        rows.accumulate_gradients(chunk, &derivatives, x, x_gradient, y_gradients);
    }
    row_gradient.bias[0] += derivative_sum.reduce_sum();
    loss_sum.reduce_sum()
}
