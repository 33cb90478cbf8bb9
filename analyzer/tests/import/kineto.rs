use crate::trace::*;
use crate::{analyze, analyze_with, file_of, is_not_checked, rules};
use cuvet_analyzer::{Report, Transfers, Verdict};
use cuvet_traces::{Event, Fact, Writer};
use serde_json::json;
use std::ops::ControlFlow;

fn report(trace: &Trace) -> Report {
    analyze(trace.json()).unwrap()
}

#[test]
fn a_readback_in_each_step_names_its_operator_and_its_cost() {
    let report = report(&training());
    assert_eq!((report.summary.kernels, report.summary.dtoh), (5, Transfers { count: 5, bytes: 20 }));
    assert_eq!(rules(&report), ["readback-per-run"]);
    let (finding, details) = (&report.findings[0], &report.findings[0].details);
    assert_eq!((finding.count, &*finding.location.as_ref().unwrap().function), (5, "aten::item"));
    assert_eq!(details["loop"], "steps");
    for (key, value) in [("runs", 5), ("copies_per_run", 1), ("bytes_per_run", 4), ("wait_ns", 5 * 196_000)] {
        assert_eq!(details[key], value, "{key}");
    }
    assert!((0.9..1.0).contains(&details["wait_share"].as_f64().unwrap()));
    assert!(is_not_checked(&report, "illegal-address", "no addresses"));
    assert!(is_not_checked(&report, "failed-call", "no result codes"));
}

#[test]
fn each_call_site_is_one_finding_and_the_costliest_comes_first() {
    let trace = Trace::of(6, |trace, number| {
        trace.inside("python_function", "train.py(3): cheap", |it| {
            it.launch("small");
            it.inside("python_function", "torch/_tensor.py(900): __format__", Trace::item);
        });
        trace.inside("python_function", "train.py(9): costly", |it| {
            (0..3).for_each(|_| it.launch("large"));
            (0..2).for_each(|_| it.item());
        });
        if number == 2 {
            trace.inside("python_function", "train.py(20): log_once", Trace::item);
        }
    });
    let report = report(&trace);
    let places: Vec<_> = (report.findings.iter())
        .map(|it| (it.location.as_ref().unwrap(), it.count))
        .map(|(it, count)| {
            (it.file.as_deref().unwrap(), it.line.unwrap(), &*it.function, it.operator.as_deref(), count)
        })
        .collect();
    assert_eq!(
        places,
        [("train.py", 9, "costly", Some("aten::item"), 12), ("train.py", 3, "cheap", Some("aten::item"), 6)]
    );
}

#[test]
fn call_sites_that_take_turns_are_still_per_run() {
    let trace = Trace::of(8, |trace, number| {
        trace.launch("step");
        trace.inside("python_function", &format!("train.py({}): log", number % 4 + 1), Trace::item);
    });
    assert_eq!(report(&trace).findings.iter().map(|it| it.count).collect::<Vec<_>>(), [8]);
}

#[test]
fn enough_steps_alone_define_the_loop_and_one_step_does_not() {
    let logging = |trace: &mut Trace| {
        trace.launch("mean");
        trace.item();
    };
    let mut every_fifth = Trace::of(25, |trace, number| {
        trace.step(number, |it| {
            it.launch("step");
            (number % 5 == 0).then(|| logging(it));
        });
    });
    assert_eq!(rules(&report(&every_fifth)), [""; 0]);
    every_fifth.events.retain(|event| event["cat"] != "user_annotation" || event["name"] == "ProfilerStep#0");
    assert_eq!(report(&every_fifth).findings[0].details["kernel"], "mean");
}

#[test]
fn an_empty_last_step_and_the_devices_copy_of_a_step_are_no_runs() {
    let mut trace = training();
    trace.step(5, |_| {});
    trace.inside("gpu_user_annotation", "ProfilerStep#4", |it| it.launch("after"));
    trace.events.retain(|event| event["name"] != "after");
    assert_eq!(report(&trace).findings[0].details["runs"], 5);
}

