//! Reads a folder of spools while it is being written, a part at a time.

use super::chunk::lock;
use super::folder::{ProcessCursor, run_all, spools_in, tell_of_headless};
use super::spool_file::SpoolFile;
use super::{ReadError, Stop, Visitor, liveness, settle};
use crate::{Event, Origin};
use rustc_hash::FxHashSet;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How often a spool is looked at again for a moment at which its threads are quiet, and the pause in between.
const TRIES: usize = 20;
const PAUSE: Duration = Duration::from_millis(1);

pub struct Follower {
    folder: PathBuf,
    running: Vec<ProcessCursor>,
    seen: FxHashSet<PathBuf>,
    processes: u32,
}

impl Follower {
    /// Leaves out the processes that have ended by now.
    pub fn new(folder: &Path) -> Self {
        let has_ended = |path: &PathBuf| matches!(still_picture(path), Ok(Some(it)) if !it.goes_on);
        let seen = spools_in(folder).unwrap_or_default().into_iter().filter(has_ended).collect();
        Self { folder: folder.into(), running: Vec::new(), seen, processes: 0 }
    }

    /// As [`read`](super::read), for the events since the last call. A process that is running has no end yet.
    /// After an error, or once `visit` has broken, events are missing.
    pub fn read(&mut self, visit: &mut dyn FnMut(Origin, &Event) -> ControlFlow<()>) -> Result<(), ReadError> {
        settle(self.catch_up(visit))
    }

    fn catch_up(&mut self, visit: &mut Visitor) -> Result<(), Stop> {
        let _no_moves = lock(&self.folder, libc::LOCK_SH);
        let paths = match spools_in(&self.folder) {
            Err(ReadError::NoSpools { .. }) => Vec::new(),
            Err(ReadError::Io { .. }) if self.seen.is_empty() && !self.folder.exists() => Vec::new(),
            paths => paths?,
        };
        for process in &mut self.running {
            let spool = still_picture(&process.path)?;
            process.resume(spool.ok_or_else(|| ReadError::corrupt(&process.path, 0, "its header is gone"))?);
        }
        for path in paths {
            if self.seen.contains(&path) {
                continue;
            }
            match still_picture(&path)? {
                // It is too new to tell whether it is running.
                Some(spool) if spool.threads.is_empty() && spool.end.is_none() && !spool.was_stopped() => continue,
                Some(spool) => {
                    self.processes += 1;
                    self.running.push(ProcessCursor::new(&path, spool, self.processes));
                }
                None => tell_of_headless(&path, visit)?,
            }
            self.seen.insert(path);
        }
        run_all(&mut self.running, visit)?;
        self.running.retain(ProcessCursor::goes_on);
        Ok(())
    }
}

/// A spool's chunks are found one after the other, while threads add to them. So it is opened until it is found
/// unchanged, or else cut down to the chunks that were there the time before. No thread's frames then have a hole.
fn still_picture(path: &Path) -> Result<Option<SpoolFile>, ReadError> {
    let progress = |spool: &SpoolFile| {
        Vec::from_iter(spool.threads.values().map(|it| it.back().map(|it| (it.offset, it.length, it.pending))))
    };
    let mut earlier = SpoolFile::open(path);
    for tries_left in (0..TRIES).rev() {
        let goes_on = matches!(&earlier, Ok(Some(it)) if liveness::has_mapped(path, it.identity.pid));
        let mut later = SpoolFile::open(path);
        if let (Ok(Some(earlier)), Ok(Some(spool))) = (&earlier, &mut later)
            && (tries_left == 0 || progress(earlier) == progress(spool))
        {
            if goes_on {
                spool.go_on_from(earlier);
            }
            return later;
        }
        earlier = later;
        std::thread::sleep(PAUSE);
    }
    // It has no header, or is damaged.
    earlier.map(|_| None)
}
