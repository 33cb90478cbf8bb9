//! Walks the frames of one thread through its chunks in a spool.

use super::ReadError;
use super::chunk::Chunk;
use super::hot_calls::{counted, field};
use crate::record::{Record, take};
use crate::spool::pending::Details;
use crate::spool::{ChunkHead, Timing, fixed};
use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;

/// A frame's times in ticks, and where its record lies in the loaded chunk.
pub struct Frame {
    pub start: u64,
    pub duration: u64,
    pub order: u64,
    record: Range<usize>,
    is_fixed: bool,
    /// It has an earlier frame's record, and no time of its own.
    pub is_repeat: bool,
}

pub struct ThreadCursor {
    pub thread: u32,
    pub tid: u32,
    pub frame: Option<Frame>,
    /// Set once the last chunk is loaded.
    pub pending: Option<((u32, u64), Details)>,
    /// Where the loaded chunk is in the file.
    pub offset: u64,
    chunks: VecDeque<Chunk>,
    /// The sequence number and the length of the chunk that was loaded last.
    loaded: (u32, u32),
    frames: Vec<u8>,
    position: usize,
    cut_off: bool,
    previous_end: u64,
}

impl ThreadCursor {
    /// `chunks` is not empty.
    pub fn new(chunks: VecDeque<Chunk>) -> Self {
        let ChunkHead { thread, tid, .. } = chunks[0].head;
        let (frame, pending, offset, loaded, frames, position, cut_off, previous_end) = Default::default();
        Self { thread, tid, frame, pending, offset, chunks, loaded, frames, position, cut_off, previous_end }
    }

    /// Once it has run out of frames, takes the thread's chunks as they are by now.
    pub fn resume(&mut self, mut chunks: VecDeque<Chunk>) {
        self.pending = chunks.back().and_then(|last| last.pending.zip(Some(last.details)));
        chunks.retain(|it| (it.head.sequence, it.length) > self.loaded);
        self.chunks = chunks;
    }

    #[inline(always)]
    pub fn record(&self, frame: &Frame) -> Option<Record<'_>> {
        let mut bytes = &self.frames[frame.record.clone()];
        if frame.is_fixed { fixed::take(bytes) } else { take(&mut bytes) }
    }

    /// Moves `frame` on to the next one, or to `None` after the last.
    pub fn advance(&mut self, path: &Path) -> Result<(), ReadError> {
        self.frame = None;
        while self.position == self.frames.len() {
            let Some(chunk) = self.chunks.pop_front() else {
                (self.frames, self.position) = (Vec::new(), 0);
                return Ok(());
            };
            self.load(path, &chunk)?;
        }
        let rest = &self.frames[self.position..];
        let (is_fixed, is_repeat) = (matches!(rest[0], fixed::MARK | fixed::REPEAT), rest[0] == fixed::REPEAT);
        let here = |(timing, record): (Timing, Range<usize>)| {
            (timing, self.position + record.start..self.position + record.end, record.end)
        };
        let parsed = match rest[0] {
            fixed::REPEAT => fixed::repeated(&self.frames, self.position)
                .map(|record| (Timing { gap: 0, duration_and_order: 0 }, record, fixed::REPEAT_BYTES)),
            fixed::MARK => fixed::measure(rest).map(|(timing, length)| here((timing, 0..length))),
            _ => split(rest).map(here),
        };
        let Some((timing, record, length)) = parsed else {
            return match self.cut_off {
                true => Ok(()),
                false => Err(ReadError::corrupt(path, self.offset, "a frame cannot be decoded")),
            };
        };
        self.position += length;
        let start = self.previous_end.wrapping_add_signed(timing.gap);
        let duration = timing.duration_and_order >> 1;
        self.previous_end = start.wrapping_add(duration);
        let order = if timing.duration_and_order & 1 == 1 { self.previous_end } else { start };
        self.frame = Some(Frame { start, duration, order, record, is_fixed, is_repeat });
        Ok(())
    }

    fn load(&mut self, path: &Path, chunk: &Chunk) -> Result<(), ReadError> {
        chunk.load(path, &mut self.frames)?;
        (self.position, self.previous_end) = match self.loaded {
            (sequence, read) if sequence == chunk.head.sequence => (read as usize, self.previous_end),
            _ => (0, 0),
        };
        (self.offset, self.loaded) = (chunk.offset, (chunk.head.sequence, chunk.length));
        self.cut_off = chunk.checksum.is_none();
        self.pending = chunk.pending.zip(Some(chunk.details)).filter(|_| self.chunks.is_empty());
        Ok(())
    }
}

/// The timing of the ordinary frame at the start of `frames`, and where its record lies.
fn split(frames: &[u8]) -> Option<(Timing, Range<usize>)> {
    let mut rest = frames;
    let mut body = counted(&mut rest)?;
    let timing = Timing { gap: field(&mut body)?, duration_and_order: field(&mut body)? };
    let end = frames.len() - rest.len();
    Some((timing, end - body.len()..end))
}
