//! Records NVTX ranges, marks and pools, as a tool that NVTX loads through its own injection interface.
//!
//! NVTX is header-only, so each library has its own copy. On its first use a copy opens the library that
//! `NVTX_INJECTION64_PATH` names, and asks it to fill that copy's tables of functions.

mod linked_tool;
mod pools;
mod ranges;
mod text;

use crate::elf::Object;
use crate::settings::{self, NVTX_VARIABLE, SONAME};
use crate::{arch, host, recorder};
use cuvet_traces::{Aspect, Fact};
use std::ffi::{c_char, c_int, c_uint};
use std::slice;
use std::sync::atomic::{AtomicBool, Ordering};

const CALLBACKS_TABLE: u32 = 1;
const CORE_MODULE: c_int = 1;
const DOMAIN_MODULE: c_int = 5;
const MODULES: std::ops::RangeInclusive<c_int> = 1..=6;
const MEMORY_EXTENSION: u16 = 1;
const PAYLOAD_EXTENSION: u16 = 2;

/// The shim's functions, by their places in one of NVTX's tables.
type Functions = [(usize, *const ())];

static IS_OFFER_FINAL: AtomicBool = AtomicBool::new(false);

/// Names the shim as NVTX's tool, unless another is named. Libraries use NVTX in their constructors, which run
/// before the shim's; so this is called before each of them, until the shim's own makes it `is_final`.
pub fn offer(is_final: bool) {
    unsafe extern "C" {
        static environ: *const *const c_char;
    }
    // A library that does not need libc starts before it, and libc would then drop the array that `setenv` made.
    // SAFETY: `main` has not begun, so no other thread changes it.
    let is_too_early = || !is_final && unsafe { (&raw const environ).read() }.is_null();
    if IS_OFFER_FINAL.fetch_or(is_final, Ordering::Relaxed) || is_too_early() || settings::nvtx_tool().is_some() {
        return;
    }
    // SAFETY: `main` has not begun.
    unsafe { settings::set_variable(NVTX_VARIABLE, SONAME) };
}

/// Whether to refuse the copy of NVTX that holds `address`. Python's `nvtx` package checks its arguments only under
/// a tool, so a program that works alone could raise.
fn is_left_out(address: usize) -> bool {
    const FOLDER: &[u8] = b"nvtx/_lib/";
    let is_pythons = |object: Object| object.path().windows(FOLDER.len()).any(|part| part == FOLDER);
    host::guarded(|| !settings::get().python_nvtx && Object::running(address).is_some_and(is_pythons)) == Some(true)
}

/// NVTX's `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks {
    size: usize,
    table_of: unsafe extern "C" fn(module: c_int, table: *mut *const *mut *const (), last: *mut c_uint) -> c_int,
}

impl Callbacks {
    fn of(export_table: ExportTable) -> Option<&'static Self> {
        // SAFETY: NVTX's own function, which gives null or a table that lives as long as its copy.
        unsafe { export_table(CALLBACKS_TABLE).as_ref() }.filter(|it| it.size >= size_of::<Self>())
    }

    fn has_slot(&self, address: usize) -> bool {
        MODULES.into_iter().any(|module| self.slots(module).contains(&(address as _)))
    }

    /// Where each of a module's function pointers is, or null.
    fn slots(&self, module: c_int) -> &[*mut *const ()] {
        let (mut table, mut last) = (std::ptr::null(), 0);
        // SAFETY: NVTX's own function. The table that it gives has the places up to `last`.
        unsafe {
            let is_given = (self.table_of)(module, &mut table, &mut last) != 0 && !table.is_null();
            if is_given { slice::from_raw_parts(table, last as usize + 1) } else { &[] }
        }
    }
}

type ExportTable = unsafe extern "C" fn(u32) -> *const Callbacks;

arch::export_with_caller!(InitializeInjectionNvtx2 => attach);

/// Returns 1 for success. NVTX makes the functions that are left unset do nothing.
unsafe extern "C-unwind" fn attach(export_table: ExportTable, caller: usize) -> c_int {
    let Some(callbacks) = Callbacks::of(export_table) else { return 0 };
    let lacks = |reason| recorder::annotate(|notes| notes.write(Fact::Lacks { aspect: Aspect::Annotations, reason }));
    if linked_tool::takes_over(export_table, callbacks, caller) {
        lacks("NVTX ranges and pools were not recorded, as the program has an NVTX tool of its own linked in");
        return 1;
    }
    if is_left_out(export_table as usize) {
        lacks(
            "the ranges of Python's `nvtx` package were not recorded; record with --python-nvtx or \
             CUVET_PYTHON_NVTX=1 to get them",
        );
        return 0;
    }
    recorder::annotate(|notes| notes.write(Fact::NvtxAttached));
    for (module, functions) in [(CORE_MODULE, ranges::CORE), (DOMAIN_MODULE, ranges::WITH_DOMAINS)] {
        let slots = callbacks.slots(module);
        for &(place, function) in functions {
            // SAFETY: each is null or points to a function pointer.
            slots.get(place).and_then(|slot| unsafe { slot.as_mut() }).into_iter().for_each(|slot| *slot = function);
        }
    }
    1
}

/// NVTX's `nvtxExtModuleInfo_t`, as far as it is needed.
#[repr(C)]
struct Extension {
    nvtx_version: u16,
    size: u16,
    id: u16,
    /// The high byte changes when the extension's structures do.
    compatibility: u16,
    segment_count: usize,
    segments: *const Segment,
}

#[repr(C)]
struct Segment {
    id: usize,
    slot_count: usize,
    slots: *mut *const (),
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn InitializeInjectionNvtxExtension(extension: *const Extension) -> c_int {
    // SAFETY: NVTX's own description.
    let extension = unsafe { &*extension };
    let functions = match (extension.id, extension.compatibility >> 8) {
        (MEMORY_EXTENSION, 1) => pools::FUNCTIONS,
        (PAYLOAD_EXTENSION, 1) => ranges::WITH_PAYLOADS,
        _ => return 0,
    };
    if extension.segment_count == 0 {
        return 0;
    }
    // SAFETY: there is a first segment, with that many slots.
    let slots = unsafe { slice::from_raw_parts_mut((*extension.segments).slots, (*extension.segments).slot_count) };
    if is_left_out(slots.as_ptr() as usize) {
        return 0;
    }
    for &(place, function) in functions {
        slots.get_mut(place).into_iter().for_each(|slot| *slot = function);
    }
    1
}
