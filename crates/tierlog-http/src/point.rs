//! Points in a topic's history, and dates, as people type them.
//!
//! A date is UTC unless it names a zone. One that could mean two moments is refused, never guessed.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use tierlog_core::{Error, Offset, Result, err, text};

use crate::error::quoted;

const EXAMPLES: &str = "2026-03-04, 2026-03-04T15:30 or 2026-03-04T15:30:00+01:00";

/// Where a read starts or stops, or where a group is moved to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    /// The first record that is kept.
    Earliest,
    /// Just after the last record.
    Latest,
    /// This offset, in each partition.
    Offset(Offset),
    /// This record time, in milliseconds since 1970.
    Time(i64),
}

impl Point {
    /// Reads `earliest`, `latest`, an offset, a month, a date, a date and time, a time of the present UTC day, `now`,
    /// an age such as `2h`, or `@` and milliseconds since 1970.
    pub fn parse(text: &str, now_ms: i64) -> Result<Self> {
        let text = text.trim();
        let word = text.to_lowercase();
        match word.as_str() {
            "earliest" => return Ok(Self::Earliest),
            "latest" => return Ok(Self::Latest),
            "now" => return Ok(Self::Time(now_ms)),
            _ => {}
        }
        if let Ok(offset) = text.parse() {
            return Ok(Self::Offset(Offset(offset)));
        }
        if let Some(ms) = text.strip_prefix('@').and_then(|ms| ms.parse().ok()) {
            return Ok(Self::Time(ms));
        }
        if let Ok(age) = text::parse_duration(word.strip_suffix(" ago").unwrap_or(&word)) {
            return Ok(Self::Time(now_ms.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX))));
        }
        let today = Timestamp::from_millisecond(now_ms).map(|now| TimeZone::UTC.to_datetime(now).date());
        let dated = today.ok().filter(|_| text.get(2..3) == Some(":")).map(|today| format!("{today}T{text}"));
        read_date(dated.as_deref().unwrap_or(text))?.map(Self::Time).ok_or_else(|| {
            let text = quoted(text);
            err!(
                InvalidRequest,
                "{text} is not earliest, latest, an offset, an age such as 2h, or a date such as {EXAMPLES}"
            )
        })
    }
}

/// As [`Point::parse`], with ages counted back from the present.
impl FromStr for Point {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, tierlog_core::now_ms())
    }
}

/// A form that reads back as the same point, at any time.
impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Earliest => f.write_str("earliest"),
            Self::Latest => f.write_str("latest"),
            Self::Offset(offset) => offset.fmt(f),
            Self::Time(ms) => match Timestamp::from_millisecond(ms) {
                Ok(moment) if ms >= 0 => moment.fmt(f),
                _ => write!(f, "@{ms}"),
            },
        }
    }
}

/// A date, perhaps with a time and a zone, in milliseconds since 1970.
pub(crate) fn parse_date(text: &str) -> Result<i64> {
    read_date(text.trim())?
        .ok_or_else(|| err!(InvalidRequest, "{} is not a date, such as {EXAMPLES}", quoted(text)))
}

/// `None` if it does not look like a date at all.
fn read_date(text: &str) -> Result<Option<i64>> {
    if let [_, _, _, _, b'-' | b'/', _, _] = text.as_bytes()
        && let Ok(first_of_month) = read_year_first(&format!("{text}-01"))
    {
        return Ok(Some(first_of_month.as_millisecond()));
    }
    let digits: Vec<_> = text.split(|c: char| !c.is_ascii_digit()).take(3).map(str::len).collect();
    match digits[..] {
        [1 | 2, 1 | 2, 2 | 4] if !text.get(..3).is_some_and(|start| start.contains(':')) => Err(err!(
            InvalidRequest,
            "{} is ambiguous: write the year, the month and then the day, as in {EXAMPLES}",
            quoted(text)
        )),
        [4, 2, 2] | [8, _, ..] => {
            read_year_first(text).map(|moment| Some(moment.as_millisecond())).map_err(|cause| {
                err!(InvalidRequest, "{} is not a usable date: {}", quoted(text), cause.escape_debug())
            })
        }
        _ => Ok(read_named_month(text).map(|moment| moment.as_millisecond())),
    }
}

