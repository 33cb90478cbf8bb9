//! Small blocks, as equal slots of one-page slabs. An empty slab goes back to the kernel.
//!
//! Nothing here waits for a lock, whose holder may be a thread that a signal has interrupted, or that a `fork` has
//! left behind. An allocation takes another arena, and a free is left for the lock's next holder.

use super::pages;
use crate::arch::page_size;
use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

/// The slots of class `n` have `n + 1` times this many bytes, and are aligned to it.
const STEP: usize = 32;
const CLASSES: usize = 31;

/// The start of a slab's page. The slots follow.
#[repr(align(32))]
struct Slab {
    /// `None` for a slab of one block, made while all arenas were locked.
    arena: Option<&'static Arena>,
    class: usize,
    live: usize,
    free: *mut Slot,
    previous: *mut Slab,
    next: *mut Slab,
}

struct Slot {
    next: *mut Slot,
}

/// For each class, the first of the slabs that have a free slot.
struct Lists([*mut Slab; CLASSES]);

struct Arena {
    is_locked: AtomicBool,
    lists: UnsafeCell<Lists>,
    /// Blocks that were freed while it was locked.
    deferred: AtomicPtr<Slot>,
}

// SAFETY: only the holder of the lock reaches the lists and changes their slabs.
unsafe impl Sync for Arena {}

static ARENAS: [Arena; 8] = [const {
    Arena {
        is_locked: AtomicBool::new(false),
        lists: UnsafeCell::new(Lists([null_mut(); CLASSES])),
        deferred: AtomicPtr::new(null_mut()),
    }
}; 8];

/// `None` if no slot is large enough.
#[inline(always)]
pub fn class_of(layout: Layout) -> Option<usize> {
    Some(layout.size().saturating_sub(1) / STEP).filter(|&class| class < CLASSES && layout.align() <= STEP)
}

/// Null if there is no memory.
#[inline(never)]
pub fn allocate(class: usize) -> *mut u8 {
    let shared = ARENAS.iter().find_map(|arena| arena.try_with(|lists| lists.take(arena, class)));
    let alone = || new_slab(None, class).map(|slab| slab.wrapping_add(1).cast());
    shared.unwrap_or_else(alone).map_or(null_mut(), <*mut Slot>::cast)
}

/// # Safety
/// `block` came from [`allocate`], and is not used again.
#[inline(never)]
pub unsafe fn free(block: *mut u8) {
    let slot = block.cast::<Slot>();
    // SAFETY: a live block keeps its slab, whose arena never changes.
    let Some(arena) = (unsafe { (*slab_of(slot)).arena }) else {
        // SAFETY: the slab has no other block.
        return unsafe { pages::unmap(slab_of(slot).cast(), page_size()) };
    };
    // SAFETY: the slot is live, and of this arena.
    if arena.try_with(|lists| unsafe { lists.put(slot) }).is_none() {
        _ = arena.deferred.fetch_update(Ordering::Release, Ordering::Relaxed, |next| {
            // SAFETY: the slot is ours until the exchange succeeds.
            unsafe { slot.write(Slot { next }) };
            Some(slot)
        });
    }
}

fn slab_of(slot: *mut Slot) -> *mut Slab {
    slot.map_addr(|address| address & !(page_size() - 1)).cast()
}

fn new_slab(arena: Option<&'static Arena>, class: usize) -> Option<*mut Slab> {
    let (page, bytes) = (Some(pages::map(page_size())).filter(|page| !page.is_null())?, (class + 1) * STEP);
    let free = (size_of::<Slab>()..=page_size() - bytes).step_by(bytes).fold(null_mut(), |next, offset| {
        let slot = page.wrapping_add(offset).cast::<Slot>();
        // SAFETY: aligned, and inside the new page.
        unsafe { slot.write(Slot { next }) };
        slot
    });
    let slab = page.cast::<Slab>();
    // SAFETY: the slots leave this much of the new page.
    unsafe { slab.write(Slab { arena, class, live: 0, free, previous: null_mut(), next: null_mut() }) };
    Some(slab)
}

impl Arena {
    /// `None` if the arena is locked.
    fn try_with<T>(&self, work: impl FnOnce(&mut Lists) -> T) -> Option<T> {
        if self.is_locked.swap(true, Ordering::Acquire) {
            return None;
        }
        // SAFETY: this call holds the lock.
        let lists = unsafe { &mut *self.lists.get() };
        let mut deferred = self.deferred.swap(null_mut(), Ordering::Acquire);
        while !deferred.is_null() {
            // SAFETY: `free` has linked live slots of this arena.
            unsafe {
                let next = (*deferred).next;
                lists.put(std::mem::replace(&mut deferred, next));
            }
        }
        let outcome = work(lists);
        self.is_locked.store(false, Ordering::Release);
        Some(outcome)
    }
}

impl Lists {
    fn take(&mut self, arena: &'static Arena, class: usize) -> Option<*mut Slot> {
        if self.0[class].is_null() {
            self.0[class] = new_slab(Some(arena), class)?;
        }
        let slab = self.0[class];
        // SAFETY: a listed slab is mapped, and has a free slot.
        unsafe {
            let slot = (*slab).free;
            ((*slab).free, (*slab).live) = ((*slot).next, (*slab).live + 1);
            if (*slab).free.is_null() {
                self.unlink(slab);
            }
            Some(slot)
        }
    }

    /// # Safety
    /// `slot` is live, and of this arena.
    unsafe fn put(&mut self, slot: *mut Slot) {
        let slab = slab_of(slot);
        // SAFETY: the slot keeps its slab mapped. A slab is listed exactly if it has a free slot.
        unsafe {
            if (*slab).free.is_null() {
                self.link(slab);
            }
            slot.write(Slot { next: (*slab).free });
            ((*slab).free, (*slab).live) = (slot, (*slab).live - 1);
            // A class keeps its last slab, or each short-lived block would cost two system calls.
            if (*slab).live == 0 && !((*slab).previous.is_null() && (*slab).next.is_null()) {
                self.unlink(slab);
                pages::unmap(slab.cast(), page_size());
            }
        }
    }

    /// # Safety
    /// `slab` is of this arena, and not listed.
    unsafe fn link(&mut self, slab: *mut Slab) {
        // SAFETY: it and the listed slabs are mapped.
        unsafe {
            let next = std::mem::replace(&mut self.0[(*slab).class], slab);
            ((*slab).previous, (*slab).next) = (null_mut(), next);
            if !next.is_null() {
                (*next).previous = slab;
            }
        }
    }

    /// # Safety
    /// `slab` is listed here.
    unsafe fn unlink(&mut self, slab: *mut Slab) {
        // SAFETY: the listed slabs are mapped.
        unsafe {
            let (previous, next) = ((*slab).previous, (*slab).next);
            match previous.is_null() {
                true => self.0[(*slab).class] = next,
                false => (*previous).next = next,
            }
            if !next.is_null() {
                (*next).previous = previous;
            }
        }
    }
}
