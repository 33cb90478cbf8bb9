//! Unpacks a gzip, zstd or xz file, unless it is out of all proportion to its size.

use super::HEAD_BYTES;
use flate2::read::MultiGzDecoder;
use lzma_rust2::XzReader;
use std::io::{self, BufReader, ErrorKind, Read, Take};

const GZIP: &[u8] = b"\x1f\x8b";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const XZ: &[u8] = b"\xfd7zXZ\0";

/// Each event has its own times, so a profiler's trace shrinks by far less. gzip can reach a thousand.
const HIGHEST_RATIO: u64 = 200;
const ALWAYS_ALLOWED: u64 = 64 << 20;

/// `Take` counts the stored bytes.
enum Decoder<R: Read> {
    Gzip(Box<MultiGzDecoder<Take<R>>>),
    Zstd(zstd::Decoder<'static, BufReader<Take<R>>>),
    Xz(Box<XzReader<BufReader<Take<R>>>>),
}

pub struct Unpacked<R: Read> {
    decoder: Decoder<R>,
    plain_bytes: u64,
    pub highest_ratio: u64,
    /// The first bytes that were unpacked.
    pub head: Vec<u8>,
}

pub fn is_compressed(head: &[u8]) -> bool {
    [GZIP, ZSTD, XZ].iter().any(|magic| head.starts_with(magic))
}

impl<R: Read> Unpacked<R> {
    /// `input` begins with `head`.
    pub fn new(head: &[u8], input: R) -> io::Result<Self> {
        let input = input.take(u64::MAX);
        let decoder = match head {
            _ if head.starts_with(ZSTD) => Decoder::Zstd(zstd::Decoder::new(input)?),
            _ if head.starts_with(XZ) => Decoder::Xz(XzReader::new(BufReader::new(input), true).into()),
            _ => Decoder::Gzip(MultiGzDecoder::new(input).into()),
        };
        Ok(Self { decoder, plain_bytes: 0, highest_ratio: HIGHEST_RATIO, head: Vec::new() })
    }
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (length, stored) = match &mut self.decoder {
            Decoder::Gzip(decoder) => (decoder.read(buffer)?, decoder.get_ref()),
            Decoder::Zstd(decoder) => (decoder.read(buffer)?, decoder.get_ref().get_ref()),
            Decoder::Xz(decoder) => (decoder.read(buffer)?, decoder.inner().get_ref()),
        };
        self.head.extend(buffer[..length].iter().take(HEAD_BYTES - self.head.len()));
        self.plain_bytes += length as u64;
        if self.plain_bytes > ALWAYS_ALLOWED.max(self.highest_ratio * (u64::MAX - stored.limit())) {
            let problem = format!(
                "what was read of it unpacks to over 64 MiB and over {} times its size, which is the limit; if you trust \
                 it, give cuvet what `gunzip`, `unzstd` or `unxz` makes of it",
                self.highest_ratio
            );
            return Err(io::Error::new(ErrorKind::FileTooLarge, problem));
        }
        Ok(length)
    }
}