#[test]
fn a_wait_is_matched_with_its_stream_or_event_by_the_devices_clock() {
    let pipeline = |wait: &str, lag: u64| {
        let trace = Trace::of(20, |trace, number| {
            let earlier = trace.idle_at;
            trace.call("cudaLaunchKernel", 0);
            trace.device("kernel", "step", 7 + number % 2, 0);
            trace.copy(TO_PINNED, 7 + number % 2, 4);
            trace.call("cudaEventRecord", 0);
            if number >= lag {
                trace.call(wait, if lag == 0 { trace.idle_at } else { earlier } + 1);
            }
        });
        report(&trace).findings.len()
    };
    for wait in ["cudaStreamSynchronize", "cudaEventSynchronize"] {
        assert_eq!([pipeline(wait, 0), pipeline(wait, 1)], [1, 0], "{wait}");
    }
    assert_eq!(pipeline("cudaEventQuery", 0), 0, "a query's result is unknown");
}

#[test]
fn a_wait_for_nothing_that_was_running_needs_a_sync_record() {
    let late_wait = |has_record: bool| {
        report(&Trace::of(6, |trace, _| {
            trace.launch("step");
            trace.copy(TO_PINNED, 7, 4);
            trace.call("cudaEventRecord", 0);
            trace.now = trace.idle_at + 500;
            trace.call("cudaEventSynchronize", 0);
            let args = json!({
                "correlation": trace.correlation, "stream": -1, "wait_on_stream": 7, "wait_on_cuda_event_id": 3,
                "wait_on_cuda_event_record_corr_id": trace.correlation - 1,
            });
            trace.events.extend(has_record.then(|| json!({"ph": "X", "cat": "cuda_sync", "args": args})));
        }))
    };
    assert_eq!(rules(&late_wait(true)), ["readback-per-run"]);
    assert!(late_wait(false).findings.is_empty() && is_not_checked(&late_wait(false), "readback-per-run", "6 waits"));
}

