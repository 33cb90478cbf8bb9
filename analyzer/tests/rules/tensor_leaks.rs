//! Which of the tensors that a loop keeps are a leak.

use crate::program::*;
use crate::tensors::{free, make};
use cuvet_traces::{Launch, Op};

/// 40 steps, each of which makes a tensor of this size at the next free address and hands it to `then`.
fn making(bytes: impl Fn(u64) -> u64, mut then: impl FnMut(&mut Program, u64)) -> Program {
    let mut p = Program::new();
    let segment = p.alloc(1 << 24);
    let mut next = make(&mut p, segment, 512) + 512;
    for step in 0..40 {
        let tensor = make(p.at("train.py:5:main"), next, bytes(step));
        next += bytes(step);
        p.launch("forward", 0, &[tensor, segment]);
        then(&mut p, tensor);
    }
    p
}

#[test]
fn kept_tensors_leak_unless_they_are_scalars() {
    let finding = making(|_| 4096, |_, _| {}).finds("leak");
    assert_eq!((&finding.details["resource"], &finding.details["growth_per_run"]), (&"tensors".into(), &4096.into()));
    making(|_| 512, |_, _| {}).finds_nothing();
}

#[test]
fn an_address_that_is_left_in_an_unused_slot_of_a_concatenation_is_no_use() {
    let concatenating = |rows| {
        let mut kept = Vec::new();
        making(
            |_| 4096,
            |p, tensor| {
                kept.push(tensor);
                let function = p.kernel(CAT, &[8, 16]);
                let parameters = &bytes(&[tensor, tensor, kept[kept.len().saturating_sub(12)]]);
                let launch = Launch { function, grid: [1, rows, 1], parameters, ..Launch::default() };
                p.call("cuLaunchKernel", Op::Launch(launch));
            },
        )
    };
    concatenating(1).finds("leak");
    concatenating(2).finds_nothing();
}

const CAT: &str = "_ZN2at6native19CatArrayBatchedCopyIfEEvPT_NS0_25CatArrInputTensorMetadataIS2_EE";

fn concatenate(p: &mut Program, result: u64, inputs: &[u64]) {
    let function = p.kernel(CAT, &[8, 8 * inputs.len() as u32]);
    let (grid, parameters) = ([1, inputs.len() as u32, 1], &bytes(&[&[result], inputs].concat()));
    p.call("cuLaunchKernel", Op::Launch(Launch { function, grid, parameters, ..Launch::default() }));
}

#[test]
fn tensors_that_are_kept_for_a_small_slice_leak() {
    let joining = |bytes_each: u64, times: u64| {
        let mut kept = Vec::new();
        let mut p = making(|_| 1 << 16, |_, tensor| kept.push(tensor));
        for time in 0..times {
            let result = make(p.at("train.py:9:main"), kept[39] + ((1 + time) << 22), 40 * bytes_each);
            kept.chunks(16).for_each(|inputs| concatenate(&mut p, result, inputs));
        }
        p
    };
    assert!(joining(1 << 10, 1).finds("leak").help.contains(".clone()"));
    joining(1 << 14, 1).finds_nothing();
    joining(1 << 10, 2).finds_nothing();

    for (bytes, findings) in [(1 << 10, 1), (1 << 16, 0)] {
        let mut kept = Vec::new();
        let mut p = making(|_| 1 << 16, |_, tensor| kept.push(tensor));
        kept.into_iter().for_each(|tensor| p.at("train.py:9:main").dtoh(HEAP, tensor, bytes));
        assert_eq!(p.report().findings.len(), findings);
    }
}

#[test]
fn a_list_that_each_epoch_joins_and_none_clears_is_not_passed() {
    let mut kept = Vec::new();
    let p = making(
        |_| 4096,
        |p, tensor| {
            kept.push(tensor);
            if kept.len() % 5 == 0 {
                let result = make(p.at("train.py:9:main"), kept[0] + (1 << 22), 4096 * kept.len() as u64);
                kept.chunks(5).for_each(|inputs| concatenate(p, result, inputs));
                free(p, result);
            }
        },
    );
    assert!(format!("{:?}", p.finds_nothing().not_checked).contains("needs ever more memory in tensors"));
}

