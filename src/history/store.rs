//! The histories of a model: those of the fit, overlaid with those that updates changed.

use std::sync::Arc;

use super::selection::Selection;
use super::training_counts::TrainingCounts;
use crate::archive::Archive;
use crate::error::{Result, ensure};
use crate::events::{Event, EventStore};
use crate::memory;
use crate::overlay::Overlay;
use crate::runtime::Job;
use crate::sparse::{
    Csr, CsrBuilder, DuplicatePolicy, Ratings, Side, Sides, SparseRow, SparseVector, Triples,
};

/// A user's history has one merged value for each of their items, and an item's one for each of
/// its users. Cloning takes constant time.
#[derive(Clone)]
pub struct HistoryStore {
    shape: Sides<usize>,
    duplicate_policy: DuplicatePolicy,
    fitted: Arc<Ratings>,
    changed: Sides<Overlay<SparseVector>>,
    /// The total length of the histories in `changed.user`.
    changed_entry_count: usize,
    events: EventStore,
    /// Present while any history is incomplete, as after a fit on a cluster.
    training_counts: Option<Arc<TrainingCounts>>,
}

impl HistoryStore {
    pub fn new(ratings: Ratings, duplicate_policy: DuplicatePolicy) -> Self {
        Self {
            shape: Sides::from_fn(|side| ratings[side].row_count()),
            duplicate_policy,
            fitted: Arc::new(ratings),
            changed: Sides::default(),
            changed_entry_count: 0,
            events: EventStore::default(),
            training_counts: None,
        }
    }

    /// Under [`DuplicatePolicy::Latest`] and [`DuplicatePolicy::Signed`], the rows of one pair must
    /// be in chronological order.
    pub fn from_rows(
        job: &Job,
        rows: Triples,
        times: Option<&[f64]>,
        shape: Sides<usize>,
        policy: DuplicatePolicy,
    ) -> Result<Self> {
        let mut store = Self::new(rows.to_ratings(job, shape, policy)?, policy);
        if let Some(times) = times {
            store.events = EventStore::new(job, rows, times, &store.fitted.user, policy)?;
        }
        Ok(store)
    }

    /// A store whose histories are all empty.
    pub fn from_training_counts(
        job: &Job,
        training_counts: TrainingCounts,
        policy: DuplicatePolicy,
    ) -> Result<Self> {
        let shape = Sides::from_fn(|side| training_counts.counts[side].len());
        Self::from_rows(job, Triples::new(&[], &[], &[])?, None, shape, policy)?
            .with_training_counts(Some(training_counts))
    }

    fn with_training_counts(self, training_counts: Option<TrainingCounts>) -> Result<Self> {
        training_counts.iter().try_for_each(|counts| counts.validate_shape(self.shape))?;
        Ok(Self { training_counts: training_counts.map(Arc::new), ..self })
    }

    /// The store with the training counts of `other`, which has the same pairs.
    pub fn with_counts_of(self, other: &Self) -> Self {
        Self { training_counts: other.training_counts.clone(), ..self }
    }

    /// The number of users and of items.
    pub fn shape(&self) -> Sides<usize> {
        self.shape
    }

    /// The histories at construction or at the last compaction, without later updates.
    pub fn fitted_ratings(&self) -> &Arc<Ratings> {
        &self.fitted
    }

    pub fn duplicate_policy(&self) -> DuplicatePolicy {
        self.duplicate_policy
    }

    pub fn events(&self) -> &EventStore {
        &self.events
    }

    /// Each user's events, oldest first.
    pub fn iter_sequences(&self) -> impl Iterator<Item = &[Event]> + Clone {
        (0..self.shape.user as u32).map(|user| self.events.get_sequence(user))
    }

    pub fn events_mut(&mut self) -> &mut EventStore {
        &mut self.events
    }

