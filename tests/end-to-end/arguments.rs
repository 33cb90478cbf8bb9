//! Arguments are read safely, with one question to the driver for each object.

use crate::harness::{Bench, stdout};
use serde_json::{Value, json};

/// The trace's calls of `function`, and how many questions the shim asked.
fn record(driver_flags: &[&str], case: &str, function: &str) -> (Vec<Value>, u32) {
    let bench = Bench::with_null_driver(driver_flags);
    bench.build("process/arguments.c", "arguments", &["-lcuda"]);
    let questions = stdout(&bench.record(&["./arguments", case])).trim().parse().unwrap();
    let trace = bench.recorded();
    assert!(trace.is_complete());
    (trace.calls_of(function).into_iter().map(|call| call["args"].clone()).collect(), questions)
}

#[test]
fn launches_have_their_name_geometry_and_parameters_even_when_a_handle_is_reused() {
    // A name and one more than the parameters, for each of two kernels; an old driver's layouts come from the PTX.
    for (flags, expected_questions) in [(&[][..], 4 + 3), (&["-DOLD"], 0)] {
        let (launches, questions) = record(flags, "kernels", "cuLaunchKernel");
        let seen = |index: usize| [&launches[index]["name"], &launches[index]["parameters"]];
        assert_eq!(seen(49), ["first2", "01000000000000000200000000000000"]);
        assert_eq!(seen(50), ["second1", "0100000000000000"]);
        assert_eq!(seen(51), ["second1", "0200000000000000"]);
        let geometry = ["grid", "block", "shared_bytes"].map(|key| launches[0][key].clone());
        assert_eq!(geometry, [json!([1, 2, 3]), json!([4, 5, 6]), json!(7)]);
        assert_eq!(questions, expected_questions);
    }
}

#[test]
fn the_driver_is_asked_once_about_each_unknown_side_of_an_untyped_copy() {
    let spaces = |copy: &Value| ["dst", "src"].map(|side| copy[side]["space"].clone());
    let (copies, questions) = record(&[], "untyped", "cuMemcpy");
    assert_eq!(spaces(&copies[98]), ["found_pageable", "untyped"]);
    assert_eq!(spaces(&copies[99]), ["found_pageable", "found_device"]);
    assert_eq!(questions, 2);
    assert_eq!(spaces(&record(&["-DOLD"], "untyped", "cuMemcpy").0[99]), ["untyped", "untyped"]);
}

#[test]
fn an_address_is_known_by_its_last_allocation_or_free() {
    let (copies, questions) = record(&[], "churn", "cuMemcpy");
    let spaces = Vec::from_iter(copies.iter().map(|copy| copy["src"]["space"].as_str().unwrap()));
    assert_eq!(spaces, ["found_device", "untyped", "untyped", "found_device"].repeat(250));
    assert_eq!(questions, 1 + 500);
}

#[test]
fn a_bad_pointer_that_the_driver_refused_is_not_followed() {
    assert_eq!(record(&[], "unreadable", "cuMemcpy2D_v2").0, vec![json!({}); 4]);
}

#[test]
fn a_handle_that_comes_back_before_its_unloading_returns_gets_its_new_layout() {
    let (launches, _) = record(&[], "reload", "cuLaunchKernel");
    assert_eq!(launches[1]["parameters"], "0010000000000000");
}

#[test]
fn calls_lost_to_a_signal_handler_that_interrupts_the_shim_are_told_of() {
    let bench = Bench::with_null_driver(&[]);
    bench.build("process/arguments.c", "arguments", &["-lcuda"]);
    for case in ["handler-calls", "handler-jumps"] {
        assert!(bench.record(&["./arguments", case]).status.success());
        assert!(bench.recorded().facts("gap")[0]["reason"].to_string().contains("signal handler"), "{case}");
    }
}
