//! cuvet's PTX parser: pure functions that accept any input without panicking.
//!
//! [`parse`] gives a syntax tree whose nodes hold their byte ranges in the source, so that PTX can be rewritten by
//! splicing text. It knows no opcodes, and keeps what it does not understand as a range.
//! [`entry_signatures`] only finds kernels' parameter layouts, and is much cheaper.

pub mod image;
mod lexer;
mod operand;
mod parser;
pub mod rewrite;
mod signature;
pub mod syntax;
mod variable;

pub use parser::{ParseError, line_of, parse};
pub use signature::{EntrySignature, entry_signatures, type_size};

/// How deeply blocks, brackets and expressions may nest; this bounds the parser's recursion.
const MAX_NESTING: usize = 64;
