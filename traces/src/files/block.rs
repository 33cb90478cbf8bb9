//! The container of a packed file: a header, then checksummed blocks of two compressed columns.

use super::expansion::ExpansionMeter;
use super::{ReadError, field};
use std::io::{self, Read, Write};
use std::path::Path;
use zstd::zstd_safe::CParameter;

/// The high bit and the line ending show a file that was mangled as text.
pub const MAGIC: [u8; 8] = *b"\x89CUVET\r\n";
const VERSION: u32 = 1;

/// Bounds what a reader allocates for one column, stored or plain.
const MAX_COLUMN_BYTES: usize = 64 << 20;
const HEAD_BYTES: usize = 24;
const ZSTD_LEVEL: i32 = 3;
const ZSTD_SKIPPABLE_FRAME: u32 = 0x184d_2a50;

/// Times are noise and records repeat, so they compress far better apart.
#[derive(Default)]
pub struct Columns {
    pub records: Vec<u8>,
    pub times: Vec<u8>,
}

pub struct BlockWriter<W> {
    output: W,
    compressor: zstd::bulk::Compressor<'static>,
    checksum: u32,
    offset: u64,
}

impl<W: Write> BlockWriter<W> {
    pub fn new(mut output: W) -> io::Result<Self> {
        output.write_all(&MAGIC)?;
        output.write_all(&VERSION.to_le_bytes())?;
        let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
        // Records repeat whole, and far apart. Fewer and longer matches are smaller, and faster to read.
        compressor.set_parameter(CParameter::MinMatch(7))?;
        compressor.set_parameter(CParameter::WindowLog(22))?;
        Ok(Self { output, compressor, checksum: 0, offset: (MAGIC.len() + size_of_val(&VERSION)) as u64 })
    }

    /// `meter` has weighed the records up to the end of this block.
    pub fn write(&mut self, columns: &Columns, meter: &ExpansionMeter) -> io::Result<()> {
        let (records, mut times) =
            (self.compressor.compress(&columns.records)?, self.compressor.compress(&columns.times)?);
        let padding = meter.shortfall(self.offset + (HEAD_BYTES + records.len() + times.len()) as u64);
        if padding > 0 {
            times.extend([ZSTD_SKIPPABLE_FRAME, padding as u32].map(u32::to_le_bytes).as_flattened());
            times.resize(times.len() + padding as usize, 0);
        }
        let mut head = Vec::with_capacity(HEAD_BYTES);
        let mut payload = Vec::new();
        for (stored, plain) in [(records, &columns.records), (times, &columns.times)] {
            head.extend((stored.len() as u32).to_le_bytes());
            head.extend((plain.len() as u32).to_le_bytes());
            payload.extend(stored);
        }
        // Running on from the previous block, so that a missing or repeated block shows too.
        self.checksum = crc32c::crc32c_append(self.checksum, &payload);
        head.extend(self.checksum.to_le_bytes());
        head.extend(crc32c::crc32c(&head).to_le_bytes());
        self.offset += (head.len() + payload.len()) as u64;
        self.output.write_all(&head)?;
        self.output.write_all(&payload)
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.output.flush()?;
        Ok(self.output)
    }
}

pub struct BlockReader<'a, R> {
    path: &'a Path,
    input: R,
    decompressor: zstd::bulk::Decompressor<'static>,
    checksum: u32,
    stored: Vec<u8>,
    block_offset: u64,
    offset: u64,
}

impl<'a, R: Read> BlockReader<'a, R> {
    /// Reads the rest of the header from `input`, which is just past the magic.
    pub fn new(path: &'a Path, input: R) -> Result<Self, ReadError> {
        let decompressor = zstd::bulk::Decompressor::new().map_err(ReadError::io(path))?;
        let offset = MAGIC.len() as u64;
        let mut reader = Self { path, input, decompressor, checksum: 0, stored: Vec::new(), block_offset: 0, offset };
        if reader.fetch(4)? {
            ReadError::check_version(path, u32::from_le_bytes(field(&reader.stored, 0)), VERSION)?;
        }
        Ok(reader)
    }

    /// Reads the next block; false if the file ends before the block does.
    pub fn read(&mut self, columns: &mut Columns) -> Result<bool, ReadError> {
        self.block_offset = self.offset;
        if !self.fetch(HEAD_BYTES)? {
            return Ok(false);
        }
        let [records_stored, records_plain, times_stored, times_plain, checksum, head_checksum] =
            std::array::from_fn(|index| u32::from_le_bytes(field(&self.stored, 4 * index)) as usize);
        if crc32c::crc32c(&self.stored[..HEAD_BYTES - 4]) as usize != head_checksum {
            return Err(self.corrupt("a block's header fails its checksum"));
        }
        if records_stored.max(records_plain).max(times_stored).max(times_plain) > MAX_COLUMN_BYTES {
            return Err(self.corrupt("a block is larger than the limit of 64 MiB"));
        }
        if !self.fetch(records_stored + times_stored)? {
            return Ok(false);
        }
        self.checksum = crc32c::crc32c_append(self.checksum, &self.stored);
        if self.checksum as usize != checksum {
            return Err(self.corrupt("a block fails its checksum"));
        }
        let (records, times) = self.stored.split_at(records_stored);
        for (stored, length, plain) in
            [(records, records_plain, &mut columns.records), (times, times_plain, &mut columns.times)]
        {
            plain.clear();
            plain.reserve(length);
            if self.decompressor.decompress_to_buffer(stored, plain).ok() != Some(length) {
                return Err(self.corrupt("a block does not decompress to its stated size"));
            }
        }
        Ok(true)
    }

    pub fn at_end(&mut self) -> Result<bool, ReadError> {
        Ok(!self.fetch(1)?)
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn corrupt(&self, what: &'static str) -> ReadError {
        ReadError::corrupt(self.path, self.block_offset, what)
    }

    #[cold]
    pub fn over_limit(&self, what: &'static str) -> ReadError {
        ReadError::OverLimit { path: self.path.into(), offset: self.block_offset, what }
    }

    /// An error if the records that `meter` has weighed are too much for the blocks read so far.
    #[inline(always)]
    pub fn check_expansion(&self, meter: &ExpansionMeter) -> Result<(), ReadError> {
        match meter.shortfall(self.offset) {
            0 => Ok(()),
            _ => Err(self.over_limit("its records expand to more than 32 MiB plus 1,024 times its size")),
        }
    }

    fn fetch(&mut self, length: usize) -> Result<bool, ReadError> {
        self.stored.clear();
        let input = &mut self.input;
        let read = input.take(length as u64).read_to_end(&mut self.stored).map_err(ReadError::io(self.path))?;
        self.offset += read as u64;
        Ok(read == length)
    }
}
