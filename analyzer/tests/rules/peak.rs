//! Who holds a peak, and how much of it was idle or unused.

use crate::program::*;
use cuvet_analyzer::{PeakPart, PeakUse};
use cuvet_traces::{Alloc, CudaErrorKind, Fact, Memory, Op, PoolChange};
use fastrand::Rng;
use serde_json::Value;
use std::collections::BTreeMap;

fn tensor(p: &mut Program, line: u32, address: u64, bytes: u64) {
    let stack = p.at(&format!("/src/train.py:{line}:step")).stack;
    p.fact(Fact::Pool { change: PoolChange::TensorAllocated { address, bytes }, stack });
}

fn free_tensor(p: &mut Program, address: u64) {
    p.fact(Fact::Pool { change: PoolChange::TensorFreed { address }, stack: 0 });
}

fn lines(details: &Value) -> Vec<(u64, u64)> {
    let line = |it: &Value| (it["location"]["line"].as_u64().unwrap(), it["bytes"].as_u64().unwrap() / MIB);
    details["holders"].as_array().unwrap().iter().map(line).collect()
}

/// Line 1 gets a block of 60 MiB, and leaves it to two tensors of line 2. Line 3 takes 10 MiB past the allocator.
fn reuse_a_block(p: &mut Program) {
    let block = p.at("/src/train.py:1:step").alloc(60 * MIB);
    tensor(p, 1, block, 45 * MIB);
    free_tensor(p, block);
    p.at("/src/train.py:3:step").alloc(10 * MIB);
    tensor(p, 2, block, 30 * MIB);
    tensor(p, 2, block + 30 * MIB, 20 * MIB);
}

#[test]
fn a_pools_holders_are_its_tensors() {
    for is_in_use in [false, true] {
        let mut p = Program::with(|it| *(if is_in_use { &mut it.in_use_budget } else { &mut it.budget }) = Some(MIB));
        reuse_a_block(&mut p);
        let finding = p.finds("over-budget");
        assert_eq!(
            (lines(&finding.details), &finding.details["idle_bytes"]),
            (vec![(2, 50), (3, 10)], &(10 * MIB).into())
        );
        assert_eq!(
            finding.notes[1..],
            [
                "50.0 MiB held by 2 tensors from train.py:2, in step",
                "10.0 MiB held by 1 device allocation, from `cuMemAlloc_v2` (call 4) at train.py:3, in step",
                "10.0 MiB reserved and idle"
            ]
        );
    }
    let mut p = Program::new();
    reuse_a_block(&mut p);
    let asked = Alloc { address: 0, bytes: 99 * MIB, memory: Memory::Device, flags: 0 };
    p.failing(CudaErrorKind::OutOfMemory).call("cuMemAlloc_v2", Op::Alloc(asked));
    assert_eq!(lines(&p.finds("failed-call").details), [(2, 50), (3, 10)]);
}

#[test]
fn a_budget_that_only_a_later_moment_breaks_has_that_moments_holders() {
    let mut p = Program::with(|it| it.budget = Some(65 * MIB));
    let block = p.alloc(60 * MIB);
    tensor(&mut p, 1, block, 60 * MIB);
    free_tensor(&mut p, block);
    p.at("/src/train.py:3:step").alloc(10 * MIB);
    let details = p.finds("over-budget").details;
    assert_eq!((lines(&details), &details["idle_bytes"]), (vec![(3, 10)], &(60 * MIB).into()));
}

