//! Finds reads of bytes that nothing has written: in shared memory by the block's shadow, and in global memory by the
//! bitmaps of the ranges that the shim [watches](crate::rewrite::layout::watch).
//!
//! Correct programs copy such bytes, as a structure's padding. So a byte that is only stored again is judged with its
//! object: all that the thread loads side by side in one basic block.

mod demand;

use super::shadow::{self, Shadow};
use crate::rewrite::Class;
use crate::rewrite::access::{Access, Effect, Space, accesses};
use crate::rewrite::body::{Body, Step};
use crate::rewrite::layout::fault;
use crate::rewrite::outline::Outline;
use crate::rewrite::probe::{AccessPoint, Probe, Surroundings};
use demand::{Demand, Demands};
use std::collections::HashMap;

/// The flags of an access's form, besides [`fault::SHARED`].
const WRITES: u32 = 1;
const ENDS_OBJECT: u32 = 2;
/// It loads one floating-point number, which no compiler does for padding.
const IS_NUMBER: u32 = 4;

pub struct Initcheck<'m> {
    source: &'m str,
    shadow: Shadow,
    /// Those of the current function, by where their instruction is.
    loads: HashMap<usize, Load>,
    /// How many of its objects have several loads, and so a register for what those have seen.
    objects: usize,
}

#[derive(Clone, Copy)]
struct Load {
    /// With a bit for each byte.
    demand: Demand,
    object: Option<usize>,
    is_first: bool,
    is_last: bool,
}

impl<'m> Initcheck<'m> {
    pub fn new(module: &Outline<'m>, shadow: Shadow) -> Self {
        Self { source: module.source, shadow, loads: HashMap::new(), objects: 0 }
    }

    fn find_objects(&mut self, block: &[Step<'m>], demands: &Demands) {
        let of_step = |step| accesses(self.source, step).into_iter().flatten().map(move |access| (step, access));
        let mut all = Vec::from_iter(block.iter().flat_map(of_step).filter(|(_, it)| it.effect != Effect::Update));
        all.sort_by_key(|(_, access)| (access.base, access.offset));
        for through_base in all.chunk_by(|a, b| a.1.base == b.1.base) {
            let (stores, loads): (Vec<_>, Vec<_>) = through_base.iter().partition(|it| it.1.effect == Effect::Write);
            let guard = |step: &Step<'m>| step.instruction.guard;
            let adjoin = |(a, low): &&(&Step<'m>, Access), (b, high): &&(&Step<'m>, Access)| {
                guard(a) == guard(b) && high.offset.abs_diff(low.offset) <= low.bytes.into()
            };
            for members in loads.chunk_by(adjoin) {
                let object = (members.len() > 1).then_some(self.objects);
                self.objects += usize::from(object.is_some());
                let starts = || members.iter().map(|(step, _)| step.instruction.span.start);
                let (first, last) = (starts().min(), starts().max());
                for ((step, access), start) in members.iter().zip(starts()) {
                    let mut demand = bytes_demanded(step, access, demands);
                    // A bit-field is set by storing the rest of its word back.
                    if stores.binary_search_by_key(&access.offset, |it: &&(_, Access)| it.1.offset).is_ok() {
                        demand.optional |= std::mem::take(&mut demand.copied);
                    }
                    let (is_first, is_last) = (first == Some(start), last == Some(start));
                    self.loads.insert(start, Load { demand, object, is_first, is_last });
                }
            }
        }
    }
}

/// Compilers load a whole vector or word for the sake of a part. A scalar that is not used at all was asked for.
fn bytes_demanded(step: &Step, access: &Access, demands: &Demands) -> Demand {
    let instruction = step.instruction;
    if instruction.opcode == "cp" {
        return Demand::COPIED;
    }
    let (results, bytes) = (instruction.operands[0].parts(), access.bytes.min(u32::BITS) as usize);
    let each = (bytes / results.len().max(1)).max(1);
    let is_signed = instruction.modifiers.iter().any(|it| matches!(*it, "s8" | "s16" | "s32"));
    let of_byte = |byte: usize| {
        let element = demands.on(step, results.get(byte / each)?).before_extending(8 * each as u32, is_signed);
        Some(element.map(|mask| u64::from(mask >> (byte % each % 8 * 8) & 0xff != 0) << byte))
    };
    let demand = (0..bytes).filter_map(of_byte).fold(Demand::default(), Demand::join);
    if demand.any() == 0 && results.len() == 1 { Demand::COMPUTED } else { demand }
}

impl<'m> Probe<'m> for Initcheck<'m> {
    fn support(&self, _module: &Outline<'m>) -> String {
        let text = self.shadow.fill_in(concat!(include_str!("marks.ptx"), include_str!("judge.ptx")));
        let flags = [("{WRITES}", WRITES), ("{ENDS_OBJECT}", ENDS_OBJECT), ("{IS_NUMBER}", IS_NUMBER)];
        flags.iter().fold(text, |text, (name, value)| text.replace(name, &value.to_string()))
    }

