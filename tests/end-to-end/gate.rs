//! `cuvet check` and `cuvet diff` on a C program that the tests edit, as a pull request would.

use crate::harness::{Bench, stderr, stdout};
use serde_json::{Value, json};
use std::fs;

const SOURCE: &str = include_str!("../programs/gate/train.c");
const HEADERS: &str = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/../tests/programs/gate");
const BASELINE: &str = "cuvet-baseline.toml";
const BEFORE: &str = "before the loop";
const LOOP: &str = "in the loop";
const END: &str = "at the end";
const READBACK: &str = "CHECK(cuMemcpyDtoH_v2(&word, words, sizeof word));";
const SECOND_READBACK: &str = "CHECK(cuMemcpyDtoH_v2(&word, words + 4, sizeof word));";
const WAIT: &str = "CHECK(cuCtxSynchronize());";
const FAILURE: &str = "cuDeviceGet(&(int){0}, 77);";

struct Checkout(Bench);

struct Judged {
    code: i32,
    report: Value,
    said: String,
}

impl Judged {
    /// The rule or check of each error, with the line that it names.
    fn errors(&self) -> Vec<(&str, u64)> {
        let list = |value: &'_ Value| -> usize { value.as_array().unwrap_or_else(|| panic!("{}", self.said)).len() };
        let (findings, regressions) = (&self.report["findings"], &self.report["gate"]["regressions"]);
        let findings = (0..list(findings)).map(|index| &findings[index]);
        let findings =
            findings.filter(|it| it["level"] == "deny" && (it["status"] == "new" || it["status"] == "worsened"));
        let regressions = (0..list(regressions)).map(|index| &regressions[index]);
        (findings.map(|it| (&it["rule"], &it["location"])))
            .chain(regressions.map(|it| (&it["check"], &it["sites"][0]["location"])))
            .map(|(name, location)| (name.as_str().unwrap(), location["line"].as_u64().unwrap_or(0)))
            .collect()
    }

    #[track_caller]
    fn passes(&self) -> &Self {
        assert_eq!((self.code, self.errors()), (0, vec![]), "{:#}\n{}", self.report, self.said);
        self
    }

    #[track_caller]
    fn fails(&self, errors: &[(&str, u64)]) -> &Self {
        assert_eq!((self.code, &self.errors()[..]), (1, errors), "{:#}\n{}", self.report, self.said);
        self
    }

    #[track_caller]
    fn is_refused(&self, why: &str) {
        assert!(self.code == 2 && self.said.contains(why), "exit {}: {}", self.code, self.said);
    }

    #[track_caller]
    fn tells(&self, list: &str, text: &str) -> &Self {
        assert!(self.report["gate"][list].to_string().contains(text), "{:#}", self.report["gate"]);
        self
    }
}

impl Checkout {
    /// With the baseline of 20 steps.
    fn of(edits: &[(&str, &str)]) -> Self {
        let checkout = Self(Bench::with_simulated_driver());
        fs::create_dir(checkout.0.path("src")).unwrap();
        checkout.configure("");
        checkout.edit(edits);
        checkout.check(&["--update-baseline", "--", "./train", "20", "1"]).passes();
        checkout
    }

    /// Builds the program with a line inserted at each place, and returns the number of the last one.
    fn edit(&self, edits: &[(&str, &str)]) -> u64 {
        let mut source = SOURCE.to_owned();
        for (place, code) in edits {
            let mark = format!("/* here: {place} */");
            source = source.replace(&mark, &format!("{code}\n{mark}"));
        }
        let path = self.0.path("src/train.c");
        fs::write(&path, &source).unwrap();
        self.0.build(path.to_str().unwrap(), "train", &["-g", HEADERS, "-lcuda"]);
        edits.last().map_or(0, |(place, _)| {
            source[..source.find(&format!("here: {place}")).unwrap()].lines().count() as u64 - 1
        })
    }

    fn configure(&self, text: &str) {
        fs::write(self.0.path("cuvet.toml"), text).unwrap();
    }

    fn baseline(&self) -> String {
        fs::read_to_string(self.0.path(BASELINE)).unwrap()
    }

    fn judge(&self, command: &str, arguments: &[&str]) -> Judged {
        let output = self.0.cuvet(&[&[command, "--format", "json"], arguments].concat());
        let report = serde_json::from_slice(&output.stdout).unwrap_or_default();
        Judged { code: output.status.code().unwrap(), report, said: stderr(&output) }
    }

    fn check(&self, arguments: &[&str]) -> Judged {
        self.judge("check", arguments)
    }

