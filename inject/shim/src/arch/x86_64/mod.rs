//! x86-64 and its System V calling convention.

mod interrupted;
mod system_calls;
pub(super) mod thunks;

pub use interrupted::Interrupted;
pub use system_calls::system_calls;

use super::{PAGE, Registers, SignalFrame};
use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};

/// With five levels of page tables.
pub const USER_SPACE_END: usize = 1 << 56;

pub const LARGEST_PAGE: usize = PAGE;

#[inline(always)]
pub fn page_size() -> usize {
    PAGE
}

pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;
/// DWARF's numbers for the registers that unwinding follows.
pub const RETURN_ADDRESS: gimli::Register = gimli::X86_64::RA;
pub const STACK_POINTER: gimli::Register = gimli::X86_64::RSP;
pub const BASE_POINTER: gimli::Register = gimli::X86_64::RBP;
/// How many registers a frame can have rules for.
pub const UNWOUND_REGISTERS: usize = 20;
/// A call leaves its return address on the stack, and in no register.
pub const LINK_REGISTER_AFTER_BASE: Option<i32> = None;

/// The address that a saved return address stands for.
#[inline(always)]
pub fn code_address(saved: usize) -> usize {
    saved
}

/// glibc's return from a signal handler has unwinding rules of its own.
pub fn signal_frame_at(_return_address: usize, _is_readable: impl Fn(usize, usize) -> bool) -> Option<SignalFrame> {
    None
}

/// The versions under which glibc exports `dlsym`.
pub const DLSYM_VERSIONS: [&CStr; 2] = [c"GLIBC_2.2.5", c"GLIBC_2.34"];

pub const RELOCATION_ABSOLUTE: u32 = 1;
pub const RELOCATION_GOT: u32 = 6;
pub const RELOCATION_PLT: u32 = 7;

/// The kernel's name for the clock that [`cycles`] reads. It picks that clock only if all cores agree on it.
pub const CYCLE_CLOCK: &str = "tsc";

#[inline(always)]
pub fn cycles() -> u64 {
    // SAFETY: reads a register.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// The registers that unwinding starts from, in the function that this is inlined into. `base` is a local of that
/// function, in which `rbp` is saved as if a callee had.
#[inline(always)]
pub fn registers(base: &mut usize) -> Registers {
    let (instruction, stack, saved_base);
    // SAFETY: only copies registers, one of them to `base`. They are named, so that none of them is `rbp`.
    unsafe {
        std::arch::asm!(
            "lea rax, [rip]", "mov rcx, rsp", "mov [rdx], rbp",
            out("rax") instruction, out("rcx") stack, inout("rdx") std::ptr::from_mut(base) as usize => saved_base,
            options(preserves_flags),
        );
    }
    Registers { instruction: usize::wrapping_sub(instruction, 1), stack, saved_base }
}

/// That of the function that this is inlined into.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: only copies a register. Without `nostack`, the function's frame is in place by then.
    unsafe { std::arch::asm!("mov {}, rsp", out(reg) pointer, options(nomem, preserves_flags)) };
    pointer
}

/// Calls `function(argument)` with the stack pointer at `top`, which is aligned to 16 bytes.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(
    argument: *mut c_void,
    function: unsafe extern "C" fn(*mut c_void),
    top: *mut c_void,
) {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

/// The addresses of the 8-byte variables that `code` seems to compare with zero. It does not tell instructions apart.
pub fn variables_tested_for_null(code: &[u8]) -> impl Iterator<Item = usize> {
    /// A compiler may put other instructions between the load and its test.
    const NEARBY_BYTES: usize = 24;
    (0..code.len()).filter_map(|start| {
        let (offset, rest) = match code[start..] {
            // `cmp qword ptr [rip + offset], 0`
            [0x48, 0x83, 0x3d, a, b, c, d, 0, ref rest @ ..] => ([a, b, c, d], rest),
            // `mov register, [rip + offset]`, and `test register, register` or `cmp register, 0`
            [prefix @ (0x48 | 0x4c), 0x8b, form, a, b, c, d, ref rest @ ..] if form & 0xc7 == 5 => {
                let (high, low) = (prefix >> 2 & 1, form >> 3);
                let tests: [&[u8]; 2] =
                    [&[prefix | high, 0x85, 0xc0 | low << 3 | low], &[0x48 | high, 0x83, 0xf8 | low, 0]];
                let is_test = |at| tests.iter().any(|test| rest[at..].starts_with(test));
                (0..rest.len().min(NEARBY_BYTES)).any(is_test).then_some(([a, b, c, d], rest))?
            }
            _ => return None,
        };
        Some((rest.as_ptr() as usize).wrapping_add_signed(i32::from_le_bytes(offset) as isize))
    })
}

/// Exports `$name(argument)` as `$body(argument, return_address)`.
macro_rules! export_with_caller {
    ($name:ident => $body:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name() {
            std::arch::naked_asm!("mov rsi, [rsp]", "jmp {body}", body = sym $body)
        }
    };
}
pub(crate) use export_with_caller;

/// Proof that the processor has an instruction for CRC-32C.
#[derive(Clone, Copy)]
pub struct Crc32c(());

impl Crc32c {
    pub fn detect() -> Option<Self> {
        is_x86_feature_detected!("sse4.2").then_some(Self(()))
    }

    /// Takes a word into `state`, whose low half is the complement of the checksum.
    #[inline(always)]
    pub fn step(self, mut state: u64, word: u64) -> u64 {
        // SAFETY: the processor has the instruction. The intrinsic would not be inlined into code that may lack it.
        unsafe { std::arch::asm!("crc32 {}, {}", inout(reg) state, in(reg) word, options(pure, nomem, nostack)) };
        state
    }

    /// As [`step`](Self::step), for half a word.
    #[inline(always)]
    pub fn half_step(self, mut state: u32, half: u32) -> u32 {
        // SAFETY: the processor has the instruction.
        unsafe { std::arch::asm!("crc32 {:e}, {:e}", inout(reg) state, in(reg) half, options(pure, nomem, nostack)) };
        state
    }

    #[inline(always)]
    pub(super) fn byte_step(self, mut state: u32, byte: u8) -> u32 {
        // SAFETY: the processor has the instruction.
        unsafe {
            std::arch::asm!("crc32 {:e}, {}", inout(reg) state, in(reg_byte) byte, options(pure, nomem, nostack))
        };
        state
    }
}

/// Valgrind's client request: a run of instructions that does nothing on a real processor.
#[inline(always)]
pub(super) fn ask_valgrind(arguments: &[usize; 6]) -> usize {
    let mut answer = 0;
    // SAFETY: the rotations add up to two whole turns, so only Valgrind changes a register: the answer's.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") arguments.as_ptr(), inout("rdx") answer, options(nostack),
        );
    }
    answer
}

