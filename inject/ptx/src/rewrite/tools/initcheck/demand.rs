//! Works out what becomes of each bit of each register, as a compiler's analysis of demanded bits does.

use crate::rewrite::body::{Body, Step, Symbol, names};
use crate::rewrite::symbolic::destinations;
use crate::syntax::{Operand, OperandKind};
use crate::type_size;
use std::collections::HashMap;

/// Real functions settle in a few. One that does not has some reads unchecked.
const MOST_PASSES: usize = 64;

/// These use their operands whatever becomes of their result.
const WITH_EFFECTS: [&str; 8] = ["ld", "ldu", "atom", "call", "tex", "tld4", "suld", "ldmatrix"];

/// Three masks of a value's parts. A part that is in none is never used.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Demand {
    pub computed: u64,
    /// Stored again as they are.
    pub copied: u64,
    /// Used or dropped, as a condition has it.
    pub optional: u64,
}

impl Demand {
    pub const COMPUTED: Self = Self { computed: u64::MAX, copied: 0, optional: 0 };
    pub const COPIED: Self = Self { computed: 0, copied: u64::MAX, optional: 0 };

    pub fn map(self, change: impl Fn(u64) -> u64) -> Self {
        Self { computed: change(self.computed), copied: change(self.copied), optional: change(self.optional) }
    }

    pub fn join(self, other: Self) -> Self {
        let Self { computed, copied, optional } = other;
        Self { computed: self.computed | computed, copied: self.copied | copied, optional: self.optional | optional }
    }

    pub fn any(self) -> u64 {
        self.computed | self.copied | self.optional
    }

    /// Of the `bits` that were extended to give this value.
    pub fn before_extending(self, bits: u32, is_signed: bool) -> Self {
        let sign = |mask: u64| if is_signed && mask & !low(bits) != 0 { low(bits) & !low(bits.max(1) - 1) } else { 0 };
        self.map(|mask| mask & low(bits) | sign(mask))
    }
}

fn low(bits: u32) -> u64 {
    !u64::MAX.unbounded_shl(bits)
}

/// Exact within a basic block, and between blocks without regard to which follows which.
#[derive(Default)]
pub struct Demands {
    /// By register: all that is asked of it at the start of any block.
    between_blocks: Vec<Demand>,
    /// The registers that the rest of the current block sets or uses.
    in_block: HashMap<usize, Demand>,
    /// By where the instruction is, and the register that it sets.
    results: HashMap<(usize, usize), Demand>,
}

impl Demands {
    pub fn of(body: &Body) -> Self {
        let mut this = Self { between_blocks: vec![Demand::default(); body.registers], ..Self::default() };
        for _ in 0..MOST_PASSES {
            let before = this.between_blocks.clone();
            body.steps.iter().rev().for_each(|step| this.follow(step));
            if this.between_blocks == before {
                break;
            }
        }
        this
    }

    pub fn on(&self, step: &Step, result: &Operand) -> Demand {
        let Some(Symbol::Register { id, .. }) = names(result).first().and_then(|name| step.symbol(name)) else {
            return Demand::default();
        };
        self.results.get(&(step.instruction.span.start, id)).copied().unwrap_or_default()
    }

    fn register(&mut self, id: usize) -> &mut Demand {
        self.in_block.entry(id).or_insert(self.between_blocks[id])
    }

    fn follow(&mut self, step: &Step) {
        let (instruction, results) = (step.instruction, destinations(step));
        for &id in results.iter().flatten() {
            let later = self.register(id);
            let demand = if instruction.guard.is_some() { *later } else { std::mem::take(later) };
            self.results.insert((instruction.span.start, id), demand);
        }
        for (position, operand) in instruction.operands.iter().enumerate().skip(usize::from(!results.is_empty())) {
            for (index, part) in operand.parts().iter().enumerate() {
                let demand = self.on_source(step, position, index).unwrap_or(Demand::COMPUTED);
                for name in names(part) {
                    if let Some(Symbol::Register { id, bytes }) = step.symbol(name) {
                        // The masks have no room for a vector, or for 128 bits.
                        let whole = demand.map(|mask| if mask == 0 { 0 } else { u64::MAX });
                        let known = self.register(id);
                        *known = known.join(if matches!(bytes, 1..=8) { demand } else { whole });
                    }
                }
            }
        }
        if step.starts_block {
            for (id, demand) in std::mem::take(&mut self.in_block) {
                self.between_blocks[id] = self.between_blocks[id].join(demand);
            }
        }
    }

