//! Items laid out for search. Recommendations and neighbors both maximize bias_i + scale_i q · y_i.

use super::groups::GroupMaskCache;
use super::scope::ScopeCache;
use crate::dense::{PaddedMatrix, pad_to_cache_line};
use crate::error::Result;
use crate::kernel::{ItemTiles, QueryBasis, TILE_ITEMS, dot};
use crate::memory;
use crate::runtime::{chunk_ranges, sample_evenly};

const SAMPLED_QUERY_COUNT: usize = 32;
const SAMPLED_ITEM_COUNT: usize = 1024;

/// Evenly spaced indices below `query_count`, enough for [`MipsIndex::new`].
pub fn sample_query_indices(query_count: usize) -> impl Iterator<Item = u32> + Clone {
    sample_evenly(0..query_count as u32, SAMPLED_QUERY_COUNT)
}

/// An item scores `bias + scale × q · y`, where `scale` is not negative.
pub struct IndexEntry {
    pub scale: f32,
    pub bias: f32,
}

/// Each item has a slot. Consecutive slots form tiles of [`TILE_ITEMS`] lanes.
pub struct MipsIndex {
    pub(super) tiles: ItemTiles,
    pub(super) factor_count: usize,
    biases: PaddedMatrix,
    /// The item and the scale in each slot.
    pub(super) slot_items: Vec<(u32, f32)>,
    /// The slot of each item.
    pub(super) item_slots: Vec<u32>,
    /// The lowest item index in each tile.
    pub(super) tile_min_items: Vec<u32>,
    pub(super) scope_cache: ScopeCache,
    pub(super) group_mask_cache: GroupMaskCache,
}

