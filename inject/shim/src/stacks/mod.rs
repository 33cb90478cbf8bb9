//! Takes call stacks, as modules and offsets that another process gives names, and as Python's own frames.
//!
//! All that is learnt is the thread's own, so a stack that it has seen before takes no lock and allocates nothing.

mod frame_identity;
mod frames;
mod live_frames;
mod memory;
mod modules;
mod python;
mod python_eras;
mod python_layout;
mod python_lines;
mod python_other_thread;
mod python_places;
mod python_stack;
mod unwind;
mod unwind_cache;

pub use frame_identity::{FrameIdentity, frames_from};
pub use live_frames::may_be_under_way;
pub use python_other_thread::PythonThread;
pub use unwind::function_around;

use crate::arch::{self, Registers};
use crate::elf::Object;
use crate::host::{self, Room};
use crate::spool::Writer;
use cuvet_traces::{Aspect, Fact};
use frames::{Frames, Place, PlaceId};
use memory::StackReader;
use modules::Module;
use python::Interpreter;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use unwind::Rule;
use unwind_cache::{CachedWalk, UnwindCache};

/// Of native frames, and again of Python's. The innermost are kept.
const MAX_DEPTH: usize = 256;

static UNLOADS: AtomicU64 = AtomicU64::new(0);

/// An address may mean other code from now on.
pub fn note_unload() {
    UNLOADS.fetch_add(1, Ordering::Release);
}

/// The object of each frame on the thread's stack, innermost first. Slow, since it remembers nothing.
#[inline(never)]
pub fn calling_objects() -> impl Iterator<Item = Object> {
    let (mut base, mut memory) = (0, StackReader::default());
    let mut registers = Some(arch::registers(&mut base));
    memory.begin(&memory::own_stack(), registers.map_or(0, |it| it.stack));
    let objects = std::iter::from_fn(|| {
        let (frame, object) = (registers?, Object::running(registers?.instruction)?);
        registers = Rule::find(&object, frame.instruction).and_then(|(_, rule)| rule?.caller(frame, &mut memory));
        Some(object)
    });
    // Collected here, while the frames are still on the stack.
    objects.take(MAX_DEPTH).collect::<Vec<_>>().into_iter()
}

/// What is known of one instruction.
#[derive(Clone, Copy, Default)]
struct Step {
    /// `None` in the shim, and outside any object.
    place: Option<PlaceId>,
    rule: Option<Rule>,
    /// The first frame of a thread.
    is_outermost: bool,
    /// From here outwards, Python's frames say more than the native ones.
    in_interpreter: bool,
    /// In the object that holds the interpreter, which may have the program's own code too.
    beside_interpreter: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Walk {
    /// It saw the whole of the thread's stack, and nothing of an interpreter, as on a framework's own thread.
    Native,
    /// There may be an interpreter further out.
    Ended,
    /// It passed through a signal handler, so the interpreter may be halfway through changing its frames.
    Interrupted,
    ReachedInterpreter,
}

/// On the heap, since glibc takes a thread's static variables out of its stack.
#[derive(Default)]
pub struct Stacks(Option<Box<Walker>>);

#[derive(Default)]
struct Walker {
    own_stack: Range<usize>,
    memory: StackReader,
    frames: Frames,
    current: Vec<PlaceId>,
    loaded: Loaded,
}

/// What holds until an object is unloaded.
#[derive(Default)]
struct Loaded {
    unloads: u64,
    steps: FxHashMap<usize, Step>,
    cache: UnwindCache,
    /// By base address.
    modules: FxHashMap<usize, Rc<Module>>,
    interpreter: Option<Box<Interpreter>>,
    /// Why an interpreter that was just met gives no frames, until the trace has been told.
    unreadable: Option<String>,
}

impl Stacks {
    /// The number of the caller's stack, whose new frames are written as of the time `at`; 0 if there is none.
    #[inline(always)]
    pub fn take(&mut self, writer: &mut Writer, at: u64) -> u32 {
        if self.0.is_none() {
            self.begin();
        }
        self.0.as_mut().map_or(0, |walker| walker.take(writer, at))
    }

    /// As [`Self::take`], but only Python's frames on its main thread. Another, such as autograd's, may have none, and
    /// asking takes a system call. Not for a signal handler.
    #[inline(always)]
    pub fn take_brief(&mut self, writer: &mut Writer, at: u64) -> u32 {
        match self.0.as_mut().map_or(0, |walker| walker.take_interpreted(writer, at)) {
            0 => self.take(writer, at),
            number => number,
        }
    }