    /// On element `index` of the operand at `position`. `None` if all of it is computed with.
    fn on_source(&self, step: &Step, position: usize, index: usize) -> Option<Demand> {
        let (modifiers, operands) = (&step.instruction.modifiers, &step.instruction.operands);
        let (opcode, result) = (step.instruction.opcode, self.on(step, operands.first()?));
        let optional = Demand { optional: u64::MAX, ..Demand::default() };
        // Compilers work out both sides of a condition, and what a selection may drop.
        if matches!(opcode, "and" | "or") && modifiers.contains(&"pred") {
            return Some(optional);
        }
        let may_be_dropped = result.optional != 0 && result.computed | result.copied == 0;
        let if_computed =
            (may_be_dropped && !destinations(step).is_empty() && !WITH_EFFECTS.contains(&opcode)).then_some(optional);
        self.on_bits(step, position, index).filter(|it| it.computed == 0 || if_computed.is_none()).or(if_computed)
    }

    /// The same, for the instructions that keep bits apart.
    fn on_bits(&self, step: &Step, position: usize, index: usize) -> Option<Demand> {
        let (modifiers, operands) = (&step.instruction.modifiers, &step.instruction.operands);
        let kind = *modifiers.iter().rfind(|it| type_size(it).is_some())?;
        let (bits, is_signed) = (8 * type_size(kind)?, kind.starts_with('s'));
        let constant = |position: usize| match operands.get(position)?.kind {
            OperandKind::Integer(value) => Some(value.cast_unsigned()),
            _ => None,
        };
        let count = |position| constant(position).map(|it| it.min(bits.into()) as u32);
        let is_plain = modifiers.iter().all(|it| *it == "lo" || type_size(it).is_some() && !it.contains('f'));
        let result = self.on(step, operands.first()?);
        Some(match (step.instruction.opcode, position) {
            ("st", 1) => Demand::COPIED.before_extending(bits, false),
            ("mov", 1) if bits <= 64 => {
                let (results, each) = (operands[0].parts(), bits / operands[1].parts().len() as u32);
                let placed = results.iter().zip(0..).map(|(part, at)| {
                    let width = bits / results.len() as u32;
                    self.on(step, part).map(|mask| (mask & low(width)) << (at * width))
                });
                placed.reduce(Demand::join)?.map(|mask| mask >> (index as u32 * each) & low(each))
            }
            ("selp", 1 | 2) => Demand { optional: result.any(), ..Demand::default() },
            ("shfl", 1) => result,
            _ if !is_plain => return None,
            ("cvt", 1) => result.before_extending(8 * type_size(modifiers[0])?, true).before_extending(bits, is_signed),
            ("and", _) => result.map(|mask| mask & constant(1).or(constant(2)).unwrap_or(u64::MAX)),
            ("or", _) => result,
            ("shl", 1) => count(2).map(|by| result.map(|mask| (mask & low(bits)).unbounded_shr(by)))?,
            ("shr" | "bfe", 1) => {
                let by = count(2)?;
                let length = if operands.len() > 3 { count(3)? } else { bits }.min(bits - by);
                result.before_extending(length, is_signed).map(|mask| mask.unbounded_shl(by))
            }
            ("bfi", 1 | 2) => {
                let (at, length) = (count(3)?, count(4)?);
                let field = low(length).unbounded_shl(at);
                result.map(|mask| if position == 1 { (mask & field).unbounded_shr(at) } else { mask & !field })
            }
            ("prmt", 1 | 2) => {
                let selector = constant(3)?;
                let source = |mask: u64, byte: u64| match mask >> (8 * byte) & 0xff {
                    0 => 0,
                    _ => 0xff << (8 * (selector >> (4 * byte) & 7)),
                };
                let both = |mask| (0..4).fold(0u64, |all, byte| all | source(mask, byte));
                result.map(|mask| both(mask) >> (32 * (position - 1)) & low(32))
            }
            // No bit of the result depends on a higher one.
            ("add" | "sub" | "mul" | "mad" | "xor", _) if result.any() != 0 => {
                Demand::COMPUTED.before_extending(u64::BITS - result.any().leading_zeros(), false)
            }
            _ => return None,
        })
    }
}
