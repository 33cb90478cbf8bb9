//! What the checks share: they describe an access in a [`frame`] of local memory, and `fault.ptx` reports it from there.
//!
//! As arguments, those values would cost a kernel some 30 registers, although it hardly ever makes the call.

use crate::rewrite::layout::{frame, launch};

pub const REPORT: &str = include_str!("fault.ptx");

/// With room for this much of the [`launch`]'s parameter.
pub fn declare_frame(parameter_bytes: usize) -> String {
    format!(".local .align 16 .b8 __cuvet_frame[{}];\n", frame::PARAMETER + parameter_bytes)
}

pub fn field(offset: usize) -> String {
    format!("[__cuvet_frame+{offset}]")
}

/// Writes what a report needs of the launch's parameter.
pub fn start_frame() -> String {
    let [slot, number] = [launch::SLOT, launch::NUMBER].map(|offset| field(frame::PARAMETER + offset));
    format!("st.local.u64 {slot}, %__cuvet_slot; st.local.u32 {number}, %__cuvet_launch;\n")
}