    fn run(&self) -> Judged {
        self.check(&["--", "./train", "20", "1"])
    }

    fn record(&self, trace: &str) {
        assert!(self.0.cuvet(&["record", "-o", trace, "--", "./train", "20", "1"]).status.success());
    }
}

#[test]
fn an_added_readback_fails_and_its_line_is_annotated() {
    let checkout = Checkout::of(&[]);
    checkout.run().passes();
    let line = checkout.edit(&[(LOOP, READBACK)]);
    let judged = checkout.run();
    judged.fails(&[("readback-per-run", line), ("more-transfers", line)]);
    let regression = &judged.report["gate"]["regressions"][0];
    assert_eq!((&regression["limit"], &regression["figure"]), (&json!(0), &json!(1)));

    let output = checkout.0.cuvet(&["check", "--also", "github=notes", "--", "./train", "20", "1"]);
    assert!(stdout(&output).contains(&format!("src/train.c:{line}, in train")), "{}", stdout(&output));
    let annotations = fs::read_to_string(checkout.0.path("notes")).unwrap();
    assert!(annotations.starts_with(&format!("::error file=src/train.c,line={line},title=cuvet readback-per-run::")));
}

#[test]
fn a_line_is_quoted_only_while_it_is_the_one_that_ran() {
    let checkout = Checkout::of(&[(LOOP, READBACK)]);
    checkout.record("old.cuvet");
    let outputs = || {
        checkout.check(&["--update-baseline", "old.cuvet"]).passes();
        let text = |arguments: &[&str]| stdout(&checkout.0.cuvet(&[arguments, &["old.cuvet"]].concat()));
        [text(&["analyze"]), text(&["report", "-o", "/dev/stdout"]), checkout.baseline()]
    };
    // As in a fresh checkout on Windows.
    let source = checkout.0.path("src/train.c");
    fs::write(&source, fs::read_to_string(&source).unwrap().replace('\n', "\r\n")).unwrap();
    for output in outputs() {
        assert!(output.contains("word, words, sizeof word") && !output.contains("has changed"), "{output}");
    }
    checkout.edit(&[(LOOP, WAIT)]);
    let [text, page, baseline] = outputs();
    assert!([&text, &page].iter().all(|it| it.contains("has changed since it was recorded")), "{text}");
    assert!([&text, &page, &baseline].iter().all(|it| !it.contains(WAIT)), "{text}{baseline}");
    assert!(text.contains("the loop at train.c:12"), "its other lines are where they were: {text}");
}

#[test]
fn a_file_that_is_edited_while_the_program_runs_is_not_quoted() {
    let checkout = Checkout::of(&[(LOOP, READBACK)]);
    let script = "./train 20 1; sleep 0.3; sed -i 's/cuMemcpyDtoH_v2/other/' src/train.c";
    assert!(checkout.0.record(&["sh", "-c", script]).status.success());
    let text = stdout(&checkout.0.cuvet(&["analyze", "trace.cuvet"]));
    assert!(text.contains("has changed since it was recorded") && !text.contains("CHECK(other"), "{text}");
}

#[test]
fn a_known_readback_passes_and_a_second_one_in_its_function_does_not() {
    let checkout = Checkout::of(&[(LOOP, READBACK)]);
    checkout.record("old.cuvet");
    assert_eq!(checkout.run().passes().report["findings"][0]["status"], "known");
    let line = checkout.edit(&[(LOOP, READBACK), (LOOP, SECOND_READBACK)]);
    let errors = [("readback-per-run", line), ("more-transfers", line)];
    checkout.check(&["--baseline", "old.cuvet", "--", "./train", "20", "1"]).fails(&errors);
    let line = checkout.edit(&[(BEFORE, "\n\n"), (LOOP, SECOND_READBACK)]);
    checkout.edit(&[(BEFORE, "\n\n"), (LOOP, SECOND_READBACK), (LOOP, READBACK)]);
    checkout.run().fails(&[("readback-per-run", line), ("more-transfers", line)]);

    checkout.edit(&[]);
    checkout.run().passes().tells("improvements", "`readback-per-run` in `train` of src/train.c is no longer found");
}

#[test]
fn a_fixed_wait_may_take_pinned_memory_for_what_the_loop_copies() {
    let upload = |from: &str| format!("CHECK(cuMemcpyHtoDAsync_v2(words, {from}, BYTES, stream));");
    let checkout = Checkout::of(&[(LOOP, &upload("(char[BYTES]){0}")), (LOOP, WAIT)]);
    let fixed = |buffers: u32| {
        let allocate = format!("char *batches; CHECK(cuMemAllocHost_v2((void **)&batches, {buffers} * BYTES));");
        checkout.edit(&[(LOOP, &upload("batches + run * BYTES")), (BEFORE, &allocate)])
    };
    fixed(20);
    checkout.run().passes();
    let line = fixed(100);
    checkout.run().fails(&[("higher-peak", line)]);
}

