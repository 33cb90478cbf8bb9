//! The C library's functions that hand memory to the kernel, free it, or set up signals.
//!
//! The kernel does not fault on a protected page: the system call fails. So each such call borrows its buffer's pages.
//! The shim exports none of these. The loader rewrites the program's references, and only under `--check-host`.

use super::pages::{Borrower, around};
use super::system_calls::{self, Buffers, READS, WRITES};
use super::{filter, is_in_driver, is_on, note_with_stack, overlap, signals, state};
use crate::elf::Object;
use crate::elf::scope::Next;
use crate::layers::shared::peek;
use crate::spool::clock;
use cuvet_traces::HostCheck;
use libc::{SA_NODEFER, SA_RESETHAND, SA_RESTART, c_int, sigaction, sigset_t};
use std::ffi::CStr;
use std::io::Error;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// None has more arguments than `syscall`, or one that is no integer or pointer.
type Wrapper = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, usize) -> usize;

#[derive(Clone, Copy)]
struct Call {
    function: &'static Next,
    arguments: [usize; 7],
}

macro_rules! wrappers {
    ($call:ident; $($($name:ident)|+ => $body:expr;)*) => {
        static WRAPPERS: &[(&Next, Wrapper)] = &[$($({
            static NEXT: Next = Next::new(concat!(stringify!($name), "\0"));
            unsafe extern "C-unwind" fn wrapper(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize) -> usize {
                let $call = Call { function: &NEXT, arguments: [a, b, c, d, e, f, g] };
                $body
            }
            (&NEXT, wrapper)
        }),+),*];
    };
}

// The numbers are places of arguments.
wrappers! { call;
    read | pread | pread64 | recv | recvfrom | __read_chk | __pread_chk | __pread64_chk | __recv_chk | __recvfrom_chk
        => call.buffer(1, WRITES);
    write | pwrite | pwrite64 | send | sendto => call.buffer(1, READS);
    getrandom => call.buffer(0, WRITES);
    fread | fread_unlocked => call.items(1, WRITES);
    __fread_chk | __fread_unlocked_chk => call.items(2, WRITES);
    fwrite | fwrite_unlocked => call.items(1, READS);
    readv | preadv | preadv64 | preadv2 | preadv64v2 | process_vm_readv => call.vector(1, WRITES);
    writev | pwritev | pwritev64 | pwritev2 | pwritev64v2 | process_vm_writev => call.vector(1, READS);
    recvmsg => call.message(1, WRITES);
    sendmsg => call.message(1, READS);
    sendmmsg | recvmmsg | vmsplice | aio_read | aio_read64 | aio_write | aio_write64 | lio_listio | lio_listio64
        => call.any_memory();
    mlock | mlock2 => call.transfer([bytes_at(call.arguments[0], call.arguments[1])].into_iter(), 0, READS);
    // The numbers of these are how many of the first arguments may be pointers.
    chdir | chmod | chown | lchown | creat | creat64 | mkdir | mkfifo | rmdir | unlink | truncate | truncate64 | open
        | open64 | __open_2 | __open64_2 | access | getcwd | __getcwd_chk | getentropy | gethostname | memfd_create | pipe
        | pipe2 | poll | __poll_chk | sysinfo | times | uname => call.lending(1);
    openat | openat64 | __openat_2 | __openat64_2 | faccessat | mkdirat | unlinkat | link | symlink | rename | readlink
        | __readlink_chk | stat | stat64 | lstat | lstat64 | fstat | fstat64 | statfs | statfs64 | fstatfs | fstatfs64
        | getdents64 | bind | connect | clock_gettime | clock_getres | getitimer | getrlimit | getrlimit64 | setrlimit
        | setrlimit64 | getrusage | nanosleep | epoll_wait | eventfd_read | msgsnd | msgrcv | mq_send
        | mq_receive | semop | timerfd_gettime => call.lending(2);
    fstatat | fstatat64 | __xstat | __xstat64 | __lxstat | __lxstat64 | __fxstat | __fxstat64 | readlinkat | accept
        | accept4 | getpeername | getsockname | setitimer | sched_getaffinity | sched_setaffinity | sigtimedwait
        | sigwaitinfo | mincore | sendfile | sendfile64 | getxattr | setxattr => call.lending(3);
    statx | renameat | linkat | socketpair | getsockopt | setsockopt | select | epoll_ctl | clock_nanosleep
        | prlimit | prlimit64 | splice | copy_file_range | mq_timedsend | mq_timedreceive | semtimedop
        | timerfd_settime => call.lending(5);
    ioctl | fcntl | fcntl64 | prctl | msgctl | semctl | shmctl => call.repeatable();
    setvbuf | setbuf | setbuffer => call.set_buffer();
    syscall => match system_calls::buffers_of(call.arguments[0] as libc::c_long) {
        Some(Buffers::One(place, writes)) => call.buffer(place + 1, writes),
        Some(Buffers::Vector(place, writes)) => call.vector(place + 1, writes),
        Some(Buffers::Message(place, writes)) => call.message(place + 1, writes),
        Some(Buffers::Any) => call.any_memory(),
        None => call.repeatable(),
    };

    free => call.free();
    realloc => call.reallocate();
    munmap => call.unmap();
    mprotect | pkey_mprotect | mremap => call.remap();

    sigaction | __sigaction => call.set_action();
    signal | bsd_signal => call.set_handler(SA_RESTART);
    sysv_signal | __sysv_signal => call.set_handler(SA_RESETHAND | SA_NODEFER);
    sigprocmask | pthread_sigmask => call.set_mask();
    sigsuspend => call.with_mask(0);
    pthread_attr_setsigmask_np => call.with_mask(1);
    ppoll => call.with_mask(3);
    epoll_pwait => call.with_mask(4);
    pselect => call.with_mask(5);
}

