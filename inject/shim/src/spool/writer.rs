//! Appends one thread's records to its chunks of the spool: fill, then publish with one store.

use super::clock;
use super::mapping::Mapping;
use super::process::Process;
use crate::{arch, host};
use cuvet_traces::spool::fixed::{self, Head, Sink};
use cuvet_traces::spool::patches::Patcher;
use cuvet_traces::spool::pending::{self, Details};
use cuvet_traces::spool::{ChunkHead, MAX_RECORD_BYTES, PAGE, Record, Timing, chunk, put_frame, seal};
use cuvet_traces::{Fact, Launch, Op, PoolChange};
use std::sync::atomic::Ordering;

pub struct Writer {
    process: &'static Process,
    thread: u32,
    chunks_begun: u32,
    chunk: Option<Chunk>,
    patcher: Option<Box<Patcher>>,
    /// Before a window: the thread has taken memory from the driver since its latest tensor.
    pub(super) has_new_block: bool,
}

/// When something happened, in ticks.
#[derive(Clone, Copy)]
pub struct Span {
    start: u64,
    end: u64,
    by_end: bool,
}

impl Span {
    /// `by_end` if it takes its place among other threads' records by its end.
    #[inline(always)]
    pub fn new(start: u64, end: u64, by_end: bool) -> Self {
        Self { start, end: end.max(start), by_end }
    }

    pub fn at(moment: u64) -> Self {
        Self::new(moment, moment, false)
    }

    #[inline(always)]
    fn after(self, previous_end: u64) -> Timing {
        let Self { start, end, by_end } = self;
        Timing {
            gap: start.wrapping_sub(previous_end) as i64,
            duration_and_order: (end - start) << 1 | u64::from(by_end),
        }
    }
}

struct Chunk {
    mapping: Mapping,
    crc: Option<arch::Crc32c>,
    /// As at [`chunk::COMMIT`]. As two halves, it would be stored in two and loaded in one, which stalls the processor.
    commit: u64,
    previous_end: u64,
    queries: [Query; 4],
}

/// A function's latest frame in the chunk, for those that the hook table says repeat.
#[derive(Clone, Copy, Default)]
struct Query {
    /// 1 + the function's number, or 0.
    function: u16,
    offset: u32,
    answer: Answer,
}

/// A context and a device, as far as the query has them.
pub type Answer = (u64, i32);

