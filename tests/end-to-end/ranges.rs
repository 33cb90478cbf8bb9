//! Ranges name loops and findings, and have budgets and allowances.

use crate::harness::{Bench, stderr, stdout};
use serde_json::{Value, json};

const IGNORE_WARMUP: &str = "[range.warmup]\nignore = true\n";

fn recorded(options: &[&str], mistakes: &[&str]) -> Bench {
    let bench = Bench::with_simulated_driver();
    bench.build("nvtx/serve.c", "serve", &["-g", "-lcuda"]);
    let run = bench.cuvet(&[&["record"], options, &["./serve"], mistakes].concat());
    assert!(run.status.success(), "{}", stderr(&run));
    bench
}

fn check(bench: &Bench, config: &str, arguments: &[&str]) -> (i32, String) {
    std::fs::write(bench.path("cuvet.toml"), config).unwrap();
    let run = bench.cuvet(&[&["check", "trace.cuvet"], arguments].concat());
    (run.status.code().unwrap(), stdout(&run) + &stderr(&run))
}

/// The exit code and the messages, on which `analyze` and `check` must agree. The warm-up is ignored.
#[track_caller]
fn judge(bench: &Bench, range: &str, keys: &str) -> (i32, Vec<String>) {
    let messages = |report: &Value| {
        Vec::from_iter(report["findings"].as_array().unwrap().iter().map(|it| it["message"].as_str().unwrap().into()))
    };
    let (code, report) =
        bench.analyze(&["trace.cuvet", "--range", "warmup:ignore", "--range", &format!("{range}:{keys}")]);
    let config = format!("{IGNORE_WARMUP}[range.\"{range}\"]\n{}", keys.replace(',', "\n"));
    let (gate_code, _) = check(bench, &config, &["--no-baseline", "--also", "json=gate.json"]);
    let gate = serde_json::from_slice(&std::fs::read(bench.path("gate.json")).unwrap()).unwrap();
    assert_eq!((gate_code, messages(&gate)), (code, messages(&report)));
    assert_eq!(gate["no_evidence"], report["no_evidence"]);
    (code, [messages(&report), Vec::from_iter(report["no_evidence"].as_str().map(String::from))].concat())
}

#[track_caller]
fn assert_judged((code, messages): (i32, Vec<String>), expected_code: i32, part: &str) {
    assert!(code == expected_code && messages.len() == 1 && messages[0].contains(part), "{code}: {messages:?}");
}

#[test]
fn ranges_name_findings_and_loops_in_every_format() {
    let bench = recorded(&[], &["always"]);
    let report = bench.analyze(&["trace.cuvet", "--range", "warmup:ignore"]).1;
    let (finding, only_loop) = (&report["findings"][0], &report["loops"][0]);
    assert_eq!((&finding["ranges"], &finding["location"]["range"]), (&json!(["serve", "decode"]), &json!("decode")));
    assert_eq!((&only_loop["name"], &only_loop["ranges"]), (&json!("kernel increment"), &json!(["serve", "decode"])));
    assert!(report["complete"] == true && report["summary"]["peak_in_use_bytes"].is_null());
    for format in ["text", "sarif", "junit", "github", "markdown"] {
        let (code, said) = check(&bench, IGNORE_WARMUP, &["--no-baseline", "--format", format]);
        assert!(code == 1 && said.contains("inside") && said.contains("decode"), "{said}");
    }
    let steps = bench.analyze(&["trace.cuvet", "--loop-range", "decode"]).1;
    assert!(steps["loops"][0]["name"] == "step decode" && steps["loops"][0]["runs"] == 20, "{steps:#}");
}

#[test]
fn a_baseline_from_before_ranges_were_recorded_still_fits() {
    for options in [&[][..], &["--no-stacks"]] {
        let bench = recorded(options, &["always"]);
        assert_eq!(check(&bench, "", &["--update-baseline"]).0, 0);
        let with_ranges = std::fs::read_to_string(bench.path("cuvet-baseline.toml")).unwrap();
        bench.cuvet(&[&["record"], options, &["env", "NVTX_INJECTION64_PATH=none", "./serve", "always"]].concat());
        assert_eq!(check(&bench, "", &["--update-baseline"]).0, 0);
        assert_eq!(std::fs::read_to_string(bench.path("cuvet-baseline.toml")).unwrap(), with_ranges);
    }
}

#[test]
fn one_readback_breaks_a_budget_of_none() {
    assert_eq!(judge(&recorded(&[], &[]), "decode", "readbacks=0,waits=0,launches=1"), (0, vec![]));
    let bench = recorded(&[], &["once"]);
    assert_judged(judge(&bench, "decode", "readbacks=0"), 1, "`decode` holds 1 readback, over its budget of 0");
    assert_judged(judge(&bench, "dec*", "readback_bytes=3"), 1, "holds 4 read-back bytes");
    assert_judged(judge(&bench, "serve", "launches=19"), 1, "holds 20 launches");
    assert_eq!(judge(&bench, "serve", "readbacks=1,launches=20"), (0, vec![]));
    let config = format!("{IGNORE_WARMUP}[range.decode]\nreadbacks = 0\n");
    assert_eq!(check(&bench, &config, &["--update-baseline"]).0, 1);
}

