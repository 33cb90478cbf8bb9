//! The folder that `record` has its command write into. It is held open, since the command, or anyone who can write
//! beside it, can move it and give its name to another.

use cuvet_traces::spool::{UNFINISHED, spools_in};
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
        let owner = File::create_new(path.join(UNFINISHED))?.metadata()?.uid();
        if held.metadata()?.uid() != owner {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok(Self { name: made.keep(), held: held.into(), path, owner })
    }

    /// What the command is given.
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// Leads to the folder in this process, whatever its name is by now, unless there is no /proc.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn owner(&self) -> u32 {
        self.owner
    }

    /// Where the user finds it, unless it is gone.
    pub fn place(&self) -> Option<PathBuf> {
        let mut places = [Some(self.name.clone()), self.path.read_link().ok()].into_iter().flatten();
        places.find(|place| self.is_held(place.symlink_metadata()))
    }

    /// If the folder has lost its name and holds no spool, takes the one that the shim has made anew, and says so.
    pub fn follow(&mut self) -> bool {
        !self.is_held(self.name.symlink_metadata())
            && !self.has_spools()
            && open(&self.name).is_ok_and(|new| {
                new.metadata().is_ok_and(|new| new.uid() == self.owner)
                    && nix::unistd::dup3(new, &mut self.held, OFlag::O_CLOEXEC).is_ok()
            })
    }

    /// A script that is killed between two programs leaves spools that are each complete.
    pub fn mark_unfinished(&self) {
        let _ = File::create_new(self.path.join(UNFINISHED));
    }

    pub fn mark_finished(&self) {
        let _ = fs::remove_file(self.path.join(UNFINISHED));
    }

    fn has_spools(&self) -> bool {
        self.is_held(self.path.metadata()) && spools_in(&self.path).is_ok()
    }

    fn is_held(&self, found: io::Result<Metadata>) -> bool {
        let held = nix::sys::stat::fstat(&self.held);
        found.is_ok_and(|found| held.is_ok_and(|held| (held.st_dev, held.st_ino) == (found.dev(), found.ino())))
    }
}

fn open(folder: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(folder)
}
