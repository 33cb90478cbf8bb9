//! JUnit XML: a test case for each diagnostic, and one for the verdict.

use super::diagnostics::{self, Diagnostic, Severity};
use crate::text::printable;
use cuvet_analyzer::Report;
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use std::collections::HashMap;
use std::io::{self, Write};

type Xml<'a> = Writer<&'a mut dyn Write>;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let list = diagnostics::of(report);
    let (notes, cases): (Vec<_>, Vec<_>) = list.iter().partition(|it| it.severity == Severity::Note);
    let count = |severity| list.iter().filter(|it| it.severity == severity).count().to_string();
    let totals = [
        ("name", "cuvet".to_owned()),
        ("tests", (cases.len() + 1).to_string()),
        ("failures", count(Severity::Error)),
        ("errors", count(Severity::NoEvidence)),
    ];
    let totals = totals.iter().map(|(key, value)| (*key, value.as_str()));
    let verdict = format!("{}: {}", diagnostics::verdict(report), diagnostics::tally(&list));
    let summary = [verdict].into_iter().chain(notes.iter().map(|it| format!("{}: {}", it.rule, it.message)));
    let mut xml = Writer::new_with_indent(&mut *out as &mut dyn Write, ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attributes(totals.clone()).write_inner_content(|xml| {
        let skipped = count(Severity::Accepted);
        let suite = xml.create_element("testsuite").with_attributes(totals).with_attribute(("skipped", &*skipped));
        suite.write_inner_content(|xml| {
            let mut names = HashMap::new();
            cases.iter().try_for_each(|it| case(xml, it, &mut names))?;
            let case = xml.create_element("testcase").with_attributes([("classname", "cuvet"), ("name", "summary")]);
            case.write_inner_content(|xml| {
                xml.create_element("system-out").write_text_content(BytesText::new(&paragraph(summary))).map(drop)
            })?;
            Ok(())
        })?;
        Ok(())
    })?;
    writeln!(out)
}

/// GitLab keeps only one of the cases that share a name, so `names` counts them.
fn case(xml: &mut Xml, it: &Diagnostic, names: &mut HashMap<String, u32>) -> io::Result<()> {
    let mut name = clean(&it.location.as_ref().map_or(it.rule.to_owned(), |place| format!("{} at {place}", it.rule)));
    if let repeat @ 2.. = *names.entry(name.clone()).and_modify(|seen| *seen += 1).or_insert(1) {
        name += &format!(" ({repeat})");
    }
    let (file, line, message) = (it.file().map(clean), it.line().map(|line| line.to_string()), clean(&it.message));
    let case = (xml.create_element("testcase"))
        .with_attributes([("classname", &*format!("cuvet.{}", it.rule)), ("name", &name)])
        .with_attributes(file.as_deref().map(|file| ("file", file)))
        .with_attributes(line.as_deref().map(|line| ("line", line)));
    case.write_inner_content(|xml| {
        let (message, kind) = (("message", &*message), ("type", it.rule));
        let body = match it.severity {
            Severity::NoEvidence => xml.create_element("error").with_attributes([message, kind]),
            Severity::Error => xml.create_element("failure").with_attributes([message, kind]),
            Severity::Accepted => xml.create_element("skipped").with_attribute(message),
            Severity::Warning | Severity::Note => xml.create_element("system-out"),
        };
        body.write_text_content(BytesText::new(&paragraph(it.lines()))).map(drop)
    })?;
    Ok(())
}

fn paragraph(lines: impl Iterator<Item = String>) -> String {
    lines.map(|line| clean(&line)).collect::<Vec<_>>().join("\n")
}

/// XML has no way to write the two noncharacters.
fn clean(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
