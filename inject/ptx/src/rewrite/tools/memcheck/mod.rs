//! Checks each access against its bounds.
//!
//! One test in line passes a whole run of instructions, which then runs as the program has it. Where that test fails, a
//! copy of the run is executed instead, in which `check.ptx` holds each access against all memory.

mod bounds;
mod screen;

use super::fault::{self, field};
use crate::rewrite::Class;
use crate::rewrite::access::{Access, Effect, Space, asks_for_order};
use crate::rewrite::body::{Body, Step, Symbol, names, variable_bytes};
use crate::rewrite::copy::{Edits, describe_access};
use crate::rewrite::layout::{self, fill_in, footprint, frame, launch};
use crate::rewrite::outline::Outline;
use crate::rewrite::probe::{AccessPoint, Probe, Surroundings};
use crate::rewrite::products::Products;
use crate::syntax::OperandKind;
use bounds::{Bounds, Origins, remembered};
use screen::Screen;
use std::collections::HashMap;

/// The four bytes of an access's form are its size, its alignment, these flags, and for a class 4 times its index plus
/// 1 plus the kind of its span in a footprint.
const IN_SHARED: usize = 1 << 16;
const IN_GENERIC: usize = 1 << 17;
const OPEN: usize = 1 << 18;
const ANYWHERE: usize = 1 << 19;

#[derive(Default)]
pub struct Memcheck<'m> {
    /// Whether no other tool has probes, which the copy of a run would lack.
    is_alone: bool,
    surroundings: Surroundings,
    origins: Origins<'m>,
    /// Those of the current block, by where their instruction is.
    accesses: HashMap<usize, Vec<Checked<'m>>>,
}

#[derive(Clone, Copy)]
struct Checked<'m> {
    site: u32,
    access: Access<'m>,
    bounds: Bounds<'m>,
}

impl<'m> Probe<'m> for Memcheck<'m> {
    fn support(&self, module: &Outline<'m>) -> String {
        // The host cannot look up every variable, such as a string, so kernels take the addresses themselves.
        let variables = module.addressed.iter().map(|variable| {
            format!(
                "cvta.{}.u64 %t, {}; add.u64 %u, %t, {}; setp.ge.u64 %p, %address, %t;\n\
                 setp.lt.and.u64 %p, %address, %u, %p; @%p bra $__cuvet_found;\n",
                variable.space,
                variable.name,
                variable_bytes(variable).unwrap_or(0)
            )
        });
        let flags =
            [("{IN_SHARED}", IN_SHARED), ("{IN_GENERIC}", IN_GENERIC), ("{OPEN}", OPEN), ("{ANYWHERE}", ANYWHERE)];
        let check = fill_in(
            &include_str!("check.ptx")
                .replace("{MEASURE}", include_str!("footprint.ptx"))
                .replace("{REPORT}", fault::REPORT),
        );
        let check = flags.iter().fold(check, |text, (name, value)| text.replace(name, &value.to_string()));
        check.replace("{VARIABLES}", &variables.collect::<String>())
    }

    fn begin(&mut self, body: &Body<'m>, surroundings: &Surroundings) {
        (self.origins, self.surroundings) = (Origins::of(body), surroundings.clone());
    }

    fn end(&mut self, classes: &mut Vec<Class>) -> String {
        classes.append(&mut self.origins.classes);
        let declare = |index| {
            format!(
                ".reg .b64 %__cuvet_low{index}, %__cuvet_high{index};\n\
                 mov.u64 %__cuvet_low{index}, 0; mov.u64 %__cuvet_high{index}, 0;\n"
            )
        };
        let bytes = launch::BOUNDS + classes.len() * launch::BOUNDS_BYTES;
        let size = format!(".reg .b32 %__cuvet_parameter_bytes; mov.u32 %__cuvet_parameter_bytes, {bytes};\n");
        (0..self.origins.remembered()).map(declare).chain([fault::declare_frame(bytes), size]).collect()
    }

    fn has_only_classes(&self) -> bool {
        self.origins.remembered() == 0
    }

    fn access(&mut self, point: &AccessPoint<'m, '_>) -> String {
        if let Some(bounds) = self.origins.choose(point) {
            let checked = Checked { site: point.site, access: *point.access, bounds };
            self.accesses.entry(point.step.instruction.span.start).or_default().push(checked);
        }
        String::new()
    }

    fn rewrite_block(&mut self, source: &str, mut steps: &[Step<'m>], edits: &mut Edits) {
        let mut products = Products::default();
        while let Some(first) = steps.first() {
            let mut length = 1;
            let site = self.accesses_of(first).first().map(|it| it.site);
            if let Some(site) = site {
                let test;
                (test, length) =
                    Screen::of(source, if self.is_alone { steps } else { &steps[..1] }, |it| self.accesses_of(it));
                products.probed();
                let copy = self.slow_copy(source, &steps[..length], products.clone());
                let has_window = steps[..length]
                    .iter()
                    .flat_map(|it| self.accesses_of(it))
                    .any(|it| it.bounds == Bounds::SharedWindow);
                let window = if has_window { &*self.surroundings.shared_window } else { "" };
                let text = format!(
                    "{window}{{\n{test}@!%__cuvet_doubt bra $__cuvet_fast{site};\n}}\n\
                     {copy}bra $__cuvet_joined{site};\n$__cuvet_fast{site}:\n"
                );
                edits.insert(first.instruction.span.start, text);
                edits.append(steps[length - 1].instruction, &format!("$__cuvet_joined{site}:\n"));
            }
            for step in steps.split_off(..length).unwrap_or_default() {
                edits.insert(step.instruction.span.start, products.repeat_for(source, step));
            }
            site.inspect(|_| products.probed());
        }
        self.accesses.clear();
    }
}

