//! `cuvet analyze` on many processes and traces.

use super::*;

fn finding<'a>(report: &'a Value, rule: &str) -> &'a Value {
    let found = Vec::from_iter(report["findings"].as_array().unwrap().iter().filter(|it| it["rule"] == rule));
    assert_eq!(found.len(), 1, "{report:#}");
    found[0]
}

#[test]
fn a_finding_that_ranks_share_is_reported_once_in_one_trace_or_many() {
    let worker = |rank| Worker { rank: Some(rank), reads_back: rank != 3, bytes: 1000 + u64::from(rank % 4), ..WORKER };
    let workers = [0, 1, 2, 3, 4].map(|rank| Worker { host: ["a", "b", "c", "d", "e"][rank as usize], ..worker(rank) });
    let folder = Folder::with(&workers);
    (0..5).for_each(|rank| folder.write(&rank.to_string(), &[workers[rank]]));
    for traces in ["job", "0 1 2 3 4"] {
        let report = folder.json(&format!("analyze {traces} --budget 1001"));
        let (readback, budget) = (finding(&report, "readback-per-run"), finding(&report, "over-budget"));
        assert_eq!((&readback["count"], &readback["details"]["processes"]), (&json!(400), &json!(4)));
        assert_eq!(column(&readback["ranks"], "rank"), json!([0, 1, 2, 4]));
        assert_eq!(column(&readback["ranks"], "host"), json!(["a", "b", "c", "e"]));
        assert_eq!(column(&readback["ranks"], "count"), json!([100, 100, 100, 100]));
        assert_eq!(
            (column(&budget["ranks"], "rank"), &budget["details"]["required_bytes"]),
            (json!([2, 3]), &json!(1003))
        );
        assert_eq!(
            (&report["summary"]["kernels"], &report["summary"]["peak_device_bytes"]),
            (&json!(500), &json!(1003))
        );
        let (code, text, _) = folder.cuvet(&format!("analyze {traces}"));
        assert!(code == 1 && text.contains("seen in 4 of 5 processes (ranks 0-2, 4)"), "{text}");
    }
}

#[test]
fn the_report_and_the_error_do_not_depend_on_the_number_of_threads() {
    let folder = Folder::with(&[WORKER, WORKER]);
    folder.write("killed", &[Worker { is_killed: true, kernel: "other", ..WORKER }]);
    folder.write("clean", &[Worker { reads_back: false, ..WORKER }]);
    for traces in ["clean job killed job clean killed", "job missing clean absent"] {
        let [one, many] = [1, 6].map(|jobs| folder.cuvet(&format!("analyze {traces} --jobs {jobs}")));
        assert_eq!(one, many);
        assert!(one.1.contains("killed: process 40 was killed") || one.2.contains("missing"), "{one:?}");
    }
    assert!(folder.cuvet("analyze job").1.contains("seen in 2 of 2 processes (pids 40, 41)"));
    assert!(folder.cuvet("analyze killed clean ./killed").1.contains("2 of 3 processes (killed, ./killed)"));
}
