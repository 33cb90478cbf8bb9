//! Unpacks a gzip file, unless it is out of all proportion to its size.

use flate2::read::MultiGzDecoder;
use std::io::{self, ErrorKind, Read, Take};

/// Each event has its own times, so a profiler's trace shrinks by far less. gzip can reach a thousand.
const HIGHEST_RATIO: u64 = 200;
const ALWAYS_ALLOWED: u64 = 64 << 20;
const TOO_LARGE: &str = "what was read of it unpacks to over 64 MiB and over 200 times its size, which is the limit; \
                         if you trust it, give cuvet what `gunzip` makes of it";

pub struct Unpacked<R> {
    /// `Take` counts the stored bytes.
    decoder: MultiGzDecoder<Take<R>>,
    plain_bytes: u64,
}

impl<R: Read> Unpacked<R> {
    pub fn new(input: R) -> Self {
        Self { decoder: MultiGzDecoder::new(input.take(u64::MAX)), plain_bytes: 0 }
    }
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoder.read(buffer)?;
        self.plain_bytes += length as u64;
        let stored_bytes = u64::MAX - self.decoder.get_ref().limit();
        if self.plain_bytes > ALWAYS_ALLOWED.max(HIGHEST_RATIO * stored_bytes) {
            return Err(io::Error::new(ErrorKind::FileTooLarge, TOO_LARGE));
        }
        Ok(length)
    }
}
