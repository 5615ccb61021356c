//! The score term of the buy-again baseline.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::recency::compute_half_life;
use crate::archive::Archive;
use crate::error::{Error, Result};
use crate::events::Event;
use crate::history::{Erasure, HistoryStore, Selection};
use crate::rank::SparseScores;
use crate::runtime::Job;
use crate::scoring::{HistoryUpdate, ScoreTerm, StoredTerm};
use crate::sparse::{Csr, SparseRow};

/// Scores the items of a user's history 1, 2, 3... in ascending order of their decayed event count.
pub(super) struct RepeatTerm(Csr);

impl RepeatTerm {
    pub fn new(job: &Job, histories: &HistoryStore) -> Result<Self> {
        let (shape, half_life) = (histories.shape(), compute_half_life(histories));
        let compute_row =
            |user| rank_own_items(histories.events().get_sequence(user as u32), half_life);
        Csr::from_fn(job, shape.user, shape.item, compute_row).map(Self)
    }

    fn get_row(&self, user: u32) -> SparseRow<'_> {
        let is_known = (user as usize) < self.0.row_count();
        if is_known { self.0.row(user as usize) } else { SparseRow::default() }
    }
}

/// Of two items with equal decayed counts, the one with the later event scores higher.
fn rank_own_items(sequence: &[Event], half_life: f64) -> Vec<(u32, f32)> {
    let last_time = sequence.last().map_or(0.0, |event| event.time);
    let mut totals = BTreeMap::<u32, (f64, usize)>::new();
    for (position, event) in sequence.iter().enumerate() {
        let (count, last_position) = totals.entry(event.item).or_default();
        *count += ((event.time - last_time) / half_life).exp2();
        *last_position = position;
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by(|(_, a), (_, b)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    totals.iter().enumerate().map(|(rank, &(item, _))| (item, rank as f32 + 1.0)).collect()
}

impl ScoreTerm for RepeatTerm {
    fn has_sparse_scores(&self) -> bool {
        true
    }

    fn add_sparse_scores<'a>(
        &'a self,
        _histories: &HistoryStore,
        user: u32,
        weight: f32,
        scores: &mut SparseScores<'a>,
    ) {
        scores.add_rows(std::iter::once((weight, self.get_row(user))));
    }

    fn score_pair(&self, _histories: &HistoryStore, user: u32, item: u32) -> f32 {
        let row = self.get_row(user);
        row.columns().binary_search(&item).map_or(0.0, |position| row.values()[position])
    }
}

impl StoredTerm for RepeatTerm {
    fn kind(&self) -> &'static str {
        "buy_again"
    }

    fn apply_update(&self, _: &Job, _: &HistoryUpdate) -> Result<Arc<dyn StoredTerm>> {
        Err(create_read_only_error())
    }

    fn select_rows(
        &self,
        _: &Job,
        _: &Selection,
        _: &HistoryStore,
        _: Option<&Erasure>,
    ) -> Result<Arc<dyn StoredTerm>> {
        Err(create_read_only_error())
    }

    fn to_archive(&self, _: &HistoryStore) -> Result<Archive<'static>> {
        Err(create_read_only_error())
    }
}

fn create_read_only_error() -> Error {
    Error::Invalid("a baseline cannot be changed or saved".into())
}
