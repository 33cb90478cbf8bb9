//! Faults that users of CUDA report: each is one finding at its line that names the cause, and its twin has none.

use crate::harness::{Bench, stderr};
use serde_json::{Value, json};

struct Program {
    bench: Bench,
    source: &'static str,
}

macro_rules! program {
    ($file:literal) => {
        Program::build(concat!("field/", $file), include_str!(concat!("../programs/field/", $file)))
    };
}

impl Program {
    fn build(file: &str, source: &'static str) -> Self {
        let bench = Bench::with_simulated_driver();
        bench.build(file, "program", &["-g", "-O0", "-lcuda"]);
        std::fs::write(bench.path("kernels.ptx"), include_str!("../programs/field/kernels.ptx")).unwrap();
        Self { bench, source }
    }

    fn findings(&self, arguments: &[&str]) -> Value {
        let run = self.bench.record(&[&["./program"], arguments].concat());
        assert!(run.status.success(), "{arguments:?}: {}", stderr(&run));
        self.bench.analyze(&["trace.cuvet"]).1["findings"].take()
    }

    fn is_clean(&self, case: &str) {
        let findings = self.findings(&[case]);
        assert!(findings == json!([]), "{case}: {findings:#}");
    }

    /// `words` are in the finding's message, notes or help.
    fn finds(&self, case: &str, rule: &str, words: &str) -> Value {
        self.is_clean(case);
        let findings = self.findings(&[case, "faulty"]);
        let [finding] = findings.as_array().unwrap().as_slice() else { panic!("{case}: {findings:#}") };
        let line = self.source.lines().position(|it| it.ends_with(&format!("// {case}"))).unwrap() + 1;
        let said = json!([finding["message"], finding["notes"], finding["help"]]).to_string();
        assert!(finding["rule"] == rule && finding["location"]["line"] == line, "{case}: {finding:#}");
        assert!(said.contains(words) && !said.contains("correct this call's"), "{case}: {said}");
        finding.clone()
    }

    fn related_line(&self, finding: &Value, role: &str) -> &str {
        let related = finding["related"].as_array().unwrap().iter().find(|it| it["role"] == role).unwrap();
        self.source.lines().nth(related["location"]["line"].as_u64().unwrap() as usize - 1).unwrap()
    }
}

#[test]
fn work_that_misses_its_capture() {
    let program = program!("escapes.c");
    for (case, words) in [
        ("consumer", "reads the device allocation of 1.0 KiB, which the captured kernel `produce`"),
        ("consumer_at_an_offset", "which the captured kernel `produce`"),
        ("producer", "it writes the device allocation"),
        ("cleared_counter", "`cuMemsetD32Async` runs on the default stream"),
        ("copy_of_result", "the captured kernel `produce`"),
        ("never_forked", "wait for an event of the capture"),
        ("empty_graph", "the graph is empty"),
    ] {
        assert_eq!(program.finds(case, "capture-escape", words)["level"], "deny");
    }
    ["unrelated_work", "set_up_once", "other_thread"].into_iter().for_each(|case| program.is_clean(case));
}

#[test]
fn reads_of_what_nothing_wrote() {
    let program = program!("unwritten.c");
    for (case, words) in [
        ("accumulator", "argument 2"),
        ("input_after_other_work", "argument 1"),
        ("atomic_counter", "kernel `count` reads a stream-ordered allocation"),
        ("guarded_read", "kernel `keep_if`"),
        ("result_never_made", "`cuMemcpyDtoHAsync_v2` reads"),
        ("recycled_address", "`cuMemcpyDtoDAsync_v2` reads"),
        ("graph_input", "kernel `move`"),
    ] {
        assert_eq!(program.finds(case, "uninitialized", words)["level"], "warn");
    }
    program.is_clean("written_unseen");
}

#[test]
fn contexts_and_pointers_of_other_devices() {
    let program = program!("devices.c");
    program.finds("loader_thread", "idle-context", "in this thread too");
    program.finds("released_too_late", "idle-context", "on device 1 and gets no work; the process uses device 0");
    program.finds("no_peer_access", "illegal-address", "device 1's memory, and device 0 has no peer access");
    let finding = program.finds("peer_access_disabled", "illegal-address", "peer access was disabled");
    assert!(program.related_line(&finding, "disabled").contains("cuCtxDisablePeerAccess"));
}

#[test]
fn a_failure_names_its_cause() {
    let program = program!("refusals.c");
    for (case, words, role, call) in [
        ("stale_registration", "registered before", "registered", "cuMemHostRegister"),
        ("spoiled_by_thread", "invalidated the capture of thread", "capture began", "cuStreamBeginCapture"),
        ("wait_in_capture", "captured work does not run", "capture began", "cuStreamBeginCapture"),
        ("nested_capture", "already being captured", "capture began", "cuStreamBeginCapture"),
        ("unjoined_stream", "has work that nothing waits for", "forked", "cuStreamWaitEvent"),
        ("relaunch_with_live_allocation", "AUTO_FREE_ON_LAUNCH", "allocated", "cuGraphLaunch"),
        ("event_never_recorded", "was never recorded", "created", "cuEventCreate"),
        ("export_of_pool_memory", "cuMemPoolExportPointer", "allocated", "cuMemAllocAsync"),
        ("mapped_twice", "call `cuMemUnmap` first", "mapped", "cuMemMap"),
    ] {
        assert!(program.related_line(&program.finds(case, "failed-call", words), role).contains(call), "{case}");
    }
    for (case, rule, words) in [
        ("event_from_outside", "failed-call", "recorded outside the capture"),
        ("update_with_more_nodes", "failed-call", "has 1 node, and the new graph 2"),
        ("event_without_timing", "failed-call", "the second event"),
        ("no_bytes", "failed-call", "a size of 0"),
        ("pitch_below_width", "failed-call", "the source's pitch is 16 bytes, less than the 64"),
        ("access_beyond_mapping", "failed-call", "nothing is mapped at"),
        ("forked_after_init", "failed-call", "made by `fork`"),
        ("event_for_processes_with_timing", "failed-call", "needs `CU_EVENT_DISABLE_TIMING`"),
        ("managed_without_flags", "failed-call", "`CU_MEM_ATTACH_GLOBAL`"),
        ("destroyed_primary", "failed-call", "it is a primary context"),
        ("no_arguments", "failed-call", "a pointer to each argument"),
        ("unregistered_twice", "invalid-free", "already freed"),
        ("free_of_unset_pointer", "invalid-free", "in no allocation"),
        ("host_pointer", "illegal-address", "may be the host's"),
        ("null_pointer", "illegal-address", "argument 2 of kernel `produce` is a null pointer"),
        ("mapping_without_access", "illegal-address", "call `cuMemSetAccess`"),
        ("memset_before_mapping", "illegal-address", "is reserved but not mapped"),
    ] {
        program.finds(case, rule, words);
    }
}
