//! Tells the lifetimes of a process's allocations what its work may use.

use super::{Process, Step};
use crate::objects::words_of;

impl Process {
    /// A copy, a memset or a collective.
    #[inline]
    pub(super) fn uses(&self, step: &mut Step, addresses: impl IntoIterator<Item = u64>) {
        if let Some(lifetimes) = step.ledger.lifetimes.get_mut(self.number) {
            lifetimes.submit(step.ledger.in_use.serial, std::iter::empty());
            addresses.into_iter().for_each(|address| lifetimes.confirm(address));
        }
    }

    /// A word that is known to be a pointer of the latest work.
    #[inline(always)]
    pub(super) fn uses_argument(&self, step: &mut Step, address: u64) {
        if let Some(lifetimes) = step.ledger.lifetimes.get_mut(self.number) {
            lifetimes.confirm(address);
        }
    }

    /// A kernel whose parameters point into no memory gets at it in some other way.
    #[inline]
    pub(super) fn kernel_may_use(&self, step: &mut Step, parameters: &[u8]) {
        if let Some(lifetimes) = step.ledger.lifetimes.get_mut(self.number) {
            lifetimes.submit(step.ledger.in_use.serial, words_of(parameters));
            if !words_of(parameters).any(|word| self.memory.is_live(word)) {
                lifetimes.hide();
            }
        }
    }

    pub(super) fn may_use_any(&self, step: &mut Step) {
        self.kernel_may_use(step, &[]);
    }
}
