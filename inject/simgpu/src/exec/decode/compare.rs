//! Comparison and selection.

use super::float::Mode;
use super::{Decoded, Decoder, unsupported};
use crate::exec::code::Register;
use crate::exec::rounding::Format;
use crate::exec::types::Type;
use cuvet_ptx::syntax::Operand;
use std::cmp::Ordering;

// A comparison is the set of outcomes for which it is true.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

fn outcomes(name: &str) -> Option<u8> {
    Some(match name {
        "eq" => EQUAL,
        "ne" => LESS | GREATER,
        "lt" | "lo" => LESS,
        "le" | "ls" => LESS | EQUAL,
        "gt" | "hi" => GREATER,
        "ge" | "hs" => GREATER | EQUAL,
        "num" => LESS | EQUAL | GREATER,
        "nan" => UNORDERED,
        "equ" | "neu" | "ltu" | "leu" | "gtu" | "geu" => UNORDERED | outcomes(&name[..2])?,
        _ => return None,
    })
}

fn holds(outcomes: u8, ordering: Option<Ordering>) -> u64 {
    let outcome = match ordering {
        Some(Ordering::Less) => LESS,
        Some(Ordering::Equal) => EQUAL,
        Some(Ordering::Greater) => GREATER,
        None => UNORDERED,
    };
    (outcomes & outcome != 0).into()
}

struct Comparison {
    ty: Type,
    outcomes: u8,
    flushes: bool,
    inputs: [Register; 2],
    /// The operator and the predicate of `setp.lt.and p, a, b, c`.
    combination: Option<(&'static str, Register)>,
}

impl Comparison {
    /// Also returns the operand that takes the result.
    fn claim<'a>(decoder: &mut Decoder<'_, '_, 'a>, ty: Type) -> Decoded<(Comparison, &'a Operand<'a>)> {
        let outcomes = decoder.claim(outcomes).ok_or("the comparison is missing")?;
        let operator = decoder.one_of(&["and", "or", "xor"]);
        let operands = decoder.operand_list(3 + usize::from(operator.is_some()))?;
        let inputs = [decoder.input(&operands[1], ty)?, decoder.input(&operands[2], ty)?];
        let combination = match operator {
            Some(operator) => Some((operator, decoder.input(&operands[3], Type::PREDICATE)?)),
            None => None,
        };
        Ok((Comparison { ty, outcomes, flushes: decoder.flag("ftz"), inputs, combination }, &operands[0]))
    }

    /// The second result of `p|q` is the comparison of a pair's upper halves, or else the complement.
    fn emit(&self, decoder: &mut Decoder, result: Register, is_second: bool) {
        let (ty, builder) = (self.ty, &mut *decoder.builder);
        let (outcomes, shift) = match is_second {
            true if ty.is_pair() => (self.outcomes, 16),
            true => (!self.outcomes, 0),
            false => (self.outcomes, 0),
        };
        let truth = if self.combination.is_some() { builder.temporary() } else { result };
        match ty.format().map(|format| Mode { flushes: self.flushes, ..Mode::plain(format) }) {
            Some(mode) => builder.assign(truth, self.inputs, move |[a, b]| {
                holds(outcomes, mode.read(a >> shift).partial_cmp(&mode.read(b >> shift)))
            }),
            None => builder
                .assign(truth, self.inputs, move |[a, b]| holds(outcomes, ty.integer(a).partial_cmp(&ty.integer(b)))),
        }
        match self.combination {
            Some(("and", other)) => builder.assign(result, [truth, other], |[a, b]| a & b),
            Some(("or", other)) => builder.assign(result, [truth, other], |[a, b]| a | b),
            Some((_, other)) => builder.assign(result, [truth, other], |[a, b]| a ^ b),
            None => {}
        }
    }
}

pub(super) fn set_predicate(decoder: &mut Decoder) -> Decoded {
    let ty = decoder.next_type()?;
    let (comparison, results) = Comparison::claim(decoder, ty)?;
    let results = decoder.result_pair(results)?;
    if let [first, second] = results[..] {
        // Either result may also be the predicate that both combine with.
        let held = decoder.builder.temporary();
        comparison.emit(decoder, held, false);
        comparison.emit(decoder, second, true);
        decoder.builder.assign(first, [held], |[held]| held);
    } else {
        comparison.emit(decoder, results[0], false);
    }
    Ok(())
}

pub(super) fn set(decoder: &mut Decoder) -> Decoded {
    let (to, from) = (decoder.next_type()?, decoder.next_type()?);
    if to.is_pair() || from.is_pair() {
        return unsupported();
    }
    let (comparison, result) = Comparison::claim(decoder, from)?;
    let (result, truth) = (decoder.result(result)?, decoder.builder.temporary());
    let when_true = to.format().map_or(u64::MAX, |format| format.encode(1.0));
    comparison.emit(decoder, truth, false);
    decoder.builder.assign(result, [truth], move |[truth]| (truth & 1) * when_true);
    Ok(())
}

pub(super) fn select(decoder: &mut Decoder) -> Decoded {
    let ty = decoder.next_type()?;
    if decoder.instruction.opcode == "selp" {
        return decoder.compute([ty, ty, Type::PREDICATE], |[a, b, c]| if c & 1 == 1 { a } else { b });
    }
    if decoder.require(&["s32", "f32"])? == "s32" {
        return decoder.compute([ty, ty, Type::S32], |[a, b, c]| if c as i32 >= 0 { a } else { b });
    }
    let mode = Mode { flushes: decoder.flag("ftz"), ..Mode::plain(Format::F32) };
    decoder.compute([ty, ty, Type::F32], move |[a, b, c]| if mode.read(c) >= 0.0 { a } else { b })
}

pub(super) fn classify(decoder: &mut Decoder) -> Decoded {
    let class = decoder.require(&["finite", "infinite", "number", "notanumber", "normal", "subnormal"])?;
    let ty = decoder.next_type()?;
    let Some(format) = ty.format() else { return unsupported() };
    decoder.compute([ty], move |[a]| {
        let value = format.decode(a);
        let is_subnormal = value != 0.0 && value.abs() < format.smallest_normal();
        u64::from(match class {
            "finite" => value.is_finite(),
            "infinite" => value.is_infinite(),
            "number" => !value.is_nan(),
            "notanumber" => value.is_nan(),
            // PTX counts zero as normal.
            "normal" => value.is_finite() && !is_subnormal,
            _ => is_subnormal,
        })
    })
}
