//! The variables of the user's tool that each launch reports as it ends.

use super::opcodes;
use crate::rewrite::body::variable_bytes;
use crate::rewrite::layout::{fill_in, record::COUNTER};
use crate::syntax::Variable;
use crate::type_size;

/// One thread reads them all after each launch.
pub const MOST_ELEMENTS: u64 = 1 << 16;
const COPY_PREFIX: &str = "__cuvet_copy_of_";

/// An integer, or an array of them.
#[derive(Clone, Debug)]
pub struct Counter {
    symbol: String,
    pub is_array: bool,
    elements: u64,
    /// 4 or 8.
    width: u64,
    /// Declares its copy, which holds what was last reported.
    copy: String,
}

/// Whether the tool's author may take the variable for a counter. A string is none.
pub fn is_candidate(variable: &Variable) -> bool {
    let is_text = variable.initializer.is_some() && width(variable) == Some(1);
    variable.space == "global" && variable.linkage != Some("extern") && !is_text
}

/// Compilers declare an array as bytes, so only its alignment tells of its elements.
fn width(variable: &Variable) -> Option<u64> {
    match variable.element_type {
        "b8" => Some(variable.alignment.unwrap_or(1).min(8)),
        kind if kind.contains('f') || variable.vector.is_some() => None,
        kind => type_size(kind).map(u64::from),
    }
}

impl Counter {
    /// `first_value` is the text of its initializer.
    pub(super) fn of(variable: &Variable, first_value: Option<String>) -> Option<Self> {
        let width = width(variable).filter(|width| matches!(width, 4 | 8))?;
        let elements = Some(variable_bytes(variable)? / width).filter(|it| (1..=MOST_ELEMENTS).contains(it))?;
        let Variable { name, element_type, .. } = variable;
        let dimensions = String::from_iter(variable.dimensions.iter().flatten().map(|length| format!("[{length}]")));
        let value = first_value.map(|value| format!(" = {value}")).unwrap_or_default();
        let copy = format!(".global .align 8 .{element_type} {COPY_PREFIX}{name}{dimensions}{value};\n");
        Some(Self { symbol: (*name).to_owned(), is_array: !dimensions.is_empty(), elements, width, copy })
    }

    /// Mangled. nvcc puts the length and name of the file before that of a `static` variable.
    pub fn name(&self) -> &str {
        let without_file = || {
            let (length, rest) = self.symbol.strip_prefix("__nv_static_")?.split_once('_')?;
            rest.get(length.parse().ok()?..)?.strip_prefix('_')
        };
        without_file().unwrap_or(&self.symbol)
    }

    /// The name of an element, in an array that is indexed by opcode.
    pub fn label(&self, index: u64) -> Option<&'static str> {
        opcodes::name(index).filter(|_| self.is_array && self.name().contains("by_opcode"))
    }

    /// Four bytes that have become smaller may have wrapped around, or been counted down: the shorter way is taken.
    pub fn change(&self, before: u64, after: u64) -> i64 {
        let change = after.wrapping_sub(before).cast_signed();
        if self.width == 4 && change < 0 { i64::from(change as i32) } else { change }
    }
}

/// Their copies and the functions that report them. The module has each under its name with `prefix` in front.
pub(super) fn support(counters: &[Counter], prefix: &str) -> String {
    let comparisons = String::from_iter(counters.iter().enumerate().map(|(number, it)| comparison(it, number, prefix)));
    let functions = fill_in(include_str!("counters.ptx")).replace("{COMPARISONS}", &comparisons);
    counters.iter().map(|it| it.copy.as_str()).chain([functions.as_str()]).collect()
}

/// Logs each element that differs from its copy, and updates the copy. A single counter is always logged.
fn comparison(Counter { symbol, is_array, elements, width, .. }: &Counter, number: usize, prefix: &str) -> String {
    let (bits, is_logged) = (8 * width, if *is_array { "setp.ne.u64 %p, %value, %copy" } else { "mov.pred %p, 1" });
    format!(
        "mov.u32 %index, 0;\n$__cuvet_counter{number}:\n.pragma \"nounroll\";\n\
         mov.u64 %at, {prefix}{symbol}; mad.wide.u32 %at, %index, {width}, %at;\n\
         ld.volatile.global.u{bits} %value, [%at];\n\
         mov.u64 %at, {COPY_PREFIX}{symbol}; mad.wide.u32 %at, %index, {width}, %at;\n\
         ld.volatile.global.u{bits} %copy, [%at];\n\
         {is_logged}; cvt.u64.u32 %element, %index;\n\
         @%p st.volatile.global.u{bits} [%at], %value;\n\
         @%p call __cuvet_emit, (%context, {COUNTER}, {number}, %element, %value, %copy);\n\
         add.u32 %index, %index, 1; setp.lt.u32 %p, %index, {elements};\n\
         @%p bra $__cuvet_counter{number};\n"
    )
}
