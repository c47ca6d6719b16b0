//! The names of the groups in which `replay --into` saves its progress.
//!
//! ```text
//! replay-<target>-<16 hex digits>            the resume point
//! replay-<target>-<16 hex digits>-<a|b><n>   further pages of a large one
//! ```

const HASH_DIGITS: usize = 16;

/// The group of the copy into `target` that has this hash of its source and options.
pub fn group(target: &str, hash: u64) -> String {
    format!("replay-{target}-{hash:0HASH_DIGITS$x}")
}

/// Whether [`group`] gives this name for some copy into `target`.
pub fn is_group(name: &str, target: &str) -> bool {
    after_hash(name, target) == Some("")
}

/// Whether a commit in `topic` holds part of a resume point. Such a group reads nothing, so it has no lag.
pub fn is_commit(group: &str, topic: &str, metadata: &str) -> bool {
    let is_page = |rest: &str| rest.is_empty() || rest.starts_with("-a") || rest.starts_with("-b");
    // A consumer's group may have such a name by chance, but it seldom has metadata too.
    !metadata.is_empty() && after_hash(group, topic).is_some_and(is_page)
}

fn after_hash<'a>(name: &'a str, target: &str) -> Option<&'a str> {
    let rest = name.strip_prefix("replay-")?.strip_prefix(target)?.strip_prefix('-')?;
    let (hash, rest) = rest.split_at_checked(HASH_DIGITS)?;
    hash.bytes().all(|digit| digit.is_ascii_hexdigit()).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_copys_own_commits_are_taken_for_its_resume_point() {
        let name = group("t", 0xabc);
        assert_eq!(name, "replay-t-0000000000000abc");
        assert!(is_group(&name, "t") && !is_group(&format!("{name}-a1"), "t"));
        assert!(is_commit(&name, "t", "1 true 1 AA") && is_commit(&format!("{name}-b2"), "t", "AA"));
        for (group, topic, metadata) in
            [(&*name, "t", ""), (&name, "u", "AA"), ("replay-t-nightly", "t", "AA")]
        {
            assert!(!is_commit(group, topic, metadata), "{group} in {topic}");
        }
    }
}