    fn begin(&mut self, body: &Body<'m>, _surroundings: &Surroundings) {
        (self.loads, self.objects) = Default::default();
        let demands = Demands::of(body);
        body.steps.chunk_by(|_, next| !next.starts_block).for_each(|block| self.find_objects(block, &demands));
    }

    fn end(&mut self, _classes: &mut Vec<Class>) -> String {
        (0..self.objects).map(|object| format!(".reg .b32 %__cuvet_seen{object};\n")).collect()
    }

    fn access(&mut self, &AccessPoint { site, step, access, .. }: &AccessPoint<'m, '_>) -> String {
        let has = |wanted| step.instruction.modifiers.contains(&wanted);
        let alone = |demand| Load { demand, object: None, is_first: true, is_last: true };
        let Load { demand, object, is_first, is_last } = match access.effect {
            Effect::Read => self.loads[&step.instruction.span.start],
            Effect::Update if !has("exch") => alone(Demand::COMPUTED),
            _ => alone(Demand::default()),
        };
        let is_number = object.is_none() && (has("f32") && access.bytes == 4 || has("f64") && access.bytes == 8);
        let flags = [(access.effect != Effect::Read, WRITES), (is_last, ENDS_OBJECT), (is_number, IS_NUMBER)];
        let form: u32 = flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).sum();
        let seen = object.map_or("%__cuvet_seen".to_owned(), |object| format!("%__cuvet_seen{object}"));
        let Demand { computed, copied, optional } = demand.map(|mask| mask & u64::from(u32::MAX));
        let call = |predicate, address, form| {
            format!(
                "@{predicate} call ({seen}), __cuvet_initcheck, (%__cuvet_region, %__cuvet_slot, %__cuvet_launch, {site}, \
                 {address}, %__cuvet_bytes, {form}, {computed:#x}, {copied:#x}, {optional:#x}, {seen});\n"
            )
        };
        let in_shared =
            || shadow::locate(access.space) + &call("%__cuvet_in_shared", "%__cuvet_at", form | fault::SHARED);
        let calls = match access.space {
            Space::Shared => in_shared(),
            Space::Global => call("%__cuvet_active", "%__cuvet_address", form),
            Space::Generic => format!(
                "{}.reg .pred %__cuvet_in_global; isspacep.global %__cuvet_in_global, %__cuvet_address;\n\
                 and.pred %__cuvet_in_global, %__cuvet_in_global, %__cuvet_active;\n{}",
                in_shared(),
                call("%__cuvet_in_global", "%__cuvet_address", form)
            ),
        };
        let reset = if is_first { format!("mov.b32 {seen}, 0;\n") } else { String::new() };
        format!(".reg .b32 %__cuvet_seen;\n{reset}{calls}")
    }
}
