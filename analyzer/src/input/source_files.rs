//! Reads the source files that a trace names, as they are now on this machine.

use cuvet_replay::Location;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

const MAX_SOURCE_BYTES: u64 = 16 << 20;

/// The lines of a source file from `first` on, which counts from 1.
pub fn lines_from(path: &Path, first: u32) -> Option<impl Iterator<Item = String> + use<>> {
    // A trace can name anything. A pipe would hang, and the files in /proc claim to be empty.
    let bytes = path.metadata().ok().filter(|it| it.is_file())?.len().min(MAX_SOURCE_BYTES);
    let lines = BufReader::new(std::fs::File::open(path).ok()?.take(bytes)).split(b'\n');
    let lines = lines.map_while(Result::ok).skip(first.checked_sub(1)? as usize);
    Some(lines.map(|line| String::from_utf8_lossy(&line).trim_start_matches('\u{feff}').to_owned()))
}

/// As in [`cuvet_traces::Checksum`].
pub(super) fn checksum(lines: impl IntoIterator<Item = impl AsRef<str>>) -> u16 {
    let mut crc = flate2::Crc::new();
    for line in lines {
        crc.update(line.as_ref().trim().as_bytes());
        crc.update(b"\n");
    }
    crc.sum() as u16 | 1
}

/// Whether `text`, which now stands at a recorded place, is known to be another line than the one that ran there.
pub fn has_changed(location: &Location, text: &str) -> bool {
    location.checksum.is_some_and(|recorded| recorded.of_line != checksum([text]))
}

/// The same for all the lines of its file.
pub fn has_file_changed(location: &Location, lines: impl Iterator<Item = String>) -> bool {
    location.checksum.is_some_and(|recorded| recorded.of_file != checksum(lines))
}
