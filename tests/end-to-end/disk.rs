//! Finished chunks are compressed with nothing lost at any moment, and a size limit stops only the recording.

use crate::harness::{Bench, CUVET, stderr, stdout};
use cuvet_traces::spool::Archiver;
use cuvet_traces::{Call, Event, Fact, Op, ReadError};
use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

fn bench() -> Bench {
    let bench = Bench::with_null_driver(&[]);
    bench.build("process/counting.c", "counting", &["-lcuda"]);
    bench
}

/// How far each thread counted, least first, and the gaps. No number may be missing.
fn counts(trace: &Path) -> Result<(Vec<u64>, Vec<String>), ReadError> {
    let (mut threads, mut gaps) = (BTreeMap::new(), Vec::new());
    cuvet_traces::read(trace, &mut |origin, event| {
        match event {
            Event::Call(Call { op: Op::StreamSynchronize { stream }, .. }) => {
                let count = threads.entry((origin.process, origin.thread)).or_insert(0);
                *count += 1;
                assert_eq!(stream, count);
            }
            Event::Fact(Fact::Gap { reason }) => gaps.push(reason.to_string()),
            _ => {}
        }
        ControlFlow::Continue(())
    })?;
    let mut counts = Vec::from_iter(threads.into_values());
    counts.sort();
    Ok((counts, gaps))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path())
}

fn file_in(folder: &Path, extension: &str) -> Option<PathBuf> {
    entries(folder).find(|path| path.extension().is_some_and(|it| it == extension))
}

fn disk_bytes(folder: &Path) -> u64 {
    entries(folder).map(|path| 512 * path.metadata().unwrap().blocks()).sum()
}

fn archive(folder: &Path) -> u64 {
    let pass = Archiver::new(folder).unwrap().pass(&AtomicBool::new(false));
    assert!(pass.failure.is_none(), "{:?}", pass.failure);
    pass.chunks_moved
}

/// A bench whose folder `spools` has two threads' 6000 calls, and that spool.
fn spooled() -> (Bench, PathBuf, PathBuf) {
    let bench = bench();
    assert_eq!(stdout(&bench.preloaded("./counting").arg("6000").output().unwrap()), "12000\n");
    let folder = bench.path("spools");
    let spool = file_in(&folder, "spool").unwrap();
    (bench, folder, spool)
}

#[test]
fn every_state_that_archiving_passes_through_holds_all_calls() {
    let (_bench, folder, spool) = spooled();
    let (whole, before, untouched) = ((vec![6000; 2], vec![]), disk_bytes(&folder), fs::read(&spool).unwrap());
    assert!(archive(&folder) >= 10 && disk_bytes(&folder) < before * 2 / 3);
    assert_eq!(archive(&folder), 0);
    assert_eq!(counts(&folder).unwrap(), whole);
    assert_eq!(counts(&spool).unwrap(), whole);

    // Holes that were punched only in part, from either end.
    let punched = fs::read(&spool).unwrap();
    for parity in 0..2 {
        let pages = punched.chunks(4096).zip(untouched.chunks(4096)).enumerate();
        let mixed = pages.map(|(index, (hole, data))| if index % 2 == parity { hole } else { data });
        fs::write(&spool, Vec::from_iter(mixed).concat()).unwrap();
        assert_eq!(counts(&folder).unwrap(), whole);
    }
    // Entries that were written only in part.
    fs::write(&spool, untouched).unwrap();
    let archive = fs::File::options().write(true).open(spool.with_extension("archive")).unwrap();
    let length = archive.metadata().unwrap().len();
    for length in (1..10).rev().map(|tenths| length * tenths / 10).chain([81, 80, 79, 1, 0]) {
        archive.set_len(length).unwrap();
        assert_eq!(counts(&folder).unwrap(), whole);
    }
}

#[test]
fn a_damaged_or_missing_archive_is_an_error() {
    let (_bench, folder, spool) = spooled();
    archive(&folder);
    let (path, whole) = (spool.with_extension("archive"), counts(&folder).unwrap());
    let (bytes, file) = (fs::read(&path).unwrap(), fs::File::options().write(true).open(&path).unwrap());
    let mut errors = 0;
    for offset in (0..100).chain((1..20).map(|part| bytes.len() * part / 20)) {
        file.write_all_at(&[!bytes[offset]], offset as u64).unwrap();
        // zstd has bytes that mean nothing.
        counts(&folder).map_or_else(|_| errors += 1, |read| assert_eq!(read, whole, "at {offset}"));
        file.write_all_at(&[bytes[offset]], offset as u64).unwrap();
    }
    assert!(errors > 100);
    file.set_len(bytes.len() as u64 - 1).unwrap();
    assert!(counts(&folder).unwrap_err().to_string().contains("a chunk is missing"));
    fs::remove_file(&path).unwrap();
    assert!(counts(&folder).unwrap_err().to_string().contains(".archive"));
}

