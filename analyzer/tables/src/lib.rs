//! Writes rows as Parquet tables, each a folder that is partitioned by host and process. Part of the `cuvet` command,
//! and the only crate that depends on polars.

use cuvet_analyzer::Report;
use cuvet_analyzer::rows::{ReadingKind, Row, Task};
use cuvet_analyzer::views::columns::*;
use cuvet_analyzer::views::processes::Processes;
use cuvet_analyzer::views::record::{Record, Value};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use polars::prelude::{
    BooleanChunkedBuilder, ChunkedBuilder, DataFrame, Float64Type, Int64Type, IntoColumn, ParquetWriter, PolarsError,
    PrimitiveChunkedBuilder, StringChunkedBuilder,
};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::PoisonError;

/// When this much is buffered, over all partitions, the largest is written out.
const BUFFERED_BYTES: usize = 48 << 20;
/// What polars needs for a value, besides its text.
const VALUE_BYTES: usize = 16;
/// Escaped, this many bytes still make a file name.
const LONGEST_HOST: usize = 80;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

const WHOSE: &[&Column] = &[TRACE, RANK, PID];
const WHEN: &[&Column] = &[TID, CALL, FUNCTION, START, HOST_NS, DEVICE, STREAM];
const RAN: &[&Column] = &[DEVICE_START, DEVICE_NS];
const WHERE: &[&Column] = &[SITE, FILE, LINE, RANGE, LOOP, RUN];
const SHAPE: &[&Column] = &[GRID_X, GRID_Y, GRID_Z, BLOCK_X, BLOCK_Y, BLOCK_Z, SHARED_BYTES];
const HELD: &[&Column] = &[CHANGE, KIND, ON_HOST, ADDRESS, BYTES, LIVE_BYTES, TOTAL_LIVE_BYTES];
const LOGGED: &[&Column] = &[SEQUENCE, LAUNCH, REPLAY, PROBED_KERNEL];
const IN_KERNEL: &[&Column] = &[PROBE_SITE, KERNEL_FILE, KERNEL_LINE, CTAID_X, CTAID_Y, CTAID_Z, TID_X, TID_Y, TID_Z];

struct Table {
    name: &'static str,
    columns: &'static [&'static [&'static Column]],
    holds: fn(Record) -> bool,
}

const TABLES: &[Table] = &[
    Table { name: "calls", columns: &[WHOSE, WHEN, &[RESULT, CODE], WHERE], holds: |it| it.call.is_some() },
    Table {
        name: "launches",
        columns: &[WHOSE, WHEN, &[KERNEL, SYMBOL], SHAPE, &[IN_GRAPH], RAN, WHERE, &[LAUNCH, REPLAY]],
        holds: |it| matches!(it.task(), Some(Task::Kernel { .. })),
    },
    Table {
        name: "graph_launches",
        columns: &[WHOSE, WHEN, &[KERNEL], RAN, WHERE],
        holds: |it| matches!(it.task(), Some(Task::Graph { .. })),
    },
    Table {
        name: "copies",
        columns: &[WHOSE, WHEN, &[DIRECTION, BYTES, IN_GRAPH], RAN, WHERE],
        holds: |it| matches!(it.task(), Some(Task::Copy { .. })),
    },
    Table {
        name: "allocations",
        columns: &[WHOSE, &[TID, CALL, FUNCTION, TIME, HOST_NS, DEVICE], HELD, WHERE],
        holds: |it| it.memory.is_some(),
    },
    Table {
        name: "ranges",
        columns: &[WHOSE, &[TID, NAME, DEPTH, IS_STEP, START, HOST_NS]],
        holds: |it| it.range.is_some(),
    },
    Table {
        name: "records",
        columns: &[WHOSE, LOGGED, IN_KERNEL, &[A, B, C]],
        holds: |it| matches!(it.reading_kind(), Some(ReadingKind::Record(_))),
    },
    Table {
        name: "accesses",
        columns: &[WHOSE, LOGGED, IN_KERNEL, &[LANE, LANE_ADDRESS, LANE_BYTES, WRITES]],
        holds: |it| matches!(it.reading_kind(), Some(ReadingKind::Access { .. })),
    },
    Table {
        name: "counters",
        columns: &[WHOSE, LOGGED, &[COUNTER, ELEMENT, OPCODE, VALUE, GROWTH, FLOAT_VALUE, FLOAT_GROWTH]],
        holds: |it| matches!(it.reading_kind(), Some(ReadingKind::Counter { .. })),
    },
    Table {
        name: "findings",
        columns: &[
            WHOSE,
            &[FINDING, RULE, LEVEL, COUNT, MESSAGE, HELP, CALL, FUNCTION, START, SITE, FILE, LINE, DETAILS],
        ],
        holds: |it| it.finding.is_some(),
    },
];

/// The folders of an export.
pub fn table_names() -> impl Iterator<Item = &'static str> {
    TABLES.iter().map(|table| table.name)
}

