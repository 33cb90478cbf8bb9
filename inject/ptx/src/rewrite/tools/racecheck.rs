//! Finds two threads of a block that use the same shared memory, one of them writing, with nothing to order them.
//!
//! The verdict rests on the barriers that threads have passed, and not on which thread happened to come first.

use super::shadow::{self, Shadow};
use crate::rewrite::access::{Effect, Space, asks_for_order, is_barrier};
use crate::rewrite::body::{Body, Step, Symbol, names};
use crate::rewrite::describe::loop_depths;
use crate::rewrite::layout::race;
use crate::rewrite::outline::Outline;
use crate::rewrite::probe::{AccessPoint, Probe, Surroundings};
use crate::rewrite::symbolic::destinations;
use crate::syntax::{Guard, Instruction, Operand, OperandKind};
use crate::type_size;

/// The kinds of access. `racecheck.ptx` multiplies two of them.
const PLAIN: u64 = 0;
const VOLATILE: u64 = 1;
const ORDERED: u64 = 2;
const ATOMIC: u64 = 3;

/// A block has 16 named barriers.
const ANY_BARRIER: u32 = 0xffff;
/// The last two also stand for flags in memory, so a use of either counts as both.
const ACQUIRES: u32 = 1 << 14;
const RELEASES: u32 = 1 << 15;
const FLAGS: u32 = ACQUIRES | RELEASES;
const SCRAMBLER: u64 = 0x9e37_79b9_7f4a_7c15;

pub struct Racecheck<'m> {
    source: &'m str,
    /// Whether some threads may pass a barrier without waiting, so that a count of barriers orders nothing.
    has_arrivals: bool,
    /// Whether the current function may wait for a flag by volatile loads.
    may_poll: bool,
}

impl<'m> Racecheck<'m> {
    pub fn new(module: &Outline<'m>) -> Self {
        let mut instructions = module.bodies.iter().flat_map(|body| &body.steps).map(|step| step.instruction);
        let has_arrivals = instructions.any(|it| is_barrier(it) && it.modifiers.contains(&"arrive"));
        Self { source: module.source, has_arrivals, may_poll: false }
    }

    /// Sets `%__cuvet_hash` from what a store writes. A copy's source stands for its value.
    fn hash(&self, step: &Step) -> String {
        let Instruction { opcode, modifiers, operands, .. } = step.instruction;
        let values = operands.get(1).map_or(&[][..], Operand::parts);
        let bytes = modifiers.iter().rev().find_map(|it| type_size(it)).filter(|_| *opcode == "st").unwrap_or(8);
        let mask = u64::MAX >> (64 - 8 * bytes.clamp(1, 8));
        let load = |value: &Operand| match value.kind {
            OperandKind::Name(name) | OperandKind::Address { base: Some(name), .. } => match step.symbol(name) {
                Some(Symbol::Register { bytes: bytes @ (2 | 4), .. }) => format!(
                    "{{ .reg .b{0} %__cuvet_bits; mov.b{0} %__cuvet_bits, {name}; cvt.u64.u{0} %__cuvet_value, %__cuvet_bits; }}",
                    8 * bytes
                ),
                Some(Symbol::Register { bytes: 8, .. }) => format!("mov.b64 %__cuvet_value, {name};"),
                _ => "mov.b64 %__cuvet_value, 0;".to_owned(),
            },
            OperandKind::Integer(bits) => format!("mov.b64 %__cuvet_value, {:#x};", bits),
            OperandKind::Float32(bits) => format!("mov.b64 %__cuvet_value, {bits:#x};"),
            OperandKind::Float64(bits) if bytes == 8 => format!("mov.b64 %__cuvet_value, {bits:#x};"),
            OperandKind::Float64(bits) => {
                format!("mov.b64 %__cuvet_value, {};", (f64::from_bits(bits) as f32).to_bits())
            }
            _ => "mov.b64 %__cuvet_value, 0;".to_owned(),
        };
        let add = |value: &Operand| {
            let offset = if let OperandKind::Address { offset, .. } = value.kind { offset } else { 0 };
            format!(
                "{} and.b64 %__cuvet_value, %__cuvet_value, {mask:#x}; add.s64 %__cuvet_value, %__cuvet_value, {offset};\n\
                 add.u64 %__cuvet_hash, %__cuvet_hash, %__cuvet_value; mul.lo.u64 %__cuvet_hash, %__cuvet_hash, {SCRAMBLER:#x};\n",
                load(value)
            )
        };
        values.iter().map(add).collect()
    }
}

