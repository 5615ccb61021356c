//! Top-N for a batch of queries, in parallel tasks that share each tile while it is in the cache.

use std::ops::Range;

use super::collector::TopNCollector;
use super::diversity::Diversity;
use super::filter::ItemFilter;
use super::groups::ListBuilder;
use super::index::MipsIndex;
use super::lists::{RankedLists, keep_best_entries};
use super::query::QueryBatch;
use super::scope::Scope;
use crate::dense::PaddedMatrix;
use crate::error::Result;
use crate::kernel::scan_tiles;
use crate::memory;
use crate::runtime::{Job, chunk_ranges};

/// With group limits, a scan returns this many items for each entry of the list.
const GROUP_OVERFETCH: usize = 3;

impl MipsIndex {
    /// The exact `n` best items for each query. Memory is proportional to the output.
    pub fn search_top_n(
        &self,
        job: &Job,
        queries: &dyn QueryBatch,
        n: usize,
        filter: ItemFilter,
    ) -> Result<RankedLists> {
        let query_count = queries.query_count();
        filter.validate_shape(self.item_count(), query_count)?;
        let has_query_lists = filter.only_seen || filter.query_candidates.is_some();
        let scan_count = if has_query_lists { 0 } else { query_count };
        let scope = self.get_scope(queries, &filter, scan_count)?;
        let search = Search::new(self, queries, filter, &scope, n);
        let n = n.min(search.pool_size);
        let entry_count = query_count.saturating_mul(n);
        memory::ensure_available(entry_count.saturating_mul(size_of::<u32>() + size_of::<f64>()))?;
        let mut lists = RankedLists {
            lengths: memory::allocate_zeroed(query_count)?,
            indices: memory::allocate_zeroed(entry_count)?,
            scores: memory::allocate_zeroed(entry_count)?,
        };
        if n == 0 {
            return Ok(lists);
        }

        // Enough queries to amortize loading a tile, and few enough to stay in the cache.
        let max_task_size =
            if queries.has_sparse_scores() { (self.tile_count() / 32).clamp(6, 18) } else { 96 };
        let task_size = query_count.div_ceil(2 * job.thread_count()).clamp(6, max_task_size);
        let tasks = chunk_ranges(query_count, task_size).zip(lists.lengths.chunks_mut(task_size));
        let outputs =
            lists.indices.chunks_mut(task_size * n).zip(lists.scores.chunks_mut(task_size * n));
        job.try_map(tasks.zip(outputs), |((task, lengths), (indices, scores))| {
            let pools = search.rank_items(task.clone())?;
            for (position, (query, pool)) in task.clone().zip(pools).enumerate() {
                let ranking = match filter.diversity {
                    Some(diversity) => diversity.select_entries(job, &pool, n)?,
                    None => pool,
                };
                lengths[position] = ranking.len() as u32;
                for (entry, (item, score)) in (position * n..).zip(ranking) {
                    indices[entry] = item;
                    scores[entry] = queries.to_output_score(query, item, score);
                }
            }
            queries.release_queries(task);
            Ok(())
        })?;
        lists.remove_padding(n);
        Ok(lists)
    }
}

/// What the tasks of one search share.
struct Search<'a> {
    index: &'a MipsIndex,
    /// `index`, or the scope's subindex.
    scanned_index: &'a MipsIndex,
    queries: &'a dyn QueryBatch,
    filter: ItemFilter<'a>,
    /// The scope without `filter.exclude`, with masks for `scanned_index`.
    scope: Scope,
    /// The length of a list before diversity selects from it.
    pool_size: usize,
}

/// A query whose list is not complete yet.
struct PendingQuery<'a, 'b> {
    query: usize,
    allowed_masks: &'b mut [u64],
    list: &'b mut ListBuilder<'a>,
}

impl<'a> Search<'a> {
    fn new(
        index: &'a MipsIndex,
        queries: &'a dyn QueryBatch,
        filter: ItemFilter<'a>,
        scope: &'a Scope,
        n: usize,
    ) -> Self {
        let (scanned_index, scope) = match scope {
            Scope::Listed(items) => {
                let mut items = items.clone();
                remove_items(&mut items, filter.exclude);
                (index, Scope::Listed(items))
            }
            Scope::Tiled { subindex, masks } => {
                let (scanned_index, mut masks) =
                    (subindex.as_deref().unwrap_or(index), masks.clone());
                scanned_index.exclude_items(filter.exclude, &mut masks);
                (scanned_index, Scope::Tiled { subindex: None, masks })
            }
        };
        let pool_size = if filter.diversity.is_some() { Diversity::get_pool_size(n) } else { n };
        let pool_size = pool_size.min(scope.item_count());
        let search = Self { index, scanned_index, queries, filter, scope, pool_size };
        let query_lists = (0..queries.query_count()).map_while(|q| search.get_query_list(q));
        let max_list_length = query_lists.map(<[u32]>::len).max().unwrap_or(pool_size);
        Self { pool_size: pool_size.min(max_list_length), ..search }
    }

