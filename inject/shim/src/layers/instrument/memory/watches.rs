//! The device memory that only instrumented kernels can have written, for initcheck.
//!
//! Those mark what they write in a bitmap. Whatever else writes memory, or may, takes it off the list for good. That
//! needs no work in the program's streams, and does not depend on the order in which those run.

use super::ranges::place;
use crate::hooks::driver::in_context;
use crate::host::thread_id;
use crate::layers::instrument::device::Device;
use cuvet_ptx::rewrite::layout::watch;
use cuvet_traces::interval_map::{Interval, IntervalMap};
use cuvet_traces::{Fill, Node, Op, Place, Space, Transfer};
use rustc_hash::{FxHashMap, FxHashSet};

const MOST_BITMAP_BYTES: u64 = 1 << 30;
/// A copy or memset of more rows counts as a write of the gaps too.
const MOST_ROWS: u64 = 1024;
const EVERYWHERE: Interval = (0, u64::MAX);
const NO_ROOM: &str = "reads of some allocations, for which initcheck had no room";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Bitmap {
    context: u64,
    address: u64,
    bytes: u64,
}

#[derive(Clone, Copy)]
struct Watch {
    context: u64,
    /// The number of the first launch after its allocation.
    born: u32,
    /// With the word for address 0. It is made only once a kernel may run.
    bitmap: Option<(Bitmap, u64)>,
}

#[derive(Default)]
pub struct Watches {
    watched: IntervalMap<Watch>,
    /// Taken off the list while clones may have been running. One that waits for it may have read it before it heard.
    late: IntervalMap,
    in_use: Vec<Bitmap>,
    spare: Vec<Bitmap>,
    next_launch: u32,
    /// The threads whose current call launches a clone that marks all its writes.
    marking: FxHashSet<u32>,
    /// Whether a graph may hold work whose writes are not marked.
    has_opaque_nodes: bool,
    generation: u64,
    /// By context: the generation of its table.
    uploaded: FxHashMap<u64, u64>,
    /// Phrases for memory that has gone unwatched since they were last taken.
    pub blind_spots: FxHashSet<&'static str>,
}

impl Watches {
    /// With no `context`, the memory is new and not to be watched.
    pub fn allocated(&mut self, range: Interval, context: Option<u64>) {
        self.written(range, false);
        self.late.cut(range);
        if let Some(context) = context.filter(|_| range.0 < range.1) {
            self.watched.insert(range, Watch { context, born: self.next_launch, bitmap: None });
            self.generation += 1;
        }
    }

    /// `is_busy` says whether a clone may be running.
    pub fn written(&mut self, range: Interval, is_busy: bool) {
        let parts = IntervalMap::within(range, self.watched.overlapping(range).map(place));
        parts.intervals().filter(|_| is_busy).for_each(|part| self.late.join(part));
        self.generation += u64::from(!parts.is_empty());
        self.watched.cut(range);
    }

    pub fn was_written_late(&self, address: u64) -> bool {
        self.late.containing(address).is_some()
    }

    /// Comes before a clone is launched in `context`. It has no bitmaps for other contexts' memory.
    pub fn launching(&mut self, launch: u32, context: u64, marks_all: bool, is_busy: bool) {
        self.next_launch = launch.wrapping_add(1);
        let unmarked = self.watched.iter().filter(|(_, it)| !marks_all || it.context != context);
        Vec::from_iter(unmarked.map(place)).into_iter().for_each(|range| self.written(range, is_busy));
    }

    /// The driver has taken a clone that marks all its writes.
    pub fn launched(&mut self) {
        self.marking.insert(thread_id());
    }

    /// Comes before a graph is launched, whose clones may be of any of the `contexts`.
    pub fn launching_graph(&mut self, contexts: usize, is_busy: bool) {
        if self.has_opaque_nodes || contexts > 1 {
            self.written(EVERYWHERE, is_busy);
        }
    }

    /// Takes a call that has succeeded. Work in a graph counts as done when it is put there.
    pub fn follow(&mut self, op: &Op, has_graphs: bool, is_busy: bool) {
        let is_marked = self.marking.remove(&thread_id());
        let node = if let Op::NodeAdd { work, .. } | Op::NodeSet { work, .. } = op { Some(work) } else { None };
        match (op, node) {
            (Op::Copy(copy), _) | (_, Some(Node::Copy(copy))) => self.copied(copy, is_busy),
            (Op::CopyBatch { copies }, _) => copies.iter().for_each(|copy| self.copied(copy, is_busy)),
            (Op::Fill(fill), _) | (_, Some(Node::Fill(fill))) => {
                let Fill { address, element_bytes, width, height, pitch, .. } = *fill;
                self.rows(address, width.saturating_mul(element_bytes.into()), [(height, pitch), (1, 0)], is_busy);
            }
            (Op::Launch(_), _) | (_, Some(Node::Launch(_))) if is_marked => {}
            (Op::Launch(_) | Op::LaunchBatch { .. } | Op::HiddenOrder { .. } | Op::Library(_), _)
            | (_, Some(Node::Launch(_) | Node::HiddenOrder | Node::Other { .. })) => {
                self.unknown_work(has_graphs, is_busy)
            }
            _ => {}
        }
    }

