//! A test's or a cell's report, as the Python package takes it: finished text, and the lines to put that at.

use super::{gate, text};
use crate::text::printable;
use cuvet_analyzer::gate::{Judgement, Outcome, Status};
use cuvet_analyzer::{Level, Location};
use serde_json::{Value, json};
use std::io::{self, Write};

pub fn of(Judgement { report, used_cuda }: &Judgement) -> io::Result<Value> {
    let none = Outcome::default();
    let outcome = report.gate.as_ref().unwrap_or(&none);
    let (mut errors, mut warnings, mut accepted) = (Vec::new(), Vec::new(), 0);
    for finding in &report.findings {
        if finding.status.is_some_and(Status::is_accepted) {
            accepted += 1;
            continue;
        }
        let place = finding.location.as_ref();
        let is_inner = |frame: &&Location| place.is_none_or(|it| (&it.file, it.line) != (&frame.file, frame.line));
        let callers = finding.stack.iter().skip_while(is_inner).skip(1);
        let entry = diagnostic(place.into_iter().chain(callers), |out| text::finding(out, finding, &[], false))?;
        if finding.level == Level::Deny { &mut errors } else { &mut warnings }.push(entry);
    }
    for regression in &outcome.regressions {
        let place = regression.sites.first().and_then(|it| it.location.as_ref());
        errors.push(diagnostic(place, |out| gate::regression(out, regression))?);
    }
    for why in &outcome.no_evidence {
        errors.push(diagnostic(None, |out| writeln!(out, "error[no-evidence]: {}", printable(why)))?);
    }
    let blind_spots = text::blind_spots(report).into_iter().filter(|_| *used_cuda);
    let not_checked = blind_spots.map(|(why, rules)| printable(&format!("by {}: {why}", rules.join(", "))).to_string());
    Ok(json!({
        "errors": errors, "warnings": warnings, "used_cuda": used_cuda, "accepted": accepted,
        "improvements": Vec::from_iter(outcome.improvements.iter().map(|it| printable(it).to_string())),
        "not_checked": Vec::from_iter(not_checked),
    }))
}

fn diagnostic<'a>(
    stack: impl IntoIterator<Item = &'a Location>,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<Value> {
    let mut styled = Vec::new();
    write(&mut styled)?;
    let text = anstream::adapter::strip_str(&String::from_utf8_lossy(&styled)).to_string();
    Ok(json!({"text": text.trim_end(), "stack": Vec::from_iter(stack)}))
}
