//! Instructions in which the lanes of a warp exchange values.

use super::transfer::combiner;
use super::{Decoded, Decoder, unsupported};
use crate::exec::code::{Collective, Exchange, Operation, Register, lanes};
use crate::exec::rounding::{Format, Rounding};
use crate::exec::types::Type;
use cuvet_ptx::syntax::Operand;

fn collective(
    decoder: &mut Decoder,
    mask: Option<Register>,
    inputs: Vec<Register>,
    results: Vec<Register>,
    formula: impl Fn(&Exchange, usize) -> [u64; 4] + Send + Sync + 'static,
) -> Decoded {
    let name = format!("{}.{}", decoder.instruction.opcode, decoder.instruction.modifiers.join("."));
    let collective = Collective { name, mask, inputs, results, formula: Box::new(formula) };
    decoder.builder.emit(Operation::Collective(Box::new(collective)));
    Ok(())
}

/// The first `N` operands, and the member mask that follows them. Before sm_70 there was no `.sync` and no mask.
fn operands_and_mask<'a, const N: usize>(
    decoder: &mut Decoder<'_, '_, 'a>,
) -> Decoded<([&'a Operand<'a>; N], Option<Register>)> {
    let has_mask = decoder.flag("sync");
    let operands = decoder.operand_list(N + usize::from(has_mask))?;
    let mask = operands.get(N).map(|mask| decoder.input(mask, Type::B32)).transpose()?;
    Ok((std::array::from_fn(|index| &operands[index]), mask))
}

/// Decodes the form `d[|p], a, mask`.
fn over_one_input(
    decoder: &mut Decoder,
    ty: Type,
    formula: impl Fn(&Exchange, usize) -> [u64; 4] + Send + Sync + 'static,
) -> Decoded {
    let ([results, input], mask) = operands_and_mask(decoder)?;
    let (inputs, results) = (vec![decoder.input(input, ty)?], decoder.result_pair(results)?);
    collective(decoder, mask, inputs, results, formula)
}

fn members_where(warp: &Exchange, test: impl Fn(u64) -> bool) -> u32 {
    lanes(warp.members).filter(|lane| test(warp.inputs[*lane][0])).map(|lane| 1 << lane).sum()
}

pub(super) fn synchronize(decoder: &mut Decoder) -> Decoded {
    let ([], mask) = operands_and_mask(decoder)?;
    collective(decoder, mask, Vec::new(), Vec::new(), |_, _| [0; 4])
}

pub(super) fn active_mask(decoder: &mut Decoder) -> Decoded {
    decoder.require(&["b32"])?;
    let (result, []) = decoder.result_and_inputs([])?;
    collective(decoder, None, Vec::new(), vec![result], |warp, _| [warp.members.into(), 0, 0, 0])
}

pub(super) fn shuffle(decoder: &mut Decoder) -> Decoded {
    let mode = decoder.require(&["up", "down", "bfly", "idx"])?;
    decoder.require(&["b32"])?;
    let ([results, value, distance, bounds], mask) = operands_and_mask(decoder)?;
    let inputs = [value, distance, bounds].map(|input| decoder.input(input, Type::B32));
    let (inputs, results) = (inputs.into_iter().collect::<Decoded<_>>()?, decoder.result_pair(results)?);
    collective(decoder, mask, inputs, results, move |warp, lane| {
        let [own, distance, bounds, ..] = warp.inputs[lane];
        let [lane, distance, segment, clamp] =
            [lane as u64, distance, bounds >> 8, bounds].map(|bits| bits as i32 & 31);
        let limit = lane & segment | clamp & !segment;
        let source = match mode {
            "up" => lane - distance,
            "down" => lane + distance,
            "bfly" => lane ^ distance,
            _ => lane & segment | distance & !segment,
        };
        let in_range = if mode == "up" { source >= limit } else { source <= limit };
        [if in_range { warp.inputs[source as usize][0] } else { own }, in_range.into(), 0, 0]
    })
}

