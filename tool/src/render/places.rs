//! Places in the program, as text: a line that names one, an excerpt of its source, and its stack.

use super::text::BLUE;
use crate::text::{printable, shortened};
use cuvet_analyzer::Location;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

const MAX_SOURCE_BYTES: u64 = 16 << 20;
const MAX_EXCERPT_CHARACTERS: usize = 160;

/// Names the place after `label`, and quotes it if its file is on this machine.
pub fn write(out: &mut dyn Write, label: &str, location: &Location, stack: Option<&[Location]>) -> io::Result<()> {
    writeln!(out, "  {BLUE}-->{BLUE:#} {label}{}", printable(&location.to_string()))?;
    if let Some(text) =
        location.file.as_ref().zip(location.line).and_then(|(file, line)| excerpt(Path::new(file), line))
    {
        writeln!(out, "   {BLUE}|{BLUE:#}   {}", printable(&text))?;
    }
    for (depth, frame) in stack.into_iter().flatten().enumerate() {
        writeln!(out, "   {BLUE}|{BLUE:#} {depth:>3}: {}", printable(&frame.to_string()))?;
    }
    Ok(())
}

fn excerpt(path: &Path, line: u32) -> Option<String> {
    let text = lines_from(path, line)?.next()?.trim().replace('\t', " ");
    (!text.is_empty()).then(|| shortened(&text, MAX_EXCERPT_CHARACTERS))
}

/// The lines of a source file from `first` on, which counts from 1.
pub fn lines_from(path: &Path, first: u32) -> Option<impl Iterator<Item = String> + use<>> {
    // A trace can name anything. A pipe would hang, and the files in /proc claim to be empty.
    let bytes = path.metadata().ok().filter(|it| it.is_file())?.len().min(MAX_SOURCE_BYTES);
    let lines = BufReader::new(std::fs::File::open(path).ok()?.take(bytes)).split(b'\n');
    let lines = lines.map_while(Result::ok).skip(first.checked_sub(1)? as usize);
    Some(lines.map(|line| String::from_utf8_lossy(&line).into_owned()))
}
