//! The code of the thunks.

use crate::arch::thunks::STACK_WORDS;
use std::arch::naked_asm;

/// A call as it arrived, and room for what it returns. The code below knows the offsets.
#[repr(C)]
pub struct Frame {
    pub(in crate::arch) integers: [u64; 6],
    /// `rax` and `rdx`.
    pub(in crate::arch) returned: [u64; 2],
    /// The first two are also what is returned.
    floats: [u128; 8],
    pub(in crate::arch) stack: *const u64,
}

impl Frame {
    /// Comes first. `place` is that of a large structure among the arguments, if the function takes one by value.
    #[inline(always)]
    pub fn expect_structure(&mut self, _place: Option<usize>) {}

    /// That takes no register here.
    pub(in crate::arch) fn register_of_structure(&self) -> Option<usize> {
        None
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
                // `jmp 2f`, spelt out so that each thunk has the same length.
                ".byte 0xe9",
                ".long 2f - . - 4",
                ".fill 4, 1, 0xcc",
                ".set .Lcuvet_thunk, .Lcuvet_thunk + 1",
                ".endr",
                "2: push rbp",
                ".cfi_def_cfa_offset 16",
                ".cfi_offset rbp, -16",
                "mov rbp, rsp",
                ".cfi_def_cfa_register rbp",
                "sub rsp, {frame}",
                "and rsp, -16",
                "mov [rsp], rdi",
                "mov [rsp + 8], rsi",
                "mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx",
                "mov [rsp + 32], r8",
                "mov [rsp + 40], r9",
                ".irp n, 0,1,2,3,4,5,6,7",
                r"movaps [rsp + 64 + 16 * \n], xmm\n",
                ".endr",
                "mov edi, eax",
                "lea rax, [rbp + 16]",
                "mov [rsp + 192], rax",
                "mov rsi, rsp",
                "call {handle}",
                "mov rax, [rsp + 48]",
                "mov rdx, [rsp + 56]",
                "movaps xmm0, [rsp + 64]",
                "movaps xmm1, [rsp + 80]",
                "leave",
                ".cfi_def_cfa rsp, 8",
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
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "sub rsp, 16 + 8 * {words}",
        "mov [rbp - 8], rdi",
        "mov rax, rdi",
        "mov r11, rsi",
        // Not `memcpy`, in which a sanitizer would see the caller's frame being overrun.
        "mov rsi, [rax + 192]",
        "mov rdi, rsp",
        "mov rcx, rdx",
        "rep movsq",
        "mov rdi, [rax]",
        "mov rsi, [rax + 8]",
        "mov rdx, [rax + 16]",
        "mov rcx, [rax + 24]",
        "mov r8, [rax + 32]",
        "mov r9, [rax + 40]",
        ".irp n, 0,1,2,3,4,5,6,7",
        r"movaps xmm\n, [rax + 64 + 16 * \n]",
        ".endr",
        "call r11",
        "mov rcx, [rbp - 8]",
        "mov [rcx + 48], rax",
        "mov [rcx + 56], rdx",
        "movaps [rcx + 64], xmm0",
        "movaps [rcx + 80], xmm1",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        words = const STACK_WORDS,
    )
}
