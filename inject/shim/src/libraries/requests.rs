//! Reads what a call of NCCL asks of the other ranks. That comes before the call, which may wait for them for ever.

use crate::arch::thunks::Frame;
use crate::host::readable;
use cuvet_traces::library::Request;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// Of an `ncclUniqueId`.
const ID_WORDS: usize = 16;

pub type Reader = fn(&Frame) -> Option<Request>;

/// Where a function takes a unique id by value, among its arguments.
#[inline(always)]
pub fn place_of_id(function: &str) -> Option<usize> {
    matches!(function, "ncclCommInitRank" | "ncclCommInitRankConfig").then_some(2)
}

pub fn join(frame: &Frame, rank: i32, ranks: i32) -> Option<Request> {
    let mut words = frame.structure();
    let id: [u64; ID_WORDS] = std::array::from_fn(|_| words.next().unwrap_or(0));
    Some(Request::Join { id: FxBuildHasher.hash_one(id), rank, ranks })
}

/// Every rank gives the same ids in the same order, so the first stands for all.
pub fn join_by_list(ids: u64, rank: i32, ranks: i32) -> Option<Request> {
    let id = items::<[u64; ID_WORDS]>(ids, 1)?.next()?;
    Some(Request::Join { id: FxBuildHasher.hash_one(id), rank, ranks })
}

pub fn split(communicator: u64, color: i32, key: i32) -> Option<Request> {
    Some(Request::Split { communicator, color, key })
}

pub fn shrink(communicator: u64, excluded: u64, count: i32) -> Option<Request> {
    // Squared, since the hash alone is linear and would make {0, 3} the same as {1, 2}.
    let hashes = items::<i32>(excluded, count.try_into().ok()?)?.map(|it| FxBuildHasher.hash_one(it).wrapping_pow(2));
    Some(Request::Shrink { communicator, excluded: hashes.fold(0, u64::wrapping_add) })
}

pub fn leave(communicator: u64) -> Option<Request> {
    Some(Request::Leave { communicator })
}

pub fn exchange(
    (communicator, stream): (u64, u64),
    (count, datatype): (u64, i32),
    operator: Option<i32>,
    rank: Option<i32>,
) -> Option<Request> {
    Some(Request::Collective { communicator, stream, count, datatype, operator, rank })
}

/// `T` is made of integers.
fn items<T: Copy>(first: u64, count: usize) -> Option<impl Iterator<Item = T>> {
    // SAFETY: readable, as is checked before any is read.
    let item = move |index| unsafe { (first as *const T).add(index).read_unaligned() };
    readable(first as usize, count * size_of::<T>()).then(|| (0..count).map(item))
}
