//! The memory that instrumented kernels share with the shim. All offsets are in bytes.

/// The parameter that an instrumented kernel takes after the program's own.
pub mod launch {
    /// The address of the kernel's [`slot`](super::slot).
    pub const SLOT: usize = 0;
    /// A u32 that names the launch in records.
    pub const NUMBER: usize = 8;
    /// The address of its [`footprint`](super::footprint), or 0. With one, each class's first range has its start and end
    /// swapped. So no access passes the check in line, and a launch that is not measured pays nothing.
    pub const FOOTPRINT: usize = 16;
    /// The address of its [`context`](super::context), with `trace` or the user's tool.
    pub const CONTEXT: usize = 24;
    /// The address of a pool of [`region`](super::region)s or 0, and four u32s: the bytes and the count of its regions,
    /// and a region's `SHAPE`.
    pub const SHADOW: usize = 32;
    /// For each [`Class`](crate::rewrite::Class), two ranges as start and end: addresses that need no further check,
    /// and those that the pointer may rightly reach.
    pub const BOUNDS: usize = 56;
    pub const BOUNDS_BYTES: usize = 32;
    /// Set in the start of the second range if the offset may be meant to lead out of it.
    pub const MAY_LEAVE: u64 = 1 << 63;
}

/// Zeroed device memory in which one launch sums up its accesses: a [`span`](footprint::span) for each class and kind.
pub mod footprint {
    /// A u32 that is set if an access of a class is in no span.
    pub const IS_PARTIAL: usize = 0;

    pub const READS: usize = 0;
    pub const WRITES: usize = 1;
    /// Accesses by which kernels may speak to each other.
    pub const SIGNALS: usize = 2;

    pub fn span_at(class: usize, kind: usize) -> usize {
        8 + (3 * class + kind) * span::BYTES
    }

    pub fn bytes(classes: usize) -> usize {
        span_at(classes, 0)
    }

    /// Four u64s.
    pub mod span {
        /// The lowest address with its bits inverted, and the highest end.
        pub const NOT_START: usize = 0;
        pub const END: usize = 8;
        /// The bytes of all accesses.
        pub const TOTAL: usize = 16;
        /// The sum of each access's [`scrambled`] end less its scrambled start. If they cover each byte of the span
        /// equally often, all but the span's own ends cancel. A gap does not.
        pub const CHECKSUM: usize = 24;
        pub const BYTES: usize = 32;
        /// Each access costs four atomics, so they stop at this total.
        pub const MOST_TOTAL: usize = 64 << 20;
        pub const SCRAMBLER: usize = 0x5851_f42d_4c95_7f2d;

        pub fn scrambled(address: u64) -> u64 {
            let product = address.wrapping_mul(SCRAMBLER as u64);
            product ^ product >> 32
        }
    }
}

/// Device memory of one launch or graph node, which the user's tool gets as its `context`. The kernel fills it in.
pub mod context {
    /// As in [`launch`](super::launch).
    pub const SLOT: usize = 0;
    pub const LAUNCH: usize = 8;
    /// A u64: how many threads have exited. It is 0 between launches.
    pub const GONE: usize = 16;
    pub const BYTES: usize = 32;
}

/// Device memory of one kernel in one context.
pub mod slot {
    /// The address of the context's [`state`](super::state).
    pub const STATE: usize = 0;
    /// A u32 that names the kernel in records.
    pub const KERNEL: usize = 8;
    /// The u64 counters of the kernel's sites.
    pub const COUNTERS: usize = 16;
}

/// The counters of a memory access: the bytes that it moved, and then one for each kind of [`fault`].
pub const ACCESS_COUNTERS: u32 = 11;

/// Device memory of one context.
pub mod state {
    /// A u32 that the shim raises after it has written the table at the new value's lowest bit.
    pub const VERSION: usize = 0;
    /// The same for initcheck's two tables of [`watch`](super::watch)es, and their address.
    pub const WATCH_VERSION: usize = 8;
    pub const WATCHES: usize = 16;
    /// The [`log`](super::log) headers.
    pub const LOGS: usize = 64;
    /// Two tables of valid memory.
    pub const TABLES: usize = 256;
    pub const BYTES: usize = TABLES + 2 * super::table::BYTES;
}