    /// Empty for an index past the end.
    #[inline]
    pub fn get(&self, side: Side, index: u32) -> SparseRow<'_> {
        match self.changed[side].get(index) {
            Some(history) => history.as_row(),
            None if (index as usize) < self.fitted[side].row_count() => {
                self.fitted[side].row(index as usize)
            }
            None => SparseRow::default(),
        }
    }

    pub fn contains_pair(&self, user: u32, item: u32) -> bool {
        self.get(Side::User, user).columns().binary_search(&item).is_ok()
    }

    /// The length of the complete history, whether or not the store holds it. That of an item is its
    /// popularity, and so excludes dislikes.
    pub fn get_length(&self, side: Side, index: u32) -> usize {
        let history = self.get(side, index);
        let stored_length = match side == Side::Item && self.allows_dislikes() {
            true => history.values().iter().filter(|&&value| value > 0.0).count(),
            false => history.len(),
        };
        let count = self.training_counts.as_ref().map_or(0, |counts| counts.get_count(side, index));
        stored_length.max(count as usize)
    }

    /// The mean value in the item's complete history, or 0 if that is empty.
    pub fn get_item_mean(&self, item: u32) -> f64 {
        let means = self.training_counts.as_ref().map_or(&[][..], |stats| &stats.item_means);
        let training_mean = means.get(item as usize).copied();
        let compute_mean = || self.duplicate_policy.compute_mean(self.get(Side::Item, item));
        training_mean.or_else(compute_mean).unwrap_or(0.0)
    }

    pub fn is_complete(&self) -> bool {
        self.training_counts.is_none()
    }

    /// The first of `indices` whose history is shorter than it was in the fit.
    pub fn find_incomplete_row(&self, side: Side, indices: &[u32]) -> Option<u32> {
        self.training_counts.as_ref()?;
        let is_incomplete =
            |&index: &u32| self.get(side, index).len() < self.get_length(side, index);
        indices.iter().copied().find(is_incomplete)
    }

    /// The first user whose history is long enough, but lacks an item that it had in the fit.
    pub fn find_mismatched_user(&self) -> Option<u32> {
        let counts = self.training_counts.as_ref()?;
        (0..self.shape.user as u32)
            .find(|&user| counts.is_mismatched_history(user, self.get(Side::User, user).columns()))
    }

    pub fn ensure_complete_rows(&self, side: Side, indices: &[u32]) -> Result<()> {
        ensure!(
            self.find_incomplete_row(side, indices).is_none(),
            "this call needs {side} histories, which a model fitted on a cluster does not hold"
        );
        Ok(())
    }

    /// Appends rows with empty histories until `side` has at least `row_count`.
    pub fn grow_side(&mut self, side: Side, row_count: usize) {
        self.shape[side] = self.shape[side].max(row_count);
    }

    /// Merges `rows` into the histories of `sides`, and returns the indices whose history changed.
    /// They omit an item that only gained dislikes, since no term learns from those.
    pub fn insert_rows(
        &mut self,
        job: &Job,
        rows: Triples,
        times: Option<&[f64]>,
        sides: &[Side],
    ) -> Result<Sides<Vec<u32>>> {
        for side in Side::BOTH {
            let row_count = self.shape[side];
            let is_in_range = rows.indices(side).iter().all(|&index| (index as usize) < row_count);
            ensure!(is_in_range, "{side} indices must be below {row_count}");
        }
        let effective_rows = self.events.insert_rows(rows, times, self.duplicate_policy)?;
        let merged = self.allows_dislikes().then(|| self.merge_signed_rows(rows, &effective_rows));
        let (values, policy) = match &merged {
            Some(merged) => (&merged.values[..], DuplicatePolicy::Latest),
            None => (rows.values(), self.duplicate_policy),
        };
        let mut changed_indices = Sides::<Vec<u32>>::default();
        for &side in sides {
            let (indices, columns) = (rows.indices(side), rows.indices(side.other()));
            let mut sorted_rows = effective_rows.clone();
            sorted_rows.sort_by_key(|&row| indices[row]);
            let groups = sorted_rows.chunk_by(|&a, &b| indices[a] == indices[b]);
            let histories = job.map(groups, |group| {
                let index = indices[group[0]];
                let entries = group.iter().map(|&row| (columns[row], values[row]));
                let additions = SparseVector::from_entries(entries.collect(), policy);
                (index, additions.merge_into(self.get(side, index), policy))
            })?;
            for (index, history) in histories {
                if side == Side::User {
                    let old_length = self.changed.user.get(index).map_or(0, |h| h.as_row().len());
                    self.changed_entry_count += history.as_row().len() - old_length;
                }
                self.changed[side].insert_row(index, history);
                changed_indices[side].push(index);
            }
        }
        if let Some(merged) = merged {
            changed_indices.item.retain(|item| merged.items_with_changed_likes.contains(item));
        }
        Ok(changed_indices)
    }

    /// Copies all histories into new arrays once the overlay holds half as many entries as the old
    /// ones. This bounds the memory of superseded rows, at a constant amortized cost for each
    /// entry of the overlay.
    pub fn compact_if_due(&mut self, job: &Job) -> Result<()> {
        if 2 * self.changed_entry_count > self.fitted.user.entry_count() {
            let latest_time = self.events.latest_time();
            *self = self.select_rows(job, &self.select_all())?;
            latest_time.into_iter().for_each(|time| self.events.raise_latest_time(time));
            memory::release_free_pages();
        }
        Ok(())
    }

    /// A store of the same shape with `rows` as its only histories. It is complete if every user's
    /// history is complete and none is mismatched, unless it `is_shard`: the items then have other
    /// users too.
    pub fn replace_rows(
        &self,
        job: &Job,
        rows: Triples,
        times: Option<&[f64]>,
        is_shard: bool,
    ) -> Result<Self> {
        let selection = self.select_all();
        let store = Self::from_rows(job, rows, times, self.shape, self.duplicate_policy)?
            .with_training_counts(self.select_training_counts(&selection))?;
        let users = selection.get_old_indices(Side::User);
        let is_complete = !is_shard
            && store.find_incomplete_row(Side::User, users).is_none()
            && store.find_mismatched_user().is_none();
        if is_complete { store.with_training_counts(None) } else { Ok(store) }
    }

    /// A copy of the selected rows, which shares no memory with this store.
    pub fn select_rows(&self, job: &Job, selection: &Selection) -> Result<Self> {
        let ratings = Ratings::from_rows(job, Side::User, self.select_user_rows(selection)?)?;
        let map_item = |item| selection.get_new_index(Side::Item, item);
        let events =
            self.events.select_users(job, selection.get_old_indices(Side::User), map_item)?;
        Self { events, ..Self::new(ratings, self.duplicate_policy) }
            .with_training_counts(self.select_training_counts(selection))
    }

    fn select_all(&self) -> Selection {
        Selection::from_fn(self.shape, |_, _| true)
    }

    fn select_user_rows(&self, selection: &Selection) -> Result<Csr> {
        let users = selection.get_old_indices(Side::User).iter();
        let histories = users.map(|&user| self.get(Side::User, user));
        let capacity = histories.clone().map(|history| history.len()).sum();
        let mut builder = CsrBuilder::new(selection.get_old_indices(Side::Item).len(), capacity)?;
        let (mut items, mut values) = (Vec::new(), Vec::new());
        for history in histories {
            items.clear();
            values.clear();
            for (item, value) in history.iter() {
                if let Some(new_item) = selection.get_new_index(Side::Item, item) {
                    items.push(new_item);
                    values.push(value);
                }
            }
            builder.push(SparseRow::new(&items, &values), |item| item);
        }
        builder.finish()
    }

    fn select_training_counts(&self, selection: &Selection) -> Option<TrainingCounts> {
        let training_counts = self.training_counts.as_ref()?;
        let counts = Sides::from_fn(|side| {
            let indices = selection.get_old_indices(side).iter();
            indices.map(|&index| training_counts.get_count(side, index)).collect()
        });
        let items = selection.get_old_indices(Side::Item).iter();
        let item_means = items.map(|&item| self.get_item_mean(item)).collect();
        let fingerprints = training_counts
            .fingerprints
            .as_ref()
            .map(|fingerprints| fingerprints.select_rows(selection));
        Some(TrainingCounts { counts, item_means, fingerprints })
    }

    pub fn to_archive(&self) -> Result<Archive<'static>> {
        let (mut archive, selection) = (Archive::default(), self.select_all());
        archive.insert_field("duplicate_policy", self.duplicate_policy)?;
        archive.insert_csr(self.select_user_rows(&selection)?);
        archive.insert_child("events", self.events.to_archive(self.shape.user)?);
        if let Some(training_counts) = self.select_training_counts(&selection) {
            archive.insert_child("training", training_counts.into_archive());
        }
        Ok(archive)
    }

    pub fn from_archive(job: &Job, archive: &Archive, item_count: usize) -> Result<Self> {
        let user_rows = archive.get_csr(item_count)?;
        let events = EventStore::from_archive(job, &archive.get_child("events"), &user_rows)?;
        let ratings = Ratings::from_rows(job, Side::User, user_rows)?;
        Self { events, ..Self::new(ratings, archive.get_field("duplicate_policy")?) }
            .with_training_counts(TrainingCounts::from_archive(&archive.get_child("training"))?)
    }
}
