//! The weights w_ji of the item-item term: those of the fit, and those of items added since.

use std::sync::{Arc, OnceLock};

use super::term::HistoryUpdate;
use crate::error::Result;
use crate::overlay::Overlay;
use crate::runtime::{Job, sample_evenly};
use crate::solver::item_item::ItemItemSettings;
use crate::solver::target_regression::{GetHistory, SourceWeight, regress_target};
use crate::sparse::{Csr, DuplicatePolicy, Ratings, Side, SparseRow, SparseVector};

pub(super) const MAX_WEIGHT: f32 = 1e20;
/// A fitted row at least this long may have been truncated to its largest weights.
const MIN_TRUNCATED_ROW_LENGTH: usize = ItemItemSettings::SUPPLEMENTARY.max_weights_per_source;
const CALIBRATION_TARGET_COUNT: usize = 48;
const WEIGHT_EXPONENTS: [f32; 2] =
    [ItemItemSettings::DOMINANT.weight_exponent, ItemItemSettings::SUPPLEMENTARY.weight_exponent];
const POPULARITY_EXPONENT: f32 = -0.15;

/// Both orientations, each overlaid with the rows that changed. Cloning takes constant time.
#[derive(Clone)]
pub(super) struct ItemWeights {
    base: Arc<BaseWeights>,
    changed_by_source: Overlay<SparseVector>,
    changed_by_target: Overlay<SparseVector>,
    /// The weights to these first items never change.
    pub fitted_item_count: usize,
}

struct BaseWeights {
    by_source: Csr,
    by_target: Csr,
    calibration: OnceLock<Calibration>,
}

/// Maps a regression weight b of a target with n users to scale × b^exponent × n^−0.15.
#[derive(Clone, Copy)]
struct Calibration {
    scale: f32,
    exponent: f32,
}

impl Calibration {
    fn transform_weight(self, weight: f32, user_count: usize) -> f32 {
        let popularity_factor = (user_count as f32).powf(POPULARITY_EXPONENT);
        (self.scale * weight.powf(self.exponent) * popularity_factor).min(MAX_WEIGHT)
    }
}

impl ItemWeights {
    pub fn new(job: &Job, by_source: Csr) -> Result<Self> {
        let (by_target, fitted_item_count) = (by_source.transpose(job)?, by_source.row_count());
        Ok(Self {
            base: Arc::new(BaseWeights { by_source, by_target, calibration: OnceLock::new() }),
            changed_by_source: Overlay::default(),
            changed_by_target: Overlay::default(),
            fitted_item_count,
        })
    }

    /// Multiplies every weight by `scale`. The weights must not have been cloned or updated.
    pub fn scale_values(&mut self, scale: f32) {
        let base = Arc::get_mut(&mut self.base).expect("the weights have no clone");
        for matrix in [&mut base.by_source, &mut base.by_target] {
            matrix.values_mut().iter_mut().for_each(|weight| *weight *= scale);
        }
    }

