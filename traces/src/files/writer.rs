//! Writes events to a packed file.

use super::block::{BlockWriter, Columns};
use super::expansion::{ExpansionMeter, MAX_FUNCTION_NAME_BYTES};
use super::hot_calls::counted;
use crate::record::{CALL, ENCODING, MAX_RECORD_BYTES, Record, put_frame};
use crate::{Event, Origin};
use rustc_hash::FxHashMap;
use std::io::{self, Write};

const SMALLEST_BLOCK: usize = 512;
const LARGEST_BLOCK: usize = 4 << 20;

/// Writes a packed trace. Without [`finish`](Self::finish), what it leaves reads as cut off.
pub struct Writer<W> {
    blocks: BlockWriter<W>,
    columns: Columns,
    meter: ExpansionMeter,
    frame: Vec<u8>,
    plain_bytes_written: usize,
    functions: FxHashMap<Box<str>, u32>,
    origin: Origin,
    previous_end: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> io::Result<Self> {
        Ok(Self {
            blocks: BlockWriter::new(output)?,
            columns: Columns::default(),
            meter: ExpansionMeter::default(),
            // Zeroed pages cost nothing until they are used.
            frame: vec![0; MAX_RECORD_BYTES],
            plain_bytes_written: 0,
            functions: FxHashMap::default(),
            origin: Origin::default(),
            previous_end: 0,
        })
    }

    pub fn write(&mut self, origin: Origin, event: &Event) -> io::Result<()> {
        if origin != self.origin {
            self.origin = origin;
            self.meter.add_origin(origin);
            self.put(&Record::Origin(origin))?;
        }
        match event {
            Event::Call(call) => {
                let function = self.function_number(call.function)?;
                // The bytes of a `Record::Call`, without a copy of the `Op`.
                self.put(&(CALL, function, call.code, call.stack, &call.op))?;
                let gap = call.start.wrapping_sub(self.previous_end) as i64;
                bincode::serde::encode_into_std_write((gap, call.duration), &mut self.columns.times, ENCODING)
                    .map_err(io::Error::other)?;
                self.previous_end = call.start.wrapping_add(call.duration);
            }
            Event::Fact(fact) => self.put(&Record::Fact(fact.clone()))?,
        }
        self.meter.add_event(origin, event);
        // Blocks grow with the file, so that even a short file that is cut off loses only a small share.
        if self.columns.records.len() >= (self.plain_bytes_written / 4).clamp(SMALLEST_BLOCK, LARGEST_BLOCK) {
            self.write_block()?;
        }
        Ok(())
    }

    /// Marks the end of the trace, and returns the output.
    pub fn finish(mut self) -> io::Result<W> {
        // The mark has a block of its own, so that losing the file's last bytes loses no event.
        self.write_block()?;
        self.put(&Record::End)?;
        self.write_block()?;
        self.blocks.finish()
    }

    fn function_number(&mut self, name: &str) -> io::Result<u32> {
        if let Some(&number) = self.functions.get(name) {
            return Ok(number);
        }
        if name.len() > MAX_FUNCTION_NAME_BYTES {
            return Err(io::Error::other("a function's name is longer than 1,024 bytes"));
        }
        let number = self.functions.len() as u32;
        self.functions.insert(name.into(), number);
        self.put(&Record::Function { number, name })?;
        Ok(number)
    }

    fn put(&mut self, record: &impl serde::Serialize) -> io::Result<()> {
        let length = put_frame(record, &mut self.frame).ok_or_else(|| io::Error::other("an event is over 16 MiB"))?;
        let frame = &self.frame[..length];
        self.meter.add_record(counted(&mut &*frame).map_or(length, <[u8]>::len));
        self.columns.records.extend_from_slice(frame);
        Ok(())
    }

    fn write_block(&mut self) -> io::Result<()> {
        if !self.columns.records.is_empty() {
            self.blocks.write(&self.columns, &self.meter)?;
            self.plain_bytes_written += self.columns.records.len();
            self.columns.records.clear();
            self.columns.times.clear();
        }
        Ok(())
    }
}
