//! A loop for scatters whose addresses come from a lookup table.

const BATCH_SIZE: usize = 4;

/// Calls `visit(key, value, look_up(key))` for each pair of `keys` and `values` in order. A few
/// lookups run ahead of the visits, so a visit must not change what a later key looks up.
///
/// Where speculative store bypass is disabled, as on many cloud hosts, a load waits for the address
/// of every earlier store. Batching the lookups keeps their latencies from adding up.
#[inline(always)]
pub fn for_each_with_lookup<K: Copy, V>(
    keys: &[K],
    values: &[V],
    mut look_up: impl FnMut(K) -> u32,
    mut visit: impl FnMut(K, &V, u32),
) {
    let (key_batches, remaining_keys) = keys.as_chunks::<BATCH_SIZE>();
    let (value_batches, remaining_values) = values[..keys.len()].as_chunks::<BATCH_SIZE>();
    for (keys, values) in key_batches.iter().zip(value_batches) {
        let mut results = [0; BATCH_SIZE];
        for offset in 0..BATCH_SIZE {
            results[offset] = look_up(keys[offset]);
        }
        for offset in 0..BATCH_SIZE {
            visit(keys[offset], &values[offset], results[offset]);
        }
    }
    for (&key, value) in remaining_keys.iter().zip(remaining_values) {
        visit(key, value, look_up(key));
    }
}
