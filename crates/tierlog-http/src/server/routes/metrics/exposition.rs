//! Prometheus's text format, version 0.0.4.

use std::fmt::{Display, Write};

use tierlog_server::Flow;

/// A name that ends in `_total` is a counter's, and any other a gauge's.
#[derive(Default)]
pub(super) struct Exposition {
    pub text: String,
    family: &'static str,
}

impl Exposition {
    /// A family with one sample and no labels.
    pub(super) fn single(&mut self, name: &'static str, help: &str, value: impl Display) {
        self.family(name, help).sample(&[], value);
    }

    /// Begins a family, to which the samples that follow belong.
    pub(super) fn family(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.begin(name, help, if name.ends_with("_total") { "counter" } else { "gauge" })
    }

    pub(super) fn histograms(&mut self, name: &'static str, help: &str) -> &mut Self {
        self.begin(name, help, "histogram")
    }

    pub(super) fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) -> &mut Self {
        self.line("", labels, value)
    }

    pub(super) fn histogram(&mut self, labels: &[(&str, &str)], flow: &Flow) {
        let mut all = 0;
        for (bound, count) in flow.histogram() {
            let bound = bound.map_or("+Inf".to_owned(), |bound| bound.as_secs_f64().to_string());
            self.line("_bucket", &[labels, &[("le", &bound)]].concat(), count);
            all = count;
        }
        self.line("_sum", labels, flow.total_time().as_secs_f64()).line("_count", labels, all);
    }

    fn begin(&mut self, name: &'static str, help: &str, kind: &str) -> &mut Self {
        // Writing to a `String` cannot fail.
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        self.family = name;
        self
    }

    fn line(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) -> &mut Self {
        let escaped = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<_> =
            labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        // Writing to a `String` cannot fail.
        let _ = writeln!(self.text, "{}{suffix}{labels} {value}", self.family);
        self
    }
}
