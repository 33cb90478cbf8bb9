//! NVTX's ranges, marks, domains and registered strings.
//!
//! Each function here is called by NVTX with the program's arguments, which are null or what NVTX documents.

use super::Functions;
use super::text::{self, Message};
use crate::{host, recorder};
use cuvet_traces::Fact;
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering};

/// A handle from [`text::handle_for`], or null for the default domain.
type Domain = u64;

const DEFAULT_DOMAIN: Domain = 0;
/// In how many domains a thread can have pushed ranges at once.
const OPEN_DOMAINS: usize = 32;
const NO_PUSH_POP_TRACKING: c_int = -2;
const NOTHING_TO_POP: c_int = -1;

/// NVTX's `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category_colour_and_payload: [u32; 7],
    message_kind: u32,
    message: *const c_void,
}

unsafe fn message_in(attributes: *const Attributes) -> Message {
    // SAFETY: the structure is as long as it says. Programs that only zero it leave the size 0.
    unsafe {
        match attributes.is_null() || (1..size_of::<Attributes>()).contains(&(*attributes).size.into()) {
            true => Message::NONE,
            false => Message::new((*attributes).message_kind, (*attributes).message),
        }
    }
}

/// Lists functions by their places in a table. Each body passes its arguments on to the functions below.
macro_rules! functions {
    ($($place:literal => |$($argument:ident: $type:ty),*| -> $result:ty $body:block)*) => {
        &[$(($place, {
            #[allow(unused_unsafe)]
            unsafe extern "C" fn function($($argument: $type),*) -> $result {
                // SAFETY: the program's promise to NVTX.
                unsafe { $body }
            }
            function as *const ()
        })),*]
    };
}

pub const CORE: &Functions = functions! {
    1 => |event: *const Attributes| -> () { mark(DEFAULT_DOMAIN, message_in(event)) }
    2 => |text: *const c_char| -> () { mark(DEFAULT_DOMAIN, Message::ascii(text)) }
    3 => |text: *const u32| -> () { mark(DEFAULT_DOMAIN, Message::wide(text)) }
    4 => |event: *const Attributes| -> u64 { start(DEFAULT_DOMAIN, message_in(event)) }
    5 => |text: *const c_char| -> u64 { start(DEFAULT_DOMAIN, Message::ascii(text)) }
    6 => |text: *const u32| -> u64 { start(DEFAULT_DOMAIN, Message::wide(text)) }
    7 => |id: u64| -> () { end(id) }
    8 => |event: *const Attributes| -> c_int { push(DEFAULT_DOMAIN, message_in(event)) }
    9 => |text: *const c_char| -> c_int { push(DEFAULT_DOMAIN, Message::ascii(text)) }
    10 => |text: *const u32| -> c_int { push(DEFAULT_DOMAIN, Message::wide(text)) }
    11 => | | -> c_int { pop(DEFAULT_DOMAIN) }
};

pub const WITH_DOMAINS: &Functions = functions! {
    1 => |domain: Domain, event: *const Attributes| -> () { mark(domain, message_in(event)) }
    2 => |domain: Domain, event: *const Attributes| -> u64 { start(domain, message_in(event)) }
    3 => |_domain: Domain, id: u64| -> () { end(id) }
    4 => |domain: Domain, event: *const Attributes| -> c_int { push(domain, message_in(event)) }
    5 => |domain: Domain| -> c_int { pop(domain) }
    10 => |_domain: Domain, text: *const c_char| -> u64 { register(Message::ascii(text)) }
    11 => |_domain: Domain, text: *const u32| -> u64 { register(Message::wide(text)) }
    12 => |name: *const c_char| -> Domain { register(Message::ascii(name)) }
    13 => |name: *const u32| -> Domain { register(Message::wide(name)) }
};