impl Writer {
    pub fn new(process: &'static Process) -> Self {
        Self {
            process,
            thread: process.threads.fetch_add(1, Ordering::Relaxed) + 1,
            chunks_begun: 0,
            chunk: None,
            patcher: None,
            has_new_block: false,
        }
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

    /// When the thread's latest record ended, for one that needs no time of its own.
    #[inline(always)]
    pub fn latest_tick(&self) -> u64 {
        self.chunk.as_ref().map_or(0, |chunk| chunk.previous_end)
    }

    /// Unmaps the chunk. A later record starts a new one.
    pub fn release(&mut self) {
        (self.chunk, self.patcher) = (None, None);
    }

    /// Notes the call that the thread is about to make, so that a crash or a hang names it.
    #[inline(always)]
    pub fn set_pending(&self, function: u32, start: u64, details: Details) {
        if let Some(Chunk { mapping, .. }) = &self.chunk {
            let ([first, second], words) = (mapping.last_words(), details.words());
            first.store(words[0], Ordering::Relaxed);
            second.store(words[1], Ordering::Relaxed);
            mapping.word(chunk::PENDING_START).store(start, Ordering::Relaxed);
            mapping.half_word(chunk::PENDING_FUNCTION).store(function + 1, Ordering::Release);
        }
    }

    #[inline(always)]
    pub fn clear_pending(&self) {
        if let Some(Chunk { mapping, .. }) = &self.chunk {
            mapping.half_word(chunk::PENDING_FUNCTION).store(0, Ordering::Release);
        }
    }

    pub fn has_pending(&self) -> bool {
        self.chunk.as_ref().is_some_and(|it| it.mapping.half_word(chunk::PENDING_FUNCTION).load(Ordering::Relaxed) != 0)
    }

    /// Valgrind would take a recorded address for a pointer that keeps the program's block reachable.
    pub fn hide_from_leak_check(&mut self) {
        if let Some(chunk) = &mut self.chunk {
            arch::valgrind::mark_undefined(&chunk.mapping.bytes()[chunk::FRAMES..]);
        }
    }

    pub fn write_fact(&mut self, at: u64, fact: Fact) {
        self.write(Span::at(at), &Record::Fact(fact));
    }

    /// Writes a call as a fixed frame, if it has such a form and there is room.
    #[inline(always)]
    pub fn write_fixed(&mut self, span: Span, function: u16, code: u32, stack: u32, op: &Op) -> Option<()> {
        let chunk = self.chunk.as_mut()?;
        fixed::put(Head::new(function, code, stack, span.after(chunk.previous_end))?, op, chunk)?;
        chunk.publish(span);
        Some(())
    }

    /// As [`write_fixed`](Self::write_fixed), for a call that [`repeat`](Self::repeat) may refer to.
    #[inline(always)]
    pub fn write_query(&mut self, span: Span, function: u16, op: &Op, answer: Answer) -> Option<()> {
        let offset = self.chunk.as_ref()?.commit as u32;
        self.write_fixed(span, function, 0, 0, op)?;
        let query = self.chunk.as_mut()?.queries.iter_mut().find(|it| [0, function + 1].contains(&it.function));
        query.into_iter().for_each(|it| *it = Query { function: function + 1, offset, answer });
        Some(())
    }

    #[inline(always)]
    pub fn has_query(&self, function: u16) -> bool {
        self.chunk.as_ref().is_some_and(|it| it.queries.iter().any(|it| it.function == function + 1))
    }

    /// Writes a call as one more of the function's latest, if it had the same answer and there is room.
    #[inline(always)]
    pub fn repeat(&mut self, function: u16, answer: Answer) -> Option<()> {
        let chunk = self.chunk.as_mut()?;
        let query = chunk.queries.iter().find(|it| it.function == function + 1).filter(|it| it.answer == answer)?;
        let (frame, start) = (fixed::repeat(query.offset), chunk.end());
        let checksum = !chunk.crc?.half_step((!chunk.commit >> 32) as u32, frame);
        *chunk.room().get_mut(start..)?.first_chunk_mut()? = frame.to_le_bytes();
        chunk.grow(fixed::REPEAT_BYTES, checksum);
        chunk.publish(Span::at(chunk.previous_end));
        Some(())
    }

    #[inline(always)]
    pub fn write_pool_change(&mut self, at: u64, change: PoolChange, stack: u32) {
        let span = Span::at(at);
        let put = |chunk: &mut Chunk| {
            fixed::put_pool_change(Head::new(0, 0, stack, span.after(chunk.previous_end))?, change, chunk)?;
            chunk.publish(span);
            Some(())
        };
        if self.chunk.as_mut().and_then(put).is_none() {
            self.write_fact(at, Fact::Pool { change, stack });
        }
    }

    /// For a launch that succeeded, and has long parameters.
    #[inline(never)]
    pub fn write_patched(&mut self, span: Span, function: u32, stack: u32, launch: Launch) {
        let mut patcher = self.patcher.take().unwrap_or_default();
        self.write(span, &patcher.record(function, stack, launch));
        self.patcher = Some(patcher);
    }

    #[inline(never)]
    pub fn write(&mut self, span: Span, record: &Record) {
        if self.chunk.as_mut().and_then(|chunk| chunk.append(span, record)).is_none() {
            self.write_to_new_chunk(span, record);
        }
    }

    #[cold]
    fn write_to_new_chunk(&mut self, span: Span, record: &Record) {
        // Chunks double from one page, so that short-lived threads cost little and busy ones rarely map.
        let usual = self.process.usual_chunk_bytes();
        let mut length = self.chunk.as_ref().map_or(PAGE, |chunk| (2 * chunk.mapping.len()).min(usual));
        while length <= MAX_RECORD_BYTES {
            let Some(chunk) = self.begin_chunk(length) else { return };
            if chunk.append(span, record).is_some() {
                return;
            }
            length *= 2;
        }
        host::guarded_deep(|| self.process.stop(&std::io::Error::from_raw_os_error(libc::E2BIG)));
    }

    fn begin_chunk(&mut self, length: usize) -> Option<&mut Chunk> {
        let begin = |mapping: &mut Mapping| {
            let (thread, tid, sequence) = (self.thread, host::thread_id(), self.chunks_begun);
            let head = ChunkHead { bytes: length as u32, thread, tid, sequence, begun: clock::moment() };
            seal(&head, &mut mapping.bytes()[chunk::HEAD..chunk::COMMIT]);
            mapping.half_word(0).store(chunk::MAGIC, Ordering::Release);
        };
        let claimed = host::guarded_deep(|| self.process.claim_chunk(length, begin)).flatten();
        self.clear_pending();
        self.chunk = claimed.map(|mapping| Chunk {
            mapping,
            crc: arch::Crc32c::detect(),
            commit: 0,
            previous_end: 0,
            queries: Default::default(),
        });
        self.chunks_begun += u32::from(self.chunk.is_some());
        self.chunk.as_mut()
    }
}

impl Chunk {
    /// `None` if the record does not fit.
    #[inline(never)]
    fn append(&mut self, span: Span, record: &Record) -> Option<()> {
        let (start, checksum) = (self.end(), (self.commit >> 32) as u32);
        let (timing, room) = (span.after(self.previous_end), self.room().get_mut(start..)?);
        let written = put_frame(&(timing, record), room)?;
        let checksum = arch::continue_checksum(checksum, &room[..written]);
        self.grow(written, checksum);
        self.publish(span);
        Some(())
    }

