//! Histories under [`DuplicatePolicy::Signed`], in which a negative value is a dislike.
//!
//! A dislike retracts the pair's earlier likes, and a like its earlier dislikes. Models are fitted
//! to the remaining likes alone, so a dislike adds to no popularity, trend or co-occurrence.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

use super::store::HistoryStore;
use crate::error::Result;
use crate::events::Event;
use crate::runtime::Job;
use crate::sparse::{Csr, DuplicatePolicy, Ratings, Side, Triples};

impl HistoryStore {
    pub fn allows_dislikes(&self) -> bool {
        self.duplicate_policy() == DuplicatePolicy::Signed
    }

    /// The position in the user's history, the item and the value of each dislike.
    pub fn iter_dislikes(&self, user: u32) -> impl Iterator<Item = (usize, u32, f32)> {
        let history = self.allows_dislikes().then(|| self.get(Side::User, user));
        let entries = history.unwrap_or_default().iter().enumerate();
        entries.filter_map(|(position, (item, value))| {
            (value < 0.0).then_some((position, item, value))
        })
    }

    pub fn is_disliked(&self, user: u32, item: u32) -> bool {
        self.allows_dislikes() && self.find_value(user, item).is_some_and(|value| value < 0.0)
    }

    fn find_value(&self, user: u32, item: u32) -> Option<f32> {
        let history = self.get(Side::User, user);
        history.columns().binary_search(&item).ok().map(|position| history.values()[position])
    }

    /// The user's events, oldest first, without dislikes and the likes that they retract.
    pub fn select_liked_events(&self, user: u32) -> Cow<'_, [Event]> {
        let events = self.events().get_sequence(user);
        if !self.allows_dislikes() {
            return events.into();
        }
        let (mut disliked_items, mut likes) = (HashSet::default(), Vec::new());
        for event in events.iter().rev() {
            if event.value < 0.0 {
                disliked_items.insert(event.item);
            } else if !disliked_items.contains(&event.item) {
                likes.push(*event);
            }
        }
        likes.reverse();
        likes.into()
    }

    /// The training data: a store of the same shape with the likes, as summed counts.
    pub fn select_likes(&self, job: &Job) -> Result<Self> {
        let shape = self.shape();
        if self.events().latest_time().is_none() {
            let likes = Csr::from_fn(job, shape.user, shape.item, |user| {
                let history = self.get(Side::User, user as u32);
                history.iter().filter(|&(_, value)| value > 0.0).collect()
            })?;
            let ratings = Ratings::from_rows(job, Side::User, likes)?;
            return Ok(Self::new(ratings, DuplicatePolicy::Sum));
        }
        let (mut users, mut items, mut values, mut times) = (vec![], vec![], vec![], vec![]);
        for user in 0..shape.user as u32 {
            job.check_cancelled()?;
            for event in self.select_liked_events(user).iter() {
                users.push(user);
                items.push(event.item);
                values.push(event.value);
                times.push(event.time);
            }
        }
        let rows = Triples::new(&users, &items, &values)?;
        Self::from_rows(job, rows, Some(&times), shape, DuplicatePolicy::Sum)
    }

    /// Merges the `effective_rows` of `rows` with the stored values. The events must include those
    /// rows already, and the histories must not.
    ///
    /// The merge is not associative, so it follows the whole order: that of the events if there are
    /// any, where a late row can precede stored ones.
    pub(super) fn merge_signed_rows(&self, rows: Triples, effective_rows: &[usize]) -> SignedMerge {
        let get_pair = |row: usize| (rows.indices(Side::User)[row], rows.indices(Side::Item)[row]);
        let merge = |sum: &mut f32, value| *sum = DuplicatePolicy::Signed.merge(*sum, value);
        let has_events = self.events().latest_time().is_some();
        let mut sums = HashMap::default();
        for &row in effective_rows {
            let (user, item) = get_pair(row);
            let stored_value = self.find_value(user, item).filter(|_| !has_events);
            let sum = sums.entry((user, item)).or_insert(stored_value.unwrap_or(0.0));
            if !has_events {
                merge(sum, rows.values()[row]);
            }
        }
        for user in sums.keys().map(|&(user, _)| user).collect::<HashSet<_>>() {
            for event in self.events().get_sequence(user) {
                sums.entry((user, event.item)).and_modify(|sum| merge(sum, event.value));
            }
        }
        let changes_likes = |(&(user, item), &sum): (&(u32, u32), &f32)| {
            (sum.max(self.find_value(user, item).unwrap_or(0.0)) > 0.0).then_some(item)
        };
        let get_sum = |row| sums.get(&get_pair(row)).copied().unwrap_or(0.0);
        SignedMerge {
            values: (0..rows.values().len()).map(get_sum).collect(),
            items_with_changed_likes: sums.iter().filter_map(changes_likes).collect(),
        }
    }
}

pub(super) struct SignedMerge {
    /// For each row, the new value of its pair.
    pub values: Vec<f32>,
    pub items_with_changed_likes: HashSet<u32>,
}
