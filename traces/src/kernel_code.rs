//! What a kernel's code says of the memory that it uses.
//!
//! The order of variants and fields is the file format: only append variants.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelCode {
    /// Whether it can wait for other work, by reading memory in a loop until that changes. `None` if that is unknown.
    pub waits: Option<bool>,
    /// Whether all its accesses of global memory go through `pointers`, or to the module's variables.
    pub is_complete: bool,
    /// Whether, besides, none of its stores and atomics has an address from memory added to its pointer.
    pub confines_writes: bool,
    pub pointers: Vec<PointerUse>,
    /// Each refers only to those before it.
    pub terms: Vec<Term>,
    /// Some of what a thread does.
    pub accesses: Vec<ThreadAccess>,
}

/// Eight bytes of the parameters that are added into an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PointerUse {
    pub offset: u32,
    /// Whether any of those accesses is a store that is not atomic.
    pub may_write: bool,
    /// Whether any is a store or an atomic.
    pub may_change: bool,
}

/// `condition` and `address` are places in [`KernelCode::terms`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadAccess {
    /// The access is made if this is 1, and may be otherwise.
    pub condition: u32,
    pub address: u32,
    pub bytes: u32,
    pub effect: Effect,
    /// It uses what the memory held before the launch: no thread can have stored through its pointer yet.
    pub reads_earlier_value: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Read,
    Write,
    /// An atomic or a reduction.
    Update,
}

/// An integer that a thread computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Term {
    /// It comes from memory, or from an instruction that is not followed.
    Unknown,
    Constant(u64),
    Parameter {
        offset: u32,
        bytes: u8,
    },
    /// Axes 0 to 2 are the block's, and 3 to 5 the grid's.
    Size(u8),
    Operation(Operation, u32, u32),
    /// The second if the first is 1, and else the third.
    Choice(u32, u32, u32),
    /// The thread's place along an axis of [`Self::Size`].
    Index(u8),
    /// Its place in its warp.
    Lane,
}

/// Its operands are the low `bits` of two terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Operation {
    pub operator: Operator,
    pub bits: u8,
    pub is_signed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    MultiplyHigh,
    Divide,
    Remainder,
    ShiftLeft,
    ShiftRight,
    And,
    Or,
    Xor,
    Minimum,
    Maximum,
    Less,
    Equal,
}

impl Operation {
    /// `None` stands for an unknown value, which does not always make the result unknown.
    pub fn apply(self, left: Option<u64>, right: Option<u64>) -> Option<u64> {
        use Operator::*;
        let unused = 128 - u32::from(self.bits.clamp(1, 64));
        let extend = |value: u64| match self.is_signed {
            true => (i128::from(value) << unused) >> unused,
            false => (u128::from(value) << unused >> unused) as i128,
        };
        let (left, right) = (left.map(extend), right.map(extend));
        match self.operator {
            Multiply | MultiplyHigh | And if left == Some(0) || right == Some(0) => return Some(0),
            Divide | Remainder | ShiftLeft | ShiftRight if left == Some(0) => return Some(0),
            Or if self.bits == 1 && (left == Some(1) || right == Some(1)) => return Some(1),
            _ => {}
        }
        let (left, right) = (left?, right?);
        let shift = (right as u32).min(64);
        Some(match self.operator {
            Add => left + right,
            Subtract => left - right,
            Multiply => left.wrapping_mul(right),
            MultiplyHigh => left.wrapping_mul(right) >> self.bits.min(64),
            Divide => left.checked_div(right)?,
            Remainder => left.checked_rem(right)?,
            ShiftLeft => left << shift,
            ShiftRight => left >> shift,
            And => left & right,
            Or => left | right,
            Xor => left ^ right,
            Minimum => left.min(right),
            Maximum => left.max(right),
            Less => (left < right).into(),
            Equal => (left == right).into(),
        } as u64)
    }
}
