//! The gradient of the sampled softmax loss for a few batches.
//!
//! The work is split in two stages, so that each has far more tasks than there are batches. The first
//! takes a few segments through the forward and backward pass. The second sums the gradient of a few
//! negatives over all segments of their batch.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::{Accum, Par};

use super::{DIMENSION, Vector};
use crate::dense::{view_columns, view_columns_mut};
use crate::error::Result;
use crate::kernel::{add_scaled, apply_softmax, dot, normalize, run_vectorized};
use crate::random::Draw;
use crate::runtime::{Job, chunk_ranges, partition_by_cost};

/// With the target, a row of logits fills whole SIMD vectors.
pub const NEGATIVE_COUNT: usize = 255;
const DECAY: f32 = 0.75;
const SCALE: f32 = 8.0;
const MIN_TASK_TARGETS: usize = 12;
const NEGATIVES_PER_TASK: usize = 16;

/// Consecutive events of one sequence, of which those from `first_target` on are predicted.
#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub items: &'a [u32],
    pub first_target: usize,
    /// A function of the user's key and of the position in their sequence.
    pub draw: Draw,
}

impl Segment<'_> {
    pub fn target_count(&self) -> usize {
        self.items.len() - self.first_target
    }
}

/// Segments that share their `negatives`, of which there are [`NEGATIVE_COUNT`].
pub struct Batch<'a> {
    pub segments: &'a [Segment<'a>],
    pub negatives: Vec<u32>,
}

/// The gradient for each occurrence of an item, tangent to the unit sphere.
pub struct Gradients {
    pub items: Vec<u32>,
    pub gradients: Vec<Vector>,
}

impl Gradients {
    /// Removes from each of `gradients` its component along the item's vector.
    fn project_onto_sphere(
        items: Vec<u32>,
        vectors: &[Vector],
        mut gradients: Vec<Vector>,
    ) -> Self {
        for (gradient, vector) in gradients.iter_mut().zip(vectors) {
            add_scaled(-dot(gradient, vector), vector, gradient);
        }
        Self { items, gradients }
    }
}

/// The result of the first stage for some segments of one batch.
struct SegmentPass {
    gradients: Gradients,
    /// For each predicted event, its normalized context.
    queries: Vec<Vector>,
    /// For each predicted event, ∂loss/∂logit of the negatives and then of the target.
    slopes: Vec<[f32; NEGATIVE_COUNT + 1]>,
}

#[derive(Clone, Copy)]
struct Example {
    /// The index of the predicted event among the segments' items.
    target_row: usize,
    /// The components of the context that dropout kept, and the length of what remained.
    mask: u64,
    norm: f32,
}

/// For each batch in turn, the gradients of its negatives and then those of its segments' items.
pub fn compute_gradients(
    job: &Job,
    embeddings: &[Vector],
    batches: &[Batch],
) -> Result<Vec<Gradients>> {
    let tasks = batches.iter().enumerate().flat_map(|(index, Batch { segments, .. })| {
        let ranges =
            partition_by_cost(segments.iter().map(Segment::target_count), MIN_TASK_TARGETS);
        ranges.into_iter().map(move |range| (index, &segments[range]))
    });
    let passes = job.map(tasks, |(index, segments)| {
        (index, run_segment_pass(embeddings, segments, &batches[index].negatives))
    })?;

    let tasks = (0..batches.len()).flat_map(|index| {
        chunk_ranges(NEGATIVE_COUNT, NEGATIVES_PER_TASK).map(move |range| (index, range))
    });
    let mut parts = job.map(tasks, |(index, range)| {
        let passes = passes.iter().filter(|pass| pass.0 == index).map(|pass| &pass.1);
        let gradients = sum_negative_gradients(passes, range.clone());
        let items = batches[index].negatives[range].to_vec();
        let vectors = gather_vectors(embeddings, &items);
        (index, Gradients::project_onto_sphere(items, &vectors, gradients))
    })?;
    parts.extend(passes.into_iter().map(|(index, pass)| (index, pass.gradients)));
    parts.sort_by_key(|&(index, _)| index);
    Ok(parts.into_iter().map(|(_, gradients)| gradients).collect())
}

fn gather_vectors(embeddings: &[Vector], items: &[u32]) -> Vec<Vector> {
    items.iter().map(|&item| embeddings[item as usize]).collect()
}

