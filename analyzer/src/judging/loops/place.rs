//! Where a loop is in the program's source.
//!
//! The stacks of a run's calls agree down to the frame that holds the loop, or further. The loop's own line is in none of
//! them, so it is looked up in the source, by indentation.

use crate::input::source_files;
use cuvet_replay::{Frame, Location, Site, ownership};
use rustc_hash::FxBuildHasher;
use std::collections::BTreeMap;
use std::hash::BuildHasher;

const KEYWORDS: [&str; 4] = ["for", "while", "do", "loop"];
const TEST_RUNNERS: [&str; 2] = ["/_pytest/", "/unittest/case.py"];

type Lines = BTreeMap<u32, Location>;

#[derive(Clone)]
pub struct Place {
    /// The loop's `for` or `while` or, failing that, the first of its lines that calls CUDA.
    pub location: Location,
    pub is_header: bool,
    /// How many frames with lines are above that one.
    pub depth: usize,
    /// A hash of the names of those that are the program's own.
    pub callers: u64,
    /// The source shows that only a test runner repeats it: its runs are the cases of one test.
    pub is_test_runner: bool,
    /// Its header, the comment above that, or a function around it calls it a warm-up.
    pub is_called_warm_up: bool,
}

/// With `has_call_lines`, a frame's line is that of its call. A profiler gives the line where the function begins.
pub fn of<'a>(sites: impl Iterator<Item = &'a Site>, has_call_lines: bool) -> Option<Place> {
    let mut stacks = sites.filter_map(|it| it.source.as_ref().filter(|it| it.has_lines)).map(|it| it.frames());
    // With the lines in each frame. Only the last frame can have several.
    let line = |frame: &Frame| (frame.location.line.unwrap_or(0), frame.location.clone());
    let mut common = Vec::from_iter(stacks.next()?.into_iter().map(|frame| (Lines::from([line(&frame)]), frame)));
    for stack in stacks {
        let mut length = 0;
        for ((lines, known), frame) in common.iter_mut().zip(stack) {
            if (&known.location.file, &known.location.function) != (&frame.location.file, &frame.location.function) {
                break;
            }
            lines.entry(frame.location.line.unwrap_or(0)).or_insert(frame.location);
            length += 1;
            if lines.len() > 1 {
                break;
            }
        }
        common.truncate(length);
    }
    let place = |depth: usize, header: Option<u32>| {
        let (lines, frame): &(Lines, Frame) = &common[depth];
        let first = lines.values().next().unwrap_or(&frame.location);
        let location = first.at_line(header.or(first.line));
        let own = common[..depth].iter().filter(|(_, frame)| frame.is_own);
        let callers = FxBuildHasher.hash_one(Vec::from_iter(own.map(|(_, frame)| &frame.location.function)));
        let is_called_warm_up =
            common[..=depth].iter().any(|(_, frame)| frame.is_own && says_warm_up(&frame.location.function));
        Place { location, is_header: header.is_some(), depth, callers, is_test_runner: false, is_called_warm_up }
    };
    let own_above = |depth: usize| common[..=depth].iter().rposition(|(_, frame)| frame.is_own);
    // A thread pool's loop has no frame of the program above it.
    let nearest_own = |depth| own_above(depth).or(common.iter().position(|(_, frame)| frame.is_own)).unwrap_or(depth);
    let mut has_source = true;
    for (depth, (lines, frame)) in common.iter().enumerate().rev().filter(|_| has_call_lines) {
        let Some(file) = frame.location.file.as_deref() else { continue };
        if is_test_runner(frame) && depth + 1 < common.len() {
            return Some(Place { is_test_runner: has_source, ..place(nearest_own(depth), None) });
        }
        // PyTorch's other loops are over layers and parameters.
        if frame.is_own || !is_pytorchs(file) || file.ends_with("lbfgs.py") {
            let (first, text) = (lines.keys().next().map_or(0, |&it| it as usize), text_until_last(file, lines));
            has_source &= text.is_some();
            if let Some((header, text)) = text.and_then(|text| Some((header_in(&text, first)?, text))) {
                let own = nearest_own(depth);
                let mut place = place(own, (own == depth).then_some(header as u32 + 1));
                place.is_called_warm_up |=
                    heads_warm_up(&text[..=header]) && !text[header..].iter().any(|it| ramps_rate(it));
                return Some(place);
            }
        }
    }
    Some(place(nearest_own(common.len().checked_sub(1)?), None))
}