    /// All but the details of the pending call.
    #[inline(always)]
    fn room(&mut self) -> &mut [u8] {
        self.mapping.bytes().split_last_chunk_mut::<{ pending::BYTES }>().map_or(&mut [], |(room, _)| room)
    }

    /// Where the next frame goes.
    #[inline(always)]
    fn end(&self) -> usize {
        chunk::FRAMES + self.commit as u32 as usize
    }

    #[inline(always)]
    fn grow(&mut self, bytes: usize, checksum: u32) {
        self.commit = u64::from(checksum) << 32 | u64::from(self.commit as u32 + bytes as u32);
    }

    #[inline(always)]
    fn publish(&mut self, span: Span) {
        self.previous_end = span.end;
        self.mapping.word(chunk::COMMIT).store(self.commit, Ordering::Release);
    }
}

impl Sink for Chunk {
    #[inline(always)]
    fn put<const WORDS: usize>(&mut self, head: [u64; 2], words: [u64; WORDS], tail: &[u8]) -> Option<()> {
        let (crc, bytes) = (self.crc?, fixed::HEAD_BYTES + 8 * (WORDS + tail.len().div_ceil(8)));
        let (start, mut state) = (self.end(), !self.commit >> 32);
        let slots = self.room().get_mut(start..start + bytes)?.as_chunks_mut::<8>().0;
        let mut store = |slot: &mut [u8; 8], word: u64| (*slot, state) = (word.to_le_bytes(), crc.step(state, word));
        // An array's own iterator is not inlined here, and then costs more than all the rest.
        store(&mut slots[0], head[0]);
        store(&mut slots[1], head[1]);
        for index in 0..WORDS {
            store(&mut slots[2 + index], words[index]);
        }
        let (whole, rest) = tail.as_chunks();
        for (slot, word) in slots[2 + WORDS..].iter_mut().zip(whole) {
            store(slot, u64::from_le_bytes(*word));
        }
        if !rest.is_empty() {
            store(slots.last_mut()?, rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
        self.grow(bytes, !(state as u32));
        Some(())
    }
}

/// From here on `cuvet record` may move the chunk. A forked child never drops the one that it inherited.
impl Drop for Chunk {
    fn drop(&mut self) {
        self.mapping.half_word(chunk::CLOSED).store(1, Ordering::Release);
    }
}