    /// As [`Self::take`], for the code that a fault has interrupted.
    pub fn take_from(&mut self, registers: Registers, writer: &mut Writer, at: u64) -> u32 {
        if self.0.is_none() {
            self.begin();
        }
        self.0.as_mut().map_or(0, |walker| walker.take_from(registers, writer, at))
    }

    /// Whether the address is on the thread's own stack. Known once a stack has been taken.
    pub fn is_own(&self, address: usize) -> bool {
        self.0.as_ref().is_some_and(|walker| walker.own_stack.contains(&address))
    }

    /// This thread, for another to take its Python frames. Known once a stack has passed through the interpreter.
    pub fn python_thread(&self) -> Option<PythonThread> {
        self.0.as_ref()?.loaded.interpreter.as_ref()?.thread()
    }

    /// As [`Self::take`], for the Python frames of another thread.
    pub fn take_other(&mut self, thread: &PythonThread, writer: &mut Writer, at: u64) -> u32 {
        if self.0.is_none() {
            self.begin();
        }
        let Some(Walker { frames, .. }) = self.0.as_deref_mut() else { return 0 };
        let places = Vec::from_iter(thread.places().into_iter().map(|place| frames.place(place)));
        frames.number(0, &places, writer, at)
    }

    #[cold]
    fn begin(&mut self) {
        self.0 = host::guarded_deep(|| Box::new(Walker { own_stack: memory::own_stack(), ..Walker::default() }));
    }
}

impl Walker {
    #[inline(never)]
    fn take(&mut self, writer: &mut Writer, at: u64) -> u32 {
        let mut base = 0;
        self.take_from(arch::registers(&mut base), writer, at)
    }

    #[inline(always)]
    fn take_from(&mut self, registers: Registers, writer: &mut Writer, at: u64) -> u32 {
        let unloads = UNLOADS.load(Ordering::Acquire);
        if self.loaded.unloads != unloads {
            self.loaded.start_over(unloads);
        }
        match self.loaded.cache.follow(registers) {
            Some((_, &CachedWalk { number: Some(number), .. })) => number,
            Some((index, &CachedWalk { walk, .. })) => self.complete(Some(index), registers, walk, writer, at),
            None => self.take_new(registers, writer, at),
        }
    }

    #[inline(never)]
    fn take_interpreted(&mut self, writer: &mut Writer, at: u64) -> u32 {
        let is_valid = self.loaded.unloads == UNLOADS.load(Ordering::Acquire) && !self.frames.is_full();
        let Some(interpreter) = self.loaded.interpreter.as_mut().filter(|it| is_valid && it.is_on_main_thread()) else {
            return 0;
        };
        let live = memory::live_part(&self.own_stack, arch::registers(&mut 0).stack);
        interpreter.stack(live, &mut self.frames, writer, at)
    }

    #[inline(never)]
    fn take_new(&mut self, registers: Registers, writer: &mut Writer, at: u64) -> u32 {
        if self.frames.is_full() {
            self.forget_frames();
        }
        let walk = self.walk(registers, true);
        if self.loaded.unreadable.is_some() {
            self.loaded.tell_unreadable(writer, at);
        }
        let is_whole = matches!(walk, Walk::Native | Walk::Interrupted);
        let number = is_whole.then(|| self.frames.number(0, &self.current, writer, at));
        if let Some(reads) = self.memory.own_reads() {
            // SAFETY: `own_reads` vouches for them, and `Stacks` never leaves its thread.
            unsafe {
                self.loaded.cache.remember(registers, reads, CachedWalk { walk, places: self.current.clone(), number })
            };
        }
        number.unwrap_or_else(|| self.complete(None, registers, walk, writer, at))
    }

    /// The number of the stack with the native frames of `cached`, or else of `current`, and then the interpreter's.
    #[inline(never)]
    fn complete(&mut self, cached: Option<usize>, start: Registers, walk: Walk, writer: &mut Writer, at: u64) -> u32 {
        let live = memory::live_part(&self.own_stack, start.stack);
        let caller = self.loaded.interpreter.as_mut().map_or(0, |it| it.stack(live, &mut self.frames, writer, at));
        let number = match cached {
            _ if walk == Walk::ReachedInterpreter && caller == 0 => {
                self.walk(start, false);
                self.frames.number(0, &self.current, writer, at)
            }
            Some(index) => {
                self.loaded.cache.number_under(index, caller, |places| self.frames.number(caller, places, writer, at))
            }
            None => self.frames.number(caller, &self.current, writer, at),
        };
        if self.frames.is_full() {
            self.forget_frames();
        }
        number
    }

