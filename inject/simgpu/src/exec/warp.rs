//! Runs the lanes of a warp in step.
//!
//! Lanes at the same instruction execute it together. After they diverge, those that are furthest behind go first,
//! which brings them together again. PTX does not promise this, but GPUs do it and Halide's `gpu_lanes` relies on it.

use super::code::{Barrier, Collective, Exchange, Function, Operation, Register, Row, WARP_SIZE, lanes};
use super::memory::{MAX_ACCESS_BYTES, Memory, word};
use super::thread::{Place, State, Thread};
use super::{Fault, FaultKind};

/// Lanes give way after looping this often, as they may be spinning on another thread's store.
const LOOPS_PER_TURN: u32 = 1 << 10;

/// Its storage is reused for later warps, so what a kernel reads before writing is arbitrary, as on a GPU.
#[derive(Default)]
pub(super) struct Warp<'a> {
    threads: Vec<Thread<'a>>,
    /// Each lane has its stack of register frames in its own column.
    rows: Vec<Row>,
}

/// Lanes that are at the same instruction.
struct Group {
    mask: u32,
    next: usize,
    /// Where other lanes wait further on in the function.
    rejoin: usize,
    loops_left: u32,
}

impl<'a> Warp<'a> {
    /// Becomes the warp of these threads of the block, at the start of the kernel.
    pub fn start(&mut self, place: Place<'a>, indices: std::ops::Range<usize>) -> Result<(), Fault> {
        self.threads.resize_with(indices.len(), Thread::default);
        self.threads.iter_mut().zip(indices).try_for_each(|(thread, index)| thread.start(place, &mut self.rows, index))
    }

    fn lanes_where(&self, test: impl Fn(&Thread) -> bool) -> u32 {
        self.threads.iter().rfold(0, |mask, thread| mask << 1 | u32::from(test(thread)))
    }

    pub fn alive(&self) -> u32 {
        self.lanes_where(|thread| !matches!(thread.state, State::Exited))
    }

    pub fn ready(&self) -> u32 {
        self.lanes_where(|thread| matches!(thread.state, State::Ready))
    }

