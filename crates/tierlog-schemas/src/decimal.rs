//! Decimals, whose digits both Avro and Confluent's Protobuf store as a big-endian two's-complement integer.

use num_bigint::BigInt;

use crate::error::undecodable;
use crate::{Undecodable, limits};

/// The most digits that an `i128`, Parquet and Iceberg all hold.
pub(crate) const MAX_PRECISION: u8 = 38;
/// A scale is the value's own claim, so a larger one is written as an exponent rather than as zeros.
const MAX_PLAIN_SCALE: usize = 100;

fn integer(bytes: &[u8]) -> Result<BigInt, Undecodable> {
    if bytes.len() > limits::DECIMAL_BYTES {
        return Err(undecodable!("a decimal is over the limit of {} bytes", limits::DECIMAL_BYTES));
    }
    Ok(BigInt::from_signed_bytes_be(bytes))
}

/// The digits, of which there may be `precision`.
pub(crate) fn unscaled(bytes: &[u8], precision: u8) -> Result<i128, Undecodable> {
    i128::try_from(integer(bytes)?)
        .ok()
        .filter(|digits| digits.unsigned_abs() < 10_u128.pow(precision.into()))
        .ok_or_else(|| undecodable!("a decimal has more than its {precision} digits"))
}

/// A decimal of any precision, as text.
pub(crate) fn text(bytes: &[u8], scale: i64) -> Result<String, Undecodable> {
    Ok(with_point(&integer(bytes)?.to_string(), scale))
}

/// Divides an integer in base ten by ten to the power of `scale`. The result is a number in JSON.
pub(crate) fn with_point(integer: &str, scale: i64) -> String {
    match usize::try_from(scale) {
        Ok(0) => integer.to_owned(),
        Ok(scale @ ..=MAX_PLAIN_SCALE) => {
            let (sign, digits) = integer.split_at(usize::from(integer.starts_with('-')));
            let digits = format!("{digits:0>width$}", width = scale + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale);
            format!("{sign}{whole}.{fraction}")
        }
        _ => format!("{integer}E{}", -i128::from(scale)),
    }
}