#[test]
fn each_site_breaks_a_budget_of_none_and_all_together_a_larger_one() {
    let bench = recorded(&[], &[]);
    let findings = |keys| bench.analyze(&["trace.cuvet", "--range", keys]).1["findings"].to_string();
    let broken = |keys| findings(keys).matches("range-budget").count();
    assert_eq!((broken("*:launches=0"), broken("*:launches=1")), (2, 1));
}

#[test]
fn a_range_covers_other_threads_only_if_asked() {
    let bench = recorded(&[], &["thread"]);
    assert_eq!(judge(&bench, "decode", "readbacks=0"), (0, vec![]));
    assert_judged(judge(&bench, "decode", "readbacks=0,all_threads=true"), 1, "holds 1 readback");
    let is_noted = |keys| bench.analyze(&["trace.cuvet", "--range", keys]).1.to_string().contains("other threads add");
    assert!(is_noted("decode:readbacks=0") && !is_noted("decode:uploads=0"));
}

#[test]
fn a_range_that_only_captures_work_is_no_pass() {
    let bench = recorded(&[], &["graph"]);
    assert_judged(judge(&bench, "capture", "launches=0"), 2, "puts work into a graph and launches none");
    assert_eq!(judge(&bench, "capture", "waits=0"), (0, vec![]));
    assert_eq!(judge(&bench, "replay", "launches=1"), (0, vec![]));
}

#[test]
fn a_budget_of_memory_holds_the_peak_while_the_range_is_open() {
    let bench = recorded(&[], &["scratch"]);
    assert_eq!(judge(&bench, "decode", "device=3072"), (0, vec![]));
    assert_judged(judge(&bench, "decode", "device=3071"), 1, "peaks at 3.0 KiB (3072 bytes)");
    assert_judged(judge(&bench, "idle", "device=1023"), 1, "peaks at 1.0 KiB (1024 bytes)");
}

#[test]
fn what_cannot_be_judged_is_no_pass() {
    let bench = recorded(&[], &[]);
    assert_judged(judge(&bench, "decod", "readbacks=0"), 2, "never occurs");
    assert_judged(judge(&bench, "prefill", "readbacks=0"), 2, "never occurs in a process that uses CUDA");
    assert_judged(judge(&bench, "decode", "in_use=1024"), 2, "declares no pool");
    let (code, said) = check(&bench, &format!("{IGNORE_WARMUP}[range.warmp]\nignore = true\n"), &["--no-baseline"]);
    assert!(code == 0 && said.contains("`warmp` is to be ignored, but never occurs"), "{said}");

    // Not even where the baseline knows the only finding.
    assert_eq!(check(&bench, "", &["--update-baseline"]).0, 0);
    assert_eq!(check(&bench, "[range.decod]\nreadbacks = 0\n", &[]).0, 2);

    bench.record(&["env", "NVTX_INJECTION64_PATH=none", "./serve"]);
    let (code, said) = check(&bench, "[range.decode]\nreadbacks = 0\n", &[]);
    assert!(code == 2 && said.contains("names another tool"), "{said}");

    bench.record(&["./serve", "endless-warmup"]);
    assert_judged(judge(&bench, "decode", "readbacks=0"), 2, "outside ignored ranges");
}

#[test]
fn an_allowance_excuses_a_finding_only_if_all_of_it_is_in_the_range() {
    let allowance = "[[allow]]\nrule = \"readback-per-run\"\nrange = \"warmup\"\nreason = \"tuning\"\n";
    assert_eq!(check(&recorded(&[], &[]), allowance, &["--no-baseline"]).0, 0);
    // One line reads back in both ranges.
    assert_eq!(check(&recorded(&[], &["always"]), allowance, &["--no-baseline"]).0, 1);
}

#[test]
fn bad_settings_name_the_cause() {
    let bench = Bench::without_driver();
    for (keys, cause) in [
        ("readback=0", "the nearest is `readbacks`"),
        ("ignore=true,waits=0", "cannot have a budget too"),
        ("all_threads=true", "needs a budget"),
        ("device=0", "at least 1 byte"),
        ("readbacks=-1", "-1"),
    ] {
        let (code, said) = check(&bench, &format!("[range.decode]\n{}\n", keys.replace(',', "\n")), &["--no-baseline"]);
        assert!(code == 2 && said.contains(cause) && said.contains("cuvet.toml, line"), "{said}");
        let run = bench.cuvet(&["analyze", "trace.cuvet", "--range", &format!("decode:{keys}")]);
        assert!(run.status.code() == Some(2) && stderr(&run).contains(cause), "{}", stderr(&run));
    }
}