#[test]
fn a_copy_into_a_reused_buffer_may_read_all_of_each_tensor() {
    let mut kept = Vec::new();
    let mut p = making(|_| 1 << 16, |_, tensor| kept.push(tensor));
    let buffer = make(p.at("train.py:8:main"), kept[39] + (1 << 22), 1 << 17);
    kept.chunks(2).for_each(|inputs| concatenate(p.at("train.py:9:main"), buffer, inputs));
    p.finds_nothing();
}

/// Each of 40 steps joins a history and a row of 64 KiB into a block of so many `rows`.
fn growing_history(rows: fn(u64) -> u64, is_read: fn(u64) -> bool) -> Program {
    let mut p = Program::new();
    let segment = p.alloc(1 << 24);
    let (row, mut history) = (make(&mut p, segment, 1 << 16), make(&mut p, segment + (1 << 22), 1 << 16));
    for step in 1..=40 {
        p.at("train.py:4:main").launch("forward", 0, &[row]);
        let longer = make(p.at("train.py:5:main"), segment + ((1 + step % 2) << 22), rows(1 + step) << 16);
        concatenate(&mut p, longer, &[history, row]);
        free(&mut p, std::mem::replace(&mut history, longer));
        is_read(step).then(|| p.at("train.py:6:main").launch("mean", 0, &[history]));
    }
    p
}

#[test]
fn a_history_leaks_unless_it_is_read_in_the_loop_or_after_it() {
    let finding = growing_history(|rows| rows, |_| false).finds("leak");
    assert_eq!((finding.location.unwrap().line, &finding.details["growth_per_run"]), (Some(5), &65536.into()));
    for is_read in [|_| true, |step| step == 10, |step| step == 40] {
        growing_history(|rows| rows, is_read).finds_nothing();
    }
}

#[test]
fn a_history_is_told_from_a_window_whatever_its_blocks_have_to_spare() {
    let finding = growing_history(|rows| if rows > 34 { 48 } else { rows }, |_| false).finds("leak");
    assert_eq!(finding.details["growth_per_run"], 65536);
    growing_history(|rows| rows.min(34), |_| false).finds_nothing();
    growing_history(|rows| 1 + rows % 15, |_| false).finds_nothing();
}

#[test]
fn a_new_segment_does_not_make_a_leak_look_like_a_queue() {
    let mut p = Program::new();
    let segment = p.alloc(1 << 24);
    let (weights, mut input) = (make(&mut p, segment, 512), None);
    for token in 0..200 {
        let output = make(p.at("serve.py:7:main"), segment + 4096 * (token + 1), 4096);
        (token == 171).then(|| p.alloc(1 << 21));
        p.launch("forward", 0, &[output, weights]);
        p.call("cuCtxGetApiVersion", Op::None);
        input.replace(output).into_iter().filter(|_| token % 10 != 0).for_each(|it| free(&mut p, it));
    }
    assert_eq!(p.finds("leak").details["runs_between_rises"], 10);
}

#[test]
fn a_tensor_that_is_replaced_by_a_larger_one_is_no_leak() {
    let mut before = None;
    making(|step| 4096 * (step + 1), |p, tensor| before.replace(tensor).into_iter().for_each(|it| free(p, it)))
        .finds_nothing();
}

#[test]
fn growing_tensors_are_not_passed_because_the_cache_is_emptied() {
    let (mut p, mut held) = (Program::new(), None);
    let weights = p.alloc(512);
    for step in 1..=40 {
        let segment = p.alloc(1 << 20);
        let tensor = make(&mut p, segment, step << 12);
        p.launch("append", 0, &[tensor, weights]);
        if let Some(older) = held.replace(tensor) {
            free(&mut p, older);
            p.free(older);
        }
    }
    assert!(format!("{:?}", p.report().not_checked).contains("needs ever more memory in tensors"));
}

#[test]
fn tensors_that_are_freed_after_the_loop_leak_unless_they_are_used() {
    for is_used in [false, true] {
        let mut kept = Vec::new();
        let mut p = making(|_| 4096, |_, tensor| kept.push(tensor));
        p.at("train.py:9:main").launch("cat", 0, if is_used { &kept } else { &[] });
        kept.into_iter().for_each(|tensor| free(&mut p, tensor));
        assert_eq!(p.report().findings.len(), usize::from(!is_used));
    }
}

