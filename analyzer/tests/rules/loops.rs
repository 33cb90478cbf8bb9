//! What a loop is: steps and parts, phases, nesting and threads. Most tests run with call stacks and without.

use crate::program::*;
use cuvet_analyzer::{Report, Residency, Verdict};
use cuvet_traces::{Aspect, Fact};
use fastrand::Rng;

/// A network of equal layers, whose calls stand at lines of `main`.
struct Model {
    p: Program,
    has_stacks: bool,
    weights: Vec<u64>,
    activations: [u64; 2],
}

impl Model {
    fn new(layers: usize, has_stacks: bool) -> Self {
        Self::of(Program::new(), layers, has_stacks)
    }

    fn of(mut p: Program, layers: usize, has_stacks: bool) -> Self {
        let (weights, activations) =
            (Vec::from_iter((0..layers).map(|_| p.alloc(MIB))), [(); 2].map(|()| p.alloc(MIB)));
        Self { p, has_stacks, weights, activations }
    }

    fn at(&mut self, line: u32) -> &mut Program {
        if self.has_stacks { self.p.at(&format!("train.py:{line}:main")) } else { &mut self.p }
    }

    fn forward(&mut self, line: u32) {
        let [x, y] = self.activations;
        for weight in self.weights.clone() {
            self.at(line).launch("product", 0, &[x, weight, y]);
            self.at(line).launch("activation", 0, &[y, x]);
        }
    }

    fn step(&mut self, line: u32) {
        self.forward(line);
        let weights = self.weights.clone();
        for kernel in ["loss", "gradients", "update"] {
            self.at(line + 1).launch(kernel, 0, &weights[..weights.len().min(4)]);
        }
    }

    fn read(&mut self, line: u32) {
        let from = self.activations[0];
        self.at(line).dtoh(HEAP, from, 4);
    }
}

/// Each loop's runs, launches a run and readbacks a run, in order.
fn shape(report: &Report) -> Vec<(u64, u64, u64)> {
    let figures = report.step_loops().map(|it| (it.runs, it.per_run.launches, it.per_run.readbacks.count));
    let mut figures = Vec::from_iter(figures);
    figures.sort_unstable();
    figures
}

fn counts(report: &Report) -> Vec<u64> {
    report.findings.iter().map(|it| it.count).collect()
}

fn both_ways(test: impl Fn(bool)) {
    [true, false].into_iter().for_each(test);
}

#[test]
fn a_readback_counts_from_every_fourth_step_whatever_the_logging_launches() {
    both_ways(|has_stacks| {
        for (layers, period, logging) in product(&[1, 2, 12], &[1, 2, 3, 4, 5, 10, 50], &[0, 1, 7]) {
            let mut m = Model::new(layers as usize, has_stacks);
            for step in 1..=600 {
                m.step(10);
                if step % period == 0 {
                    let from = m.activations[0];
                    (0..logging).for_each(|it| m.at(20).launch(&format!("metric{it}"), 0, &[from]));
                    m.read(21);
                }
            }
            let (report, case) = (m.p.report(), (has_stacks, layers, period, logging));
            assert_eq!(counts(&report), Vec::from_iter((period <= 4).then_some(600 / period)), "{case:?}");
            if logging < 7 || period >= 4 {
                let launches = 2 * layers + 3 + if period <= 4 { logging } else { 0 };
                assert_eq!(shape(&report), [(600, launches, u64::from(period <= 4))], "{case:?}");
            }
        }
    });
}

fn product(a: &[u64], b: &[u64], c: &[u64]) -> Vec<(u64, u64, u64)> {
    a.iter().flat_map(|&a| b.iter().flat_map(move |&b| c.iter().map(move |&c| (a, b, c)))).collect()
}

#[test]
fn layers_are_parts_of_a_step_even_with_nothing_else_in_it() {
    both_ways(|has_stacks| {
        for layers in [2, 3, 12, 80] {
            let mut m = Model::new(layers, has_stacks);
            for _ in 0..20 {
                m.forward(10);
                m.read(11);
            }
            assert_eq!(shape(&m.p.report()), [(20, 2 * layers as u64, 1)], "{has_stacks} {layers}");
        }
    });
}

