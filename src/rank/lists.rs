//! The result of a top-N search.

/// One ranked list for each query, concatenated.
#[derive(Debug, Default)]
pub struct RankedLists {
    pub lengths: Vec<u32>,
    pub indices: Vec<u32>,
    pub scores: Vec<f64>,
}

impl RankedLists {
    /// The indices of each list.
    pub fn iter(&self) -> impl Iterator<Item = &[u32]> {
        let mut remaining = self.indices.as_slice();
        let lengths = self.lengths.iter();
        lengths.map(move |&length| remaining.split_off(..length as usize).unwrap_or_default())
    }

    /// Makes lists contiguous that were written `stride` entries apart.
    pub(super) fn remove_padding(&mut self, stride: usize) {
        let mut end = 0;
        for (query, &length) in self.lengths.iter().enumerate() {
            let entries = query * stride..query * stride + length as usize;
            if entries.start != end {
                self.indices.copy_within(entries.clone(), end);
                self.scores.copy_within(entries, end);
            }
            end += length as usize;
        }
        self.indices.truncate(end);
        self.scores.truncate(end);
    }
}

/// Keeps the `n` pairs of an index and a score with the highest scores, best first. Ties go to the
/// lower index.
pub fn keep_best_entries(entries: &mut Vec<(u32, f32)>, n: usize) {
    // Negative floats descend as their bits ascend; the others are mirrored. This is an involution.
    let mirror_bits = |bits: u32| if bits >> 31 == 0 { bits ^ (u32::MAX >> 1) } else { bits };
    let to_sort_key = |(index, score): (u32, f32)| {
        u64::from(mirror_bits(score.to_bits())) << 32 | u64::from(index)
    };
    let mut keys: Vec<u64> = entries.drain(..).map(to_sort_key).collect();
    if keys.len() > 2 * n {
        keys.select_nth_unstable(n);
        keys.truncate(n);
    }
    keys.sort_unstable();
    let to_entry = |&key: &u64| (key as u32, f32::from_bits(mirror_bits((key >> 32) as u32)));
    entries.extend(keys.iter().take(n).map(to_entry));
}
