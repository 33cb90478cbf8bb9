//! Recognizes the instructions that touch global or shared memory.

use super::body::{Step, Symbol};
use crate::syntax::{Instruction, Operand, OperandKind};
use crate::type_size;
pub use cuvet_traces::Effect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
    Generic,
}

#[derive(Clone, Copy)]
pub struct Access<'m> {
    pub space: Space,
    pub effect: Effect,
    /// Also its alignment.
    pub bytes: u32,
    pub base: Option<&'m str>,
    pub offset: i64,
    pub part: Part<'m>,
}

/// How much of its source a `cp.async` reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Part<'m> {
    Whole,
    /// As many bytes as this register or number says.
    Bytes(&'m str),
    /// Nothing, if this predicate holds.
    Unless(&'m str),
}

/// The instruction's accesses, or `None` if it touches global or shared memory in a way that no probe sees.
pub fn accesses<'m>(source: &'m str, step: &Step<'m>) -> Option<Vec<Access<'m>>> {
    let Instruction { opcode, modifiers, operands, .. } = step.instruction;
    let has = |modifier| modifiers.contains(&modifier);
    let is_private = modifiers.iter().any(|it| matches!(*it, "local" | "const") || it.starts_with("param"));
    let (effect, address) = match *opcode {
        _ if is_private => return Some(Vec::new()),
        "cp" if has("async") && (has("ca") || has("cg")) => return asynchronous_copy(source, step),
        "ld" | "ldu" => (Effect::Read, 1),
        "st" => (Effect::Write, 0),
        "atom" => (Effect::Update, 1),
        "red" => (Effect::Update, 0),
        "prefetch" | "prefetchu" | "fence" | "createpolicy" | "applypriority" => return Some(Vec::new()),
        "wgmma" if has("mma_async") => return None,
        "cp" if has("tensor") => return None,
        _ => return operands.iter().all(|it| !matches!(it.kind, OperandKind::Address { .. })).then(Vec::new),
    };
    if has("shared::cluster") || has("async") || has("bulk") {
        return None;
    }
    let (base, offset) = address_of(operands.get(address)?)?;
    let named_space = match base.and_then(|name| step.symbol(name)) {
        Some(Symbol::Variable { declaration, .. }) => declaration.space,
        Some(Symbol::Parameter(_)) => "param",
        _ => "",
    };
    let space = match named_space {
        "local" | "const" | "param" => return Some(Vec::new()),
        _ if has("global") || named_space == "global" => Space::Global,
        _ if has("shared") || has("shared::cta") || named_space == "shared" => Space::Shared,
        _ => Space::Generic,
    };
    let lanes = modifiers.iter().find_map(|it| it.strip_prefix('v')?.parse::<u32>().ok()).unwrap_or(1);
    let bytes = modifiers.iter().rev().find_map(|it| type_size(it))?.checked_mul(lanes)?;
    is_probed(step, base, bytes).then(|| vec![Access { space, effect, bytes, base, offset, part: Part::Whole }])
}

/// Whether a load or store asks for an order, or to go past the cache.
pub fn asks_for_order(step: &Step) -> bool {
    let orders = |it: &&str| matches!(*it, "volatile" | "relaxed" | "acquire" | "release" | "cv" | "mmio");
    step.instruction.modifiers.iter().any(orders)
}

/// Whether it is a barrier for a number of threads, which may be a part of the block.
pub fn is_named_barrier(instruction: &Instruction) -> bool {
    let others = if instruction.modifiers.contains(&"red") { 3 } else { 1 };
    is_barrier(instruction) && instruction.operands.len() > others
}

/// One of a block's own, and not of a warp or a cluster.
pub fn is_barrier(instruction: &Instruction) -> bool {
    matches!(instruction.opcode, "bar" | "barrier")
        && !instruction.modifiers.iter().any(|it| matches!(*it, "warp" | "cluster"))
}

fn asynchronous_copy<'m>(source: &'m str, step: &Step<'m>) -> Option<Vec<Access<'m>>> {
    let Instruction { modifiers, operands, .. } = step.instruction;
    let cache_policies = usize::from(modifiers.contains(&"L2::cache_hint"));
    let [to, from, Operand { kind: OperandKind::Integer(bytes), .. }, rest @ ..] = operands.as_slice() else {
        return None;
    };
    let part = match rest.first().filter(|_| rest.len() > cache_policies) {
        None => Part::Whole,
        Some(Operand { kind: OperandKind::Name(name), .. })
            if matches!(step.symbol(name), Some(Symbol::Register { bytes: 0, .. })) =>
        {
            Part::Unless(name)
        }
        Some(Operand { kind: OperandKind::Name(_) | OperandKind::Integer(_), span }) => {
            Part::Bytes(&source[span.clone()])
        }
        Some(_) => return None,
    };
    let bytes = u32::try_from(*bytes).ok()?;
    let side = |operand, space, effect, part| {
        let (base, offset) = address_of(operand)?;
        is_probed(step, base, bytes).then_some(Access { space, effect, bytes, base, offset, part })
    };
    Some(vec![side(from, Space::Global, Effect::Read, part)?, side(to, Space::Shared, Effect::Write, Part::Whole)?])
}

fn address_of<'m>(operand: &Operand<'m>) -> Option<(Option<&'m str>, i64)> {
    match operand.kind {
        OperandKind::Address { base, offset } => Some((base, offset)),
        _ => None,
    }
}

fn is_probed(step: &Step, base: Option<&str>, bytes: u32) -> bool {
    let is_address =
        |name| matches!(step.symbol(name), Some(Symbol::Register { bytes: 4 | 8, .. } | Symbol::Variable { .. }));
    bytes.is_power_of_two() && bytes <= 128 && base.is_none_or(is_address)
}
