//! Scores for the future, from the times of the events. docs/temporal-model.md describes the method.
//!
//! A [`TemporalModel`] is the stored state. For one [`Horizon`], a [`Ranker`] scores all items by a
//! linear function of their signals, and corrects a pool of the best ones with a [`Reranker`]. A
//! [`HorizonTerm`] presents those scores as a term of a `Scorer`.

mod added_embeddings;
mod explain;
mod horizon;
mod item_tables;
mod model;
pub mod network;
mod popularity;
mod profile;
mod query;
mod ranker;
mod serialization;
pub mod signals;
mod term;

pub use added_embeddings::AddedEmbeddings;
pub use horizon::Horizon;
pub use item_tables::{FactorDirections, ItemTables, MAX_FACTORS};
pub use model::{HorizonWeights, TemporalModel};
pub use network::{Network, Reranker};
pub use popularity::Popularity;
pub use query::{Query, Scratch};
pub use ranker::{Ranker, score_pool};
pub use term::{HorizonTerm, RankerCache};