#[test]
fn layers_of_one_kernel_that_swap_two_buffers_are_parts() {
    let mut p = Program::new();
    let (weights, buffers) = ([(); 6].map(|()| p.filled(1024)), [(); 2].map(|()| p.filled(1024)));
    for _ in 0..50 {
        for (layer, weight) in weights.into_iter().enumerate() {
            p.at("model.py:5:main").launch("gemm", 0, &[weight, buffers[layer % 2], buffers[1 - layer % 2]]);
        }
        p.at("model.py:6:main").launch("sum", 0, &[buffers[0]]);
        p.dtoh(HEAP, buffers[1], 4);
    }
    assert_eq!(p.finds("readback-per-run").details["runs"], 50);
}

#[test]
fn denoising_steps_are_steps() {
    both_ways(|has_stacks| {
        let mut m = Model::new(4, has_stacks);
        for _ in 0..8 {
            m.at(9).launch("noise", 0, &[]);
            (0..25).for_each(|_| m.step(10));
            m.read(20);
        }
        assert_eq!(shape(&m.p.finds_nothing()), [(200, 11, 0)]);
    });
}

#[test]
fn one_pass_over_the_parameters_is_no_loop() {
    both_ways(|has_stacks| {
        let mut m = Model::new(30, has_stacks);
        let norm = m.activations[0];
        for weight in m.weights.clone() {
            m.at(10).launch("norm", 0, &[weight, norm]);
            m.read(10);
        }
        assert_eq!(shape(&m.p.finds_nothing()), []);
    });
}

#[test]
fn a_walk_over_tensors_is_no_loop_however_many_temporaries_it_has() {
    use super::tensors::make;
    let walking = |are_rows: bool, has_weight: bool| {
        let mut p = Program::new();
        let segment = p.filled(MIB);
        let weight = make(&mut p, segment, if are_rows { 32 * 512 } else { 512 });
        for index in (1..32).filter(|_| !are_rows) {
            make(&mut p, segment + 512 * index, 512);
            p.htod(segment + 512 * index, HEAP, 512);
        }
        for index in 1..32 {
            let [a, b, c] = [40, 41, 42].map(|at| make(&mut p, segment + 512 * at, 512));
            p.launch("difference", 0, &[a, segment + 512 * index, if has_weight { weight } else { 0 }]);
            p.launch("close", 0, &[b, a]);
            p.launch("all", 0, &[c, b]);
            p.dtoh(HEAP, c, 1);
            [a, b, c].into_iter().for_each(|it| super::tensors::free(&mut p, it));
        }
        shape(&p.report())
    };
    assert_eq!(walking(false, false), []);
    assert_eq!([walking(true, false), walking(false, true)], [[(31, 3, 1)]; 2]);
}

#[test]
fn batches_on_the_device_do_not_make_steps_parts() {
    for (is_sliced, period) in [(true, 1), (false, 1), (true, 10), (false, 10)] {
        let mut p = Program::new();
        let (state, loss, data) = (p.alloc(MIB), p.alloc(64), p.alloc(100 * MIB));
        let batches = Vec::from_iter((0..100).map(|it| if is_sliced { data + it * MIB } else { p.alloc(MIB) }));
        for (step, batch) in (1..).zip(batches) {
            p.launch("step", 0, &[state, batch, loss]);
            (step % period == 0).then(|| p.dtoh(HEAP, loss, 4));
        }
        assert_eq!(shape(&p.report()), [(100, 1, u64::from(period == 1))], "{is_sliced} {period}");
    }
}

#[test]
fn each_phase_is_judged_by_itself_wherever_it_lies() {
    both_ways(|has_stacks| {
        for (epochs, batches, comes_first) in [(1, 10, false), (1, 10, true), (1, 2000, false), (6, 5, false)] {
            let mut m = Model::new(3, has_stacks);
            for is_evaluation in [comes_first, !comes_first].repeat(epochs) {
                for _ in 0..if is_evaluation { batches } else { 100 } {
                    match is_evaluation {
                        true => (m.forward(30), m.read(31)).0,
                        false => m.step(10),
                    }
                }
            }
            let (report, epochs) = (m.p.report(), epochs as u64);
            let mut expected = [(epochs * batches, 6, 1), (epochs * 100, 9, 0)];
            expected.sort_unstable();
            let case = (has_stacks, epochs, batches, comes_first);
            assert_eq!((shape(&report), counts(&report)), (expected.into(), vec![epochs * batches]), "{case:?}");
        }
    });
}

