//! Gives the warps of each block their turns, and lets them meet at barriers.

use super::code::{Reduction, WARP_SIZE, lanes};
use super::memory::Memory;
use super::thread::Place;
use super::warp::Warp;
use super::{Fault, FaultKind, Launch, Program};

const BARRIER_COUNT: usize = 16;

pub(super) fn run_grid(program: &Program, launch: &Launch, memory: &mut Memory) -> Result<(), Fault> {
    let threads: usize = launch.block.iter().map(|extent| *extent as usize).product();
    let mut warps: Vec<Warp> = (0..threads.div_ceil(WARP_SIZE)).map(|_| Warp::default()).collect();
    for z in 0..launch.grid[2] {
        for y in 0..launch.grid[1] {
            for x in 0..launch.grid[0] {
                run_block(Place { program, launch, block: [x, y, z] }, threads, &mut warps, memory)?;
            }
        }
    }
    Ok(())
}

fn run_block<'a>(place: Place<'a>, threads: usize, warps: &mut [Warp<'a>], memory: &mut Memory) -> Result<(), Fault> {
    for index in 0..warps.len() {
        // Most kernels never wait, and then all their warps use the same, cached, registers.
        if index > 0 && warps[index - 1].alive() == 0 {
            warps.swap(index - 1, index);
        }
        warps[index].start(place, index * WARP_SIZE..threads.min((index + 1) * WARP_SIZE))?;
        warps[index].run(place, memory)?;
    }
    while let Some(first_alive) = warps.iter().position(|warp| warp.alive() != 0) {
        release_barriers(place, warps)?;
        if warps.iter().all(|warp| warp.ready() == 0) {
            let (warp, reason) = (&warps[first_alive], "deadlock: it waits for threads that wait elsewhere");
            return Err(warp.fault(place, warp.alive(), FaultKind::IllegalInstruction, reason));
        }
        warps.iter_mut().try_for_each(|warp| warp.run(place, memory))?;
    }
    Ok(())
}

fn release_barriers(place: Place, warps: &mut [Warp]) -> Result<(), Fault> {
    let warps_alive = warps.iter().filter(|warp| warp.alive() != 0).count();
    let mut arrivals: [Vec<usize>; BARRIER_COUNT] = Default::default();
    for index in 0..warps.len() {
        let Some((id, count)) = awaited_barrier(&warps[index]) else { continue };
        if id >= BARRIER_COUNT || count.is_some_and(|count| count == 0 || !count.is_multiple_of(WARP_SIZE)) {
            let reason = "barriers are numbered 0 to 15, and count multiples of 32 threads";
            return Err(warps[index].fault(place, warps[index].alive(), FaultKind::IllegalInstruction, reason));
        }
        arrivals[id].push(index);
        if arrivals[id].len() == count.map_or(warps_alive, |count| count / WARP_SIZE) {
            release(warps, &std::mem::take(&mut arrivals[id]));
        }
    }
    Ok(())
}

/// The number and thread count of the barrier at which all of a warp's living lanes wait.
fn awaited_barrier(warp: &Warp) -> Option<(usize, Option<usize>)> {
    let mut awaited = lanes(warp.alive()).map(|lane| {
        let (barrier, value) = (warp.barrier_of(lane)?, |register| warp.get(lane, register) as u32 as usize);
        Some((value(barrier.id), barrier.thread_count.map(value)))
    });
    let first = awaited.next()??;
    awaited.all(|other| other == Some(first)).then_some(first)
}

fn release(warps: &mut [Warp], arrived: &[usize]) {
    let mut waiting: Vec<(usize, usize, Option<&Reduction>)> = Vec::new();
    let mut true_count = 0;
    for &index in arrived {
        for lane in lanes(warps[index].alive()) {
            let reduction = warps[index].barrier_of(lane).and_then(|barrier| barrier.reduction.as_ref());
            true_count += reduction.map_or(0, |reduction| warps[index].get(lane, reduction.predicate) & 1);
            waiting.push((index, lane, reduction));
        }
    }
    for &(index, lane, reduction) in &waiting {
        let result = |reduction: &Reduction| (reduction.result, (reduction.formula)(true_count, waiting.len() as u64));
        warps[index].resume(lane, reduction.map(result));
    }
}