    /// The query's own candidates, if queries have any.
    fn get_query_list(&self, query: usize) -> Option<&'a [u32]> {
        let candidates = self.filter.query_candidates.map(|lists| lists.get_items(query));
        candidates.or_else(|| self.filter.only_seen.then(|| self.queries.get_seen_items(query)))
    }

    fn get_query_exclusions(&self, query: usize) -> [&'a [u32]; 2] {
        let exclude = self.filter.query_exclude.map(|lists| lists.get_items(query));
        [self.queries.get_excluded_items(query), exclude.unwrap_or_default()]
    }

    /// For each query of `task`, its best `pool_size` items within the group limits, with scores.
    fn rank_items(&self, task: Range<usize>) -> Result<Vec<Vec<(u32, f32)>>> {
        self.queries.prepare_queries(task.clone());
        let create_list = |_| ListBuilder::new(self.filter.group_limits, self.pool_size);
        let mut lists: Vec<_> = task.clone().map(create_list).collect();
        match &self.scope {
            Scope::Tiled { masks, .. } if self.get_query_list(task.start).is_none() => {
                let mut task_masks = masks.repeat(task.len());
                let pending = task.zip(task_masks.chunks_mut(masks.len())).zip(&mut lists);
                let pending = pending.map(|((query, allowed_masks), list)| PendingQuery {
                    query,
                    allowed_masks,
                    list,
                });
                self.fill_by_scanning(pending.collect())?;
            }
            _ => task.zip(&mut lists).for_each(|(query, list)| self.fill_from_list(query, list)),
        }
        Ok(lists.into_iter().map(|list| list.entries).collect())
    }

    fn fill_from_list(&self, query: usize, list: &mut ListBuilder) {
        let query_list = self.get_query_list(query);
        let mut items = match &self.scope {
            Scope::Listed(shared_items) => match query_list {
                Some(items) => select_items(items, |i| shared_items.binary_search(&i).is_ok()),
                None => shared_items.clone(),
            },
            Scope::Tiled { masks, .. } => select_items(query_list.unwrap_or_default(), |item| {
                self.scanned_index.is_allowed(item, masks)
            }),
        };
        if self.filter.only_seen {
            let seen_items = self.queries.get_seen_items(query);
            items.retain(|item| seen_items.binary_search(item).is_ok());
        }
        for excluded_items in self.get_query_exclusions(query) {
            remove_items(&mut items, excluded_items);
        }
        let mut ranking = self.index.score_listed_items(self.queries, query, &items);
        let has_limits = !self.filter.group_limits.is_empty();
        keep_best_entries(&mut ranking, if has_limits { items.len() } else { self.pool_size });
        list.extend(ranking.into_iter());
    }

    /// Group limits may skip any number of items, so an incomplete list is scanned for again,
    /// without the items that were returned and without the full groups.
    fn fill_by_scanning(&self, mut pending: Vec<PendingQuery>) -> Result<()> {
        let index = self.scanned_index;
        pending.retain_mut(|PendingQuery { query, allowed_masks, list }| {
            for excluded_items in self.get_query_exclusions(*query) {
                index.exclude_items(excluded_items, allowed_masks);
            }
            if let Some(entries) = self.queries.get_leading_items(self.index, *query) {
                let entries = entries.iter().copied();
                list.extend(entries.filter(|&(item, _)| index.is_allowed(item, allowed_masks)));
            }
            let is_complete = list.is_full();
            if !is_complete {
                list.clear();
            }
            !is_complete
        });
        let overfetch = if self.filter.group_limits.is_empty() { 1 } else { GROUP_OVERFETCH };
        let fetch_count = overfetch * self.pool_size;
        while !pending.is_empty() {
            let mut rankings = self.scan_items(&pending, fetch_count)?.into_iter();
            pending.retain_mut(|PendingQuery { allowed_masks, list, .. }| {
                let ranking = rankings.next().unwrap_or_default();
                list.extend(ranking.iter().copied());
                if list.is_full() || ranking.len() < fetch_count {
                    return false;
                }
                ranking.iter().for_each(|&(item, _)| index.exclude_items(&[item], allowed_masks));
                list.exclude_full_groups(index, allowed_masks);
                allowed_masks.iter().any(|&mask| mask != 0)
            });
        }
        Ok(())
    }

    /// Scans all tiles for the `n` best allowed items of each query.
    fn scan_items(&self, task: &[PendingQuery], n: usize) -> Result<Vec<Vec<(u32, f32)>>> {
        let (index, queries) = (self.scanned_index, self.queries);
        let mut vectors = PaddedMatrix::zeros(task.len(), index.factor_count)?;
        for (position, pending) in task.iter().enumerate() {
            queries.write_query_vector(pending.query, vectors.row_mut(position));
        }
        let mut collectors = Vec::with_capacity(task.len());
        for (position, PendingQuery { query, allowed_masks, .. }) in task.iter().enumerate() {
            let (vector, scores) = (vectors.row(position), queries.collect_sparse_scores(*query));
            collectors.push(TopNCollector::new(index, queries, vector, &scores, n, allowed_masks));
        }
        scan_tiles(&index.tiles, &vectors, &mut collectors);
        Ok(collectors.into_iter().map(TopNCollector::into_ranking).collect())
    }
}

/// The distinct allowed `items`, ascending.
fn select_items(items: &[u32], is_allowed: impl Fn(u32) -> bool) -> Vec<u32> {
    let mut selected = items.to_vec();
    selected.retain(|&item| is_allowed(item));
    selected.sort_unstable();
    selected.dedup();
    selected
}

/// Removes `excluded_items`, which are in any order, from the ascending `items`.
fn remove_items(items: &mut Vec<u32>, excluded_items: &[u32]) {
    let mut is_kept = vec![true; items.len()];
    for position in excluded_items.iter().filter_map(|item| items.binary_search(item).ok()) {
        is_kept[position] = false;
    }
    let mut is_kept = is_kept.into_iter();
    items.retain(|_| is_kept.next() == Some(true));
}
