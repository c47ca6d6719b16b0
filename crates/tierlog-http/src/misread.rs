//! Whole numbers that were likely meant as times. A bare number is an offset, or in a record milliseconds.

use jiff::civil::DateTime;
use tierlog_core::{Offset, Result, err};

use crate::Point;

/// From September 2001 to 2100, in seconds since 1970.
const LIKELY_SECONDS: std::ops::Range<u64> = 1_000_000_000..4_102_444_800;

/// The time that a number spells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NumberAsTime {
    /// How it was read, such as `a date` or `seconds since 1970`.
    pub reading: &'static str,
    /// The same time in a form that [`Point`] takes.
    pub form: String,
}

impl NumberAsTime {
    /// The reading that a record's `timestamp` has.
    pub const MILLISECONDS: &str = "milliseconds since 1970";

    /// `None` if it spells no time of this era.
    pub fn of(number: u64) -> Option<Self> {
        Self::since_1970(number).or_else(|| Self::date(number))
    }

    fn since_1970(number: u64) -> Option<Self> {
        // Scripts give such numbers to mean "beyond any end", and must keep working.
        let is_round = number.to_string().trim_end_matches('0').len() == 1;
        if is_round || number == i32::MAX as u64 {
            return None;
        }
        let units = [
            ("seconds since 1970", 1),
            (Self::MILLISECONDS, 1_000),
            ("microseconds since 1970", 1_000_000),
            ("nanoseconds since 1970", 1_000_000_000),
        ];
        let (reading, per_second) =
            units.into_iter().find(|(_, per_second)| LIKELY_SECONDS.contains(&(number / per_second)))?;
        let ms = u128::from(number) * 1000 / u128::from(per_second);
        Some(Self { reading, form: format!("@{ms}") })
    }

    /// `20260301`, perhaps with `0930` or `093000` after it.
    fn date(number: u64) -> Option<Self> {
        let digits = number.to_string();
        let form = match digits.len() {
            8 => "%Y-%m-%d",
            12 | 14 => "%Y-%m-%dT%H:%M:%S",
            _ => return None,
        };
        let moment = DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}")).ok()?;
        let is_likely = (1970..2100).contains(&moment.year());
        is_likely.then(|| Self { reading: "a date", form: moment.strftime(form).to_string() })
    }
}

impl Point {
    /// Refuses an offset that reads as a time and that no partition has reached. It would be taken as the end of
    /// each, so that a group which was to go back skips its backlog instead.
    pub fn check_is_no_time(self, highest_end: Offset) -> Result<()> {
        let Self::Offset(offset) = self else { return Ok(()) };
        match NumberAsTime::of(offset.0) {
            Some(NumberAsTime { reading, form }) if offset > highest_end => Err(err!(
                InvalidRequest,
                "a bare number is an offset, and {offset} is past the end of every partition; \
                 if it is {reading}, write {form}"
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_form_that_is_offered_reads_as_the_time_that_was_meant() {
        for (number, meant) in [
            (20_260_301, "2026-03-01"),
            (202_603_010_930, "2026-03-01T09:30"),
            (20_260_301_093_015, "2026-03-01T09:30:15"),
            (1_772_323_200, "2026-03-01"),
            (1_772_323_200_250, "2026-03-01T00:00:00.25"),
            (1_772_323_200_000_000, "2026-03-01"),
            (1_772_323_200_000_000_000, "2026-03-01"),
        ] {
            let form = NumberAsTime::of(number).unwrap().form;
            assert_eq!(form.parse::<Point>().unwrap(), meant.parse().unwrap(), "{number}");
        }
    }

    #[test]
    fn numbers_that_stand_for_beyond_any_end_are_no_times() {
        let limits = [i32::MAX as u64, u32::MAX.into(), i64::MAX as u64, u64::MAX];
        let round = [20_000_000, 99_999_999, 1_000_000_000, 2_000_000_000, 1_000_000_000_000];
        for number in limits.into_iter().chain(round) {
            assert_eq!(NumberAsTime::of(number), None, "{number}");
        }
    }

    #[test]
    fn an_offset_that_a_partition_has_reached_is_an_offset() {
        let point = Point::Offset(Offset(20_260_301));
        assert_eq!(point.check_is_no_time(Offset(20_260_301)), Ok(()));
        assert!(point.check_is_no_time(Offset(20_260_300)).is_err());
    }
}
