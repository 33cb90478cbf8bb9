//! aarch64 and its procedure call standard. `x86_64/` says what each item is for.
//!
//! Jumps to other objects go through `x16`, which a landing pad for calls accepts where branch targets are checked.

mod interrupted;
pub(super) mod thunks;

pub use interrupted::Interrupted;

use super::{Registers, SignalFrame};
use std::arch::{asm, naked_asm};
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

pub const USER_SPACE_END: usize = 1 << 52;

pub const LARGEST_PAGE: usize = 64 << 10;

#[inline]
pub fn page_size() -> usize {
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    if SIZE.load(Ordering::Relaxed) == 0 {
        // SAFETY: has no preconditions, and the kernel always gives this entry.
        SIZE.store(unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize, Ordering::Relaxed);
    }
    SIZE.load(Ordering::Relaxed)
}

pub const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
pub const RETURN_ADDRESS: gimli::Register = gimli::AArch64::X30;
pub const STACK_POINTER: gimli::Register = gimli::AArch64::SP;
pub const BASE_POINTER: gimli::Register = gimli::AArch64::X29;
pub const UNWOUND_REGISTERS: usize = 40;
/// A function that a signal has interrupted may not have saved `x30`. The kernel has, just after `x29`.
pub const LINK_REGISTER_AFTER_BASE: Option<i32> = Some(8);

/// Takes off the signature of pointer authentication.
#[inline(always)]
pub fn code_address(mut saved: usize) -> usize {
    // SAFETY: `xpaclri` only changes `x30`, and does nothing on a processor that lacks it.
    unsafe { asm!("hint 7", inout("x30") saved, options(pure, nomem, nostack, preserves_flags)) };
    saved
}

/// The kernel's return from a signal handler has no unwinding rules, and is known by its two instructions.
pub fn signal_frame_at(return_address: usize, is_readable: impl Fn(usize, usize) -> bool) -> Option<SignalFrame> {
    /// `mov x8, SYS_rt_sigreturn` and `svc 0`.
    const SIGRETURN: [u32; 2] = [0xd280_1168, 0xd400_0001];
    let saved =
        |offset| (size_of::<libc::siginfo_t>() + std::mem::offset_of!(libc::ucontext_t, uc_mcontext) + offset) as i32;
    let is_code = return_address.is_multiple_of(4) && is_readable(return_address, size_of_val(&SIGRETURN));
    // SAFETY: aligned and readable.
    (is_code && unsafe { *(return_address as *const [u32; 2]) } == SIGRETURN).then(|| SignalFrame {
        stack: saved(std::mem::offset_of!(libc::mcontext_t, sp)),
        instruction: saved(std::mem::offset_of!(libc::mcontext_t, pc)),
        base: saved(std::mem::offset_of!(libc::mcontext_t, regs) + 29 * size_of::<u64>()),
    })
}

pub const DLSYM_VERSIONS: [&CStr; 2] = [c"GLIBC_2.17", c"GLIBC_2.34"];

pub const RELOCATION_ABSOLUTE: u32 = 257;
pub const RELOCATION_GOT: u32 = 1025;
pub const RELOCATION_PLT: u32 = 1026;

pub const CYCLE_CLOCK: &str = "arch_sys_counter";

#[inline(always)]
pub fn cycles() -> u64 {
    let count;
    // SAFETY: reads a register. Without the barrier it may be read early, before a lock that orders two threads' calls.
    unsafe { asm!("isb", "mrs {}, cntvct_el0", out(reg) count, options(nostack, preserves_flags)) };
    count
}

#[inline(always)]
pub fn registers(base: &mut usize) -> Registers {
    let (instruction, stack, saved_base);
    // SAFETY: only copies registers, one of them to `base`. Giving up `x30` makes the function save its return address.
    unsafe {
        asm!(
            "adr x0, .", "mov x1, sp", "str x29, [x2]",
            out("x0") instruction, out("x1") stack, inout("x2") std::ptr::from_mut(base) as usize => saved_base,
            out("x30") _, options(preserves_flags),
        );
    }
    Registers { instruction, stack, saved_base }
}

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: only copies a register. Without `nostack`, the function's frame is in place by then.
    unsafe { asm!("mov {}, sp", out(reg) pointer, options(nomem, preserves_flags)) };
    pointer
}

/// Begins a frame that `x29` points to, with its unwinding rules.
macro_rules! enter_frame {
    () => {
        "stp x29, x30, [sp, -16]!\nmov x29, sp\n.cfi_def_cfa x29, 16\n.cfi_offset x29, -16\n.cfi_offset x30, -8"
    };
}
pub(crate) use enter_frame;

