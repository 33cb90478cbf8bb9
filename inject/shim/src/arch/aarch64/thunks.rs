//! The code of the thunks.

use crate::arch::thunks::STACK_WORDS;
use std::arch::naked_asm;

/// A call as it arrived, and room for what it returns. The code below knows the offsets.
#[repr(C)]
pub struct Frame {
    pub(in crate::arch) integers: [u64; 8],
    /// `x0` and `x1`.
    pub(in crate::arch) returned: [u64; 2],
    /// The first four are also what is returned.
    floats: [u128; 8],
    pub(in crate::arch) stack: *const u64,
    /// `x8`: where a large result goes.
    result_address: u64,
    /// 1 + the place of the register that points to a structure, or 0.
    structure: usize,
}

impl Frame {
    /// Comes first. `place` is that of a large structure among the arguments, if the function takes one by value.
    #[inline(always)]
    pub fn expect_structure(&mut self, place: Option<usize>) {
        self.structure = place.map_or(0, |place| place + 1);
    }

    /// The caller passes the address of a copy.
    pub(in crate::arch) fn register_of_structure(&self) -> Option<usize> {
        self.structure.checked_sub(1)
    }
}

macro_rules! entries {
    ($name:ident, $handle:path, $personality:path) => {
        #[unsafe(naked)]
        unsafe extern "C-unwind" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                // As a 32-bit offset from this place.
                ".cfi_personality 0x1b, {personality}",
                ".set .Lcuvet_thunk, 0",
                ".rept {count}",
                $crate::arch::patchable_prologue!(".Lcuvet_thunk"),
                "b 2f",
                ".set .Lcuvet_thunk, .Lcuvet_thunk + 1",
                ".endr",
                "2:",
                $crate::arch::enter_frame!(),
                "sub sp, sp, {frame}",
                "stp x0, x1, [sp]",
                "stp x2, x3, [sp, 16]",
                "stp x4, x5, [sp, 32]",
                "stp x6, x7, [sp, 48]",
                "stp q0, q1, [sp, 80]",
                "stp q2, q3, [sp, 112]",
                "stp q4, q5, [sp, 144]",
                "stp q6, q7, [sp, 176]",
                "add x9, x29, 16",
                "stp x9, x8, [sp, 208]",
                "str xzr, [sp, 224]",
                "mov w0, w17",
                "mov x1, sp",
                "bl {handle}",
                "ldp x0, x1, [sp, 64]",
                "ldp q0, q1, [sp, 80]",
                "ldp q2, q3, [sp, 112]",
                $crate::arch::leave_frame!(),
                "ret",
                ".cfi_endproc",
                count = const $crate::arch::thunks::COUNT,
                frame = const size_of::<$crate::arch::thunks::Frame>(),
                handle = sym $handle,
                personality = sym $personality,
            )
        }
    };
}
pub(crate) use entries;

#[unsafe(naked)]
pub unsafe extern "C-unwind" fn forward(frame: &mut Frame, function: usize, stack_words: usize) {
    naked_asm!(
        ".cfi_startproc",
        super::enter_frame!(),
        "sub sp, sp, 16 + 8 * {words}",
        "str x0, [x29, -8]",
        "mov x9, x0",
        "mov x16, x1",
        "ldp x10, x8, [x9, 208]",
        // Not `memcpy`, in which a sanitizer would see the caller's frame being overrun.
        "cbz x2, 3f",
        "2: subs x2, x2, 1",
        "ldr x11, [x10, x2, lsl 3]",
        "str x11, [sp, x2, lsl 3]",
        "b.ne 2b",
        "3: ldp x0, x1, [x9]",
        "ldp x2, x3, [x9, 16]",
        "ldp x4, x5, [x9, 32]",
        "ldp x6, x7, [x9, 48]",
        "ldp q0, q1, [x9, 80]",
        "ldp q2, q3, [x9, 112]",
        "ldp q4, q5, [x9, 144]",
        "ldp q6, q7, [x9, 176]",
        "blr x16",
        "ldr x9, [x29, -8]",
        "stp x0, x1, [x9, 64]",
        "stp q0, q1, [x9, 80]",
        "stp q2, q3, [x9, 112]",
        super::leave_frame!(),
        "ret",
        ".cfi_endproc",
        words = const STACK_WORDS,
    )
}