/// Compares byte by byte, since `dlsym` must not call the C library for a name that is not the shim's.
pub fn is_wanted(name: impl Iterator<Item = u8> + Clone) -> bool {
    let is_named =
        |next: &Next| next.name().to_bytes_with_nul().iter().zip(name.clone().chain([0])).all(|(&a, b)| a == b);
    is_on() && WRAPPERS.iter().any(|(next, _)| is_named(next))
}

/// What to give code that asked for `name` and would have got `found`. Another definition than the usual one is kept.
pub fn wrapper_for(found: usize, name: &CStr) -> usize {
    let Some(&(next, wrapper)) = WRAPPERS.iter().find(|(next, _)| next.name() == name) else { return found };
    let is_libcs = |it: Object| it.has_code_at(found) && system_calls::stands_for_libc(&it);
    if found == 0 || found != next.address() || !Object::containing(found).is_some_and(is_libcs) {
        return found;
    }
    if matches!(name.to_bytes(), b"free" | b"realloc") && USABLE_SIZE.load(Relaxed) == 0 {
        let size_of = |it: Object| it.exports().find(|it| it.name == c"malloc_usable_size")?.definition;
        let Some(function) = Object::containing(found).and_then(size_of) else { return found };
        USABLE_SIZE.store(function, Relaxed);
    }
    wrapper as usize
}

/// The function that the wrapper at `address` stands for.
pub fn behind_wrapper(address: usize) -> Option<usize> {
    WRAPPERS.iter().find(|&&(_, wrapper)| wrapper as usize == address).map(|(next, _)| next.known_address())
}

/// The `malloc_usable_size` of the allocator whose `free` is wrapped.
static USABLE_SIZE: AtomicUsize = AtomicUsize::new(0);

fn bytes_at(start: usize, length: usize) -> Range<usize> {
    start..start.saturating_add(length)
}

/// An array of `iovec`, as far as it can be read.
fn buffers_of(list: usize, count: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    const MOST: usize = 1024;
    let (list, count) = (list as *const [usize; 2], if filter::is_empty() { 0 } else { count.min(MOST) });
    (0..count).map_while(move |at| peek(list.wrapping_add(at).into())).map(|[start, length]| bytes_at(start, length))
}

