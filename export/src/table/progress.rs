//! All that an exporter needs to carry on, which each commit stores in the table.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tierlog_core::Topic;

use crate::coverage::Coverage;
use crate::decoder::Decoding;
use crate::location::Location;

/// An unknown field is refused: it is a later release's, and to drop it could repeat or lose records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Progress {
    pub topic: String,
    /// A topic that is made again has the same name and offsets, and only this tells it apart.
    pub topic_id: String,
    pub coverage: Coverage,
    /// `None` until there has been a value to choose by.
    pub decoding: Option<Decoding>,
    pub uses_registry: bool,
}

impl Progress {
    pub fn new(topic: &Topic, coverage: Coverage) -> Self {
        let topic_id = topic.id.to_string();
        Self { topic: topic.name.clone(), topic_id, coverage, decoding: None, uses_registry: false }
    }

    /// Checks what was read from the table at `location`.
    pub fn check_topic(&self, topic: &Topic, location: &Location) -> Result<()> {
        let how = if self.topic == topic.name { ", which was deleted or is in another log" } else { "" };
        ensure!(
            self.topic_id == topic.id.to_string(),
            "--to {location} holds another table, of another topic: {:?} with the id {}{how}; export to a new --to",
            self.topic,
            self.topic_id.escape_debug()
        );
        ensure!(self.coverage.is_sound(), "the progress that is stored in {location} is damaged");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays_as_it_is() {
        let stored = concat!(
            r#"{"topic":"orders","topic-id":"1f","coverage":{"start":{"offset":0},"#,
            r#""windows":[{"offsets":[]},{"since-ms":1000,"offsets":[7,9]}]},"#,
            r#""decoding":"json","uses-registry":false}"#
        );
        let progress: Progress = serde_json::from_str(stored).unwrap();
        assert_eq!(progress.coverage.next(1, 1).0, 9);
        assert_eq!(serde_json::to_string(&progress).unwrap(), stored);
    }
}
