//! The software rounding, against the processor's and the `half` crate's.

use crate::exec::rounding::{Format, Real, Rounding};
use half::{bf16, f16};

/// Finite values of every sign and magnitude.
fn samples() -> impl Iterator<Item = f32> {
    (0..20_000u32).map(|index| f32::from_bits(index.wrapping_mul(0x9e37_79b9))).filter(|value| value.is_finite())
}

fn nearest(format: Format, real: Real) -> u64 {
    format.encode(format.round(real, Rounding::Nearest))
}

#[test]
fn nearest_matches_the_processor() {
    for ((a, b), c) in samples().zip(samples().skip(7)).zip(samples().skip(1000)) {
        let fused = Real::fused(a.into(), b.into(), c.into(), Rounding::Nearest);
        assert_eq!(nearest(Format::F32, fused), a.mul_add(b, c).to_bits().into());
        assert_eq!(nearest(Format::F32, Real::quotient(a.into(), b.into())), (a / b).to_bits().into());
        assert_eq!(nearest(Format::F32, Real::square_root(a.abs().into())), a.abs().sqrt().to_bits().into());
        assert_eq!(nearest(Format::F16, f64::from(a).into()), f16::from_f32(a).to_bits().into());
        assert_eq!(nearest(Format::Bf16, f64::from(a).into()), bf16::from_f32(a).to_bits().into());
    }
}

#[test]
fn directed_modes_bracket_the_exact_product() {
    for (a, b) in samples().zip(samples().skip(7)) {
        let exact = f64::from(a) * f64::from(b);
        let [down, up, zero] = [Rounding::Down, Rounding::Up, Rounding::Zero]
            .map(|rounding| Format::F32.round(Real::product(a.into(), b.into()), rounding));
        assert!(down <= exact && exact <= up, "{a} * {b}");
        assert!(down == up || (down as f32).next_up() == up as f32, "{a} * {b}");
        assert_eq!(zero, if exact < 0.0 { up } else { down });
    }
}
