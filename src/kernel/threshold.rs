//! A running lower bound on the n-th largest value of a stream.

use fearless_simd::{f32x16, prelude::*};

/// Up to this `n`, the largest values are kept sorted and the bound is always exact.
const MAX_SORTED_COUNT: usize = 64;

pub struct TopNThreshold {
    n: usize,
    value: f32,
    /// If `n <= MAX_SORTED_COUNT`: the largest values so far, in descending order.
    sorted_values: [[f32; 16]; MAX_SORTED_COUNT / 16],
    /// Otherwise: unsorted values, reduced to the largest `n` whenever there are `2 * n`.
    buffer: Vec<f32>,
}

impl TopNThreshold {
    pub fn new(n: usize) -> Self {
        assert!(n > 0);
        let sorted_values = [[f32::NEG_INFINITY; 16]; MAX_SORTED_COUNT / 16];
        Self { n, value: f32::NEG_INFINITY, sorted_values, buffer: Vec::new() }
    }

    /// The bound, which is −∞ until at least `n` values have been pushed.
    #[inline(always)]
    pub fn value(&self) -> f32 {
        self.value
    }

    #[inline(always)]
    pub(super) fn push<S: Simd>(&mut self, simd: S, new_value: f32) {
        if self.n <= MAX_SORTED_COUNT {
            // Branchless insertion: each element becomes the median of itself, its predecessor and
            // `new_value`.
            let mut previous = f32x16::splat(simd, f32::INFINITY);
            for chunk in &mut self.sorted_values[..self.n.div_ceil(16)] {
                let current = f32x16::load_array(simd, *chunk);
                *chunk = previous.slide::<15>(current).min(new_value).max(current).to_array();
                previous = current;
            }
            self.value = self.sorted_values.as_flattened()[self.n - 1];
        } else {
            self.buffer.push(new_value);
            if self.buffer.len() == 2 * self.n {
                self.tighten_bound();
            }
        }
    }

    /// Raises the bound to exactly the n-th largest value.
    pub fn tighten_bound(&mut self) {
        if self.buffer.len() >= self.n {
            self.value = *self.buffer.select_nth_unstable_by(self.n - 1, |a, b| b.total_cmp(a)).1;
            self.buffer.truncate(self.n);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::level::get_dispatch_level;

    #[test]
    fn threshold_equals_nth_largest_for_small_and_large_n() {
        for n in [1, 17, MAX_SORTED_COUNT, MAX_SORTED_COUNT + 1, 150] {
            let mut threshold = TopNThreshold::new(n);
            for value in (0..200).map(|index| (index * 77 % 200) as f32 - 100.0) {
                fearless_simd::dispatch!(get_dispatch_level(), simd => threshold.push(simd, value));
            }
            threshold.tighten_bound();
            assert_eq!(threshold.value(), 100.0 - n as f32);
        }
    }
}
