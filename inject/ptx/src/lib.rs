//! cuvet's PTX parser.

mod lexer;
mod signature;

pub use signature::{EntrySignature, entry_signatures, type_size};
