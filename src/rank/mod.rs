//! Exact top-N lists by maximum inner product search (MIPS).

mod collector;
mod diversity;
mod filter;
mod groups;
mod index;
mod listed;
mod lists;
mod query;
mod scope;
mod search;

pub use diversity::{Diversity, ItemVectors};
pub use filter::{ItemFilter, ItemSet, QueryItems, create_cache_key};
pub use groups::{GroupLimit, ItemGroups};
pub use index::{IndexEntry, MipsIndex, sample_query_indices};
pub use lists::{RankedLists, keep_best_entries};
pub use query::{QueryBatch, SparseScores};