#[test]
fn the_outputs_of_a_short_evaluation_between_long_epochs_are_no_leak_if_they_are_joined() {
    for is_joined in [false, true] {
        let mut p = Program::new();
        let segment = p.alloc(1 << 24);
        let weights = make(&mut p, segment, 512);
        for _ in 0..2 {
            (0..200).for_each(|_| p.at("train.py:5:main").launch("step", 0, &[weights]));
            let outputs = Vec::from_iter((1..=20).map(|batch| segment + (batch << 16)));
            for &output in &outputs {
                make(p.at("train.py:8:main"), output, 4096);
                p.launch("forward", 0, &[weights, output]);
            }
            p.at("train.py:9:main").launch("cat", 0, if is_joined { &outputs } else { &[] });
            outputs.into_iter().for_each(|it| free(&mut p, it));
        }
        assert_eq!(p.report().findings.len(), usize::from(!is_joined));
    }
}

#[test]
fn a_leak_is_found_beside_outputs_that_are_used_later() {
    let (mut p, [outputs, _]) = keeping_sizes(40, [("eval.py:5:main", 32768), ("eval.py:2:hook", 4096)]);
    p.at("eval.py:9:main").launch("cat", 0, &outputs);
    let finding = p.finds("leak");
    assert_eq!(finding.details["growth_per_run"], 4096);
    assert!(finding.details["at_last_run"].as_u64() > Some(36 * 36864), "the outputs are held too");
    assert_eq!(finding.location.unwrap().line, Some(2));
}

#[test]
fn a_window_does_not_hide_what_else_keeps_its_tensors() {
    let windowed = |is_kept: fn(u64) -> bool| {
        let mut p = Program::new();
        let segment = p.alloc(1 << 24);
        let weights = make(&mut p, segment, 512);
        for step in 1..=150 {
            let output = make(p.at("serve.py:7:main"), segment + 4096 * step, 4096);
            p.launch("forward", 0, &[output, weights]);
            if step > 8 && !is_kept(step - 8) {
                free(&mut p, output - 8 * 4096);
            }
        }
        p
    };
    windowed(|step| step % 3 == 0).finds("leak");
    windowed(|_| false).finds_nothing();
}

#[test]
fn a_queue_that_is_emptied_too_slowly_leaks_at_its_net_rate() {
    let (mut p, mut queue) = (Program::new(), std::collections::VecDeque::new());
    let segment = p.alloc(1 << 24);
    let weights = make(&mut p, segment, 512);
    for step in 1..=100 {
        queue.push_back(make(p.at("main.py:5:main"), segment + (step << 16), 32768));
        p.launch("forward", 0, &[queue[queue.len() - 1], weights]);
        (step > 8 && step % 2 == 0).then(|| free(&mut p, queue.pop_front().unwrap()));
    }
    let growth = p.finds("leak").details["growth_per_run"].as_u64().unwrap();
    assert!(growth.abs_diff(16384) < 1024, "{growth}");
}

#[test]
fn what_each_request_frees_leaks_in_the_programs_own_loop_and_not_in_a_librarys() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        path.display().to_string()
    };
    let main = write("serve.py", "for request in requests:\n    outputs = None\n    outputs = generate(request)\n");
    for (file, findings) in [("model.py", 1), ("site-packages/kit/model.py", 0)] {
        let model = write(file, "def generate(x):\n    for token in range(30):\n        kept.append(step(x))\n");
        let mut p = Program::new();
        let segment = p.alloc(1 << 24);
        let (weights, mut kept) = (make(&mut p, segment, 512), Vec::new());
        for _ in 0..4 {
            kept.drain(..).for_each(|it| free(p.at(&format!("{main}:2:main")), it));
            for token in 1..=30 {
                kept.push(make(p.at(&format!("{main}:3:main > {model}:3:generate")), segment + (token << 16), 4096));
                p.launch("step", 0, &[weights, segment + (token << 16)]);
            }
        }
        assert_eq!(p.report().findings.len(), findings, "{file}");
    }
}

#[test]
fn batches_that_are_fetched_ahead_and_then_kept_leak() {
    let mut p = Program::new();
    let segment = p.alloc(1 << 24);
    let weights = make(&mut p, segment, 512);
    for step in 1..=60u64 {
        make(p.thread(2).at("main.py:3:load"), segment + (step << 16), 32768);
        p.thread(1).at("main.py:7:main").launch("forward", 0, &[segment + (step.saturating_sub(4) << 16), weights]);
    }
    p.finds("leak");
}

