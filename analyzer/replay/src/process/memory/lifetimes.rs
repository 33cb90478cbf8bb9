//! Tells the lifetimes of a process's allocations what its work may use.

use crate::process::{Process, Step};

impl Process {
    /// A copy, a memset or a collective.
    #[inline]
    pub(crate) fn uses(&self, step: &mut Step, addresses: impl IntoIterator<Item = u64>) {
        if let Some(lifetimes) = step.ledger.lifetimes.get_mut(self.number) {
            lifetimes.submit(step.ledger.in_use.serial);
            addresses.into_iter().for_each(|address| lifetimes.confirm(address));
        }
    }

    /// A kernel whose parameters point into no memory gets at it in some other way.
    #[inline(always)]
    pub(crate) fn kernel_may_use(&self, step: &mut Step) {
        if let Some(lifetimes) = step.ledger.lifetimes.get_mut(self.number) {
            lifetimes.submit(step.ledger.in_use.serial);
            if self.memory.pointers.is_empty() {
                lifetimes.hide();
            }
        }
    }

    /// No signature is certain to name all that a kernel uses.
    pub(crate) fn suspect_pointers(&self, step: &mut Step) {
        if let Some(lifetimes) = step.ledger.lifetimes.get_mut(self.number) {
            self.memory.pointed_at().for_each(|word| lifetimes.suspect(word));
        }
    }
}
