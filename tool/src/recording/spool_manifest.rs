//! The list in which each process enters its spool, and each program that it starts without the shim. It lies apart
//! from the spools, and so shows which have been removed.

use cuvet_traces::spool::manifest::SPOOL;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempDir};

pub const VARIABLE: &str = "CUVET_ROLL";
const PREFIX: &str = "cuvet-manifest-";

pub struct SpoolManifest {
    file: NamedTempFile,
    _folder: TempDir,
}

/// Each entry's kind and path.
#[derive(Default)]
pub struct Entries(Vec<(u8, PathBuf)>);

impl SpoolManifest {
    /// A child that has become another user must add to it too. So anyone may who has its name, which nobody can list.
    pub fn create(second_choice: &Path) -> io::Result<Self> {
        let folder = TempDir::with_prefix(PREFIX).or_else(|_| TempDir::with_prefix_in(PREFIX, second_choice))?;
        std::fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
        let file = tempfile::Builder::new().prefix("").rand_bytes(24).tempfile_in(&folder)?;
        file.as_file().set_permissions(Permissions::from_mode(0o622))?;
        Ok(Self { file, _folder: folder })
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn close(self) -> Entries {
        pass_to_outer_record(&self.list());
        self.entries()
    }

    fn list(&self) -> Vec<u8> {
        let (mut list, mut file) = (Vec::new(), self.file.as_file());
        let _ = file.rewind().and_then(|()| file.read_to_end(&mut list));
        list
    }

    pub fn entries(&self) -> Entries {
        let list = self.list();
        // A full disk can cut an entry short.
        let entries = list.split(|&byte| byte == 0).filter_map(|entry| entry.strip_suffix(b"\n")?.split_first());
        Entries(entries.map(|(&kind, path)| (kind, OsStr::from_bytes(path).into())).collect())
    }
}

/// If this `record` runs under another, that one's trace lacks all of these processes.
fn pass_to_outer_record(list: &[u8]) {
    if let Some(outer) = std::env::var_os(VARIABLE).filter(|it| Path::new(it).is_file()) {
        let _ = File::options().append(true).open(outer).and_then(|mut outer| outer.write_all(list));
    }
}

impl Entries {
    pub fn add(&mut self, kind: u8, path: PathBuf) {
        self.0.push((kind, path));
    }

    pub fn of_kind(&self, kind: u8) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(move |entry| entry.0 == kind).map(|entry| entry.1.as_path())
    }

    pub fn count_elsewhere(&self, name: &Path) -> usize {
        self.of_kind(SPOOL).filter(|spool| spool.parent() != Some(name)).count()
    }

    /// How many spools were made in the folder called `name`, and are not in `folder`.
    pub fn count_missing(&self, name: &Path, folder: &Path) -> usize {
        let mut present: HashSet<_> =
            folder.read_dir().into_iter().flatten().flatten().map(|entry| name.join(entry.file_name())).collect();
        // A name is given twice only if the first spool has gone.
        self.of_kind(SPOOL).filter(|&spool| spool.parent() == Some(name) && !present.remove(spool)).count()
    }
}