#[test]
fn no_chunk_moves_under_a_reader() {
    let (_bench, folder, _) = spooled();
    let mut moved = None;
    let mut interfere = |_, _: &Event| {
        moved.get_or_insert_with(|| archive(&folder));
        ControlFlow::Continue(())
    };
    cuvet_traces::read(&folder, &mut interfere).unwrap();
    assert_eq!(moved, Some(0));
}

#[test]
fn killing_record_while_it_compresses_loses_no_returned_call() {
    for round in 0..5 {
        let bench = bench();
        let mut record = bench.command(CUVET);
        let mut record = record.args(["record", "./counting", "2000000"]).stdout(Stdio::piped()).spawn().unwrap();
        let folder = loop {
            let folder = entries(&bench.path("")).find(|path| path.to_str().unwrap().contains("cuvet-spool-"));
            if let Some(folder) = folder.filter(|folder| file_in(folder, "archive").is_some()) {
                break folder;
            }
            assert!(record.try_wait().unwrap().is_none(), "nothing was compressed");
            std::thread::sleep(Duration::from_millis(1));
        };
        std::thread::sleep(Duration::from_millis(7 * round));
        record.kill().unwrap();
        // The pipe closes when the program has died too.
        record.wait_with_output().unwrap();
        let notes = fs::read(bench.path("returned")).unwrap();
        let mut returned = Vec::from_iter(notes.as_chunks().0.iter().map(|note| u64::from_le_bytes(*note)));
        returned.sort();
        let (mut counts, gaps) = counts(&folder).unwrap();
        counts.splice(..0, vec![0; 2 - counts.len()]);
        assert!(counts.iter().zip(returned).all(|(&count, returned)| count >= returned) && gaps.len() == 2);
    }
}

#[test]
fn a_long_recording_is_whole_and_leaves_only_its_file() {
    let bench = bench();
    let recorded = bench.record_unchanged(&["./counting", "100000"]);
    assert_eq!(stderr(&recorded).lines().count(), 1, "{}", stderr(&recorded));
    assert_eq!(counts(&bench.path("trace.cuvet")).unwrap(), (vec![100_000; 2], vec![]));
    assert!(entries(&bench.path("")).all(|path| !path.to_str().unwrap().contains("cuvet-spool-")));
}

#[test]
fn a_size_limit_stops_the_recording_and_not_the_program() {
    let bench = bench();
    for (limit, stops) in [("1", true), ("100 KB", true), ("1GiB", false)] {
        let recorded = bench.cuvet(&["record", "--max-size", limit, "./counting", "10000"]);
        let alone = bench.preloaded("./counting").arg("10000").env("CUVET_MAX_SIZE", limit).output().unwrap();
        for (run, trace) in [(recorded, "trace.cuvet"), (alone, "spools")] {
            assert_eq!((run.status.code(), stdout(&run).as_str()), (Some(3), "20000\n"));
            assert_eq!(stderr(&run).contains("reached its size limit"), stops, "{}", stderr(&run));
            let (counts, gaps) = counts(&bench.path(trace)).unwrap();
            assert_eq!(gaps.iter().filter(|gap| gap.contains("size limit")).count(), usize::from(stops));
            assert_eq!((counts == [10_000; 2], counts.is_empty()), (!stops, limit == "1"));
            assert!(bench.trace(trace).facts("unfinished").is_empty());
        }
        assert!(!stops || disk_bytes(&bench.path("spools")) <= 100_000 + 4096);
        fs::remove_dir_all(bench.path("spools")).unwrap();
    }
}

#[test]
fn the_limit_is_on_all_processes_together_and_compressing_makes_room() {
    let bench = bench();
    let is_stopped = || {
        let run = bench.preloaded("./counting").arg("6000").env("CUVET_MAX_SIZE", "900KiB").output().unwrap();
        stderr(&run).contains("size limit")
    };
    assert!(!is_stopped() && archive(&bench.path("spools")) > 0);
    assert!(!is_stopped() && is_stopped());
    assert!(disk_bytes(&bench.path("spools")) <= (900 + 16) << 10);
}

#[test]
fn a_limit_that_is_no_size_is_named() {
    let bench = bench();
    for limit in ["0", "plenty"] {
        let refused = bench.cuvet(&["record", "--max-size", limit, "./counting", "1"]);
        assert!(refused.status.code() == Some(2) && stderr(&refused).contains("--max-size"));
        let alone = bench.preloaded("./counting").arg("1").env("CUVET_MAX_SIZE", limit).output().unwrap();
        assert!(stdout(&alone) == "2\n" && stderr(&alone).contains("so the recording has no limit"));
    }
}
