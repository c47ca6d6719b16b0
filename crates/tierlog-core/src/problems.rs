//! The list in which background jobs say what is wrong.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// What starts the one line about a bucket that fails.
const OUTAGE: &str = "waiting for the bucket: ";
/// A cause may name an object, and so differ at every attempt.
const LOG_NEW_CAUSE_AFTER: Duration = Duration::from_secs(10);

/// What is wrong at present, one line for each job. Clones share the list, so a server can show it while the
/// storage that it was given to is still opening.
#[derive(Clone, Debug, Default)]
pub struct Problems(Arc<Mutex<BTreeMap<&'static str, Problem>>>);

#[derive(Debug)]
struct Problem {
    text: String,
    /// What the log last said of it, and when.
    logged: (String, Instant),
}

impl Problems {
    /// Notes that `job` is in trouble, and logs it unless it already was for the same cause.
    pub fn report(&self, job: &'static str, problem: impl ToString) {
        let problem = problem.to_string();
        if self.note(job, &problem, Instant::now()) {
            tracing::warn!("{job}: {problem}");
        }
    }

    /// Says whether to log it. The first cause may be one that passes, such as a server that is still starting, and the
    /// next the one that the operator must act on.
    fn note(&self, job: &'static str, text: &str, now: Instant) -> bool {
        let mut problems = self.0.lock();
        let logged = problems.remove(job).map(|problem| problem.logged);
        let standing = logged.filter(|(said, at)| said == text || now < *at + LOG_NEW_CAUSE_AFTER);
        let is_news = standing.is_none();
        let logged = standing.unwrap_or_else(|| (text.to_owned(), now));
        problems.insert(job, Problem { text: text.to_owned(), logged });
        is_news
    }

    /// Notes that `job` works.
    pub fn clear(&self, job: &'static str) {
        if self.0.lock().remove(job).is_some() {
            tracing::info!("{job}: working again");
        }
    }

    /// Forgets every problem, when the jobs have ended.
    #[doc(hidden)]
    pub fn clear_all(&self) {
        self.0.lock().clear();
    }

    /// Every present problem.
    pub fn list(&self) -> Vec<String> {
        self.0.lock().iter().map(|(job, problem)| format!("{job}: {}", problem.text)).collect()
    }

    /// The lines for people. When the bucket fails, every job that uses it reports that in its own way, and those
    /// lines become one, which comes first. `bucket_url` is empty while it is not known.
    #[doc(hidden)]
    pub fn merge(lines: Vec<String>, bucket_url: &str) -> Vec<String> {
        let outage = lines.iter().find_map(|line| failed_request(line, bucket_url));
        let others = lines.iter().filter(|line| failed_request(line, bucket_url).is_none());
        let mut merged = Vec::new();
        merged.extend(outage.map(|cause| format!("{OUTAGE}{cause}")));
        merged.extend(others.cloned());
        merged
    }

    /// Whether two merged lines tell of the same fault. Those of one outage differ in the object that they name.
    #[doc(hidden)]
    pub fn are_alike(one: &str, other: &str) -> bool {
        one == other || (one.starts_with(OUTAGE) && other.starts_with(OUTAGE))
    }
}

/// The cause in a line, if that is a request to the bucket that failed. Such a cause has the bucket or the request as
/// its subject. Damage has the object as its subject, and so keeps a line of its own.
fn failed_request<'a>(line: &'a str, bucket_url: &str) -> Option<&'a str> {
    if let Some((_, cause)) = line.split_once(OUTAGE) {
        return Some(cause);
    }
    if let Some(cause) = line.strip_prefix("the bucket: ") {
        return Some(cause);
    }
    if bucket_url.is_empty() || line.starts_with("stopped: ") {
        return None;
    }
    let subjects =
        [format!("{bucket_url} "), format!("the bucket {bucket_url} "), "a request for ".to_owned()];
    let mut causes = line.match_indices(": ").map(|(at, separator)| &line[at + separator.len()..]);
    causes.find(|cause| subjects.iter().any(|subject| cause.starts_with(subject)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_cause_is_logged_but_not_at_every_attempt() {
        let problems = Problems::default();
        let began = Instant::now();
        let reports = [(0, "refused"), (1, "no certificate"), (10, "no certificate"), (99, "no certificate")];
        let logged =
            reports.map(|(second, text)| problems.note("etcd", text, began + Duration::from_secs(second)));
        assert_eq!(logged, [true, false, true, false]);
        assert_eq!(problems.list(), ["etcd: no certificate"]);
    }

    #[test]
    fn an_outage_is_one_line_and_hides_no_other_problem() {
        let lines = [
            "reading: archives/1 in s3://b: it is missing",
            "log 0: uploading the tail: s3://b is unreachable (Connection refused)",
            "log 0: checking leadership: s3://b answers 503 for epochs/2",
            "reading the catalog: a request for catalog/3 to s3://b failed: reset",
            "the bucket: s3://b gave no answer for tail/4 in 10s",
            "fsync: no space left",
        ];
        let merged = Problems::merge(lines.map(String::from).into(), "s3://b");
        let outage = "waiting for the bucket: s3://b is unreachable (Connection refused)";
        assert_eq!(merged, [outage, lines[0], lines[5]]);
        assert_eq!(Problems::merge(merged.clone(), "s3://b"), merged);
    }
}