impl Call {
    fn make(self) -> usize {
        let [a, b, c, d, e, f, g] = self.arguments;
        // SAFETY: the wrapper was given out in place of this function, which ignores the arguments that it lacks.
        unsafe { std::mem::transmute::<usize, Wrapper>(self.function.known_address())(a, b, c, d, e, f, g) }
    }

    fn with<T>(mut self, place: usize, pointer: *const T) -> Self {
        self.arguments[place] = pointer as usize;
        self
    }

    fn name(self) -> &'static str {
        self.function.name().to_str().unwrap_or_default()
    }

    /// A pointer and then a length.
    fn buffer(self, place: usize, writes: bool) -> usize {
        self.transfer([bytes_at(self.arguments[place], self.arguments[place + 1])].into_iter(), 1, writes)
    }

    /// A pointer first, and at `place` the size of an item and then their number.
    fn items(self, place: usize, writes: bool) -> usize {
        let (size, count) = (self.arguments[place], self.arguments[place + 1]);
        self.transfer([bytes_at(self.arguments[0], size.saturating_mul(count))].into_iter(), size, writes)
    }

    fn vector(self, place: usize, writes: bool) -> usize {
        self.transfer(buffers_of(self.arguments[place], self.arguments[place + 1] as u32 as usize), 1, writes)
    }

    fn message(self, place: usize, writes: bool) -> usize {
        let header =
            (!filter::is_empty()).then(|| peek((self.arguments[place] as *const libc::msghdr).into())).flatten();
        let (list, count) = header.map_or((0, 0), |it| (it.msg_iov as usize, it.msg_iovlen));
        self.transfer(buffers_of(list, count), 1, writes)
    }

    /// It does nothing if it fails, so it is made again with all pages on loan. An `ioctl` may name memory anywhere.
    fn repeatable(self) -> usize {
        let outcome = self.make();
        if outcome as c_int != -1 || Error::last_os_error().raw_os_error() != Some(libc::EFAULT) || filter::is_empty() {
            return outcome;
        }
        self.with_all_pages()
    }

    /// What it does with the memory is not looked up, so it counts as no use.
    fn lending(self, pointers: usize) -> usize {
        let is_pinned = |&pointer: &usize| filter::may_hold(&bytes_at(pointer, 1));
        if self.arguments[..pointers].iter().any(is_pinned) { self.with_all_pages() } else { self.make() }
    }

    fn with_all_pages(self) -> usize {
        let borrower = Borrower::Call(&raw const self as usize);
        state::with(|state| state.pages.lend(borrower, 0..usize::MAX));
        let outcome = self.make();
        state::with(|state| state.pages.end_loans(borrower));
        outcome
    }

    /// The call gives how many units of `unit` bytes it has moved, from the first buffer on.
    fn transfer(self, buffers: impl Iterator<Item = Range<usize>> + Clone, unit: usize, writes: bool) -> usize {
        let (borrower, mut has_borrowed) = (Borrower::Call(&raw const self as usize), false);
        for buffer in buffers.clone().filter(filter::may_hold) {
            has_borrowed = true;
            state::with(|state| state.pages.lend(borrower, around(&buffer)));
        }
        if !has_borrowed {
            return self.make();
        }
        let (began, outcome) = (clock::ticks(), self.make());
        let mut left = if is_in_driver() { 0 } else { ((outcome as isize).max(0) as usize).saturating_mul(unit) };
        for buffer in buffers {
            let moved = bytes_at(buffer.start, buffer.len().min(left));
            left -= moved.len();
            if !moved.is_empty() && state::with(|state| state.pages.touch(&moved, writes, began)) == Some(true) {
                let (address, bytes, function) = (moved.start as u64, moved.len() as u64, Some(self.name()));
                note_with_stack(|stack| HostCheck::Touched { address, bytes, writes, function, stack });
            }
        }
        state::with(|state| state.pages.end_loans(borrower));
        outcome
    }

    /// Its buffers are not looked up, and some are used after it has returned.
    fn any_memory(self) -> usize {
        if super::pages::has_watches() {
            state::with(|state| {
                if state.pages.lift(|_| true) {
                    state.unwatched("copies that were under way at asynchronous or batched input or output");
                }
            });
        }
        self.make()
    }

    fn block(self) -> Range<usize> {
        let start = self.arguments[0];
        if start == 0 || filter::is_empty() {
            return 0..0;
        }
        type UsableSize = unsafe extern "C" fn(usize) -> usize;
        // SAFETY: it was found before the wrapper was given out, and the program says that this is a live block.
        bytes_at(start, unsafe { std::mem::transmute::<usize, UsableSize>(USABLE_SIZE.load(Relaxed))(start) })
    }

    /// Stops following memory that is about to go, and gives whether it was followed.
    fn release(bytes: &Range<usize>) -> bool {
        let forget =
            |it: &mut state::State| it.forget(|it| overlap(&it.bytes, bytes).is_some()) | it.nodes.forget(bytes);
        filter::may_hold(bytes) && state::with(forget) == Some(true)
    }

    fn note_freed(self, block: Range<usize>) {
        if !is_in_driver() {
            let (address, bytes, function) = (block.start as u64, block.len() as u64, self.name());
            note_with_stack(|stack| HostCheck::Freed { address, bytes, function, stack });
        }
    }

    fn free(self) -> usize {
        self.give_back(self.block())
    }

    fn unmap(self) -> usize {
        self.give_back(bytes_at(self.arguments[0], self.arguments[1]))
    }

    fn give_back(self, block: Range<usize>) -> usize {
        if Self::release(&block) {
            self.note_freed(block);
        }
        self.make()
    }

    fn reallocate(self) -> usize {
        let block = self.block();
        let (was_followed, moved_to) = (Self::release(&block), self.make());
        if was_followed && ![0, block.start].contains(&moved_to) {
            self.note_freed(block);
        }
        moved_to
    }

    fn remap(self) -> usize {
        let bytes = bytes_at(self.arguments[0], self.arguments[1]);
        self.leaving_alone(&bytes, "pinned memory that the program protects or remaps itself")
    }

    fn set_buffer(self) -> usize {
        self.leaving_alone(&bytes_at(self.arguments[1], 1), "pinned memory that holds the buffer of a `FILE`")
    }

    fn leaving_alone(self, bytes: &Range<usize>, why: &'static str) -> usize {
        let pages = around(bytes);
        if filter::may_hold(&pages) {
            state::with(|state| state.forget(|it| overlap(&it.pages, &pages).is_some()).then(|| state.unwatched(why)));
        }
        self.make()
    }

    /// The C library would follow the pointer too.
    fn input<T: Copy>(self, place: usize) -> Option<T> {
        // SAFETY: null, or the program's promise to the function.
        unsafe { (self.arguments[place] as *const T).as_ref().copied() }
    }

    fn output<T>(self, place: usize, outcome: Result<T, c_int>) -> usize {
        // SAFETY: as above.
        let write = |value| unsafe { (self.arguments[place] as *mut T).as_mut().map(|it| *it = value) };
        outcome.map(write).map_or_else(|failure| failure as usize, |_| 0)
    }

    fn set_action(self) -> usize {
        let next = |new, old: &mut sigaction| self.with(1, new).with(2, &raw mut *old).make() as c_int;
        self.output(2, signals::set_action(self.arguments[0] as c_int, self.input(1), next))
    }

    fn set_handler(self, flags: c_int) -> usize {
        signals::set_handler(self.arguments[0] as c_int, self.arguments[1], flags, || self.make())
    }

    fn set_mask(self) -> usize {
        let next = |new, old: &mut sigset_t| self.with(1, new).with(2, &raw mut *old).make() as c_int;
        self.output(2, signals::set_mask(self.arguments[0] as c_int, self.input(1), next))
    }

    fn with_mask(self, place: usize) -> usize {
        match self.input(place).map(signals::without_faults) {
            Some(mask) => self.with(place, &mask).make(),
            None => self.make(),
        }
    }
}