impl<'m> Probe<'m> for Racecheck<'m> {
    fn support(&self, _module: &Outline<'m>) -> String {
        Shadow { has_racecheck: true }
            .fill_in(include_str!("racecheck.ptx"))
            .replace("{VOLATILE}", &VOLATILE.to_string())
            .replace("{ANY_BARRIER}", &ANY_BARRIER.to_string())
            .replace("{PLAIN_BARRIERS}", &(ANY_BARRIER & !FLAGS).to_string())
            .replace("{ACQUIRES}", &ACQUIRES.to_string())
            .replace("{RELEASES}", &RELEASES.to_string())
    }

    fn begin(&mut self, body: &Body<'m>, _surroundings: &Surroundings) {
        self.may_poll = may_poll(body);
    }

    fn instruction(&mut self, _site: u32, step: &Step<'m>) -> String {
        let instruction @ Instruction { opcode, modifiers, operands, guard, .. } = step.instruction;
        let has = |wanted: &[&str]| modifiers.iter().any(|it| wanted.contains(it));
        let text = |operand: &Operand| &self.source[operand.span.clone()];
        let with_lanes = |lanes: &str| format!("call __cuvet_synchronize, (%__cuvet_region, {lanes}, 0);\n");
        let with_flags = || format!("call __cuvet_synchronize, (%__cuvet_region, 0, {FLAGS});\n");
        let code = match *opcode {
            _ if is_barrier(instruction) => {
                let operands =
                    if has(&["red"]) { operands.get(1..operands.len().saturating_sub(1)) } else { Some(&operands[..]) };
                let [id, count] = [0, 1].map(|index| operands.and_then(|it| it.get(index)).map(text));
                let with_part = format!(
                    ".reg .b32 %__cuvet_named; shl.b32 %__cuvet_named, 1, {};\n\
                     .reg .pred %__cuvet_is_high; setp.ge.u32 %__cuvet_is_high, %__cuvet_named, {ACQUIRES};\n\
                     @%__cuvet_is_high mov.u32 %__cuvet_named, {FLAGS};\n\
                     call __cuvet_synchronize, (%__cuvet_region, 0, %__cuvet_named);\n",
                    id.unwrap_or("0")
                );
                match count {
                    Some(_) if self.has_arrivals => with_part,
                    count => format!(
                        ".reg .b32 %__cuvet_is_whole; .reg .pred %__cuvet_is_part;\n\
                         call (%__cuvet_is_whole), __cuvet_barrier, (%__cuvet_region, {});\n\
                         setp.eq.u32 %__cuvet_is_part, %__cuvet_is_whole, 0; @!%__cuvet_is_part bra $__cuvet_whole;\n\
                         {with_part}$__cuvet_whole:\n",
                        count.unwrap_or("0xffffffff"),
                    ),
                }
            }
            "bar" | "barrier" if has(&["warp"]) => with_lanes(operands.first().map_or("0xffffffff", text)),
            // These promise no order in memory, but they do make lanes wait, and programs rely on that.
            "shfl" | "vote" | "match" | "redux" | "elect" if has(&["sync"]) => {
                with_lanes(operands.last().map_or("0xffffffff", text))
            }
            "shfl" | "vote" => with_lanes("0xffffffff"),
            "mma" | "wmma" | "ldmatrix" | "stmatrix" | "movmatrix" => with_lanes("0xffffffff"),
            // Each may hand memory over to any thread that looks at a flag, or take it from one.
            "barrier" | "mbarrier" | "membar" | "fence" => with_flags(),
            "atom" if has(&["cas", "exch"]) => with_flags(),
            _ if has(&["release", "acq_rel", "mbarrier"]) => with_flags(),
            "atom" | "ld" if *opcode == "atom" || asks_for_order(step) || has(&["cg"]) => {
                format!("call __cuvet_use_barriers, (%__cuvet_region, {ACQUIRES});\n")
            }
            _ => return String::new(),
        };
        match guard {
            Some(Guard { predicate, negated }) => {
                let not = if *negated { "" } else { "!" };
                format!("@{not}{predicate} bra $__cuvet_idle;\n{code}$__cuvet_idle:\n")
            }
            None => code,
        }
    }

    fn access(&mut self, &AccessPoint { site, step, access, .. }: &AccessPoint<'m, '_>) -> String {
        if access.space == Space::Global {
            return String::new();
        }
        let kind = match access.effect {
            Effect::Update => ATOMIC,
            _ if step.instruction.modifiers.contains(&"volatile") && !self.may_poll => VOLATILE,
            _ if asks_for_order(step) => ORDERED,
            _ => PLAIN,
        };
        let is_store = access.effect == Effect::Write;
        format!(
            "{}.reg .b64 %__cuvet_hash, %__cuvet_value; mov.u64 %__cuvet_hash, 0;\n{}\
             shr.u64 %__cuvet_hash, %__cuvet_hash, 54; shl.b64 %__cuvet_hash, %__cuvet_hash, 38;\n\
             or.b64 %__cuvet_hash, %__cuvet_hash, {};\n\
             @%__cuvet_in_shared call __cuvet_racecheck, \
             (%__cuvet_region, %__cuvet_slot, %__cuvet_launch, {site}, %__cuvet_at, %__cuvet_bytes, %__cuvet_hash, {});\n",
            shadow::locate(access.space),
            if is_store { self.hash(step) } else { String::new() },
            u64::from(race::short_site(site)) << race::SITE_SHIFT | kind << 10,
            u32::from(is_store),
        )
    }
}

