//! Which lines a finding names: in a backward pass, under a library, and in a helper.

use crate::program::*;
use cuvet_analyzer::{Finding, Options};
use cuvet_traces::{Fact, SourceLine};

const BACKWARD: &str = "train.py:12:main > /site-packages/torch/autograd/__init__.py:300:backward > at::native::fill";
const ENGINE: &str = "torch::autograd::Engine::thread_init > torch::autograd::generated::ProdBackward0::apply";
const ITEM: &str = "torch::autograd::THPVariable_item";

fn looping(set: impl FnOnce(&mut Options), body: impl Fn(&mut Program, u64)) -> Program {
    let mut p = Program::with(set);
    let device = p.alloc(64);
    for _ in 0..10 {
        p.at("train.py:11:main").launch("forward", 0, &[device]);
        body(&mut p, device);
    }
    p
}

fn lines(finding: &Finding) -> Vec<(&str, u32)> {
    let related = finding.related.iter().map(|it| (it.role, it.location.line.unwrap()));
    finding.location.iter().map(|it| ("at", it.line.unwrap())).chain(related).collect()
}

#[test]
fn a_readback_of_the_backward_pass_stands_at_its_call_and_names_the_node() {
    let p = looping(
        |_| {},
        |p, device| {
            p.at(BACKWARD).launch("fill", 0, &[]);
            p.at("").thread(2).at(ENGINE).dtoh(HEAP, device, 4);
            p.launch("scale", 0, &[]);
            p.at("").thread(1);
        },
    );
    let finding = p.finds("readback-per-run");
    assert_eq!(lines(&finding), [("at", 12)]);
    assert_eq!(
        finding.message,
        "`ProdBackward0` in the backward pass makes the host wait for the GPU in every iteration of the loop at train.py:11"
    );
}

#[test]
fn each_line_of_a_library_is_a_finding_under_the_users() {
    let p = looping(
        |_| {},
        |p, device| {
            for line in [100, 200] {
                p.at(&format!("train.py:12:main > /site-packages/kit/fit.py:{line}:fit > {ITEM}"))
                    .dtoh(HEAP, device, 4);
            }
            // Printing reads many times, for one reason.
            for line in [30, 40] {
                p.at(&format!("train.py:13:main > /site-packages/torch/_tensor_str.py:{line}:_str"))
                    .dtoh(HEAP, device, 4);
            }
        },
    );
    let findings = p.report().findings;
    let mut found = Vec::from_iter(findings.iter().map(lines));
    found.sort();
    let in_library = |line| vec![("at", 12), ("in the library", line)];
    assert_eq!(found, [in_library(100), in_library(200), vec![("at", 13)]]);
}

