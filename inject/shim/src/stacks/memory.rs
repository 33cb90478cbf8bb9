//! Reads of the program's memory that cannot fault, wherever the address came from.

use std::ops::Range;

const PAGE: usize = 4096;
const WORD: usize = size_of::<usize>();
/// With no limit on its size, the main thread's stack is said to reach down to the heap, which then grows into it.
const TRUSTED_STACK_BYTES: usize = 8 << 20;

/// Reads words off a stack: directly from the live part of the thread's own, and elsewhere, as on a coroutine's or a
/// signal handler's, once the kernel has vouched for the page.
pub struct StackReader {
    readable: Range<usize>,
}

impl StackReader {
    #[inline(always)]
    pub fn new(own_stack: &Range<usize>, pointer: usize) -> Self {
        Self { readable: if own_stack.contains(&pointer) { pointer..own_stack.end } else { 0..0 } }
    }

    #[inline(always)]
    pub fn word(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(WORD) {
            return None;
        }
        if !self.readable.contains(&address) {
            self.readable = readable_page(address)?;
        }
        // SAFETY: aligned and readable.
        Some(unsafe { (address as *const usize).read_volatile() })
    }
}

/// The calling thread's stack, or an empty range.
pub fn own_stack() -> Range<usize> {
    let (mut start, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only once they are filled in.
    unsafe {
        let mut attributes = std::mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
            libc::pthread_attr_destroy(&mut attributes);
        }
    }
    let end = start as usize + size;
    end - size.min(TRUSTED_STACK_BYTES)..end & !(WORD - 1)
}

/// The page of `address`, if it can be read.
#[cold]
pub fn readable_page(address: usize) -> Option<Range<usize>> {
    const NO_SUCH_ACTION: libc::c_long = -1;
    let page = address & !(PAGE - 1);
    // SAFETY: the kernel reads the set, and only then refuses the action. No sandbox forbids this call.
    let refusal = unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, NO_SUCH_ACTION, page + WORD, 0usize, WORD);
        *libc::__errno_location()
    };
    (refusal == libc::EINVAL).then(|| page..page + PAGE)
}

/// Has the kernel copy memory that another thread may unmap at any moment, and keeps the latest piece.
#[derive(Default)]
pub struct Copier {
    start: usize,
    bytes: Vec<u8>,
}

impl Copier {
    pub fn forget(&mut self) {
        self.bytes.clear();
    }

    pub fn read(&mut self, pid: libc::pid_t, address: usize, length: usize) -> Option<&[u8]> {
        let end = address.checked_add(length)?;
        if address < self.start || end > self.start + self.bytes.len() {
            // From the start of the page, since a frame's callers mostly lie just below it.
            self.start = address & !(PAGE - 1);
            self.bytes.resize(end - self.start, 0);
            let into = libc::iovec { iov_base: self.bytes.as_mut_ptr().cast(), iov_len: self.bytes.len() };
            let from = libc::iovec { iov_base: self.start as *mut _, ..into };
            // SAFETY: the buffer is as long as the copy, and the kernel checks the source.
            let copied = unsafe { libc::process_vm_readv(pid, &into, 1, &from, 1, 0) };
            self.bytes.truncate(copied.max(0) as usize);
        }
        self.bytes.get(address - self.start..end - self.start)
    }
}
