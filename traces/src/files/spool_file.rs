//! Opens one spool: checks its header, finds its chunks, and says what is missing from it.

use super::chunk::{Chunk, skip_holes};
use super::{ReadError, field, liveness};
use crate::Ending;
use crate::spool::window::{self, Times};
use crate::spool::{
    Description, End, Identity, MAGIC, Moment, OLDEST_VERSION, PAGE, VERSION, chunk, header, stop_reason, unseal,
};
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const MISSING: &str = "a chunk is missing from it and from any .archive file beside it";

pub struct SpoolFile {
    pub identity: Identity,
    pub host: String,
    pub command: Vec<String>,
    pub end: Option<End>,
    /// On `CLOCK_MONOTONIC`: when the process was seen to be dying, and to be running just before its chunks were read.
    dying_at: Option<u64>,
    pub running_at: Option<u64>,
    /// More of it will be read later.
    pub goes_on: bool,
    pub threads: BTreeMap<u32, VecDeque<Chunk>>,
    /// Past this tick some threads' calls may be missing, so the others' would give a false history.
    pub horizon: u64,
    /// If the recording has a window: when that closes, or `u64::MAX` if that is not known.
    pub window_end: Option<u64>,
    cut_off: bool,
    lost: u32,
    /// Nanoseconds a tick, in 32.32 fixed point.
    tick: u128,
}

