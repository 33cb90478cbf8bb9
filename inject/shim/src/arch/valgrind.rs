//! Valgrind's client requests, which do nothing on a real processor.

const RUNNING_ON_VALGRIND: usize = 0x1001;
const CHANGE_ERROR_DISABLEMENT: usize = 0x1801;
const MAKE_MEM_UNDEFINED: usize = 0x4d43_0001;

#[inline(always)]
fn request(code: usize, [first, second]: [usize; 2]) -> usize {
    super::native::ask_valgrind(&[code, first, second, 0, 0, 0])
}

#[inline(never)]
pub fn is_running() -> bool {
    request(RUNNING_ON_VALGRIND, [0; 2]) != 0
}

#[inline(never)]
pub fn mark_undefined(bytes: &[u8]) {
    request(MAKE_MEM_UNDEFINED, [bytes.as_ptr() as usize, bytes.len()]);
}

/// While it lives, Valgrind reports no error of this thread. The shim reads fields of arguments that the driver
/// ignores, and that the program may leave unset.
pub struct Unreported(());

impl Unreported {
    #[inline(never)]
    pub fn begin() -> Self {
        request(CHANGE_ERROR_DISABLEMENT, [1, 0]);
        Self(())
    }
}

impl Drop for Unreported {
    #[inline(never)]
    fn drop(&mut self) {
        request(CHANGE_ERROR_DISABLEMENT, [usize::MAX, 0]);
    }
}