/// The first 15 bytes of every function that the shim hands out, which leave `$value` in `eax`.
///
/// UCX hooks a function by overwriting 5 of its bytes with a jump, or 12 from over 2 GiB away. It moves what was there
/// elsewhere, but knows only a few instructions. This is the one among them that leaves the stack alone.
macro_rules! patchable_prologue {
    ($value:literal) => {
        concat!(".rept 3\n", ".byte 0xb8\n", ".long ", $value, "\n.endr")
    };
}
pub(crate) use patchable_prologue;

/// Exports `$name`, which goes on to `$body` after a [`patchable_prologue`].
macro_rules! patchable_export {
    ($name:ident => $body:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                $crate::arch::patchable_prologue!("0"),
                "jmp {body}",
                ".cfi_endproc",
                body = sym $body,
            )
        }
    };
}
pub(crate) use patchable_export;

/// Gives the macro `$define` a signature that passes any arguments through untouched: all six integer registers, two
/// floating-point registers (no driver function has three), and `$words` words on the stack.
macro_rules! with_any_arguments {
    ($define:ident $name:ident $rest:tt $($words:literal)?) => {
        $define!($name (
            a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, x: f64, y: f64 $(, stack: $crate::arch::Words<$words>)?
        ) $rest);
    };
}
pub(crate) use with_any_arguments;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Words<const COUNT: usize>([u64; COUNT]);

/// A place in `code` by which [`look_up_from`] can return: a `ret`, which is whole even inside another instruction.
pub fn way_back(code: &[u8]) -> Option<usize> {
    code.iter().find(|&&byte| byte == 0xc3).map(|it| std::ptr::from_ref(it).addr())
}

/// Calls `lookup(handle, name, version)` as if from the object that holds `way_back`.
#[unsafe(naked)]
pub unsafe extern "C" fn look_up_from(
    handle: *mut c_void,
    name: *const c_char,
    version: *const c_char,
    way_back: usize,
    lookup: usize,
) -> usize {
    naked_asm!(
        // A shadow stack would take the borrowed return for an attack. `rdsspq` does nothing where there is none.
        "xor eax, eax",
        "rdsspq rax",
        "test rax, rax",
        "jnz 3f",
        "lea rax, [rip + 2f]",
        "push rax",
        "push rcx",
        "3: jmp r8",
        "2: ret",
    )
}

/// Defines `$name(path, arguments...)` as `$target(path, array_of_arguments)`; Rust cannot define variadic functions.
macro_rules! variadic_as_array {
    ($($name:ident => $target:path,)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(path: *const c_char) -> c_int {
            std::arch::naked_asm!(
                // With the return address out of the way, the registers line up with the arguments on the stack.
                "pop rax",
                "push r9",
                "push r8",
                "push rcx",
                "push rdx",
                "push rsi",
                "mov rsi, rsp",
                "push rax",
                "call {target}",
                "pop rcx",
                "add rsp, 40",
                "push rcx",
                "ret",
                target = sym $target,
            )
        }
    )*};
}
pub(crate) use variadic_as_array;

/// glibc takes the scope of a look-up from the return address, so one that is not ours to answer must reach it by a
/// jump. A call would make `RTLD_NEXT` mean "after the shim" for every library in the process.
macro_rules! export_dlsym {
    ($route:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
            std::arch::naked_asm!(
                "mov rdx, [rsp]",
                "push rdi",
                "push rsi",
                "push rdx", // aligns the stack
                "call {route}",
                "pop rsi",
                "pop rsi",
                "pop rdi",
                "test dl, dl",
                "jnz 2f",
                "ret",
                "2: jmp rax",
                route = sym $route,
            )
        }
    };
}
pub(crate) use export_dlsym;

/// Defines `$name`, which shows `$watch` the symbol's name and then jumps to `dlvsym`, for the same reason.
macro_rules! watched_dlvsym {
    ($name:ident, $watch:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                "push rdi",
                "push rsi",
                "push rdx",
                "mov rdi, rsi",
                "call {watch}",
                "pop rdx",
                "pop rsi",
                "pop rdi",
                "jmp qword ptr [rip + {dlvsym}@GOTPCREL]",
                watch = sym $watch,
                dlvsym = sym libc::dlvsym,
            )
        }
    };
}
pub(crate) use watched_dlvsym;

/// The start-up code that C compilers link into every object calls this profiling hook, if anything defines it,
/// after the object is relocated and before its constructors run.
macro_rules! export_gmon_start {
    ($loaded:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn __gmon_start__() {
            std::arch::naked_asm!("mov rdi, [rsp]", "jmp {loaded}", loaded = sym $loaded)
        }
    };
}
pub(crate) use export_gmon_start;
