//! The state of the code that a signal has interrupted.

use crate::arch::Registers;
use libc::{REG_EFL, REG_ERR, REG_RBP, REG_RIP, REG_RSP, ucontext_t};

const TRAP_FLAG: i64 = 0x100;
/// In a page fault's error code.
const WRITE: i64 = 2;

/// Only for as long as the handler runs. The kernel's structure is shorter than glibc's, so there is no reference to it.
#[derive(Clone, Copy)]
pub struct Interrupted(*mut ucontext_t);

impl Interrupted {
    pub const CAN_STEP: bool = true;

    /// # Safety
    /// `context` is a running handler's third argument.
    pub unsafe fn new(context: *mut ucontext_t) -> Option<Self> {
        Some(Self(context))
    }

    fn register(self, number: i32) -> *mut i64 {
        // SAFETY: the kernel has saved all of them.
        unsafe { &raw mut (*self.0).uc_mcontext.gregs[number as usize] }
    }

    fn value(self, number: i32) -> i64 {
        // SAFETY: as above.
        unsafe { *self.register(number) }
    }

    pub fn registers(self) -> Registers {
        let [instruction, stack] = [REG_RIP, REG_RSP].map(|number| self.value(number) as usize);
        Registers { instruction, stack, saved_base: self.register(REG_RBP) as usize }
    }

    /// Of a page fault.
    pub fn writes(self) -> bool {
        self.value(REG_ERR) & WRITE != 0
    }

    /// Whether the instruction, which has faulted on its data, has a `lock` prefix or is an `xchg`.
    pub fn is_atomic(self) -> bool {
        // SAFETY: the processor has fetched the instruction, and this stops at its opcode.
        let mut bytes = (0..).map(|index| unsafe { *(self.value(REG_RIP) as *const u8).add(index) });
        matches!(bytes.find(|byte| !matches!(byte, 0x66 | 0x40..=0x4f)), Some(0xf0 | 0x86 | 0x87))
    }

    /// With this, `SIGTRAP` follows the next instruction.
    pub fn set_single_step(self, is_on: bool) {
        let flags = self.value(REG_EFL) & !TRAP_FLAG | if is_on { TRAP_FLAG } else { 0 };
        // SAFETY: the kernel restores the register from there.
        unsafe { *self.register(REG_EFL) = flags };
    }

    /// The signals that are blocked once the handler returns, with signal 1 in the lowest bit.
    pub fn mask(self) -> u64 {
        // SAFETY: the kernel's set is the first word of glibc's.
        unsafe { *(&raw const (*self.0).uc_sigmask).cast() }
    }

    pub fn set_mask(self, mask: u64) {
        // SAFETY: as above.
        unsafe { *(&raw mut (*self.0).uc_sigmask).cast() = mask };
    }
}
