//! A point as it was typed: what else it may have meant, and the spelling that equal points share.

use std::fmt;
use std::str::FromStr;

use tierlog_core::settings::month_warning;
use tierlog_http::Point;
use tierlog_storage::Offset;

const DAY_MS: i64 = 86_400_000;

#[derive(Clone)]
pub struct TypedPoint {
    pub typed: String,
    pub point: Point,
}

/// Why a point may not be the one that was meant.
pub enum Ambiguity {
    /// An age with a capital M, which is minutes and not months.
    Minutes(String),
    /// A date or a count since 1970, which is taken as an offset that no partition has reached.
    TimeAsOffset(tierlog_storage::Error),
    /// Any other offset that no partition has reached.
    PastTheEnd(Offset),
}

impl FromStr for TypedPoint {
    type Err = tierlog_storage::Error;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        Ok(Self { typed: typed.to_owned(), point: typed.parse()? })
    }
}

impl TypedPoint {
    /// `highest_end` is that of the partitions that it applies to, and matters only for an offset.
    pub fn ambiguity(&self, highest_end: Offset) -> Option<Ambiguity> {
        if let Err(error) = self.point.check_is_no_time(highest_end) {
            return Some(Ambiguity::TimeAsOffset(error));
        }
        match self.point {
            Point::Offset(offset) if offset > highest_end => Some(Ambiguity::PastTheEnd(offset)),
            Point::Time(_) if self.relative_ms().is_some() => {
                month_warning(&self.typed).map(Ambiguity::Minutes)
            }
            _ => None,
        }
    }

    /// One spelling for all that mean the same whenever they are typed. Resume points are named after it, so it
    /// must not change.
    pub fn canonical(&self) -> String {
        if let Some(ms) = self.relative_ms() {
            return format!("relative {ms}");
        }
        let text = self.point.to_string();
        text.strip_suffix("T00:00:00Z").unwrap_or(&text).to_owned()
    }

    /// For an age or a time of today, what it would have meant at the start of 1970.
    fn relative_ms(&self) -> Option<i64> {
        match [0, DAY_MS].map(|now_ms| Point::parse(&self.typed, now_ms)) {
            [Ok(Point::Time(first)), Ok(Point::Time(second))] if first != second => Some(first),
            _ => None,
        }
    }
}

impl fmt::Display for Ambiguity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Minutes(warning) => warning.fmt(f),
            Self::TimeAsOffset(error) => error.fmt(f),
            Self::PastTheEnd(offset) => {
                write!(f, "offset {offset} is past the end of every partition, and is taken as the end")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_points_share_a_spelling() {
        for (canonical, spellings) in [
            ("2025-06-01", ["2025-06", "1 June 2025", "@1748736000000"]),
            ("2025-06-01T08:00:00Z", ["2025-06-01T08:00", "2025-06-01 10:00+02:00", "2025/06/01 08:00 UTC"]),
            ("relative -604800000", ["7d", "168H", "1week ago"]),
            ("relative 34200000", ["09:30", "09:30:00", "10:30+01:00"]),
            ("7", ["7", " 007", "+7"]),
        ] {
            for typed in spellings {
                assert_eq!(typed.parse::<TypedPoint>().unwrap().canonical(), canonical, "{typed}");
            }
        }
    }
}