fn keeping_pairs(stacks: [&str; 2]) -> (Program, [Vec<u64>; 2]) {
    keeping_sizes(60, stacks.map(|stack| (stack, 4096)))
}

/// Each step keeps a tensor from each of two stacks, of the size beside it. Gives those too.
fn keeping_sizes(steps: u64, [one, other]: [(&str, u64); 2]) -> (Program, [Vec<u64>; 2]) {
    let (mut p, mut kept) = (Program::new(), [Vec::new(), Vec::new()]);
    let segment = p.alloc(1 << 24);
    let weights = make(&mut p, segment, 512);
    for step in 1..=steps {
        let first = make(p.at(one.0), segment + (step << 16), one.1);
        let second = make(p.at(other.0), first + one.1, other.1);
        p.at("main.py:7:main").launch("forward", 0, &[first, second, weights]);
        kept.iter_mut().zip([first, second]).for_each(|(all, new)| all.push(new));
    }
    (p, kept)
}

const BACKWARD: &str = "main.py:9:main > torch/autograd/__init__.py:1:backward";

#[test]
fn what_a_graph_keeps_is_no_leak_though_its_backward_pass_reads_only_some() {
    for (reader, findings) in [(BACKWARD, 0), ("main.py:9:main", 1)] {
        let (mut p, [states, inputs]) = keeping_pairs(["main.py:5:main", "main.py:6:main"]);
        inputs.into_iter().for_each(|it| free(&mut p, it));
        p.at(reader).launch("read", 0, &states);
        p.at("main.py:12:main").launch("stack", 0, &states);
        assert_eq!(p.report().findings.len(), findings);
    }
}

#[test]
fn what_outlasts_a_later_backward_pass_unread_is_not_judged() {
    for is_freed_by_it in [false, true] {
        let (mut p, [states, others]) = keeping_pairs(["main.py:5:main", "main.py:6:main"]);
        p.at(BACKWARD).launch("read", 0, &states[1..]);
        others.into_iter().filter(|_| is_freed_by_it).for_each(|it| free(&mut p, it));
        p.launch("read", 0, &states[..1]);
        let report = p.report();
        assert!(report.findings.is_empty());
        assert_eq!(format!("{:?}", report.not_checked).contains("unless autograd keeps them"), !is_freed_by_it);
    }
}

#[test]
fn a_graph_that_each_backward_pass_goes_through_again_leaks_but_a_memory_bank_does_not() {
    let growing = |is_bank: bool| {
        let (mut p, mut kept) = (Program::new(), Vec::new());
        let segment = p.alloc(1 << 24);
        let weights = make(&mut p, segment, 512);
        for step in 1..=40 {
            kept.push(make(p.at("main.py:5:main"), segment + (step << 16), 4096));
            let inputs = &kept[if is_bank { 0 } else { kept.len() - 1 }..];
            p.at("main.py:7:main").launch("forward", 0, &[&[weights], inputs].concat());
            p.at(BACKWARD).launch("backward", 0, &[&[weights], &*kept].concat());
        }
        (p, kept)
    };
    assert!(growing(false).0.finds("leak").help.contains("retain_graph=True"));
    growing(true).0.finds_nothing();
    for frees_graph in [false, true] {
        let (mut p, kept) = growing(false);
        for tensor in kept.into_iter().rev() {
            p.at("main.py:11:main > torch/autograd/__init__.py:1:backward").launch("last", 0, &[tensor]);
            frees_graph.then(|| free(&mut p, tensor));
        }
        assert_eq!(p.report().findings.len(), usize::from(!frees_graph));
    }
}

