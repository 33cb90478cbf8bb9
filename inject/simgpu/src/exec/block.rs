//! Schedules the threads of each block, and lets them meet at barriers and warp-wide instructions.

use super::code::{Barrier, Collective, WARP_SIZE, Warp, lanes};
use super::memory::Memory;
use super::thread::{Place, State, Thread};
use super::{Fault, FaultKind, GlobalMemory, Launch, Program};

const BARRIER_COUNT: u32 = 16;

pub(super) fn run_grid(program: &Program, launch: &Launch, global: &mut dyn GlobalMemory) -> Result<(), Fault> {
    let shared_bytes = match launch.dynamic_shared_bytes {
        0 => program.kernels[launch.kernel].shared_bytes as usize,
        dynamic => program.entries[launch.kernel].dynamic_shared_offset as usize + dynamic as usize,
    };
    let mut memory = Memory::new(global, launch.parameters, shared_bytes);
    let size = launch.block.iter().map(|extent| *extent as usize).product();
    let mut block =
        Block { threads: (0..size).map(|_| Thread::default()).collect(), states: vec![State::Exited; size] };
    for z in 0..launch.grid[2] {
        for y in 0..launch.grid[1] {
            for x in 0..launch.grid[0] {
                block.run(Place { program, launch, block: [x, y, z] }, &mut memory)?;
            }
        }
    }
    Ok(())
}

struct Block<'a> {
    threads: Vec<Thread<'a>>,
    states: Vec<State<'a>>,
}

impl<'a> Block<'a> {
    fn run(&mut self, place: Place<'a>, memory: &mut Memory) -> Result<(), Fault> {
        for index in 0..self.threads.len() {
            // Most kernels never wait, and then all their threads use the same, cached, registers.
            if index > 0 && matches!(self.states[index - 1], State::Exited) {
                self.threads.swap(index - 1, index);
            }
            self.threads[index].start(place, index)?;
            self.states[index] = self.threads[index].run(place, memory)?;
        }
        while let Some(first_alive) = self.states.iter().position(|state| !matches!(state, State::Exited)) {
            for index in 0..self.threads.len() {
                if let State::AtCollective(collective) = self.states[index] {
                    self.meet_in_warp(index, collective).map_err(|reason| self.fault(place, index, reason))?;
                }
            }
            self.release_barriers(place)?;
            if !self.states.iter().any(|state| matches!(state, State::Ready)) {
                return Err(self.fault(place, first_alive, "deadlock: it waits for threads that wait elsewhere"));
            }
            for (thread, state) in self.threads.iter_mut().zip(&mut self.states) {
                if matches!(state, State::Ready) {
                    *state = thread.run(place, memory)?;
                }
            }
        }
        Ok(())
    }

    fn fault(&self, place: Place, index: usize, reason: &str) -> Fault {
        self.threads[index].locate(place, Fault { kind: FaultKind::IllegalInstruction, message: reason.to_owned() })
    }

    /// Executes the instruction at which a thread waits, if all lanes in its mask have arrived or exited.
    fn meet_in_warp(&mut self, index: usize, awaited: &Collective) -> Result<(), &'static str> {
        let first = index - index % WARP_SIZE;
        let mask = self.threads[index].get(awaited.mask) as u32;
        if mask >> (index - first) & 1 == 0 {
            return Err("the thread's own lane is not in the member mask");
        }
        let mut arrived = Vec::with_capacity(WARP_SIZE);
        for lane in lanes(mask) {
            match self.states.get(first + lane) {
                None | Some(State::Exited) => {}
                Some(State::AtCollective(own))
                    if own.name == awaited.name && self.threads[first + lane].get(own.mask) as u32 == mask =>
                {
                    arrived.push((lane, *own));
                }
                Some(_) => return Ok(()),
            }
        }
        let mut warp = Warp { members: 0, inputs: Default::default() };
        for (lane, own) in &arrived {
            warp.members |= 1 << lane;
            for (value, input) in warp.inputs[*lane].iter_mut().zip(&own.inputs) {
                *value = self.threads[first + lane].get(*input);
            }
        }
        for (lane, own) in arrived {
            for (result, value) in own.results.iter().zip((own.formula)(&warp, lane)) {
                self.threads[first + lane].set(*result, value);
            }
            self.states[first + lane] = State::Ready;
        }
        Ok(())
    }

    /// A barrier counts whole warps: one has arrived when all its lanes that are still alive have.
    fn release_barriers(&mut self, place: Place) -> Result<(), Fault> {
        let alive = |state: &State| !matches!(state, State::Exited);
        let warps_alive = self.states.chunks(WARP_SIZE).filter(|warp| warp.iter().any(alive)).count();
        let mut arrivals: [(usize, Vec<(usize, &Barrier)>); BARRIER_COUNT as usize] = Default::default();
        for first in (0..self.states.len()).step_by(WARP_SIZE) {
            let warp = (first..self.states.len()).take(WARP_SIZE).filter(|index| alive(&self.states[*index]));
            let barrier_of = |index: usize| match self.states[index] {
                State::AtBarrier(barrier) => Some((index, barrier)),
                _ => None,
            };
            let Some(waiting) = warp.map(barrier_of).collect::<Option<Vec<_>>>() else { continue };
            let Some(&(leader, barrier)) = waiting.first() else { continue };
            let id = self.threads[leader].get(barrier.id) as u32;
            let count = barrier.thread_count.map(|count| self.threads[leader].get(count) as u32 as usize);
            if id >= BARRIER_COUNT || count.is_some_and(|count| count == 0 || !count.is_multiple_of(WARP_SIZE)) {
                return Err(self.fault(place, leader, "barriers are numbered 0 to 15, and count multiples of 32"));
            }
            if waiting.iter().any(|(index, own)| self.threads[*index].get(own.id) as u32 != id) {
                continue;
            }
            let (warps, threads) = &mut arrivals[id as usize];
            *warps += 1;
            threads.extend(waiting);
            if *warps == count.map_or(warps_alive, |count| count / WARP_SIZE) {
                self.release(&std::mem::take(&mut arrivals[id as usize]).1);
            }
        }
        Ok(())
    }

    fn release(&mut self, waiting: &[(usize, &Barrier)]) {
        let reductions = || waiting.iter().filter_map(|(index, barrier)| Some((*index, barrier.reduction.as_ref()?)));
        let true_count = reductions().map(|(index, reduction)| self.threads[index].get(reduction.predicate) & 1).sum();
        for (index, reduction) in reductions() {
            self.threads[index].set(reduction.result, (reduction.formula)(true_count, waiting.len() as u64));
        }
        for (index, _) in waiting {
            self.states[*index] = State::Ready;
        }
    }
}
