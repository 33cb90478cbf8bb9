use crate::program::*;
use cuvet_traces::CudaErrorKind::NotReady;
use cuvet_traces::{Fact, Memory, Op, Parameter, Space};

const RULE: &str = "readback-per-run";
const EVENT: u64 = 0xe0;

#[derive(Clone, Copy)]
struct Iteration {
    step: u64,
    device: u64,
    pinned: u64,
    stream: u64,
    other: u64,
}

/// 100 iterations, in each of which `step` is launched on `stream` before `rest` runs.
fn looping(rest: impl Fn(&mut Program, Iteration)) -> Program {
    let mut p = Program::new();
    let (device, pinned, stream, other) = (p.alloc(4096), p.pinned(4096), p.stream_as(false), p.stream());
    for step in 0..100 {
        p.launch("step", stream, &[device]);
        rest(&mut p, Iteration { step, device, pinned, stream, other });
    }
    p.sync_context();
    p
}

fn after_async_copy(rest: impl Fn(&mut Program, Iteration)) -> Program {
    looping(|p, t| {
        p.dtoh_async(t.pinned, t.device, 4, t.stream);
        p.record(EVENT + t.step % 2, t.stream);
        rest(p, t);
    })
}

fn simple_loop(p: &mut Program, kernel: &str, steps: u64) {
    let device = p.alloc(64);
    for _ in 0..steps {
        p.launch(kernel, 0, &[]);
        p.dtoh(HEAP, device, 4);
    }
    p.free(device);
}

#[test]
fn a_blocking_copy_in_each_run() {
    let finding = looping(|p, t| p.dtoh(HEAP, t.device, 4)).finds(RULE);
    assert_eq!((finding.count, &*finding.call.function), (100, "cuMemcpyDtoH_v2"));
    let details = &finding.details;
    assert_eq!(details["kernel"], "step");
    for (key, value) in [("runs", 100), ("copies_per_run", 1), ("bytes_per_run", 4), ("wait_ns", 100_000)] {
        assert_eq!(details[key], value, "{key}");
    }
}

#[test]
fn one_final_readback_and_one_in_every_fifth_step_are_silent() {
    for period in [100, 50, 10, 5] {
        looping(|p, t| {
            if t.step % period == period - 1 {
                p.dtoh(HEAP, t.device, 4);
            }
        })
        .finds_nothing();
    }
}

#[test]
fn the_thresholds_can_be_set() {
    let run = |min_runs: u64, percent: u8, launches: u64, readbacks: u64| {
        let mut p = Program::with(|options| (options.min_runs, options.per_run_percent) = (min_runs, percent));
        simple_loop(&mut p, "step", readbacks);
        (readbacks..launches).for_each(|_| p.launch("step", 0, &[]));
        p.report().findings.len()
    };
    assert_eq!([run(4, 90, 3, 3), run(4, 90, 4, 4), run(5, 90, 4, 4), run(3, 90, 3, 3)], [0, 1, 0, 1]);
    assert_eq!([run(4, 90, 100, 89), run(4, 90, 100, 90), run(4, 25, 100, 24), run(4, 25, 100, 25)], [0, 1, 0, 1]);
}

#[test]
fn an_asynchronous_copy_blocks_only_for_pageable_memory() {
    let finding = looping(|p, t| p.dtoh_async(HEAP, t.device, 4, t.stream)).finds(RULE);
    assert_eq!(finding.details["waits_by"], "pageable");
    after_async_copy(|_, _| {}).finds_nothing();
    looping(|p, t| {
        (t.step == 0).then(|| p.alloc_at(HEAP, 64, Memory::Registered));
        p.dtoh_async(HEAP, t.device, 4, t.stream);
    })
    .finds_nothing();
}

#[test]
fn every_kind_of_wait_that_covers_the_copy_counts() {
    let waits: [fn(&mut Program, Iteration); 9] = [
        |p, t| p.sync(t.stream),
        |p, _| p.sync(0),
        |p, _| p.sync_context(),
        |p, t| p.sync_event(EVENT + t.step % 2),
        |p, t| p.htod(t.device, HEAP, 4),
        // A polling loop that is mostly lucky.
        |p, t| {
            (t.step % 7 == 0).then(|| p.failing(NotReady).query(EVENT + t.step % 2));
            p.query(EVENT + t.step % 2);
        },
        |p, t| {
            p.wait_event(t.other, EVENT + t.step % 2);
            p.sync(t.other);
        },
        |p, t| {
            p.time += 5_000_000;
            p.failing(NotReady).query(EVENT + t.step % 2);
            p.query(EVENT + t.step % 2);
        },
        |p, _| {
            p.call("cuCtxRecordEvent", Op::ContextRecordEvent { context: 0, event: 9 });
            p.sync_event(9);
        },
    ];
    for wait in waits {
        let finding = after_async_copy(wait).finds(RULE);
        assert_eq!((finding.count, &finding.details["waits_by"]), (100, &"later-wait".into()));
    }
}

