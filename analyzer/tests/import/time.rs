//! The device's busy and idle time, and predicted gains. Each kernel and copy of these traces takes 100 µs.

use crate::trace::*;
use crate::{analyze, file_of, rules};
use cuvet_analyzer::gate::{self, Baseline, Config, Measurement, Project};
use cuvet_analyzer::{Finding, IdleCause, Options, Relation, Report, Verdict};
use std::num::NonZeroUsize;

const PAGEABLE: &str = "Memcpy HtoD (Pageable -> Device)";
const PINNED: &str = "Memcpy HtoD (Pinned -> Device)";

impl Trace {
    fn compute(&mut self, kernels: u64) {
        (0..kernels).for_each(|number| self.launch(&format!("kernel{number}")));
    }

    fn load(&mut self, micros: u64) {
        self.inside("user_annotation", "DataLoader", |it| it.now += micros);
    }

    fn upload(&mut self) {
        self.inside("cpu_op", "aten::to", |it| {
            it.copy(PAGEABLE, 7, 64);
            it.wait("cudaStreamSynchronize");
        });
    }

    /// With 300 µs of the host's before each.
    fn launch_slowly(&mut self, kernels: u64) {
        for number in 0..kernels {
            self.now += 300;
            self.launch(&format!("kernel{number}"));
        }
    }
}

fn steps(count: u64, body: impl Fn(&mut Trace)) -> Trace {
    Trace::of(count, |trace, number| trace.step(number, &body))
}

fn report(trace: &Trace) -> Report {
    analyze(trace.json()).unwrap()
}

fn figure(finding: &Finding, key: &str) -> f64 {
    finding.details[key].as_f64().unwrap()
}

/// What the fixed program saves, by the traces' own clock.
fn saved(faulty: &Trace, fixed: &Trace) -> f64 {
    1.0 - fixed.now.max(fixed.idle_at) as f64 / faulty.now.max(faulty.idle_at) as f64
}

#[track_caller]
fn assert_near(figure: f64, wanted: f64) {
    assert!((figure - wanted).abs() < 0.01, "{figure}, not {wanted}");
}

#[test]
fn the_gain_is_what_the_fixed_program_saves_however_long_the_host_waits() {
    for (kernels, loading, gain) in [(30, 0, 0.0), (30, 1000, 0.24), (10, 3000, 0.26), (20, 2000, 0.49)] {
        let program = |read: fn(&mut Trace)| {
            steps(60, |it| {
                it.load(loading);
                it.compute(kernels);
                read(it);
            })
        };
        let (faulty, fixed) = (program(Trace::item), program(|it| it.copy(TO_PINNED, 7, 4)));
        let finding = &report(&faulty).findings[0];
        assert_near(figure(finding, "gain_share"), saved(&faulty, &fixed));
        assert_near(figure(finding, "gain_share"), gain);
        assert_eq!(finding.details["gain_is_bound"], false);
    }
}

#[test]
fn a_fix_that_gains_nothing_alone_names_the_one_that_it_waits_for() {
    let faulty = steps(60, |it| {
        it.compute(30);
        it.item();
        it.upload();
        it.load(2000);
    });
    let fixed = steps(60, |it| {
        it.compute(30);
        it.copy(TO_PINNED, 7, 4);
        it.copy(PINNED, 7, 64);
        it.load(2000);
    });
    let report = report(&faulty);
    assert_eq!(rules(&report), ["readback-per-run", "sync-per-run"]);
    let readback = &report.findings[0];
    assert_near(figure(readback, "gain_share"), 0.0);
    assert_near(figure(readback, "gain_share_of_all"), saved(&faulty, &fixed));
    assert!(readback.notes.iter().any(|it| it.starts_with("once the `sync-per-run` at aten::to is fixed")));
}

