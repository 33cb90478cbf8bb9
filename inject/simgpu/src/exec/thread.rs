//! Runs one thread until it ends or has to wait.

use super::code::{Address, Barrier, Call, Collective, Function, Operation, Register, Seed, Slot, Special, WARP_SIZE};
use super::memory::{MAX_ACCESS_BYTES, Memory};
use super::{Fault, FaultKind, Launch, Program, quote};

/// A thread gives way after this many taken branches, as it may be spinning on another's store.
const BRANCHES_PER_TURN: u32 = 1 << 14;
const MAX_CALL_DEPTH: usize = 1024;
const MAX_LOCAL_BYTES: usize = 512 << 10;

/// The launch, and the block of it that is running.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub program: &'a Program,
    pub launch: &'a Launch<'a>,
    pub block: [u32; 3],
}

#[derive(Clone, Copy)]
pub(super) enum State<'a> {
    Ready,
    AtBarrier(&'a Barrier),
    AtCollective(&'a Collective),
    Exited,
}

#[derive(Clone, Copy, Default)]
struct Frame {
    function: usize,
    next: usize,
    first_register: usize,
    local_start: usize,
}

/// Its storage is reused for later threads, so what a kernel reads before writing is arbitrary, as on a GPU.
#[derive(Default)]
pub(super) struct Thread<'a> {
    index: usize,
    frame: Frame,
    callers: Vec<(Frame, &'a Call)>,
    registers: Vec<u64>,
    local: Vec<u8>,
}

impl<'a> Thread<'a> {
    /// Becomes the thread with this linear index in its block, at the start of the kernel.
    pub fn start(&mut self, place: Place<'a>, index: usize) -> Result<(), Fault> {
        self.index = index;
        self.callers.clear();
        self.frame = Frame { function: place.program.entries[place.launch.kernel].function, ..Frame::default() };
        self.enter(place, self.frame).map_err(|fault| self.locate(place, fault))
    }

    pub fn get(&self, register: Register) -> u64 {
        self.registers[self.frame.first_register + register.index()]
    }

    pub fn set(&mut self, register: Register, value: u64) {
        self.registers[self.frame.first_register + register.index()] = value;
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

    pub fn run(&mut self, place: Place<'a>, memory: &mut Memory) -> Result<State<'a>, Fault> {
        self.run_calls(place, memory).map_err(|fault| self.locate(place, fault))
    }

    fn run_calls(&mut self, place: Place<'a>, memory: &mut Memory) -> Result<State<'a>, Fault> {
        let mut branches_left = BRANCHES_PER_TURN;
        loop {
            let function = &place.program.functions[self.frame.function];
            match self.run_in_function(function, memory, &mut branches_left)? {
                Operation::Call(call) => self.call(place, function, call)?,
                Operation::Return => match self.callers.pop() {
                    Some((caller, call)) => {
                        let callee = std::mem::replace(&mut self.frame, caller);
                        self.pass(callee, &function.returns, &call.results);
                        self.local.truncate(callee.local_start);
                    }
                    None => return Ok(State::Exited),
                },
                Operation::Exit => return Ok(State::Exited),
                Operation::Trap => return Err(Fault { kind: FaultKind::Trap, message: "it trapped".to_owned() }),
                Operation::Barrier(barrier) => return Ok(State::AtBarrier(barrier)),
                Operation::Collective(collective) => return Ok(State::AtCollective(collective)),
                _ => return Ok(State::Ready),
            }
        }
    }

    /// The hot loop. Returns the first operation that needs more than the thread's registers and memory, or the
    /// branch that ended its turn.
    fn run_in_function(
        &mut self,
        function: &'a Function,
        memory: &mut Memory,
        branches_left: &mut u32,
    ) -> Result<&'a Operation, Fault> {
        let registers = &mut self.registers[self.frame.first_register..];
        let at = |address: &Address, registers: &[u64]| registers[address.base.index()].wrapping_add(address.offset);
        // The slack lets every element move as a whole word.
        let mut bytes = [0; MAX_ACCESS_BYTES + 8];
        loop {
            let operation = &function.operations[self.frame.next];
            self.frame.next += 1;
            match operation {
                Operation::Compute { formula, result, inputs: [a, b, c, d] } => {
                    let value = |input: &Register| registers[input.index()];
                    registers[result.index()] = formula(value(a), value(b), value(c), value(d));
                }
                Operation::Branch { condition, when, target } => {
                    if (registers[condition.index()] & 1 == 1) == *when {
                        self.frame.next = *target;
                        *branches_left -= 1;
                        if *branches_left == 0 {
                            return Ok(operation);
                        }
                    }
                }
                Operation::Load { address, element, results } => {
                    let size = element.bytes();
                    let into = &mut bytes[..size * results.len()];
                    memory.read(&self.local, address.space, at(address, registers), into)?;
                    for (index, result) in results.iter().enumerate() {
                        registers[result.index()] = element.extend(word(&bytes[index * size..]));
                    }
                }
                Operation::Store { address, element, inputs } => {
                    let size = element.bytes();
                    for (index, input) in inputs.iter().enumerate() {
                        bytes[index * size..][..8].copy_from_slice(&registers[input.index()].to_le_bytes());
                    }
                    let from = &bytes[..size * inputs.len()];
                    memory.write(&mut self.local, address.space, at(address, registers), from)?;
                }
                Operation::Atomic { address, element, formula, result, inputs: [b, c] } => {
                    let (location, size) = (at(address, registers), element.bytes());
                    memory.read(&self.local, address.space, location, &mut bytes[..size])?;
                    let old = element.extend(word(&bytes));
                    let new = formula(old, registers[b.index()], registers[c.index()], 0);
                    memory.write(&mut self.local, address.space, location, &new.to_le_bytes()[..size])?;
                    registers[result.index()] = old;
                }
                _ => return Ok(operation),
            }
        }
    }

    fn call(&mut self, place: Place<'a>, current: &Function, call: &'a Call) -> Result<(), Fault> {
        let (caller, callee) = (self.frame, &place.program.functions[call.function]);
        let frame = Frame {
            function: call.function,
            next: 0,
            first_register: caller.first_register + current.register_count as usize,
            local_start: (caller.local_start + current.frame_bytes).next_multiple_of(callee.frame_alignment),
        };
        self.callers.push((caller, call));
        self.enter(place, frame)?;
        self.pass(caller, &call.arguments, &callee.parameters);
        Ok(())
    }

    fn enter(&mut self, place: Place, frame: Frame) -> Result<(), Fault> {
        let function = &place.program.functions[frame.function];
        let local_end = frame.local_start + function.frame_bytes;
        if self.callers.len() > MAX_CALL_DEPTH || local_end > MAX_LOCAL_BYTES {
            let message = format!("the stack outgrew {MAX_CALL_DEPTH} calls or {MAX_LOCAL_BYTES} bytes");
            return Err(Fault { kind: FaultKind::IllegalAddress, message });
        }
        self.frame = frame;
        self.local.resize(local_end, 0);
        self.registers.resize(frame.first_register + function.register_count as usize, 0);
        for (register, seed) in &function.seeds {
            self.set(*register, self.seed_value(place, *seed));
        }
        Ok(())
    }

    /// Copies arguments or results from another frame into the current one.
    fn pass(&mut self, other: Frame, from: &[Slot], to: &[Slot]) {
        for (from, to) in from.iter().zip(to) {
            let mut bytes = match *from {
                Slot::Register(register) => {
                    self.registers[other.first_register + register.index()].to_le_bytes().into()
                }
                Slot::Frame { offset, size } => self.local[other.local_start + offset..][..size].to_vec(),
            };
            match *to {
                Slot::Register(register) => {
                    bytes.resize(8, 0);
                    self.set(register, word(&bytes));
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

fn word(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.first_chunk().expect("callers leave eight bytes"))
}