fn run_segment_pass(embeddings: &[Vector], segments: &[Segment], negatives: &[u32]) -> SegmentPass {
    let items: Vec<u32> = segments.iter().flat_map(|segment| segment.items).copied().collect();
    let vectors = gather_vectors(embeddings, &items);

    // Forward pass. A target that repeats an item of its context is left to the repeat signals.
    let (mut examples, mut queries) = (Vec::new(), Vec::with_capacity(items.len()));
    let mut start = 0;
    for segment in segments {
        let mut context = [0.0; DIMENSION];
        for (index, item) in segment.items.iter().enumerate() {
            if index >= segment.first_target && !segment.items[..index].contains(item) {
                // Drops a quarter of the components.
                let draw = segment.draw.derive(index as u32);
                let mask = draw.0 | draw.derive(0).0;
                let mut query = apply_mask(&context, mask);
                let norm = normalize(&mut query).max(1e-3);
                examples.push(Example { target_row: start + index, mask, norm });
                queries.push(query);
            }
            context = std::array::from_fn(|k| DECAY * context[k] + vectors[start + index][k]);
        }
        start += segment.items.len();
    }

    // Each row holds the negatives' logits and then the target's, and becomes ∂loss/∂logit.
    let mut slopes = vec![[0.0; NEGATIVE_COUNT + 1]; examples.len()];
    let negative_vectors = gather_vectors(embeddings, negatives);
    let negatives = view_columns(&negative_vectors);
    let output = view_columns_mut(&mut slopes).subrows_mut(0, NEGATIVE_COUNT);
    matmul(output, Accum::Replace, negatives.transpose(), view_columns(&queries), SCALE, Par::Seq);
    for ((row, query), example) in slopes.iter_mut().zip(&queries).zip(&examples) {
        row[NEGATIVE_COUNT] = SCALE * dot(query, &vectors[example.target_row]);
        apply_softmax(row);
        row[NEGATIVE_COUNT] -= 1.0;
    }

    // Backward pass.
    let mut gradients = vec![[0.0; DIMENSION]; items.len()];
    let mut query_gradients = vec![[0.0; DIMENSION]; examples.len()];
    let output = view_columns_mut(&mut query_gradients);
    let negative_slopes = view_columns(&slopes).subrows(0, NEGATIVE_COUNT);
    matmul(output, Accum::Replace, negatives, negative_slopes, SCALE, Par::Seq);
    let mut example_index = examples.len();
    for segment in segments.iter().rev() {
        let mut context_gradient = [0.0; DIMENSION];
        for row in (start - segment.items.len()..start).rev() {
            add_scaled(1.0, &context_gradient, &mut gradients[row]);
            context_gradient = context_gradient.map(|value| DECAY * value);
            if example_index > 0 && examples[example_index - 1].target_row == row {
                example_index -= 1;
                let Example { mask, norm, .. } = examples[example_index];
                let slope = SCALE * slopes[example_index][NEGATIVE_COUNT];
                let (query, gradient) =
                    (&queries[example_index], &mut query_gradients[example_index]);
                add_scaled(slope, query, &mut gradients[row]);
                add_scaled(slope, &vectors[row], gradient);
                add_scaled(-dot(gradient, query), query, gradient);
                add_scaled(norm.recip(), &apply_mask(gradient, mask), &mut context_gradient);
            }
        }
        start -= segment.items.len();
    }
    let gradients = Gradients::project_onto_sphere(items, &vectors, gradients);
    SegmentPass { gradients, queries, slopes }
}

/// The gradients of the negatives in `range`, from all `passes` of their batch.
fn sum_negative_gradients<'a>(
    passes: impl Iterator<Item = &'a SegmentPass>,
    range: Range<usize>,
) -> Vec<Vector> {
    let mut gradients = vec![[0.0; DIMENSION]; range.len()];
    for SegmentPass { queries, slopes, .. } in passes {
        let slopes = view_columns(slopes).subrows(range.start, range.len());
        let output = view_columns_mut(&mut gradients);
        matmul(output, Accum::Add, view_columns(queries), slopes.transpose(), SCALE, Par::Seq);
    }
    gradients
}

/// Dropout: keeps component k if bit k of `mask` is set.
fn apply_mask(vector: &Vector, mask: u64) -> Vector {
    run_vectorized(
        #[inline(always)]
        || {
            let mut masked = *vector;
            for (k, value) in masked.iter_mut().enumerate() {
                *value = if (mask >> k) & 1 == 1 { *value } else { 0.0 };
            }
            masked
        },
    )
}