    /// Work that may write anywhere, now or whenever a graph is launched.
    pub fn unknown_work(&mut self, has_graphs: bool, is_busy: bool) {
        self.has_opaque_nodes |= has_graphs;
        self.marking.remove(&thread_id());
        self.written(EVERYWHERE, is_busy);
    }

    fn copied(&mut self, &Transfer { dst, width, height, depth, .. }: &Transfer, is_busy: bool) {
        let Place { space, address, offset, pitch, slice_pitch } = dst;
        if space != Space::Array {
            self.rows(address.saturating_add(offset), width, [(height, pitch), (depth, slice_pitch)], is_busy);
        }
    }

    /// `shape` has the count and the distance of rows, and of slices.
    fn rows(&mut self, first: u64, width: u64, shape: [(u64, u64); 2], is_busy: bool) {
        let [(height, pitch), (depth, slice_pitch)] = shape;
        let start = |row: u64, slice: u64| {
            first.saturating_add(row.saturating_mul(pitch)).saturating_add(slice.saturating_mul(slice_pitch))
        };
        match height.saturating_mul(depth) {
            _ if width == 0 => {}
            rows @ ..=MOST_ROWS => (0..rows).map(|index| start(index % height, index / height)).for_each(|start| {
                self.written((start, start.saturating_add(width)), is_busy);
            }),
            _ => self.written((first, start(height - 1, depth - 1).saturating_add(width)), is_busy),
        }
    }

    /// No clone is running any more, and the next gets a new table. So bitmaps that nothing names can be used again.
    pub fn all_have_ended(&mut self) {
        let named: FxHashSet<_> = self.watched.iter().filter_map(|(_, it)| Some(it.bitmap?.0)).collect();
        self.spare.extend(self.in_use.extract_if(.., |it| !named.contains(it)));
    }

    pub fn end_context(&mut self, context: u64) {
        self.watched.retain(|_, it| it.context != context);
        [&mut self.in_use, &mut self.spare].into_iter().for_each(|all| all.retain(|it| it.context != context));
        self.uploaded.remove(&context);
    }

    /// Gives the device its table, as [`watch`] lays that out. What is not in it cannot be watched later either.
    pub fn upload(&mut self, device: &mut Device) {
        if self.uploaded.insert(device.context, self.generation) == Some(self.generation) {
            return;
        }
        let own = self.watched.iter().filter(|(_, it)| it.context == device.context);
        let mut words = vec![0; watch::BYTES / 8];
        for (index, (range, watch)) in Vec::from_iter(own.map(|(range, it)| (range, *it))).into_iter().enumerate() {
            let bitmap =
                (index < watch::MOST).then(|| watch.bitmap.or_else(|| self.new_bitmap(range, device))).flatten();
            self.watched.remove(range.0);
            self.blind_spots.extend(bitmap.is_none().then_some(NO_ROOM));
            if let Some((_, origin)) = bitmap {
                self.watched.insert(range, Watch { bitmap, ..watch });
                words[0] += 1;
                words.extend([range.0, range.1, origin, watch.born.into()]);
            }
        }
        // Only a context that has faulted refuses, and that runs no more kernels.
        _ = device.write_watches(&words);
    }

    fn new_bitmap(&mut self, (start, end): Interval, device: &mut Device) -> Option<(Bitmap, u64)> {
        let (context, first_word) = (device.context, start / 32);
        let bytes = (4 * (end.div_ceil(32) - first_word)).next_power_of_two().max(256);
        let bitmap = match self.spare.iter().position(|it| (it.context, it.bytes) == (context, bytes)) {
            Some(index) => Some(self.spare.swap_remove(index)).filter(|it| device.clear(it.address, bytes).is_ok())?,
            None => {
                let held: u64 = self.in_use.iter().chain(&self.spare).map(|it| it.bytes).sum();
                let allocate = || in_context(context, || device.allocate(bytes)).ok();
                Bitmap { context, address: (held + bytes <= MOST_BITMAP_BYTES).then(allocate)??, bytes }
            }
        };
        self.in_use.push(bitmap);
        Some((bitmap, bitmap.address.wrapping_sub(4 * first_word)))
    }
}
