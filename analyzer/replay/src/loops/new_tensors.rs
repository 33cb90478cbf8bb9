//! Holds each new tensor until there is an event for it to go with, and so a run that it belongs to.

use crate::memory::Tensor;
use crate::stacks::Site;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::rc::Rc;

/// How many tensors of threads that only load data wait at most.
const FETCHED_LIMIT: usize = 64;

/// What each thread has made since its latest event.
#[derive(Default)]
pub(super) struct NewTensors {
    by_thread: FxHashMap<u32, Vec<Rc<Tensor>>>,
    /// The newest from threads that only load data. Each goes with the first other thread to use it.
    fetched: VecDeque<Rc<Tensor>>,
}

impl NewTensors {
    pub fn add(&mut self, thread: u32, tensor: Rc<Tensor>, is_from_loader: bool) {
        if is_from_loader {
            self.fetched.drain(..self.fetched.len().saturating_sub(FETCHED_LIMIT));
            self.fetched.push_back(tensor.clone());
        }
        let made = self.by_thread.entry(thread).or_default();
        if made.len() == made.capacity() {
            made.retain(|it| it.freed.get().is_none());
            made.reserve(made.len());
        }
        made.push(tensor);
    }

    #[inline(always)]
    pub fn take(&mut self, thread: u32, site: &Site) -> Option<Rc<Vec<Rc<Tensor>>>> {
        if !self.fetched.is_empty() {
            self.hand_over(thread, site);
        }
        if self.by_thread.is_empty() { None } else { self.by_thread.remove(&thread).map(Rc::new) }
    }

    #[inline(never)]
    fn hand_over(&mut self, thread: u32, site: &Site) {
        self.fetched.retain(|it| {
            let is_taken = it.uses.get().latest_outside_backward == site.number && it.made.origin.thread != thread;
            if is_taken {
                self.by_thread.entry(thread).or_default().push(it.clone());
            }
            !is_taken && it.freed.get().is_none()
        });
    }
}