#[test]
fn a_readback_for_each_epoch_is_in_no_step() {
    both_ways(|has_stacks| {
        let mut m = Model::new(3, has_stacks);
        for _ in 0..10 {
            (0..20).for_each(|_| m.step(10));
            // Without stacks, one after every fourth batch would be per run.
            let batches = if has_stacks { 4 } else { 5 };
            for _ in 0..batches {
                m.forward(30);
                m.at(31).launch("count", 0, &[]);
            }
            m.read(40);
        }
        let report = m.p.finds_nothing();
        assert_eq!(shape(&report), [(if has_stacks { 40 } else { 50 }, 7, 0), (200, 9, 0)], "{has_stacks}");
        assert_eq!(report.loops.iter().filter(|it| it.parent.is_some()).count(), 1);
    });
}

#[test]
fn tests_with_one_stack_are_judged_apart() {
    both_ways(|has_stacks| {
        let mut m = Model::new(2, has_stacks);
        for test in 0..10 {
            let weight = m.weights[0];
            m.at(5).htod(weight, HEAP, 64);
            for _ in 0..20 {
                m.step(10);
                (test == 3).then(|| m.read(12));
            }
        }
        assert_eq!(counts(&m.p.report()), [20], "{has_stacks}");
    });
}

#[test]
fn ranges_tell_phases_of_the_same_kernels_apart() {
    let mut m = Model::new(2, false);
    for (name, steps) in [("train", 200), ("evaluate", 6)] {
        for step in 0..steps {
            m.p.fact(Fact::RangeStart { id: 1, name: &format!("{name} {step}"), time: 0, step: false });
            m.step(10);
            (name == "evaluate").then(|| m.read(12));
            m.p.fact(Fact::RangeEnd { id: 1, time: 0 });
        }
    }
    assert_eq!(m.p.finds("readback-per-run").ranges, ["evaluate"]);
}

#[test]
fn branches_taken_at_random_make_no_loop_of_their_own() {
    both_ways(|has_stacks| {
        for seed in 0..20 {
            let (mut m, rng) = (Model::new(2, has_stacks), &mut Rng::with_seed(seed));
            let (mut reads, one_in) = (0, [2, 8][seed as usize % 2]);
            for _ in 0..1000 {
                (rng.u8(..3) == 0).then(|| m.at(9).launch("augment", 0, &[]));
                m.step(10);
                (12..14).for_each(|line| m.at(line).launch(&format!("schedule{line}"), 0, &[]));
                if rng.u8(..one_in) == 0 {
                    m.at(20).launch("mean", 0, &[]);
                    m.read(20);
                    reads += 1;
                }
            }
            let report = m.p.report();
            assert_eq!(report.findings.len(), usize::from(one_in == 2), "{has_stacks} {seed}");
            assert!(report.findings.iter().all(|it| it.count.abs_diff(reads) <= 1), "{has_stacks} {seed}");
            assert_eq!(Vec::from_iter(report.loops.iter().map(|it| it.runs)), [1000], "{has_stacks} {seed}");
        }
    });
}

#[test]
fn two_graphs_that_start_with_one_kernel_are_two_loops() {
    let mut p = Program::new();
    let (stream, device) = (p.stream(), p.alloc(64));
    for (last, runs) in [("update", 200), ("score", 20)] {
        let graph = p.capture(stream, |p| ["embed", last].into_iter().for_each(|it| p.launch(it, stream, &[])));
        let exec = p.instantiate(graph);
        for _ in 0..runs {
            p.replay(exec, stream);
            (last == "score").then(|| p.dtoh_async(HEAP, device, 4, stream));
        }
    }
    let report = p.report();
    assert_eq!((shape(&report), counts(&report)), (vec![(20, 1, 1), (200, 1, 0)], vec![20]));
    assert_eq!(Vec::from_iter(report.loops.iter().map(|it| &*it.name)), ["graph embed", "graph embed (2)"]);
}