#[test]
fn waits_that_do_not_cover_this_runs_copy_are_silent() {
    let waits: [fn(&mut Program, Iteration); 9] = [
        |p, t| p.sync(t.other),
        |p, t| p.sync_event(EVENT + (t.step + 1) % 2),
        |p, t| p.wait_event(t.other, EVENT + t.step % 2),
        |p, t| p.failing(NotReady).query(EVENT + t.step % 2),
        // Looks at whether the copy happens to be done.
        |p, t| p.query(EVENT + t.step % 2),
        |p, t| {
            p.failing(NotReady).query(0xabc);
            p.query(EVENT + t.step % 2);
        },
        |p, t| {
            p.query(EVENT + t.step % 2);
            p.sync(t.other);
        },
        |p, t| {
            p.thread(2).sync_event(EVENT + t.step % 2);
            p.thread(1).sync(t.other);
        },
        |p, t| p.memcpy((Space::Untyped, t.device), (Space::Untyped, t.device + 64), 4),
    ];
    for wait in waits {
        after_async_copy(wait).finds_nothing();
    }
}

#[test]
fn the_clock_does_not_decide_whether_a_query_is_a_wait() {
    for delay in [0, 5_000_000] {
        let run = |first_answer_is_no: bool| {
            after_async_copy(|p, t| {
                p.time += delay;
                (first_answer_is_no && t.step == 0).then(|| p.failing(NotReady).query(EVENT));
                p.query(EVENT + t.step % 2);
            })
        };
        assert_eq!(run(true).finds(RULE).count, 100);
        assert_eq!(run(false).finds_nothing().not_checked[0].rule, RULE);
    }
}

#[test]
fn a_wait_counts_although_another_saw_the_copy_finish_first() {
    let waits: [fn(&mut Program, Iteration); 3] = [|p, t| p.sync(t.stream), |p, _| p.sync(0), |p, _| p.sync_context()];
    for wait in waits {
        let program = after_async_copy(|p, t| {
            p.thread(2).sync_event(EVENT + t.step % 2);
            wait(p.thread(1), t);
        });
        assert_eq!(program.finds(RULE).count, 100);
    }
}

#[test]
fn double_buffers_are_silent_with_a_kernel_each_and_in_several_threads() {
    for (threads, kernels) in [(1, ["ping", "pong"]), (2, ["step", "step"])] {
        let mut p = Program::new();
        let (device, pinned) = (p.alloc(64), p.pinned(64));
        let streams = [(); 4].map(|()| p.stream());
        for step in 0..100 {
            for thread in 0..threads {
                let stream = streams[2 * thread + step % 2];
                p.thread(1 + thread as u32).sync(stream);
                (step % 10 == 0).then(|| p.launch("decay", stream, &[]));
                p.launch(kernels[step % 2], stream, &[]);
                p.dtoh_async(pinned + 4 * (2 * thread + step % 2) as u64, device, 4, stream);
            }
        }
        p.finds_nothing();
    }
}

#[test]
fn all_copies_count_when_a_step_drains_its_streams_in_turn() {
    let program = after_async_copy(|p, t| {
        p.launch("second", t.other, &[]);
        p.dtoh_async(t.pinned + 4, t.device, 4, t.other);
        p.sync(t.stream);
        p.sync(t.other);
    });
    assert_eq!(program.finds(RULE).count, 200);
}

#[test]
fn a_wait_for_an_event_recorded_before_the_copy_is_no_readback() {
    looping(|p, t| {
        p.record(EVENT, t.stream);
        p.dtoh_async(t.pinned, t.device, 4, t.stream);
        p.sync_event(EVENT);
    })
    .finds("sync-per-run");
}

#[test]
fn the_legacy_stream_does_not_wait_for_a_non_blocking_one() {
    looping(|p, t| {
        p.dtoh_async(t.pinned, t.device, 4, t.other);
        p.sync(0);
    })
    .finds("sync-per-run");
}

