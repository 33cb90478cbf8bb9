//! Statistics and Parquet tables from the rows of [`cuvet_analyzer::rows`]. Part of the `cuvet` command, and the only
//! crate that depends on polars.

mod columns;
mod loops;
mod parquet;
mod record;
mod stats;

pub use parquet::{Export, ExportError, table_names};
pub use record::Value;
pub use stats::{Key, Stats, Subject, Table};
