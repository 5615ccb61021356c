//! The split of a sample of the users into training rows and held-out items.
//!
//! Each user's split depends on that user alone, so a shard applies these functions to its own rows.

use crate::archive::Archive;
use crate::error::Result;
use crate::history::HistoryStore;
use crate::random::Draw;
use crate::runtime::{Job, partition_for_counting, sample_evenly};
use crate::sparse::{
    Csr, CsrBuilder, DuplicatePolicy, Ratings, Side, SparseRow, count_preceding_nonzeros,
};

/// A longer history is subsampled. It is a crawler's, and may hold most of the items, each of which
/// every trial would have to solve and rank.
const MAX_HISTORY_LENGTH: usize = 1 << 16;
const HOLDOUT_FRACTION: f64 = 0.15;

/// A position in `users` is a *sample index*.
pub struct UserSample {
    /// Ascending.
    pub users: Vec<u32>,
    /// For each of `users`, the source of the random choice of their held-out items.
    pub draws: Vec<Draw>,
    pub item_keys: Vec<u32>,
}

pub struct SampleStatistics {
    /// The number of sampled users of each item.
    pub item_lengths: Vec<u32>,
    /// The sample indices of the users who would have both training and held-out items, ascending.
    pub splittable_users: Vec<u32>,
}

impl UserSample {
    pub fn compute_statistics(&self, job: &Job, user_rows: &Csr) -> Result<SampleStatistics> {
        let item_count = user_rows.column_count();
        let lengths = self.users.iter().map(|&user| user_rows.row(user as usize).len());
        let parts = job.map(partition_for_counting(lengths, item_count), |indices| {
            let (mut item_lengths, mut splittable_users) = (vec![0; item_count], Vec::new());
            for index in indices.map(|index| index as u32) {
                let items = self.iter_entries(user_rows, index).map(|(item, _)| item);
                items.clone().for_each(|item| item_lengths[item as usize] += 1);
                let is_held_out = |item| self.is_held_out(index, item);
                if items.clone().any(is_held_out) && !items.clone().all(is_held_out) {
                    splittable_users.push(index);
                }
            }
            (item_lengths, splittable_users)
        })?;
        let (mut item_lengths, mut splittable_users) = (vec![0; item_count], Vec::new());
        for (lengths, users) in parts {
            item_lengths.iter_mut().zip(lengths).for_each(|(sum, length)| *sum += length);
            splittable_users.extend(users);
        }
        Ok(SampleStatistics { item_lengths, splittable_users })
    }

    fn iter_entries(
        &self,
        user_rows: &Csr,
        index: u32,
    ) -> impl Iterator<Item = (u32, f32)> + Clone {
        let history = user_rows.row(self.users[index as usize] as usize);
        sample_evenly(history.iter(), MAX_HISTORY_LENGTH)
    }

    fn is_held_out(&self, index: u32, item: u32) -> bool {
        let draw = self.draws[index as usize].derive(self.item_keys[item as usize]);
        draw.to_fraction() < HOLDOUT_FRACTION
    }

    pub fn to_archive(&self) -> Archive<'static> {
        let mut archive = Archive::default();
        archive.insert_vector("users", self.users.clone());
        archive.insert_vector("draws", self.draws.iter().map(|draw| draw.0).collect());
        archive.insert_vector("item_keys", self.item_keys.clone());
        archive
    }

    pub fn from_archive(archive: &Archive) -> Result<Self> {
        Ok(Self {
            users: archive.get_vector("users")?,
            draws: archive.get_vector("draws")?.into_iter().map(Draw).collect(),
            item_keys: archive.get_vector("item_keys")?,
        })
    }
}

/// Its outputs have only the users and items of the sample, renumbered in order.
pub struct Holdout {
    pub sample: UserSample,
    /// See [`SampleStatistics::item_lengths`].
    pub item_lengths: Vec<u32>,
    /// The sample indices of the users whose items are held out, ascending.
    pub validation_users: Vec<u32>,
}

impl Holdout {
    pub fn count_items(&self) -> usize {
        self.item_lengths.iter().filter(|&&length| length > 0).count()
    }

    pub fn select_training_rows(&self, job: &Job, user_rows: &Csr) -> Result<HistoryStore> {
        let (sample, new_indices) = (&self.sample, count_preceding_nonzeros(&self.item_lengths));
        let capacity = sample.users.iter().map(|&user| user_rows.row(user as usize).len()).sum();
        let mut builder = CsrBuilder::new(self.count_items(), capacity)?;
        for index in 0..sample.users.len() as u32 {
            let is_validation_user = self.validation_users.binary_search(&index).is_ok();
            let (items, values): (Vec<_>, Vec<_>) = (sample.iter_entries(user_rows, index))
                .filter(|&(item, _)| !(is_validation_user && sample.is_held_out(index, item)))
                .unzip();
            builder.push(SparseRow::new(&items, &values), |item| new_indices[item as usize]);
        }
        let ratings = Ratings::from_rows(job, Side::User, builder.finish()?)?;
        Ok(HistoryStore::new(ratings, DuplicatePolicy::Sum))
    }

    /// The user and the item of each held-out pair, ascending.
    pub fn extract_held_out_pairs(&self, user_rows: &Csr) -> Vec<(u32, u32)> {
        let new_indices = &count_preceding_nonzeros(&self.item_lengths);
        let iter_pairs = |&index: &u32| {
            (self.sample.iter_entries(user_rows, index))
                .filter(move |&(item, _)| self.sample.is_held_out(index, item))
                .map(move |(item, _)| (index, new_indices[item as usize]))
        };
        self.validation_users.iter().flat_map(iter_pairs).collect()
    }

    pub fn to_archive(&self) -> Archive<'static> {
        let mut archive = self.sample.to_archive();
        archive.insert_vector("item_lengths", self.item_lengths.clone());
        archive.insert_vector("validation_users", self.validation_users.clone());
        archive
    }

    pub fn from_archive(archive: &Archive) -> Result<Self> {
        Ok(Self {
            sample: UserSample::from_archive(archive)?,
            item_lengths: archive.get_vector("item_lengths")?,
            validation_users: archive.get_vector("validation_users")?,
        })
    }
}
