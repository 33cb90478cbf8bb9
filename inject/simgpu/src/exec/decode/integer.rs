//! Integer arithmetic.

use super::{Decoded, Decoder, unsupported};
use crate::exec::types::Type;

pub(super) fn arithmetic(decoder: &mut Decoder, ty: Type) -> Decoded {
    let opcode = decoder.instruction.opcode;
    let value = move |register| ty.integer(register);
    match opcode {
        "addc" | "subc" | "madc" => with_carry(decoder, ty),
        "add" | "sub" | "mad" if decoder.modifiers.contains(&"cc") => with_carry(decoder, ty),
        "add" if decoder.flag("sat") => decoder.compute([ty; 2], move |[a, b]| ty.saturate(value(a) + value(b))),
        "sub" if decoder.flag("sat") => decoder.compute([ty; 2], move |[a, b]| ty.saturate(value(a) - value(b))),
        "add" => decoder.compute([ty; 2], |[a, b]| a.wrapping_add(b)),
        "sub" => decoder.compute([ty; 2], |[a, b]| a.wrapping_sub(b)),
        "mul" if decoder.flag("lo") => decoder.compute([ty; 2], |[a, b]| a.wrapping_mul(b)),
        "mad" if decoder.flag("lo") => decoder.compute([ty; 3], |[a, b, c]| a.wrapping_mul(b).wrapping_add(c)),
        "mul" | "mul24" => {
            let product = product(decoder, ty)?;
            decoder.compute([ty; 2], move |[a, b]| product(a, b))
        }
        "mad" | "mad24" => {
            let product = product(decoder, ty)?;
            match decoder.flag("sat") {
                true => decoder.compute([ty; 3], move |[a, b, c]| ty.saturate(value(product(a, b)) + value(c))),
                false => decoder.compute([ty; 3], move |[a, b, c]| product(a, b).wrapping_add(c)),
            }
        }
        // PTX leaves the result of dividing by zero open, but it is no fault.
        "div" => decoder.compute([ty; 2], move |[a, b]| value(a).checked_div(value(b)).unwrap_or(-1) as u64),
        "rem" => decoder.compute([ty; 2], move |[a, b]| value(a).checked_rem(value(b)).unwrap_or(-1) as u64),
        "abs" => decoder.compute([ty], move |[a]| value(a).unsigned_abs() as u64),
        "neg" => decoder.compute([ty], |[a]| a.wrapping_neg()),
        "min" => decoder.compute([ty; 2], move |[a, b]| value(a).min(value(b)) as u64),
        "max" => decoder.compute([ty; 2], move |[a, b]| value(a).max(value(b)) as u64),
        "sad" => decoder.compute([ty; 3], move |[a, b, c]| c.wrapping_add(value(a).abs_diff(value(b)) as u64)),
        "dp4a" => dot_product(decoder, Type { bits: 8, ..ty }, 0),
        "dp2a" => {
            let first_byte = if decoder.require(&["lo", "hi"])? == "hi" { 2 } else { 0 };
            dot_product(decoder, Type { bits: 16, ..ty }, first_byte)
        }
        _ => unsupported(),
    }
}

/// The part of a product that the instruction's modifier selects.
fn product(decoder: &mut Decoder, ty: Type) -> Decoded<impl Fn(u64, u64) -> u64 + Copy + use<>> {
    let (factor, high_shift) = match decoder.instruction.opcode {
        "mul24" | "mad24" => (Type { bits: 24, ..ty }, 16),
        _ => (ty, ty.bits),
    };
    let shift = if decoder.require(&["lo", "hi", "wide"])? == "hi" { high_shift } else { 0 };
    Ok(move |a, b| (factor.integer(a).wrapping_mul(factor.integer(b)) >> shift) as u64)
}

fn with_carry(decoder: &mut Decoder, ty: Type) -> Decoded {
    let opcode = decoder.instruction.opcode;
    let (result, [a, b]) = if opcode.starts_with("mad") {
        let product = product(decoder, ty)?;
        let (result, [a, b, c]) = decoder.result_and_inputs([ty; 3])?;
        (result, [decoder.builder.derive([a, b], move |[a, b]| product(a, b)), c])
    } else {
        decoder.result_and_inputs([ty; 2])?
    };
    let (sets_carry, builder) = (decoder.flag("cc"), &mut *decoder.builder);
    let inputs = [a, b, if opcode.ends_with('c') { builder.carry } else { builder.constant(0) }];
    let sign = if opcode.starts_with("sub") { -1 } else { 1 };
    let total = move |[a, b, carry]: [u64; 3]| {
        i128::from(a & ty.mask()) + sign * (i128::from(b & ty.mask()) + i128::from(carry & 1))
    };
    // The result may be one of the inputs, so it is written last.
    let sum = builder.derive(inputs, move |inputs| total(inputs) as u64);
    if sets_carry {
        builder.assign(builder.carry, inputs, move |inputs| (total(inputs) >> ty.bits != 0).into());
    }
    builder.assign(result, [sum], |[sum]| sum);
    Ok(())
}

fn dot_product(decoder: &mut Decoder, left: Type, first_byte: u32) -> Decoded {
    let right = Type { bits: 8, ..decoder.next_type()? };
    decoder.compute([Type::B32; 3], move |[a, b, c]| {
        let term = |index| left.integer(a >> (index * left.bits)) * right.integer(b >> ((first_byte + index) * 8));
        c.wrapping_add((0..32 / left.bits).map(term).sum::<i128>() as u64)
    })
}