#[test]
fn a_wait_for_an_earlier_steps_work_leaves_the_host_its_lead() {
    let program = |waits: bool| {
        let mut earlier = 0;
        Trace::of(60, |trace, number| {
            trace.step(number, |it| {
                it.compute(30);
                it.call("cudaEventRecord", 0);
                let previous = std::mem::replace(&mut earlier, it.idle_at);
                it.call("cudaEventSynchronize", previous + 1);
                waits.then(|| it.wait("cudaDeviceSynchronize"));
                it.load(2000);
            })
        })
    };
    assert_near(figure(&report(&program(true)).findings[0], "gain_share"), saved(&program(true), &program(false)));
}

#[test]
fn findings_come_by_their_gains_and_not_by_their_waits() {
    let report = report(&steps(20, |it| {
        it.compute(40);
        it.inside("python_function", "train.py(3): long_wait", Trace::item);
        it.compute(10);
        it.inside("python_function", "train.py(9): short_wait", Trace::item);
        it.load(900);
    }));
    let functions = Vec::from_iter(report.findings.iter().map(|it| &*it.location.as_ref().unwrap().function));
    assert_eq!(functions, ["short_wait", "long_wait"]);
}

#[test]
fn idle_time_adds_up_and_has_a_cause_and_a_place() {
    let report = report(&steps(10, |it| {
        it.launch_slowly(8);
        it.inside("python_function", "train.py(5): main", |it| {
            it.inside("python_function", "data.py(7): decode", |it| it.now += 5000);
            it.inside("python_function", "data.py(9): shuffle", |it| it.now += 600);
            it.launch("first");
        });
        it.item();
        it.now += 400;
        it.launch("second");
        it.upload();
    }));
    let causes = Vec::from_iter(report.idle.iter().map(|it| it.cause));
    assert_eq!(causes, [IdleCause::Host, IdleCause::Launch, IdleCause::Host, IdleCause::Wait, IdleCause::Copy]);
    let place = |index: usize| (&*report.idle[index].location.as_ref().unwrap().function, report.idle[index].when);
    assert_eq!(
        [place(0), place(2), place(3)],
        [("decode", Relation::During), ("shuffle", Relation::During), ("aten::item", Relation::After)]
    );
    let device = &report.devices[0];
    assert_eq!(device.busy_ns, 10 * 12 * 100_000);
    assert_eq!(report.idle.iter().map(|it| it.ns).sum::<u64>(), device.span_ns - device.busy_ns);
    assert_eq!(report.summary.device_busy_share, Some(device.busy_ns as f64 / device.span_ns as f64));
}

#[test]
fn overlapping_work_counts_once_and_the_least_busy_device_is_given() {
    let mut trace = Trace::default();
    for (device, stream, start) in [(0, 7, 0), (0, 8, 50), (0, 7, 200), (1, 9, 0), (1, 9, 300)] {
        trace.call("cudaLaunchKernel", 0);
        trace.idle_at = 100 + start;
        trace.device("kernel", "k", stream, 0);
        trace.events.last_mut().unwrap()["args"]["device"] = device.into();
    }
    let report = report(&trace);
    let devices = Vec::from_iter(report.devices.iter().map(|it| (it.device, it.busy_ns / 1000, it.span_ns / 1000)));
    assert_eq!((devices, report.summary.device_busy_share), (vec![(1, 200, 400), (0, 250, 300)], Some(0.5)));
}

#[test]
fn the_rank_whose_collectives_are_shortest_is_the_one_that_the_others_wait_for() {
    let straggler = |waits: [u64; 4]| {
        let files = [0, 1, 2, 3].map(|rank| {
            let trace = steps(10, |it| {
                it.compute(5);
                it.launch("ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)");
                it.events.last_mut().unwrap()["dur"] = (100 + waits[rank]).into();
                it.idle_at += waits[rank];
            });
            file_of(trace.json().replacen('{', &format!("{{\"distributedInfo\": {{\"rank\": {rank}}},"), 1))
        });
        let paths = files.each_ref().map(|it| it.path().to_owned());
        let report = cuvet_analyzer::analyze(&paths, &Options::default(), NonZeroUsize::MIN).unwrap().report;
        assert!(report.devices.iter().all(|it| it.busy_ns - it.only_collectives_ns == 5_000_000));
        report.straggler.map(|it| (it.rank, it.equally_slow, it.others_wait_ns))
    };
    assert_eq!(straggler([300, 0, 200, 200]), Some((Some(1), 0, 2_000_000)));
    assert_eq!(straggler([300, 2, 0, 200]), Some((Some(2), 1, 2_000_000)));
    assert_eq!([straggler([5, 0, 3, 0]), straggler([300, 0, 0, 0])], [None, None]);
}