    pub fn barrier_of(&self, lane: usize) -> Option<&'a Barrier> {
        if let State::AtBarrier(barrier) = self.threads[lane].state { Some(barrier) } else { None }
    }

    pub fn get(&self, lane: usize, register: Register) -> u64 {
        self.rows[self.threads[lane].frame.first_row + register.index()][lane]
    }

    /// Lets a lane go on, with the results of what it waited for.
    pub fn resume(&mut self, lane: usize, results: impl IntoIterator<Item = (Register, u64)>) {
        for (register, value) in results {
            self.rows[self.threads[lane].frame.first_row + register.index()][lane] = value;
        }
        self.threads[lane].state = State::Ready;
    }

    /// A fault of the first lane in `mask`.
    pub fn fault(&self, place: Place, mask: u32, kind: FaultKind, reason: &str) -> Fault {
        self.threads[mask.trailing_zeros() as usize].locate(place, Fault { kind, message: reason.to_owned() })
    }

    /// Runs until every lane waits, has exited or has had its turn.
    pub fn run(&mut self, place: Place<'a>, memory: &mut Memory) -> Result<(), Fault> {
        let (mut resting, mut loops_in_turn, mut loops_apart) = (0, 0, 0);
        loop {
            let runnable = self.ready() & !resting;
            let Some(mut group) = self.hindmost(runnable) else { return Ok(()) };
            let together = group.mask == runnable;
            if together && loops_in_turn >= LOOPS_PER_TURN {
                return Ok(());
            }
            if !together && loops_apart >= LOOPS_PER_TURN {
                (resting, loops_in_turn, loops_apart) = (resting | group.mask, 0, 0);
                continue;
            }
            let function = &place.program.functions[self.threads[group.mask.trailing_zeros() as usize].frame.function];
            let stop = self.run_group(function, &mut group, memory).map_err(|(lane, fault)| {
                self.threads[lane].frame.next = group.next;
                self.threads[lane].locate(place, fault)
            })?;
            let loops = LOOPS_PER_TURN - group.loops_left;
            loops_in_turn += loops;
            loops_apart = if together { 0 } else { loops_apart + loops };
            for lane in lanes(group.mask) {
                self.threads[lane].frame.next = group.next;
            }
            if let Some(operation) = stop {
                self.control(place, group.mask, operation, memory)?;
            }
        }
    }

    fn hindmost(&self, runnable: u32) -> Option<Group> {
        let position = |lane: usize| self.threads[lane].position();
        let (frame, next) = lanes(runnable).map(position).min()?;
        let mut group = Group { mask: 0, next, rejoin: usize::MAX, loops_left: LOOPS_PER_TURN };
        for lane in lanes(runnable) {
            match position(lane) {
                (other, _) if other != frame => {}
                (_, other) if other == next => group.mask |= 1 << lane,
                (_, other) => group.rejoin = group.rejoin.min(other),
            }
        }
        Some(group)
    }

    /// The hot loop. It stops when the group splits, meets others or has looped enough, or else at an operation that
    /// needs more than registers and memory, which it returns. A fault comes with its lane.
    fn run_group(
        &mut self,
        function: &'a Function,
        group: &mut Group,
        memory: &mut Memory,
    ) -> Result<Option<&'a Operation>, (usize, Fault)> {
        let rows = &mut self.rows[self.threads[group.mask.trailing_zeros() as usize].frame.first_row..];
        // The slack lets every element move as a whole word.
        let mut bytes = [0; MAX_ACCESS_BYTES + 8];
        while group.next < group.rejoin && group.loops_left > 0 {
            let operation = &function.operations[group.next];
            group.next += 1;
            match operation {
                Operation::Compute(compute) => compute(rows, group.mask),
                Operation::Branch { condition, when, target } => {
                    let takes = |lane: &usize| (rows[condition.index()][*lane] & 1 == 1) == *when;
                    let taken = lanes(group.mask).filter(takes).fold(0, |mask, lane| mask | 1 << lane);
                    group.loops_left -= u32::from(taken != 0 && *target < group.next);
                    if taken == group.mask {
                        group.next = *target;
                    } else if taken != 0 {
                        lanes(taken).for_each(|lane| self.threads[lane].frame.next = *target);
                        group.mask &= !taken;
                        break;
                    }
                }
                Operation::Load { address, element, results } => {
                    let size = element.bytes();
                    for lane in lanes(group.mask) {
                        let (local, into) = (&self.threads[lane].local, &mut bytes[..size * results.len()]);
                        memory.read(local, address.space, address.of(rows, lane), into).map_err(|f| (lane, f))?;
                        for (index, result) in results.iter().enumerate() {
                            rows[result.index()][lane] = element.extend(word(&bytes[index * size..]));
                        }
                    }
                }
                Operation::Store { address, element, inputs } => {
                    let size = element.bytes();
                    for lane in lanes(group.mask) {
                        for (index, input) in inputs.iter().enumerate() {
                            bytes[index * size..][..8].copy_from_slice(&rows[input.index()][lane].to_le_bytes());
                        }
                        let (local, from) = (&mut self.threads[lane].local, &bytes[..size * inputs.len()]);
                        memory.write(local, address.space, address.of(rows, lane), from).map_err(|f| (lane, f))?;
                    }
                }
                Operation::Atomic { address, element, update, result, inputs: [b, c] } => {
                    let (space, size) = (address.space, element.bytes());
                    for lane in lanes(group.mask) {
                        let (local, location) = (&mut self.threads[lane].local, address.of(rows, lane));
                        memory.read(local, space, location, &mut bytes[..size]).map_err(|f| (lane, f))?;
                        let old = element.extend(word(&bytes));
                        let new = update(old, rows[b.index()][lane], rows[c.index()][lane]).to_le_bytes();
                        memory.write(local, space, location, &new[..size]).map_err(|f| (lane, f))?;
                        rows[result.index()][lane] = old;
                    }
                }
                Operation::Copy { to, from, size, read } => {
                    for lane in lanes(group.mask) {
                        bytes.fill(0);
                        let into = &mut bytes[..rows[read.index()][lane] as usize];
                        memory.read_start(from.space, from.of(rows, lane), *size, into).map_err(|f| (lane, f))?;
                        memory.write(&mut [], to.space, to.of(rows, lane), &bytes[..*size]).map_err(|f| (lane, f))?;
                    }
                }
                Operation::Count { counter, amount } => {
                    memory.counts.add(*counter, lanes(group.mask).map(|lane| rows[amount.index()][lane]).sum());
                }
                _ => return Ok(Some(operation)),
            }
        }
        Ok(None)
    }

    fn control(
        &mut self,
        place: Place<'a>,
        mask: u32,
        operation: &'a Operation,
        memory: &mut Memory,
    ) -> Result<(), Fault> {
        for lane in lanes(mask) {
            let thread = &mut self.threads[lane];
            match operation {
                Operation::Call(call) => thread.call(place, &mut self.rows, call, memory.global)?,
                Operation::Return => thread.leave(place, &mut self.rows),
                Operation::Exit => thread.state = State::Exited,
                Operation::Barrier(barrier) => thread.state = State::AtBarrier(barrier),
                Operation::Collective(collective) => {
                    let members = collective.mask.map_or(mask, |members| self.get(lane, members) as u32);
                    if members >> lane & 1 == 0 {
                        let reason = "the thread's own lane is not in the member mask";
                        return Err(self.fault(place, 1 << lane, FaultKind::IllegalInstruction, reason));
                    }
                    self.threads[lane].state = State::AtCollective { collective, members };
                }
                _ => return Err(self.fault(place, mask, FaultKind::Trap, "it trapped")),
            }
        }
        // A lane that exits may be the last that others waited for.
        for lane in 0..self.threads.len() {
            if let State::AtCollective { collective, members } = self.threads[lane].state {
                self.meet(collective, members);
            }
        }
        Ok(())
    }

    /// Executes a warp-wide instruction, if all its lanes have arrived or exited.
    fn meet(&mut self, awaited: &Collective, mask: u32) {
        let present = mask & self.alive();
        let arrival = |lane: usize| match self.threads[lane].state {
            State::AtCollective { collective, members } if members == mask && collective.name == awaited.name => {
                Some((lane, collective))
            }
            _ => None,
        };
        let Some(arrived) = lanes(present).map(arrival).collect::<Option<Vec<_>>>() else { return };
        let mut exchange = Exchange { members: present, inputs: [Default::default(); WARP_SIZE] };
        for (lane, own) in &arrived {
            for (value, input) in exchange.inputs[*lane].iter_mut().zip(&own.inputs) {
                *value = self.get(*lane, *input);
            }
        }
        for (lane, own) in arrived {
            self.resume(lane, own.results.iter().copied().zip((own.formula)(&exchange, lane)));
        }
    }
}
