//! The rules that restrict and reorder the lists of one search.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::diversity::Diversity;
use super::groups::GroupLimit;
use crate::error::{Result, ensure};
use crate::memory;

/// An item qualifies if it passes every field. The default passes all items.
#[derive(Clone, Copy, Default)]
pub struct ItemFilter<'a> {
    pub candidates: Option<&'a [u32]>,
    pub exclude: &'a [u32],
    pub item_set: Option<&'a ItemSet>,
    /// A lower bound on [`super::QueryBatch::count_item_users`].
    pub min_user_count: usize,
    pub query_candidates: Option<QueryItems<'a>>,
    pub query_exclude: Option<QueryItems<'a>>,
    /// Restricts each query to its [`super::QueryBatch::get_seen_items`].
    pub only_seen: bool,
    pub group_limits: &'a [GroupLimit],
    pub diversity: Option<Diversity<'a>>,
}

impl ItemFilter<'_> {
    pub(super) fn validate_shape(&self, item_count: usize, query_count: usize) -> Result<()> {
        let query_items = [self.query_candidates, self.query_exclude].into_iter().flatten();
        let shared_lists = [self.candidates.unwrap_or_default(), self.exclude];
        let lists = query_items.clone().map(|lists| lists.items).chain(shared_lists);
        ensure!(
            lists.flatten().all(|&item| (item as usize) < item_count),
            "the indices in candidates and exclude must be below {item_count}"
        );
        for QueryItems { offsets, items } in query_items {
            ensure!(
                offsets.len() == query_count + 1
                    && offsets.is_sorted()
                    && (offsets[0], offsets[query_count]) == (0, items.len() as u64),
                "{query_count} queries need offsets that ascend from 0 to {}",
                items.len()
            );
        }
        let group_sizes = self.group_limits.iter().map(|limit| limit.groups.item_count());
        let mut sizes = group_sizes.chain(self.item_set.map(|set| set.item_count));
        ensure!(
            sizes.all(|size| size == item_count),
            "item sets and groups must be built for {item_count} items"
        );
        let are_limits_positive = self.group_limits.iter().all(|limit| limit.max_count > 0);
        ensure!(are_limits_positive, "a group limit must be at least 1");
        Ok(())
    }
}

/// Items for each query, in any order: query q has `items[offsets[q]..offsets[q + 1]]`.
#[derive(Clone, Copy)]
pub struct QueryItems<'a> {
    pub offsets: &'a [u64],
    pub items: &'a [u32],
}

impl<'a> QueryItems<'a> {
    pub(super) fn get_items(self, query: usize) -> &'a [u32] {
        &self.items[self.offsets[query] as usize..self.offsets[query + 1] as usize]
    }
}

/// An immutable set of items that many searches share. An index caches what it derives from one.
pub struct ItemSet {
    pub(super) cache_key: u64,
    item_count: usize,
    bits: Vec<u64>,
}

impl ItemSet {
    /// `is_member` has a non-zero byte for each item of the set.
    pub fn new(is_member: &[u8]) -> Result<Self> {
        let mut bits = memory::allocate_zeroed::<u64>(is_member.len().div_ceil(64))?;
        for (word, flags) in bits.iter_mut().zip(is_member.chunks(64)) {
            *word = flags.iter().rev().fold(0, |word, &flag| word << 1 | u64::from(flag != 0));
        }
        Ok(Self { cache_key: create_cache_key(), item_count: is_member.len(), bits })
    }

    pub(super) fn contains(&self, item: u32) -> bool {
        self.bits[item as usize / 64] >> (item % 64) & 1 == 1
    }
}

/// A number that no other call in this process returns.
pub fn create_cache_key() -> u64 {
    static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
    NEXT_KEY.fetch_add(1, Relaxed)
}
