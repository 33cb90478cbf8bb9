//! A damaged trace gives a correct prefix that is marked incomplete, or an error: never a wrong or a whole one.

use crate::harness::{Bench, stderr};
use cuvet_traces::{Event, Fact, ReadError};
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

const MAGIC_BYTES: u64 = 8;

/// The calls, without their times, and whether the trace is complete.
fn read(path: &Path) -> Result<(Vec<String>, bool), ReadError> {
    let (mut calls, mut complete) = (Vec::new(), true);
    cuvet_traces::read(path, &mut |_, event| {
        match event {
            Event::Call(call) => calls.push(format!("{} {} {:?}", call.function, call.code, call.op)),
            Event::Fact(Fact::Gap { .. }) => complete = false,
            _ => {}
        }
        ControlFlow::Continue(())
    })?;
    Ok((calls, complete))
}

/// A bench that holds `trace.cuvet` and `spools`, and the one spool's path.
fn recording() -> (Bench, PathBuf) {
    let bench = Bench::with_simulated_driver();
    bench.build("faults/readback_blocking.c", "program", &["-lcuda"]);
    assert!(bench.preloaded("./program").arg("faulty").status().unwrap().success());
    assert!(bench.cuvet(&["pack", "spools"]).status.success());
    let spool = bench.path("spools").read_dir().unwrap().next().unwrap().unwrap().path();
    (bench, spool)
}

#[test]
fn a_file_cut_at_any_length_gives_a_prefix_marked_incomplete() {
    let (bench, spool) = recording();
    for path in [bench.path("trace.cuvet"), spool] {
        let (whole, length) = (read(&path).unwrap().0, fs::metadata(&path).unwrap().len());
        let (file, mut sizes) = (fs::File::options().write(true).open(&path).unwrap(), Vec::new());
        for length in (MAGIC_BYTES..length).rev() {
            file.set_len(length).unwrap();
            let (calls, complete) = read(&path).unwrap();
            assert!(!complete && whole.starts_with(&calls), "at {length}");
            sizes.push(calls.len());
        }
        sizes.dedup();
        assert!(sizes.len() > 3 && sizes[0] == whole.len(), "{sizes:?}");
    }
}

#[test]
fn a_flipped_bit_is_never_taken_for_another_trace() {
    let (bench, spool) = recording();
    for (path, has_padding) in [(bench.path("trace.cuvet"), false), (spool, true)] {
        let (whole, bytes) = (read(&path).unwrap().0, fs::read(&path).unwrap());
        let file = fs::File::options().write(true).open(&path).unwrap();
        for (offset, byte) in (0..).zip(bytes) {
            let write = |byte| std::os::unix::fs::FileExt::write_all_at(&file, &[byte], offset).unwrap();
            write(byte ^ 1 << (offset % 8));
            if let Ok((calls, _)) = read(&path) {
                assert!(has_padding && calls == whole, "at {offset}");
            }
            write(byte);
        }
    }
}

#[test]
fn a_cut_off_file_is_analyzed_as_incomplete_and_confirms_no_budget() {
    let (bench, _) = recording();
    let bytes = fs::read(bench.path("trace.cuvet")).unwrap();
    fs::write(bench.path("cut"), &bytes[..bytes.len() - 1]).unwrap();
    let (code, report) = bench.analyze(&["cut"]);
    assert!(code == 1 && report["complete"] == false && report["summary"]["kernels"] == 20);
    fs::write(bench.path("cut"), &bytes[..bytes.len() / 2]).unwrap();
    assert_ne!(bench.analyze(&["cut", "--budget", "1GiB"]).0, 0);
}

#[test]
fn what_is_no_trace_gives_exit_2_and_the_cause() {
    let (bench, _) = recording();
    let whole = fs::read(bench.path("trace.cuvet")).unwrap();
    let changed = |offset: usize| [&whole[..offset], &[!whole[offset]], &whole[offset + 1..]].concat();
    let files = [
        ("is empty", vec![]),
        ("is not a cuvet trace", b"\x7fELF, or anything else".to_vec()),
        ("is corrupt", changed(whole.len() / 2)),
        ("upgrade cuvet", changed(9)),
        ("data follows the end", whole.repeat(2)),
    ];
    fs::create_dir(bench.path("holds no spool files")).unwrap();
    files.iter().for_each(|(cause, bytes)| fs::write(bench.path(cause), bytes).unwrap());
    for cause in files.iter().map(|file| file.0).chain(["holds no spool files", "No such file"]) {
        for command in ["analyze", "dump", "pack"] {
            let run = bench.cuvet(&[command, cause]);
            // Once as the file's name, and once as the cause.
            assert!(run.status.code() == Some(2) && stderr(&run).matches(cause).count() == 2, "{}", stderr(&run));
        }
    }
    assert_eq!(fs::read(bench.path("trace.cuvet")).unwrap(), whole, "a failed pack must leave its output alone");
}
