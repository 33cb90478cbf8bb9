//! The variables of the user's tool that each launch reports as it ends.

use super::opcodes;
use crate::rewrite::body::variable_bytes;
use crate::rewrite::layout::fill_in;
use crate::syntax::Variable;
use crate::type_size;

/// One thread reads them all after each launch.
pub const MOST_ELEMENTS: u64 = 1 << 16;
const COPY_PREFIX: &str = "__cuvet_copy_of_";

/// An integer, or an array of them.
#[derive(Clone, Debug)]
pub struct Counter {
    pub name: String,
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
        Some(Self { name: (*name).to_owned(), is_array: !dimensions.is_empty(), elements, width, copy })
    }

    /// The name of an element, in an array that is indexed by opcode.
    pub fn label(&self, index: u64) -> Option<&'static str> {
        opcodes::name(index).filter(|_| self.is_array && self.name.contains("by_opcode"))
    }

    /// Four bytes that have become smaller may have wrapped around, or been counted down: the shorter way is taken.
    pub fn change(&self, before: u64, after: u64) -> i64 {
        let change = after.wrapping_sub(before).cast_signed();
        if self.width == 4 && change < 0 { i64::from(change as i32) } else { change }
    }
}

/// Their copies and the functions that report them. The module has each under its name with `prefix` in front.
pub(super) fn support(counters: &[Counter], prefix: &str) -> String {
    let compare = |(number, Counter { name, elements, width, .. }): (usize, &Counter)| {
        format!(
            "mov.u64 %values, {prefix}{name}; mov.u64 %copies, {COPY_PREFIX}{name};\n\
             call __cuvet_compare, (%context, {number}, %values, %copies, {elements}, {width});\n"
        )
    };
    let comparisons = String::from_iter(counters.iter().enumerate().map(compare));
    let functions = fill_in(include_str!("counters.ptx")).replace("{COMPARISONS}", &comparisons);
    counters.iter().map(|it| it.copy.as_str()).chain([functions.as_str()]).collect()
}