    /// w_ji for each target i.
    #[inline(always)]
    pub fn get_targets(&self, source: u32) -> SparseRow<'_> {
        get_row(&self.changed_by_source, &self.base.by_source, source)
    }

    /// w_ji for each source j.
    #[inline]
    pub fn get_sources(&self, target: u32) -> SparseRow<'_> {
        get_row(&self.changed_by_target, &self.base.by_target, target)
    }

    /// The number of leading items, out of `item_count`, that are fitted or have any weight.
    pub fn count_linked_items(&self, item_count: usize) -> usize {
        let is_linked = |&item: &usize| {
            !(self.get_sources(item as u32).is_empty() && self.get_targets(item as u32).is_empty())
        };
        let last_item = (self.fitted_item_count..item_count).rfind(is_linked);
        last_item.map_or(self.fitted_item_count, |item| item + 1)
    }

    /// Solves for the weights to each new item whose user count has passed a power of 2^(1/8). An
    /// item is therefore solved a logarithmic number of times.
    pub fn update_new_targets(&mut self, job: &Job, update: &HistoryUpdate) -> Result<()> {
        let (histories, previous_histories) = (update.histories, update.previous_histories);
        let get_level = |user_count: usize| (8.0 * (user_count.max(1) as f64).log2()) as u32;
        let is_due = |&item: &u32| {
            let counts = [previous_histories, histories].map(|h| h.get(Side::Item, item).len());
            item as usize >= self.fitted_item_count && get_level(counts[0]) < get_level(counts[1])
        };
        let targets: Vec<_> = update.changed_indices.item.iter().copied().filter(is_due).collect();
        if targets.is_empty() {
            return Ok(());
        }
        let calibration = self.get_calibration(job, previous_histories.fitted_ratings())?;
        let get_history: GetHistory = &|side, index| histories.get(side, index);
        let columns = job.map(&targets, |&target| {
            let user_count = get_history(Side::Item, target).len();
            let entries = regress_target(get_history, target, histories.shape().item).into_iter();
            let entries =
                entries.map(|e| (e.source, calibration.transform_weight(e.weight, user_count)));
            let entries = entries.filter(|&(source, weight)| weight > self.get_cutoff(source));
            SparseVector::from_entries(entries.collect(), DuplicatePolicy::Latest)
        })?;
        self.replace_targets(targets, columns);
        Ok(())
    }

    /// The weight that an entry of the row of `source` must exceed to have been retained by the fit.
    fn get_cutoff(&self, source: u32) -> f32 {
        let row = self.get_targets(source);
        let count = row.columns().partition_point(|&item| (item as usize) < self.fitted_item_count);
        let min_weight = row.values()[..count].iter().copied().reduce(f32::min);
        min_weight.filter(|_| count >= MIN_TRUNCATED_ROW_LENGTH).unwrap_or(0.0)
    }

    /// `targets` ascend, and `columns` has the new sources of each.
    fn replace_targets(&mut self, targets: Vec<u32>, columns: Vec<SparseVector>) {
        let mut changes = Vec::new();
        for (&target, column) in targets.iter().zip(&columns) {
            let old_sources = self.get_sources(target).columns().iter();
            changes.extend(old_sources.map(|&source| (source, target, 0.0)));
            changes.extend(column.as_row().iter().map(|(source, weight)| (source, target, weight)));
        }
        changes.sort_by_key(|&(source, ..)| source);
        for row_changes in changes.chunk_by(|a, b| a.0 == b.0) {
            let source = row_changes[0].0;
            let retained = self.get_targets(source).iter();
            let retained = retained.filter(|(target, _)| targets.binary_search(target).is_err());
            let added = row_changes.iter().filter(|change| change.2 > 0.0);
            let entries =
                retained.chain(added.map(|&(_, target, weight)| (target, weight))).collect();
            let row = SparseVector::from_entries(entries, DuplicatePolicy::Latest);
            self.changed_by_source.insert_row(source, row);
        }
        for (target, column) in targets.into_iter().zip(columns) {
            self.changed_by_target.insert_row(target, column);
        }
    }

    /// Regresses a sample of the fitted items again, and finds the map to their stored weights. It
    /// therefore holds for a file of any version, and absorbs the bias of the sampled regression.
    fn get_calibration(&self, job: &Job, ratings: &Ratings) -> Result<Calibration> {
        if let Some(&calibration) = self.base.calibration.get() {
            return Ok(calibration);
        }
        let targets = 0..self.fitted_item_count.min(ratings.item.row_count()) as u32;
        let targets: Vec<_> = targets.filter(|&item| !self.get_sources(item).is_empty()).collect();
        let sample = sample_evenly(targets.iter(), CALIBRATION_TARGET_COUNT);
        let get_history: GetHistory = &|side, index| ratings[side].row(index as usize);
        let regressions = job.map(sample, |&target| {
            (target, regress_target(get_history, target, ratings.item.row_count()))
        })?;

        // The scale preserves Σ G_ij w_ji, the total score that a target gets from its own users.
        let fit_scale = |exponent| {
            let unscaled = Calibration { scale: 1.0, exponent };
            let (mut pairs, mut stored_sum, mut predicted_sum) = (Vec::new(), 0.0, 0.0);
            for (target, entries) in &regressions {
                let stored_row = self.get_sources(*target);
                for &SourceWeight { source, cooccurrence, weight } in entries {
                    let Ok(position) = stored_row.columns().binary_search(&source) else {
                        continue;
                    };
                    let user_count = get_history(Side::Item, *target).len();
                    let stored = f64::from(stored_row.values()[position]);
                    let predicted = f64::from(unscaled.transform_weight(weight, user_count));
                    stored_sum += f64::from(cooccurrence) * stored;
                    predicted_sum += f64::from(cooccurrence) * predicted;
                    pairs.push((stored, predicted));
                }
            }
            let scale = if predicted_sum > 0.0 { stored_sum / predicted_sum } else { 0.0 };
            let error: f64 = pairs.iter().map(|(y, x)| (y - scale * x).abs()).sum();
            (Calibration { scale: (scale as f32).min(MAX_WEIGHT), exponent }, error)
        };
        let [first, second] = WEIGHT_EXPONENTS.map(fit_scale);
        let (calibration, _) = if first.1 < second.1 { first } else { second };
        Ok(*self.base.calibration.get_or_init(|| calibration))
    }
}

#[inline(always)]
fn get_row<'a>(changed: &'a Overlay<SparseVector>, base: &'a Csr, index: u32) -> SparseRow<'a> {
    match changed.get(index) {
        Some(row) => row.as_row(),
        None if (index as usize) < base.row_count() => base.row(index as usize),
        None => SparseRow::default(),
    }
}