#[test]
fn counts_are_those_of_the_device_records() {
    let mut trace = Trace { correlation: 900, ..Trace::default() };
    trace.device("kernel", "launched_before_the_capture", 7, 0);
    trace.device("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 7, 64);
    for _ in 0..4 {
        trace.call("cudaGraphLaunch", 0);
        ["first", "second"].into_iter().for_each(|kernel| trace.device("kernel", kernel, 7, 0));
        trace.device("gpu_memcpy", TO_PINNED, 7, 8);
        trace.wait("cudaDeviceSynchronize");
    }
    trace.copy("Memcpy DtoD (Device -> Device)", 7, 1000);
    for name in ["cudaLaunchKernel", "INVALID", "cudaStreamBeginCapture", "cudaLaunchKernel", "cudaStreamEndCapture"] {
        trace.call(name, 0);
    }
    let report = report(&trace);
    let summary = &report.summary;
    assert_eq!((summary.kernels, summary.graph_launches, summary.htod.bytes, summary.dtoh.bytes), (9, 4, 64, 32));
    assert!(report.findings[0].message.ends_with("the graph of 2 kernels that starts with `first`"));
    assert!(is_not_checked(&report, "readback-per-run", "no device record of 1 launch,"));
}

#[test]
fn the_schema_of_2021_gives_the_same_findings() {
    let mut trace = training();
    for event in &mut trace.events {
        let category = event["cat"].as_str().unwrap().to_owned();
        (event["cat"], event["tid"]) = match category.as_str() {
            "kernel" => (json!("Kernel"), json!("stream 7")),
            "gpu_memcpy" => (json!("Memcpy"), json!("stream 7")),
            "cuda_runtime" => (json!("Runtime"), json!("11")),
            _ => (json!("Operator"), json!(11)),
        };
        if event["cat"] == "Operator" {
            event["args"] = json!({"Call stack": "/lib/site-packages/torch/tensor.py(7): item;main.py(54): <module>"});
        }
    }
    let report = report(&trace);
    let (details, location) = (&report.findings[0].details, report.findings[0].location.as_ref().unwrap());
    assert_eq!((&details["loop"], &details["runs"]), (&json!("steps"), &json!(5)));
    assert_eq!((location.line, location.operator.as_deref()), (Some(54), Some("aten::item")));
}

#[test]
fn an_upload_that_waits_in_each_step_is_a_sync() {
    let trace = Trace::of(4, |trace, number| {
        trace.step(number, |it| {
            it.inside("cpu_op", "aten::to", |it| {
                it.copy("Memcpy HtoD (Pageable -> Device)", 7, 4096);
                it.wait("cudaStreamSynchronize");
            });
            it.launch("step");
        });
    });
    let report = report(&trace);
    assert_eq!((rules(&report), report.findings[0].count), (vec!["sync-per-run"], 4));
    assert!(report.findings[0].help.contains("non_blocking"));
}

#[test]
fn a_budget_is_held_against_reserved_memory_or_gives_no_verdict() {
    let with_budget = |levels: &[(u64, Option<u64>)], budget| {
        let mut trace = Trace::of(1, |trace, _| trace.launch("only"));
        levels.iter().for_each(|&(device_type, reserved)| trace.memory(device_type, reserved));
        analyze_with(file_of(trace.json()).path(), |options| options.budget = Some(budget)).unwrap()
    };
    let levels = [(1, Some(2000)), (0, Some(9000)), (1, Some(3000)), (1, Some(1000))];
    let kept = with_budget(&levels, 3000);
    assert_eq!(
        (kept.verdict, kept.summary.peak_device_bytes, kept.summary.peak_pinned_bytes),
        (Verdict::Clean, Some(3000), None)
    );
    assert_eq!(with_budget(&levels, 2999).findings[0].details["required_bytes"], 3000);
    for (levels, why) in [(&[(0, Some(1))], "profile_memory"), (&[(1, None)], "too old")] {
        let report = with_budget(levels, 1 << 40);
        assert_eq!((report.verdict, report.summary.peak_device_bytes), (Verdict::NoEvidence, None));
        assert!(is_not_checked(&report, "over-budget", why));
    }
}

#[test]
fn a_peak_is_located_only_where_the_reserve_was_seen_to_grow() {
    let place = |levels: [u64; 2]| {
        let mut trace = Trace::of(1, |trace, _| trace.launch("only"));
        for (operator, reserved) in ["aten::ones", "aten::cat"].into_iter().zip(levels) {
            trace.inside("cpu_op", operator, |it| it.memory(1, Some(reserved)));
        }
        let mut report = analyze_with(file_of(trace.json()).path(), |options| options.budget = Some(1)).unwrap();
        report.findings.remove(0).location.map(|location| location.function)
    };
    assert_eq!([place([100, 200]), place([200, 200])], [Some("aten::cat".to_owned()), None]);
}

#[test]
fn times_keep_their_nanoseconds_and_a_base_that_comes_last() {
    let file = file_of(
        r#"{"traceEvents": [
            {"ph": "X", "cat": "kernel", "name": "k", "ts": 1712195495519699.001, "dur": 2.5, "args": {"correlation": 1}},
            {"ph": "X", "cat": "cuda_driver", "name": "cuLaunchKernel", "ts": 1712195495519689.047, "dur": 0.004,
             "args": {"correlation": 1, "correlation": 1}}
        ], "baseTimeNanoseconds": 1000}"#,
    );
    let mut times = Vec::new();
    cuvet_analyzer::read(file.path(), &mut |_, event| {
        match *event {
            Event::Call(ref call) => times.push((call.start, call.duration)),
            Event::Fact(Fact::Execution { call: 1, start, duration, .. }) => times.push((start, duration)),
            _ => {}
        }
        ControlFlow::Continue(())
    })
    .unwrap();
    assert_eq!(times, [(1_712_195_495_519_690_047, 4), (1_712_195_495_519_700_001, 2500)]);
}

