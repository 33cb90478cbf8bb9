//! Opens one spool: checks its header, finds its chunks, and says what is missing from it.

use super::spool_thread::Chunk;
use super::{ReadError, field};
use crate::Ending;
use crate::spool::{ChunkHead, Description, End, Identity, MAGIC, Moment, PAGE, chunk, header, unseal};
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub struct SpoolFile {
    pub identity: Identity,
    pub host: String,
    pub command: Vec<String>,
    pub end: Option<End>,
    pub threads: BTreeMap<u32, VecDeque<Chunk>>,
    /// Past this tick some threads' calls may be missing, so the others' would give a false history.
    pub horizon: u64,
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
        ReadError::check_version(path, u32::from_le_bytes(field(&page, header::VERSION)))?;
        let damaged = || ReadError::corrupt(path, 0, "the header fails its checksum");
        let description: Description = unseal(&page[header::DESCRIPTION..]).ok_or_else(damaged)?;
        // After the header, so that a spool that is still growing is not taken for one that is cut off.
        let length = file.metadata().map_err(ReadError::io(path))?.len();
        let mut spool = Self {
            identity: unseal(&page[header::IDENTITY..]).ok_or_else(damaged)?,
            host: description.host.into(),
            command: description.command.into_iter().map(String::from).collect(),
            end: unseal(&page[header::END..header::IDENTITY]),
            threads: BTreeMap::new(),
            horizon: u64::MAX,
            cut_off: length < u64::from_le_bytes(field(&page, header::LENGTH)),
            lost: u32::from_le_bytes(field(&page, header::LOST)),
            tick: 1 << 32,
        };
        let found = spool.find_chunks(path, &file, length)?;
        if !spool.cut_off && found < u64::from_le_bytes(field(&page, header::CHUNKS)) {
            return Err(ReadError::corrupt(path, header::CHUNKS as u64, "a chunk is missing"));
        }
        spool.calibrate();
        Ok(Some(spool))
    }

    fn find_chunks(&mut self, path: &Path, file: &File, length: u64) -> Result<u64, ReadError> {
        let (mut offset, mut found) = (PAGE as u64, 0);
        let mut bytes = [0; chunk::FRAMES];
        while let Some(available) = length.checked_sub(offset + chunk::FRAMES as u64) {
            file.read_exact_at(&mut bytes, offset).map_err(ReadError::io(path))?;
            let magic = u32::from_le_bytes(field(&bytes, 0));
            if magic == 0 {
                // Space that a thread claimed and never began.
                offset += PAGE as u64;
                continue;
            }
            let commit = u64::from_le_bytes(field(&bytes, chunk::COMMIT));
            let committed = commit & u64::from(u32::MAX);
            let head = unseal::<ChunkHead>(&bytes[chunk::HEAD..chunk::COMMIT])
                .filter(|head| magic == chunk::MAGIC && committed + chunk::FRAMES as u64 <= head.bytes.into())
                .ok_or_else(|| ReadError::corrupt(path, offset, "a chunk's header fails its checksum"))?;
            let chunks = self.threads.entry(head.thread).or_default();
            if chunks.len() != head.sequence as usize {
                return Err(ReadError::corrupt(path, offset, "a chunk is missing"));
            }
            self.cut_off |= committed > available;
            let pending = u32::from_le_bytes(field(&bytes, chunk::PENDING_FUNCTION)).checked_sub(1);
            chunks.push_back(Chunk {
                offset,
                head,
                length: committed.min(available) as usize,
                checksum: (committed <= available).then_some((commit >> 32) as u32),
                pending: pending.map(|number| (number, u64::from_le_bytes(field(&bytes, chunk::PENDING_START)))),
            });
            offset += u64::from(head.bytes);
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
        Some(self.unix_ns_of_monotonic(self.end?.at.monotonic_ns))
    }

    pub fn unix_ns_of_monotonic(&self, monotonic_ns: u64) -> u64 {
        self.identity.opened_unix_ns.saturating_add(monotonic_ns.saturating_sub(self.identity.opened.monotonic_ns))
    }

    pub fn ending(&self) -> Ending {
        self.end.map_or(Ending::Unseen, |end| end.ending)
    }

    /// Why the spool is not the whole story of its process, if it is not.
    pub fn gap(&self, made_calls: bool) -> Option<String> {
        // A pool ends its workers with SIGTERM as a matter of course, Python's spawned ones too.
        let worker = self.identity.forked || self.command.iter().any(|word| word == "--multiprocessing-fork");
        let errno = (self.lost & !header::SKIPPED_CALL) as i32;
        let what = match self.ending() {
            _ if errno != 0 => format!("stopped being recorded: {}", io::Error::from_raw_os_error(errno)),
            _ if self.lost != 0 => "made calls that went unrecorded, as a signal handler interrupted the shim".into(),
            _ if self.cut_off => "has a spool that is cut off".into(),
            _ if !made_calls => return None,
            Ending::Exit(_) | Ending::Exec => return None,
            Ending::Signal(libc::SIGTERM) if worker => return None,
            Ending::Signal(signal) => format!("was killed by signal {signal}"),
            Ending::Unseen => "was killed, crashed or is still running".into(),
        };
        let program = self.command.first().map_or("?", String::as_str);
        Some(format!("process {} ({program}) {what}", self.identity.pid))
    }
}
