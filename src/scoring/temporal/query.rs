//! One user's sequence, prepared for computing signals.

use std::sync::Arc;

use super::horizon::Horizon;
use super::item_tables::ItemTables;
use super::profile::{Profile, ProfileEntry, VIEW_COUNT};
use super::signals::{
    DENSE, ITEM, LinearWeights, REPEAT, RepeatSignals, SIGNAL_COUNT, Signals, TRANSITION, USER,
    compute_repeat_signals, compute_user_signals,
};
use crate::events::Sequence;
use crate::kernel::{
    OuterProduct, WeightedRow, accumulate_weighted_rows, add_scaled, compute_outer_sum_roots,
    for_each_row_dots, normalize, prefetch_slice,
};
use crate::sparse::keep_largest;

/// Only this many items of a sequence contribute transitions: those with the largest weights.
const MAX_SOURCES: usize = 32;

/// A buffer that one thread reuses between queries.
pub struct Scratch {
    /// For each item, 0 or its 1-based index in some list. All zero between calls.
    slots: Vec<u32>,
}

impl Scratch {
    pub fn new(tables: &ItemTables) -> Self {
        Self { slots: vec![0; tables.item_count()] }
    }
}

pub struct Query<'a> {
    pub(super) tables: &'a ItemTables,
    pub(super) profile: Profile,
    /// For each view, the weighted sum of its items' vectors with each block scaled to length 1.
    views: Vec<f32>,
    /// For each block and each view, the length before that scaling.
    pub(super) view_norms: [[f32; VIEW_COUNT]; 2],
    /// The indices of the profile's entries that contribute transitions, ascending.
    pub(super) sources: Vec<usize>,
    /// The items of the profile's entries, and then every other target of a transition.
    related_items: Vec<u32>,
    /// For each of `related_items`.
    transition_signals: Vec<OuterProduct>,
    /// For each of the profile's entries.
    repeat_signals: Vec<RepeatSignals>,
}

impl<'a> Query<'a> {
    pub fn new(
        tables: &'a ItemTables,
        sequence: Sequence,
        horizon: Horizon,
        scratch: &mut Scratch,
    ) -> Self {
        let profile = Profile::new(sequence, horizon, tables.now, &mut scratch.slots);
        profile.entries.iter().for_each(|entry| tables.prefetch_signals(entry.item));
        let weight_sums = profile.entries.iter().map(|entry| entry.weights.iter().sum());
        let mut heaviest: Vec<(u32, f32)> = (0..).zip(weight_sums).collect();
        keep_largest(&mut heaviest, MAX_SOURCES);
        let mut sources: Vec<usize> = heaviest.iter().map(|entry| entry.0 as usize).collect();
        sources.sort_unstable();

        let get_row = |&source: &usize| get_transitions(tables, &profile.entries[source]);
        let rows: Vec<_> = sources.iter().map(get_row).collect();
        let repeat_signals = compute_repeat_signals(&profile, &tables.signals);
        let mut related_items = profile.entries.iter().map(|entry| entry.item).collect();
        let transition_signals =
            compute_outer_sum_roots(&rows, &mut related_items, &mut scratch.slots);

        // Last, because retrieval reads the same vectors next.
        let (item_vectors, width) = (tables.vectors.view(), tables.vectors.padded_width());
        let mut views = vec![0.0; VIEW_COUNT * width];
        let weighted_vectors: Vec<_> = (profile.entries.iter())
            .map(|entry| (entry.weights, item_vectors.row(entry.item as usize)))
            .collect();
        accumulate_weighted_rows(&weighted_vectors, &mut views);
        let view_norms = tables.block_ranges().map(|block| {
            std::array::from_fn(|view| normalize(&mut views[view * width..][block.clone()]))
        });
        Self {
            tables,
            profile,
            views,
            view_norms,
            sources,
            related_items,
            transition_signals,
            repeat_signals,
        }
    }