impl SpoolFile {
    /// `None` if the file ends inside its header.
    pub fn open(path: &Path) -> Result<Option<Self>, ReadError> {
        let file = File::open(path).map_err(ReadError::io(path))?;
        let mut page = [0; PAGE];
        match file.read_exact_at(&mut page, 0) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            outcome => outcome.map_err(ReadError::io(path))?,
        }
        if page[..MAGIC.len()] != MAGIC {
            return Err(ReadError::Foreign { path: path.into() });
        }
        ReadError::check_version(path, u32::from_le_bytes(field(&page, header::VERSION)), OLDEST_VERSION..=VERSION)?;
        let damaged = || ReadError::corrupt(path, 0, "the header fails its checksum");
        let description: Description = unseal(&page[header::DESCRIPTION..]).ok_or_else(damaged)?;
        // After the header, so that a spool that is still growing is not taken for one that is cut off.
        let length = file.metadata().map_err(ReadError::io(path))?.len();
        let window = Some(u64::from_le_bytes(field(&page, header::WINDOW))).filter(|&start| start != 0);
        let times = |start| Times::read(&window::path_in(path.parent()?, start));
        let mut spool = Self {
            window_end: window.map(|start| times(start).map_or(u64::MAX, |times| times.closes)),
            identity: unseal(&page[header::IDENTITY..]).ok_or_else(damaged)?,
            host: description.host.into(),
            command: description.command.into_iter().map(String::from).collect(),
            end: unseal(&page[header::END..header::IDENTITY]),
            dying_at: unseal(&page[header::DYING..header::IDENTITY]),
            running_at: None,
            goes_on: false,
            threads: BTreeMap::new(),
            horizon: u64::MAX,
            cut_off: length < u64::from_le_bytes(field(&page, header::LENGTH)),
            lost: u32::from_le_bytes(field(&page, header::LOST)),
            tick: 1 << 32,
        };
        if spool.end.is_none() && spool.dying_at.is_none() {
            spool.running_at = liveness::running_at(path, spool.identity.pid);
        }
        let found = spool.find_chunks(path, &file, length)?;
        if !spool.cut_off && found < u64::from_le_bytes(field(&page, header::CHUNKS)) {
            return Err(ReadError::corrupt(path, header::CHUNKS as u64, MISSING));
        }
        spool.calibrate();
        Ok(Some(spool))
    }

    /// Keeps only the chunks that `earlier` has too. Each but a thread's last was then finished before it was found here.
    pub fn go_on_from(&mut self, earlier: &Self) {
        self.threads.retain(|thread, chunks| {
            chunks.truncate(earlier.threads.get(thread).map_or(0, VecDeque::len));
            !chunks.is_empty()
        });
        (self.goes_on, self.cut_off, self.horizon) = (true, false, u64::MAX);
    }

    fn find_chunks(&mut self, path: &Path, file: &File, length: u64) -> Result<u64, ReadError> {
        let (mut offset, mut found) = (PAGE as u64, 0);
        let mut archived = Chunk::all_archived(path)?.into_iter().take_while(|chunk| chunk.offset < length).peekable();
        let mut header = [0; chunk::FRAMES];
        // Where the unused pages before `offset` begin, and the last page that they were read again for.
        let (mut unused_from, mut doubted) = (offset, 0);
        loop {
            let chunk = if let Some(chunk) = archived.next_if(|chunk| chunk.offset <= offset) {
                chunk
            } else {
                let Some(available) = length.checked_sub(offset.saturating_add(chunk::FRAMES as u64)) else { break };
                file.read_exact_at(&mut header, offset).map_err(ReadError::io(path))?;
                if header.starts_with(&[0; 4]) {
                    // Space that no thread began a chunk in, or whose chunk is in the archive.
                    offset = skip_holes(file, offset + PAGE as u64, length);
                    continue;
                }
                let Some(mut chunk) = Chunk::parse(offset, &header) else {
                    if doubted == offset {
                        return Err(ReadError::corrupt(path, offset, "a chunk's header fails its checksum"));
                    }
                    // A running thread may have begun a chunk in one of those since, and filled it this far.
                    (doubted, offset) = (offset, unused_from);
                    continue;
                };
                chunk.read_details(file);
                if u64::from(chunk.length) > available {
                    (self.cut_off, chunk.length, chunk.checksum) = (true, available as u32, None);
                }
                chunk
            };
            let chunks = self.threads.entry(chunk.head.thread).or_default();
            if chunks.len() != chunk.head.sequence as usize {
                return Err(ReadError::corrupt(path, chunk.offset, MISSING));
            }
            offset = offset.max(chunk.end());
            unused_from = offset;
            chunks.push_back(chunk);
            found += 1;
        }
        Ok(found)
    }

    fn calibrate(&mut self) {
        let opened = self.identity.opened;
        let begun = self.threads.values().filter_map(|chunks| Some(chunks.back()?.head.begun));
        let last_begun = begun.max_by_key(|moment| moment.ticks).unwrap_or(opened);
        if self.cut_off && self.threads.len() > 1 {
            self.horizon = last_begun.ticks;
        }
        let Moment { ticks, monotonic_ns } =
            self.end.map(|end| end.at).filter(|at| at.ticks > last_begun.ticks).unwrap_or(last_begun);
        let elapsed = u128::from(monotonic_ns.saturating_sub(opened.monotonic_ns)) << 32;
        let tick = elapsed.checked_div(ticks.saturating_sub(opened.ticks).into());
        self.tick = tick.unwrap_or(self.tick).min(u64::MAX.into());
    }

    #[inline]
    pub fn unix_ns(&self, ticks: u64) -> u64 {
        // Signed, as the first call can begin before the spool is opened.
        let since_opened = i128::from(ticks.wrapping_sub(self.identity.opened.ticks) as i64);
        self.identity.opened_unix_ns.wrapping_add(((since_opened * self.tick as i128) >> 32) as u64)
    }

    pub fn end_unix_ns(&self) -> Option<u64> {
        let times = [self.end.map(|end| end.at.monotonic_ns), self.dying_at, self.running_at];
        times.into_iter().flatten().min().map(|time| self.unix_ns_of_monotonic(time))
    }

    pub fn unix_ns_of_monotonic(&self, monotonic_ns: u64) -> u64 {
        self.identity.opened_unix_ns.saturating_add(monotonic_ns.saturating_sub(self.identity.opened.monotonic_ns))
    }

    /// Whether the window closed before the process ended.
    pub fn outlasts_window(&self) -> bool {
        self.window_end.is_some_and(|end| end <= self.end_unix_ns().unwrap_or_else(window::now))
    }

    pub fn ending(&self) -> Ending {
        self.end.map_or(Ending::Unseen, |end| end.ending)
    }

    /// Whether the process ran on unrecorded.
    pub fn was_stopped(&self) -> bool {
        stop_reason(self.lost).is_some()
    }

    /// Why the spool is not the whole story of its process, if it is not.
    pub fn gap(&self, made_calls: bool, was_in_call: bool) -> Option<String> {
        // A pool ends its workers with SIGTERM whatever they are doing, Python's spawned ones too.
        let worker = self.identity.forked || self.command.iter().any(|word| word == "--multiprocessing-fork");
        let what = match self.ending() {
            _ if self.was_stopped() => format!("stopped being recorded: {}", stop_reason(self.lost)?),
            _ if self.lost != 0 => "made calls that went unrecorded, as a signal handler interrupted the shim".into(),
            _ if self.cut_off => "has a spool that is cut off".into(),
            _ if !made_calls => return None,
            Ending::Exit(_) | Ending::Exec => return None,
            Ending::Signal(libc::SIGTERM) if worker => return None,
            ending if ending.was_asked_to_stop() && !was_in_call => return None,
            Ending::Signal(signal) if was_in_call => format!("was killed by signal {signal} in the middle of a call"),
            Ending::Signal(signal) => format!("was killed by signal {signal}"),
            Ending::Unseen if self.running_at.is_some() => "is still running".into(),
            Ending::Unseen => "was killed, crashed or is still running".into(),
        };
        let program = self.command.first().map_or("?", String::as_str);
        Some(format!("process {} ({program}) {what}", self.identity.pid))
    }
}