impl Table {
    fn columns(&self) -> impl Iterator<Item = &'static Column> {
        self.columns.iter().copied().flatten().copied()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ExportError(#[from] PolarsError);

pub struct Export {
    folder: PathBuf,
    processes: Processes,
    /// By table and process.
    batches: BTreeMap<(usize, (u32, u32)), Batch>,
    buffered_bytes: usize,
    files: Vec<String>,
}

impl Export {
    /// `folder` is empty.
    pub fn new(folder: &Path) -> Self {
        let (processes, batches, files) = Default::default();
        Self { folder: folder.into(), processes, batches, buffered_bytes: 0, files }
    }

    pub fn add(&mut self, row: Row) -> Result<(), ExportError> {
        Record::of(row).map_or(Ok(()), |record| self.add_record(record))
    }

    /// Returns the paths of all the files, from the folder.
    pub fn finish(mut self, report: &Report) -> Result<Vec<String>, ExportError> {
        self.processes.clone().findings(report).try_for_each(|record| self.add_record(record))?;
        // A table with no rows still gets a file, so that queries find its columns.
        if let Some(&first) = self.processes.0.keys().next() {
            for (index, table) in TABLES.iter().enumerate() {
                if self.batches.keys().all(|key| key.0 != index) {
                    self.batches.insert((index, first), Batch::new(table, 0));
                }
            }
        }
        let unwritten = self.batches.iter().filter(|(_, batch)| batch.rows > 0 || batch.part == 0);
        for key in unwritten.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.write(key)?;
        }
        self.files.sort();
        Ok(self.files)
    }

    fn add_record(&mut self, record: Record) -> Result<(), ExportError> {
        let Some(table) = TABLES.iter().position(|table| (table.holds)(record)) else { return Ok(()) };
        let process = (record.process.trace, record.process.number);
        self.processes.add(record);
        let batch = self.batches.entry((table, process)).or_insert_with(|| Batch::new(&TABLES[table], 0));
        self.buffered_bytes += batch.push(record);
        if self.buffered_bytes >= BUFFERED_BYTES
            && let Some((&largest, _)) = self.batches.iter().max_by_key(|(_, batch)| batch.bytes)
        {
            self.write(largest)?;
        }
        Ok(())
    }

    /// Each batch is a file of its own, so that a thousand processes need no thousand open files.
    fn write(&mut self, key @ (table, process): (usize, (u32, u32))) -> Result<(), PolarsError> {
        let (table, (process, _)) = (&TABLES[table], &self.processes.0[&process]);
        let Some(batch) = self.batches.get_mut(&key) else { return Ok(()) };
        let batch = std::mem::replace(batch, Batch::new(table, batch.part + 1));
        self.buffered_bytes -= batch.bytes;
        let host = process.host.as_deref().unwrap_or("unknown");
        let host = utf8_percent_encode(
            &host[..(0..=LONGEST_HOST).rfind(|&end| host.is_char_boundary(end)).unwrap_or(0)],
            ESCAPED,
        );
        let partition = format!("{}/host={host}/process={}", table.name, process.id);
        let path = format!("{partition}/part-{:05}.parquet", batch.part);
        fs::create_dir_all(self.folder.join(partition))?;
        let mut file = BufWriter::new(File::create_new(self.folder.join(&path))?);
        encode(&batch.into_frame()?, &mut file)?;
        file.flush()?;
        self.files.push(path);
        Ok(())
    }
}

fn encode(frame: &DataFrame, out: impl Write) -> Result<(), PolarsError> {
    let mut writer = ParquetWriter::new(out).batched(frame.schema())?;
    writer.write_batch(frame)?;
    // Without polars' Arrow schema in the footer: its string views are a type that pyarrow cannot sort or filter.
    let mut file = writer.get_writer().lock().unwrap_or_else(PoisonError::into_inner);
    file.end(Some(Vec::new())).map(drop)
}

enum Builder {
    Flag(BooleanChunkedBuilder),
    Number(PrimitiveChunkedBuilder<Int64Type>),
    Float(PrimitiveChunkedBuilder<Float64Type>),
    Text(StringChunkedBuilder),
}

/// The rows of one partition that are not yet written.
struct Batch {
    columns: Vec<(&'static Column, Builder)>,
    /// Numbers the partition's files from 0.
    part: u32,
    rows: usize,
    bytes: usize,
}

impl Batch {
    fn new(table: &Table, part: u32) -> Self {
        let builder = |column: &Column| match column.kind {
            Kind::Flag => Builder::Flag(BooleanChunkedBuilder::new(column.name.into(), 0)),
            Kind::Number => Builder::Number(PrimitiveChunkedBuilder::new(column.name.into(), 0)),
            Kind::Float => Builder::Float(PrimitiveChunkedBuilder::new(column.name.into(), 0)),
            Kind::Text => Builder::Text(StringChunkedBuilder::new(column.name.into(), 0)),
        };
        Self { columns: table.columns().map(|column| (column, builder(column))).collect(), part, rows: 0, bytes: 0 }
    }

    /// Returns by how many bytes it grew.
    fn push(&mut self, record: Record) -> usize {
        let mut bytes = self.columns.len() * VALUE_BYTES;
        for (column, builder) in &mut self.columns {
            match (builder, (column.get)(record)) {
                (Builder::Flag(builder), Value::Flag(flag)) => builder.append_value(flag),
                (Builder::Number(builder), Value::Number(number)) => builder.append_value(number),
                (Builder::Float(builder), Value::Float(bits)) => builder.append_value(f64::from_bits(bits)),
                (Builder::Text(builder), Value::Text(text)) => {
                    bytes += text.len();
                    builder.append_value(text);
                }
                (Builder::Flag(builder), _) => builder.append_null(),
                (Builder::Number(builder), _) => builder.append_null(),
                (Builder::Float(builder), _) => builder.append_null(),
                (Builder::Text(builder), _) => builder.append_null(),
            }
        }
        self.rows += 1;
        self.bytes += bytes;
        bytes
    }

    fn into_frame(self) -> Result<DataFrame, PolarsError> {
        let columns = self.columns.into_iter().map(|(_, builder)| match builder {
            Builder::Flag(builder) => builder.finish().into_column(),
            Builder::Number(builder) => builder.finish().into_column(),
            Builder::Float(builder) => builder.finish().into_column(),
            Builder::Text(builder) => builder.finish().into_column(),
        });
        DataFrame::new(self.rows, columns.collect())
    }
}
