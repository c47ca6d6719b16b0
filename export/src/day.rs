//! Record times as a table holds them, and the days that it is partitioned by.

use chrono::{DateTime, Datelike};

pub const DAY_MS: i64 = 86_400_000;
/// The years 1 to 9999, beyond which engines fail to read a timestamp.
const READABLE_MS: std::ops::Range<i64> = -62_135_596_800_000..253_402_300_800_000;
/// What Kafka's clients send for a record that has no time.
const NO_TIMESTAMP: i64 = -1;

/// UTC days since 1970, or `None` for records with no usable time.
pub type Day = Option<i32>;

pub fn micros(timestamp_ms: i64) -> Option<i64> {
    (timestamp_ms != NO_TIMESTAMP && READABLE_MS.contains(&timestamp_ms)).then(|| timestamp_ms * 1000)
}

pub fn of(timestamp_ms: i64) -> Day {
    micros(timestamp_ms).map(|_| timestamp_ms.div_euclid(DAY_MS) as i32)
}

/// As 2026-03-17.
pub fn name(day: Day) -> Option<String> {
    let date = DateTime::from_timestamp_millis(i64::from(day?) * DAY_MS)?;
    Some(format!("{:04}-{:02}-{:02}", date.year(), date.month(), date.day()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_round_down_and_end_where_engines_do() {
        assert_eq!(name(of(-2)).as_deref(), Some("1969-12-31"));
        assert_eq!(name(of(READABLE_MS.start)).as_deref(), Some("0001-01-01"));
        assert_eq!(name(of(READABLE_MS.end - 1)).as_deref(), Some("9999-12-31"));
        assert_eq!([NO_TIMESTAMP, READABLE_MS.end, i64::MIN].map(of), [None; 3]);
    }
}
