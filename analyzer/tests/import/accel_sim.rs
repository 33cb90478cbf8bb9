//! Accel-Sim's SASS traces, in the forms that the versions and options of its tracer write.

use crate::damage::gzip;
use crate::{analyze, analyze_with, is_not_checked};
use cuvet_analyzer::Report;
use serde_json::{Value, json};
use std::fs;

const SHARED: &str = "0x7f0001000000";
/// One warp's instructions, from the PC to the addresses.
const LINES: [&str; 11] = [
    "0000 ffffffff 1 R1 IMAD.MOV.U32 2 R255 R255 0",
    "0010 00000000 0 EXIT 0 0",
    "0020 ffffffff 1 R4 LDG.E.64 1 R4 8 1 0x7f5000000000 8",
    "0030 0000000d 0 STG.E 2 R2 R4 4 2 0x7f5000000100 128 -64",
    "0040 00000003 1 R4 LDG.E.S8 1 R4 4 0 0x00007f5000000000 0x00007f5000000001",
    "0050 00000000 1 R4 LDG.E 1 R4 4 1 0x0 0",
    "0060 00000007 1 R4 LD.E 1 R4 4 0 0x7f0001000010 0x7f0002000010 0x7f5000000000",
    "0070 ffffffff 1 R4 LDSM.16.M88.4 1 R4 2 1 0x0 16",
    "0080 ffffffff 0 LDGSTS.E.BYPASS.128 2 R2 R4 16 1 0x7f5000000000 16",
    "0090 00000001 0 STL 2 R1 R4 4 2 0xfffdc0",
    "00a0 ffffffff 0 EXIT 0 0",
];

fn header(version: &str) -> String {
    format!(
        "-kernel name = _Z5scalePf\n-kernel id = 1\n-grid dim = (2,1,1)\n-block dim = (32,1,1)\n-shmem = 512\n-nregs = 8\n\
         -cuda stream id = 0\n-shmem base_addr = {SHARED}\n-local mem base_addr = 0x00007f0002000000\n\
         -accelsim tracer version = {version}\n\n#traces format = PC mask\n\n"
    )
}

/// `before` and `after` are what the tracer's version and options add to each line.
pub fn raw(version: &str, before: &str, after: &str) -> String {
    let destination = format!("0080 ffffffff 0 LDGSTS.E.BYPASS.128 2 R2 R4 16 1 {SHARED} 16");
    let lines = LINES[..8].iter().copied().chain([&*destination]).chain(LINES[8..].iter().copied());
    let of_both_blocks = lines.flat_map(|line| [1, 0].map(|block| format!("{block} 0 0 0 {before}{line} {after}\n")));
    header(version) + &String::from_iter(of_both_blocks)
}

pub fn grouped(version: &str, block: &str, before: &str, after: &str) -> String {
    let lines = String::from_iter(LINES.map(|line| format!("{before}{line} {after}\n")));
    let block = |x| format!("#BEGIN_TB\n\nthread block = {x},0,0\n{block}\nwarp = 0\ninsts = 11\n{lines}\n#END_TB\n\n");
    header(version) + &block(0) + &block(1)
}

fn kernel(report: &Report) -> Value {
    json!(report.instrumentation.as_ref().unwrap().kernels[0])
}

#[test]
fn a_launch_gives_instruction_counts_traffic_and_coalescing() {
    let report = analyze(raw("3", "", "")).unwrap();
    assert!(report.complete && report.findings.is_empty() && is_not_checked(&report, "illegal-address", "Accel-Sim"));
    let kernel = kernel(&report);
    let figures = ["name", "warp_instructions", "instructions", "global_bytes", "shared_bytes"].map(|key| &kernel[key]);
    let global = json!({"read": 2 * (256 + 2 + 4 + 512), "written": 2 * 12});
    let shared = json!({"read": 2 * (4 + 512), "written": 2 * 512});
    assert_eq!(json!(figures), json!(["scale", 22, 2 * (5 * 32 + 3 + 2 + 3 + 1), global, shared]));
    assert_eq!(json!([kernel["opcodes"]["EXIT"], kernel["opcodes"]["LDG.E.64"]]), json!([64, 64]));
    let keys = ["site", "writes", "requests", "sectors_per_request", "ideal_sectors_per_request"];
    assert_eq!(
        Value::from_iter(kernel["accesses"].as_array().unwrap().iter().map(|it| json!(keys.map(|key| &it[key])))),
        json!([
            [0x20, false, 2, 8.0, 8.0],
            [0x30, true, 2, 3.0, 1.0],
            [0x40, false, 2, 1.0, 1.0],
            [0x60, false, 2, 1.0, 1.0],
            [0x80, false, 2, 16.0, 16.0]
        ])
    );
}

