//! Indexes that find the position of an id in an [`IdArray`].

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::array::IdArray;
use super::{Id, UNKNOWN_INDEX};

/// The longest text that a [`Key`] identifies.
const MAX_INLINE_BYTES: u32 = 16;

/// An integer id, or the first and last bytes and the length of a text id. A hash table entry holds
/// it so that a lookup of a short id costs no cache miss in the [`IdArray`].
#[derive(Clone, Copy, Hash)]
#[repr(C, packed(4))]
struct Key {
    head: u64,
    tail: u64,
    length: u32,
}

impl Key {
    #[inline(always)]
    fn new(id: Id<'_>) -> Self {
        let text = match id {
            Id::Integer(value) => {
                return Self { head: value as u64, tail: (value >> 64) as u64, length: 0 };
            }
            Id::Text(text) => text,
        };
        // The two reads overlap unless the text is exactly twice their size.
        let (head, tail) = if let Some((head, tail)) = text.first_chunk().zip(text.last_chunk()) {
            (u64::from_le_bytes(*head), u64::from_le_bytes(*tail))
        } else if let Some((head, tail)) = text.first_chunk().zip(text.last_chunk()) {
            (u32::from_le_bytes(*head).into(), u32::from_le_bytes(*tail).into())
        } else {
            // A tail of 1 distinguishes the empty text from the integer 0.
            (text.iter().fold(0, |head, &byte| head << 8 | u64::from(byte)), 1)
        };
        Self { head, tail, length: u32::try_from(text.len()).unwrap_or(u32::MAX) }
    }

    /// Compares in registers. A derived `==` loads the key as a vector just after storing its
    /// fields, and that store-forwarding stall serializes the cache misses of consecutive lookups.
    #[inline(always)]
    fn is_equal(self, other: Self) -> bool {
        (self.head ^ other.head) | (self.tail ^ other.tail) | u64::from(self.length ^ other.length)
            == 0
    }

    #[inline(always)]
    fn is_complete(self) -> bool {
        self.length <= MAX_INLINE_BYTES
    }

    /// Hashes the id that this is the key of. `get_id` is called only for long text.
    #[inline(always)]
    fn compute_hash<'a>(self, hasher: &RandomState, get_id: impl FnOnce() -> Id<'a>) -> u64 {
        if self.is_complete() { hasher.hash_one(self) } else { hasher.hash_one(get_id()) }
    }
}

/// A hash table of indices into an [`IdArray`]. Every call must pass that same array as `ids`.
#[derive(Default)]
pub struct HashIndex {
    table: HashTable<(Key, u32)>,
    hasher: RandomState,
}

impl HashIndex {
    fn new(ids: &IdArray) -> Self {
        let table = HashTable::with_capacity(ids.len() as usize);
        let mut hash_index = Self { table, hasher: RandomState::default() };
        (0..ids.len()).for_each(|index| hash_index.insert(ids, index));
        hash_index
    }

    #[inline(always)]
    pub fn find(&self, ids: &IdArray, id: Id<'_>) -> Option<u32> {
        let key = Key::new(id);
        let hash = key.compute_hash(&self.hasher, || id);
        // Two closures, so that the one for short ids is small enough to be inlined.
        let entry = if key.is_complete() {
            self.table.find(hash, move |entry| entry.0.is_equal(key))
        } else {
            self.table.find(hash, |entry| entry.0.is_equal(key) && ids.get(entry.1) == id)
        };
        entry.map(|&(_, index)| index)
    }

    /// Reserves capacity for `id_count` more ids. Returns false on failure.
    pub fn try_reserve(&mut self, ids: &IdArray, id_count: usize) -> bool {
        let compute_hash =
            |&(key, index): &(Key, u32)| key.compute_hash(&self.hasher, || ids.get(index));
        self.table.try_reserve(id_count, compute_hash).is_ok()
    }

    /// Inserts `ids.get(index)`, which must not be in the table yet.
    pub fn insert(&mut self, ids: &IdArray, index: u32) {
        let compute_hash =
            |&(key, index): &(Key, u32)| key.compute_hash(&self.hasher, || ids.get(index));
        let entry = (Key::new(ids.get(index)), index);
        self.table.insert_unique(compute_hash(&entry), entry, compute_hash);
    }
}

/// A direct-address table for integer ids in a narrow range. A lookup costs one cache miss, where
/// [`HashIndex`] costs two.
pub struct DirectIndex {
    min_id: i128,
    /// The index of each id from `min_id` upwards, or [`UNKNOWN_INDEX`].
    indices: Vec<u32>,
}

impl DirectIndex {
    const MAX_SLOTS_PER_ID: i128 = 8;

    /// Returns `None` if the ids are text or would need too many slots.
    fn try_new(ids: &IdArray) -> Option<Self> {
        let IdArray::Integers(values) = ids else { return None };
        let (min_id, max_id) = (*values.iter().min()?, *values.iter().max()?);
        (max_id - min_id < Self::MAX_SLOTS_PER_ID * i128::from(ids.len())).then(|| {
            let mut indices = vec![UNKNOWN_INDEX; (max_id - min_id) as usize + 1];
            for (index, value) in (0..).zip(values) {
                indices[(value - min_id) as usize] = index;
            }
            Self { min_id, indices }
        })
    }

    #[inline(always)]
    pub fn find(&self, id: Id<'_>) -> u32 {
        let slot = id.to_integer().and_then(|value| usize::try_from(value - self.min_id).ok());
        slot.and_then(|slot| self.indices.get(slot).copied()).unwrap_or(UNKNOWN_INDEX)
    }
}

/// A read-only index of an [`IdArray`].
pub enum IdIndex {
    Direct(DirectIndex),
    Hashed(HashIndex),
}

impl IdIndex {
    pub fn new(ids: &IdArray) -> Self {
        DirectIndex::try_new(ids).map_or_else(|| Self::Hashed(HashIndex::new(ids)), Self::Direct)
    }

    /// Returns the index of `id`, or [`UNKNOWN_INDEX`]. `ids` must be the array given to `new`.
    #[inline(always)]
    pub fn find(&self, ids: &IdArray, id: Id<'_>) -> u32 {
        match self {
            Self::Direct(index) => index.find(id),
            Self::Hashed(index) => index.find(ids, id).unwrap_or(UNKNOWN_INDEX),
        }
    }
}
