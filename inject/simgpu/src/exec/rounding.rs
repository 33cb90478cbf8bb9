//! Correctly rounded floating-point arithmetic in every format and rounding mode.
//!
//! An operation is done in `f64`, along with the side on which the exact result lies. That is enough to round once,
//! in any direction, to any format.

use half::{bf16, f16};
use std::cmp::Ordering;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    F16,
    Bf16,
    Tf32,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rounding {
    /// Ties go to the even neighbour.
    Nearest,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Rounding::Nearest => value.round_ties_even(),
            Rounding::NearestAway => value.round(),
            Rounding::Zero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        }
    }

    /// The side to which a directed mode moves `value`.
    fn direction(self, value: f64) -> Option<Ordering> {
        match self {
            Rounding::Nearest | Rounding::NearestAway => None,
            Rounding::Zero if value.is_sign_negative() => Some(Ordering::Greater),
            Rounding::Zero | Rounding::Down => Some(Ordering::Less),
            Rounding::Up => Some(Ordering::Greater),
        }
    }
}

/// A real number: the nearest `f64`, and how the number compares with that.
#[derive(Clone, Copy)]
pub(super) struct Real {
    nearest: f64,
    side: Ordering,
}

impl From<f64> for Real {
    fn from(nearest: f64) -> Self {
        Real { nearest, side: Ordering::Equal }
    }
}

impl Real {
    pub fn integer(value: i128) -> Real {
        let nearest = value as f64;
        Real { nearest, side: value.cmp(&(nearest as i128)) }
    }

    pub fn product(a: f64, b: f64) -> Real {
        Real::fused(a, b, -0.0, Rounding::Nearest)
    }

    /// `a * b + c`. The mode decides the sign of an exact zero.
    pub fn fused(a: f64, b: f64, c: f64, rounding: Rounding) -> Real {
        let nearest = if rounding == Rounding::Down { -(-a).mul_add(b, -c) } else { a.mul_add(b, c) };
        Real::beside(nearest, [a, b, c], || sign_of(a, b, c, -nearest))
    }

    pub fn quotient(a: f64, b: f64) -> Real {
        let nearest = a / b;
        if b == 0.0 {
            return nearest.into();
        }
        Real::beside(nearest, [a, b], || sign_of(-nearest, b.abs(), a * b.signum(), 0.0))
    }

    pub fn square_root(a: f64) -> Real {
        let nearest = a.sqrt();
        Real::beside(nearest, [a], || sign_of(-nearest, nearest, a, 0.0))
    }

    fn beside<const N: usize>(nearest: f64, inputs: [f64; N], side: impl FnOnce() -> Ordering) -> Real {
        let side = match nearest {
            _ if nearest.is_nan() || !inputs.iter().all(|input| input.is_finite()) => Ordering::Equal,
            f64::INFINITY => Ordering::Less,
            f64::NEG_INFINITY => Ordering::Greater,
            _ => side(),
        };
        Real { nearest, side }
    }

    /// The `f64` on the other side of the number, or the number itself if it is one.
    fn other_neighbour(self) -> f64 {
        match self.side {
            Ordering::Less => self.nearest.next_down(),
            Ordering::Equal => self.nearest,
            Ordering::Greater => self.nearest.next_up(),
        }
    }

    /// The neighbour with an odd last bit. No narrower format has a value or a tie between it and the number.
    fn odd_neighbour(self) -> f64 {
        if self.nearest.to_bits() & 1 == 1 { self.nearest } else { self.other_neighbour() }
    }
}

/// A finite value as `mantissa * 2^exponent`.
fn split(value: f64) -> (i128, i32) {
    let (field, fraction) = ((value.to_bits() >> 52 & 0x7ff) as i32, i128::from(value.to_bits() & ((1 << 52) - 1)));
    let mantissa = if field == 0 { fraction } else { fraction | 1 << 52 };
    (if value < 0.0 { -mantissa } else { mantissa }, field.max(1) - 1075)
}

/// The exact sign of `a * b + c + d`, for finite values.
fn sign_of(a: f64, b: f64, c: f64, d: f64) -> Ordering {
    let (a, b) = (split(a), split(b));
    let mut terms = [(a.0 * b.0, a.1 + b.1), split(c), split(d)];
    terms.sort_unstable_by_key(|term| term.1);
    // Sum from the smallest term up. What a shift drops is a fraction in [0, 1), which matters only if the sum is 0.
    let (mut sum, mut scale, mut dropped) = (0i128, terms[0].1, false);
    for (mantissa, exponent) in terms {
        let shift = (exponent - scale).min(120);
        dropped |= sum & ((1 << shift) - 1) != 0;
        (sum, scale) = ((sum >> shift) + mantissa, exponent);
    }
    sum.cmp(&0).then(dropped.cmp(&false))
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Format {
    pub fn bits(self) -> u32 {
        match self {
            Format::F16 | Format::Bf16 => 16,
            Format::Tf32 | Format::F32 => 32,
            Format::F64 => 64,
        }
    }

    /// The number of fraction bits and the largest exponent.
    fn shape(self) -> (i32, i32) {
        match self {
            Format::F16 => (10, 15),
            Format::Bf16 => (7, 127),
            Format::Tf32 => (10, 127),
            Format::F32 => (23, 127),
            Format::F64 => (52, 1023),
        }
    }

    pub fn smallest_normal(self) -> f64 {
        power_of_two(1 - self.shape().1)
    }

    pub fn largest(self) -> f64 {
        let (fraction_bits, largest_exponent) = self.shape();
        (2.0 - power_of_two(-fraction_bits)) * power_of_two(largest_exponent)
    }

    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Format::F16 => f16::from_bits(bits as u16).to_f64(),
            Format::Bf16 => bf16::from_bits(bits as u16).to_f64(),
            Format::Tf32 => f32::from_bits(bits as u32 & !0x1fff).into(),
            Format::F32 => f32::from_bits(bits as u32).into(),
            Format::F64 => f64::from_bits(bits),
        }
    }

    /// The bits of a value that this format holds exactly.
    pub fn encode(self, value: f64) -> u64 {
        match self {
            Format::F64 => value.to_bits(),
            // The NaN that GPUs produce.
            _ if value.is_nan() => (1 << (self.bits() - 1)) - 1,
            Format::F16 => f16::from_f64(value).to_bits().into(),
            Format::Bf16 => bf16::from_f64(value).to_bits().into(),
            Format::Tf32 | Format::F32 => (value as f32).to_bits().into(),
        }
    }

    /// The value of this format to which `real` rounds.
    pub fn round(self, real: Real, rounding: Rounding) -> f64 {
        let direction = rounding.direction(real.nearest);
        if self == Format::F64 {
            return if direction == Some(real.side) { real.other_neighbour() } else { real.nearest };
        }
        let value = real.odd_neighbour();
        if !value.is_finite() {
            return value;
        }
        let (fraction_bits, largest_exponent) = self.shape();
        let exponent = (split(value).1 + 52).max(1 - largest_exponent);
        let step = power_of_two(exponent - fraction_bits);
        let rounded = rounding.to_integer(value / step) * step;
        match rounded.abs() <= self.largest() {
            true => rounded,
            false if direction == 0.0.partial_cmp(&value) => self.largest().copysign(value),
            false => f64::INFINITY.copysign(value),
        }
    }
}
