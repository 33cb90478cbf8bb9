//! Walks the frames of one thread through its chunks in a spool.

use super::ReadError;
use crate::record::{take, take_frame};
use crate::spool::{ChunkHead, Timing, chunk};
use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// A chunk's header, as it was when the spool was opened.
pub struct Chunk {
    pub offset: u64,
    pub head: ChunkHead,
    pub length: usize,
    /// `None` if the file ends inside the frames, which leaves them unchecked.
    pub checksum: Option<u32>,
    /// The function number and start of a call that had not returned.
    pub pending: Option<(u32, u64)>,
}

/// A frame's times in ticks, and where its record lies in the loaded chunk.
pub struct Frame {
    pub start: u64,
    pub duration: u64,
    pub order: u64,
    record: Range<usize>,
}

pub struct ThreadCursor {
    pub thread: u32,
    pub tid: u32,
    pub frame: Option<Frame>,
    /// Set once the last chunk is loaded.
    pub pending: Option<(u32, u64)>,
    /// Where the loaded chunk is in the file.
    pub offset: u64,
    chunks: VecDeque<Chunk>,
    frames: Vec<u8>,
    position: usize,
    cut_off: bool,
    previous_end: u64,
}

impl ThreadCursor {
    /// `chunks` is not empty.
    pub fn new(chunks: VecDeque<Chunk>) -> Self {
        let ChunkHead { thread, tid, .. } = chunks[0].head;
        let (frame, pending, frames) = (None, None, Vec::new());
        Self { thread, tid, frame, pending, offset: 0, chunks, frames, position: 0, cut_off: false, previous_end: 0 }
    }

    pub fn record(&self, frame: &Frame) -> &[u8] {
        &self.frames[frame.record.clone()]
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
        let mut rest = &self.frames[self.position..];
        let parsed = take_frame(&mut rest).and_then(|mut body| Some((take::<Timing>(&mut body)?, body.len())));
        let Some((timing, record_length)) = parsed else {
            return match self.cut_off {
                true => Ok(()),
                false => Err(ReadError::corrupt(path, self.offset, "a frame cannot be decoded")),
            };
        };
        self.position = self.frames.len() - rest.len();
        let start = self.previous_end.wrapping_add_signed(timing.gap);
        let duration = timing.duration_and_order >> 1;
        self.previous_end = start.wrapping_add(duration);
        let order = if timing.duration_and_order & 1 == 1 { self.previous_end } else { start };
        self.frame = Some(Frame { start, duration, order, record: self.position - record_length..self.position });
        Ok(())
    }

    fn load(&mut self, path: &Path, chunk: &Chunk) -> Result<(), ReadError> {
        self.frames.resize(chunk.length, 0);
        // Opened anew for each chunk: a folder can hold more spools than a process may have descriptors.
        File::open(path)
            .and_then(|file| file.read_exact_at(&mut self.frames, chunk.offset + chunk::FRAMES as u64))
            .map_err(ReadError::io(path))?;
        if chunk.checksum.is_some_and(|checksum| checksum != crc32c::crc32c(&self.frames)) {
            return Err(ReadError::corrupt(path, chunk.offset, "a chunk fails its checksum"));
        }
        (self.offset, self.position, self.previous_end) = (chunk.offset, 0, 0);
        self.cut_off = chunk.checksum.is_none();
        self.pending = chunk.pending.filter(|_| self.chunks.is_empty());
        Ok(())
    }
}
