//! Floating-point arithmetic.

use super::{Decoded, Decoder, unsupported};
use crate::exec::rounding::{Format, Real, Rounding};
use crate::exec::types::Type;

/// How an instruction reads and writes floating-point values.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Mode {
    pub format: Format,
    pub rounding: Rounding,
    /// `.ftz`: subnormal values count as zero.
    pub flushes: bool,
    /// `.sat`: results lie in [0, 1].
    pub saturates: bool,
    /// `.relu`: negative results become zero.
    pub rectifies: bool,
}

impl Mode {
    pub fn plain(format: Format) -> Mode {
        Mode { format, rounding: Rounding::Nearest, flushes: false, saturates: false, rectifies: false }
    }

    pub fn claim(decoder: &mut Decoder, format: Format) -> Mode {
        let rounding = decoder.rounding("").unwrap_or(Rounding::Nearest);
        let [flushes, saturates, rectifies] = ["ftz", "sat", "relu"].map(|name| decoder.flag(name));
        Mode { format, rounding, flushes, saturates, rectifies }
    }

    fn flush(self, value: f64) -> f64 {
        if self.flushes && value.abs() < self.format.smallest_normal() { 0f64.copysign(value) } else { value }
    }

    pub fn read(self, register: u64) -> f64 {
        self.flush(self.format.decode(register))
    }

    pub fn write(self, result: Real) -> u64 {
        let value = match self.flush(self.format.round(result, self.rounding)) {
            value if self.saturates && value > 0.0 => value.min(1.0),
            value if self.saturates || (self.rectifies && value < 0.0) => 0.0,
            value => value,
        };
        self.format.encode(value)
    }

    /// Applies `formula` to a register's value, or to each half of a pair.
    pub fn apply<const N: usize>(self, ty: Type, inputs: [u64; N], formula: impl Fn([f64; N]) -> Real) -> u64 {
        let at = |shift: u32| self.write(formula(inputs.map(|input| self.read(input >> shift)))) << shift;
        if ty.is_pair() { at(0) | at(16) } else { at(0) }
    }
}

pub(super) fn arithmetic(decoder: &mut Decoder, ty: Type) -> Decoded {
    let Some(format) = ty.format() else { return unsupported() };
    let mode = Mode::claim(decoder, format);
    let opcode = decoder.instruction.opcode;
    if matches!(opcode, "div" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh") {
        decoder.one_of(&["approx", "full"]);
    }
    // Most of the time goes into these, which the processor does in one step.
    macro_rules! native {
        ($float:ty, $bits:ty, |$($input:ident),*| $formula:expr) => {
            return decoder.compute([$({ let $input = ty; $input }),*], |inputs| {
                let [$($input),*] = inputs.map(|input| <$float>::from_bits(input as $bits));
                $formula.to_bits().into()
            })
        };
    }
    match (opcode, format) {
        _ if mode != Mode::plain(format) => {}
        ("add", Format::F32) => native!(f32, u32, |a, b| a + b),
        ("sub", Format::F32) => native!(f32, u32, |a, b| a - b),
        ("mul", Format::F32) => native!(f32, u32, |a, b| a * b),
        ("div", Format::F32) => native!(f32, u32, |a, b| a / b),
        ("fma" | "mad", Format::F32) => native!(f32, u32, |a, b, c| a.mul_add(b, c)),
        ("add", Format::F64) => native!(f64, u64, |a, b| a + b),
        ("sub", Format::F64) => native!(f64, u64, |a, b| a - b),
        ("mul", Format::F64) => native!(f64, u64, |a, b| a * b),
        ("fma" | "mad", Format::F64) => native!(f64, u64, |a, b, c| a.mul_add(b, c)),
        _ => {}
    }
    let rounding = mode.rounding;
    match opcode {
        "add" => rounded(decoder, ty, mode, move |[a, b]| Real::fused(a, 1.0, b, rounding)),
        "sub" => rounded(decoder, ty, mode, move |[a, b]| Real::fused(a, 1.0, -b, rounding)),
        "mul" => rounded(decoder, ty, mode, |[a, b]| Real::product(a, b)),
        "fma" | "mad" => rounded(decoder, ty, mode, move |[a, b, c]| Real::fused(a, b, c, rounding)),
        "div" => rounded(decoder, ty, mode, |[a, b]| Real::quotient(a, b)),
        "rcp" => rounded(decoder, ty, mode, |[a]| Real::quotient(1.0, a)),
        "sqrt" => rounded(decoder, ty, mode, |[a]| Real::square_root(a)),
        "rsqrt" => rounded(decoder, ty, mode, |[a]| a.sqrt().recip().into()),
        "sin" => rounded(decoder, ty, mode, |[a]| a.sin().into()),
        "cos" => rounded(decoder, ty, mode, |[a]| a.cos().into()),
        "lg2" => rounded(decoder, ty, mode, |[a]| a.log2().into()),
        "ex2" => rounded(decoder, ty, mode, |[a]| a.exp2().into()),
        "tanh" => rounded(decoder, ty, mode, |[a]| a.tanh().into()),
        "abs" => rounded(decoder, ty, mode, |[a]| a.abs().into()),
        "neg" => rounded(decoder, ty, mode, |[a]| (-a).into()),
        "copysign" => rounded(decoder, ty, mode, |[sign, magnitude]| magnitude.copysign(sign).into()),
        "min" | "max" => {
            let (wants_larger, keeps_nan) = (opcode == "max", decoder.flag("NaN"));
            rounded(decoder, ty, mode, move |[a, b]| {
                // `total_cmp` puts -0 below +0, as PTX does.
                let takes_a = match (a.is_nan(), b.is_nan()) {
                    (false, false) => a.total_cmp(&b).is_gt() == wants_larger,
                    (a_is_nan, _) => a_is_nan == keeps_nan,
                };
                if takes_a { a } else { b }.into()
            })
        }
        _ => unsupported(),
    }
}

fn rounded<const N: usize>(
    decoder: &mut Decoder,
    ty: Type,
    mode: Mode,
    formula: impl Fn([f64; N]) -> Real + Send + Sync + 'static,
) -> Decoded {
    decoder.compute([ty; N], move |inputs| mode.apply(ty, inputs, &formula))
}