pub(super) fn vote(decoder: &mut Decoder) -> Decoded {
    let mode = decoder.require(&["all", "any", "uni", "ballot"])?;
    decoder.require(&["pred", "b32"])?;
    over_one_input(decoder, Type::PREDICATE, move |warp, _| {
        let ballot = members_where(warp, |predicate| predicate & 1 == 1);
        let result = match mode {
            "all" => (ballot == warp.members).into(),
            "any" => (ballot != 0).into(),
            "uni" => (ballot == 0 || ballot == warp.members).into(),
            _ => ballot.into(),
        };
        [result, 0, 0, 0]
    })
}

pub(super) fn match_lanes(decoder: &mut Decoder) -> Decoded {
    let (needs_all, ty) = (decoder.require(&["any", "all"])? == "all", decoder.next_type()?);
    over_one_input(decoder, ty, move |warp, lane| {
        let equal = members_where(warp, |value| ty.extend(value) == ty.extend(warp.inputs[lane][0]));
        if needs_all && equal != warp.members { [0; 4] } else { [equal.into(), 1, 0, 0] }
    })
}

pub(super) fn reduce(decoder: &mut Decoder) -> Decoded {
    let (combine, ty) = (combiner(decoder.require(&["add", "min", "max", "and", "or", "xor"])?), decoder.next_type()?);
    if ty.format().is_some() {
        return unsupported();
    }
    over_one_input(decoder, ty, move |warp, _| {
        let values = lanes(warp.members).map(|lane| ty.integer(warp.inputs[lane][0]));
        [values.reduce(combine).unwrap_or(0) as u64, 0, 0, 0]
    })
}

/// `D = A * B + C` on tensor cores, where A has 16 rows and B 8 columns.
pub(super) fn matrix_multiply(decoder: &mut Decoder) -> Decoded {
    let depth = if decoder.require(&["m16n8k8", "m16n8k16"])? == "m16n8k8" { 8 } else { 16 };
    let (factor, sum) = match (&decoder.modifiers[..], depth) {
        (["sync", "aligned", "row", "col", "f16", "f16", "f16", "f16"], _) => (Format::F16, Format::F16),
        (["sync", "aligned", "row", "col", "f32", "f16", "f16", "f32"], _) => (Format::F16, Format::F32),
        (["sync", "aligned", "row", "col", "f32", "bf16", "bf16", "f32"], _) => (Format::Bf16, Format::F32),
        (["sync", "aligned", "row", "col", "f32", "tf32", "tf32", "f32"], 8) => (Format::Tf32, Format::F32),
        _ => return unsupported(),
    };
    decoder.modifiers.clear();
    let (factors_per_register, sums_per_register) = (32 / factor.bits() as usize, 32 / sum.bits() as usize);
    // Four neighbouring lanes hold a stretch of a row of A, or of a column of B, in one register each.
    let stretches = depth / (4 * factors_per_register);
    let (first_of_b, first_of_c, sum_registers) = (2 * stretches, 3 * stretches, 4 / sums_per_register);
    let [d, a, b, c] = decoder.operands()?;
    let mut inputs = decoder.input_vector(a, 2 * stretches, Type::B32)?;
    inputs.extend(decoder.input_vector(b, stretches, Type::B32)?);
    inputs.extend(decoder.input_vector(c, sum_registers, Type::B32)?);
    let results = decoder.result_vector(d, sum_registers)?;
    let whole_warp = decoder.builder.constant(u32::MAX.into());
    collective(decoder, Some(whole_warp), inputs, results, move |warp, lane| {
        let mut results = [0; 4];
        for index in 0..4 {
            let (lower_half, column) = (index / 2, lane % 4 * 2 + index % 2);
            let product = |k: usize| {
                let (word, shift) = (k / factors_per_register, k % factors_per_register * 16);
                let a = warp.inputs[lane / 4 * 4 + word % 4][word / 4 * 2 + lower_half];
                let b = warp.inputs[column * 4 + word % 4][first_of_b + word / 4];
                factor.decode(a >> shift) * factor.decode(b >> shift)
            };
            let (register, shift) = (index / sums_per_register, index % sums_per_register * 16);
            let addend = sum.decode(warp.inputs[lane][first_of_c + register] >> shift);
            let total = addend + (0..depth).map(product).sum::<f64>();
            results[register] |= sum.encode(sum.round(total.into(), Rounding::Nearest)) << shift;
        }
        results
    })
}
