//! What one thread has to itself: its call stack, its local memory and its special registers.

use super::code::{Barrier, Call, Callee, Collective, Row, Seed, Slot, Special, WARP_SIZE, function_at};
use super::memory::word;
use super::{Fault, FaultKind, GlobalMemory, Launch, Program, quote};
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

    pub fn call(
        &mut self,
        place: Place<'a>,
        rows: &mut Vec<Row>,
        call: &'a Call,
        heap: &mut dyn GlobalMemory,
    ) -> Result<(), Fault> {
        let value = |slot| word(&self.read(rows, self.frame, slot));
        let fault = |kind, message: &str| Err(self.locate(place, Fault { kind, message: message.to_owned() }));
        match call.callee {
            Callee::Function(function) => self.call_function(place, rows, call, function),
            Callee::Pointer(pointer) => {
                let function = function_at(value(Slot::Register(pointer)));
                let is_kernel = place.program.entries.iter().any(|entry| entry.function == function);
                // One that was refused has no operations.
                let found = place.program.functions.get(function).filter(|found| !found.operations.is_empty());
                let shape = found.map(|found| (found.parameters.len(), found.returns.len()));
                if is_kernel || shape != Some((call.arguments.len(), call.results.len())) {
                    return fault(FaultKind::IllegalInstruction, "it points to no function with these parameters");
                }
                self.call_function(place, rows, call, function)
            }
            Callee::Malloc => {
                let address = heap.malloc(value(call.arguments[0])).unwrap_or(0);
                self.write(rows, call.results[0], address.to_le_bytes().into());
                Ok(())
            }
            Callee::Free => match value(call.arguments[0]) {
                address if address == 0 || heap.free(address) => Ok(()),
                _ => fault(FaultKind::IllegalAddress, "it frees what is no block of the device heap"),
            },
        }
    }

    fn call_function(
        &mut self,
        place: Place,
        rows: &mut Vec<Row>,
        call: &'a Call,
        function: usize,
    ) -> Result<(), Fault> {
        let caller = self.frame;
        let (current, callee) = (&place.program.functions[caller.function], &place.program.functions[function]);
        let frame = Frame {
            function,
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
        for (from, to) in from.iter().zip(to) {
            let bytes = self.read(rows, other, *from);
            self.write(rows, *to, bytes);
        }
    }

    /// Gives at least a word.
    fn read(&self, rows: &[Row], frame: Frame, slot: Slot) -> Vec<u8> {
        match slot {
            Slot::Register(register) => {
                rows[frame.first_row + register.index()][self.index % WARP_SIZE].to_le_bytes().into()
            }
            Slot::Frame { offset, size } => [&self.local[frame.local_start + offset..][..size], &[0; 8]].concat(),
        }
    }

    fn write(&mut self, rows: &mut [Row], slot: Slot, mut bytes: Vec<u8>) {
        match slot {
            Slot::Register(register) => {
                rows[self.frame.first_row + register.index()][self.index % WARP_SIZE] = word(&bytes)
            }
            Slot::Frame { offset, size } => {
                bytes.resize(size, 0);
                self.local[self.frame.local_start + offset..][..size].copy_from_slice(&bytes);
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
            Seed::Special(Special::TotalSharedBytes) => program.shared_bytes(launch) as u64,
            Seed::Special(Special::LaneMask(wanted)) => {
                let parts = [(1 << lane) - 1, 1 << lane, u32::MAX << lane << 1];
                parts.into_iter().zip(wanted).map(|(part, wanted)| if wanted { part } else { 0 }).sum::<u32>().into()
            }
        }
    }
}
