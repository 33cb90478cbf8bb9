//! Leaves a copy of NVTX to a tool that is linked into the same file. NVTX prefers the shim, since a variable names it.
//!
//! Only NVTX can find such a tool, as the linker may have inlined it. So the shim hides the variable from that file and
//! has the copy start once more. If there is no tool, another thread's call can slip through unrecorded just then, so
//! this is done only where a tool cannot be ruled out.

use super::{Callbacks, DOMAIN_MODULE, ExportTable, MODULES};
use crate::elf::scope::Next;
use crate::elf::{Object, Relocation};
use crate::settings::NVTX_VARIABLE;
use crate::{arch, host, stacks};
use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

/// A tool defines this. NVTX's own definition is weak, and null.
const ENTRY_POINTER: &CStr = c"InitializeInjectionNvtx2_fnptr";
const VERSIONS_TABLE: u32 = 3;
const FRESH: u32 = 0;
const STARTED: u32 = 1;
/// The place of `nvtxInitialize`, which starts the copy and does nothing else.
const INITIALIZE: usize = 15;

static GETENV: Next = Next::new("getenv\0");

unsafe extern "C" fn getenv_without_shim(name: *const c_char) -> *const c_char {
    type Getenv = unsafe extern "C" fn(*const c_char) -> *const c_char;
    // SAFETY: the caller's promise to `getenv`, which was found before this was put in its place.
    unsafe {
        let is_hidden = CStr::from_ptr(name) == NVTX_VARIABLE;
        if is_hidden { ptr::null() } else { std::mem::transmute::<usize, Getenv>(GETENV.known_address())(name) }
    }
}

/// A copy of NVTX that is about to start again, and whose file does not see the variable.
struct Restart {
    object: Object,
    state: &'static AtomicU32,
    initialize: unsafe extern "C-unwind" fn(*const c_void),
    /// Each of the file's references to `getenv`, and what it held.
    references: Vec<(usize, usize)>,
}

/// Gives whether a linked tool has attached to the copy that is starting in the function at `caller`. The variable
/// then stays hidden, so that NVTX's extensions find that tool too.
pub(super) fn takes_over(export_table: ExportTable, callbacks: &'static Callbacks, caller: usize) -> bool {
    let Some(restart) = host::guarded_deep(|| prepare(export_table, callbacks, caller)).flatten() else { return false };
    restart.state.store(FRESH, Ordering::SeqCst);
    // SAFETY: NVTX's own function, and the argument that it documents.
    unsafe { (restart.initialize)(ptr::null()) };

    // SAFETY: each slot is null or points to a function pointer.
    let is_set = |slot: &*mut *const ()| unsafe { slot.as_ref() }.is_some_and(|function| !function.is_null());
    let has_tool = MODULES.into_iter().any(|module| callbacks.slots(module).iter().any(is_set));
    if !has_tool {
        host::guarded(|| restart.references.iter().for_each(|&(slot, value)| restart.object.set_slot(slot, value)));
    }
    has_tool
}

fn prepare(export_table: ExportTable, callbacks: &'static Callbacks, caller: usize) -> Option<Restart> {
    let object = Object::running(caller).filter(|object| !is_ruled_out(object, callbacks, caller))?;
    // All versions of NVTX 3 share `nvtxGlobals_v3`: its state, this table, and the table of versions.
    // SAFETY: NVTX's own function.
    (unsafe { export_table(VERSIONS_TABLE) } == ptr::from_ref(callbacks).wrapping_add(1)).then_some(())?;
    let state = ptr::from_ref(callbacks).addr() - size_of::<usize>();
    // That of CUDA 12 leaves the state as it was while it starts.
    object.slot(state).filter(|&word| [FRESH, STARTED].contains(&(word as u32)))?;
    let initialize = object.slot(*callbacks.slots(DOMAIN_MODULE).get(INITIALIZE)? as usize)?;

    let is_getenv = |it: &Relocation| it.is_reference() && it.symbol.name == GETENV.name();
    let slots = object.relocations(|initial| initial == b'g').filter(is_getenv);
    let references: Vec<_> = slots.filter_map(|it| Some((it.slot, object.slot(it.slot)?))).collect();
    if !object.has_code_at(initialize) || references.is_empty() || GETENV.address() == 0 {
        return None;
    }
    references.iter().for_each(|&(slot, _)| object.set_slot(slot, getenv_without_shim as *const () as usize));
    // SAFETY: NVTX sets its state atomically, and the slot holds `nvtxInitialize` until the copy has started.
    let (state, initialize) = unsafe {
        let initialize = std::mem::transmute::<usize, unsafe extern "C-unwind" fn(*const c_void)>(initialize);
        (AtomicU32::from_ptr(state as *mut u32), initialize)
    };
    Some(Restart { object, state, initialize, references })
}

/// Whether [`ENTRY_POINTER`] is there, and null. In a stripped file it is the one variable, besides those in NVTX's
/// tables, that the function which looked the shim up tests for null.
fn is_ruled_out(object: &Object, callbacks: &Callbacks, caller: usize) -> bool {
    let tested = || {
        let function = stacks::function_around(object, caller)?;
        let code = object.bytes_from(function.start)?.get(..function.len())?;
        let mut variables = arch::variables_tested_for_null(code).filter(|&it| !callbacks.has_slot(it));
        variables.next().filter(|&first| variables.all(|it| it == first))
    };
    let pointer = object.symbol_table().map_or_else(tested, |table| table.pointer_named(ENTRY_POINTER));
    pointer.and_then(|address| object.slot(address)) == Some(0)
}
