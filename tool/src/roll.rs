//! The list in which each process enters its spool. It lies apart from them, and so shows which have been removed.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use tempfile::NamedTempFile;

pub const VARIABLE: &str = "CUVET_ROLL";

pub struct Roll(NamedTempFile);

impl Roll {
    pub fn create() -> io::Result<Self> {
        NamedTempFile::with_prefix("cuvet-roll-").map(Self)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// How many spools were made in the folder called `name`, and are not in `folder`.
    pub fn count_missing(mut self, name: &Path, folder: &Path) -> usize {
        let mut list = Vec::new();
        let _ = self.0.read_to_end(&mut list);
        let mut present: HashSet<_> =
            folder.read_dir().into_iter().flatten().flatten().map(|entry| name.join(entry.file_name())).collect();
        // A full disk can cut an entry short.
        let entries = list.split(|&byte| byte == 0).filter_map(|entry| entry.strip_suffix(b"\n"));
        let spools = entries.map(|entry| Path::new(OsStr::from_bytes(entry))).filter(|it| it.parent() == Some(name));
        // A name is given twice only if the first spool has gone.
        spools.filter(|&spool| !present.remove(spool)).count()
    }
}
