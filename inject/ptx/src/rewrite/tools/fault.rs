//! What the checks share: they describe an access in a [`frame`] of local memory, and `fault.ptx` reports it from there.
//!
//! As arguments, those values would cost a kernel some 30 registers, although it hardly ever makes the call.

use crate::rewrite::layout::{fill_in, frame, launch};

/// The statements that report the fault in the frame at `%frame`.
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

/// Defines `__cuvet_report`, for checks that can spare the registers. `%first` and `%second` stand in place of bounds.
pub fn function() -> String {
    let head = ".func __cuvet_report(.reg .b64 %slot, .reg .b32 %launch, .reg .b32 %site, .reg .b32 %marks, \
        .reg .b64 %address, .reg .b32 %bytes, .reg .b64 %first, .reg .b64 %second)\n{\n";
    let fill = ".reg .b32 %frame; mov.u32 %frame, __cuvet_frame;\n\
        st.local.u64 [%frame+{F_SLOT}], %slot; st.local.u32 [%frame+{F_NUMBER}], %launch;\n\
        st.local.u32 [%frame+{F_SITE}], %site; st.local.u64 [%frame+{F_ADDRESS}], %address;\n\
        st.local.u32 [%frame+{F_BYTES}], %bytes; st.local.u32 [%frame+{F_MARKS}], %marks;\n\
        st.local.v2.u64 [%frame+{F_OWN}], {%first, %second};\n";
    fill_in(&[head, &declare_frame(launch::FOOTPRINT), fill, REPORT, "ret;\n}\n"].concat())
}
