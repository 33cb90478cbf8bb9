//! The real driver: which library it is, and where its functions are.

use crate::loader::{self, Object};
use crate::table::{self, Function};
use crate::{interpose, unnoticed};
use cuvet_traces::Fact;
use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

static ADDRESSES: [AtomicUsize; table::COUNT] = [const { AtomicUsize::new(0) }; table::COUNT];

/// What wrappers call: the same, or a stand-in.
static TARGETS: [AtomicUsize; table::COUNT] = [const { AtomicUsize::new(0) }; table::COUNT];

/// Where the library that `ADDRESSES` describes is loaded.
static BASE: AtomicUsize = AtomicUsize::new(0);

/// Kept from when it was adopted: a forked child may have inherited the lock on the loader's list, and cannot ask.
static DESCRIPTION: AtomicPtr<Description> = AtomicPtr::new(std::ptr::null_mut());

#[derive(PartialEq)]
pub struct Description {
    pub path: String,
    pub simulated: bool,
}

/// Whether a name is `cu` and a capital. That leaves out `cudnn…`, `curl_…` and the debugger's `cudbg…`.
#[inline(always)]
pub fn is_function_name(mut name: impl Iterator<Item = u8>) -> bool {
    name.next() == Some(b'c')
        && name.next() == Some(b'u')
        && name.next().is_some_and(|third| third.is_ascii_uppercase())
}

pub fn is_driver(object: &Object) -> bool {
    is_driver_file(object.path()) || object.soname().is_some_and(|name| is_driver_file(name.to_bytes()))
}

pub fn is_driver_file(path: &[u8]) -> bool {
    path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(b"libcuda.so"))
}

fn adopted() -> Option<Object> {
    Object::find(|object| object.base() == BASE.load(Ordering::Acquire) && is_driver(object))
}

/// Makes `driver` the library that wrappers call, unless another that is still loaded already is.
/// A program may close the driver and open it again at another address.
pub fn adopt(driver: &Object) {
    if adopted().is_some_and(|adopted| adopted.base() != driver.base()) {
        return crate::bypass::watch_second(driver);
    }
    let simulated = driver.exports().any(|symbol| symbol.name == c"cuvetSimulatedDriver");
    let description = Description { path: String::from_utf8_lossy(driver.path()).into(), simulated };
    if describe() != Some(&description) {
        DESCRIPTION.store(Box::leak(Box::new(description)), Ordering::Release);
    }
    let mut addresses = vec![0; table::COUNT];
    for symbol in driver.exports().filter(|symbol| symbol.function) {
        if let Some(index) = table::NAMES.iter().position(|name| name.as_bytes() == symbol.name.to_bytes()) {
            addresses[index] = symbol.definition.unwrap_or(0);
        }
    }
    ADDRESSES.iter().zip(&addresses).for_each(|(slot, &address)| slot.store(address, Ordering::Release));
    for (index, address) in addresses.into_iter().enumerate() {
        TARGETS[index].store(interpose::wrap(index, address), Ordering::Release);
    }
    BASE.store(driver.base(), Ordering::Release);
}

pub fn describe() -> Option<&'static Description> {
    // SAFETY: null, or leaked.
    unsafe { DESCRIPTION.load(Ordering::Acquire).as_ref() }
}

/// The driver's own function, or 0 if it lacks it.
#[inline(always)]
pub fn address(function: Function) -> usize {
    ADDRESSES[function as usize].load(Ordering::Acquire)
}

/// The driver's function that the wrapper at `address` stands for.
pub fn behind_wrapper(address: usize) -> Option<usize> {
    let index = table::WRAPPERS.iter().position(|wrapper| wrapper.address() == address)?;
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
    let found = unnoticed::run(|| {
        Object::find(is_driver).inspect(adopt);
        match TARGETS[function as usize].load(Ordering::Acquire) {
            0 => CString::new(function.name()).map_or(0, |name| loader::after_shim(&name)),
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
    let Some(driver) = Object::containing(found).filter(is_driver) else { return found };
    let name = String::from_utf8_lossy(name.to_bytes());
    let known = || {
        // A linker may fold several functions into one address.
        let same = (0..table::COUNT).filter(|&index| ADDRESSES[index].load(Ordering::Acquire) == found);
        same.min_by_key(|&index| (!table::NAMES[index].starts_with(&*name), table::NAMES[index].len()))
    };
    let index = known().or_else(|| {
        adopt(&driver);
        known()
    });
    let Some(index) = index else {
        let export = driver.exports().find(|symbol| symbol.definition == Some(found));
        if export.as_ref().is_none_or(|symbol| symbol.function) {
            let function = export.map_or(name, |symbol| symbol.name.to_string_lossy());
            note(Fact::Unrecorded { function: &function });
        }
        return found;
    };
    table::WRAPPERS[index].address()
}