pub fn is_pytorchs(file: &str) -> bool {
    let path = ownership::path_in_packages(file);
    path.starts_with("torch/") || path == file && path.contains("/torch/")
}

pub fn is_test_runner(frame: &Frame) -> bool {
    !frame.is_own && frame.location.file.as_ref().is_some_and(|file| TEST_RUNNERS.iter().any(|it| file.contains(it)))
}

pub fn says_warm_up(text: &str) -> bool {
    mentions_warm_up(text) && !ramps_rate(text) && !has_word(text, &["after"])
}

/// A learning rate's warm-up is real work.
fn ramps_rate(text: &str) -> bool {
    mentions_warm_up(text) && has_word(text, &["lr", "learning", "schedule", "scheduler"])
}

fn mentions_warm_up(text: &str) -> bool {
    text.to_lowercase().replace(['_', '-', ' '], "").contains("warmup")
}

fn has_word(text: &str, words: &[&str]) -> bool {
    text.to_lowercase().split(|it: char| !it.is_alphabetic()).any(|it| words.contains(&it))
}

/// Of the header that ends these lines.
fn heads_warm_up(lines: &[String]) -> bool {
    let Some((header, before)) = lines.split_last() else { return false };
    let is_comment = |line: &&String| ["#", "//", "/*"].iter().any(|it| line.trim_start().starts_with(it));
    says_warm_up(header) || before.iter().rev().take_while(is_comment).any(|it| says_warm_up(it))
}

/// `None` if an edit since the recording has changed all these lines, and so may have moved them.
fn text_until_last(file: &str, lines: &Lines) -> Option<Vec<String>> {
    let last = *lines.keys().next_back()? as usize;
    let text = Vec::from_iter(source_files::lines_from(file.as_ref(), 1)?.take(last));
    let is_unchanged = |(&line, location): (&u32, &Location)| {
        text.get((line as usize).wrapping_sub(1)).is_some_and(|text| !source_files::has_changed(location, text))
    };
    (text.len() == last && lines.iter().any(is_unchanged)).then_some(text)
}

/// The index of the innermost loop statement that holds all the lines from number `first` on.
fn header_in(lines: &[String], first: usize) -> Option<usize> {
    let mut least_indent = usize::MAX;
    for (index, line) in lines.iter().enumerate().rev() {
        let code = line.trim_start();
        let indent = line.len() - code.len();
        let starts_statement = code.starts_with(|it: char| it.is_alphabetic() || "_*(['".contains(it));
        if indent >= least_indent || !starts_statement {
            continue;
        }
        let mut words = code.split(|it: char| !it.is_alphanumeric() && it != '_');
        let is_comprehension =
            first == lines.len() && index + 1 == first && code.contains(" for ") && code.contains(" in ");
        match words.next() {
            Some(word) if index < first && (KEYWORDS.contains(&word) || is_comprehension) => return Some(index),
            Some("def" | "class" | "fn") => return None,
            _ => least_indent = indent,
        }
    }
    None
}

#[test]
fn the_header_is_the_innermost_that_holds_all_the_lines() {
    let text = "def f():\n  for epoch in e:\n    for x in d:\r\n      # why\n      if x:\n        a()\n\n      b()\n    c()\n  d()";
    let lines = Vec::from_iter(text.split('\n').map(str::to_owned));
    let header = |first: usize, last: usize| header_in(&lines[..last], first).map(|index| index + 1);
    assert_eq!([header(6, 6), header(6, 8), header(3, 8), header(6, 9)], [Some(3), Some(3), Some(3), Some(2)]);
    assert_eq!([header(9, 9), header(6, 10), header(10, 10)], [Some(2), None, None]);
}

#[test]
fn a_warm_up_is_named_by_its_header_or_its_comment() {
    let heads = |text: &str| heads_warm_up(&Vec::from_iter(text.lines().map(str::to_owned)));
    assert!(heads("for _ in range(0, args.warmup):") && heads("for (int i = 0; i < WARM_UP; i++) {"));
    assert!(heads("  # Warm up the caches.\n  for _ in range(10):") && heads("for _ in range(10):  # warm-up"));
    assert!(!heads("# Train, with LR warmup\nfor _ in range(10):") && !heads("for _ in range(9):  # after warm-up"));
    assert!(!heads("warm_up()\nfor _ in range(steps):"));
}