/// A u32 count, u32 flags, and from `RANGES` on, sorted and disjoint pairs of start and end.
pub mod table {
    pub const FLAGS: usize = 4;
    pub const RANGES: usize = 16;
    pub const BYTES: usize = 1 << 20;
    pub const MOST_RANGES: usize = (BYTES - RANGES) / 16;
    /// The flag for a table that is known to list all valid memory.
    pub const WHOLE: u32 = 1;
    /// The flag for a process whose kernels use memory that no table can list.
    pub const HEAP: u32 = 2;
}

/// A range of global memory whose writes kernels mark, as four u64s: its start and end; the address that its bitmap's
/// u32 for address 0 would have; and the first launch whose reads are checked. A table is a u32 count, and from `BYTES`
/// on, sorted and disjoint entries.
pub mod watch {
    pub const BYTES: usize = 32;
    pub const MOST: usize = super::table::BYTES / BYTES - 1;
}

/// Global memory that one running block holds, to shadow its shared memory.
pub mod region {
    /// Two u32s: 1 while it is held, and how many of the block's threads have not ended.
    pub const LOCK: usize = 0;
    pub const RUNNING: usize = 4;
    /// Two u32s: the number of cells, and the form.
    pub const SHAPE: usize = 8;
    /// In the form: the logarithm of the bytes that a cell stands for, and which checks are made.
    pub const GRANULE_MASK: u32 = 0xff;
    pub const CHECKS_RACES: u32 = 0x100;
    pub const CHECKS_WRITES: u32 = 0x200;
    /// For each warp a u32. Its upper half is the latest epoch in which it may have handed memory over without a barrier
    /// of the block. The lower has a bit for each named barrier that it used then.
    pub const WARPS: usize = 16;
    /// Racecheck's state of each thread.
    pub const THREADS: usize = WARPS + 32 * 4;
    pub const THREAD_BYTES: usize = 16;
    /// A cell's first byte is set once it has been written. The rest is racecheck's.
    pub const CELLS: usize = THREADS + 1024 * THREAD_BYTES;

    pub fn cell_bytes(has_racecheck: bool) -> u64 {
        if has_racecheck { 32 } else { 1 }
    }
}

/// In place of bounds, the record of a race has the other access, and the block's width and height as two u32s.
pub mod race {
    /// The thread's number in its block is in the lowest bits, and the [`short_site`] from `SITE_SHIFT` on.
    pub const THREAD_MASK: u64 = 1023;
    pub const SITE_SHIFT: u32 = 12;
    /// Stands for all that do not fit.
    pub const UNKNOWN_SITE: u32 = 0xffff;

    pub fn short_site(site: u32) -> u32 {
        (site / super::ACCESS_COUNTERS).min(UNKNOWN_SITE)
    }
}

/// The u64s that describe a ring of records. The records lie in host memory, which outlives a faulted context.
pub mod log {
    pub const TAKEN: usize = 0;
    /// Records may be taken up to this count. The shim raises it as it reads them.
    pub const LIMIT: usize = 8;
    /// Gives each taken record its place, with no hole where one was dropped.
    pub const TICKETS: usize = 16;
    pub const DROPPED: usize = 24;
    pub const BASE: usize = 32;
    /// The capacity, a power of two, less 1.
    pub const MASK: usize = 40;
    pub const RECORD_BYTES: usize = 48;
    /// The address of a u64 in host memory, up to which kernels may raise `LIMIT` themselves.
    pub const ROOM: usize = 56;
    /// A warp takes its records together.
    pub const LEAST_CAPACITY: u64 = 32;
    pub const BYTES: usize = 64;

    pub const FAULTS: usize = 0;
    /// That of `trace` and the user's tool, which drops nothing.
    pub const RECORDS: usize = 1;
}

