//! Names the calls of a trace. Replay keeps a great many sites, so the calls from one place share all that they can.

use super::{Mark, Source};
use cuvet_traces::library::Library;
use cuvet_traces::{Call, Origin};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::hash::BuildHasher;
use std::rc::Rc;

/// How many callers are kept at hand. A framework's step has about a thousand.
const RECENT_CALLERS: usize = 1 << 14;

/// Stands for the function in the site of a tensor's allocation or free.
pub const TENSOR_ALLOCATOR: &str = "CUDACachingAllocator";

#[inline]
pub fn end_of(call: &Call) -> u64 {
    call.start.saturating_add(call.duration)
}

/// Names one call of a trace.
#[derive(Clone, Debug)]
pub struct Site {
    /// Numbers the process's calls from 1.
    pub number: u64,
    /// As [`Call::start`].
    pub start: u64,
    pub(crate) caller: Rc<Caller>,
}

impl Site {
    /// This site, with the number and time of a later call.
    pub(crate) fn at_time_of(&self, later: &Self) -> Self {
        Self { caller: self.caller.clone(), ..*later }
    }

    /// This call as part of another thread's work, and at that thread's place if it is known.
    pub(crate) fn on_behalf_of(&self, thread: u32, source: Option<Rc<Source>>) -> Self {
        let (origin, source) = (Origin { thread, ..self.origin }, source.or_else(|| self.source.clone()));
        Self { caller: Rc::new(Caller { origin, source, ..Caller::clone(self) }), ..*self }
    }

    pub fn without_source(&self) -> Self {
        Self { caller: Rc::new(Caller { source: None, ..Caller::clone(self) }), ..*self }
    }

    /// Whether a library's call made this one, and not to allocate for the program.
    pub(crate) fn is_for_library(&self) -> bool {
        self.inside.as_ref().is_some_and(|it| !matches!(&*it.function, "ncclMemAlloc" | "cublasAlloc"))
    }

    /// The name of [`Self::owning_library`], or of one like cuFFT whose calls are not recorded.
    pub fn keeper(&self) -> Option<String> {
        let unrecorded = || self.source.as_ref().filter(|_| self.inside.is_none())?.math_library().map(str::to_owned);
        self.owning_library().map(|it| it.to_string()).or_else(unrecorded)
    }

    /// The library for whose own use the call allocated, on the program's thread or on one of its own.
    pub fn owning_library(&self) -> Option<Library> {
        match &self.inside {
            Some(inside) => Some(inside.library).filter(|_| self.is_for_library()),
            None => self.source.as_ref()?.stack().iter().find_map(|frame| Library::of_file(frame.module.as_ref()?)),
        }
    }
}

impl std::ops::Deref for Site {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}

/// Who called what, and inside what.
#[derive(Clone, Debug)]
pub struct Caller {
    /// Numbers the analyzed traces from 1.
    pub trace: u32,
    pub origin: Origin,
    pub function: Rc<str>,
    /// `None` without a call stack.
    pub source: Option<Rc<Source>>,
    /// The library's call that made this one.
    pub inside: Option<Rc<Inside>>,
    pub(crate) ranges: Option<Rc<Vec<Rc<str>>>>,
    /// It is in a range that the options leave out of loops and budgets.
    pub(crate) is_ignored: bool,
    /// It is outside the part of the trace that is judged, and so ignored too.
    pub is_outside: bool,
}

impl Caller {
    /// Those that its thread has begun and that have not ended, outermost first.
    pub fn ranges(&self) -> &[Rc<str>] {
        self.ranges.as_deref().map_or(&[], Vec::as_slice)
    }

    pub fn range_names(&self) -> Vec<String> {
        self.ranges().iter().map(Rc::to_string).collect()
    }

    /// Whether it is one of the trace's numbered calls, and not a pool's word between two of them.
    pub fn is_call(&self) -> bool {
        !self.function.starts_with("nvtx") && *self.function != *TENSOR_ALLOCATOR
    }

    #[inline]
    pub fn has(&self, mark: Mark) -> bool {
        self.source.as_ref().is_some_and(|it| it.has(mark))
    }

    /// As [`Source::has_lines`].
    pub fn has_lines(&self) -> bool {
        self.source.as_ref().is_some_and(|it| it.has_lines)
    }

    /// Whether both calls are known to come from one operator at one line.
    pub fn shares_operation(&self, other: &Self) -> bool {
        let cause = |it: &Self| it.source.as_ref().filter(|it| it.has_lines).map(|it| it.cause());
        cause(self).is_some_and(|own| Some(own) == cause(other))
    }

    /// A caching allocator asks whether its blocks' events are done, and never waits for one by asking again.
    pub fn is_in_allocator(&self) -> bool {
        self.has(Mark::Allocator)
    }

    #[inline]
    pub fn is_in_backward(&self) -> bool {
        self.has(Mark::AutogradEngine) || self.has(Mark::Backward)
    }

    /// Equal for calls from one place in the program; `None` without a call stack.
    pub fn key(&self) -> Option<u64> {
        self.source.as_ref().map(|source| source.key)
    }
}

struct Recent {
    stack: u32,
    era: u64,
    caller: Rc<Caller>,
}

/// The callers of recent calls.
#[derive(Default)]
pub(crate) struct Callers {
    recent: Vec<Option<Recent>>,
    era: u64,
    functions: FxHashSet<Rc<str>>,
}

impl Callers {
    /// A process, a stack, or the ranges around a thread may have changed.
    pub fn outdate(&mut self) {
        self.era += 1;
    }

    pub fn intern(&mut self, function: &str) -> Rc<str> {
        self.functions.get(function).cloned().unwrap_or_else(|| {
            let function = Rc::<str>::from(function);
            self.functions.insert(function.clone());
            function
        })
    }

    /// Or else the slot for it. A caller that was made inside an earlier call of a library keeps that call.
    #[inline(always)]
    pub fn get(
        &self,
        (origin, is_inside): (Origin, bool),
        (function, stack): (&str, u32),
    ) -> Result<&Rc<Caller>, usize> {
        // A reader keeps each name at one address, which is quicker to hash than the text.
        let who = u64::from(origin.thread ^ origin.process << 16) << 32 | u64::from(stack);
        let slot =
            FxBuildHasher.hash_one((function.as_ptr().addr() + usize::from(is_inside), who)) as usize % RECENT_CALLERS;
        let is_same = |it: &&Recent| {
            (it.stack, it.era, it.caller.origin) == (stack, self.era, origin)
                && it.caller.inside.is_some() == is_inside
                && *it.caller.function == *function
        };
        self.recent.get(slot).and_then(Option::as_ref).filter(is_same).map(|it| &it.caller).ok_or(slot)
    }

    pub fn set(&mut self, slot: usize, stack: u32, caller: Rc<Caller>) {
        self.recent.resize_with(RECENT_CALLERS, || None);
        self.recent[slot] = Some(Recent { stack, era: self.era, caller });
    }
}

/// A library's call that has called the driver.
#[derive(Debug)]
pub struct Inside {
    pub library: Library,
    pub function: Box<str>,
    pub(crate) origin: Origin,
    pub(crate) calls_before: u64,
}
