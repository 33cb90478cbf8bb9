//! The route through linking. The shim's exports catch an ordinary reference to a driver function; this corrects,
//! in each object as it loads, the references for which that goes wrong:
//!
//! - a library opened with `RTLD_DEEPBIND` binds past the shim, to the driver and to glibc's `dlsym`;
//! - a library that is loaded together with the driver binds to that, since the exports are hidden until then;
//! - a weak reference to a function that nothing else defines must stay null, and a strong one must fail;
//! - a name can mean something else: another interposer, or a library's own variable called `cuInit` or `wait`.
//!
//! The shim exports nothing of the libraries above the driver, so here too it rewrites every reference to them, and
//! the one by which PyTorch's allocator reports its tensors. Under `--check-host` it also rewrites references to
//! the C library's `read`, `free`, `sigaction` and their kin.

use super::{discovery, lookup, undefined};
use crate::elf::{LinkMap, Object, Relocation, scope};
use crate::frameworks::pytorch;
use crate::hooks::driver;
use crate::layers::host_check::{self, libc_calls};
use crate::loader::lifecycle;
use crate::{arch, host, libraries, recorder, settings};
use cuvet_traces::Fact;
use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};

arch::export_gmon_start!(object_loaded);
arch::watched_dlvsym!(watched_dlvsym, lookup::watch_versioned);

/// Called from the start-up code of the object that holds `caller`.
extern "C" fn object_loaded(caller: usize) {
    lookup::prepare_dlerror();
    host::guarded(|| crate::frameworks::nvtx::offer(false));
    host::guarded(|| Object::containing(caller).map(rebind));
}

pub fn rebind_program() {
    lookup::prepare_dlerror();
    Object::program().into_iter().for_each(rebind);
    undefined::hide_all_unless_driver_is_loaded();
}

/// Catches a library that was linked without start-up code, when the program looks up one of its symbols.
///
/// # Safety
/// `handle` came from `dlopen`.
pub unsafe fn object_used(handle: *mut c_void) {
    static LAST: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: by the caller's promise.
    let dynamic = unsafe { (*handle.cast::<LinkMap>()).dynamic };
    // Programs look up many symbols in a row in one library.
    if LAST.swap(dynamic, Ordering::Relaxed) != dynamic {
        host::guarded(|| Object::containing(dynamic).filter(|object| !object.announces_itself()).map(rebind));
    }
}

fn rebind(object: Object) {
    if driver::is_driver(&object) {
        discovery::loaded(&object);
        rebind_silent_clients(&object);
    }
    host_check::object_loaded(&object);
    rebind_references(&object);
}

/// A library that was loaded with the driver may be bound straight to it, and have no start-up code that says so.
fn rebind_silent_clients(driver: &Object) {
    let needs_driver = |it: &Object| driver.soname().is_some_and(|name| it.needs(name));
    let mut clients = Vec::new();
    Object::find(|it| {
        clients.extend((!it.announces_itself() || needs_driver(it)).then_some(*it));
        false
    });
    for client in &clients {
        let mut others = client.relocations(|initial| initial == b'_');
        let is_silent = !client.announces_itself() || others.all(|it| it.symbol.name != c"__gmon_start__");
        let mut calls = client.relocations(|initial| initial == b'c').filter(Relocation::is_reference);
        if is_silent && calls.any(|it| client.slot(it.slot).is_some_and(|bound| driver.has_code_at(bound))) {
            // Only a library that needs the driver is sure to start after it.
            if client.has_constructors() && !needs_driver(client) && client.base() != driver.base() {
                let reason =
                    "the constructors of a library without start-up code may have called the driver past the shim";
                recorder::note(Fact::Gap { reason });
            }
            rebind_references(client);
        }
    }
}

pub fn rebind_references(object: &Object) {
    let Some(shim) = Object::shim().filter(|shim| shim.base() != object.base()) else { return };
    let is_driver = driver::is_driver(object);
    libraries::unresolved::object_loaded(object);
    let mut looked_up = false;
    let initials: &[u8] = if settings::checks_host() { b"abcdefgilmnoprstuvw_" } else { b"cdefglnpsw_" };
    let references = object.relocations(|initial| initials.contains(&initial)).filter(Relocation::is_reference);
    for Relocation { slot, kind, symbol } in references {
        let name = symbol.name;
        if name == c"dlvsym" && symbol.definition.is_none() && !is_driver {
            object.set_slot(slot, watched_dlvsym as *const () as usize);
        }
        let taken_over = [&lookup::DLSYM, &lookup::DLERROR]
            .iter()
            .chain(lifecycle::TAKEN_OVER)
            .copied()
            .find(|next| next.name() == name);
        let of_library = libraries::is_wanted(name.to_bytes().iter().copied());
        let of_pytorch = pytorch::is_wanted(name, object);
        let of_libc = symbol.definition.is_none() && libc_calls::is_wanted(name.to_bytes().iter().copied());
        let relevant = of_library
            || of_pytorch
            || of_libc
            || discovery::is_function_name(name.to_bytes().iter().copied())
            || taken_over.is_some() && (symbol.definition.is_none() || symbol.variable);
        let Some(value) = relevant.then(|| object.slot(slot)).flatten() else { continue };
        looked_up = true;
        let lazy = kind == arch::RELOCATION_PLT && object.contains(value) && Some(value) != symbol.definition;
        let bound = match lazy {
            true if of_library || of_pytorch || of_libc => {
                scope::binding_of(object, name, object.needed_version(symbol.version))
            }
            // SAFETY: a pseudo-handle.
            true => unsafe { scope::look_up_as(object, scope::glibc_dlsym(), libc::RTLD_DEFAULT, name) },
            false => value,
        };
        if lazy && of_library && bound == 0 {
            libraries::unresolved::remember(name);
        }
        let wanted = match taken_over {
            Some(_) if symbol.variable && shim.contains(bound) => scope::without_shim(object, &shim, name),
            Some(_) if symbol.variable => bound,
            Some(next) if bound == next.address() => {
                shim.exports().find(|ours| ours.name == name).and_then(|ours| ours.definition).unwrap_or(bound)
            }
            Some(_) => bound,
            None if of_library => libraries::wrapper_for(bound, name, object),
            None if of_libc => libc_calls::wrapper_for(bound, name),
            None if of_pytorch => pytorch::wrapper_for(bound, name),
            None => {
                let meant = if shim.contains(bound) { scope::without_shim(object, &shim, name) } else { bound };
                if meant == 0 && shim.contains(bound) && !symbol.weak && !lazy {
                    undefined::was_bound(object, name);
                }
                if is_driver { meant } else { discovery::wrapper_for(meant, name, recorder::note) }
            }
        };
        if wanted != bound && (wanted != 0 || symbol.weak && !lazy) {
            object.set_slot(slot, wanted);
        }
    }
    if looked_up {
        scope::clear_error();
    }
}