#[test]
fn a_rare_kernel_does_not_turn_a_pipeline_into_a_stall() {
    after_async_copy(|p, t| {
        p.sync_event(EVENT + (t.step + 1) % 2);
        (t.step % 10 == 0).then(|| p.launch("decay", t.stream, &[]));
    })
    .finds_nothing();
}

#[test]
fn the_direction_of_an_untyped_copy_comes_from_the_allocations() {
    use Space::{FoundDevice, FoundPageable, Untyped};
    looping(|p, t| p.memcpy((FoundPageable, HEAP), (Untyped, t.device), 4)).finds(RULE);
    looping(|p, t| p.memcpy((Untyped, t.pinned), (Untyped, t.device), 4)).finds(RULE);
    looping(|p, t| p.memcpy((Untyped, HEAP), (Untyped, t.device), 4)).finds(RULE);
    let uploads = looping(|p, t| p.memcpy((Untyped, t.device), (Untyped, t.pinned), 4)).report().summary;
    assert_eq!((uploads.htod.count, uploads.htod.bytes, uploads.dtoh.count), (100, 400, 0));
    looping(|p, t| p.memcpy((Untyped, HEAP), (Untyped, t.pinned), 4)).finds_nothing();
    // The driver says that the unknown destination is on the device.
    assert_eq!(
        looping(|p, t| p.memcpy((FoundDevice, HEAP), (Untyped, t.device), 4)).finds_nothing().summary.dtoh.count,
        0
    );
}

#[test]
fn twelve_layers_and_a_head_are_one_finding_by_the_head() {
    let mut p = Program::new();
    let (device, weights) = (p.alloc(64), [(); 12].map(|()| p.alloc(64)));
    for _ in 0..20 {
        weights.iter().for_each(|&own| p.launch("layer", 0, &[own, device]));
        p.launch("_Z4headPf", 0, &[]);
        p.launch("loss", 0, &[]);
        p.dtoh(HEAP, device, 4);
    }
    let finding = p.finds(RULE);
    assert_eq!((finding.count, &finding.details["kernel"]), (20, &"head".into()));
    assert_eq!(finding.details["launches_between_readbacks"], 14);
}

#[test]
fn a_readback_for_each_parameter_is_one_finding_with_its_count_a_step() {
    let finding = looping(|p, t| {
        for parameter in 1..=6 {
            p.launch("norm", t.stream, &[t.device + 256 * parameter, t.device]);
            p.dtoh(HEAP, t.device, 4);
        }
    })
    .finds(RULE);
    assert_eq!((finding.count, &finding.details["copies_per_run"]), (600, &6.into()));
}

#[test]
fn readbacks_after_several_kernels_of_one_loop_are_one_finding() {
    let finding = looping(|p, t| {
        p.dtoh(HEAP, t.device, 4);
        p.launch(["odd", "even"][t.step as usize % 2], t.stream, &[]);
        p.launch("second", t.stream, &[]);
        (0..1 + t.step * 7 % 5).for_each(|_| p.dtoh(HEAP, t.device, 4));
    })
    .finds(RULE);
    // Of 2 to 6, a quarter of the runs reach 5.
    assert_eq!(finding.details["copies_per_run"], 5);
}

#[test]
fn two_loops_are_judged_apart() {
    for epochs in [1, 5] {
        let mut p = Program::new();
        for _ in 0..epochs {
            (0..30).for_each(|_| p.launch("resident", 0, &[]));
            simple_loop(&mut p, "train", 100);
            simple_loop(&mut p, "evaluate", 20);
        }
        let findings = p.report().findings;
        let found: Vec<_> = findings.iter().map(|it| (it.details["kernel"].as_str().unwrap(), it.count)).collect();
        assert_eq!(found, [("train", 100 * epochs), ("evaluate", 20 * epochs)]);
    }
}

#[test]
fn threads_in_the_same_loop_make_one_finding_and_spare_a_resident_one() {
    let mut p = Program::new();
    let (device, pinned) = (p.alloc(64), p.pinned(64));
    for _ in 0..10 {
        p.thread(1).launch("resident", 2, &[]);
        for thread in [2, 3] {
            p.thread(thread).launch("step", 2, &[]);
            p.dtoh_async(pinned + 4 * u64::from(thread), device, 4, 2);
        }
        for thread in [2, 3] {
            p.thread(thread).sync_context();
        }
    }
    let finding = p.finds(RULE);
    assert_eq!((finding.count, &finding.details["kernel"]), (20, &"step".into()));
}

