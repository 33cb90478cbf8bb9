//! The route through `dlsym`.

use super::{discovery, rebind};
use crate::elf::Object;
use crate::elf::scope::{self, Next};
use crate::hooks::driver;
use crate::layers::host_check::libc_calls;
use crate::{arch, host, libraries, recorder};
use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};

pub static DLSYM: Next = Next::new("dlsym\0");
pub static DLERROR: Next = Next::new("dlerror\0");

arch::export_dlsym!(route_lookup);

/// Returned in two registers to the `dlsym` in `arch`.
#[repr(C)]
struct Route {
    /// The answer, or the `dlsym` to jump to.
    address: usize,
    jump: usize,
}

/// Sanitizers and allocators look up libc's functions before they can serve a call to one. So the way to the jump
/// for such a look-up calls none: not even `strlen`.
unsafe extern "C" fn route_lookup(handle: *mut c_void, name: *const c_char, caller: usize) -> Route {
    let real = DLSYM.address();
    prepare_dlerror();
    if handle != libc::RTLD_DEFAULT && handle != libc::RTLD_NEXT {
        // SAFETY: the program's promise to `dlsym`.
        unsafe { rebind::object_used(handle) };
    }
    // SAFETY: the program's own arguments.
    if unsafe {
        is_named(name, c"dlsym") && host::guarded(|| finds_another(real, handle, caller)).flatten() == Some(true)
    } {
        recorder::bypass::dlsym_handed_out();
    }
    // SAFETY: a C string; each byte is read only if the one before is not its end.
    let bytes = (0..).map(|index| unsafe { *name.add(index) } as u8);
    // As `ctypes` asks. An interposer asks with `RTLD_NEXT`, and must get the real function.
    let is_of_libc = || handle != libc::RTLD_NEXT && libc_calls::is_wanted(bytes.clone());
    let is_ours = !name.is_null()
        && (discovery::is_function_name(bytes.clone()) || libraries::is_wanted(bytes.clone()) || is_of_libc());
    // SAFETY: the program's own arguments.
    let answer = is_ours.then(|| host::guarded(|| unsafe { answer(real, handle, CStr::from_ptr(name), caller) }));
    match answer.flatten().flatten() {
        Some(address) => Route { address, jump: 0 },
        None => Route { address: real, jump: 1 },
    }
}

/// # Safety
/// `name` is null or a C string.
unsafe fn is_named(name: *const c_char, wanted: &CStr) -> bool {
    // SAFETY: each byte is read only if the one before is not its end.
    !name.is_null()
        && wanted.to_bytes_with_nul().iter().zip(0..).all(|(&byte, at)| unsafe { *name.add(at) } as u8 == byte)
}

/// Whether a look-up of `dlsym` itself gets past the shim's. That of a JIT compiler in the global scope does not.
unsafe fn finds_another(real: usize, handle: *mut c_void, caller: usize) -> Option<bool> {
    let asker = Object::containing(caller).or_else(Object::program)?;
    // SAFETY: the program's own handle.
    let found = unsafe { scope::look_up_as(&asker, real, handle, c"dlsym") };
    Some(found != 0 && !Object::shim()?.contains(found))
}

/// `dlvsym` passes over the shim's `dlsym`, which has no version.
pub unsafe extern "C" fn watch_versioned(name: *const c_char) {
    // SAFETY: the program's promise to `dlvsym`.
    if unsafe { is_named(name, c"dlsym") } {
        recorder::bypass::dlsym_handed_out();
    }
}

unsafe fn answer(real: usize, handle: *mut c_void, name: &CStr, caller: usize) -> Option<usize> {
    let (asker, shim) = (Object::containing(caller).or_else(Object::program)?, Object::shim()?);
    // SAFETY: the program's own handle.
    let found = match unsafe { scope::look_up_as(&asker, real, handle, name) } {
        found if !shim.contains(found) => found,
        _ if handle == libc::RTLD_DEFAULT => scope::without_shim(&asker, &shim, name),
        _ => scope::after_shim(name),
    };
    if libc_calls::is_wanted(name.to_bytes().iter().copied()) {
        return Some(libc_calls::wrapper_for(found, name));
    }
    if libraries::is_wanted(name.to_bytes().iter().copied()) {
        return Some(libraries::wrapper_for(found, name, &asker));
    }
    Some(match driver::is_driver(&asker) {
        // What comes first in the global scope may be an interposer, which is no part of the driver.
        true if handle == libc::RTLD_DEFAULT => found,
        true => discovery::forwarding_target(&asker, found, name),
        false => discovery::wrapper_for(found, name, recorder::note),
    })
}

/// Answers `dladdr`. Programs find the toolkit by asking where a function lies, so a wrapper lies where its function does.
///
/// # Safety
/// `ask` fills `info` unless it gives 0.
pub unsafe fn describe_address(
    address: *const c_void,
    info: *mut libc::Dl_info,
    ask: impl FnOnce(*const c_void) -> c_int,
) -> c_int {
    let real = libraries::behind_thunk(address as usize).or_else(|| discovery::behind_wrapper(address as usize));
    let real = real.or_else(|| libc_calls::behind_wrapper(address as usize));
    let found = ask(real.map_or(address, |real| real as *const c_void));
    // SAFETY: by the caller's promise.
    unsafe {
        // The symbol's address stays equal to the program's own pointer to it.
        if found != 0 && real == Some((*info).dli_saddr as usize) {
            (*info).dli_saddr = address.cast_mut();
        }
    }
    found
}

/// Looking the real `dlerror` up in the middle of a call to ours would clear the error that it is to report.
pub fn prepare_dlerror() {
    DLERROR.address();
}

/// A look-up that fails behind the shim's exports has the shim's path in its message, in place of the program's.
#[unsafe(no_mangle)]
unsafe extern "C" fn dlerror() -> *const c_char {
    unsafe extern "C" {
        static program_invocation_name: *const c_char;
    }
    thread_local! {
        /// Has no destructor, as one would be gone before the thread's last calls.
        static MESSAGE: Cell<*mut c_char> = const { Cell::new(std::ptr::null_mut()) };
    }
    // SAFETY: glibc has `dlerror`, with this signature.
    let message = unsafe { std::mem::transmute::<usize, unsafe extern "C" fn() -> *const c_char>(DLERROR.address())() };
    if message.is_null() {
        return message;
    }
    let corrected = host::guarded(|| {
        // SAFETY: glibc keeps both as C strings.
        let (text, program) = unsafe { (CStr::from_ptr(message), CStr::from_ptr(program_invocation_name)) };
        let rest = text.to_bytes().strip_prefix(Object::shim()?.path())?;
        let corrected = CString::new([program.to_bytes(), rest].concat()).ok()?.into_raw();
        let previous = MESSAGE.replace(corrected);
        if !previous.is_null() {
            // SAFETY: it came from `into_raw`, and a message is valid only until the next `dlerror`.
            drop(unsafe { CString::from_raw(previous) });
        }
        Some(corrected.cast_const())
    });
    corrected.flatten().unwrap_or(message)
}
