//! Appends one thread's records to its chunks of the spool: fill, then publish with one store.

use super::clock;
use super::mapping::Mapping;
use super::process::Process;
use crate::{arch, unnoticed};
use cuvet_traces::Fact;
use cuvet_traces::spool::{ChunkHead, MAX_RECORD_BYTES, PAGE, Record, Timing, chunk, put_frame, seal};
use std::sync::atomic::Ordering;

/// Chunks double from one page up to this, so that short-lived threads cost little and busy ones rarely map.
const USUAL_CHUNK_BYTES: usize = 512 << 10;

pub struct Writer {
    process: &'static Process,
    thread: u32,
    chunks_begun: u32,
    chunk: Option<Chunk>,
}

struct Chunk {
    mapping: Mapping,
    length: usize,
    checksum: u32,
    previous_end: u64,
}

impl Writer {
    pub fn new(process: &'static Process) -> Self {
        Self { process, thread: process.threads.fetch_add(1, Ordering::Relaxed) + 1, chunks_begun: 0, chunk: None }
    }

    pub fn process(&self) -> &'static Process {
        self.process
    }

    /// The reader takes a thread's first chunk to begin before its first call does.
    pub fn ensure_chunk(&mut self) {
        if self.chunk.is_none() {
            self.begin_chunk(PAGE);
        }
    }

    pub fn has_chunk(&self) -> bool {
        self.chunk.is_some()
    }

    /// Unmaps the chunk. A later record starts a new one.
    pub fn release(&mut self) {
        self.chunk = None;
    }

    /// Notes the call that the thread is about to make, so that a crash or a hang names it.
    #[inline(always)]
    pub fn set_pending(&self, function: u32, start: u64) {
        if let Some(Chunk { mapping, .. }) = &self.chunk {
            mapping.word(chunk::PENDING_START).store(start, Ordering::Relaxed);
            mapping.word(chunk::PENDING_FUNCTION).store(u64::from(function) + 1, Ordering::Release);
        }
    }

    #[inline(always)]
    pub fn clear_pending(&self) {
        if let Some(Chunk { mapping, .. }) = &self.chunk {
            mapping.word(chunk::PENDING_FUNCTION).store(0, Ordering::Release);
        }
    }

    pub fn write_fact(&mut self, at: u64, fact: Fact) {
        self.write(at, at, false, &Record::Fact(fact));
    }

    #[inline(always)]
    pub fn write(&mut self, start: u64, end: u64, by_end: bool, record: &Record) {
        if self.chunk.as_mut().and_then(|chunk| chunk.append(start, end, by_end, record)).is_none() {
            self.write_to_new_chunk(start, end, by_end, record);
        }
    }

    #[cold]
    fn write_to_new_chunk(&mut self, start: u64, end: u64, by_end: bool, record: &Record) {
        let mut length = self.chunk.as_ref().map_or(PAGE, |chunk| (2 * chunk.mapping.len()).min(USUAL_CHUNK_BYTES));
        while length <= MAX_RECORD_BYTES {
            let Some(chunk) = self.begin_chunk(length) else { return };
            if chunk.append(start, end, by_end, record).is_some() {
                return;
            }
            length *= 2;
        }
        unnoticed::run(|| self.process.stop(&std::io::Error::from_raw_os_error(libc::E2BIG)));
    }

    fn begin_chunk(&mut self, length: usize) -> Option<&mut Chunk> {
        let begin = |mapping: &mut Mapping| {
            // SAFETY: has no preconditions.
            let tid = unsafe { libc::syscall(libc::SYS_gettid) } as u32;
            let (thread, sequence) = (self.thread, self.chunks_begun);
            let head = ChunkHead { bytes: length as u32, thread, tid, sequence, begun: clock::moment() };
            seal(&head, &mut mapping.bytes()[chunk::HEAD..chunk::COMMIT]);
            mapping.half_word(0).store(chunk::MAGIC, Ordering::Release);
        };
        let claimed = unnoticed::run(|| self.process.claim_chunk(length, begin)).flatten();
        self.clear_pending();
        self.chunk = claimed.map(|mapping| Chunk { mapping, length: 0, checksum: 0, previous_end: 0 });
        self.chunks_begun += 1;
        self.chunk.as_mut()
    }
}

impl Chunk {
    /// `None` if the record does not fit.
    #[inline(never)]
    fn append(&mut self, start: u64, end: u64, by_end: bool, record: &Record) -> Option<()> {
        let end = end.max(start);
        let gap = start.wrapping_sub(self.previous_end) as i64;
        let timing = Timing { gap, duration_and_order: (end - start) << 1 | u64::from(by_end) };
        let room = self.mapping.bytes().get_mut(chunk::FRAMES + self.length..)?;
        let written = put_frame(&(timing, record), room)?;
        self.checksum = arch::continue_checksum(self.checksum, &room[..written]);
        self.length += written;
        self.previous_end = end;
        self.mapping.word(chunk::COMMIT).store(u64::from(self.checksum) << 32 | self.length as u64, Ordering::Release);
        Some(())
    }
}
