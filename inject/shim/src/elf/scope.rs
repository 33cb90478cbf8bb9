//! Asks the real loader what a name means, from the shim's place or from another object's.

use super::Object;
use crate::arch;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

/// The definition of a libc function that the shim's own hides.
pub struct Next {
    name: &'static CStr,
    address: AtomicUsize,
}

impl Next {
    pub const fn new(name_with_nul: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name_with_nul.as_bytes()) else { panic!("not a C string") };
        Self { name, address: AtomicUsize::new(0) }
    }

    pub fn name(&self) -> &'static CStr {
        self.name
    }

    /// What [`address`](Self::address) has found so far, for where the loader must not be asked.
    pub fn known_address(&self) -> usize {
        self.address.load(Ordering::Relaxed)
    }

    /// 0 if there is none.
    pub fn address(&self) -> usize {
        cached(&self.address, || after_shim(self.name))
    }
}

fn cached(cache: &AtomicUsize, find: impl FnOnce() -> usize) -> usize {
    if cache.load(Ordering::Relaxed) == 0 {
        cache.store(find(), Ordering::Relaxed);
    }
    cache.load(Ordering::Relaxed)
}

/// glibc's own `dlsym`, where a [`Next`] may be another preloaded library's.
pub fn glibc_dlsym() -> usize {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    cached(&ADDRESS, || {
        // SAFETY: both names are C strings.
        let find = |version: &CStr| unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), version.as_ptr()) };
        arch::DLSYM_VERSIONS.into_iter().map(find).find(|address| !address.is_null()).unwrap_or_default() as usize
    })
}

/// The next definition of `name` in the global scope, or 0.
#[inline(never)]
pub fn after_shim(name: &CStr) -> usize {
    type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;
    // SAFETY: every glibc has `dlsym` under one of the versions tried.
    let found = unsafe { std::mem::transmute::<usize, Dlsym>(glibc_dlsym())(libc::RTLD_NEXT, name.as_ptr()) };
    // A tail call could make this a look-up from the shim's caller.
    std::hint::black_box(found)
}

/// What `dlsym`, at the address given, would answer to `asker`.
///
/// # Safety
/// `handle` is a pseudo-handle, or one that the program itself passed to `dlsym`.
pub unsafe fn look_up_as(asker: &Object, dlsym: usize, handle: *mut c_void, name: &CStr) -> usize {
    // SAFETY: by the caller's promise.
    unsafe { call_as(asker, dlsym, handle, name, std::ptr::null()) }
}

/// What the loader will bind a lazy reference of `asker` to, or 0.
pub fn binding_of(asker: &Object, name: &CStr, version: Option<&CStr>) -> usize {
    let find = |lookup, version| {
        // SAFETY: a pseudo-handle.
        let found = unsafe { call_as(asker, lookup, libc::RTLD_DEFAULT, name, version) };
        // A program at a fixed address answers with its own stub for a function whose address it takes.
        let is_stub = |it: Object| it.contains(found) && it.exports().all(|symbol| symbol.name != name);
        match Object::shim().filter(|_| Object::program().is_some_and(is_stub)) {
            // SAFETY: as above.
            Some(shim) => unsafe { call_as(&shim, lookup, libc::RTLD_NEXT, name, version) },
            None => found,
        }
    };
    let first = find(glibc_dlsym(), std::ptr::null());
    // Unlike the loader, `dlvsym` would pass over a definition that has no version, as an interposer's.
    let has_version = |it: Object| it.exports().any(|it| it.definition == Some(first) && it.version != 0);
    match version.filter(|_| Object::containing(first).is_some_and(has_version)) {
        Some(version) => find(libc::dlvsym as *const () as usize, version.as_ptr()),
        None => first,
    }
}

unsafe fn call_as(asker: &Object, lookup: usize, handle: *mut c_void, name: &CStr, version: *const c_char) -> usize {
    let way_back = asker.way_back().or_else(|| Object::shim()?.way_back());
    // SAFETY: `way_back` is executable.
    way_back.map_or(0, |way_back| unsafe { arch::look_up_from(handle, name.as_ptr(), version, way_back, lookup) })
}

/// What `name` would mean to `asker` if the shim did not export it, or 0, with `dlerror` set to match.
pub fn without_shim(asker: &Object, shim: &Object, name: &CStr) -> usize {
    let global = after_shim(name);
    if global != 0 {
        return global;
    }
    // A library that was opened with `RTLD_LOCAL` also sees itself and its dependencies.
    if let Some(own) = asker.exports().find(|symbol| symbol.name == name).and_then(|symbol| symbol.definition) {
        clear_error();
        return own;
    }
    // SAFETY: a pseudo-handle.
    match unsafe { look_up_as(asker, glibc_dlsym(), libc::RTLD_NEXT, name) } {
        found if shim.contains(found) => after_shim(name),
        found => found,
    }
}

pub fn clear_error() {
    // Unlike `dlerror`, a look-up that succeeds leaves no trace of an earlier failure.
    after_shim(c"dlerror");
}
