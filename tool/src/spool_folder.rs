//! The folder that `record` has its command write into. It is held open, since the command, or anyone who can write
//! beside it, can move it and give its name to another.

use cuvet_traces::spool::UNFINISHED;
use nix::fcntl::OFlag;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub struct SpoolFolder {
    name: PathBuf,
    held: OwnedFd,
    path: PathBuf,
    /// As the file system names this user, which need not be by the user's id.
    owner: u32,
    was_disturbed: bool,
}

impl SpoolFolder {
    pub fn create(parent: &Path) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        let made = builder.prefix("cuvet-spool-").permissions(PermissionsExt::from_mode(0o700)).tempdir_in(parent);
        // The error's own text names the folder, which means nothing to the user.
        let made = made.map_err(|error| io::Error::from(error.kind()))?;
        let held = open(made.path())?;
        let by_descriptor = PathBuf::from(format!("/proc/self/fd/{}", held.as_raw_fd()));
        let path = if by_descriptor.is_dir() { by_descriptor } else { made.path().into() };
        let owner = mark_unfinished(&path)?.metadata()?.uid();
        if held.metadata()?.uid() != owner {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(Self { name: made.keep(), held: held.into(), path, owner, was_disturbed: false })
    }

    /// What the command is given.
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// Leads to the folder, whatever its name, in this process only.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the user finds it now.
    pub fn place(&self) -> PathBuf {
        if self.has_its_name() { self.name.clone() } else { self.path.canonicalize().unwrap_or(self.name.clone()) }
    }

    /// Whether calls may have gone elsewhere, or been removed.
    pub fn was_disturbed(&self) -> bool {
        self.was_disturbed || !self.has_its_name()
    }

    /// If the folder has been removed, takes the one that the shim has made anew.
    pub fn follow(&mut self) {
        if self.has_its_name() {
            return;
        }
        self.was_disturbed = true;
        if !self.path.metadata().is_ok_and(|held| held.nlink() > 0)
            && let Ok(new) = open(&self.name)
            && new.metadata().is_ok_and(|new| new.uid() == self.owner)
            && nix::unistd::dup3(new, &mut self.held, OFlag::O_CLOEXEC).is_ok()
        {
            let _ = mark_unfinished(&self.path);
        }
    }

    pub fn mark_finished(&mut self) {
        self.follow();
        let unmarked = fs::remove_file(self.path.join(UNFINISHED));
        self.was_disturbed |= unmarked.is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    }

    pub fn remove(&self) -> io::Result<()> {
        for entry in self.path.read_dir()? {
            let entry = entry?.path();
            fs::remove_file(&entry).or_else(|_| fs::remove_dir_all(&entry))?;
        }
        fs::remove_dir(self.place()).or_else(|it| if it.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(it) })
    }

    fn has_its_name(&self) -> bool {
        let identity = |found: io::Result<Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
        identity(self.name.symlink_metadata()).is_some_and(|named| Some(named) == identity(self.path.metadata()))
    }
}

fn open(folder: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(folder)
}

/// A script that is killed between two programs leaves spools that are each complete.
fn mark_unfinished(folder: &Path) -> io::Result<File> {
    File::create_new(folder.join(UNFINISHED))
}
