//! The tables of `cuvet stats`, for a terminal, as CSV and as JSON.

use super::text::{BOLD, YELLOW, count, size, summary};
use crate::text::printable;
use comfy_table::{CellAlignment, presets};
use cuvet_analyzer::rows::Outcome;
use cuvet_analyzer::views::{record::Value, stats::Table};
use serde_json::json;
use std::io::{self, Write};
use std::time::Duration;

/// A longer name keeps this much of its start, and of its end. CSV and JSON have all of it.
const NAME_PARTS: (usize, usize) = (42, 27);

pub fn text(tables: &[Table], top: usize, outcome: &Outcome, out: &mut dyn Write) -> io::Result<()> {
    for caveat in outcome.caveats() {
        writeln!(out, "{YELLOW}warning{YELLOW:#}{BOLD}: {}{BOLD:#}\n", printable(&caveat))?;
    }
    summary(out, &outcome.report)?;
    for table in tables {
        write!(out, "{BOLD}{}{BOLD:#}", table.name)?;
        let Some(rows) = table.rows.as_ref().filter(|rows| !rows.is_empty()) else {
            writeln!(out, ": {}\n", if table.rows.is_some() { "none" } else { "the trace does not tell" })?;
            continue;
        };
        let (shown, hidden) = rows.split_at(top.min(rows.len()));
        writeln!(out, "\n{}", grid(table, shown))?;
        if !hidden.is_empty() {
            writeln!(out, "  and {}; --top 0 shows all", count(hidden.len() as u64, "more row", "more rows"))?;
        }
        writeln!(out)?;
    }
    let column = |table: &Table| table.columns.iter().position(|&name| name == "device_total_ns");
    let of_work = tables.iter().filter_map(|table| Some((column(table)?, table.rows.as_ref()?)));
    let is_timed = of_work.flat_map(|(column, rows)| rows.iter().map(move |row| row[column] != Value::Null)).max();
    writeln!(out, "Host time is what the calls took, and for a loop what a run took.")?;
    match is_timed {
        Some(true) => writeln!(out, "Device time is how long the work ran on the GPU."),
        Some(false) => {
            writeln!(out, "The trace has no device times for this work; `record --gpu-times` measures them.")
        }
        None => Ok(()),
    }
}

fn grid(table: &Table, rows: &[Vec<Value>]) -> String {
    // Columns that say nothing are left out.
    let is_telling = |&index: &usize| match table.columns[index] {
        _ if index < table.keys => true,
        name if name.ends_with("_timed") => {
            let some_lack_a_time = |row: &Vec<Value>| ![&Value::Number(0), &row[table.keys]].contains(&&row[index]);
            table.name != "loops" && rows.iter().any(some_lack_a_time)
        }
        _ => rows.iter().any(|row| row[index] != Value::Null),
    };
    let shown: Vec<usize> = (0..table.columns.len()).filter(is_telling).collect();
    let mut grid = comfy_table::Table::new();
    grid.load_preset(presets::NOTHING).set_header(shown.iter().map(|&index| heading(table.columns[index])));
    grid.add_rows(rows.iter().map(|row| shown.iter().map(|&index| cell(table.columns[index], &row[index]))));
    for (column, &index) in grid.column_iter_mut().zip(&shown) {
        column.set_padding((2, 0));
        column.set_cell_alignment(if index < table.keys { CellAlignment::Left } else { CellAlignment::Right });
    }
    grid.trim_fmt()
}

fn heading(column: &str) -> String {
    match column.strip_suffix("_per_run") {
        Some(figure) if figure.ends_with("_bytes") => "bytes\na run".to_owned(),
        Some(figure) => format!("{figure}\na run"),
        None => column.trim_end_matches("_ns").replace('_', " "),
    }
}

fn cell(column: &str, value: &Value) -> String {
    match *value {
        Value::Null => "-".to_owned(),
        Value::Flag(flag) => flag.to_string(),
        Value::Number(time) if column.ends_with("_ns") => format!("{:.1?}", Duration::from_nanos(time.unsigned_abs())),
        Value::Number(bytes) if column.contains("bytes") => size(bytes.unsigned_abs()),
        Value::Number(number) => number.to_string(),
        Value::Float(bits) => f64::from_bits(bits).to_string(),
        Value::Text(ref text) => {
            let (letters, (start, end)) = (Vec::from_iter(printable(text).chars()), NAME_PARTS);
            match letters.len() > start + 1 + end {
                true => letters[..start].iter().chain(&['…']).chain(&letters[letters.len() - end..]).collect(),
                false => letters.into_iter().collect(),
            }
        }
    }
}

pub fn csv(tables: &[Table], top: usize, out: &mut dyn Write) -> io::Result<()> {
    let keys = tables.iter().flat_map(|table| &table.columns[..table.keys]);
    let mut columns = Vec::new();
    for name in keys.chain(tables.iter().flat_map(|table| &table.columns)) {
        if !columns.contains(name) {
            columns.push(*name);
        }
    }
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(["table"].iter().chain(&columns))?;
    for table in tables {
        let positions: Vec<_> = columns.iter().map(|name| table.columns.iter().position(|it| it == name)).collect();
        for row in table.rows.iter().flatten().take(top) {
            writer.write_field(table.name)?;
            writer.write_record(positions.iter().map(|at| at.map_or_else(String::new, |at| field(&row[at]))))?;
        }
    }
    writer.flush()
}

fn field(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Flag(flag) => flag.to_string(),
        Value::Number(number) => number.to_string(),
        Value::Float(bits) => f64::from_bits(*bits).to_string(),
        // A spreadsheet would run it as a formula.
        Value::Text(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{}", printable(text)),
        Value::Text(text) => printable(text).into_owned(),
    }
}

pub fn json(tables: &[Table], top: usize, outcome: &Outcome, out: &mut dyn Write) -> io::Result<()> {
    let report = &outcome.report;
    let mut object = json!({
        "schema": 1, "complete": report.complete, "simulated": report.simulated,
        "caveats": outcome.caveats(), "summary": report.summary,
    });
    let value = |value: &Value| match value {
        Value::Null => json!(null),
        Value::Flag(flag) => json!(flag),
        Value::Number(number) => json!(number),
        Value::Float(bits) => json!(f64::from_bits(*bits)),
        Value::Text(text) => json!(text),
    };
    for table in tables {
        let row =
            |row: &Vec<Value>| serde_json::Value::from_iter(table.columns.iter().copied().zip(row.iter().map(value)));
        object[table.name] = table.rows.as_ref().map(|rows| Vec::from_iter(rows.iter().take(top).map(row))).into();
    }
    super::json(&serde_json::to_string_pretty(&object)?, out)
}