#[test]
fn a_growing_graph_is_not_judged_if_its_gradients_are_the_results() {
    const STEP: &str = "main.py:10:main > torch/optim/optimizer.py:1:wrapper";
    for (call, collects, steps, findings) in
        [("grad", false, false, 0), ("backward", true, false, 0), ("grad", false, true, 1), ("backward", true, true, 1)]
    {
        let (mut p, mut kept, mut results) = (Program::new(), Vec::new(), Vec::new());
        let segment = p.alloc(1 << 24);
        let weights = make(&mut p, segment, 512);
        for step in 1..=40 {
            let state = make(p.at("main.py:5:main"), segment + (step << 16), 1 << 15);
            kept.push(state);
            p.launch("forward", 0, &[weights, state]);
            let stack = format!("main.py:9:main > torch/autograd/__init__.py:1:{call}");
            p.at(&stack).launch("backward", 0, &[&[weights], &*kept].concat());
            results.extend(collects.then(|| make(p.at("main.py:11:main"), state + (1 << 15), 1024)));
            p.at(if steps { STEP } else { "main.py:11:main" }).launch("last", 0, &[weights]);
        }
        p.at("main.py:12:main").launch("stack", 0, &results);
        let report = p.report();
        assert_eq!(report.findings.len(), findings, "{call} {collects} {steps}");
        assert_eq!(format!("{:?}", report.not_checked).contains("needs each run's gradient"), findings == 0);
    }
}

/// Each of 40 steps keeps `count` tensors of 128 KiB, and the allocator takes a segment whenever it is full.
fn filling_segments(count: u64) -> (Program, Vec<u64>) {
    let (mut p, mut kept, mut segment) = (Program::new(), Vec::new(), 0);
    let weights = p.alloc(512);
    for index in 0..40 * count {
        if index % 16 == 0 {
            segment = p.at("main.py:5:main > c10::cuda::CUDACachingAllocator::malloc").alloc(2 << 20);
        }
        kept.push(make(p.at("main.py:5:main"), segment + ((index % 16) << 17), 1 << 17));
        p.at(&format!("main.py:{}:main", 6 + index % count)).launch("layer", 0, &[kept[index as usize], weights]);
    }
    (p, kept)
}

#[test]
fn the_allocators_segments_do_not_cut_the_runs() {
    for count in 9..16 {
        let notes = filling_segments(count).0.finds("leak").notes;
        assert!(notes[0].starts_with("40 runs"), "{notes:?}");
    }
}

#[test]
fn segments_for_tensors_that_the_last_run_releases_are_no_fault() {
    let (mut p, kept) = filling_segments(12);
    let (last, earlier) = kept.split_last().unwrap();
    earlier.iter().for_each(|&it| free(&mut p, it));
    (6..18).for_each(|line| p.at(&format!("main.py:{line}:main")).launch("layer", 0, &[*last]));
    p.finds_nothing();
}

#[test]
fn small_tensors_that_are_read_do_not_excuse_large_ones_from_the_same_line() {
    let (mut p, [_, labels]) = keeping_sizes(40, [("main.py:5:main", 32768), ("main.py:5:main", 512)]);
    p.at("main.py:9:main").launch("cat", 0, &labels);
    p.finds("leak");
}

#[test]
fn a_tensor_that_is_kept_for_its_gradient_is_no_leak() {
    let (mut p, [_, gradients]) = keeping_pairs(["main.py:5:main", BACKWARD]);
    p.at("main.py:12:main").launch("stack", 0, &gradients);
    p.finds_nothing();
}

#[test]
fn gradients_that_pile_up_get_advice_of_their_own() {
    assert!(keeping_pairs([BACKWARD; 2]).0.finds("leak").help.contains("keeps a gradient"));
}

#[test]
fn tensors_of_a_line_that_is_read_in_part_are_not_judged() {
    let layers = ["main.py:5:main > torch/layers.py:1:hidden", "main.py:5:main > torch/layers.py:2:last"];
    for every in [1, 10] {
        let (mut p, [_, last]) = keeping_pairs(layers);
        p.at("main.py:9:main").launch("stack", 0, &Vec::from_iter(last.into_iter().step_by(every)));
        let report = p.report();
        assert!(report.findings.is_empty());
        assert!(format!("{:?}", report.not_checked).contains("for the few that it reads"));
    }
    let (mut p, [_, last]) = keeping_pairs(layers);
    p.at("main.py:9:main").launch("compare", 0, &[last[0], last[30], last[50], last[55]]);
    assert_eq!(p.finds("leak").details["growth_per_run"], 8192);
}

#[test]
fn code_that_torch_compile_wrote_is_not_the_programs_wherever_its_cache_is() {
    let generated = format!("main.py:5:main > /scratch/cache/ab/cab{}.py:90:call", "x".repeat(49));
    let location = keeping_pairs([&generated; 2]).0.finds("leak").location.unwrap();
    assert_eq!(location.line, Some(5));
}