#[test]
fn a_thread_for_each_request_is_one_loop() {
    both_ways(|has_stacks| {
        for (at_once, layers) in [(1, 1), (4, 1), (4, 12)] {
            let mut m = Model::new(layers, has_stacks);
            for first in (2..42).step_by(at_once) {
                for (is_reading, thread) in
                    [false, true].into_iter().flat_map(|it| (first..).take(at_once).map(move |thread| (it, thread)))
                {
                    m.p.thread(thread);
                    if is_reading { m.read(11) } else { m.forward(10) }
                }
            }
            let report = m.p.report();
            assert_eq!((shape(&report), counts(&report)), (vec![(40, 2 * layers as u64, 1)], vec![40]), "{at_once}");
        }
    });
}

#[test]
fn independent_threads_give_one_report_however_they_are_scheduled() {
    for seed in 0..30 {
        let (mut m, rng) = (Model::new(2, seed % 2 == 0), &mut Rng::with_seed(seed));
        let (mut left, longest_burst) = ([1400, 60], [1, 3, 400][seed as usize % 3]);
        while left != [0; 2] {
            let index = usize::from(rng.usize(..left[0] + left[1]) >= left[0]);
            m.p.thread(1 + index as u32);
            for _ in 0..rng.usize(1..=longest_burst).min(left[index]) {
                left[index] -= 1;
                match (index, left[index]) {
                    (0, left) => m.at(10 + left as u32 % 7).launch(&format!("train{}", left % 7), 0, &[]),
                    (_, left) if left % 2 == 1 => m.at(30).launch("monitor", 0, &[]),
                    _ => m.read(31),
                }
            }
        }
        assert_eq!(shape(&m.p.report()), [(30, 1, 1), (200, 7, 0)], "{seed}");
    }
}

#[test]
fn loops_longer_than_the_search_window_lose_no_run() {
    let mut m = Model::new(10, false);
    for step in 1..=30_000 {
        m.step(10);
        (step % 3 == 0).then(|| m.read(12));
        // A slow thread has few events in any one window.
        if step % 3000 == 0 {
            let stream = m.p.thread(2).stream();
            m.p.launch("slow", stream, &[]);
            m.p.dtoh_async(HEAP, m.activations[1], 8, stream);
            m.p.call("cuStreamDestroy_v2", cuvet_traces::Op::StreamDestroy { stream });
            m.p.thread(1);
        }
    }
    let report = m.p.report();
    assert_eq!((shape(&report), counts(&report)), (vec![(10, 1, 1), (30_000, 23, 1)], vec![10_000, 10]));
}

#[test]
fn readbacks_in_most_runs_are_not_resident() {
    let mut m = Model::of(Program::with(|options| options.require_resident = true), 1, true);
    for step in 0..1000 {
        m.step(10);
        (step >= 150).then(|| m.read(12));
    }
    let report = m.p.report();
    assert_eq!((shape(&report), counts(&report)), (vec![(1000, 5, 1)], vec![850]));
    assert_eq!(report.not_resident.as_deref(), Some("not resident: the loop at train.py:10"));
    assert!(report.findings[0].message.ends_with("in 85% of the iterations of the loop at train.py:10"));
}

#[test]
fn without_addresses_layers_and_steps_are_not_told_apart() {
    let mut p = Program::without_calls(|_| {});
    p.fact(Fact::Lacks { aspect: Aspect::Arguments, reason: "a profiler gives no arguments" });
    p.process(1, "host", 0xa);
    for _ in 0..20 {
        (0..40).for_each(|it| p.launch(["product", "activation"][it % 2], 0, &[]));
        p.launch("mean", 0, &[]);
        p.dtoh(HEAP, 0, 4);
    }
    let report = p.finds_nothing();
    assert_eq!((report.loops[0].verdict, report.verdict), (Residency::Unknown, Verdict::Clean));
    assert!(report.not_checked.iter().any(|it| it.rule == "readback-per-run" && it.why.contains("layers from steps")));
}
