//! In every format, hostile names from a trace come back from a real parser as the text that they were.

use cuvet_traces::*;
use pulldown_cmark::{Event as Markdown, Options, Parser, Tag};
use serde_json::Value;
use std::path::Path;
use std::process::Command;

const MARKUP: &str = "<img src=x>&amp;]]>\"'```|`\\|[a](http://b.invalid){0}@all%0A,line=1::";
const CONTROL: &str = "\n::error::forged\r\x1b[2J\0\u{9b}\u{202e}\u{ffff}";

fn write_trace(path: &Path, faulty: bool) {
    let (name, file) = (format!("k{MARKUP}{CONTROL}"), format!("f{}{CONTROL}.py", MARKUP.replace("//", "/")));
    let call = |function, op| Event::Call(Call { function, start: 0, duration: 1, code: 0, stack: 1, op });
    let (dst, src) = (Place::linear(Space::Host, 0x5555_0000), Place::linear(Space::Device, 0x7f00_0000));
    let (kind, line) = (FrameKind::Code, Some(7));
    let mut events = vec![
        Event::Fact(Fact::Process { host: &name, parent_pid: 1, command: vec![&name], forked: false }),
        Event::Fact(Fact::Kernel { handle: 1, name: Some(&name), parameters: None }),
        Event::Fact(Fact::Frame { number: 1, caller: 0, kind, function: &name, file: Some(&file), line }),
        call(
            &name,
            Op::Alloc(Alloc { address: src.address, bytes: 8 << u8::from(faulty), memory: Memory::Device, flags: 0 }),
        ),
    ];
    for _ in 0..10 {
        events.push(call("cuLaunchKernel", Op::Launch(Launch { function: 1, ..Launch::default() })));
        let copy = Op::Copy(Transfer { dst, src, width: 4, height: 1, depth: 1, stream: 0, blocking: true });
        events.extend(faulty.then(|| call("cuMemcpyDtoH_v2", copy)));
    }
    let mut writer = Writer::new(std::fs::File::create(path).unwrap()).unwrap();
    events.iter().for_each(|event| writer.write(Origin { process: 1, pid: 9, thread: 1, tid: 9 }, event).unwrap());
    writer.finish().unwrap();
}

/// What `analyze`, `check` and `diff` print, each with how many errors it has.
fn reports(format: &str) -> [(String, usize); 3] {
    let folder = tempfile::tempdir().unwrap();
    write_trace(&folder.path().join("old"), false);
    write_trace(&folder.path().join("new"), true);
    let cuvet = |arguments: &[&str], code| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cuvet"));
        let output = command.current_dir(&folder).args(arguments).args(["--format", format]).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(!text.contains(|it: char| it.is_control() && it != '\n' || it == '\u{202e}'), "{text:?}");
        assert!(!text.contains("\n::error::forged"), "{text}");
        text
    };
    // The names also survive the baseline.
    cuvet(&["check", "new", "--update-baseline"], 0);
    cuvet(&["check", "new"], 0);
    cuvet(&["check", "old", "--update-baseline"], 0);
    [(cuvet(&["analyze", "new"], 1), 1), (cuvet(&["check", "new"], 1), 3), (cuvet(&["diff", "old", "new"], 1), 3)]
}

#[test]
fn text() {
    for (text, errors) in reports("text") {
        assert_eq!(text.lines().filter(|line| line.starts_with("error[")).count(), errors, "{text}");
        assert!(text.contains(MARKUP));
    }
}

#[test]
fn json() {
    for (text, _) in reports("json") {
        let report: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(report["findings"][0]["location"]["function"], format!("k{MARKUP}{CONTROL}"));
    }
}

#[test]
fn sarif() {
    for (text, errors) in reports("sarif") {
        let log: Value = serde_json::from_str(&text).unwrap();
        let results = log["runs"][0]["results"].as_array().unwrap();
        assert_eq!(results.len(), errors);
        let place = &results[0]["locations"][0]["physicalLocation"];
        assert_eq!(place["region"]["startLine"], 7);
        let uri = place["artifactLocation"]["uri"].as_str().unwrap();
        assert!(uri.chars().all(|it| it.is_ascii_alphanumeric() || "%/.".contains(it)), "{uri}");
        assert!(percent_encoding::percent_decode_str(uri).decode_utf8_lossy().ends_with(&format!("{CONTROL}.py")));
        assert!(results[0]["message"]["text"].as_str().unwrap().contains(r"\[a\](http://b.invalid){{0}}"));
    }
}

#[test]
fn junit() {
    for (text, errors) in reports("junit") {
        let document = roxmltree::Document::parse(&text).unwrap();
        let named = |name| Vec::from_iter(document.descendants().filter(|it| it.has_tag_name(name)));
        let (suite, failures) = (named("testsuite")[0], named("failure"));
        assert_eq!((failures.len(), suite.attribute("failures")), (errors, Some(&*errors.to_string())));
        assert_eq!(suite.attribute("tests"), Some(&*named("testcase").len().to_string()));
        assert!(failures.iter().all(|it| it.text().unwrap().contains(MARKUP) && it.first_element_child().is_none()));
        // A message has only the file's name, which begins after the last slash.
        assert!(failures[0].attribute("message").unwrap().contains(MARKUP.rsplit('/').next().unwrap()));
    }
}

#[test]
fn github() {
    for (text, errors) in reports("github") {
        let commands: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("::error ")).collect();
        assert_eq!(commands.len(), errors, "{text}");
        for (properties, message) in commands.iter().map(|it| it.split_once("::").unwrap()) {
            assert!(matches!(Vec::from_iter(properties.split(','))[..], [_, "line=7", _]), "{properties}");
            assert!(percent_encoding::percent_decode_str(message).decode_utf8_lossy().contains(MARKUP));
        }
    }
}

#[test]
fn markdown() {
    for (text, _) in reports("markdown") {
        let (mut in_block, mut code) = (false, String::new());
        for event in Parser::new_ext(&text, Options::all()) {
            match event {
                Markdown::Start(Tag::Link { .. } | Tag::Image { .. }) | Markdown::Html(_) | Markdown::InlineHtml(_) => {
                    panic!("{event:?} in {text}")
                }
                Markdown::Start(tag) => in_block = matches!(tag, Tag::CodeBlock(_)),
                Markdown::Text(prose) if !in_block => assert!(!prose.contains(['@', '`', '|']), "{prose} in {text}"),
                Markdown::Text(part) | Markdown::Code(part) => code += &part,
                _ => {}
            }
        }
        assert!(code.contains(MARKUP), "{text}");
    }
}