    /// For a user without events: points the factor block of every view along `user_factors`.
    pub(super) fn set_user_factors(&mut self, user_factors: &[f32]) {
        let scales = &self.tables.column_scales;
        let mut direction: Vec<f32> = user_factors.iter().zip(scales).map(|(x, s)| x / s).collect();
        normalize(&mut direction);
        for view in self.views.chunks_exact_mut(self.tables.vectors.padded_width()) {
            view[..direction.len()].copy_from_slice(&direction);
        }
    }

    /// The distinct items of the sequence, newest first.
    pub fn seen_items(&self) -> impl Iterator<Item = u32> {
        self.profile.entries.iter().map(|entry| entry.item)
    }

    /// The vector whose inner product with an item's is the weighted sum of its [`DENSE`] signals.
    pub(super) fn combine_views(&self, dense_weights: &[f32]) -> Vec<f32> {
        let mut vector = vec![0.0; self.tables.vectors.padded_width()];
        for (weights, block) in dense_weights.chunks(VIEW_COUNT).zip(self.tables.block_ranges()) {
            for (view, &weight) in self.views.chunks_exact(vector.len()).zip(weights) {
                add_scaled(weight, &view[block.clone()], &mut vector[block.clone()]);
            }
        }
        vector
    }

    /// The weighted sum of the [`TRANSITION`] and [`REPEAT`] signals of each seen item, in the
    /// profile's order, and then of every other item that has any.
    pub(super) fn compute_sparse_scores(&self, weights: &LinearWeights) -> Arc<[(u32, f32)]> {
        let mut scores: Arc<[_]> = self.related_items.iter().map(|&item| (item, 0.0)).collect();
        let entries = Arc::make_mut(&mut scores);
        let rows = self.transition_signals.iter().map(|row| row.0.as_slice());
        for_each_row_dots([&weights[TRANSITION]], rows, |index, [score]| entries[index].1 = score);
        let rows = self.repeat_signals.iter().map(|row| row.as_slice());
        for_each_row_dots([&weights[REPEAT]], rows, |index, [score]| entries[index].1 += score);
        scores
    }

    /// A row for each of `items`, complete but for the signals relative to the pool.
    pub fn compute_signals(&self, items: &[u32], scratch: &mut Scratch) -> Vec<Signals> {
        let (tables, slots) = (self.tables, &mut scratch.slots);
        items.iter().for_each(|&item| tables.prefetch_signals(item));
        let (item_vectors, width) = (tables.vectors.view(), tables.vectors.padded_width());
        let mut template = [0.0; SIGNAL_COUNT];
        template[USER].copy_from_slice(&compute_user_signals(&self.profile));
        let mut rows = vec![template; items.len()];
        (1..).zip(&self.related_items).for_each(|(slot, &item)| slots[item as usize] = slot);
        for (row, &item) in rows.iter_mut().zip(items) {
            prefetch_slice(item_vectors.row(item as usize));
            row[ITEM].copy_from_slice(&tables.signals[item as usize]);
            let index = (slots[item as usize] as usize).wrapping_sub(1);
            row[TRANSITION].copy_from_slice(
                self.transition_signals.get(index).map_or(&[0.0; 16], |row| &row.0),
            );
            row[REPEAT].copy_from_slice(self.repeat_signals.get(index).unwrap_or(&[0.0; _]));
        }
        self.related_items.iter().for_each(|&item| slots[item as usize] = 0);
        for (start, block) in DENSE.step_by(VIEW_COUNT).zip(tables.block_ranges()) {
            let views = std::array::from_fn(|view| &self.views[view * width..][block.clone()]);
            let vectors = items.iter().map(|&item| &item_vectors.row(item as usize)[block.clone()]);
            for_each_row_dots::<VIEW_COUNT>(views, vectors, |index, cosines| {
                rows[index][start..start + VIEW_COUNT].copy_from_slice(&cosines);
            });
        }
        rows
    }
}

/// The entry's row of the transition table, with the entry's view weights.
pub(super) fn get_transitions<'a>(tables: &'a ItemTables, entry: &ProfileEntry) -> WeightedRow<'a> {
    let (targets, channels) = tables.transitions.get_row(entry.item);
    WeightedRow { weights: entry.weights, targets, channels }
}