/// Tensors come and go in blocks that are made for them, among plain allocations.
#[test]
fn the_holders_are_those_of_the_first_highest_moment() {
    for seed in 0..50 {
        let (rng, mut p) = (&mut Rng::with_seed(seed), Program::new());
        // The address, the line, the bytes in use, and whether it is a pool.
        let (mut blocks, mut highest) = (Vec::<(u64, u32, u64, bool)>::new(), (0, 0, BTreeMap::new()));
        for _ in 0..200 {
            let (index, line, bytes) = (rng.usize(..=blocks.len()), rng.u32(1..5), rng.u64(1..=1000));
            match blocks.get_mut(index) {
                None if index > 0 && rng.bool() => {
                    blocks.push((p.at(&format!("/src/train.py:{}:step", line + 4)).alloc(1000), line + 4, 1000, false));
                }
                None => {
                    let address = p.alloc(1000);
                    tensor(&mut p, line, address, bytes);
                    blocks.push((address, line, bytes, true));
                }
                Some((address, _, used @ 1.., true)) => {
                    free_tensor(&mut p, *address);
                    *used = 0;
                }
                Some(block @ (.., true)) if rng.bool() => {
                    tensor(&mut p, line, block.0, bytes);
                    (block.1, block.2) = (line, bytes);
                }
                Some(_) => p.free(blocks.swap_remove(index).0),
            }
            let mut held = BTreeMap::new();
            blocks.iter().filter(|it| it.2 > 0).for_each(|it| *held.entry(it.1).or_insert(0) += it.2);
            if held.values().sum::<u64>() > highest.0 {
                highest = (held.values().sum(), blocks.len(), held);
            }
        }
        let summary = p.report().summary;
        let peak = summary.peak.unwrap();
        let held =
            BTreeMap::from_iter(peak.holders.iter().map(|it| (it.location.as_ref().unwrap().line.unwrap(), it.bytes)));
        assert_eq!(
            (summary.peak_in_use_bytes, peak.in_use_bytes, held),
            (Some(highest.0), highest.0, highest.2),
            "{seed}"
        );
    }
}

/// Line 1 is used only at the start, line 2 only at the end, line 3 throughout and line 4 never. Line 5 makes the
/// peak, with `launches` before and after it. `between` comes last before the peak.
fn phases(launches: u32, between: impl Fn(&mut Program, [u64; 4])) -> PeakUse {
    let mut p = Program::new();
    let alloc = |p: &mut Program, line: u32| p.at(&format!("/src/main.c:{line}:main")).alloc(MIB << line);
    let all @ [first, last, busy, _] = [1, 2, 3, 4].map(|line| alloc(&mut p, line));
    p.htod(first, HEAP, 16);
    (0..launches).for_each(|_| p.launch("step", 0, &[busy]));
    between(&mut p, all);
    let scratch = alloc(&mut p, 5);
    p.launch("fill", 0, &[scratch]);
    p.free(scratch);
    (0..launches).for_each(|_| p.launch("step", 0, &[busy]));
    p.launch("finish", 0, &[last + 64]);
    p.report().summary.peak.unwrap()
}

fn unused(peak: &PeakUse) -> (Vec<u32>, Vec<u32>, u64) {
    let lines = |part: &PeakPart| part.holders.iter().map(|it| it.location.as_ref().unwrap().line.unwrap()).collect();
    (lines(&peak.before_first_use), lines(&peak.after_last_use), peak.use_unknown_bytes / MIB)
}

#[test]
fn memory_is_called_unused_only_on_evidence() {
    let peak = phases(20, |_, _| {});
    assert_eq!(unused(&peak), (vec![2], vec![1], 16));
    assert_eq!((peak.before_first_use.bytes, peak.after_last_use.bytes, peak.idle_bytes), (4 * MIB, 2 * MIB, None));
    assert_eq!(unused(&phases(5, |_, _| {})), (vec![], vec![], 16));

    // A kernel that shows no pointer may use anything, and so may a call that is missing.
    assert_eq!(unused(&phases(20, |p, _| p.launch("opaque", 0, &[7]))), (vec![], vec![], 22));
    assert_eq!(unused(&phases(20, |p, _| p.fact(Fact::Gap { reason: "calls were lost" }))), (vec![], vec![], 62));
    let exported = phases(20, |p, [first, ..]| p.call("cuIpcGetMemHandle", Op::IpcExport { address: first }));
    assert_eq!(unused(&exported), (vec![2], vec![], 18));
}

#[test]
fn a_weight_is_not_unused_in_the_rest_of_the_last_step() {
    let steps = |p: &mut Program, [weight, _, busy, _]: [u64; 4]| {
        for _ in 0..3 {
            (0..30).for_each(|_| p.launch("step", 0, &[busy]));
            p.launch("layer", 0, &[weight]);
        }
    };
    assert_eq!(unused(&phases(20, steps)).1, [0; 0]);
    assert_eq!(unused(&phases(70, steps)).1, [1]);
}

#[test]
fn a_word_inside_a_structure_may_be_a_use_but_proves_none() {
    let peak = phases(20, |p, [_, last, busy, never]| {
        let (function, parameters) = (p.kernel("lambda", &[24]), bytes(&[busy, last, never]));
        let launch = cuvet_traces::Launch { function, parameters: &parameters, ..Default::default() };
        p.call("cuLaunchKernel", Op::Launch(launch));
    });
    assert_eq!(unused(&peak), (vec![], vec![1], 16));
}