/// Whether what a volatile load gives can decide if a loop goes on, here or in a caller.
fn may_poll(body: &Body) -> bool {
    /// Real functions settle in a few.
    const MOST_PASSES: usize = 64;
    let (loops, mut is_tainted) = (Vec::from_iter(loop_depths(body)), vec![false; body.registers]);
    for _ in 0..MOST_PASSES {
        let before = is_tainted.clone();
        for (step, depth) in body.steps.iter().zip(&loops) {
            let Instruction { opcode, modifiers, operands, guard, .. } = step.instruction;
            let (has, results) = (|wanted| modifiers.iter().any(|it| it.starts_with(wanted)), destinations(step));
            let sources = operands.iter().skip(usize::from(!results.is_empty())).flat_map(names);
            let mut sources = sources.chain(guard.map(|it| it.predicate)).filter_map(|name| step.symbol(name));
            let is_reached = sources.any(|it| matches!(it, Symbol::Register { id, .. } if is_tainted[id]));
            // Unoptimized code keeps its variables in memory.
            let escapes = *opcode == "st" && !(has("global") || has("shared") || has("volatile"));
            if is_reached && (escapes || matches!(*opcode, "bra" | "brx" | "ret" | "exit" | "call")) {
                return true;
            }
            if is_reached || *opcode == "ld" && has("volatile") && (*depth > 0 || !body.function.is_entry) {
                results.into_iter().flatten().for_each(|id| is_tainted[id] = true);
            }
        }
        if is_tainted == before {
            return is_tainted.contains(&true) && !body.function.returns.is_empty();
        }
    }
    true
}