impl MipsIndex {
    /// `write_entry(item, vector)` writes the item's padded vector and returns its coefficients.
    ///
    /// `sample_queries` holds typical padded query vectors, which affect only the speed of a search.
    /// Slots descend by the item's score upper bound for their mean, so that thresholds rise early
    /// and later tiles are skipped.
    pub fn new(
        item_count: usize,
        factor_count: usize,
        mut sample_queries: Vec<Vec<f32>>,
        write_entry: impl Fn(u32, &mut [f32]) -> IndexEntry,
    ) -> Result<Self> {
        let mut vector = vec![0.0; pad_to_cache_line::<f32>(factor_count)];
        let copy_scaled_vector = |item| -> Vec<f32> {
            let scale = write_entry(item, &mut vector).scale;
            vector.iter().map(|value| scale * value).collect()
        };
        let sample_items: Vec<_> = sample_evenly(0..item_count as u32, SAMPLED_ITEM_COUNT)
            .map(copy_scaled_vector)
            .collect();
        let basis = QueryBasis::from_samples(vector.len(), &sample_queries, &sample_items);
        let (mut mean_projection, mut mean_norm) = (0.0, 0.0);
        let sample_size = sample_queries.len() as f32;
        for query in &mut sample_queries {
            mean_projection += basis.transform_query(query) / sample_size;
            mean_norm += dot(query, query).sqrt() / sample_size;
        }
        let compute_upper_bound = |item| {
            let IndexEntry { scale, bias } = write_entry(item, &mut vector);
            let projected = mean_projection * basis.transform_item(&mut vector);
            (bias + scale * (projected + mean_norm * dot(&vector, &vector).sqrt()), item)
        };
        let mut upper_bounds: Vec<_> = (0..item_count as u32).map(compute_upper_bound).collect();
        upper_bounds.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));

        let mut tiles = ItemTiles::zeros(item_count, factor_count, basis)?;
        let mut biases = PaddedMatrix::zeros(tiles.tile_count(), TILE_ITEMS)?;
        let mut slot_items = Vec::with_capacity(item_count);
        let mut item_slots = memory::allocate_zeroed(item_count)?;
        for (slot, (_, item)) in upper_bounds.into_iter().enumerate() {
            let IndexEntry { scale, bias } = write_entry(item, &mut vector);
            tiles.set_vector(slot, &mut vector, scale);
            biases.values_mut()[slot] = bias;
            slot_items.push((item, scale));
            item_slots[item as usize] = slot as u32;
        }
        Ok(Self::from_slots(tiles, factor_count, biases, slot_items, item_slots))
    }

    /// A subindex of the slots in `masks`, in the same order. All other items map to one empty
    /// slot after them, which no search allows.
    pub(super) fn select_slots(&self, masks: &[u64]) -> Result<Self> {
        let mut old_slots = Vec::new();
        for (tile, mut mask) in masks.iter().copied().enumerate() {
            while mask != 0 {
                old_slots.push(tile * TILE_ITEMS + mask.trailing_zeros() as usize);
                mask &= mask - 1;
            }
        }
        let mut tiles =
            ItemTiles::zeros(old_slots.len() + 1, self.factor_count, self.tiles.basis().clone())?;
        let mut biases = PaddedMatrix::zeros(tiles.tile_count(), TILE_ITEMS)?;
        let slot_items: Vec<_> = old_slots.iter().map(|&slot| self.slot_items[slot]).collect();
        let mut item_slots = vec![old_slots.len() as u32; self.item_count()];
        for (slot, &old_slot) in old_slots.iter().enumerate() {
            tiles.copy_vector(slot, &self.tiles, old_slot);
            biases.values_mut()[slot] = self.biases.values()[old_slot];
            item_slots[slot_items[slot].0 as usize] = slot as u32;
        }
        Ok(Self::from_slots(tiles, self.factor_count, biases, slot_items, item_slots))
    }

    fn from_slots(
        tiles: ItemTiles,
        factor_count: usize,
        biases: PaddedMatrix,
        slot_items: Vec<(u32, f32)>,
        item_slots: Vec<u32>,
    ) -> Self {
        let mut tile_min_items = vec![u32::MAX; tiles.tile_count()];
        for (min_item, slots) in tile_min_items.iter_mut().zip(slot_items.chunks(TILE_ITEMS)) {
            *min_item = slots.iter().fold(*min_item, |min_item, &(item, _)| min_item.min(item));
        }
        Self {
            tiles,
            factor_count,
            biases,
            slot_items,
            item_slots,
            tile_min_items,
            scope_cache: ScopeCache::default(),
            group_mask_cache: GroupMaskCache::default(),
        }
    }

    /// Includes the items that a subindex lacks.
    pub(super) fn item_count(&self) -> usize {
        self.item_slots.len()
    }

    pub(super) fn tile_count(&self) -> usize {
        self.tiles.tile_count()
    }

    pub(super) fn estimate_bytes(&self) -> usize {
        let slot_bytes = size_of::<i16>() * self.factor_count + 5 * size_of::<f32>();
        self.tile_count() * TILE_ITEMS * slot_bytes + size_of_val(self.item_slots.as_slice())
    }

    /// The item's tile and lane.
    #[inline(always)]
    pub(super) fn locate_item(&self, item: u32) -> (usize, usize) {
        let slot = self.item_slots[item as usize] as usize;
        (slot / TILE_ITEMS, slot % TILE_ITEMS)
    }

    #[inline(always)]
    pub(super) fn tile_biases(&self) -> &[[f32; TILE_ITEMS]] {
        self.biases.values().as_chunks().0
    }

    #[inline]
    pub(super) fn get_entry(&self, item: u32) -> IndexEntry {
        let slot = self.item_slots[item as usize] as usize;
        IndexEntry { scale: self.slot_items[slot].1, bias: self.biases.values()[slot] }
    }

    /// For each tile, a bit for each lane that holds an item.
    pub(super) fn build_full_masks(&self) -> Vec<u64> {
        let mut masks = vec![0; self.tile_count()];
        for (mask, slots) in masks.iter_mut().zip(chunk_ranges(self.slot_items.len(), TILE_ITEMS)) {
            *mask = u64::MAX >> (TILE_ITEMS - slots.len());
        }
        masks
    }

    /// For each tile, a bit for each lane that holds one of `items`.
    pub(super) fn build_masks(&self, items: &[u32]) -> Vec<u64> {
        let mut masks = vec![0; self.tile_count()];
        for &item in items {
            let (tile, lane) = self.locate_item(item);
            masks[tile] |= 1 << lane;
        }
        masks
    }

    #[inline]
    pub(super) fn is_allowed(&self, item: u32, allowed_masks: &[u64]) -> bool {
        let (tile, lane) = self.locate_item(item);
        allowed_masks[tile] >> lane & 1 == 1
    }

    #[inline]
    pub(super) fn exclude_items(&self, items: &[u32], allowed_masks: &mut [u64]) {
        for &item in items {
            let (tile, lane) = self.locate_item(item);
            allowed_masks[tile] &= !(1 << lane);
        }
    }
}