/// ISO 8601 and what programs print that is nearly that.
fn read_year_first(text: &str) -> Result<Timestamp, String> {
    let cause = |error: jiff::Error| error.to_string().chars().take(200).collect::<String>();
    let (date, rest) = text.split_at_checked(10).unwrap_or((text, ""));
    let mut plain = date.replace(['/', '.'], "-") + &rest.replace(" +", "+").replace(" -", "-");
    let mut named = None;
    if let Some((before, zone)) =
        plain.rsplit_once(' ').filter(|(_, zone)| zone.starts_with(char::is_alphabetic))
    {
        named = Some(match zone.to_uppercase().as_str() {
            "UTC" | "GMT" | "Z" => TimeZone::UTC,
            _ if zone.contains('/') => TimeZone::get(zone).map_err(cause)?,
            _ => {
                return Err(
                    "name its zone by an offset such as +01:00, or a place such as Europe/Paris".into()
                );
            }
        });
        plain.truncate(before.len());
    }
    let pieces = Pieces::parse(&plain).map_err(cause)?;
    let zone = match pieces.to_numeric_offset() {
        Some(offset) => Some(TimeZone::fixed(offset)),
        None => named.or(pieces.to_time_zone().map_err(cause)?),
    };
    let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    zone.unwrap_or(TimeZone::UTC).to_ambiguous_timestamp(local).unambiguous().map_err(cause)
}

/// The dates of mail and HTTP, and days such as `4 March 2026`.
fn read_named_month(text: &str) -> Option<Timestamp> {
    if let Ok(moment) = jiff::fmt::rfc2822::parse(text) {
        return Some(moment.timestamp());
    }
    let forms = ["%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y"];
    let day =
        forms.iter().find_map(|form| Date::strptime(form, text).ok()).filter(|day| day.year() >= 1000)?;
    TimeZone::UTC.to_timestamp(day.to_datetime(Time::midnight())).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2026-03-04T00:00Z.
    const DAY: i64 = 1_772_582_400_000;
    const HOUR: i64 = 3_600_000;

    #[test]
    fn every_form_reads_and_is_written_back() {
        let times = [
            ("2026-03-04", 0),
            (" 2026/03/04 ", 0),
            ("2026-03", -72 * HOUR),
            ("2026/03", -72 * HOUR),
            ("4 March 2026", 0),
            ("Mar 4, 2026", 0),
            ("2026-03-04T10:00", 10 * HOUR),
            ("20260304T100000Z", 10 * HOUR),
            ("2026-03-04 10:00:00.25", 10 * HOUR + 250),
            ("2026-03-04 10:00 UTC", 10 * HOUR),
            ("2026-03-04t10:00:00z", 10 * HOUR),
            ("2026-03-04T10:00:00+02:00", 8 * HOUR),
            ("2026-03-04 10:00:00 -0500", 15 * HOUR),
            ("Wed, 04 Mar 2026 10:00:00 GMT", 10 * HOUR),
            ("09:30", 9 * HOUR + HOUR / 2),
            ("09:00:00", 9 * HOUR),
            ("2H", 10 * HOUR),
            ("1d ago", -12 * HOUR),
            ("now", 12 * HOUR),
            ("@-1", -1 - DAY),
        ];
        let others =
            [("Earliest", Point::Earliest), ("latest", Point::Latest), ("2026", Point::Offset(Offset(2026)))];
        for (text, point) in times.map(|(text, ms)| (text, Point::Time(DAY + ms))).into_iter().chain(others) {
            assert_eq!(Point::parse(text, DAY + 12 * HOUR), Ok(point), "{text}");
            assert_eq!(point.to_string().parse(), Ok(point), "{text}");
        }
    }

    #[test]
    fn a_place_names_a_zone() {
        if TimeZone::get("Europe/Paris").is_err() {
            return eprintln!("skipped: this machine has no time zone database");
        }
        for text in ["2026-03-04 10:00 Europe/Paris", "2026-03-04T10:00[Europe/Paris]"] {
            assert_eq!(parse_date(text), Ok(DAY + 9 * HOUR), "{text}");
        }
        assert!(parse_date("2026-10-25 02:30 Europe/Paris").is_err(), "the clocks show that time twice");
    }

    #[test]
    fn what_is_ambiguous_or_wrong_is_refused_with_its_cause() {
        let refusal = |text: &str| Point::parse(text, DAY).unwrap_err().to_string();
        for text in ["03/04/2026", "3.4.2026", "03-04-26", "03/04/2026 10:00"] {
            assert!(refusal(text).contains("ambiguous"), "{text}");
        }
        for text in [
            "",
            "-5",
            "soon",
            "2026-13",
            "2026-02-30",
            "2026-03-04 10:00 CST",
            "25:00",
            "2026-03-04é",
            "4 Mar 26",
        ] {
            assert!(refusal(text).contains("is not"), "{text}");
        }
    }
}