/// Two ranks that load for so many microseconds, compute, reduce, and may read the loss.
fn ranks(loading: [u64; 2], reads: [bool; 2]) -> [Trace; 2] {
    let mut ranks = [Trace::default(), Trace::default()];
    for number in 0..60 {
        let ready = |rank: usize| (ranks[rank].now + loading[rank]).max(ranks[rank].idle_at) + 5100;
        let reduced = ready(0).max(ready(1)) + 100;
        for (rank, trace) in ranks.iter_mut().enumerate() {
            trace.step(number, |it| {
                it.load(loading[rank]);
                it.compute(50);
                let start = it.idle_at;
                it.launch("ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)");
                (it.events.last_mut().unwrap()["dur"], it.idle_at) = ((reduced - start).into(), reduced);
                reads[rank].then(|| it.item());
            });
        }
    }
    ranks
}

#[test]
fn a_gain_is_the_whole_jobs_in_any_order_of_its_traces() {
    for (loading, reads, is_large) in [([200, 6000], [true, true], true), ([8000, 20_000], [true, false], false)] {
        let (faulty, fixed) = (ranks(loading, reads), ranks(loading, [false; 2]));
        let file = |rank: usize| {
            file_of(faulty[rank].json().replacen('{', &format!("{{\"distributedInfo\": {{\"rank\": {rank}}},"), 1))
        };
        for files in [[0, 1].map(file), [1, 0].map(file)] {
            let paths = files.each_ref().map(|it| it.path().to_owned());
            let report = cuvet_analyzer::analyze(&paths, &Options::default(), NonZeroUsize::MIN).unwrap().report;
            let (gain, saved) = (figure(&report.findings[0], "gain_share"), saved(&faulty[1], &fixed[1]));
            assert!((gain - saved).abs() < 0.03 && (gain > 0.3) == is_large, "{gain}, not {saved}");
        }
    }
}

#[test]
fn each_range_between_two_launches_gets_its_share_of_the_idle_time() {
    let report = report(&Trace::of(10, |trace, number| {
        trace.step(number, |it| {
            for (name, micros) in [("load", 3000), ("augment", 2500), (&format!("shard{}", number % 2), 2000)] {
                it.inside("user_annotation", name, |it| it.now += micros);
            }
            it.compute(1);
        })
    }));
    let ranges = report.idle.iter().take(3).map(|it| it.location.as_ref().unwrap().range.as_deref().unwrap());
    assert_eq!(Vec::from_iter(ranges), ["load", "augment", "shard…"]);
}

#[test]
fn a_short_loader_is_named_and_no_graph_removes_it() {
    let report = report(&steps(100, |it| {
        it.load(450);
        it.compute(1);
    }));
    assert_eq!(report.idle[0].location.as_ref().unwrap().range.as_deref(), Some("DataLoader"));
    assert_eq!(rules(&report), [""; 0]);
}

#[test]
fn a_wait_beside_a_readback_is_named_as_part_of_its_fix() {
    for is_first in [true, false] {
        let synchronize =
            |it: &mut Trace| it.inside("python_function", "train.py(8): main", |it| it.wait("cudaDeviceSynchronize"));
        let report = report(&steps(20, |it| {
            it.compute(10);
            is_first.then(|| synchronize(it));
            it.inside("python_function", "train.py(9): main", Trace::item);
            (!is_first).then(|| synchronize(it));
        }));
        assert_eq!(rules(&report), ["readback-per-run"]);
        let note = "`cudaDeviceSynchronize` at train.py:8 waits beside it, so a fix must remove that too";
        assert!(report.findings[0].notes.iter().any(|it| it == note), "{:?}", report.findings[0].notes);
    }
}

