//! Which loaded objects make up the driver.
//!
//! Mostly that is one. But the file that the program opens, the *front*, may only forward to another, as WSL2's
//! libcuda.so.1 does. The program can then get a function from either, since the resolver answers from behind the front.
//!
//! The front is the first library that the program gets a function from and whose file name or soname starts with
//! `libcuda.so`. A call goes through it if it has the function, and is recorded once.

use crate::elf::Object;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering};

const MOST_FILES: usize = 4;

/// The [`identity`] of each file, the front first. Without a lock, so that a forked child can inherit none.
static FILES: [AtomicU64; MOST_FILES] = [const { AtomicU64::new(0) }; MOST_FILES];

/// Another library may be loaded where one was closed.
fn identity(object: &Object) -> u64 {
    FxBuildHasher.hash_one((object.base(), object.path()))
}

fn loaded(slot: &AtomicU64) -> Option<Object> {
    let wanted = Some(slot.load(Ordering::Acquire)).filter(|&it| it != 0)?;
    Object::find(|object| identity(object) == wanted)
}

pub fn front() -> Option<Object> {
    loaded(&FILES[0])
}

/// Those that are still loaded, the front first.
pub fn all() -> impl Iterator<Item = Object> {
    FILES.iter().filter_map(loaded)
}

pub fn contains(object: &Object) -> bool {
    let wanted = identity(object);
    FILES.iter().any(|slot| slot.load(Ordering::Acquire) == wanted)
}

/// Forgets all other files.
pub fn start_with(front: &Object) {
    FILES[1..].iter().for_each(|slot| slot.store(0, Ordering::Release));
    FILES[0].store(identity(front), Ordering::Release);
}

/// Gives whether it is one of the files now.
pub fn add(object: &Object) -> bool {
    let take = |slot: &AtomicU64| {
        let before = slot.load(Ordering::Acquire);
        loaded(slot).is_none()
            && slot.compare_exchange(before, identity(object), Ordering::AcqRel, Ordering::Acquire).is_ok()
    };
    FILES[1..].iter().any(|slot| contains(object) || take(slot))
}

pub fn is_driver(object: &Object) -> bool {
    is_driver_file(object.path())
        || object.soname().is_some_and(|name| is_driver_file(name.to_bytes()))
        || contains(object)
}

pub fn is_driver_file(path: &[u8]) -> bool {
    path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(b"libcuda.so"))
}
