//! Moves, loads, stores and atomics.

use super::float::Mode;
use super::{Decoded, Decoder, unsupported};
use crate::exec::code::{Address, Operation, Space, Update};
use crate::exec::counts::Counter;
use crate::exec::memory::{MAX_ACCESS_BYTES, space_of};
use crate::exec::rounding::{Real, Rounding};
use crate::exec::scope::Symbol;
use crate::exec::types::{Kind, Type};
use cuvet_ptx::syntax::{Operand, OperandKind};

fn space_named(modifier: &str) -> Option<Space> {
    match modifier {
        "global" => Some(Space::Global),
        "const" => Some(Space::Const),
        "shared" | "shared::cta" => Some(Space::Shared),
        "local" => Some(Space::Local),
        "param" | "param::entry" | "param::func" => Some(Space::Param),
        _ => None,
    }
}

fn space(decoder: &mut Decoder) -> Space {
    decoder.claim(space_named).unwrap_or(Space::Generic)
}

/// Counts bytes under the space that the instruction names, wherever a generic address points.
fn count_bytes(decoder: &mut Decoder, global: Counter, shared: Counter, bytes: usize) {
    match decoder.instruction.modifiers.iter().copied().find_map(space_named) {
        None | Some(Space::Global) => decoder.builder.count(global, bytes),
        Some(Space::Shared) => decoder.builder.count(shared, bytes),
        Some(_) => {}
    }
}

fn count_read(decoder: &mut Decoder, bytes: usize) {
    count_bytes(decoder, Counter::GLOBAL_READ, Counter::SHARED_READ, bytes);
}

fn count_written(decoder: &mut Decoder, bytes: usize) {
    count_bytes(decoder, Counter::GLOBAL_WRITTEN, Counter::SHARED_WRITTEN, bytes);
}

/// Ordering and caching mean nothing where one instruction runs at a time.
fn is_hint(modifier: &str) -> bool {
    let ordering = ["weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "cta", "cluster", "gpu", "sys"];
    let caching = ["nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt"];
    ordering.contains(&modifier) || caching.contains(&modifier) || matches!(modifier.get(..4), Some("L1::" | "L2::"))
}

fn address<'a>(decoder: &mut Decoder<'_, '_, 'a>, operand: &'a Operand<'a>) -> Decoded<Address> {
    decoder.modifiers.retain(|modifier| !is_hint(modifier));
    let (name, offset) = match operand.kind {
        OperandKind::Address { base, offset } => (base, offset as u64),
        OperandKind::Element { name, index } => (Some(name), decoder.element_offset(name, index)?),
        _ => return Err("expected an address".to_owned()),
    };
    let space = match (space(decoder), name.and_then(|name| decoder.builder.find(name))) {
        (Space::Generic, Some(Symbol::Memory { space, .. })) => space,
        (Space::Param, Some(Symbol::Memory { space: Space::Local, .. })) => Space::Local,
        (used, Some(Symbol::Memory { space, .. })) if used != space => {
            return Err("the variable is in another state space".to_owned());
        }
        (Space::Param, _) if !decoder.builder.is_entry => Space::Local,
        (space, _) => space,
    };
    let base = match name {
        Some(name) => decoder.builder.value(name)?,
        None => decoder.builder.constant(0),
    };
    Ok(Address { space, base, offset })
}

fn element_and_count(decoder: &mut Decoder) -> Decoded<(Type, usize)> {
    let count = decoder.claim(|modifier| [2, 4, 8].into_iter().find(|count| modifier == format!("v{count}")));
    let (element, count) = (decoder.next_type()?, count.unwrap_or(1));
    if element.bytes() * count > MAX_ACCESS_BYTES { unsupported() } else { Ok((element, count)) }
}

pub(super) fn load(decoder: &mut Decoder) -> Decoded {
    let ([results, location], (element, count)) = (decoder.operands()?, element_and_count(decoder)?);
    let (address, results) = (address(decoder, location)?, decoder.result_vector(results, count)?.into());
    count_read(decoder, element.bytes() * count);
    decoder.builder.emit(Operation::Load { address, element, results });
    Ok(())
}

pub(super) fn store(decoder: &mut Decoder) -> Decoded {
    let ([location, inputs], (element, count)) = (decoder.operands()?, element_and_count(decoder)?);
    let (address, inputs) = (address(decoder, location)?, decoder.input_vector(inputs, count, element)?.into());
    count_written(decoder, element.bytes() * count);
    decoder.builder.emit(Operation::Store { address, element, inputs });
    Ok(())
}

/// `cp.async`, which is complete at once, so its groups and waits do nothing.
pub(super) fn copy(decoder: &mut Decoder) -> Decoded {
    decoder.require(&["async"])?;
    if decoder.one_of(&["commit_group", "wait_group", "wait_all"]).is_some() {
        return Ok(());
    }
    decoder.require(&["ca", "cg"])?;
    let has_policy = decoder.flag("L2::cache_hint");
    let operands = &decoder.instruction.operands[..];
    let operands = &operands[..operands.len().saturating_sub(has_policy.into())];
    let [to, from, Operand { kind: OperandKind::Integer(size @ (4 | 8 | 16)), .. }, limit @ ..] = operands else {
        return Err("expected two addresses and a size of 4, 8 or 16".to_owned());
    };
    let (to, from, size) = (address(decoder, to)?, address(decoder, from)?, *size as u64);
    if (to.space, from.space) != (Space::Shared, Space::Global) || limit.len() > 1 {
        return unsupported();
    }
    let read = match limit.first() {
        None => decoder.builder.constant(size),
        Some(operand) => {
            let limit = decoder.input(operand, Type::U32)?;
            if decoder.builder.is_predicate(limit) || matches!(operand.kind, OperandKind::Not(_)) {
                decoder.builder.derive([limit], move |[ignores_source]| (!ignores_source & 1) * size)
            } else {
                decoder.builder.derive([limit], move |[source_size]| size.min((source_size as u32).into()))
            }
        }
    };
    if decoder.builder.module.counts.is_some() {
        decoder.builder.emit(Operation::Count { counter: Counter::GLOBAL_READ, amount: read });
    }
    decoder.builder.count(Counter::SHARED_WRITTEN, size as usize);
    decoder.builder.emit(Operation::Copy { to, from, size: size as usize, read });
    Ok(())
}

