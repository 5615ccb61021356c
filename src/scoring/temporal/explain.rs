//! Splits a temporal score into the items of the history, popularity, trend and repeat.
//!
//! The score is compared with that of a reference item, which has the catalog's mean item signals
//! and no relation to the user. Between the two, the network is replaced by the linear function
//! that changes by the same amount, so every signal has one effective weight.

use super::popularity::{DECAY_COUNT, ItemCounts};
use super::profile::VIEW_COUNT;
use super::query::{Query, Scratch, get_transitions};
use super::signals::{
    DENSE, ITEM, ITEM_AGE_INDEX, ItemSignals, LINEAR_COUNT, LinearWeights, RELATIVE, REPEAT,
    Signals, TRANSITION, compute_item_signals,
};
use super::term::HorizonTerm;
use crate::kernel::dot;
use crate::scoring::Attribution;

impl HorizonTerm {
    /// `history` holds the user's distinct items, ascending. `item` must be known.
    pub(super) fn attribute_score(&self, user: u32, history: &[u32], item: u32) -> Attribution {
        let (scores, scratch) =
            (self.get_user_scores(user), &mut Scratch::new(&self.ranker.tables));
        let (query, pool) = (self.create_query(user, scratch), &scores.retrieval.pool);
        let pool_index = pool.iter().position(|&member| member == item);
        let row = match pool_index {
            Some(index) => self.compute_pool_signals(&query, pool, scratch).0[index],
            None => query.compute_signals(&[item], scratch)[0],
        };
        let mut reference = row;
        reference[..LINEAR_COUNT].fill(0.0);
        reference[ITEM].copy_from_slice(&self.compute_mean_item_signals());

        let mut weights = self.ranker.weights;
        let reference_score = dot(&reference[..LINEAR_COUNT], &weights);
        let mut offset = [reference_score - scores.normalizer];
        if pool_index.is_some() {
            reference[RELATIVE.start] += reference_score - dot(&row[..LINEAR_COUNT], &weights);
            let reranker = &self.model.weights[self.horizon as usize].reranker;
            let multipliers = reranker.compute_multipliers(&row, &reference);
            // The linear score is itself an input of the network.
            for (weight, multiplier) in weights.iter_mut().zip(multipliers) {
                *weight += *weight * multipliers[RELATIVE.start] + multiplier;
            }
            offset[0] += scores.shift;
            reranker.add_corrections(vec![reference], &mut offset);
        }

        let weigh = |signals: &[f32], start: usize| -> f32 {
            signals.iter().zip(&weights[start..]).map(|(signal, weight)| signal * weight).sum()
        };
        let mut steady_signals = self.compute_steady_item_signals(item);
        steady_signals[ITEM_AGE_INDEX] = reference[ITEM_AGE_INDEX];
        let [actual, steady, mean] =
            [&row[ITEM], &steady_signals, &reference[ITEM]].map(|signals| weigh(signals, 0));
        let mut terms =
            vec![("offset", offset[0]), ("popularity", steady - mean), ("trend", actual - steady)];

        let mut contributions = vec![0.0; history.len()];
        let shares = compute_entry_shares(&query, &row, &weights, item);
        for (seen_item, share) in query.seen_items().zip(shares) {
            if seen_item == item {
                terms.push(("repeat", share + weigh(&row[REPEAT], REPEAT.start)));
            } else if let Ok(index) = history.binary_search(&seen_item) {
                contributions[index] = share;
            }
        }
        if query.profile.entries.is_empty() && row[DENSE].iter().any(|&cosine| cosine != 0.0) {
            terms.push(("user_features", weigh(&row[DENSE], DENSE.start)));
        }
        Attribution::from_baseline_terms(terms, contributions)
    }

    fn compute_mean_item_signals(&self) -> ItemSignals {
        let rows = &self.ranker.tables.signals;
        std::array::from_fn(|signal| {
            (rows.iter().map(|row| f64::from(row[signal])).sum::<f64>() / rows.len() as f64) as f32
        })
    }

    /// The item's signals if its share of the recent events equaled its share of all users.
    fn compute_steady_item_signals(&self, item: u32) -> ItemSignals {
        let all_counts = &self.model.popularity.items;
        let counts = all_counts.get(item as usize).copied().unwrap_or_default();
        let sum_over_items = |get_count: &dyn Fn(&ItemCounts) -> f32| -> f64 {
            all_counts.iter().map(|counts| f64::from(get_count(counts))).sum()
        };
        let share = f64::from(counts.users) / sum_over_items(&|counts| counts.users).max(1.0);
        let decayed: [f32; DECAY_COUNT] = std::array::from_fn(|index| {
            (share * sum_over_items(&|counts| counts.decayed[index])) as f32
        });
        let factor_norm = self.ranker.tables.factor_norms[item as usize];
        compute_item_signals(&ItemCounts { decayed, ..counts }, factor_norm)
    }
}

/// For each entry of the profile, its part of the weighted dense and transition signals in `row`.
fn compute_entry_shares(
    query: &Query,
    row: &Signals,
    weights: &LinearWeights,
    item: u32,
) -> Vec<f32> {
    let vectors = &query.tables.vectors;
    let mut shares = vec![0.0; query.profile.entries.len()];
    let blocks = query.tables.block_ranges().into_iter().zip(query.view_norms);
    for ((block, view_norms), weights) in blocks.zip(weights[DENSE].chunks(VIEW_COUNT)) {
        let get_block = |item: u32| &vectors.row(item as usize)[block.clone()];
        for (share, entry) in shares.iter_mut().zip(&query.profile.entries) {
            let views = (0..VIEW_COUNT).filter(|&view| view_norms[view] > 0.0);
            let weight: f32 = views.map(|v| weights[v] * entry.weights[v] / view_norms[v]).sum();
            *share += weight * dot(get_block(entry.item), get_block(item));
        }
    }
    // A transition signal is √(Σ terms), of which each term causes term / signal.
    for &source in &query.sources {
        let transitions = get_transitions(query.tables, &query.profile.entries[source]);
        let Ok(index) = transitions.targets.binary_search(&item) else { continue };
        let terms = transitions.weights.map(|view| transitions.channels[index].map(|c| view * c));
        let terms = terms.as_flattened().iter().zip(TRANSITION);
        for (term, signal) in terms.filter(|&(_, signal)| row[signal] > 0.0) {
            shares[source] += weights[signal] * term / row[signal];
        }
    }
    shares
}
