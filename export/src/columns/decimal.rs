//! Decimals of over 18 digits, which Parquet stores as big-endian bytes in two's complement.

/// The fewest bytes that hold a signed number of this many digits.
pub fn width(precision: u8) -> usize {
    let bits = (10u128.pow(precision.into()) - 1).ilog2() + 2;
    bits.div_ceil(8) as usize
}

pub fn from_bytes(bytes: &[u8]) -> i128 {
    let sign = if bytes.first().is_some_and(|byte| *byte >= 0x80) { -1 } else { 0 };
    bytes.iter().fold(sign, |digits, byte| digits << 8 | i128::from(*byte))
}
