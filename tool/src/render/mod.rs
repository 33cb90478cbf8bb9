//! The forms in which a report is printed, one a file.

mod loops;
mod places;
mod text;

use cuvet_analyzer::Report;
use std::io::{self, Write};
use std::path::PathBuf;

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    /// Like a compiler's diagnostics
    #[default]
    Text,
    /// One JSON object
    Json,
}

/// Text has colour codes, which the caller strips unless it writes to a terminal. It shows whole call stacks
/// only with `stacks`.
pub fn write(format: Format, report: &Report, traces: &[PathBuf], stacks: bool, out: &mut dyn Write) -> io::Result<()> {
    match format {
        Format::Text => text::write(report, traces, stacks, out),
        Format::Json => {
            // JSON allows these characters raw, but a terminal obeys them. They occur only inside strings.
            for letter in serde_json::to_string_pretty(report)?.chars() {
                match letter {
                    '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                        write!(out, "\\u{:04x}", u32::from(letter))?;
                    }
                    _ => write!(out, "{letter}")?,
                }
            }
            writeln!(out)
        }
    }
}
