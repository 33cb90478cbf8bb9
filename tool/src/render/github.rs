//! GitHub Actions' workflow commands, which annotate the lines of a pull request.

use super::diagnostics::{self, Severity};
use crate::text::printable;
use cuvet_analyzer::Report;
use std::io::{self, Write};

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let list = diagnostics::of(report);
    for it in &list {
        let command = match it.severity {
            Severity::NoEvidence | Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Note => "notice",
            Severity::Accepted => continue,
        };
        let file = it.file().map(|file| format!("file={},", property(file))).unwrap_or_default();
        let line = it.file().and(it.line()).map(|line| format!("line={line},")).unwrap_or_default();
        let message = it.lines().map(|line| data(&line)).collect::<Vec<_>>().join("%0A");
        writeln!(out, "::{command} {file}{line}title=cuvet {}::{message}", it.rule)?;
    }
    writeln!(out, "cuvet {}: {}", diagnostics::verdict(report), diagnostics::tally(&list))
}

fn data(text: &str) -> String {
    printable(text).replace('%', "%25")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}