#[test]
fn a_readback_handed_to_another_thread_counts_and_a_free_running_monitor_does_not() {
    looping(|p, t| {
        p.thread(2).dtoh(HEAP, t.device, 4);
        p.thread(1);
    })
    .finds(RULE);
    looping(|p, t| {
        p.thread(2).dtoh_async(HEAP, t.device, 4, t.other);
        p.thread(1);
    })
    .finds_nothing();
    looping(|p, t| {
        p.sync(t.stream);
        (0..1 + t.step % 3).for_each(|_| p.thread(2).dtoh_async(HEAP, t.device, 4, t.other));
        p.thread(1);
    })
    .finds("sync-per-run");
}

#[test]
fn a_consumer_threads_wait_does_not_stall_the_producer() {
    after_async_copy(|p, t| {
        p.thread(2).sync_event(EVENT + t.step % 2);
        p.thread(1);
    })
    .finds_nothing();
}

#[test]
fn a_kernel_that_is_loaded_again_in_each_step_still_recurs() {
    let mut p = Program::new();
    let device = p.alloc(64);
    for _ in 0..10 {
        let (module, function) = (p.handle(), p.handle());
        p.call("cuModuleGetFunction", Op::FunctionGet { function, module, name: "step" });
        p.fact(Fact::Kernel { handle: function, name: Some("step"), parameters: Some(Vec::<Parameter>::new()) });
        p.call("cuLaunchKernel", Op::Launch(cuvet_traces::Launch { function, ..Default::default() }));
        p.dtoh(HEAP, device, 4);
        p.call("cuModuleUnload", Op::ModuleUnload { module });
    }
    assert_eq!(p.finds(RULE).count, 10);
}

#[test]
fn a_stream_made_and_destroyed_in_each_step_keeps_its_order() {
    let run = |wait: bool| {
        looping(|p, t| {
            let stream = p.stream();
            p.dtoh_async(t.pinned + 4 * t.step, t.device, 4, stream);
            p.record(EVENT, stream);
            p.call("cuStreamDestroy_v2", Op::StreamDestroy { stream });
            let next = p.stream();
            if wait {
                p.sync_event(EVENT)
            } else {
                p.sync(next)
            }
            p.call("cuStreamDestroy_v2", Op::StreamDestroy { stream: next });
        })
    };
    run(true).finds(RULE);
    run(false).finds_nothing();
}

#[test]
fn a_wait_is_followed_through_more_edges_and_copies_than_a_stream_keeps() {
    let finding = looping(|p, t| {
        for _ in 0..500 {
            p.dtoh_async(t.pinned, t.device, 4, t.stream);
            p.record(EVENT, t.stream);
            p.wait_event(t.other, EVENT);
        }
        p.sync(t.other);
    })
    .finds(RULE);
    assert_eq!((finding.count, &finding.details["bytes_per_run"]), (50_000, &2000.into()));
}

#[test]
fn a_short_first_run_does_not_set_the_figures_of_the_rest() {
    let program = looping(|p, t| (0..if t.step == 0 { 1 } else { 6 }).for_each(|_| p.dtoh(HEAP, t.device, 4)));
    assert_eq!(program.finds(RULE).details["copies_per_run"], 6);
}

#[test]
fn a_workers_copy_counts_if_its_host_function_ends_the_loops_sleep_or_jax_waits_for_it() {
    let sleeping = |stack: &str, was_woken| {
        let mut p = Program::new();
        let (compute, copies, device, staging) = (p.stream(), p.stream(), p.alloc(MIB), p.pinned(64));
        for _ in 0..20 {
            p.at("train.py:7:main").thread(1).launch("step", compute, &[device]);
            p.call("cuLaunchHostFunc", Op::HostFunction { stream: compute });
            p.at("").thread(2).order(compute, copies);
            p.dtoh_async(staging, device, 4, copies);
            let (tid, stack) = (p.origin.tid, p.at(stack).stack);
            p.fact(cuvet_traces::Fact::Asleep { tid, stack, was_woken, queued_nanos: 1 });
        }
        p
    };
    for (stack, was_woken) in
        [("train.py:8:main", true), ("train.py:8:main > /site-packages/jax/_src/array.py:6:_value", false)]
    {
        assert_eq!(sleeping(stack, was_woken).finds("readback-per-run").location.unwrap().line, Some(8));
    }
    sleeping("train.py:8:main > /lib/python3.12/queue.py:171:get", false).finds_nothing();
}
