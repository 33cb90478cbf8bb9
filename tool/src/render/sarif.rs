//! SARIF 2.1.0, for code scanning.

use super::diagnostics::{self, Diagnostic, Severity};
use crate::text::printable;
use cuvet_analyzer::gate::Status;
use cuvet_analyzer::{Location, RULES, Report};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use std::collections::BTreeSet;

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn log(report: &Report) -> Value {
    let list = diagnostics::of(report);
    let is_about_the_run =
        |it: &&Diagnostic| matches!(it.severity, Severity::NoEvidence | Severity::Note) || it.rule == "incomplete";
    let (notifications, results): (Vec<_>, Vec<_>) = list.iter().partition(is_about_the_run);
    let rules: BTreeSet<_> = results.iter().map(|it| it.rule).collect();
    let notification =
        |it: &Diagnostic| json!({"descriptor": {"id": it.rule}, "level": level(it), "message": message(it.lines())});
    json!({
        "$schema": "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "cuvet", "version": env!("CARGO_PKG_VERSION"), "rules": Vec::from_iter(rules.into_iter().map(rule)),
            }},
            "invocations": [{
                "executionSuccessful": list.iter().all(|it| it.severity != Severity::NoEvidence),
                "toolExecutionNotifications": Vec::from_iter(notifications.into_iter().map(notification)),
            }],
            "results": Vec::from_iter(results.into_iter().map(result)),
        }],
    })
}

fn rule(name: &str) -> Value {
    match RULES.iter().find(|rule| rule.name == name) {
        Some(rule) => json!({
            "id": name, "shortDescription": {"text": rule.summary()},
            "help": {"text": format!("See `cuvet explain {name}`."), "markdown": rule.manual()},
        }),
        None => json!({"id": name}),
    }
}

fn level(it: &Diagnostic) -> &'static str {
    match it.severity {
        Severity::NoEvidence | Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Note | Severity::Accepted => "note",
    }
}

fn result(it: &Diagnostic) -> Value {
    let mut result = json!({"ruleId": it.rule, "level": level(it), "message": message(it.lines())});
    if let Some(place) = &it.location {
        result["locations"] = json!([location(place)]);
    }
    if !it.related.is_empty() {
        let related = it.related.iter().enumerate().map(|(id, (role, place))| {
            let mut related = location(place);
            (related["id"], related["message"]) = (json!(id), message([role.clone()].into_iter()));
            related
        });
        result["relatedLocations"] = related.collect();
    }
    match it.status {
        Some(Status::New) => result["baselineState"] = json!("new"),
        Some(Status::Worsened) => result["baselineState"] = json!("updated"),
        Some(Status::Known) => result["baselineState"] = json!("unchanged"),
        Some(Status::Allowed) => result["suppressions"] = json!([{"kind": "external"}]),
        None => {}
    }
    result
}

fn location(place: &Location) -> Value {
    let mut location = json!({"logicalLocations": [{"name": printable(&place.function), "kind": "function"}]});
    if let Some(file) = &place.file {
        let path = utf8_percent_encode(file, ESCAPED_IN_PATHS);
        location["physicalLocation"]["artifactLocation"] = match file.starts_with('/') {
            true => json!({"uri": format!("file://{path}")}),
            false => json!({"uri": path.to_string(), "uriBaseId": "%SRCROOT%"}),
        };
        if let Some(line @ 1..) = place.line {
            location["physicalLocation"]["region"] = json!({"startLine": line});
        }
    }
    location
}

/// In a SARIF message, brackets make a link and braces a placeholder.
fn message(lines: impl Iterator<Item = String>) -> Value {
    let text = lines.map(|line| printable(&line).into_owned()).collect::<Vec<_>>().join("\n");
    let escapes = [("\\", "\\\\"), ("[", "\\["), ("]", "\\]"), ("{", "{{"), ("}", "}}")];
    json!({"text": escapes.into_iter().fold(text, |text, (special, escaped)| text.replace(special, escaped))})
}
