//! What a refit takes from the previous model, and how far the data has moved since that was fitted.

use serde::Deserialize;
use serde_json::json;

use super::data::{FitResult, TrainingData};
use crate::error::{Result, ensure};
use crate::history::HistoryStore;
use crate::ids::UNKNOWN_INDEX;
use crate::model::Model;
use crate::runtime::{Job, chunk_ranges};
use crate::scoring::ScoreTerm;
use crate::solver::{DataChange, WarmStart};
use crate::sparse::{DuplicatePolicy, Side, Sides};

/// Searched settings count as validated until the changes since their search add up to this.
const MAX_UNVALIDATED_CHANGE: f32 = 0.1;

/// What the caller knows about the previous model beyond its rows.
#[derive(Clone, Copy, Deserialize)]
pub struct RefitSettings {
    /// The number of refits since the last fresh fit, including this one.
    pub generation: u32,
    /// The change that updates and erasures have made to the model's histories since its fit.
    pub update_change: f32,
    /// The sum of the changes between the last search and the previous fit. `None` if the previous
    /// settings do not come from a search under the current keywords.
    pub unvalidated_change: Option<f32>,
    /// Whether a search may raise the factor count.
    pub can_grow: bool,
    pub link_weight: f32,
}

#[derive(Clone, Copy)]
pub struct PreviousModel<'a> {
    pub model: &'a Model,
    /// For each current row, its index in `model` or [`UNKNOWN_INDEX`].
    pub indices: Sides<&'a [u32]>,
    pub settings: RefitSettings,
}

#[derive(Clone, Copy)]
pub struct Refit<'a> {
    pub(super) previous: PreviousModel<'a>,
    pub(super) change: &'a DataChange,
}

/// Runs `fit`, as a refit if there is a `previous` model, and reports that in the chosen settings.
pub fn run_refit(
    job: &Job,
    data: TrainingData,
    previous: Option<PreviousModel>,
    fit: impl FnOnce(Option<Refit>) -> Result<FitResult>,
) -> Result<FitResult> {
    let Some(previous) = previous else { return fit(None) };
    let refit = Refit { previous, change: &measure_change(job, data.histories, previous)? };
    let mut result = fit(Some(refit))?;
    result.chosen_settings["factors"] = result.model.factors().factor_count().into();
    result.chosen_settings["refit"] = json!({
        "generation": previous.settings.generation,
        "change": refit.change.overall,
        "unvalidated_change": refit.get_unvalidated_change().unwrap_or(0.0),
    });
    Ok(result)
}

impl<'a> Refit<'a> {
    /// The sum of the changes since the last search, or `None` if this refit must search again.
    fn get_unvalidated_change(&self) -> Option<f32> {
        let total = self.previous.settings.unvalidated_change? + self.change.overall;
        (total < MAX_UNVALIDATED_CHANGE).then_some(total)
    }

    pub fn is_search_due(&self) -> bool {
        self.get_unvalidated_change().is_none()
    }

    pub fn can_grow(&self) -> bool {
        self.previous.settings.can_grow && self.is_search_due()
    }

    pub fn build_warm_start(&self) -> Result<WarmStart<'a>> {
        let rows = Sides::try_from_fn(|side| {
            self.previous.model.factors().copy_rows(side, self.previous.indices[side])
        })?;
        Ok(WarmStart { rows, change: self.change })
    }
}

/// Compares the `current` histories with those of `model`. Where either lacks the entries, as on a
/// cluster, only the lengths of the histories are compared.
fn measure_change(job: &Job, current: &HistoryStore, model: PreviousModel) -> Result<DataChange> {
    const ROWS_PER_TASK: usize = 512;
    let (previous, previous_indices) = (model.model.histories(), model.indices);
    let has_entries = current.is_complete() && previous.is_complete();
    for side in Side::BOTH {
        let (index_count, row_count) = (previous_indices[side].len(), current.shape()[side]);
        ensure!(index_count == row_count, "got {index_count} indices for {row_count} {side}s");
    }
    // An implicit model's histories may hold dislikes, which are no part of its fit.
    let is_implicit = has_entries && current.duplicate_policy() == DuplicatePolicy::Sum;
    let count_entries = |histories: &HistoryStore, side: Side, index: u32| match is_implicit {
        true => histories.get(side, index).values().iter().filter(|&&value| value > 0.0).count(),
        false => histories.get_length(side, index),
    };
    // The number of a row's entries that both have, with the same value.
    let count_kept_entries = |side: Side, row: usize| {
        let (index, previous_index) = (row as u32, previous_indices[side][row]);
        if previous_index == UNKNOWN_INDEX || !has_entries {
            return current.get_length(side, index).min(previous.get_length(side, previous_index));
        }
        let old_entries = previous.get(side, previous_index);
        let (old_columns, mut next) = (old_entries.columns(), 0);
        let is_kept = |&(column, value): &(u32, f32)| {
            let column = previous_indices[side.other()][column as usize];
            // Both rows are in the order of the ids, except for the ids that updates appended.
            let old_position = match old_columns.get(next) == Some(&column) {
                true => Some(next),
                false => old_columns.binary_search(&column).ok(),
            };
            next = old_position.map_or(next, |position| position + 1);
            old_position.is_some_and(|position| old_entries.values()[position] == value)
        };
        current.get(side, index).iter().filter(is_kept).count()
    };
    let kept_counts = Sides::try_from_fn(|side| {
        let tasks = chunk_ranges(current.shape()[side], ROWS_PER_TASK);
        let count_rows = |rows: std::ops::Range<usize>| {
            rows.map(|row| count_kept_entries(side, row)).collect::<Vec<_>>()
        };
        job.map(tasks, count_rows).map(|parts| parts.concat())
    })?;
    let by_row = Sides::from_fn(|side| {
        let rows = (0..).zip(&kept_counts[side]).zip(previous_indices[side]);
        rows.map(|((index, &kept_count), &previous_index)| {
            compute_changed_share(
                kept_count,
                [
                    count_entries(current, side, index),
                    count_entries(previous, side, previous_index),
                ],
            )
        })
        .collect()
    });
    let entry_counts = [current, previous].map(|histories| {
        (0..histories.shape().user as u32)
            .map(|user| count_entries(histories, Side::User, user))
            .sum()
    });
    let [by_user, by_item] = Side::BOTH.map(|side| kept_counts[side].iter().sum::<usize>());
    let overall =
        compute_changed_share(by_user.min(by_item), entry_counts) + model.settings.update_change;
    Ok(DataChange { overall: overall.clamp(0.0, 1.0), by_row })
}

/// The share of the longer of two histories that is not among the `kept_count` entries of both.
fn compute_changed_share(kept_count: usize, lengths: [usize; 2]) -> f32 {
    (1.0 - kept_count as f64 / lengths[0].max(lengths[1]).max(1) as f64) as f32
}