#[test]
fn a_baseline_of_version_1_passes_its_program_and_fails_a_regression() {
    let checkout = Checkout::of(&[]);
    fs::write(checkout.0.path(BASELINE), include_str!("../programs/gate/version-1.toml")).unwrap();
    checkout.edit(&[(LOOP, READBACK)]);
    checkout.run().passes().tells("notices", "version 1");
    checkout.check(&["--", "./train", "200", "1"]).passes();
    let line = checkout.edit(&[(LOOP, READBACK), (LOOP, SECOND_READBACK)]);
    checkout.run().fails(&[("readback-per-run", line), ("more-transfers", line)]);
    let line = checkout.edit(&[(LOOP, READBACK), (BEFORE, "CHECK(cuMemAlloc_v2(&(Address){0}, 4 * BYTES));")]);
    checkout.run().fails(&[("higher-peak", line)]);
}

#[test]
fn budgets_a_run_hold_for_most_runs_and_for_a_short_phase() {
    let checkout = Checkout::of(&[]);
    checkout.configure("[budget]\nreadbacks_per_run = 0");
    let most = format!("if (run >= 3) {READBACK}");
    let early = format!("for (int batch = 0; batch < 6; batch++) {{ CHECK(pass_range(words, words)); {READBACK} }}");
    for edit in [(LOOP, &*most), (BEFORE, &*early)] {
        let line = checkout.edit(&[edit]);
        let judged = checkout.check(&["--no-baseline", "--", "./train", "20", "1"]);
        judged.fails(&[("readback-per-run", line), ("over-run-budget", line)]);
    }
}

#[test]
fn a_larger_upload_fails_unless_it_is_tolerated() {
    let checkout = Checkout::of(&[]);
    let line = checkout.edit(&[(LOOP, "CHECK(cuMemcpyHtoD_v2(words, (long[]){run}, 8));")]);
    checkout.run().fails(&[("more-transfers", line)]);
    checkout.configure("tolerance = { transfers_per_run = 1, bytes_per_run = \"199%\" }");
    checkout.run().fails(&[("more-transfers", line)]);
    checkout.configure("tolerance = { transfers_per_run = 1, bytes_per_run = \"200%\" }");
    checkout.run().passes();
}

#[test]
fn batches_of_uneven_size_pass_in_any_order_and_larger_ones_fail() {
    let batches = |scale: u32| {
        format!(
            "if (!run) {{ srand(atoi(getenv(\"SEED\") ?: \"0\")); }} static char batch[1 << 16]; \
             size_t bytes = {scale} * (100 + rand() % 200 * (1 + rand() % 2)); Address on_device = allocate(bytes); \
             CHECK(cuMemcpyHtoD_v2(on_device, batch, bytes) || cuMemcpyDtoH_v2(batch, on_device, bytes)); \
             CHECK(cuMemFree_v2(on_device));"
        )
    };
    let checkout = Checkout::of(&[(LOOP, &batches(16))]);
    for seed in 2..20 {
        checkout.check(&["--", "env", &format!("SEED={seed}"), "./train", "20", "1"]).passes();
    }
    let line = checkout.edit(&[(LOOP, &batches(48))]);
    assert!(checkout.run().errors().contains(&("more-transfers", line)));
}

#[test]
fn occasional_copies_that_grow_are_a_notice() {
    let weights = (BEFORE, "Address weights = zeros(1 << 20); static char saved[1 << 20]; (void)weights, (void)saved;");
    let checkout = Checkout::of(&[weights]);
    checkout.edit(&[weights, (LOOP, "if (run % 6 == 1) CHECK(cuMemcpyDtoH_v2(saved, weights, 1 << 20));")]);
    checkout.check(&["--", "./train", "24", "1"]).passes().tells("notices", "rose from under 1 MiB to 4.0 MiB");
}