#[test]
fn a_helpers_callers_are_named_and_a_setting_makes_them_the_location() {
    let found = |pattern: &str| {
        let read = |p: &mut Program, device| {
            for line in [12, 13] {
                p.at(&format!("train.py:{line}:main > /src/vendor/util.py:5:to_float > {ITEM}")).dtoh(HEAP, device, 4);
            }
        };
        let findings = looping(|options| options.library_code = vec![pattern.into()], read).report().findings;
        Vec::from_iter(findings.iter().map(|it| format!("{:?}", lines(it))))
    };
    assert_eq!(found("other.py"), [r#"[("at", 5), ("called", 12), ("called", 13)]"#]);
    for pattern in ["vendor/*", "./vendor/", "util.py", "to_float", "to_*"] {
        let expected = [12, 13].map(|line| format!(r#"[("at", {line}), ("in the library", 5)]"#));
        assert_eq!(found(pattern), expected, "{pattern}");
    }
}

#[test]
fn two_sides_in_one_helper_are_told_apart_by_their_callers() {
    let mut p = Program::new();
    let block = p.at("app.c:10:main").alloc(64);
    p.at("app.c:20:main > app.c:3:release").free(block);
    p.at("app.c:30:main > app.c:3:release").free(block);
    let finding = p.finds("invalid-free");
    assert_eq!(lines(&finding), [("at", 3), ("called", 30), ("allocated", 10), ("freed", 3), ("called", 20)]);
}

#[test]
fn a_table_of_pointers_is_no_upload_that_could_stay() {
    let verdict =
        |stack: &'static str| looping(|_| {}, |p, device| p.at(stack).htod(device, HEAP, 64)).report().loops[0].verdict;
    assert_eq!(verdict("train.py:12:main > at::_ops::_foreach_norm_Scalar::call"), cuvet_analyzer::Residency::Resident);
    assert_eq!(verdict("train.py:12:main > at::_ops::copy_::call"), cuvet_analyzer::Residency::Unknown);
}

#[test]
fn a_statically_linked_cpython_is_not_the_programs_own() {
    let p = looping(
        |_| {},
        |p, device| {
            p.at("train.py:12:main").fact(Fact::Module { number: 9, path: "/app", build_id: Vec::new(), stamp: None });
            let lines =
                vec![SourceLine { function: Some("f"), file: Some("/src/Modules/_ctypes/callproc.c"), line: Some(5) }];
            p.fact(Fact::NativeFrame { number: 99, caller: p.stack, module: 9, offset: 0, lines });
            p.stack = 99;
            p.dtoh(HEAP, device, 4);
        },
    );
    assert_eq!(lines(&p.finds("readback-per-run"))[0], ("at", 12));
}

#[test]
fn an_autotuner_is_start_up_however_short_the_program() {
    for compiler in [
        "train.py:5:main > /site-packages/jax/_src/compiler.py:300:backend_compile",
        "xla::Autotuner::Run",
        "cudnn_frontend::time_sorted_plan<0>",
    ] {
        let mut p = Program::new();
        let device = p.alloc(64);
        for _ in 0..12 {
            p.at(compiler).launch("compare", 0, &[device]);
            p.dtoh(HEAP, device, 8);
        }
        (0..10).for_each(|_| p.at("train.py:7:main").launch("step", 0, &[device]));
        p.finds_nothing();
    }
}

#[test]
fn an_autotuners_tries_are_no_runs_of_the_loop_that_it_tunes() {
    let mut p = Program::new();
    let device = p.filled(64);
    for _ in 0..50 {
        p.at("train.py:7:main > /site-packages/triton/runtime/autotuner.py:9:_bench").launch("step", 0, &[device]);
        p.sync(0);
    }
    (0..10).for_each(|_| p.at("train.py:7:main").launch("step", 0, &[device]));
    let loops = Vec::from_iter(p.finds_nothing().loops.into_iter().map(|it| (it.name, it.runs, it.per_run.waits)));
    assert_eq!(loops, [("kernel step".to_owned(), 10, 0), ("kernel step (2)".to_owned(), 50, 1)]);
}

#[test]
fn an_upload_inside_a_module_is_not_the_loaders() {
    let help = |stack: &str| {
        let stack = format!("{stack} > torch::autograd::THPVariable_to");
        let upload = |p: &mut Program, device| {
            p.at(&stack).htod_async(device, HEAP, 64, 0);
            p.sync(0);
        };
        looping(|_| {}, upload).finds("sync-per-run").help
    };
    assert!(help("train.py:12:main").contains("DataLoader"));
    let inside = "train.py:12:main > /site-packages/torch/nn/modules/module.py:9:_call_impl > model.py:5:forward";
    assert!(help(inside).contains("register_buffer"));
}

#[test]
fn an_upload_of_pinned_memory_only_lacks_non_blocking() {
    let upload = |p: &mut Program, device| {
        let host = p.alloc_at(1 << 45, 64, cuvet_traces::Memory::Pinned);
        p.at("train.py:12:main > torch::autograd::THPVariable_cuda").htod_async(device, host, 64, 0);
        p.sync(0);
    };
    let report = looping(|_| {}, upload).report();
    let finding = report.findings.iter().find(|it| it.rule == "sync-per-run").unwrap();
    assert!(finding.help.starts_with("the source is pinned already"), "{}", finding.help);
}

#[test]
fn an_environment_that_is_named_torch_does_not_make_its_packages_pytorchs() {
    let help = |package: &str| {
        let file = format!("/envs/torch/lib/site-packages/{package}/masks.py");
        let stack = format!("train.py:12:main > {file}:100:mask > torch::autograd::THPVariable_is_nonzero");
        looping(|_| {}, |p, device| p.at(&stack).dtoh(HEAP, device, 4)).finds("readback-per-run").help
    };
    assert!(help("transformers").starts_with("the library does this") && help("torch").contains("`torch.where`"));
}
