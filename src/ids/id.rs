//! An external user or item id.

use std::hash::{Hash, Hasher};

/// The index that a lookup returns for an absent id.
pub const UNKNOWN_INDEX: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Id<'a> {
    /// Any value of `i64` or `u64`.
    Integer(i128),
    /// UTF-8 bytes.
    Text(&'a [u8]),
}

impl Hash for Id<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match *self {
            Id::Integer(value) => state.write_u64(value as u64),
            Id::Text(bytes) => state.write(bytes),
        }
    }
}

impl Id<'_> {
    /// Returns the id as a 64-bit integer. Text must be in canonical decimal form: "7", but not
    /// "007" or "+7".
    #[inline(always)]
    pub fn to_integer(self) -> Option<i128> {
        let value = match self {
            Id::Integer(value) => value,
            Id::Text(bytes @ ([b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..])) => {
                str::from_utf8(bytes).ok()?.parse().ok()?
            }
            Id::Text(_) => return None,
        };
        (i64::MIN.into()..=u64::MAX.into()).contains(&value).then_some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn to_integer_accepts_only_canonical_decimal_text() {
        for value in [0, -7, i128::from(i64::MIN), i128::from(u64::MAX)] {
            assert_eq!(Id::Text(value.to_string().as_bytes()).to_integer(), Some(value));
        }
        for text in ["", "007", "+7", "-0", " 7", "7.0", "18446744073709551616"] {
            assert_eq!(Id::Text(text.as_bytes()).to_integer(), None, "{text}");
        }
    }
}
