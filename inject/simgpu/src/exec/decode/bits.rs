//! Logic, shifts and bit fields.

use super::{Decoded, Decoder, unsupported};
use crate::exec::types::Type;

pub(super) fn manipulate(decoder: &mut Decoder) -> Decoded {
    let ty = decoder.next_type()?;
    let (mask, bits) = (ty.mask(), ty.bits);
    match decoder.instruction.opcode {
        "and" => decoder.compute([ty; 2], |[a, b]| a & b),
        "or" => decoder.compute([ty; 2], |[a, b]| a | b),
        "xor" => decoder.compute([ty; 2], |[a, b]| a ^ b),
        "not" => decoder.compute([ty], |[a]| !a),
        "cnot" => decoder.compute([ty], move |[a]| (a & mask == 0).into()),
        "lop3" => decoder.compute([ty; 4], look_up),
        "shl" => decoder.compute([ty, Type::U32], |[a, count]| a.unbounded_shl(count as u32)),
        "shr" => decoder.compute([ty, Type::U32], move |[a, count]| (ty.integer(a) >> (count as u32).min(64)) as u64),
        "shf" => funnel_shift(decoder),
        "popc" => decoder.compute([ty], move |[a]| (a & mask).count_ones().into()),
        "clz" => decoder.compute([ty], move |[a]| ((a & mask).leading_zeros() - (64 - bits)).into()),
        "brev" => decoder.compute([ty], move |[a]| a.reverse_bits() >> (64 - bits)),
        "bfind" => {
            let as_shift = decoder.flag("shiftamt");
            decoder.compute([ty], move |[a]| match ty.integer(a).max(!ty.integer(a)).checked_ilog2() {
                Some(position) if as_shift => (bits - 1 - position).into(),
                position => position.unwrap_or(u32::MAX).into(),
            })
        }
        "bfe" => decoder.compute([ty, Type::U32, Type::U32], move |[a, position, length]| {
            let shifted = (ty.integer(a) >> (position & 0xff).min(64)) as u64;
            if length & 0xff == 0 { 0 } else { Type { bits: bits.min(length as u32 & 0xff), ..ty }.extend(shifted) }
        }),
        "bfi" => decoder.compute([ty, ty, Type::U32, Type::U32], |[field, base, position, length]| {
            let (position, length) = (position as u32 & 0xff, length as u32 & 0xff);
            let replaced = (!u64::MAX.unbounded_shl(length)).unbounded_shl(position);
            base & !replaced | field.unbounded_shl(position) & replaced
        }),
        "prmt" => decoder.compute([ty; 3], permute),
        _ => unsupported(),
    }
}

fn join(low: u64, high: u64) -> u64 {
    high << 32 | low & 0xffff_ffff
}

fn look_up([a, b, c, table]: [u64; 4]) -> u64 {
    let matching = |input: u64, wanted: u64| if wanted == 0 { !input } else { input };
    let rows = (0..8).filter(|row| table >> row & 1 == 1);
    rows.fold(0, |result, row| result | matching(a, row & 4) & matching(b, row & 2) & matching(c, row & 1))
}

fn permute([a, b, selectors]: [u64; 3]) -> u64 {
    let bytes = join(a, b).to_le_bytes();
    let pick = |index: usize| {
        let selector = selectors as usize >> (4 * index);
        let byte = bytes[selector & 7];
        if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
    };
    u32::from_le_bytes(std::array::from_fn(pick)).into()
}

fn funnel_shift(decoder: &mut Decoder) -> Decoded {
    let (left, clamps) = (decoder.require(&["l", "r"])? == "l", decoder.require(&["clamp", "wrap"])? == "clamp");
    decoder.compute([Type::B32; 3], move |[low, high, count]| {
        let count = if clamps { (count as u32).min(32) } else { count as u32 & 31 };
        join(low, high) >> if left { 32 - count } else { count }
    })
}
