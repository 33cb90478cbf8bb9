use crate::program::*;
use cuvet_traces::CudaErrorKind::OutOfMemory;
use cuvet_traces::{Ending, Fact, Location, Memory, Op};

const RULE: &str = "over-budget";

fn budget(bytes: u64) -> Program {
    Program::with(|options| options.budget = Some(bytes))
}

fn peaks(p: Program) -> (u64, u64) {
    let summary = p.finds_nothing().summary;
    (summary.peak_device_bytes.unwrap(), summary.peak_pinned_bytes.unwrap())
}

#[test]
fn equal_passes_and_one_byte_more_fails() {
    for (memory, host) in [(Memory::Device, false), (Memory::Pinned, true)] {
        let run = |bytes| {
            let mut p = Program::with(|it| *(if host { &mut it.host_budget } else { &mut it.budget }) = Some(3 * MIB));
            let old = p.alloc_as(2 * MIB, memory);
            p.free(old);
            p.alloc_as(2 * MIB, memory);
            p.failing(OutOfMemory).alloc_at(0, 64 * MIB, memory);
            p.alloc_as(bytes, memory);
            p
        };
        run(MIB).finds_nothing();
        let details = run(MIB + 1).finds(RULE).details;
        assert_eq!((&details["required_bytes"], &details["budget_bytes"]), (&(3 * MIB + 1).into(), &(3 * MIB).into()));
    }
}

#[test]
fn the_holders_are_those_at_the_peak() {
    let mut p = budget(MIB);
    let before = p.alloc(7 * MIB);
    p.free(before);
    let small = [p.alloc(2 * MIB), p.alloc(2 * MIB), p.alloc(2 * MIB)];
    let large = p.alloc(5 * MIB);
    small.into_iter().chain([large]).for_each(|address| p.free(address));
    for bytes in 1..5000 {
        let after = p.alloc(2 * MIB + bytes - 1);
        p.free(after);
    }
    let finding = p.finds(RULE);
    let holders = finding.details["holders"].as_array().unwrap().iter();
    let holders: Vec<_> = holders.map(|it| (it["bytes"].as_u64().unwrap(), it["count"].as_u64().unwrap())).collect();
    assert_eq!(holders, [(6 * MIB, 3), (5 * MIB, 1)]);
}

#[test]
fn every_kind_of_memory_counts_where_it_lies() {
    let mut p = Program::new();
    p.alloc(1);
    p.alloc_as(2, Memory::Pitched { pitch: 1, width: 1, height: 2 });
    p.alloc_as(4, Memory::Managed);
    p.alloc_as(8, Memory::StreamOrdered { stream: 0, pool: 0 });
    p.call("cuArrayCreate_v2", Op::ArrayCreate { array: 5, bytes: 16 });
    p.alloc_as(32, Memory::Imported);
    p.pinned(64);
    p.alloc_as(128, Memory::Registered);
    p.call("cuMemPoolCreate", Op::Pool { pool: 6, location: Location::Host });
    p.alloc_as(256, Memory::StreamOrdered { stream: 0, pool: 6 });
    assert_eq!(peaks(p), (31, 448));
}

#[test]
fn physical_memory_counts_once_until_its_last_mapping_and_handle_are_gone() {
    let run = |unmapped| {
        let mut p = Program::new();
        let base = p.reserve(64 * MIB);
        p.call("cuMemCreate", Op::PhysicalCreate { handle: 5, bytes: 2 * MIB, location: Location::Device(0) });
        for address in [base, base + 2 * MIB] {
            p.call("cuMemMap", Op::Map { address, bytes: 2 * MIB, handle: 5, offset: 0 });
        }
        p.call("cuMemRelease", Op::PhysicalRelease { handle: 5 });
        p.unmap(base, unmapped);
        p.alloc(MIB);
        peaks(p).0
    };
    assert_eq!([run(2 * MIB), run(4 * MIB)], [3 * MIB, 2 * MIB]);
}

#[test]
fn devices_are_apart_and_a_free_goes_to_the_owner() {
    let mut p = budget(3 * MIB);
    let first = p.alloc(3 * MIB);
    p.call("cuCtxCreate_v2", Op::ContextCreate { context: 0xc1, device: 1, flags: 0 });
    p.alloc(3 * MIB);
    p.free(first);
    p.alloc(1);
    p.call("cuCtxDestroy_v2", Op::ContextDestroy { context: 0xc1 });
    p.alloc(3 * MIB);
    p.call("cuCtxCreate_v2", Op::ContextCreate { context: 0xc1, device: 1, flags: 0 });
    p.alloc(3 * MIB);
    let details = p.finds(RULE).details;
    assert_eq!((&details["device"], &details["required_bytes"]), (&1.into(), &(3 * MIB + 1).into()));
}

#[test]
fn processes_add_up_while_they_share_a_device_or_host() {
    let run = |between: fn(&mut Program), host, uuid| {
        let mut p = Program::new();
        p.alloc(2);
        p.pinned(20);
        between(&mut p);
        p.process(2, host, uuid);
        p.alloc(3);
        p.pinned(30);
        peaks(p)
    };
    assert_eq!(run(|_| {}, "host", 0xa), (5, 50));
    assert_eq!(run(|_| {}, "host", 0xb), (3, 50));
    assert_eq!(run(|_| {}, "other", 0xa), (3, 30));
    assert_eq!(run(|p| p.fact(Fact::ProcessEnd { time: 0, ending: Ending::Exit(0) }), "host", 0xa), (3, 30));
    assert_eq!(run(Program::next_trace, "host", 0xa), (3, 30));
}

#[test]
fn two_ordinals_with_one_uuid_are_still_two_devices() {
    let mut p = Program::new();
    p.alloc(MIB);
    p.fact(cuvet_traces::Fact::Device { ordinal: 1, uuid: [0xa; 16] });
    p.call("cuCtxCreate_v2", Op::ContextCreate { context: 0xc1, device: 1, flags: 0 });
    p.alloc(MIB);
    assert_eq!(p.report().summary.peak_device_bytes, Some(MIB));
}
