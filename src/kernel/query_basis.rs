//! A change of coordinates that leaves q · y unchanged and tightens its Cauchy-Schwarz bound.
//!
//! ```text
//! q · y = (q ∘ s) · (y / s) = α (u · y / s) + r · (y / s),   where q ∘ s = α u + r
//! ```
//!
//! The scales s give each factor the same magnitude in queries and items, which minimizes the
//! product of the norms. The unit vector u is the direction of the mean query, so the residual r is
//! short, and only its term needs a bound. Any s and u give the same search results.

use super::vector_ops::{add_scaled, dot, normalize};

/// Added to each factor's magnitude, as a fraction of the mean, so that no scale is extreme.
const MAGNITUDE_RIDGE: f64 = 1e-3;

#[derive(Clone)]
pub struct QueryBasis {
    scales: Vec<f32>,
    inverse_scales: Vec<f32>,
    mean_direction: Vec<f32>,
}

impl QueryBasis {
    /// `queries` and `items` are samples of vectors of length `padded_width`, and may be empty.
    pub fn from_samples(padded_width: usize, queries: &[Vec<f32>], items: &[Vec<f32>]) -> Self {
        let means = average_by_factor(padded_width, queries, |_, value| value);
        let compute_magnitudes = |vectors, means: &[f64]| -> Vec<f64> {
            let variances = average_by_factor(padded_width, vectors, |k, x| (x - means[k]).powi(2));
            let mean = variances.iter().map(|v| v.sqrt()).sum::<f64>() / padded_width as f64;
            let to_magnitude = |variance: &f64| variance.sqrt() / mean + MAGNITUDE_RIDGE;
            variances.iter().map(|v| if mean > 0.0 { to_magnitude(v) } else { 1.0 }).collect()
        };
        let query_magnitudes = compute_magnitudes(queries, &means);
        let item_magnitudes = compute_magnitudes(items, &vec![0.0; padded_width]);
        let ratios = item_magnitudes.iter().zip(query_magnitudes).map(|(item, query)| item / query);
        let scales: Vec<f32> = ratios.map(|ratio| ratio.sqrt() as f32).collect();
        let mut mean_direction: Vec<f32> =
            means.iter().zip(&scales).map(|(&mean, scale)| mean as f32 * scale).collect();
        normalize(&mut mean_direction);
        Self { inverse_scales: scales.iter().map(|s| s.recip()).collect(), scales, mean_direction }
    }

    /// Replaces q by r, and returns α.
    #[inline]
    pub fn transform_query(&self, vector: &mut [f32]) -> f32 {
        vector.iter_mut().zip(&self.scales).for_each(|(value, scale)| *value *= scale);
        let projection = dot(vector, &self.mean_direction);
        add_scaled(-projection, &self.mean_direction, vector);
        projection
    }

    /// Replaces y by y / s, and returns u · y / s.
    #[inline]
    pub fn transform_item(&self, vector: &mut [f32]) -> f32 {
        vector.iter_mut().zip(&self.inverse_scales).for_each(|(value, scale)| *value *= scale);
        dot(vector, &self.mean_direction)
    }
}

/// For each factor k, the mean of `transform(k, vector[k])`; 0 without vectors.
fn average_by_factor(
    padded_width: usize,
    vectors: &[Vec<f32>],
    transform: impl Fn(usize, f64) -> f64,
) -> Vec<f64> {
    let (mut means, weight) = (vec![0.0; padded_width], (vectors.len() as f64).recip());
    for vector in vectors {
        for (factor, (mean, &value)) in means.iter_mut().zip(vector).enumerate() {
            *mean += weight * transform(factor, f64::from(value));
        }
    }
    means
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn basis_preserves_dot_products_and_tightens_the_bound_of_unbalanced_factors() {
        let create_vectors = |scales: [f32; 2]| -> Vec<Vec<f32>> {
            let get_value = |row: usize, k: usize| ((row * 7 + k * k * 3) % 11) as f32 - 4.0;
            (0..20)
                .map(|row| (0..16).map(|k| get_value(row, k) * scales[k / 8]).collect())
                .collect()
        };
        let (queries, items) = (create_vectors([30.0, 1.0]), create_vectors([1.0, 30.0]));
        let basis = QueryBasis::from_samples(16, &queries, &items);
        let compute_bound = |q: &[f32], y: &[f32]| (dot(q, q) * dot(y, y)).sqrt();
        for (query, item) in queries.iter().zip(items.iter().rev()) {
            let (mut residual, mut scaled_item) = (query.clone(), item.clone());
            let product =
                basis.transform_query(&mut residual) * basis.transform_item(&mut scaled_item);
            assert!((product + dot(&residual, &scaled_item) - dot(query, item)).abs() < 0.01);
            assert!(compute_bound(&residual, &scaled_item) < 0.1 * compute_bound(query, item));
        }
    }
}
