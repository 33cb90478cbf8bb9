//! The variables of the user's tool that each launch reports as it ends.

use super::opcodes;
use crate::rewrite::access::{Effect, accesses};
use crate::rewrite::body::variable_bytes;
use crate::rewrite::layout::{fill_in, record::COUNTER};
use crate::rewrite::outline::Outline;
use crate::rewrite::provenance::{Provenance, Root};
use crate::syntax::Variable;
use crate::type_size;
use cuvet_traces::Probe;
use std::collections::{HashMap, HashSet};

/// One thread reads them all after each launch.
pub const MOST_ELEMENTS: u64 = 1 << 16;
const COPY_PREFIX: &str = "__cuvet_copy_of_";

/// A number, or an array of them.
#[derive(Clone, Debug)]
pub struct Counter {
    symbol: String,
    is_array: bool,
    elements: u64,
    element: Element,
    /// Declares its copy, which holds what was last reported.
    copy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Element {
    width: u64,
    is_float: bool,
}

impl Element {
    fn of(kind: &str) -> Option<Self> {
        let is_float = matches!(kind, "f32" | "f64");
        type_size(kind).filter(|_| is_float || !kind.contains('f')).map(|width| Self { width: width.into(), is_float })
    }
}

/// By a variable's name: the types that the tool's code counts with in it.
pub type Uses<'m> = HashMap<&'m str, HashSet<Option<Element>>>;

pub fn uses<'m>(module: &Outline<'m>) -> Uses<'m> {
    let mut uses = Uses::new();
    for body in &module.bodies {
        let provenance = Provenance::of(body);
        for step in &body.steps {
            let Some(kind) = step.instruction.modifiers.iter().rfind(|it| type_size(it).is_some()) else { continue };
            // Compilers load, store and swap any type as an integer.
            let tells_type = |effect| kind.contains('f') || effect == Effect::Update && !kind.starts_with('b');
            for access in accesses(module.source, step).into_iter().flatten().filter(|it| tells_type(it.effect)) {
                for (_, root) in provenance.roots_in(provenance.of_address(step, access.base).may) {
                    if let Root::Variable(variable) = root {
                        uses.entry(variable.name).or_default().insert(Element::of(kind));
                    }
                }
            }
        }
    }
    uses
}

/// Whether the tool's author may take the variable for a counter. A string is none.
pub fn is_candidate(variable: &Variable) -> bool {
    let is_text = variable.initializer.is_some() && element(variable, &Uses::new()).is_some_and(|it| it.width == 1);
    variable.space == "global" && variable.linkage != Some("extern") && !is_text
}

/// Compilers declare an array or a structure as bytes, so only its uses, or else its alignment, tell of its elements.
fn element(variable: &Variable, uses: &Uses) -> Option<Element> {
    match (variable.element_type, &Vec::from_iter(uses.get(variable.name).into_iter().flatten())[..]) {
        ("b8", []) => Some(Element { width: variable.alignment.unwrap_or(1).min(8), is_float: false }),
        ("b8" | "b32" | "b64", [only]) => **only,
        ("b8", _) => None,
        (kind, _) => Element::of(kind).filter(|_| variable.vector.is_none()),
    }
}

impl Counter {
    /// `first_value` is the text of its initializer.
    pub(super) fn of(variable: &Variable, first_value: Option<String>, uses: &Uses) -> Option<Self> {
        let element = element(variable, uses).filter(|it| matches!(it.width, 4 | 8))?;
        let elements = Some(variable_bytes(variable)? / element.width).filter(|it| (1..=MOST_ELEMENTS).contains(it))?;
        let Variable { name, element_type, .. } = variable;
        let dimensions = String::from_iter(variable.dimensions.iter().flatten().map(|length| format!("[{length}]")));
        let value = first_value.map(|value| format!(" = {value}")).unwrap_or_default();
        let copy = format!(".global .align 8 .{element_type} {COPY_PREFIX}{name}{dimensions}{value};\n");
        Some(Self { symbol: (*name).to_owned(), is_array: !dimensions.is_empty(), elements, element, copy })
    }

    /// Mangled. nvcc puts the length and name of the file before that of a `static` variable.
    fn name(&self) -> &str {
        let without_file = || {
            let (length, rest) = self.symbol.strip_prefix("__nv_static_")?.split_once('_')?;
            rest.get(length.parse().ok()?..)?.strip_prefix('_')
        };
        without_file().unwrap_or(&self.symbol)
    }

    /// For an element that a launch has changed, given the bits of its two values.
    pub fn fact(&self, kernel: u32, launch: u32, index: u64, [before, after]: [u64; 2]) -> Probe<'_> {
        let (name, Element { width, is_float }) = (self.name(), self.element);
        let label = opcodes::name(index).filter(|_| self.is_array && name.contains("by_opcode"));
        let index = self.is_array.then_some(index as u32);
        if is_float {
            let float = |bits| if width == 4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
            let (value, change) = (float(after), if before == after { 0.0 } else { float(after) - float(before) });
            return Probe::FloatCounter { kernel, launch, name, index, label, value, change };
        }
        // Four bytes that have become smaller may have wrapped around, or been counted down: the shorter way is taken.
        let change = after.wrapping_sub(before).cast_signed();
        let change = if width == 4 && change < 0 { i64::from(change as i32) } else { change };
        Probe::Counter { kernel, launch, name, index, label, value: after, change }
    }
}

/// Their copies and the functions that report them. The module has each under its name with `prefix` in front.
pub(super) fn support(counters: &[Counter], prefix: &str) -> String {
    let comparisons = String::from_iter(counters.iter().enumerate().map(|(number, it)| comparison(it, number, prefix)));
    let functions = fill_in(include_str!("counters.ptx")).replace("{COMPARISONS}", &comparisons);
    counters.iter().map(|it| it.copy.as_str()).chain([functions.as_str()]).collect()
}

/// Logs each element that differs from its copy, and updates the copy. A single counter is always logged.
fn comparison(counter: &Counter, number: usize, prefix: &str) -> String {
    let Counter { symbol, is_array, elements, element: Element { width, .. }, .. } = counter;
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
