//! A fitted model and its queries, for every solver.

mod attachment;
mod audience;
mod explain;
mod horizon;
mod index_cache;
mod output;
mod predict;
mod preference;
mod recommend;
mod relevance;
mod score_bounds;
mod selection;
mod serialization;
mod similar;
mod snapshot;
mod update;
mod vectors;

pub use explain::Explanation;
pub use index_cache::SimilarityMetric;
pub use output::OutputTransform;
pub use preference::PreferenceScale;
pub use recommend::RecommendOptions;
pub use relevance::Relevance;
pub use snapshot::Model;