#[test]
fn a_higher_peak_fails_and_names_the_new_holder() {
    let large = (BEFORE, "CHECK(cuMemAlloc_v2(&(Address){0}, 1 << 20));");
    let checkout = Checkout::of(&[large]);
    let line = checkout.edit(&[large, (BEFORE, "CHECK(cuMemAlloc_v2(&(Address){0}, BYTES));")]);
    let judged = checkout.run();
    let regression = &judged.fails(&[("higher-peak", line)]).report["gate"]["regressions"][0];
    assert_eq!([&regression["limit"], &regression["figure"]], [(1 << 20) + 2048, (1 << 20) + 3072]);
    checkout.configure("tolerance.peak = \"1 kib\"");
    checkout.run().passes();

    checkout.configure("");
    let line = checkout.edit(&[large, (BEFORE, "CHECK(cuMemAllocHost_v2(&(void *){0}, 64));")]);
    checkout.run().fails(&[("higher-peak", line)]).tells("regressions", "peak pinned memory");
    checkout.edit(&[]);
    checkout.run().passes().tells("improvements", "peak device memory fell");
}

#[test]
fn fifty_reruns_with_threads_pass() {
    let checkout = Checkout::of(&[(LOOP, READBACK), (BEFORE, FAILURE)]);
    checkout.check(&["--update-baseline", "--", "./train", "12", "4"]).passes();
    for _ in 0..50 {
        checkout.check(&["--", "./train", "12", "4"]).passes();
    }
}

#[test]
fn threads_that_happen_to_overlap_are_no_regression() {
    let in_turn = "static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER; pthread_mutex_lock(&turn);";
    let together = "static _Atomic int arrived; Address big = allocate(1 << 20); for (arrived++; arrived < 2;);";
    let brief = format!("{in_turn} CHECK(cuMemFree_v2(allocate(1 << 20))); pthread_mutex_unlock(&turn);");
    let checkout = Checkout::of(&[(BEFORE, &brief)]);
    checkout.check(&["--update-baseline", "--", "./train", "12", "2"]).passes();
    checkout.edit(&[(BEFORE, &format!("{together} CHECK(cuMemFree_v2(big));"))]);
    checkout.check(&["--", "./train", "12", "2"]).passes().tells("notices", "overlapped differently");
}

#[test]
fn inserted_lines_other_lengths_and_another_checkout_pass() {
    let faults = [(LOOP, READBACK), (LOOP, FAILURE), (END, FAILURE)];
    let first = Checkout::of(&faults);
    let second = Checkout::of(&[&[(BEFORE, "/* one\n two\n three */")], &faults[..]].concat());
    let baseline = first.baseline();
    assert_eq!(baseline, second.baseline());
    assert!(baseline.contains("file = \"src/train.c\"") && !baseline.contains("/tmp"), "{baseline}");
    for steps in ["4", "7", "21", "300"] {
        second.check(&["--", "./train", steps, "1"]).passes();
    }
    first.record("first.cuvet");
    second.check(&[first.0.path("first.cuvet").to_str().unwrap()]).passes();
    second.check(&["--no-stacks", "--", "./train", "20", "1"]).passes();
}

#[test]
fn a_failure_that_strikes_more_often_has_worsened() {
    let checkout = Checkout::of(&[(END, FAILURE)]);
    let line = checkout.edit(&[(END, &format!("for (int run = 0; run < 3; run++) {FAILURE}"))]);
    assert_eq!(checkout.run().fails(&[("failed-call", line)]).report["findings"][0]["status"], "worsened");
}

#[test]
fn levels_and_allowances_decide_what_fails() {
    let checkout = Checkout::of(&[]);
    let line = checkout.edit(&[(LOOP, WAIT)]);
    checkout.run().fails(&[("sync-per-run", line)]);
    assert_eq!(checkout.check(&["--no-baseline", "--", "./train", "20", "1"]).passes().report["verdict"], "warnings");
    for level in ["warn", "allow"] {
        checkout.configure(&format!("rules.sync-per-run = \"{level}\""));
        checkout.run().passes();
    }
    let allow =
        |key: &str| checkout.configure(&format!("[[allow]]\nrule = \"sync-per-run\"\n{key}\nreason = \"a timer\""));
    for key in ["file = \"src/train.c\"", "file = \"./src/*.c\"", "function = \"train\"", "kernel = \"incr*\""] {
        allow(key);
        let judged = checkout.run();
        assert_eq!(judged.passes().report["findings"][0]["status"], "allowed");
        assert!(!judged.report["gate"]["notices"].to_string().contains("allowance"));
    }
    allow("file = \"rain.c\"");
    checkout.run().fails(&[("sync-per-run", line)]).tells("notices", "file `rain.c` matches no finding");

    checkout.configure("");
    checkout.check(&["--update-baseline", "--", "./train", "5", "1"]).passes();
    checkout.run().passes();
    checkout.check(&["--update-baseline", "--", "./train", "20", "1"]).passes();
    allow("");
    assert_eq!(checkout.run().passes().report["gate"]["improvements"], json!([]));
}