macro_rules! leave_frame {
    () => {
        "mov sp, x29\nldp x29, x30, [sp], 16\n.cfi_def_cfa sp, 0\n.cfi_restore x29\n.cfi_restore x30"
    };
}
pub(crate) use leave_frame;

#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(
    argument: *mut c_void,
    function: unsafe extern "C" fn(*mut c_void),
    top: *mut c_void,
) {
    naked_asm!(".cfi_startproc", enter_frame!(), "mov sp, x2", "blr x1", leave_frame!(), "ret", ".cfi_endproc")
}

fn instructions(code: &[u8]) -> impl Iterator<Item = (usize, u32)> {
    code.as_chunks().0.iter().map(|it| (it.as_ptr().addr(), u32::from_le_bytes(*it)))
}

/// Each `svc 0` in `code`. No page is protected here, so their numbers are not worked out.
pub fn system_calls(code: &[u8], _: impl Fn(usize) -> bool) -> impl Iterator<Item = (usize, Option<libc::c_long>)> {
    instructions(code).filter(|&(_, it)| it == 0xd400_0001).map(|(at, _)| (at, None))
}

pub fn variables_tested_for_null(code: &[u8]) -> impl Iterator<Item = usize> {
    /// A compiler may put other instructions between the load and its test.
    const NEARBY: usize = 6;
    // What `adrp` and `add` last left in each register.
    let mut addresses = [None::<usize>; 32];
    instructions(code).enumerate().filter_map(move |(index, (at, it))| {
        let (target, source, offset) = (it & 31, (it >> 5 & 31) as usize, (it >> 10 & 0xfff) as usize);
        if it & 0x9f00_0000 == 0x9000_0000 {
            let pages = ((it >> 5 << 2 | it >> 29 & 3) << 11) as i32 >> 11;
            addresses[target as usize] = Some((at & !0xfff).wrapping_add_signed((pages as isize) << 12));
        } else if it & 0xffc0_0000 == 0x9100_0000 {
            addresses[target as usize] = addresses[source].map(|address| address.wrapping_add(offset));
        }
        // `ldr target, [source, offset]`, and then `cbz`, `cbnz` or `cmp target, 0`
        let variable = addresses[source].filter(|_| it & 0xffc0_0000 == 0xf940_0000)?.wrapping_add(8 * offset);
        let is_test = |(_, it)| it & 0xfe00_001f == 0xb400_0000 | target || it == 0xf100_001f | target << 5;
        instructions(code).skip(index).take(NEARBY).any(is_test).then_some(variable)
    })
}

macro_rules! export_with_caller {
    ($name:ident => $body:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name() {
            std::arch::naked_asm!("mov x1, x30", "b {body}", body = sym $body)
        }
    };
}
pub(crate) use export_with_caller;

#[derive(Clone, Copy)]
pub struct Crc32c(());

/// Takes `$value` into `$state` by `$instruction`.
macro_rules! crc {
    ($instruction:literal, $state:ident, $value:expr) => {{
        // SAFETY: the processor has the instruction.
        unsafe {
            asm!(".arch_extension crc", $instruction, inout(reg) $state, in(reg) $value, options(pure, nomem, nostack))
        };
        $state
    }};
}

impl Crc32c {
    pub fn detect() -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("crc").then_some(Self(()))
    }

    #[inline(always)]
    pub fn step(self, mut state: u64, word: u64) -> u64 {
        crc!("crc32cx {0:w}, {0:w}, {1:x}", state, word)
    }

    #[inline(always)]
    pub fn half_step(self, mut state: u32, half: u32) -> u32 {
        crc!("crc32cw {0:w}, {0:w}, {1:w}", state, half)
    }

    #[inline(always)]
    pub(super) fn byte_step(self, mut state: u32, byte: u8) -> u32 {
        crc!("crc32cb {0:w}, {0:w}, {1:w}", state, u32::from(byte))
    }
}

#[inline(always)]
pub(super) fn ask_valgrind(arguments: &[usize; 6]) -> usize {
    let mut answer = 0;
    // SAFETY: the rotations add up to two whole turns, so only Valgrind changes a register: the answer's.
    unsafe {
        asm!(
            "ror x12, x12, 3", "ror x12, x12, 13", "ror x12, x12, 51", "ror x12, x12, 61", "orr x10, x10, x10",
            in("x4") arguments.as_ptr(), inout("x3") answer, options(nostack),
        );
    }
    answer
}

/// Leaves `$value` in `w17`. UCX overwrites up to five instructions, and can move this one.
macro_rules! patchable_prologue {
    ($value:literal) => {
        concat!(".rept 5\n", "movz w17, ", $value, "\n.endr")
    };
}
pub(crate) use patchable_prologue;