/// Every record starts with ten u32s: 1 once it is whole, kernel, site, launch, the block's index and the thread's.
pub mod record {
    pub const PAYLOAD: usize = 40;
    /// The address, u32 bytes, u32 kind and flags, and the two bounds.
    pub const FAULT_BYTES: usize = PAYLOAD + 32;

    /// The payloads in [`log::RECORDS`](super::log::RECORDS) start with one of these as a u32. This one has a u32
    /// mask of lanes and 32 addresses.
    pub const WARP: u32 = 0;
    pub const WARP_BYTES: usize = PAYLOAD + 8 + 32 * 8;
    /// The others have three u64s from offset 8: here the user's.
    pub const USER: u32 = 1;
    pub const USER_BYTES: usize = PAYLOAD + 8 + 24;
    /// An element's index, its value and its earlier value. The site is the counter's number.
    pub const COUNTER: u32 = 2;
    /// The launch's context, and whether launches have overlapped.
    pub const END: u32 = 3;
}

pub mod fault {
    pub const OUTSIDE: u32 = 0;
    pub const NEIGHBOUR: u32 = 1;
    pub const MISALIGNED: u32 = 2;
    pub const UNSEEN: u32 = 3;
    pub const DISPLACED: u32 = 4;
    /// As `NEIGHBOUR`, below the bounds. That can be right, and so must not hide an overrun at the same site.
    pub const BELOW: u32 = 5;
    pub const RACE: u32 = 6;
    /// Its record has the first such byte in place of bounds.
    pub const UNWRITTEN: u32 = 7;
    /// No fault: racecheck and initcheck had no shadow for the access.
    pub const UNCHECKED: u32 = 8;
    /// As `UNWRITTEN`, of bytes that a correct program may read too.
    pub const COPIED: u32 = 9;
    pub const KIND_MASK: u32 = 0xff;
    pub const SKIPPED: u32 = 0x100;
    pub const SHARED: u32 = 0x200;
    /// Set in a counter once the first fault's record is whole.
    pub const PUBLISHED: u64 = 1 << 63;
}

/// Local memory in which a thread describes one access to a check.
pub(super) mod frame {
    /// From here to the end of `OWN` it is the payload of a fault's record.
    pub const ADDRESS: usize = 0;
    /// Two u32s: the bytes, and the [`fault`](super::fault)'s kind and flags.
    pub const SIZE: usize = 8;
    pub const MARKS: usize = 12;
    /// The start and end of what the pointer may rightly reach, and of the valid memory that holds the address.
    pub const OWN: usize = 16;
    pub const FOUND: usize = 32;
    /// Two u32s. The meaning of the form is the check's own.
    pub const SITE: usize = 48;
    pub const FORM: usize = 52;
    /// The start and end of the kernel's shared memory, as u32s.
    pub const WINDOW: usize = 56;
    /// 16 bytes for the check's own use.
    pub const SCRATCH: usize = 64;
    /// A copy of the [`launch`](super::launch)'s parameter, or of its start.
    pub const PARAMETER: usize = 80;
}

/// Does nothing unless a profiler counts it. The assembler moves no load across it, and would otherwise start many at
/// once, each with registers of its own.
const APART: &str = "pmevent 0;";