pub(super) fn mov(decoder: &mut Decoder) -> Decoded {
    let ([to, from], (ty, count)) = (decoder.operands()?, element_and_count(decoder)?);
    let part_of = |parts: &[Operand]| match parts.len() {
        1 | 2 | 4 if ty.bits >= 16 => Ok(Type { kind: Kind::Bits, bits: ty.bits / parts.len() as u32 }),
        _ => Err("a register splits into two or four parts".to_owned()),
    };
    match (&to.kind, &from.kind) {
        _ if count > 1 => {
            // The two vectors may share registers.
            let inputs = decoder.input_vector(from, count, ty)?.into_iter();
            let copies: Vec<_> = inputs.map(|input| decoder.builder.derive([input], |[value]| value)).collect();
            for (result, copy) in decoder.result_vector(to, count)?.into_iter().zip(copies) {
                decoder.builder.assign(result, [copy], |[value]| value);
            }
        }
        (OperandKind::Vector(parts), _) => {
            let (bits, whole) = (part_of(parts)?.bits, decoder.input(from, ty)?);
            for (index, result) in (0..).zip(decoder.result_vector(to, parts.len())?) {
                decoder.builder.assign(result, [whole], move |[whole]| whole >> (index * bits));
            }
        }
        (_, OperandKind::Vector(parts)) => {
            let (part, result) = (part_of(parts)?, decoder.result(to)?);
            let given = decoder.input_vector(from, parts.len(), part)?;
            let zero = decoder.builder.constant(0);
            let inputs: [_; 4] = std::array::from_fn(|index| given.get(index).copied().unwrap_or(zero));
            decoder.builder.assign(result, inputs, move |values| {
                values.into_iter().rfold(0, |whole, value| whole.unbounded_shl(part.bits) | value & part.mask())
            });
        }
        _ => decoder.compute([ty], |[value]| value)?,
    }
    Ok(())
}

pub(super) fn generic_address(decoder: &mut Decoder) -> Decoded {
    let (space, pointer) = (space(decoder), Type { kind: Kind::Unsigned, bits: 64 });
    let window = space.window();
    match (decoder.instruction.opcode, space) {
        (_, Space::Generic) => return unsupported(),
        // PTX puts the window of a kernel's parameters inside the global one.
        ("isspacep", Space::Global) => {
            let is_global = |address| matches!(space_of(address), Space::Global | Space::Param);
            return decoder.compute([pointer], move |[address]| is_global(address).into());
        }
        ("isspacep", _) => return decoder.compute([pointer], move |[address]| (space_of(address) == space).into()),
        _ => decoder.require(&["u64"])?,
    };
    match decoder.flag("to") {
        true => decoder.compute([pointer], move |[address]| address.wrapping_sub(window)),
        false => decoder.compute([pointer], move |[address]| address.wrapping_add(window)),
    }
}

pub(super) fn atomic(decoder: &mut Decoder) -> Decoded {
    let ty = decoder.next_type()?;
    let name = decoder.require(&["add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"])?;
    let has_result = decoder.instruction.opcode == "atom";
    let operands = decoder.operand_list(2 + usize::from(has_result) + usize::from(name == "cas"))?;
    let result = if has_result { decoder.result(&operands[0])? } else { decoder.builder.temporary() };
    let operands = &operands[usize::from(has_result)..];
    let address = address(decoder, &operands[0])?;
    let inputs = [decoder.input(&operands[1], ty)?, decoder.input(&operands[operands.len() - 1], ty)?];
    let update: Update = match (name, ty.format()) {
        ("add", Some(format)) => {
            decoder.flag("noftz");
            let mode = Mode { flushes: ty == Type::F32 && address.space != Space::Shared, ..Mode::plain(format) };
            Box::new(move |old, b, _| mode.apply(ty, [old, b], |[a, b]| Real::fused(a, 1.0, b, Rounding::Nearest)))
        }
        (_, Some(_)) => return unsupported(),
        ("exch", _) => Box::new(|_, b, _| b),
        ("cas", _) => Box::new(move |old, expected, new| if old == ty.extend(expected) { new } else { old }),
        ("inc", _) => Box::new(move |old, limit, _| if old >= ty.extend(limit) { 0 } else { old + 1 }),
        ("dec", _) => Box::new(move |old, limit, _| if old == 0 || old > ty.extend(limit) { limit } else { old - 1 }),
        _ => {
            let combine = combiner(name);
            Box::new(move |old, b, _| combine(ty.integer(old), ty.integer(b)) as u64)
        }
    };
    count_read(decoder, ty.bytes());
    count_written(decoder, ty.bytes());
    decoder.builder.emit(Operation::Atomic { address, element: ty, update, result, inputs });
    Ok(())
}

/// The integer operators that atomics and warp reductions have in common.
pub(super) fn combiner(name: &str) -> fn(i128, i128) -> i128 {
    match name {
        "min" => i128::min,
        "max" => i128::max,
        "and" => |a, b| a & b,
        "or" => |a, b| a | b,
        "xor" => |a, b| a ^ b,
        _ => |a, b| a + b,
    }
}