    #[cold]
    #[inline(never)]
    fn forget_frames(&mut self) {
        self.frames = Frames::default();
        self.loaded.start_over(self.loaded.unloads);
    }

    fn walk(&mut self, mut registers: Registers, stop_at_interpreter: bool) -> Walk {
        self.memory.begin(&self.own_stack, registers.stack);
        let (mut walk, mut may_be_interpreted) = (Walk::Ended, false);
        self.current.clear();
        for _ in 0..MAX_DEPTH {
            let step = match self.loaded.steps.get(&registers.instruction) {
                Some(step) => step,
                None => self.loaded.learn(registers.instruction, &mut self.frames),
            };
            if step.in_interpreter && stop_at_interpreter && walk == Walk::Ended {
                return Walk::ReachedInterpreter;
            }
            self.current.extend(step.place);
            may_be_interpreted |= step.beside_interpreter;
            if step.is_outermost && walk == Walk::Ended && !may_be_interpreted {
                return Walk::Native;
            }
            let Some(rule) = &step.rule else { break };
            if rule.is_signal {
                walk = Walk::Interrupted;
            }
            let Some(caller) = rule.caller(registers, &mut self.memory) else { break };
            registers = caller;
        }
        walk
    }
}

/// Whether it is the C library or the program's entry. A coroutine's first function has no caller either.
fn starts_threads(object: &Object, function: Option<usize>) -> bool {
    // SAFETY: has no preconditions.
    let entry = unsafe { libc::getauxval(libc::AT_ENTRY) } as usize;
    function == Some(entry) || object.contains(libc::gnu_get_libc_version as *const () as usize)
}

impl Loaded {
    #[cold]
    #[inline(never)]
    fn start_over(&mut self, unloads: u64) {
        *self = Self { unloads, ..Self::default() };
    }

    #[cold]
    #[inline(never)]
    fn tell_unreadable(&mut self, writer: &mut Writer, at: u64) {
        if let Some(reason) = self.unreadable.take() {
            writer.write_fact(at, Fact::Lacks { aspect: Aspect::PythonFrames, reason: &reason });
        }
    }

    #[cold]
    fn learn(&mut self, instruction: usize, frames: &mut Frames) -> &Step {
        // Bad rules and generated code can yield new addresses without end.
        if self.steps.len() > 1 << 18 {
            self.steps.clear();
        }
        let step = host::guarded_deep(|| self.work_out(instruction, frames)).flatten();
        self.steps.with_room(1).entry(instruction).or_insert(step.unwrap_or_default())
    }

    fn work_out(&mut self, instruction: usize, frames: &mut Frames) -> Option<Step> {
        let Some(object) = Object::running(instruction) else {
            return Some(Step { rule: Rule::of_signal_return(instruction), ..Step::default() });
        };
        let (function, rule) = Rule::find(&object, instruction).unzip();
        let (is_outermost, rule) = (matches!(rule, Some(None)) && starts_threads(&object, function), rule.flatten());
        if object.contains(note_unload as *const () as usize) {
            return Some(Step { rule, ..Step::default() });
        }
        let module = self.modules.entry(object.base()).or_insert_with(|| {
            let module = Module::of(&object, instruction);
            let is_named_so = ["python", "pypy"].iter().any(|name| module.file_name().contains(name));
            if self.interpreter.is_none() && (object.path().is_empty() || is_named_so) {
                match Interpreter::find(&object) {
                    Some(Ok(interpreter)) => self.interpreter = Some(Box::new(interpreter)),
                    Some(Err(why)) => self.unreadable = Some(why),
                    None => {}
                }
            }
            Rc::new(module)
        });
        let evaluator = self.interpreter.as_ref().map(|it| it.evaluator).filter(|&it| object.contains(it));
        let beside_interpreter = evaluator.is_some();
        let in_interpreter = beside_interpreter && (function == evaluator || module.file_name().contains("python"));
        let place = Place::Native { module: module.clone(), offset: instruction.wrapping_sub(object.base()) as u64 };
        Some(Step { place: Some(frames.place(place)), rule, is_outermost, in_interpreter, beside_interpreter })
    }
}
