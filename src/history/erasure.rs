//! Finds what a model learned from erased users alone.

use super::selection::create_mask;
use super::store::HistoryStore;
use crate::error::Result;
use crate::sparse::Side;

/// An item or item pair that at least this many users share is an aggregate, and is retained even if
/// all of them are erased. A model with no users left can therefore still serve fold-in users.
const MIN_AGGREGATE_USER_COUNT: usize = 5;

pub struct Erasure<'a> {
    /// The histories before the erasure.
    histories: &'a HistoryStore,
    is_user_erased: Vec<bool>,
    /// Whether an erased user has the item.
    is_item_affected: Vec<bool>,
}

impl<'a> Erasure<'a> {
    pub fn new(histories: &'a HistoryStore, users: &[u32]) -> Result<Self> {
        let shape = histories.shape();
        let is_user_erased = create_mask(users, shape.user)?;
        let mut is_item_affected = vec![false; shape.item];
        for &item in users.iter().flat_map(|&user| histories.get(Side::User, user).columns()) {
            is_item_affected[item as usize] = true;
        }
        Ok(Self { histories, is_user_erased, is_item_affected })
    }

    /// The items that only erased users have, ascending. Excludes aggregates, and items whose user
    /// list is incomplete.
    pub fn exclusive_items(&self) -> Vec<u32> {
        let is_exclusive = |&item: &u32| self.is_exclusive_pair(item, item);
        (0..self.histories.shape().item as u32).filter(is_exclusive).collect()
    }

    /// Whether each item has an erased user, and the users who have both are all erased and fewer
    /// than [`MIN_AGGREGATE_USER_COUNT`]. False if neither item's user list is complete.
    pub fn is_exclusive_pair(&self, first_item: u32, second_item: u32) -> bool {
        if [first_item, second_item].iter().any(|&item| !self.is_item_affected[item as usize]) {
            return false;
        }
        let is_incomplete =
            |item| self.histories.find_incomplete_row(Side::Item, &[item]).is_some();
        if is_incomplete(first_item) && is_incomplete(second_item) {
            return false;
        }
        let mut user_lists =
            [first_item, second_item].map(|item| self.histories.get(Side::Item, item).columns());
        user_lists.sort_by_key(|users| users.len());
        let [shorter, longer] = user_lists;
        let common_users = shorter.iter().filter(|user| longer.binary_search(user).is_ok());
        (1..).zip(common_users).all(|(user_count, &user)| {
            user_count < MIN_AGGREGATE_USER_COUNT && self.is_user_erased[user as usize]
        })
    }
}
