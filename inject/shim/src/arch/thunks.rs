//! Numbered entry points that stand for a function of any signature.

use super::PAGE;
use super::native::thunks::forward;

pub use super::native::thunks::Frame;
pub(crate) use super::native::thunks::entries;

pub const COUNT: usize = 8192;
const THUNK_BYTES: usize = 24;
/// More than any function in the libraries' table takes on the stack. Even, to keep the stack aligned.
pub(super) const STACK_WORDS: usize = 32;

type Thunks = unsafe extern "C-unwind" fn();

pub fn address(thunks: Thunks, number: usize) -> usize {
    thunks as *const () as usize + number * THUNK_BYTES
}

/// The number of the thunk that starts at `start`.
pub fn number(thunks: Thunks, start: usize) -> Option<usize> {
    let offset = start.checked_sub(address(thunks, 0)).filter(|offset| offset.is_multiple_of(THUNK_BYTES))?;
    Some(offset / THUNK_BYTES).filter(|&number| number < COUNT)
}

/// Defines the thunks, each of which calls `$handle(number, frame)`. An exception that passes one calls `$unwound()`.
macro_rules! define {
    ($name:ident => $handle:path, unwound => $unwound:path) => {
        /// It asks nothing of the unwinder, which is the program's and not the shim's.
        extern "C" fn personality() -> std::ffi::c_int {
            const CONTINUE_UNWIND: std::ffi::c_int = 8;
            $unwound();
            CONTINUE_UNWIND
        }

        $crate::arch::thunks::entries!($name, $handle, personality);
    };
}
pub(crate) use define;

impl Frame {
    /// Makes the call, and gives the low half of the integer that it returned.
    ///
    /// # Safety
    /// `function` is what the caller meant to call.
    pub unsafe fn forward_to(&mut self, function: usize, is_readable: impl FnOnce(usize) -> bool) -> u32 {
        // A coroutine's stack can end just above the caller's frame.
        let start = self.stack as usize;
        let page_end = start.next_multiple_of(PAGE);
        let in_page = (page_end - start) / size_of::<u64>();
        let is_cut_short = in_page < STACK_WORDS && !is_readable(page_end);
        // SAFETY: that many words can be read, and the rest is the program's own call.
        unsafe { forward(self, function, if is_cut_short { in_page } else { STACK_WORDS }) };
        self.returned[0] as u32
    }

    /// The integer and pointer arguments, of a function that takes no float. Each may be taken only if the function
    /// has it.
    pub fn arguments(&self) -> impl Iterator<Item = u64> {
        let registers = self.integers.into_iter().enumerate();
        let plain = registers.filter(|&(place, _)| Some(place) != self.register_of_structure());
        plain.map(|(_, word)| word).chain(words_at(self.stack))
    }

    /// The words of the structure that was [expected](Self::expect_structure), and no more than it has.
    pub fn structure(&self) -> impl Iterator<Item = u64> {
        words_at(self.register_of_structure().map_or(self.stack, |place| self.integers[place] as *const u64))
    }
}

fn words_at(start: *const u64) -> impl Iterator<Item = u64> {
    // SAFETY: each is taken only if the caller passed it.
    (0..STACK_WORDS).map(move |index| unsafe { start.add(index).read_unaligned() })
}