impl<'m> Memcheck<'m> {
    pub fn new(is_alone: bool) -> Self {
        Self { is_alone, ..Self::default() }
    }

    fn accesses_of(&self, step: &Step) -> &[Checked<'m>] {
        self.accesses.get(&step.instruction.span.start).map_or(&[], Vec::as_slice)
    }

    fn slow_copy(&self, source: &str, run: &[Step<'m>], mut products: Products) -> String {
        let all = || run.iter().flat_map(|step| self.accesses_of(step));
        let has_class = all().any(|it| matches!(it.bounds, Bounds::Class(_)));
        let (mut text, mut last) = (if has_class { copy_parameter() } else { fault::start_frame() }, None);
        if all().any(|it| it.access.space != Space::Global) {
            let window = "{%__cuvet_shared_start, %__cuvet_shared_end}";
            text +=
                &format!("{}st.local.v2.u32 {}, {window};\n", self.surroundings.shared_window, field(frame::WINDOW));
        }
        for step in run {
            text += &products.repeat_for(source, step);
            let (accesses, span) = (self.accesses_of(step), step.instruction.span.clone());
            let mut instruction = source[span.clone()].to_owned();
            if accesses.iter().any(|it| is_reloaded(&it.access))
                && let Some(address) =
                    step.instruction.operands.iter().rfind(|it| matches!(it.kind, OperandKind::Address { .. }))
            {
                let within = address.span.start - span.start..address.span.end - span.start;
                instruction.replace_range(within, "[%__cuvet_reloaded]");
            }
            let skip = accesses.first().map(|it| format!("$__cuvet_after{}", it.site));
            for checked @ &Checked { access: Access { space, .. }, bounds, .. } in accesses {
                if last.replace((bounds, space)) != Some((bounds, space)) {
                    text += &bounds.own(space);
                }
                text += &self.check(step, checked, skip.as_deref().unwrap_or_default());
                products.probed();
            }
            text += &format!("{instruction}\n{}", skip.map(|label| label + ":\n").unwrap_or_default());
        }
        format!("{{\n.reg .b64 %__cuvet_low, %__cuvet_high, %__cuvet_reloaded;\n{text}}}\n")
    }

    /// Calls `check.ptx` whether or not the thread makes the access, which keeps the copy free of other branches.
    fn check(&self, step: &Step, &Checked { site, ref access, bounds }: &Checked, skip: &str) -> String {
        let space = match access.space {
            Space::Global => 0,
            Space::Shared => IN_SHARED,
            Space::Generic => IN_GENERIC,
        };
        let (mut class, mut before, mut after) = (0, String::new(), String::new());
        match bounds {
            Bounds::Class(index) => class = index * 4 + 1 + span_kind(step, access),
            Bounds::Remembered(index) => {
                before = format!("st.local.v2.u64 {}, {};\n", field(frame::FOUND), remembered(index));
                after = format!("ld.local.v2.u64 {}, {};\n", remembered(index), field(frame::FOUND));
            }
            _ => {}
        }
        let reach = if bounds.is_anywhere() { ANYWHERE } else { 0 };
        let form = class << 24
            | space
            | reach
            | if self.surroundings.is_open { OPEN } else { 0 }
            | (access.bytes as usize) << 8;
        // The check adds the offset. Added here, it would be moved out of loops, and take registers all through them.
        let (offset, in_line) = i32::try_from(access.offset).map_or((0, access.offset), |offset| (offset, 0));
        // An argument that is the same from call to call would keep its register too.
        let offset = offset.wrapping_add_unsigned(site);
        if is_reloaded(access) {
            after += &format!("ld.local.u64 %__cuvet_reloaded, {};\n", field(frame::ADDRESS));
        }
        format!(
            "{{\n{}{before}\
             selp.b32 %__cuvet_bytes, %__cuvet_bytes, 0, %__cuvet_active; or.b32 %__cuvet_bytes, %__cuvet_bytes, {form};\n\
             mov.u32 %__cuvet_short, __cuvet_frame;\n\
             call __cuvet_check, (%__cuvet_short, {site}, %__cuvet_bytes, %__cuvet_address, {offset});\n{after}\
             ld.local.u32 %__cuvet_short, {}; and.b32 %__cuvet_short, %__cuvet_short, {};\n\
             setp.ne.u32 %__cuvet_active, %__cuvet_short, 0; @!%__cuvet_active bra $__cuvet_make{site};\n\
             {}bra {skip};\n}}\n$__cuvet_make{site}:\n",
            describe_access(step, &Access { offset: in_line, ..*access }),
            field(frame::MARKS),
            layout::fault::SKIPPED,
            zero_results(step)
        )
    }
}

/// Whether the copy takes the address back from the frame, which saves its two registers during the check.
fn is_reloaded(access: &Access) -> bool {
    access.space != Space::Shared && access.base.is_some_and(|name| name.starts_with('%'))
}

/// Only the kernel itself can read its parameters. A loop takes fewer registers for that than a row of loads.
fn copy_parameter() -> String {
    format!(
        ".reg .b32 %__cuvet_left, %__cuvet_to, %__cuvet_word; .reg .pred %__cuvet_more;\n\
         mov.u32 %__cuvet_left, %__cuvet_parameter_bytes;\n\
         $__cuvet_copy: .pragma \"nounroll\";\n\
         sub.u32 %__cuvet_left, %__cuvet_left, 4; cvt.u64.u32 %__cuvet_high, %__cuvet_left;\n\
         mov.u64 %__cuvet_low, __cuvet_bounds; add.u64 %__cuvet_low, %__cuvet_low, %__cuvet_high;\n\
         ld.param.u32 %__cuvet_word, [%__cuvet_low];\n\
         mov.u32 %__cuvet_to, __cuvet_frame; add.u32 %__cuvet_to, %__cuvet_to, %__cuvet_left;\n\
         st.local.u32 [%__cuvet_to+{}], %__cuvet_word;\n\
         setp.ne.u32 %__cuvet_more, %__cuvet_left, 0; @%__cuvet_more bra $__cuvet_copy;\n",
        frame::PARAMETER
    )
}

fn span_kind(step: &Step, access: &Access) -> usize {
    match (step.instruction.opcode, access.effect) {
        ("red", _) => footprint::READS,
        (opcode, _) if opcode == "atom" || asks_for_order(step) => footprint::SIGNALS,
        (_, Effect::Write) => footprint::WRITES,
        _ => footprint::READS,
    }
}

/// A skipped load gives zeros. Left unset, its registers would also be kept alive from the function's start.
fn zero_results(step: &Step) -> String {
    let instruction = step.instruction;
    let results = instruction.operands.first().filter(|_| matches!(instruction.opcode, "ld" | "ldu" | "atom"));
    let zero = |name| match step.symbol(name)? {
        Symbol::Register { bytes: bytes @ (2 | 4 | 8), .. } => Some(format!("mov.b{} {name}, 0;\n", 8 * bytes)),
        _ => None,
    };
    results.into_iter().flat_map(names).filter_map(zero).collect()
}
