//! Places in the program, as text: a line that names one, an excerpt of its source, and its stack.

use super::text::BLUE;
use crate::excerpts::line_at;
use crate::text::{printable, shortened};
use cuvet_analyzer::Location;
use std::io::{self, Write};

const MAX_EXCERPT_CHARACTERS: usize = 160;

/// Names the place after `label`, and quotes it if its file is the project's.
pub fn write(out: &mut dyn Write, label: &str, location: &Location, stack: Option<&[Location]>) -> io::Result<()> {
    writeln!(out, "  {BLUE}-->{BLUE:#} {label}{}", printable(&location.to_string()))?;
    if let Some(text) = excerpt(location) {
        writeln!(out, "   {BLUE}|{BLUE:#}   {}", printable(&text))?;
    }
    for (depth, frame) in stack.into_iter().flatten().enumerate() {
        writeln!(out, "   {BLUE}|{BLUE:#} {depth:>3}: {}", printable(&frame.to_string()))?;
    }
    Ok(())
}

fn excerpt(location: &Location) -> Option<String> {
    let text = line_at(location)?.unwrap_or_else(str::to_owned).trim().replace('\t', " ");
    (!text.is_empty()).then(|| shortened(&text, MAX_EXCERPT_CHARACTERS))
}
