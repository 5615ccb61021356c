//! The embeddings of a refit, which continue from the previous ones on the events since then.

use crate::error::Result;
use crate::events::LogPrefix;
use crate::scoring::temporal::TemporalModel;
use crate::solver::RowKeys;
use crate::solver::sequence_embedding::EmbeddingTrainer;
use crate::training::refit::Refit;

/// A trainer that has covered the events of `whole` that `previous` was fitted to.
pub fn resume_embedding_trainer<'a>(
    refit: Refit,
    previous: &TemporalModel,
    whole: &LogPrefix,
    keys: RowKeys<'a>,
    epochs: f32,
    seed: u64,
) -> Result<EmbeddingTrainer<'a>> {
    // The events that updates added have advanced the timeline beyond 1, but trained no embedding.
    let new_share = refit.change.overall.max(previous.timeline.now() - 1.0);
    let mut trained = whole.log.truncate_at(whole.now - new_share);
    let (histories, indices) = (refit.previous.model.histories(), refit.previous.indices);
    if histories.is_complete() {
        for (length, &user) in trained.lengths.iter_mut().zip(indices.user) {
            *length = (*length).min(histories.events().get_sequence(user).len() as u32);
        }
    }
    let get_previous = |item: usize| {
        let index = indices.item[item] as usize;
        (index < previous.embeddings.row_count()).then(|| previous.embeddings.row(index))
    };
    let mut trainer = EmbeddingTrainer::new(keys, seed)?;
    trainer.resume_from(&trained, epochs, refit.previous.settings.generation, get_previous);
    Ok(trainer)
}
