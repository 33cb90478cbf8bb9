//! Reads the loader's lists of objects, also of the namespaces that `dlmopen` makes, where the shim is not loaded.

use super::object::LinkMap;
use super::{Object, scope};
use crate::host::readable;
use std::ffi::{CStr, CString, c_char, c_int, c_void};

/// glibc's `r_debug_extended`. Before glibc 2.35 `version` is 1, and there is no `next`.
#[repr(C)]
struct Namespace {
    version: c_int,
    first: *mut LinkMap,
    unused: [usize; 3],
    next: *const Namespace,
}

unsafe extern "C" {
    static _r_debug: Namespace;
}

/// The object with the highest base at or below `address`. It takes no lock, so an entry may be freed as it is read.
pub(super) fn listed_below(address: usize) -> Option<LinkMap> {
    const MOST_OBJECTS: usize = 1 << 14;
    let read = |map: *mut LinkMap| {
        // SAFETY: aligned and readable, and any bytes are a value.
        (map.is_aligned() && readable(map.addr(), size_of::<LinkMap>())).then(|| unsafe { map.read_volatile() })
    };
    // SAFETY: the loader sets it before any code runs.
    let all = std::iter::successors(read(unsafe { _r_debug.first }), |it| read(it.next));
    all.take(MOST_OBJECTS).filter(|it| it.base <= address).max_by_key(|it| it.base)
}

pub fn has_other_namespaces() -> bool {
    // SAFETY: a word that glibc raises with the first `dlmopen`.
    unsafe { (&raw const _r_debug.version).read_volatile() >= 2 }
}

/// The address of `name` in each library of another namespace whose path is `wanted`. Those stay loaded.
pub fn in_other_namespaces(wanted: impl Fn(&[u8]) -> bool, name: &CStr) -> Vec<usize> {
    let main = &raw const _r_debug;
    if !has_other_namespaces() {
        return Vec::new();
    }
    let mut found: Vec<(libc::Lmid_t, CString)> = Vec::new();
    // SAFETY: the lists do not change while `find` holds the loader's lock, and a `link_map` is a handle.
    Object::find(|_| unsafe {
        let mut namespace = (*main).next;
        while !namespace.is_null() {
            let mut library = (*namespace).first;
            while !library.is_null() {
                let (path, mut id) = (CStr::from_ptr((*library).path), 0);
                if wanted(path.to_bytes())
                    && libc::dlinfo(library.cast(), libc::RTLD_DI_LMID, (&raw mut id).cast()) == 0
                {
                    found.push((id, path.into()));
                }
                library = (*library).next;
            }
            namespace = (*namespace).next;
        }
        true
    });
    type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;
    // SAFETY: `RTLD_NOLOAD` runs no code, and the handle goes to glibc's own `dlsym`.
    let look_up = |(id, path): (_, CString)| unsafe {
        let handle = libc::dlmopen(id, path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        (!handle.is_null()).then(|| std::mem::transmute::<usize, Dlsym>(scope::glibc_dlsym())(handle, name.as_ptr()))
    };
    found.into_iter().filter_map(look_up).filter(|&address| address != 0).collect()
}