#[test]
fn every_version_and_form_gives_the_same() {
    let expected = kernel(&analyze(raw("3", "", "")).unwrap());
    let clusters = "cluster id = 0,0,0\ncluster cta = 0,0,0\ncluster rank = 0\n";
    for text in [
        raw("1.2", "17 3 ", ""),
        raw("5", "", "-7 "),
        raw("6", "0 0 0 0 0 0 0 ", "0 0 NoVal"),
        grouped("2", "", "0 0 0 0 ", ""),
        grouped("3", "", "", ""),
        grouped("6", clusters, "", "0 0 NoVal"),
        format!("\u{feff}{}", grouped("5", "", "", "0 ").replace('\n', "\r\n")),
    ] {
        for bytes in [gzip(&text), text.clone().into_bytes()] {
            let report = analyze(bytes).unwrap();
            assert_eq!((kernel(&report), report.complete), (expected.clone(), true), "{text}");
        }
    }
    let version = "4\n-enable lineinfo = 1";
    for text in [raw(version, "12 ", ""), grouped(version, "", "12 ", "")] {
        let accesses = &kernel(&analyze(text).unwrap())["accesses"];
        assert_eq!(json!([accesses[0]["line"], accesses[0]["requests"], accesses[1]["requests"]]), json!([12, 8, 2]));
    }
}

#[test]
fn a_list_or_its_folder_gives_each_launch_and_upload_and_says_what_is_missing() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::write(path("kernel-1-ctx_0x1.trace"), raw("5", "", "0")).unwrap();
    fs::write(path("kernel-2.trace"), raw("5", "", "0")).unwrap();
    assert!(std::process::Command::new("xz").arg(path("kernel-2.trace")).status().unwrap().success());
    let list = "cudaMalloc,0x7f50,16\r\nMemcpyHtoD,0x00007f5000000000,4096\nkernel-1-ctx_0x1.trace\nkernel-2.trace.xz\nkernel-2.trace\n";
    fs::write(path("kernelslist_ctx_0x1"), list).unwrap();
    for (input, launches, uploaded) in [("kernelslist_ctx_0x1", 3, 4096), ("", 3, 4096), ("kernel-2.trace.xz", 1, 0)] {
        let report = analyze_with(&path(input), |_| {}).unwrap();
        assert_eq!((report.summary.kernels, report.summary.htod.bytes, report.complete), (launches, uploaded, true));
        assert_eq!(kernel(&report)["warp_instructions"], 22 * launches);
        assert_eq!(report.instrumentation.unwrap().launches_unfinished, 0);
    }
    fs::write(path("kernelslist.g"), "kernel-1.traceg\nkernel-2.traceg\nkernel/../../other.trace\n").unwrap();
    assert!(analyze_with(folder.path(), |_| {}).unwrap_err().contains("names kernel-1.traceg, which cannot be read"));
    fs::write(path("kernel-2.traceg"), grouped("5", "", "", "0")).unwrap();
    let report = analyze_with(folder.path(), |_| {}).unwrap();
    assert_eq!((report.summary.kernels, report.incomplete_because.len()), (1, 2));
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused_or_incomplete() {
    for text in [raw("3", "", ""), grouped("3", "", "", "")] {
        for length in (0..text.trim_end().len()).step_by(7) {
            assert!(!analyze(&text[..length]).is_ok_and(|report| report.complete), "{}", &text[..length]);
        }
    }
    let packed = gzip(raw("3", "", ""));
    assert!(analyze(&packed[..packed.len() - 20]).unwrap().incomplete_because[0].contains("cut off"));
    let without_a_line = grouped("3", "", "", "").replacen(LINES[2], "", 1);
    assert!(analyze(without_a_line).unwrap().incomplete_because[0].contains("damaged or cut off at line 32"));
}

#[test]
fn what_is_not_read_is_named() {
    assert!(analyze(header("6") + "\0\0\0\0\0d\0\0\0").unwrap_err().contains("traceDsm"));
    let bulk = grouped("6", "", "", "").replace("STL 2 R1 R4 4 2 0xfffdc0", "UTMALDG.2D 0 32 4 0x7f5000000000 2 32");
    assert_eq!(kernel(&analyze(bulk).unwrap())["blind_spots"], json!(["its `UTMALDG` instructions"]));
}