/// Replaces each `{NAME}` in one of our own PTX files.
pub(super) fn fill_in(template: &str) -> String {
    let log_at = |index: usize| state::LOGS + index * log::BYTES;
    let values = [
        ("{STATE}", slot::STATE),
        ("{KERNEL}", slot::KERNEL),
        ("{COUNTERS}", slot::COUNTERS),
        ("{VERSION}", state::VERSION),
        ("{TABLES}", state::TABLES),
        ("{TABLE_BYTES}", table::BYTES),
        ("{FLAGS}", table::FLAGS),
        ("{RANGES}", table::RANGES),
        ("{MOST_RANGES}", table::MOST_RANGES),
        ("{WHOLE}", table::WHOLE as usize),
        ("{HEAP}", table::HEAP as usize),
        ("{TAKEN}", log::TAKEN),
        ("{LIMIT}", log::LIMIT),
        ("{TICKETS}", log::TICKETS),
        ("{DROPPED}", log::DROPPED),
        ("{BASE}", log::BASE),
        ("{MASK}", log::MASK),
        ("{RECORD_BYTES}", log::RECORD_BYTES),
        ("{FAULT_LOG}", log_at(log::FAULTS)),
        ("{ROOM}", log::ROOM),
        ("{RECORD_LOG}", log_at(log::RECORDS)),
        ("{WARP_RECORD}", record::WARP as usize),
        ("{USER_RECORD}", record::USER as usize),
        ("{COUNTER_RECORD}", record::COUNTER as usize),
        ("{CONTEXT_SLOT}", context::SLOT),
        ("{CONTEXT_LAUNCH}", context::LAUNCH),
        ("{CONTEXT_GONE}", context::GONE),
        ("{PAYLOAD}", record::PAYLOAD),
        ("{IS_PARTIAL}", footprint::IS_PARTIAL),
        ("{SPAN_NOT_START}", footprint::span::NOT_START),
        ("{SPAN_END}", footprint::span::END),
        ("{SPAN_TOTAL}", footprint::span::TOTAL),
        ("{SPAN_CHECKSUM}", footprint::span::CHECKSUM),
        ("{MOST_MEASURED}", footprint::span::MOST_TOTAL),
        ("{SCRAMBLER}", footprint::span::SCRAMBLER),
        ("{OUTSIDE}", fault::OUTSIDE as usize),
        ("{NEIGHBOUR}", fault::NEIGHBOUR as usize),
        ("{BELOW}", fault::BELOW as usize),
        ("{MISALIGNED}", fault::MISALIGNED as usize),
        ("{UNSEEN}", fault::UNSEEN as usize),
        ("{DISPLACED}", fault::DISPLACED as usize),
        ("{SKIPPED}", fault::SKIPPED as usize),
        ("{SHARED}", fault::SHARED as usize),
        ("{RACE}", fault::RACE as usize),
        ("{UNWRITTEN}", fault::UNWRITTEN as usize),
        ("{UNCHECKED}", fault::UNCHECKED as usize),
        ("{COPIED}", fault::COPIED as usize),
        ("{WATCH_VERSION}", state::WATCH_VERSION),
        ("{WATCHES}", state::WATCHES),
        ("{WATCH_BYTES}", watch::BYTES),
        ("{MOST_WATCHES}", watch::MOST),
        ("{THREAD_BYTES}", region::THREAD_BYTES),
        ("{CHECKS_RACES}", region::CHECKS_RACES as usize),
        ("{CHECKS_WRITES}", region::CHECKS_WRITES as usize),
        ("{R_LOCK}", region::LOCK),
        ("{R_RUNNING}", region::RUNNING),
        ("{R_SHAPE}", region::SHAPE),
        ("{R_WARPS}", region::WARPS),
        ("{R_THREADS}", region::THREADS),
        ("{R_CELLS}", region::CELLS),
        ("{SPANS}", footprint::span_at(0, 0)),
        ("{SPAN_BYTES}", footprint::span::BYTES),
        ("{FAULT_BYTES}", record::FAULT_BYTES),
        ("{F_ADDRESS}", frame::ADDRESS),
        ("{F_BYTES}", frame::SIZE),
        ("{F_MARKS}", frame::MARKS),
        ("{F_OWN}", frame::OWN),
        ("{F_FOUND}", frame::FOUND),
        ("{F_SITE}", frame::SITE),
        ("{F_FORM}", frame::FORM),
        ("{F_WINDOW}", frame::WINDOW),
        ("{F_SCRATCH}", frame::SCRATCH),
        ("{F_SLOT}", frame::PARAMETER + launch::SLOT),
        ("{F_NUMBER}", frame::PARAMETER + launch::NUMBER),
        ("{F_FOOTPRINT}", frame::PARAMETER + launch::FOOTPRINT),
        ("{F_BOUNDS}", frame::PARAMETER + launch::BOUNDS),
    ];
    values.iter().fold(template.replace("{APART}", APART), |text, (name, value)| text.replace(name, &value.to_string()))
}
