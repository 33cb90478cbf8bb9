//! Reads the calling thread's Python frames out of CPython's structures.
//!
//! That needs no GIL: only a thread itself changes its frames, they keep their code objects alive, and what is read
//! of those never changes. The one exception is a daemon thread, whose frames the main thread frees at exit.

use super::frames::{Frames, PlaceId};
use super::memory::Copier;
use super::python_places::{Code, Edition, Places, Text};
use super::python_stack::{Levels, Running};
use super::{MAX_DEPTH, python_lines};
use crate::loader::Object;
use crate::recorder::Writer;
use rustc_hash::FxHashMap;
use std::ffi::{CStr, c_char, c_int};
use std::num::NonZeroU32;
use std::ops::Range;

/// Offsets in one release's structures, from its headers.
struct Layout {
    /// The pointers that lead from `PyThreadState` to the innermost frame.
    to_frame: &'static [usize],
    frame: FrameLayout,
    code: CodeLayout,
    /// Where the characters of an ASCII string start, and those of any other.
    characters: [usize; 2],
}

struct FrameLayout {
    previous: usize,
    code: usize,
    instruction: usize,
    owner: Option<usize>,
    /// Enough to hold the above.
    bytes: usize,
}

struct CodeLayout {
    first_line: usize,
    file: usize,
    name: usize,
    lines: usize,
    version: Option<usize>,
    /// Where the instructions start. Without it, a frame has its instruction's index and not its address.
    instructions: Option<usize>,
}

const PYTHON_3_10: Layout = Layout {
    to_frame: &[24],
    frame: FrameLayout { previous: 24, code: 32, instruction: 96, owner: None, bytes: 104 },
    code: CodeLayout { first_line: 40, file: 104, name: 112, lines: 120, version: None, instructions: None },
    characters: [48, 72],
};
const PYTHON_3_11: Layout = Layout {
    to_frame: &[56, 8],
    frame: FrameLayout { previous: 48, code: 32, instruction: 56, owner: None, bytes: 64 },
    code: CodeLayout { first_line: 72, file: 112, name: 120, lines: 136, version: None, instructions: Some(184) },
    characters: [48, 72],
};
const PYTHON_3_12: Layout = Layout {
    to_frame: &[56, 0],
    frame: FrameLayout { previous: 8, code: 0, instruction: 56, owner: Some(70), bytes: 72 },
    code: CodeLayout { first_line: 68, version: Some(92), instructions: Some(192), ..PYTHON_3_11.code },
    characters: [40, 56],
};
const PYTHON_3_13: Layout =
    Layout { to_frame: &[72], code: CodeLayout { instructions: Some(200), ..PYTHON_3_12.code }, ..PYTHON_3_12 };
const PYTHON_3_14: Layout = Layout {
    frame: FrameLayout { owner: Some(74), bytes: 80, ..PYTHON_3_13.frame },
    code: CodeLayout { instructions: Some(208), ..PYTHON_3_13.code },
    ..PYTHON_3_13
};

const OBJECT_TYPE: usize = 8;
const OBJECT_LENGTH: usize = 16;
const BYTES_DATA: usize = 32;
const STRING_HASH: usize = 24;
const STRING_STATE: usize = 32;
/// A frame with this owner or a higher one only marks where C called the interpreter.
const OWNED_BY_C: u8 = 3;
/// The low bits of a frame's reference to its code are flags since 3.14.
const REFERENCE_FLAGS: usize = 3;
const MAX_NAME_CHARACTERS: usize = 4096;

/// Only free-threaded and debug builds export these, and their structures differ.
const OTHER_BUILDS: [&CStr; 2] = [c"_Py_DecRefShared", c"_Py_NegativeRefcount"];

pub struct Interpreter {
    /// The address of the function that runs bytecode.
    pub evaluator: usize,
    code: CodeReader,
    /// These two read a variable each, and need no GIL.
    thread_state: unsafe extern "C" fn() -> usize,
    is_finalizing: unsafe extern "C" fn() -> c_int,
    /// For any thread but the main one.
    copier: Option<Copier>,
    running: Vec<Running>,
    places: Places,
    levels: Levels,
}

