//! Making a topic at the target ready for its copy: creating, adopting or growing it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tierlog_core::mirror::Stage;
use tierlog_core::settings::{EFFECTIVE, MIRROR};
use tierlog_core::{ErrorKind, Result, TopicSettings, err};
use tierlog_http::api::{MirroredPartition, MirroredTopic};

use crate::context::Context;
use crate::source::Connection;
use crate::source::messages::configs::{DescribeConfigs, SourceSetting};
use crate::source::messages::metadata::SourceTopic;

/// What the target has under a topic's name.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    /// A topic to copy into, with this many of the source's partitions.
    Ready(usize),
    /// One that is the source's no longer.
    Promoted,
}

/// An error that is not worth a retry refuses the topic.
pub(crate) async fn prepare(
    context: &Context,
    broker: &mut Connection,
    name: &Arc<str>,
    source: &SourceTopic,
) -> Result<Readiness> {
    let target = context.target();
    let count = source.partitions.len();
    let existing = match target.topic_as_copy(name).await {
        Err(error) if error.kind() == ErrorKind::UnknownTopic => {
            create(context, broker, name, count).await?;
            target.topic_as_copy(name).await?
        }
        existing => existing?,
    };

    let readiness = judge(&existing, source)?;
    let Readiness::Ready(count) = readiness else { return Ok(readiness) };
    // A partition that was added first would take others' writes until the setting came.
    if !existing.mirrored {
        target.alter_topic(name, None, &[(MIRROR.to_owned(), Some(true.to_string()))]).await?;
    }
    if existing.partitions.len() < count
        && let Err(error) = target.alter_topic(name, Some(count as u32), &[]).await
        // Another mirror may have been first.
        && target.topic_as_copy(name).await?.partitions.len() < count
    {
        return Err(error.into());
    }
    Ok(readiness)
}

fn judge(existing: &MirroredTopic, source: &SourceTopic) -> Result<Readiness> {
    let MirroredTopic { id, mirrored, partitions, .. } = existing;
    if let Some(MirroredPartition { partition, problem, .. }) =
        partitions.iter().find(|it| it.stage.is_none())
    {
        return Err(err!(
            Unavailable,
            "its partition {partition}: {}",
            problem.as_deref().unwrap_or_default()
        ));
    }
    let has = |stage| partitions.iter().any(|partition| partition.stage == Some(stage));
    if has(Stage::Promoted) && !mirrored {
        return Ok(Readiness::Promoted);
    }
    if source.id == Some(*id) {
        return Err(err!(AlreadyExists, "the target is the source itself"));
    }
    if has(Stage::Own) {
        return Err(err!(AlreadyExists, "it has records of its own at the target"));
    }
    let wanted = source.partitions.len();
    if !mirrored && partitions.len() > wanted {
        return Err(err!(
            AlreadyExists,
            "it has {} partitions at the target, and {wanted} at the source",
            partitions.len()
        ));
    }
    // Each partition that it has will say so. A new one would begin to copy the other topic.
    let is_made_again =
        partitions.iter().any(|it| it.source_id.zip(source.id).is_some_and(|(was, is)| was != is));
    let may_grow = !is_made_again && !has(Stage::Promoted);
    Ok(Readiness::Ready(if may_grow { wanted } else { wanted.min(partitions.len()) }))
}

async fn create(context: &Context, broker: &mut Connection, name: &str, partitions: usize) -> Result<()> {
    let theirs = broker.ask(&DescribeConfigs(name)).await?.map_err(|code| match code.is_retriable() {
        true => err!(Unavailable, "the source answers {code} for its settings"),
        false => err!(
            Config,
            "the source answers {code} for its settings; the mirror's user needs DescribeConfigs"
        ),
    })?;
    let settings = settings_of_copy(name, theirs, &context.options.settings);
    match context.target().create_topic(name, Some(partitions as u32), &settings).await {
        Ok(_) => tracing::info!(partitions, "created the topic {name:?}"),
        // Another mirror was first.
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

/// The source's settings, but for those that would delete the history that the copy is there to keep.
fn settings_of_copy(
    topic: &str,
    theirs: Vec<SourceSetting>,
    asked: &[(String, String)],
) -> Vec<(String, String)> {
    let mut settings = BTreeMap::new();
    for SourceSetting { name, value, is_own } in theirs {
        let has_effect = EFFECTIVE.iter().any(|(effective, _)| *effective == name);
        let deletes =
            name.starts_with("retention.") || name.starts_with("local.retention.") || name == "compaction";
        if deletes || !(is_own || has_effect) {
            continue;
        }
        match TopicSettings::parse([(&name, &value)]) {
            Ok(_) => drop(settings.insert(name, value)),
            Err(error) => tracing::warn!("a setting of the topic {topic:?} is left out: {error}"),
        }
    }
    // Connect and Streams look for the policy, so it stays, and is only kept from removing anything.
    if settings.get("cleanup.policy").is_some_and(|policy| policy.contains("compact")) {
        settings.insert("compaction".to_owned(), false.to_string());
    }
    // The target's own default could delete it too.
    settings.insert("retention.ms".to_owned(), "-1".to_owned());
    settings.extend(asked.iter().cloned());
    settings.insert(MIRROR.to_owned(), true.to_string());
    settings.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_has_no_setting_that_deletes_unless_it_is_asked_for() {
        let theirs = [
            ("cleanup.policy", "compact,delete", true),
            ("compaction", "true", true),
            ("confluent.value.schema.validation", "true", true),
            ("max.message.bytes", "5000000", false),
            ("min.insync.replicas", "2", false),
            ("retention.bytes", "1000", true),
            ("retention.ms", "1000", true),
            ("segment.ms", "1000", true),
        ];
        let theirs = theirs.map(|(name, value, is_own)| SourceSetting {
            name: name.into(),
            value: value.into(),
            is_own,
        });
        let settings = settings_of_copy("t", theirs.into(), &[("retention.ms".into(), "365d".into())]);
        let expected = [
            ("cleanup.policy", "compact,delete"),
            ("compaction", "false"),
            ("max.message.bytes", "5000000"),
            ("mirror", "true"),
            ("retention.ms", "365d"),
            ("segment.ms", "1000"),
        ];
        assert_eq!(settings, expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
}
