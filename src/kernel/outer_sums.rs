//! Sums of 4 × 4 outer products, grouped by target: sum_i = Σ_rows weights ⊗ channels_i.

use std::cell::Cell;

use fearless_simd::{dispatch, f32x4, f32x16, prelude::*};

use super::level::get_dispatch_level;
use super::lookup::for_each_with_lookup;
use super::prefetch::{prefetch_line, prefetch_slice};

/// Indexed by weight and then by channel.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct OuterProduct(pub [f32; 16]);

/// A sparse row with four channels in each entry, and its four weights. Its targets are distinct.
#[derive(Clone, Copy)]
pub struct WeightedRow<'a> {
    pub weights: [f32; 4],
    pub targets: &'a [u32],
    pub channels: &'a [[f32; 4]],
}

/// Appends the other targets of `rows` to the distinct `targets`, and returns the element-wise
/// square root of each target's sum. `slots` has a zero for each target, and is left so.
pub fn compute_outer_sum_roots(
    rows: &[WeightedRow],
    targets: &mut Vec<u32>,
    slots: &mut [u32],
) -> Vec<OuterProduct> {
    (1..).zip(&*targets).for_each(|(slot, &target)| slots[target as usize] = slot);
    let roots = dispatch!(get_dispatch_level(), simd => {
        let mut sums = sum_outer_products(simd, rows, targets, slots);
        for sum in &mut sums {
            f32x16::load_array_ref(simd, &sum.0).sqrt().store_array(&mut sum.0);
        }
        sums
    });
    targets.iter().for_each(|&target| slots[target as usize] = 0);
    roots
}

/// `slots` maps each of `targets` to its position plus 1, before and after the call.
#[inline(always)]
fn sum_outer_products<S: Simd>(
    simd: S,
    rows: &[WeightedRow],
    targets: &mut Vec<u32>,
    slots: &mut [u32],
) -> Vec<OuterProduct> {
    let (mut count, slots) = (targets.len(), Cell::from_mut(slots).as_slice_of_cells());
    let max_count = count + rows.iter().map(|row| row.targets.len()).sum::<usize>();
    targets.resize(max_count, 0);
    let mut sums = Vec::with_capacity(max_count);
    rows.iter().take(1).for_each(|row| prefetch_slice(row.channels));
    for (index, row) in rows.iter().enumerate() {
        let next_row = rows.get(index + 1).unwrap_or(row);
        prefetch_slice(next_row.targets);
        let mut next_channels = next_row.channels.as_ptr();
        let length = sums.len().max(count + row.targets.len());
        sums.resize(length, OuterProduct::default());
        let (sums, targets) = (&mut sums[..length], &mut targets[..length]);
        let weights = f32x16::from_fn(simd, |lane| row.weights[lane / 4]);
        for_each_with_lookup(
            row.targets,
            row.channels,
            #[inline(always)]
            |target| {
                // Branch-free, because whether a target is new is unpredictable.
                let slot = slots[target as usize].get();
                count += usize::from(slot == 0);
                std::hint::select_unpredictable(slot == 0, count as u32, slot)
            },
            #[inline(always)]
            |target, channels, slot| {
                // Entry by entry, so that the cache misses overlap with the arithmetic.
                prefetch_line(next_channels);
                next_channels = next_channels.wrapping_add(1);
                slots[target as usize].set(slot);
                targets[slot as usize - 1] = target;
                let sum = &mut sums[slot as usize - 1].0;
                let channels = f32x16::block_splat(f32x4::load_array_ref(simd, channels));
                channels.mul_add(weights, f32x16::load_array_ref(simd, sum)).store_array(sum);
            },
        );
    }
    targets.truncate(count);
    sums.resize(count, OuterProduct::default());
    sums
}
