//! The folder of a Parquet export. New tables are written aside, and replace the old ones only once they are whole.

use crate::interruption;
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// Lists the export's files, which are all that a later export may delete. Readers skip a name with `_` in front.
const MANIFEST: &str = "_cuvet.json";

pub struct TableFolder {
    /// Inside the folder, which may be a file system of its own. Dropped first.
    scratch: TempDir,
    folder: Folder,
}

/// Removed again if it was made for an export that failed.
struct Folder {
    path: PathBuf,
    is_new: bool,
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.is_new {
            let _ = fs::remove_dir(&self.path);
        }
    }
}

impl TableFolder {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(path.is_dir() || !path.exists(), "{} is a file; give -o the name of a folder", path.display());
        ensure_replaceable(path)?;
        let folder = Folder { path: path.into(), is_new: !path.exists() };
        let scratch = fs::create_dir_all(path).and_then(|()| {
            let scratch = interruption::working_file(|| TempDir::with_prefix_in(".cuvet-", path))?;
            ["new", "old"].iter().try_for_each(|name| fs::create_dir(scratch.path().join(name)))?;
            Ok(scratch)
        });
        Ok(Self { scratch: scratch.with_context(|| format!("cannot write {}", path.display()))?, folder })
    }

    /// Where to write the tables.
    pub fn staging(&self) -> PathBuf {
        self.scratch.path().join("new")
    }

    /// All the old tables go before a new one comes. The manifest goes first and comes last.
    pub fn commit(self, manifest: &serde_json::Value) -> Result<()> {
        interruption::undisturbed(|| self.swap(manifest))
    }

    fn swap(&self, manifest: &serde_json::Value) -> Result<()> {
        let (path, new, old) = (&self.folder.path, self.staging(), self.scratch.path().join("old"));
        let cannot_write = || format!("cannot write {}", path.display());
        fs::write(new.join(MANIFEST), format!("{manifest:#}\n")).with_context(cannot_write)?;
        // The export may have taken an hour.
        ensure_replaceable(path)?;
        let names = Vec::from_iter([MANIFEST].into_iter().chain(cuvet_tables::table_names()));
        let away = names.iter().map(|name| (path.join(name), old.join(name))).filter(|(from, _)| from.exists());
        let moves: Vec<_> = away.chain(names.iter().rev().map(|name| (new.join(name), path.join(name)))).collect();
        for (index, (from, to)) in moves.iter().enumerate() {
            if let Err(error) = fs::rename(from, to) {
                moves[..index].iter().rev().for_each(|(from, to)| _ = fs::rename(to, from));
                return Err(error).with_context(cannot_write);
            }
        }
        Ok(())
    }
}

fn ensure_replaceable(folder: &Path) -> Result<()> {
    let manifest =
        fs::read(folder.join(MANIFEST)).ok().and_then(|it| serde_json::from_slice::<serde_json::Value>(&it).ok());
    let files = manifest.as_ref().and_then(|it| it["files"].as_array());
    let names = files.into_iter().flatten().filter_map(|it| it.as_str()).chain(files.map(|_| MANIFEST));
    let ours: HashSet<PathBuf> = names.map(|name| folder.join(name)).collect();
    for name in cuvet_tables::table_names().chain([MANIFEST]) {
        let path = folder.join(name);
        let foreign = first_foreign(&path, &ours).with_context(|| format!("cannot read {}", path.display()))?;
        if let Some(file) = foreign {
            anyhow::bail!(
                "{} is not from an earlier export, and would be lost; move it, or give -o another folder",
                file.display()
            );
        }
    }
    Ok(())
}

fn first_foreign(path: &Path, ours: &HashSet<PathBuf>) -> io::Result<Option<PathBuf>> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
        Ok(entry) if entry.is_dir() => fs::read_dir(path)?
            .find_map(|entry| entry.and_then(|it| first_foreign(&it.path(), ours)).transpose())
            .transpose(),
        Ok(entry) => Ok((!entry.is_file() || !ours.contains(path)).then(|| path.into())),
    }
}