#[test]
fn budgets_hold_whatever_the_baseline_says() {
    let checkout = Checkout::of(&[(BEFORE, "CHECK(cuMemAllocHost_v2(&(void *){0}, 64));"), (LOOP, READBACK)]);
    checkout.record("trace.cuvet");
    let limits = [
        ("device", 2048, "over-budget"),
        ("devices.0", 2048, "over-budget"),
        ("pinned", 64, "over-budget"),
        ("readbacks_per_run", 1, "over-run-budget"),
        ("launches_per_run", 1, "over-run-budget"),
        ("waits_per_run", 1, "over-run-budget"),
    ];
    for (key, figure, error) in limits {
        checkout.configure(&format!("budget.{key} = {figure}"));
        checkout.check(&["trace.cuvet"]).passes();
        checkout.configure(&format!("budget.{key} = {}", figure - 1));
        let judged = checkout.check(&["trace.cuvet", "--update-baseline"]);
        assert!(judged.code == 1 && matches!(judged.errors()[..], [(name, 1..)] if name == error), "{key}");
    }
    checkout.configure("budget = { device = 1, devices = { 0 = \"2KiB\", 3 = 1 } }");
    checkout.check(&["trace.cuvet"]).passes().tells("notices", "device 3 has a budget");
    checkout.configure("require_resident = true");
    assert!(matches!(checkout.check(&["trace.cuvet"]).errors()[..], [("not-resident", 1..)]));
}

#[test]
fn no_evidence_never_passes_and_never_becomes_the_baseline() {
    let checkout = Checkout::of(&[]);
    let baseline = checkout.baseline();
    checkout.record("whole.cuvet");
    let whole = fs::read(checkout.0.path("whole.cuvet")).unwrap();
    fs::write(checkout.0.path("cut.cuvet"), &whole[..whole.len() - 1]).unwrap();
    checkout.0.build("loading/bypass.c", "bypass", &[]);
    let cases: [(&[&str], &str); 9] = [
        (&["absent.cuvet"], "absent.cuvet"),
        (&["cut.cuvet"], "cut.cuvet is incomplete"),
        (&["whole.cuvet", "cut.cuvet"], "cut.cuvet is incomplete"),
        (&["--", "true"], "holds no CUDA call"),
        (&["--", "./bypass", "plain", "libcuda.so.1", "init"], "holds no launch, copy or allocation"),
        (&["--keep", "whole.cuvet", "--", "./absent"], "left no trace"),
        (&["--", "sh", "-c", "./train 20 1; exit 3"], "failed with exit code 3"),
        (&["--", "sh", "-c", "./train 20 1; kill -9 $$"], "ended by signal 9"),
        (&["--", "sh", "-c", "./train 20 1; ./bypass namespace libcuda.so.1 init"], "past the shim"),
    ];
    for (arguments, why) in cases {
        checkout.check(arguments).is_refused(why);
        checkout.check(&[&["--update-baseline"], arguments].concat()).is_refused(why);
        assert_eq!(checkout.baseline(), baseline);
    }
    checkout.check(&["--", "./train", "2", "1"]).is_refused("the trace has none");
    checkout.configure("budget.waits_per_run = 0");
    checkout.check(&["--no-baseline", "--", "./train", "2", "1"]).is_refused("needs a loop");

    checkout.record("whole.cuvet");
    checkout.check(&["whole.cuvet", "--baseline", "cut.cuvet"]).is_refused("the baseline is no evidence");
    checkout.check(&["whole.cuvet", "--baseline", "whole.cuvet", "--update-baseline"]).is_refused("not replaced");
    fs::write(checkout.0.path(BASELINE), "version = 1").unwrap();
    checkout.run().is_refused("the baseline lacks the peak");
    fs::remove_file(checkout.0.path(BASELINE)).unwrap();
    checkout.run().is_refused("there is no baseline");

    checkout.edit(&[(END, "return 1;")]);
    assert!(!checkout.0.preloaded("./train").args(["20", "1"]).output().unwrap().status.success());
    checkout.check(&["spools", "--no-baseline"]).is_refused("failed with exit code 1");
}

