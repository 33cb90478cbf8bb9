//! What the sections share: text from a trace, figures, and lists that stop before the page gets too large.

use crate::render::diagnostics::in_project;
use crate::render::text::size;
use crate::text::printable;
use cuvet_analyzer::Location;
use cuvet_analyzer::gate::Project;
use maud::{Markup, PreEscaped, html};
use std::time::Duration;

/// In bytes of the page. Only a table has a name's longest form, folded away.
pub const SHORT: usize = 160;
const SENTENCE: usize = 1200;
const LONGEST_NAME: usize = 6000;

/// Printable, and cut where it would take more than `most` bytes of the page.
pub fn clip(text: &str, most: usize) -> String {
    let (mut clipped, mut bytes) = (String::new(), 0);
    for letter in printable(text).chars() {
        bytes += match letter {
            '<' | '>' => "&lt;".len(),
            '&' | '"' => "&quot;".len(),
            _ => letter.len_utf8(),
        };
        if bytes > most {
            clipped.push('…');
            break;
        }
        clipped.push(letter);
    }
    clipped
}

/// A message, with code between backticks.
pub fn prose(text: &str) -> Markup {
    let text = clip(text, SENTENCE);
    if text.matches('`').count() > 40 {
        return html! { (text) };
    }
    html! { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

/// A name in a table: one line, which opens if there is more.
pub fn name(text: &str) -> Markup {
    html! {
        @if text.len() <= 48 { code { (printable(text)) } }
        @else { details.name { summary { code { (clip(text, LONGEST_NAME)) } } } }
    }
}

pub fn place(location: &Location, project: &Project) -> String {
    in_project(location, project).to_string()
}

/// With commas between the thousands.
pub fn number(value: u64) -> String {
    indicatif::HumanCount(value).to_string()
}

pub fn counted(value: u64, one: &str, many: &str) -> String {
    format!("{} {}", number(value), if value == 1 { one } else { many })
}

pub fn time(nanos: u64) -> String {
    let precision = usize::from(nanos >= 1000);
    let text = format!("{:.precision$?}", Duration::from_nanos(nanos));
    let (figure, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    format!("{figure} {unit}")
}

pub fn percent(part: u64, whole: u64) -> f64 {
    (100.0 * part as f64 / whole.max(1) as f64).min(100.0)
}

/// Never rounds something to nothing.
pub fn share(part: u64, whole: u64) -> String {
    match percent(part, whole) {
        percent if part > 0 && percent < 1.0 => "<1%".to_owned(),
        percent => format!("{percent:.0}%"),
    }
}

/// A cell that sorts by its value. What the trace does not tell is a dash.
pub fn figure(value: Option<u64>, show: impl Fn(u64) -> String) -> Markup {
    html! { td.n data-value=[value] { (value.map_or("–".to_owned(), show)) } }
}

pub fn bytes(value: Option<u64>) -> Markup {
    figure(value, size)
}

pub fn share_bar(part: Option<u64>, whole: u64) -> Markup {
    let Some(part) = part else { return figure(None, number) };
    html! { td.n.bar data-value=(part) style=(format!("--share:{:.1}%", percent(part, whole))) { (share(part, whole)) } }
}

/// Labels for a horizontal axis from 0 to `nanos`, at round times.
pub fn time_axis(nanos: u64) -> Markup {
    let magnitude = 10u64.pow((nanos / 8).max(1).ilog10());
    let step = [1, 2, 5].into_iter().map(|it| it * magnitude).find(|it| nanos / it < 8).unwrap_or(10 * magnitude);
    let ticks = (0..=nanos / step).map(|index| index * step).filter(|&it| percent(it, nanos) < 94.0);
    html! { .axis { @for tick in ticks {
        span style=(format!("left:{:.2}%", percent(tick, nanos))) { @if tick == 0 { "0" } @else { (time(tick).replace(".0 ", " ")) } }
    } } }
}

/// The start of a list.
pub struct Capped {
    pub shown: Markup,
    pub left_out: u64,
}

/// Takes at most `most` items, and `most_bytes` of the page.
pub fn capped<T>(
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    (most, most_bytes): (usize, usize),
    render: impl FnMut(T) -> Markup,
) -> Capped {
    let (items, mut shown) = (items.into_iter(), String::new());
    let mut left_out = items.len() as u64;
    for item in items.take(most).map(render) {
        if shown.len() + item.0.len() > most_bytes {
            break;
        }
        shown += &item.0;
        left_out -= 1;
    }
    Capped { shown: PreEscaped(shown), left_out }
}

impl Capped {
    /// Says how much is missing, if anything is, and where to find it.
    pub fn rest(&self, one: &str, many: &str, elsewhere: &str) -> Markup {
        html! { @if self.left_out > 0 {
            p.rest { "Left out: " (counted(self.left_out, one, many)) ". " (prose(elsewhere)) }
        } }
    }
}

pub const IN_JSON: &str = "`--format json` of `cuvet analyze` or `cuvet check` has all.";

#[test]
fn clipping_counts_what_escaping_adds() {
    for unit in ["a", "\"", "<", "\u{202e}", "é"] {
        let page = html! { (clip(&unit.repeat(1000), 100)) }.into_string();
        assert!((95..=103).contains(&page.len()) && page.ends_with('…'), "{page}");
    }
    assert_eq!(prose("a `<b>` c").into_string(), "a <code>&lt;b&gt;</code> c");
}

#[test]
fn axes_and_times_take_any_length() {
    assert_eq!([0, 999, 1500, 2_000_000_000].map(time), ["0 ns", "999 ns", "1.5 µs", "2.0 s"]);
    for nanos in [0, 1, 7, 8, 79, 80, 1_000_000, u64::MAX] {
        assert!((1..=9).contains(&time_axis(nanos).0.matches("<span").count()), "{nanos}");
    }
}
