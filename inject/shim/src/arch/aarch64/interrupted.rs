//! A program cannot step itself over one instruction here. So the shim protects no page, and handles no signal.

use crate::arch::Registers;

#[derive(Clone, Copy)]
pub enum Interrupted {}

impl Interrupted {
    pub const CAN_STEP: bool = false;

    pub unsafe fn new(_context: *mut libc::ucontext_t) -> Option<Self> {
        None
    }

    pub fn registers(self) -> Registers {
        match self {}
    }

    pub fn writes(self) -> bool {
        match self {}
    }

    pub fn is_atomic(self) -> bool {
        match self {}
    }

    pub fn set_single_step(self, _is_on: bool) {
        match self {}
    }

    pub fn mask(self) -> u64 {
        match self {}
    }

    pub fn set_mask(self, _mask: u64) {
        match self {}
    }
}
