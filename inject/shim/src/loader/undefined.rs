//! Functions that the shim exports and the driver lacks. A reference to one must fail as it does without the shim.

use super::wrappers::WRAPPERS;
use crate::elf::Object;
use crate::hooks::{self, driver};
use crate::spool::process;
use rustc_hash::FxHashMap;
use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};

/// One `dlopen` may load a library together with the driver, and binds it before the shim hears of either. So until there
/// is a driver, the loader must not find the shim's functions at all.
pub fn hide_all_unless_driver_is_loaded() {
    if Object::find(driver::is_driver).is_none() {
        hide(&[0; hooks::COUNT]);
    }
}

/// From now on the loader itself refuses the functions whose address in the driver is 0.
pub fn hide(addresses: &[usize]) {
    static IS_BUSY: AtomicBool = AtomicBool::new(false);
    let Some(shim) = Object::shim().filter(|_| !IS_BUSY.swap(true, Ordering::Acquire)) else { return };
    let in_driver = FxHashMap::from_iter(WRAPPERS.iter().zip(addresses).map(|(&it, &real)| (it as usize, real != 0)));
    shim.show_exports(|symbol| in_driver.get(&symbol.definition?).copied());
    IS_BUSY.store(false, Ordering::Release);
}

/// For a reference that was bound to the shim before the driver was known. If it is in the program or a library of its
/// start-up, this ends the process with the loader's words.
pub fn was_bound(object: &Object, name: &CStr) {
    let mut initial = Vec::from_iter(Object::program());
    let mut done = 0;
    while let Some(next) = initial.get(done).copied() {
        for needed in next.dependencies() {
            if initial.iter().all(|known| known.base() != needed.base()) {
                initial.push(needed);
            }
        }
        done += 1;
    }
    if initial.iter().all(|it| it.base() != object.base()) {
        return;
    }
    unsafe extern "C" {
        static program_invocation_name: *const libc::c_char;
    }
    // SAFETY: glibc sets it before any other library starts.
    let program = unsafe { CStr::from_ptr(program_invocation_name) }.to_bytes();
    let file = if object.path().is_empty() { program } else { object.path() };
    let message = [program, b": symbol lookup error: ", file, b": undefined symbol: ", name.to_bytes(), b"\n"].concat();
    process::note_exit(127);
    // SAFETY: a buffer and its length. No handler runs, as none does when the loader gives up.
    unsafe {
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::syscall(libc::SYS_exit_group, 127);
    }
}