macro_rules! patchable_export {
    ($name:ident => $body:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                $crate::arch::patchable_prologue!("0"),
                "b {body}",
                ".cfi_endproc",
                body = sym $body,
            )
        }
    };
}
pub(crate) use patchable_export;

/// There are eight integer registers. A function that has words on x86-64's stack has at most eight on this one.
macro_rules! with_any_arguments {
    ($define:ident $name:ident $rest:tt) => {
        $define!($name (a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, x: f64, y: f64) $rest);
    };
    ($define:ident $name:ident $rest:tt $words:literal) => {
        const _: () = assert!($words <= 10);
        $define!($name (
            a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, x: f64, y: f64,
            i: u64, j: u64, k: u64, l: u64, m: u64, n: u64, o: u64, p: u64
        ) $rest);
    };
}
pub(crate) use with_any_arguments;

const RETURN: u32 = 0xd65f_03c0;

/// The end of a function: `ldp x29, x30, [sp], BYTES`, maybe `autiasp`, and `ret`. A bare `ret` would return to itself.
pub fn way_back(code: &[u8]) -> Option<usize> {
    const AUTHENTICATE: u32 = 0xd503_23bf;
    let is_end = |window: &&[[u8; 4]]| {
        let [pop, second, third] = [0, 1, 2].map(|index| u32::from_le_bytes(window[index]));
        // The mask takes any size that is positive and keeps the stack aligned.
        pop & 0xffe0_ffff == 0xa8c0_7bfd
            && pop & 0x1f_0000 != 0
            && (second == RETURN || [second, third] == [AUTHENTICATE, RETURN])
    };
    code.as_chunks().0.windows(3).find(is_end).map(|it| it.as_ptr().addr())
}

#[unsafe(naked)]
pub unsafe extern "C" fn look_up_from(
    handle: *mut c_void,
    name: *const c_char,
    version: *const c_char,
    way_back: usize,
    lookup: usize,
) -> usize {
    naked_asm!(
        ".cfi_startproc",
        enter_frame!(),
        // Makes the frame that the way back pops, with a return address that is signed (`paciasp`) if it expects that.
        "ldp w9, w10, [x3]",
        "adr x30, 3f",
        "lsr w10, w10, 16",
        "mov w11, {return_high}",
        "cmp w10, w11",
        "b.eq 2f",
        "hint 25",
        "2: ubfx x9, x9, 15, 7",
        "sub sp, sp, x9, lsl 3",
        "stp x29, x30, [sp]",
        "mov x30, x3",
        "mov x16, x4",
        "br x16",
        "3:",
        leave_frame!(),
        "ret",
        ".cfi_endproc",
        return_high = const RETURN >> 16,
    )
}

macro_rules! variadic_as_array {
    ($($name:ident => $target:path,)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(path: *const c_char) -> c_int {
            std::arch::naked_asm!(
                // The registers go just below the arguments on the stack.
                "stp x29, x30, [sp, -80]!",
                "stp x0, x1, [sp, 16]",
                "stp x2, x3, [sp, 32]",
                "stp x4, x5, [sp, 48]",
                "stp x6, x7, [sp, 64]",
                "add x1, sp, 24",
                "bl {target}",
                "ldp x29, x30, [sp], 80",
                "ret",
                target = sym $target,
            )
        }
    )*};
}
pub(crate) use variadic_as_array;

macro_rules! export_dlsym {
    ($route:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
            std::arch::naked_asm!(
                "stp x29, x30, [sp, -32]!",
                "stp x0, x1, [sp, 16]",
                "mov x2, x30",
                "bl {route}",
                "cbnz x1, 2f",
                "ldp x29, x30, [sp], 32",
                "ret",
                "2: mov x16, x0",
                "ldp x0, x1, [sp, 16]",
                "ldp x29, x30, [sp], 32",
                "br x16",
                route = sym $route,
            )
        }
    };
}
pub(crate) use export_dlsym;

macro_rules! watched_dlvsym {
    ($name:ident, $watch:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                "stp x0, x1, [sp, -32]!",
                "stp x2, x30, [sp, 16]",
                "mov x0, x1",
                "bl {watch}",
                "ldp x2, x30, [sp, 16]",
                "ldp x0, x1, [sp], 32",
                "b {dlvsym}",
                watch = sym $watch,
                dlvsym = sym libc::dlvsym,
            )
        }
    };
}
pub(crate) use watched_dlvsym;

macro_rules! export_gmon_start {
    ($loaded:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn __gmon_start__() {
            std::arch::naked_asm!("mov x0, x30", "b {loaded}", loaded = sym $loaded)
        }
    };
}
pub(crate) use export_gmon_start;
