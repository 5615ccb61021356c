//! Collects one query's candidates during the tile scan, and ranks them exactly.

use super::index::MipsIndex;
use super::lists::keep_best_entries;
use super::query::{QueryBatch, SparseScores};
use crate::kernel::{CandidateCollector, TILE_ITEMS, TopNThreshold};

pub(super) struct TopNCollector<'a> {
    index: &'a MipsIndex,
    queries: &'a dyn QueryBatch,
    query_vector: &'a [f32],
    n: usize,
    allowed_masks: &'a [u64],
    biases: QueryBiases,
    threshold: TopNThreshold,
    /// Slots that may be among the best `n`, each with an upper bound of its score. After
    /// `rank_candidates`, items with their exact scores.
    candidates: Vec<(u32, f32)>,
    /// The n-th best item and its exact score, once near ties have forced an exact ranking.
    nth_best: Option<(u32, f32)>,
}

/// Copy-on-write copies of the index's tile biases, with one query's sparse scores added.
#[derive(Default)]
struct QueryBiases {
    copies: Vec<[f32; TILE_ITEMS]>,
    /// For each tile, 1 + its position in `copies`, or 0. Empty without sparse scores.
    copy_numbers: Vec<u32>,
}

impl QueryBiases {
    fn new(index: &MipsIndex, scores: &SparseScores) -> Self {
        let shared_biases = index.tile_biases();
        let tile_count = shared_biases.len();
        if scores.entry_count() == 0 {
            return Self::default();
        }
        if scores.entry_count() > 2 * tile_count {
            // Most tiles are touched. With all of them copied in order, a slot is its own offset.
            let mut copies = shared_biases.to_vec();
            let (biases, slots) = (copies.as_flattened_mut(), index.item_slots.as_slice());
            scores.for_each_with_lookup(
                |item| slots[item as usize],
                |_, slot, score| biases[slot as usize] += score,
            );
            return Self { copies, copy_numbers: (1..=tile_count as u32).collect() };
        }
        let (mut copies, mut copy_numbers) = (Vec::new(), vec![0; tile_count]);
        scores.for_each(|item, score| {
            let (tile, lane) = index.locate_item(item);
            if copy_numbers[tile] == 0 {
                copies.push(shared_biases[tile]);
                copy_numbers[tile] = copies.len() as u32;
            }
            copies[copy_numbers[tile] as usize - 1][lane] += score;
        });
        Self { copies, copy_numbers }
    }
}

const fn get_candidate_capacity(n: usize) -> usize {
    4 * n + 256
}

impl<'a> TopNCollector<'a> {
    pub fn new(
        index: &'a MipsIndex,
        queries: &'a dyn QueryBatch,
        query_vector: &'a [f32],
        sparse_scores: &SparseScores,
        n: usize,
        allowed_masks: &'a [u64],
    ) -> Self {
        Self {
            index,
            queries,
            query_vector,
            n,
            allowed_masks,
            biases: QueryBiases::new(index, sparse_scores),
            threshold: TopNThreshold::new(n),
            candidates: Vec::with_capacity(get_candidate_capacity(n)),
            nth_best: None,
        }
    }

    /// Drops the candidates whose upper bound is below the threshold.
    fn prune_candidates(&mut self) {
        self.threshold.tighten_bound();
        let (threshold, mut retained_count) = (self.threshold.value(), 0);
        for position in 0..self.candidates.len() {
            // `retain` would branch unpredictably.
            self.candidates[retained_count] = self.candidates[position];
            retained_count += usize::from(self.candidates[position].1 >= threshold);
        }
        self.candidates.truncate(retained_count);
    }

    /// Replaces the candidates by the best `n` items and their exact scores, in rank order. Ties
    /// go to the lower item index.
    fn rank_candidates(&mut self) {
        for position in 0..self.candidates.len() {
            let slot = self.candidates[position].0 as usize;
            let (item, scale) = self.index.slot_items[slot];
            let bias = self.get_tile_biases(slot / TILE_ITEMS)[slot % TILE_ITEMS];
            let dot_product = self.queries.compute_dot_product(self.query_vector, item);
            // Adding zero turns −0 into +0, so that the two tie.
            self.candidates[position] = (item, scale * dot_product + bias + 0.0);
        }
        keep_best_entries(&mut self.candidates, self.n);
    }

    #[cold]
    fn shrink_candidates(&mut self) {
        self.prune_candidates();
        // Bounds cannot separate near ties; only exact scores can.
        if 2 * self.candidates.len() > get_candidate_capacity(self.n) {
            self.rank_candidates();
            self.nth_best = self.candidates.last().copied();
            for (item_or_slot, _) in &mut self.candidates {
                *item_or_slot = self.index.item_slots[*item_or_slot as usize];
            }
        }
    }

    /// Items and scores, best first.
    pub fn into_ranking(mut self) -> Vec<(u32, f32)> {
        self.prune_candidates();
        self.rank_candidates();
        self.candidates
    }
}

impl CandidateCollector for TopNCollector<'_> {
    #[inline(always)]
    fn running_threshold_mut(&mut self) -> &mut TopNThreshold {
        &mut self.threshold
    }

    #[inline(always)]
    fn get_tile_threshold(&self, tile: usize) -> f32 {
        let Some((item, score)) = self.nth_best else { return self.threshold.value() };
        // Thousands of zero vectors can tie, and an item with a higher index loses a tie.
        let loses_ties = self.index.tile_min_items[tile] > item;
        self.threshold.value().max(if loses_ties { score.next_up() } else { score })
    }

    #[inline(always)]
    fn get_allowed_mask(&self, tile: usize) -> u64 {
        self.allowed_masks[tile]
    }

    #[inline(always)]
    fn get_tile_biases(&self, tile: usize) -> &[f32; TILE_ITEMS] {
        let shared_biases = &self.index.tile_biases()[tile];
        let Some(&number) = self.biases.copy_numbers.get(tile) else { return shared_biases };
        self.biases.copies.get((number as usize).wrapping_sub(1)).unwrap_or(shared_biases)
    }

    #[inline(always)]
    fn push_candidate(&mut self, slot: usize, upper_bound: f32) {
        self.candidates.push((slot as u32, upper_bound));
        if self.candidates.len() == get_candidate_capacity(self.n) {
            self.shrink_candidates();
        }
    }
}
