//! Tells a test's loop over its cases from a loop that is under test. A case must wait for its result to check it.

use super::{Subject, place};
use crate::input::source_files;
use cuvet_replay::{Frame, Location, Site};

/// Parts of the names of what compares a result with a reference, in PyTorch, NumPy, CuPy and pytest.
const COMPARISONS: [&str; 7] =
    ["assert_close", "assert_array_", "assert_equal", "allclose", "isclose", "torch.equal", "approx("];
/// How the names of a test's own helpers for that start.
const CHECKERS: [&str; 3] = ["assert", "check", "compare"];

/// Whether the call is the test's own doing, in a loop that compares each result with a reference or asserts on cases
/// that share no memory.
pub fn is_part_of_a_check(subject: &Subject, site: &Site) -> bool {
    let frames = site.source.as_ref().map(|it| it.frames()).unwrap_or_default();
    let mut under_runner = frames.iter().skip_while(|it| !place::is_test_runner(it)).filter(|it| it.is_own);
    let Some(header) = subject.outline.place.as_ref().filter(|it| it.is_header).map(|it| &it.location) else {
        return false;
    };
    let is_test = |it: &Location| it.file == header.file && it.function.split('.').any(|it| it.starts_with("test"));
    let innermost = under_runner.clone().last().map(|it| &it.location);
    let Some(own) = innermost.filter(|_| under_runner.any(|it| is_test(&it.location))) else { return false };

    let compares = |text: &str| text.contains("assert") && COMPARISONS.iter().any(|it| text.contains(it));
    if (&own.file, &own.function) != (&header.file, &header.function) {
        let name = own.function.rsplit('.').next().unwrap_or_default().trim_start_matches('_');
        return CHECKERS.iter().any(|it| name.starts_with(it)) || compares(&statement(own));
    }
    let body = statement(header);
    compares(&body) || body.contains("assert") && !subject.it.shares_memory && !subject.is_marked()
}

/// Whether the loop is not the program's own, but that of a test runner over its cases or of `gradcheck` over its inputs.
pub fn is_harness(subject: &Subject) -> bool {
    let is_gradcheck =
        |it: &Frame| it.location.file.as_ref().is_some_and(|it| it.ends_with("torch/autograd/gradcheck.py"));
    let is_in_gradcheck = |site: &Site| site.source.as_ref().is_some_and(|it| it.frames().iter().any(is_gradcheck));
    subject
        .outline
        .place
        .as_ref()
        .is_some_and(|it| it.is_test_runner || subject.it.body.sites.iter().all(is_in_gradcheck))
}

/// The line and those that are indented under it, without comments.
fn statement(at: &Location) -> String {
    let lines = at.file.as_ref().zip(at.line).and_then(|(file, line)| source_files::lines_from(file.as_ref(), line));
    let code = lines.into_iter().flatten().map(|it| it.split('#').next().unwrap_or_default().to_owned());
    let mut code = code.filter(|it| !it.trim().is_empty());
    let (first, indent) = (code.next().unwrap_or_default(), |text: &str| text.len() - text.trim_start().len());
    let is_inside = |text: &String| indent(text) > indent(&first) || text.trim_start().starts_with([')', ']']);
    first.clone() + &code.take_while(is_inside).collect::<String>()
}
