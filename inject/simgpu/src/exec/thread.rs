//! What one thread has to itself: its call stack, its local memory and its special registers.

use super::code::{Barrier, Call, Collective, Row, Seed, Slot, Special, WARP_SIZE};
use super::memory::word;
use super::{Fault, FaultKind, Launch, Program, quote};
use std::cmp::Reverse;

const MAX_CALL_DEPTH: usize = 1024;
const MAX_LOCAL_BYTES: usize = 512 << 10;

/// The launch, and the block of it that is running.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub program: &'a Program,
    pub launch: &'a Launch<'a>,
    pub block: [u32; 3],
}

#[derive(Clone, Copy, Default)]
pub(super) enum State<'a> {
    #[default]
    Ready,
    AtBarrier(&'a Barrier),
    AtCollective {
        collective: &'a Collective,
        members: u32,
    },
    Exited,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Frame {
    pub function: usize,
    /// The index of the next operation.
    pub next: usize,
    pub first_row: usize,
    local_start: usize,
}

#[derive(Default)]
pub(super) struct Thread<'a> {
    pub state: State<'a>,
    pub frame: Frame,
    pub local: Vec<u8>,
    /// The linear index in the block.
    index: usize,
    callers: Vec<(Frame, &'a Call)>,
}

impl<'a> Thread<'a> {
    pub fn start(&mut self, place: Place<'a>, rows: &mut Vec<Row>, index: usize) -> Result<(), Fault> {
        (self.index, self.state) = (index, State::Ready);
        self.callers.clear();
        self.frame = Frame { function: place.program.entries[place.launch.kernel].function, ..Frame::default() };
        self.enter(place, rows, self.frame)
    }

    /// The frame and the next operation, in an order in which a thread inside a call is behind its caller.
    pub fn position(&self) -> ((Reverse<usize>, usize), usize) {
        ((Reverse(self.frame.first_row), self.frame.function), self.frame.next)
    }

    /// Adds the kernel, the thread and its last instruction to a fault's message.
    pub fn locate(&self, place: Place, fault: Fault) -> Fault {
        let Place { program, launch, block } = place;
        let origin = &program.functions[self.frame.function].origins[self.frame.next.saturating_sub(1)];
        let message = format!(
            "kernel {}, block {block:?}, thread {:?}, PTX line {}, {}: {}",
            program.kernels[launch.kernel].name,
            self.coordinates(launch),
            cuvet_ptx::line_of(&program.source, origin.start),
            quote(&program.source, origin),
            fault.message
        );
        Fault { message, ..fault }
    }

    pub fn call(&mut self, place: Place<'a>, rows: &mut Vec<Row>, call: &'a Call) -> Result<(), Fault> {
        let caller = self.frame;
        let (current, callee) = (&place.program.functions[caller.function], &place.program.functions[call.function]);
        let frame = Frame {
            function: call.function,
            next: 0,
            first_row: caller.first_row + current.register_count as usize,
            local_start: (caller.local_start + current.frame_bytes).next_multiple_of(callee.frame_alignment),
        };
        self.callers.push((caller, call));
        self.enter(place, rows, frame)?;
        self.pass(rows, caller, &call.arguments, &callee.parameters);
        Ok(())
    }

    /// Returns from the current function.
    pub fn leave(&mut self, place: Place, rows: &mut [Row]) {
        let Some((caller, call)) = self.callers.pop() else {
            self.state = State::Exited;
            return;
        };
        let callee = std::mem::replace(&mut self.frame, caller);
        self.pass(rows, callee, &place.program.functions[callee.function].returns, &call.results);
        self.local.truncate(callee.local_start);
    }

    fn enter(&mut self, place: Place, rows: &mut Vec<Row>, frame: Frame) -> Result<(), Fault> {
        let function = &place.program.functions[frame.function];
        let local_end = frame.local_start + function.frame_bytes;
        if self.callers.len() > MAX_CALL_DEPTH || local_end > MAX_LOCAL_BYTES {
            let message = format!("the stack outgrew {MAX_CALL_DEPTH} calls or {MAX_LOCAL_BYTES} bytes");
            return Err(self.locate(place, Fault { kind: FaultKind::IllegalAddress, message }));
        }
        self.frame = frame;
        self.local.resize(local_end, 0);
        // Other lanes may be deeper in calls, so the rows never shrink.
        rows.resize(rows.len().max(frame.first_row + function.register_count as usize), [0; WARP_SIZE]);
        for (register, seed) in &function.seeds {
            rows[frame.first_row + register.index()][self.index % WARP_SIZE] = self.seed_value(place, *seed);
        }
        Ok(())
    }

    /// Copies arguments or results from another frame into the current one.
    fn pass(&mut self, rows: &mut [Row], other: Frame, from: &[Slot], to: &[Slot]) {
        let lane = self.index % WARP_SIZE;
        for (from, to) in from.iter().zip(to) {
            let mut bytes = match *from {
                Slot::Register(register) => rows[other.first_row + register.index()][lane].to_le_bytes().into(),
                Slot::Frame { offset, size } => self.local[other.local_start + offset..][..size].to_vec(),
            };
            match *to {
                Slot::Register(register) => {
                    bytes.resize(8, 0);
                    rows[self.frame.first_row + register.index()][lane] = word(&bytes);
                }
                Slot::Frame { offset, size } => {
                    bytes.resize(size, 0);
                    self.local[self.frame.local_start + offset..][..size].copy_from_slice(&bytes);
                }
            }
        }
    }

    fn coordinates(&self, launch: &Launch) -> [u32; 3] {
        let ([width, height, _], index) = (launch.block, self.index as u32);
        [index % width, index / width % height, index / width / height]
    }

    fn seed_value(&self, Place { program, launch, block }: Place, seed: Seed) -> u64 {
        let entry = &program.entries[launch.kernel];
        let lane = self.index % WARP_SIZE;
        match seed {
            Seed::Constant(value) => value,
            Seed::Global(index) => launch.global_addresses[index],
            Seed::Shared(number) => entry.shared_offsets[entry.shared_offsets.partition_point(|at| at.0 < number)].1,
            Seed::DynamicShared => entry.dynamic_shared_offset,
            Seed::Frame(offset) => (self.frame.local_start + offset) as u64,
            Seed::Special(Special::Thread(axis)) => self.coordinates(launch)[axis].into(),
            Seed::Special(Special::BlockSize(axis)) => launch.block[axis].into(),
            Seed::Special(Special::Block(axis)) => block[axis].into(),
            Seed::Special(Special::GridSize(axis)) => launch.grid[axis].into(),
            Seed::Special(Special::Lane) => lane as u64,
            Seed::Special(Special::Warp) => (self.index / WARP_SIZE) as u64,
            Seed::Special(Special::DynamicSharedBytes) => launch.dynamic_shared_bytes.into(),
            Seed::Special(Special::LaneMask(wanted)) => {
                let parts = [(1 << lane) - 1, 1 << lane, u32::MAX << lane << 1];
                parts.into_iter().zip(wanted).map(|(part, wanted)| if wanted { part } else { 0 }).sum::<u32>().into()
            }
        }
    }
}