/// Payloads are not read, but these pair with the plain functions. Python's `nvtx` does nothing unless the last says 1.
pub const WITH_PAYLOADS: &Functions = functions! {
    2 => |domain: Domain| -> () { mark(domain, Message::NONE) }
    3 => |domain: Domain| -> c_int { push(domain, Message::NONE) }
    4 => |domain: Domain| -> c_int { pop(domain) }
    5 => |domain: Domain| -> u64 { start(domain, Message::NONE) }
    6 => |_domain: Domain, id: u64| -> () { end(id) }
    7 => |_domain: Domain| -> u8 { 1 }
};

/// `cuvet.range`, for Python programs that have no copy of NVTX.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuvetRangeStart(name: *const c_char) -> u64 {
    // SAFETY: the package passes a C string.
    start(DEFAULT_DOMAIN, unsafe { Message::ascii(name) })
}

#[unsafe(no_mangle)]
extern "C" fn cuvetRangeEnd(id: u64) {
    end(id)
}

fn register(name: Message) -> u64 {
    host::guarded(|| text::handle_for(name.read().as_bytes())).unwrap_or(0)
}

fn mark(domain: Domain, name: Message) {
    recorder::annotate(|notes| notes.write(Fact::Mark { name: &name.read(), domain: text::name_of(domain), time: 0 }));
}

fn begin(id: u64, domain: Domain, name: Message) {
    recorder::annotate(|notes| {
        notes.range_starts(id, &name.read());
        if domain != DEFAULT_DOMAIN {
            notes.write(Fact::RangeDomain { id, domain: text::name_of(domain) });
        }
    });
}

fn end(id: u64) {
    recorder::annotate(|notes| notes.range_ends(id));
}

/// The ids of started ranges are even, and those of pushed ones odd.
fn start(domain: Domain, name: Message) -> u64 {
    static STARTED: AtomicU64 = AtomicU64::new(0);
    let id = 2 * (STARTED.fetch_add(1, Ordering::Relaxed) + 1);
    begin(id, domain, name);
    id
}

/// A thread's pushed ranges. Their ids follow from their places, so only the depths are kept.
struct Pushed {
    thread: Cell<u64>,
    /// A depth of 0 leaves the place free for another domain.
    depths: [Cell<(Domain, u32)>; OPEN_DOMAINS],
}

thread_local! {
    /// Has no destructor, so it still works in the program's own.
    static PUSHED: Pushed =
        const { Pushed { thread: Cell::new(0), depths: [const { Cell::new((0, 0)) }; OPEN_DOMAINS] } };
}

impl Pushed {
    fn place_of(&self, domain: Domain) -> Option<usize> {
        self.depths.iter().position(|it| matches!(it.get(), (open, 1..) if open == domain))
    }

    fn id(&self, place: usize, level: u32) -> u64 {
        static THREADS: AtomicU64 = AtomicU64::new(0);
        if self.thread.get() == 0 {
            self.thread.set(THREADS.fetch_add(1, Ordering::Relaxed) + 1);
        }
        self.thread.get() << 38 | (place as u64) << 33 | u64::from(level) << 1 | 1
    }
}

/// Returns the range's level, from 0, as [`pop`] does.
fn push(domain: Domain, name: Message) -> c_int {
    PUSHED.with(|pushed| {
        let free = || pushed.depths.iter().position(|it| it.get().1 == 0);
        let Some(place) = pushed.place_of(domain).or_else(free) else { return NO_PUSH_POP_TRACKING };
        let (_, level) = pushed.depths[place].get();
        pushed.depths[place].set((domain, level.saturating_add(1)));
        begin(pushed.id(place, level), domain, name);
        level as c_int
    })
}

fn pop(domain: Domain) -> c_int {
    PUSHED.with(|pushed| {
        let Some(place) = pushed.place_of(domain) else { return NOTHING_TO_POP };
        let level = pushed.depths[place].get().1 - 1;
        pushed.depths[place].set((domain, level));
        end(pushed.id(place, level));
        level as c_int
    })
}
