//! Records the libraries above the driver.
//!
//! The shim exports none of their functions, so the loader resolves every name as it would without it, with symbol
//! versions and local scopes, and a process that has no such library pays nothing. An answer that lies in a library is
//! then swapped for a thunk that stands for that one address.

mod cublas_lt;
mod cudnn;
mod decode;
mod products;
mod requests;
mod table;
pub mod unresolved;

use crate::arch::thunks::{self, Frame};
use crate::elf::Object;
use crate::recorder::{self, library_calls};
use crate::{arch, host, settings};
use cuvet_traces::library::{Library, LibraryOp};
use cuvet_traces::{Aspect, Fact};
use decode::{Call, Decoder};
use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize, Ordering};

pub struct Hook {
    function: library_calls::Function,
    address: usize,
    has_status: bool,
    /// `None` also in a major version whose signatures may be others than the table's.
    decoder: Option<Decoder>,
    /// The library's functions that the decoder calls, once it has looked them up.
    getters: [AtomicUsize; 2],
    request: Option<requests::Reader>,
}

/// A hash table by address. An entry never changes, so that a forked child can inherit no lock.
static HOOKS: [AtomicPtr<Hook>; thunks::COUNT] = [const { AtomicPtr::new(null_mut()) }; thunks::COUNT];

/// Whether a name is a library's prefix and a capital. Calls nothing, and reads nothing past the name's end.
#[inline(always)]
pub fn is_wanted(name: impl Iterator<Item = u8> + Clone) -> bool {
    Library::ALL.iter().any(|library| {
        let mut name = name.clone();
        library.name().bytes().all(|byte| name.next() == Some(byte))
            && name.next().is_some_and(|next| next.is_ascii_uppercase())
    })
}

/// Which recorded library the object is, and its major version if its name tells.
fn identify(object: &Object) -> Option<(Library, Option<u32>)> {
    recognize(object).filter(|&(library, _)| is_chosen(library))
}

/// As [`identify`], whether the user chose the library or not.
fn recognize(object: &Object) -> Option<(Library, Option<u32>)> {
    let names = object.soname().map(CStr::to_bytes).into_iter().chain([object.path()]);
    let (library, name) = names.flat_map(str::from_utf8).find_map(|name| Some((Library::of_file(name)?, name)))?;
    let major = name.rsplit_once(".so.").and_then(|(_, version)| version.split('.').next()?.parse().ok());
    Some((library, major))
}

fn note_left_out(library: Library) {
    static NOTED: AtomicU32 = AtomicU32::new(0);
    let bit = 1 << library as u32;
    if NOTED.fetch_or(bit, Ordering::Relaxed) & bit == 0 {
        let reason = format!("the calls of {library}, which `--libraries` or CUVET_LIBRARIES left out");
        recorder::note(Fact::Lacks { aspect: Aspect::LibraryCalls, reason: &reason });
    }
}

fn is_chosen(library: Library) -> bool {
    static TOLD: AtomicBool = AtomicBool::new(false);
    let chosen = settings::get().libraries.as_ref().inspect_err(|error| {
        if !TOLD.swap(true, Ordering::Relaxed) {
            host::tell(&format!("cuvet: CUVET_LIBRARIES: {error}. All are recorded\n"));
        }
    });
    chosen.ok().is_none_or(|chosen| chosen.contains(&library))
}

/// What to give `asker`, which asked for `name` and would have got `found`. What recorded libraries ask of themselves
/// and of each other is part of the program's one call.
pub fn wrapper_for(found: usize, name: &CStr, asker: &Object) -> usize {
    let wrap = || {
        let object = Object::containing(found).filter(|_| identify(asker).is_none())?;
        let ((library, major), function) = (recognize(&object)?, name.to_str().ok()?);
        if !is_chosen(library) {
            note_left_out(library);
            return None;
        }
        let thunk = table::find(library, function).and_then(|(name, group)| {
            let decoder = group.decoder.filter(|_| major.is_some_and(|major| table::is_decoded(library, major)));
            let function = |number| library_calls::Function { number, library, name };
            register(|number| Hook {
                function: function(number),
                address: found,
                has_status: group.has_status,
                decoder,
                getters: Default::default(),
                request: decoder.and(group.request),
            })
        });
        if thunk.is_none() && object.exports().any(|symbol| symbol.function && symbol.name == name) {
            recorder::note(Fact::UnrecordedInLibrary { library, function });
        }
        thunk
    };
    wrap().unwrap_or(found)
}

/// The thunk of an equal hook, or of a new one; `None` if all are taken.
fn register(hook: impl Fn(usize) -> Hook) -> Option<usize> {
    let identity = |hook: &Hook| (hook.address, hook.function.name, hook.decoder.is_some());
    let wanted = identity(&hook(0));
    let take = |&number: &usize| {
        if HOOKS[number].load(Ordering::Acquire).is_null() {
            let new = Box::leak(Box::new(hook(number)));
            let _ = HOOKS[number].compare_exchange(null_mut(), new, Ordering::AcqRel, Ordering::Acquire);
        }
        // SAFETY: set by now, and leaked.
        identity(unsafe { &*HOOKS[number].load(Ordering::Acquire) }) == wanted
    };
    (0..thunks::COUNT)
        .map(|step| (wanted.0 / 16 + step) % thunks::COUNT)
        .find(take)
        .map(|number| thunks::address(all_thunks, number))
}

/// The library's function that the thunk at `address` stands for.
pub fn behind_thunk(address: usize) -> Option<usize> {
    // SAFETY: null, or leaked.
    unsafe { HOOKS[thunks::number(all_thunks, address)?].load(Ordering::Acquire).as_ref() }.map(|hook| hook.address)
}

thunks::define!(all_thunks => handle_call, unwound => recorder::note_jump);

/// Where every thunk leads.
///
/// # Safety
/// The thunk came from [`wrapper_for`].
unsafe extern "C-unwind" fn handle_call(number: usize, frame: &mut Frame) {
    // SAFETY: it was set before the thunk was given out, and is leaked.
    let hook: &'static Hook = unsafe { &*HOOKS[number].load(Ordering::Acquire) };
    frame.expect_structure(requests::place_of_id(hook.function.name));
    let cleared = decode::about_to_be_cleared(hook, frame);
    let request = hook.request.and_then(|read| {
        let _errno = host::SavedErrno::new();
        read(frame)
    });
    // Nothing with a destructor may live across the call: the shim has an unwinder of its own, which would abort the
    // program if it had to clean up for an exception that the program's has thrown.
    let start = library_calls::begin(&hook.function, request, arch::stack_pointer());
    // SAFETY: the program's own call.
    let returned = unsafe { frame.forward_to(hook.address, library_calls::is_stack_readable) };
    if let Some(start) = start {
        let status = hook.has_status.then_some(returned);
        library_calls::finish(&hook.function, start, status, |scratch| {
            let call = Call { hook, status: returned, cleared, scratch };
            hook.decoder.map_or(LibraryOp::None, |decode| decode(call, &mut frame.arguments()))
        });
    }
}