#[derive(Clone, Copy)]
struct CodeReader {
    layout: &'static Layout,
    code_type: usize,
}

impl Interpreter {
    /// The interpreter in `object`, if that holds one whose structures are known.
    pub fn find(object: &Object) -> Option<Self> {
        let exports = object.exports().filter(|it| matches!(it.name.to_bytes(), [b'P', b'y', ..] | [b'_', b'P', ..]));
        let exports: FxHashMap<_, _> = exports.filter_map(|it| Some((it.name, it.definition?))).collect();
        let export = |name: &CStr| exports.get(name).copied();
        if OTHER_BUILDS.iter().any(|name| export(name).is_some()) {
            return None;
        }
        // SAFETY: the exports have the types that CPython documents.
        unsafe {
            let layout = match export(c"Py_Version").map(|version| field::<[u8; 4]>(version, 0)) {
                // The first byte is 0xf0 in a final release; the structures still change before that.
                Some([0xf0, _, 11, 3]) => &PYTHON_3_11,
                Some([0xf0, _, 12, 3]) => &PYTHON_3_12,
                Some([0xf0, _, 13, 3]) => &PYTHON_3_13,
                Some([0xf0, _, 14, 3]) => &PYTHON_3_14,
                Some(_) => return None,
                // A build that traces references, whose frames have a longer header.
                None if export(c"_Py_ForgetReference").is_some() => return None,
                None => {
                    let version = function::<*const c_char>(export(c"Py_GetVersion")?);
                    CStr::from_ptr(version()).to_bytes().starts_with(b"3.10.").then_some(&PYTHON_3_10)?
                }
            };
            let pid = libc::getpid();
            Some(Self {
                evaluator: export(c"_PyEval_EvalFrameDefault")?,
                code: CodeReader { layout, code_type: export(c"PyCode_Type")? },
                thread_state: function(export(c"PyGILState_GetThisThreadState")?),
                is_finalizing: function(export(c"Py_IsFinalizing").or(export(c"_Py_IsFinalizing"))?),
                copier: (libc::syscall(libc::SYS_gettid) != pid.into()).then(|| Copier::new(pid)),
                running: Vec::new(),
                places: Places::default(),
                levels: Levels::default(),
            })
        }
    }

    /// The number of the thread's stack of Python frames, or 0. New frames are written as of the time `at`.
    /// `native` is the live part of its own stack, where some of the links between them are.
    pub fn stack(&mut self, native: Range<usize>, frames: &mut Frames, writer: &mut Writer, at: u64) -> u32 {
        // SAFETY: callable at any time.
        let is_finalizing = |it: &Self| unsafe { (it.is_finalizing)() } != 0;
        self.running.clear();
        // Asked again afterwards: if the exit has not begun by then, the frames were whole. Their code outlives it,
        // since a daemon thread's references are never dropped.
        if is_finalizing(self) || self.list_frames(native).is_none() || is_finalizing(self) {
            return 0;
        }
        let Self { code, running, places, levels, .. } = self;
        // SAFETY: a running frame holds a reference to its code.
        unsafe {
            let place = |frame, edition, frames: &mut _| code.place(frame, edition, places, frames);
            levels.number(running, |frame| code.edition(frame.code), place, (frames, writer, at))
        }
    }

    fn list_frames(&mut self, native: Range<usize>) -> Option<()> {
        let Self { code: CodeReader { layout, .. }, copier, running, .. } = self;
        copier.iter_mut().for_each(Copier::begin);
        let mut read = |address: usize, length: usize| match copier {
            _ if address == 0 => None,
            Some(copier) if !(native.contains(&address) && length <= native.end - address) => {
                copier.read(address, length).map(|copy| copy.as_ptr() as usize)
            }
            _ => Some(address),
        };
        // SAFETY: `read` gives the thread's live structure, or a copy that is long enough and lasts until the next.
        unsafe {
            let mut next = (self.thread_state)();
            for &offset in layout.to_frame {
                next = field(read(next, offset + size_of::<usize>())?, offset);
            }
            for _ in 0..MAX_DEPTH {
                let Some(frame) = read(next, layout.frame.bytes) else { break };
                if layout.frame.owner.is_none_or(|owner| field::<u8>(frame, owner) < OWNED_BY_C) {
                    let code = field::<usize>(frame, layout.frame.code) & !REFERENCE_FLAGS;
                    running.push(Running { code, instruction: field(frame, layout.frame.instruction) });
                }
                next = field(frame, layout.frame.previous);
            }
        }
        Some(())
    }
}

