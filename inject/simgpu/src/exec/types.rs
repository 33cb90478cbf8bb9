//! PTX's value types, and literals of them.

use super::rounding::{Format, Rounding};
use cuvet_ptx::syntax::OperandKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    /// Two of them, if the type is twice as wide as the format.
    Float(Format),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Type {
    pub kind: Kind,
    pub bits: u32,
}

impl Type {
    pub const PREDICATE: Type = Type { kind: Kind::Predicate, bits: 1 };
    pub const B32: Type = Type { kind: Kind::Bits, bits: 32 };
    pub const U32: Type = Type { kind: Kind::Unsigned, bits: 32 };
    pub const S32: Type = Type { kind: Kind::Signed, bits: 32 };
    pub const F32: Type = Type { kind: Kind::Float(Format::F32), bits: 32 };

    pub fn named(name: &str) -> Option<Type> {
        let kind = match name {
            "pred" => return Some(Type::PREDICATE),
            "tf32" => return Some(Type { kind: Kind::Float(Format::Tf32), bits: 32 }),
            "b8" | "b16" | "b32" | "b64" => Kind::Bits,
            "u8" | "u16" | "u32" | "u64" => Kind::Unsigned,
            "s8" | "s16" | "s32" | "s64" => Kind::Signed,
            "f16" | "f16x2" => Kind::Float(Format::F16),
            "bf16" | "bf16x2" => Kind::Float(Format::Bf16),
            "f32" => Kind::Float(Format::F32),
            "f64" => Kind::Float(Format::F64),
            _ => return None,
        };
        Some(Type { kind, bits: cuvet_ptx::type_size(name)? * 8 })
    }

    pub fn bytes(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    pub fn format(self) -> Option<Format> {
        if let Kind::Float(format) = self.kind { Some(format) } else { None }
    }

    pub fn is_pair(self) -> bool {
        self.format().is_some_and(|format| format.bits() < self.bits)
    }

    pub fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }

    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    /// The number in the low bits of a register.
    pub fn integer(self, register: u64) -> i128 {
        let unused = 64 - self.bits;
        match self.kind {
            Kind::Signed => ((register << unused) as i64 >> unused).into(),
            _ => (register & self.mask()).into(),
        }
    }

    /// Fills the upper bits with the sign or with zero, for a register that is wider than the type.
    pub fn extend(self, register: u64) -> u64 {
        self.integer(register) as u64
    }

    pub fn saturate(self, value: i128) -> u64 {
        let least = if self.is_signed() { -(1 << (self.bits - 1)) } else { 0 };
        value.clamp(least, least + i128::from(self.mask())) as u64
    }

    /// The bits of a literal as this type; `None` if it is no literal or does not suit.
    pub fn literal(self, operand: &OperandKind) -> Option<u64> {
        let value = match (operand, self.kind) {
            (OperandKind::Integer(value), Kind::Predicate) => return Some((*value != 0).into()),
            (OperandKind::Integer(value), Kind::Bits | Kind::Unsigned | Kind::Signed) => return Some(*value as u64),
            (OperandKind::Float32(bits), Kind::Bits | Kind::Float(Format::F32)) if self.bits == 32 => {
                return Some((*bits).into());
            }
            (OperandKind::Float64(bits), Kind::Bits) if self.bits == 64 => return Some(*bits),
            (OperandKind::Float32(bits), _) => f32::from_bits(*bits).into(),
            (OperandKind::Float64(bits), _) => f64::from_bits(*bits),
            _ => return None,
        };
        let format = self.format().filter(|_| !self.is_pair())?;
        Some(format.encode(format.round(value.into(), Rounding::Nearest)))
    }
}
