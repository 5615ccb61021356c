//! A score as a weighted sum of terms:
//!
//! ```text
//! score(u, i) = user_bias(u) + item_bias(i) + q_u · y_i + sparse(u, i)
//! ```
//!
//! Every term keeps this shape, so top-N stays exact. To add one, implement [`ScoreTerm`] and
//! [`StoredTerm`] in a new file, and list it in [`deserialize_term`].

mod factors;
mod item_item;
mod item_weights;
mod negative_feedback;
mod scorer;
pub mod temporal;
mod term;
mod text;
mod top_n;

pub use factors::FactorTerm;
pub use item_item::ItemItemTerm;
pub use scorer::Scorer;
pub use term::{Attribution, HistoryUpdate, ScoreTerm, StoredTerm};
pub use text::TextTerm;
pub use top_n::TopNRequest;

use std::sync::Arc;

use crate::archive::Archive;
use crate::error::{Error, Result};
use crate::history::HistoryStore;
use crate::runtime::Job;

/// Restores a term that a model adds to its factors, from [`StoredTerm::to_archive`].
pub fn deserialize_term(
    job: &Job,
    kind: &str,
    archive: &Archive,
    histories: &HistoryStore,
) -> Result<Arc<dyn StoredTerm>> {
    match kind {
        ItemItemTerm::KIND => Ok(Arc::new(ItemItemTerm::from_archive(job, archive, histories)?)),
        TextTerm::KIND => Ok(Arc::new(TextTerm::from_archive(job, archive, histories)?)),
        _ => Err(Error::Invalid(format!("unknown score term {kind:?}"))),
    }
}