#[test]
fn short_kernels_are_launch_bound_unless_the_host_is_elsewhere_or_the_device_busy() {
    let slow = steps(10, |it| it.launch_slowly(20));
    let found = report(&slow);
    assert_eq!(rules(&found), ["launch-bound"]);
    assert_near(figure(&found.findings[0], "gain_share"), saved(&slow, &steps(10, |it| it.compute(20))));
    assert_eq!(rules(&report(&steps(10, |it| it.compute(20)))), [""; 0]);
    let loading = steps(10, |it| {
        it.launch_slowly(20);
        it.load(100_000);
    });
    assert_eq!(rules(&report(&loading)), [""; 0]);
}

#[test]
fn a_pageable_upload_is_a_finding_only_if_the_host_had_something_better_to_do() {
    let program = |kind, loading| {
        steps(60, |it| {
            it.compute(20);
            let issued = it.now;
            it.call("cudaMemcpyAsync", if kind == PAGEABLE { it.idle_at + 100 } else { 0 });
            let returned = std::mem::replace(&mut it.now, issued);
            it.device("gpu_memcpy", kind, 7, 1 << 20);
            it.now = returned;
            it.load(loading);
        })
    };
    let (faulty, fixed) = (program(PAGEABLE, 1500), program(PINNED, 1500));
    let found = report(&faulty);
    assert_eq!(rules(&found), ["pageable-copy"]);
    assert_near(figure(&found.findings[0], "gain_share"), saved(&faulty, &fixed));
    assert!(report(&fixed).findings.is_empty() && report(&program(PAGEABLE, 0)).findings.is_empty());
}

#[test]
fn a_blocking_upload_from_pinned_memory_has_its_gain() {
    let program = |function| {
        steps(60, |it| {
            it.compute(20);
            let issued = it.now;
            it.call(function, if function == "cudaMemcpy" { it.idle_at + 100 } else { 0 });
            let returned = std::mem::replace(&mut it.now, issued);
            it.device("gpu_memcpy", PINNED, 7, 1 << 20);
            it.now = returned;
            it.load(1500);
        })
    };
    let (faulty, fixed) = (program("cudaMemcpy"), program("cudaMemcpyAsync"));
    let found = report(&faulty);
    assert_eq!(rules(&found), ["sync-per-run"]);
    assert_near(figure(&found.findings[0], "gain_share"), saved(&faulty, &fixed));
    assert!(report(&fixed).findings.is_empty());
}

#[test]
fn time_never_fails_the_gate_and_diff_shows_it() {
    let folder = tempfile::tempdir().unwrap();
    let (settings, project) = (folder.path().join("cuvet.toml"), Project::around(folder.path()));
    std::fs::write(&settings, "[rules]\nlaunch-bound = \"deny\"").unwrap();
    let measure = |trace: &Trace| Measurement::of([(file_of(trace.json()).path(), String::new())], &Config::default());
    let (fast, slow) = (steps(10, |it| it.compute(20)), steps(10, |it| it.launch_slowly(20)));
    for config in [Config::default(), Config::load(&settings).unwrap()] {
        let report = gate::diff(&measure(&fast).unwrap(), measure(&slow).unwrap(), &config, &project);
        assert_eq!((rules(&report), report.verdict), (vec!["launch-bound"], Verdict::Warnings));
        let times = report.gate.unwrap().times.unwrap();
        assert_near(times.old_busy_share.unwrap(), 1.0);
        assert_near(times.new_busy_share.unwrap(), 0.33);
        assert_eq!([times.loops[0].old_ns, times.loops[0].new_ns].map(|it| it / 100_000), [20, 60]);
        let [fast, slow] =
            [&fast, &slow].map(|it| Baseline::of(&measure(it).unwrap(), &config, &project).to_toml().unwrap());
        assert_eq!(fast, slow);
    }
}
