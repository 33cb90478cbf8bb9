//! Finds the real driver: which library it is, and where its functions are.

use super::wrappers::WRAPPERS;
use super::{rebind, undefined};
use crate::elf::{Object, scope};
use crate::hooks::driver::{ADDRESSES, DESCRIPTION, describe, files, is_driver};
use crate::hooks::{self, Function};
use crate::recorder::{self, bypass};
use crate::spool::process;
use crate::{host, layers};
use cuvet_traces::Fact;
use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// What wrappers call: the driver's function, or an interceptor.
static TARGETS: [AtomicUsize; hooks::COUNT] = [const { AtomicUsize::new(0) }; hooks::COUNT];

/// Whether the program holds a wrapper. Until then, another driver can take the place of the one that loaded first.
static IS_SETTLED: AtomicBool = AtomicBool::new(false);

/// Whether a name is `cu` and a capital. That leaves out `cudnn…`, `curl_…` and the debugger's `cudbg…`.
#[inline(always)]
pub fn is_function_name(mut name: impl Iterator<Item = u8>) -> bool {
    name.next() == Some(b'c')
        && name.next() == Some(b'u')
        && name.next().is_some_and(|third| third.is_ascii_uppercase())
}

fn defines(object: &Object, name: &CStr) -> bool {
    object.exports().any(|symbol| symbol.name == name)
}

/// Takes a driver's file that has been loaded. A program may close the driver and open it again at another address.
pub fn loaded(file: &Object) {
    match files::front() {
        None => adopt(file),
        Some(front) if front.base() == file.base() => {
            read_files();
            join_dependencies(file);
        }
        Some(_) if files::contains(file) => {}
        // The `dlopen` is the driver's own.
        Some(_) if recorder::is_in_call() => join(file),
        Some(_) => bypass::watch_second(file),
    }
}

/// What to give one of a driver's files that looked `name` up in a library. It may be forwarding to that.
pub fn forwarding_target(asker: &Object, found: usize, name: &CStr) -> usize {
    let is_other = |it: &Object| it.base() != asker.base() && !(files::contains(it) && files::contains(asker));
    let Some(other) = Object::containing(found).filter(is_other) else { return found };
    // The file behind was loaded first. If the program uses that directly, the front is one more of its clients.
    if files::contains(&other) {
        if IS_SETTLED.load(Ordering::Acquire) {
            bypass::stop_watching(asker);
            return wrapper_for(found, name, recorder::note);
        }
        adopt(asker);
    }
    if files::contains(asker) {
        join(&other);
    }
    found
}

/// Makes `front` the library that wrappers call.
fn adopt(front: &Object) {
    files::front().iter().for_each(bypass::watch_second);
    bypass::stop_watching(front);
    files::start_with(front);
    IS_SETTLED.store(false, Ordering::Release);
    read_files();
    join_dependencies(front);
}

fn join_dependencies(front: &Object) {
    front.dependencies().filter(|it| it.base() != front.base()).for_each(|it| join(&it));
}

/// Takes a file that the driver uses for a part of it, if it has the driver's interface.
fn join(file: &Object) {
    if defines(file, c"cuInit") && files::add(file) {
        bypass::stop_watching(file);
        read_files();
        // Its calls of its own functions may have been taken for the program's.
        rebind::rebind_references(file);
    }
}

fn read_files() {
    let Some(front) = files::front() else { return };
    let mut addresses = vec![0; hooks::COUNT];
    for file in files::all() {
        for (index, address) in functions_of(&file) {
            addresses[index] = if addresses[index] == 0 { address } else { addresses[index] };
        }
    }
    ADDRESSES.iter().zip(&addresses).for_each(|(slot, &address)| slot.store(address, Ordering::Release));
    undefined::hide(&addresses);
    for (index, address) in addresses.into_iter().enumerate() {
        TARGETS[index].store(layers::wrap(hooks::FUNCTIONS[index], address), Ordering::Release);
    }
    let simulated = files::all().any(|file| defines(&file, c"cuvetSimulatedDriver"));
    let path = String::from_utf8_lossy(front.path());
    if describe() != Some(&Fact::Driver { path: &path, simulated }) {
        let description = Box::leak(Box::new(Fact::Driver { path: path.into_owned().leak(), simulated }));
        // A front may open the file behind it only in the first call.
        if process::has_calls() {
            recorder::note(description.clone());
        }
        DESCRIPTION.store(description, Ordering::Release);
    }
}