impl CodeReader {
    /// # Safety
    /// `code` is null or a live object.
    #[inline(always)]
    unsafe fn is_code(self, code: usize) -> bool {
        // SAFETY: every object has a type.
        code != 0 && unsafe { field::<usize>(code, OBJECT_TYPE) } == self.code_type
    }

    /// # Safety
    /// `code` is null or a live object.
    #[inline(always)]
    unsafe fn edition(self, code: usize) -> Option<Edition> {
        // SAFETY: a code object has these fields, and its file is a string.
        unsafe {
            let version = self.layout.code.version.filter(|_| self.is_code(code))?;
            let (first_line, size) = (field(code, self.layout.code.first_line), field(code, OBJECT_LENGTH));
            let file_hash = field(field(code, self.layout.code.file), STRING_HASH);
            // 0 once the numbers are used up.
            Some(Edition { version: NonZeroU32::new(field(code, version))?, first_line, size, file_hash })
        }
    }

    /// # Safety
    /// The frame's code is null or a live object.
    #[inline(always)]
    unsafe fn place(
        self,
        Running { code, instruction }: Running,
        edition: Option<Edition>,
        places: &mut Places,
        frames: &mut Frames,
    ) -> Option<PlaceId> {
        let Layout { code: layout, characters, .. } = self.layout;
        // Before its first instruction, a frame is at the one before that.
        let offset = match layout.instructions {
            Some(start) => instruction.saturating_sub(code + start),
            None => 2 * (instruction as i32).max(0) as usize,
        };
        if let Some(place) = edition.and_then(|edition| places.of_edition((code, offset), edition)) {
            return place;
        }
        // SAFETY: a code object has these fields, and they hold two strings and a bytes object.
        let contents = unsafe {
            if !self.is_code(code) {
                return None;
            }
            let table: usize = field(code, layout.lines);
            let table = std::slice::from_raw_parts((table + BYTES_DATA) as *const u8, field(table, OBJECT_LENGTH));
            let (file, name) = (text(field(code, layout.file), characters), text(field(code, layout.name), characters));
            Code { file, name, table, first_line: field(code, layout.first_line), edition }
        };
        let find = if layout.instructions.is_some() { python_lines::in_locations } else { python_lines::in_pairs };
        let known = if edition.is_none() { places.of_contents((code, offset), &contents) } else { None };
        known.unwrap_or_else(|| places.add((code, offset), &contents, find, frames))
    }
}

/// # Safety
/// `string` is a `str` that outlives the result.
#[inline(always)]
unsafe fn text<'a>(string: usize, [ascii_start, other_start]: &[usize; 2]) -> Text<'a> {
    // SAFETY: by the caller's promise; a compact string's characters follow its header.
    unsafe {
        let state: u8 = field(string, STRING_STATE);
        let (width, is_compact, is_ascii) = (usize::from(state >> 2 & 7), state & 0x20 != 0, state & 0x40 != 0);
        if !is_compact || !matches!(width, 1 | 2 | 4) {
            return Text { bytes: b"?", width: 1 };
        }
        let start = string + if is_ascii { ascii_start } else { other_start };
        let length = field::<usize>(string, OBJECT_LENGTH).min(MAX_NAME_CHARACTERS);
        Text { bytes: std::slice::from_raw_parts(start as *const u8, length * width), width }
    }
}

/// # Safety
/// There is a `T` at that offset.
unsafe fn field<T>(object: usize, offset: usize) -> T {
    // SAFETY: by the caller's promise.
    unsafe { ((object + offset) as *const T).read_unaligned() }
}

/// # Safety
/// `address` is a C function that takes nothing and returns a `T`.
unsafe fn function<T>(address: usize) -> unsafe extern "C" fn() -> T {
    // SAFETY: by the caller's promise.
    unsafe { std::mem::transmute(address) }
}