#[test]
fn a_packed_import_gives_the_same_report() {
    let mut trace = training();
    trace.memory(1, Some(4096));
    trace.call("cudaGraphLaunch", 0);
    trace.device("kernel", "node", 7, 0);
    let mut writer = Writer::new(Vec::new()).unwrap();
    cuvet_analyzer::read(file_of(trace.json()).path(), &mut |origin, event| {
        writer.write(origin, event).unwrap();
        ControlFlow::Continue(())
    })
    .unwrap();
    assert_eq!(json!(analyze(writer.finish().unwrap()).unwrap()), json!(report(&trace)));
}

#[test]
fn another_vendors_trace_is_refused_and_not_called_clean() {
    let error = analyze(training().json().replace("\"name\": \"cuda", "\"name\": \"hip")).unwrap_err();
    assert!(error.contains("not of a CUDA program") && error.contains("`hip"), "{error}");
}

#[test]
fn processes_in_one_file_must_number_their_calls_apart() {
    let merged = |first_number| {
        let mut other = Trace { correlation: first_number, ..Trace::default() };
        other.launch("other");
        other.events[0]["pid"] = 20.into();
        let mut trace = training();
        trace.events.extend(other.events);
        report(&trace)
    };
    assert!(merged(0).incomplete_because[0].contains("merged file"));
    assert_eq!((merged(1000).complete, merged(1000).summary.processes), (true, 2));
}

#[test]
fn ids_may_be_written_with_a_point() {
    let report = analyze(training().json().replace("\"pid\": 10", "\"pid\": 10.0")).unwrap();
    assert_eq!(report.findings[0].call.pid, 10);
}

#[test]
fn a_memory_event_without_a_time_keeps_a_budget_from_passing() {
    let mut trace = Trace::of(1, |trace, _| trace.launch("step"));
    [1000, 9000].into_iter().for_each(|bytes| trace.memory(1, Some(bytes)));
    trace.events.last_mut().unwrap()["ts"] = "n/a".into();
    let report = analyze_with(file_of(trace.json()).path(), |options| options.budget = Some(5000)).unwrap();
    assert_eq!(report.verdict, Verdict::NoEvidence);
}

#[test]
fn a_graph_ends_with_its_longest_node() {
    let trace = Trace::of(10, |trace, _| {
        trace.call("cudaGraphLaunch", 0);
        trace.device("kernel", "long", 7, 0);
        let mut short = trace.events.last().unwrap().clone();
        (short["name"], short["ts"], short["dur"]) = ("short".into(), (trace.now + 1).into(), 1.into());
        trace.events.push(short);
        trace.call("cudaEventRecord", 0);
        trace.wait("cudaEventSynchronize");
    });
    assert_eq!(rules(&report(&trace)), ["sync-per-run"]);
}

#[test]
fn a_folder_of_profiles_is_refused_with_the_way_out() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rank0.pt.trace.json"), training().json()).unwrap();
    assert!(analyze_with(folder.path(), |_| {}).unwrap_err().contains("give their names"));
}

#[test]
fn a_baseline_of_few_marked_steps_excuses_no_new_wait() {
    use cuvet_analyzer::gate::{self, Config, Measurement, Project};
    let config = Config::default();
    let measure = |steps, waits: bool| {
        let trace = Trace::of(steps, |trace, number| {
            trace.step(number, |it| {
                it.launch("step");
                waits.then(|| it.wait("cudaDeviceSynchronize"));
            });
        });
        Measurement::of([(file_of(trace.json()).path(), String::new())], &config).unwrap()
    };
    let verdict =
        |waits| gate::diff(&measure(5, false), measure(10, waits), &config, &Project::around(".".as_ref())).verdict;
    assert_eq!([false, true].map(verdict), [Verdict::Clean, Verdict::Failed]);
}