#[test]
fn a_failed_process_is_no_evidence_unless_that_is_expected_or_it_has_regressed() {
    let checkout = Checkout::of(&[]);
    let piped = ["--", "sh", "-c", "./train 20 1 | cat"];
    checkout.edit(&[(END, "return 1;")]);
    checkout.check(&[&["--keep", "failed.cuvet"], &piped[..]].concat()).is_refused("failed with exit code 1");
    checkout.judge("analyze", &["failed.cuvet"]).is_refused("--expect-failure");
    assert_eq!(checkout.judge("analyze", &["failed.cuvet", "--expect-failure"]).code, 0);
    checkout.configure("expect_failure = true");
    checkout.run().passes();

    checkout.configure("");
    let line = checkout.edit(&[(END, "return 1;"), (LOOP, READBACK)]);
    checkout.check(&piped).fails(&[("readback-per-run", line), ("more-transfers", line)]);
    checkout.edit(&[(END, "return cuMemAlloc_v2(&(Address){0}, 1ul << 50);")]);
    checkout.check(&["--keep", "failed.cuvet", "--", "./train", "20", "1"]);
    let died = checkout.judge("analyze", &["failed.cuvet"]);
    assert!(died.code == 1 && died.report["findings"][0]["details"]["result"] == "OutOfMemory", "{:#}", died.report);
}

#[test]
fn a_known_finding_stays_known_where_it_moves_and_hides_no_other() {
    const STALE: &str = "Address gone = allocate(64); cuMemFree_v2(gone); cuMemsetD32_v2(gone, 0, 1);";
    let checkout = Checkout::of(&[(LOOP, READBACK), (END, STALE)]);
    let helper =
        |name: &str, body: &str| format!("__attribute__((noinline)) void {name}(void) {{\n{body}\n}} {name}();");
    let (fetch, finish) = (helper("fetch", READBACK), helper("finish", STALE));
    checkout.edit(&[(LOOP, &fetch), (END, &finish)]);
    checkout.run().passes();
    checkout.edit(&[(END, &finish), (LOOP, &fetch), (LOOP, SECOND_READBACK)]);
    assert_eq!(Vec::from_iter(checkout.run().errors().iter().map(|it| it.0)), ["readback-per-run", "more-transfers"]);

    let other = "Address old = allocate(64); CHECK(cuMemFree_v2(old));\ncuMemcpyHtoD_v2(old, argv, 4);";
    checkout.edit(&[(LOOP, READBACK), (END, &helper("restart", other))]);
    assert_eq!(Vec::from_iter(checkout.run().errors().iter().map(|it| it.0)), ["illegal-address"]);
}

#[test]
fn logging_less_often_passes_and_more_often_fails() {
    let every = |period: u32, bytes: u32| {
        format!("if (run % {period} == 0) CHECK(cuMemcpyDtoH_v2((char[64]){{0}}, words, {bytes}));")
    };
    let checkout = Checkout::of(&[(LOOP, &every(2, 4))]);
    for code in [every(3, 4), every(4, 8), every(10, 64), "CHECK(step(words));".to_owned()] {
        checkout.edit(&[(LOOP, &code)]);
        checkout.run().passes();
    }
    let line = checkout.edit(&[(LOOP, &every(1, 4))]);
    checkout.run().fails(&[("readback-per-run", line), ("more-transfers", line)]);
}

#[test]
fn a_stopped_program_passes_only_where_the_baselines_was_stopped_too() {
    let checkout = Checkout::of(&[]);
    let finished = checkout.baseline();
    checkout.edit(&[(LOOP, "int raise(int); if (run == 9) raise(15);")]);
    let update = ["--update-baseline", "--", "./train", "20", "1"];
    checkout.run().is_refused("stopped by a signal");
    checkout.check(&update).is_refused("remove it first");
    assert_eq!(checkout.baseline(), finished);
    fs::remove_file(checkout.0.path(BASELINE)).unwrap();
    checkout.check(&update).passes();
    checkout.run().passes().tells("notices", "stopped by a signal");
}