fn index_of(name: &CStr) -> Option<usize> {
    hooks::NAMES.iter().position(|known| known.as_bytes() == name.to_bytes())
}

/// The number and address of each of the table's functions that the file has.
fn functions_of(file: &Object) -> impl Iterator<Item = (usize, usize)> {
    let functions = file.exports().filter(|symbol| symbol.function);
    functions.filter_map(|symbol| Some((index_of(symbol.name)?, symbol.definition?)))
}

/// The driver's function that the wrapper at `address` stands for.
pub fn behind_wrapper(address: usize) -> Option<usize> {
    let index = WRAPPERS.iter().position(|&wrapper| wrapper as usize == address)?;
    Some(ADDRESSES[index].load(Ordering::Acquire)).filter(|&real| real != 0)
}

/// Where a wrapper's call goes, or 0 if nowhere.
#[inline(always)]
pub fn target(function: Function) -> usize {
    match TARGETS[function as usize].load(Ordering::Acquire) {
        0 => find_target(function),
        address => address,
    }
}

/// For a caller that was bound to a wrapper without the shim's seeing it load.
#[cold]
fn find_target(function: Function) -> usize {
    let found = host::guarded(|| {
        match files::front() {
            Some(_) => read_files(),
            None => Object::find(is_driver).iter().for_each(adopt),
        }
        match TARGETS[function as usize].load(Ordering::Acquire) {
            0 => CString::new(function.name()).map_or(0, |name| scope::after_shim(&name)),
            address => address,
        }
    });
    found.unwrap_or(0)
}

/// [`wrapper_for`] an answer of the driver's resolver, which is a driver function in whatever library it lies.
pub fn wrapper_for_resolved(found: usize, name: &CStr, note: impl FnOnce(Fact)) -> usize {
    if Object::containing(found).is_some_and(|object| is_driver(&object)) {
        return wrapper_for(found, name, note);
    }
    if !Object::shim().is_some_and(|shim| shim.contains(found)) {
        note(Fact::Unrecorded { function: &name.to_string_lossy() });
    }
    found
}

/// What to give a program that asked for `name` and would have got `found`: the wrapper if that is a function of the
/// driver, and else `found`. Going by the address, not the name, leaves the choice of version to the driver.
/// A function that has no wrapper is passed on as it is, and reported to `note`.
pub fn wrapper_for(found: usize, name: &CStr, note: impl FnOnce(Fact)) -> usize {
    let Some(file) = Object::containing(found).filter(is_driver) else { return found };
    if !files::contains(&file) {
        let is_vacant = !IS_SETTLED.load(Ordering::Acquire) || files::front().is_none();
        if is_vacant { adopt(&file) } else { bypass::second_handed_out(&file) }
    }
    let name = String::from_utf8_lossy(name.to_bytes());
    // A linker may fold several functions into one address.
    let exports = || file.exports().filter(|symbol| symbol.definition == Some(found));
    let same = exports().filter(|symbol| symbol.function).filter_map(|symbol| index_of(symbol.name));
    let index = same.min_by_key(|&index| (!hooks::NAMES[index].starts_with(&*name), hooks::NAMES[index].len(), index));
    let Some(index) = index.filter(|_| files::contains(&file)) else {
        let export = exports().next();
        if export.as_ref().is_none_or(|symbol| symbol.function) {
            let function = export.map_or(name, |symbol| symbol.name.to_string_lossy());
            note(Fact::Unrecorded { function: &function });
        }
        return found;
    };
    IS_SETTLED.store(true, Ordering::Release);
    WRAPPERS[index] as usize
}