#[test]
fn a_failure_after_exec_is_no_evidence() {
    let checkout = Checkout::of(&[]);
    checkout.edit(&[(END, r#"int execv(const char *, char *const[]); execv("/bin/false", argv);"#)]);
    checkout.check(&["--", "sh", "-c", "./train 20 1 | cat"]).is_refused("failed with exit code 1");
}

#[test]
fn a_readback_in_every_fourth_run_does_not_depend_on_their_number() {
    let checkout = Checkout::of(&[(LOOP, &format!("if (run % 4 == 3) {READBACK}"))]);
    for steps in ["17", "22", "23", "40"] {
        let judged = checkout.check(&["--", "./train", steps, "1"]);
        assert_eq!(judged.passes().report["findings"][0]["status"], "known", "{steps}");
    }
    checkout.edit(&[(LOOP, &format!("if (run % 5 == 0) {READBACK}"))]);
    assert_eq!(checkout.check(&["--", "./train", "16", "1"]).passes().report["findings"], json!([]));
}

#[test]
fn removing_a_graph_fails_though_its_kernels_then_look_like_steps() {
    let steps = "for (int at = 0; at < 12; at++) CHECK(pass_range(words, words));";
    let capture = format!(
        "Handle graph, exec; cuStreamBeginCapture_v2(stream, 1); {steps} cuStreamEndCapture(stream, &graph); \
         CHECK(cuGraphInstantiateWithFlags(&exec, graph, 0));"
    );
    let checkout = Checkout::of(&[(BEFORE, &capture), (LOOP, "CHECK(cuGraphLaunch(exec, stream));")]);
    checkout.edit(&[(LOOP, steps)]);
    assert_eq!(Vec::from_iter(checkout.run().errors().iter().map(|it| it.0)), ["more-launches"]);
}

#[test]
fn a_fixed_readback_may_uncover_the_wait_beside_it() {
    let checkout = Checkout::of(&[(LOOP, READBACK), (LOOP, WAIT)]);
    checkout.edit(&[(LOOP, WAIT)]);
    checkout.run().passes();
}

#[test]
fn a_quarter_more_launches_pass_and_more_fail() {
    let launching =
        |count: u32| format!("for (int at = 1; at < {count}; at++) CHECK(pass_range(words + 64 * at, words));");
    let checkout = Checkout::of(&[(LOOP, &launching(8))]);
    checkout.edit(&[(LOOP, &launching(10))]);
    checkout.run().passes();
    let line = checkout.edit(&[(LOOP, &launching(11))]);
    let judged = checkout.run();
    assert_eq!(
        (judged.code, Vec::from_iter(judged.errors().iter().map(|it| it.0))),
        (1, vec!["more-launches"]),
        "{line}"
    );
    checkout.configure("tolerance.launches_per_run = \"50%\"");
    checkout.run().passes();
}

#[test]
fn a_new_wait_fails_though_no_rule_reports_it() {
    let checkout = Checkout::of(&[]);
    let line = checkout.edit(&[(LOOP, WAIT)]);
    checkout.check(&["--", "./train", "6", "1"]).fails(&[("more-waits", line)]);
}

#[test]
fn only_the_projects_files_are_quoted() {
    let (checkout, elsewhere) = (Checkout::of(&[]), tempfile::tempdir().unwrap());
    let files = [elsewhere.path().join("secret.py"), checkout.0.path(".env"), checkout.0.path("link.c")];
    files[..2].iter().for_each(|path| fs::write(path, "TOKEN = 1\n").unwrap());
    std::os::unix::fs::symlink(&files[0], &files[2]).unwrap();
    for (path, is_quoted) in files.iter().map(|it| (it.clone(), false)).chain([(checkout.0.path("own.py"), true)]) {
        fs::write(checkout.0.path("own.py"), "TOKEN = 1\n").unwrap();
        checkout.edit(&[(LOOP, &format!("#line 1 {path:?}\n{READBACK}"))]);
        checkout.record("trace.cuvet");
        for command in [&["analyze", "trace.cuvet"][..], &["report", "trace.cuvet", "-o", "/dev/stdout"]] {
            assert_eq!(stdout(&checkout.0.cuvet(command)).contains("TOKEN"), is_quoted, "{path:?} {command:?}");
        }
    }
}

#[test]
fn diff_compares_by_kernel_and_by_site() {
    let checkout = Checkout::of(&[]);
    checkout.record("old.cuvet");
    let line = checkout.edit(&[(END, "CHECK(pass_range(0, 0));"), (LOOP, READBACK)]);
    checkout.record("new.cuvet");
    let judged = checkout.judge("diff", &["old.cuvet", "new.cuvet"]);
    let gate = &judged.fails(&[("readback-per-run", line), ("more-transfers", line)]).report["gate"];
    assert_eq!(gate["kernels"], json!([{"name": "bounded", "old": null, "new": {"count": 1, "bytes": null}}]));
    let name = format!("readbacks in train (src/train.c:{line}, {})", line + 3);
    assert_eq!(
        gate["sites"][0],
        json!({"name": name, "old": {"count": 1, "bytes": 4}, "new": {"count": 21, "bytes": 84}})
    );
    checkout.judge("diff", &["new.cuvet", "old.cuvet"]).passes().tells("improvements", "no longer found");
    assert_eq!(checkout.judge("diff", &["new.cuvet", "new.cuvet"]).passes().report["gate"]["sites"], json!([]));
}

#[test]
fn bad_files_are_named_with_the_line_and_the_way_out() {
    let checkout = Checkout::of(&[]);
    checkout.record("trace.cuvet");
    let configurations = [
        ("\n[budget]\ndevcie = 1", "cuvet.toml, line 3: unknown key `devcie`; the nearest is `device`"),
        ("[budgets]", "the nearest is `budget`"),
        ("require-resident = true", "the nearest is `require_resident`"),
        ("rules.readback = \"warn\"", "unknown rule `readback`; the nearest is `readback-per-run`"),
        ("rules.leak = \"warning\"", "unknown value `warning`; the nearest is `warn`"),
        ("budget.device = 0", "at least 1 byte"),
        ("budget.device = \"3 apples\"", "such as \"3MiB\""),
        ("budget.devices.first = 1", "device ordinals"),
        ("tolerance.peak = \"-5%\"", "such as \"5%\""),
        ("loop.per_run_percent = 101", "the most is 100"),
        ("[[allow]]\nrule = \"leak\"", "missing field `reason`"),
        ("[[allow]]\nrule = \"leak\"\nreason = \" \"", "needs a reason"),
    ];
    for (text, why) in configurations {
        checkout.configure(text);
        checkout.check(&["trace.cuvet"]).is_refused(why);
    }
    checkout.check(&["trace.cuvet", "--config", "absent.toml"]).is_refused("absent.toml");

    checkout.configure("\u{feff}[budget]\r\ndevice = \"2 kIb\"\r\n");
    let clean = checkout.baseline();
    let with = |text: String| {
        fs::write(checkout.0.path(BASELINE), text).unwrap();
        checkout.check(&["trace.cuvet"])
    };
    with(format!("\u{feff}{}", clean.replace('\n', "\r\n").replace("bytes = 2048", "bytes = \"2kib\""))).passes();
    with(clean.replace("version = 2", "version = 3\nnovelty = 1")).is_refused("upgrade cuvet");
    with(clean.replace("[[loop]]", "[[lop]]")).is_refused("the nearest is `loop`");
    with(clean.replace("[[loop]]", "<<<<<<< HEAD\n[[loop]]")).is_refused("merge conflict");
    with(clean.clone() + "[[finding]]\nrule = \"LEAK\"\nsites = 1").is_refused("the nearest is `leak`");
    with(String::new()).is_refused("no `version`");
}

#[test]
fn a_known_error_does_not_hide_that_residency_is_unknown() {
    let checkout = Checkout::of(&[(BEFORE, "cuMemFree_v2(words + 4);")]);
    checkout.configure("require_resident = true");
    checkout.run().is_refused("residency cannot be judged");
    checkout.check(&["--hash-uploads", "--", "./train", "20", "1"]).passes();
}

#[test]
fn a_finding_that_was_not_looked_for_is_no_improvement() {
    let checkout = Checkout::of(&[(LOOP, "CHECK(cuMemcpyHtoD_v2(words + 8, (int[]){7}, 4));")]);
    checkout.check(&["--update-baseline", "--hash-uploads", "--", "./train", "20", "1"]).passes();
    let judged = checkout.run();
    judged.passes().tells("notices", "may be in what was not checked");
    assert_eq!(judged.report["gate"]["improvements"], json!([]));
}

#[test]
fn an_update_replaces_only_a_baseline_and_makes_its_folder() {
    let checkout = Checkout::of(&[]);
    checkout.record("trace.cuvet");
    let update = |name: &str| checkout.check(&["trace.cuvet", "--update-baseline", "--baseline", name]);
    let others = [
        ("pyproject.toml", "[project]\nversion = \"1.0\"\n"),
        ("settings.toml", "[loop]\nmin_runs = 5\n"),
        ("train.py", "import sys\nversion = 1\n"),
    ];
    for (name, text) in others {
        fs::write(checkout.0.path(name), text).unwrap();
        update(name).is_refused("is not a baseline");
        assert_eq!(fs::read_to_string(checkout.0.path(name)).unwrap(), text);
    }
    let baseline = checkout.baseline();
    fs::write(checkout.0.path("merged"), format!("<<<<<<< HEAD\n{baseline}")).unwrap();
    for name in ["merged", "ci/new/baseline.toml"] {
        update(name).passes();
        assert_eq!(fs::read_to_string(checkout.0.path(name)).unwrap(), baseline);
    }
    checkout.check(&["trace.cuvet", "--also", "junit=reports/gate.xml"]).passes();
    assert!(checkout.0.path("reports/gate.xml").is_file());

    checkout.configure("budget.waits_per_run = 0");
    checkout.check(&["--update-baseline", "--", "./train", "2", "1"]).is_refused("the baseline was not written");
    assert_eq!(checkout.baseline(), baseline);
}
