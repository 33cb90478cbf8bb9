//! Packed files whose checksums hold and whose contents are wrong. `CUVET_FUZZ_ROUNDS=100000` runs the long form.

use crate::harness::{Bench, CUVET, stderr};
use cuvet_analyzer::{Options, Verdict};
use cuvet_traces::{Call, Event, Fact, Launch, Op, Origin, Writer};
use fastrand::Rng;
use std::fs;
use std::num::NonZeroUsize;

const HEADER: &[u8] = b"\x89CUVET\r\n\x01\0\0\0";
const MEBIBYTE: usize = 1 << 20;

/// All of a file's records and all of its times, as docs/trace-format.md describes them.
pub fn columns(file: &[u8]) -> [Vec<u8>; 2] {
    let (mut rest, mut columns) = (&file[HEADER.len()..], [Vec::new(), Vec::new()]);
    while let Some(head) = rest.split_off(..24) {
        for (column, sizes) in columns.iter_mut().zip(head.chunks(8)) {
            let stored = u32::from_le_bytes(sizes[..4].try_into().unwrap());
            column.extend(zstd::decode_all(rest.split_off(..stored as usize).unwrap()).unwrap());
        }
    }
    columns
}

/// A file of one block, which may lie about the size of its records.
fn sealed(records: &[u8], stated_size: usize, times: &[u8]) -> Vec<u8> {
    let stored = [records, times].map(|column| zstd::bulk::compress(column, 1).unwrap());
    let sizes = [stored[0].len(), stated_size, stored[1].len(), times.len()].map(|size| size as u32);
    let payload = stored.concat();
    let head = Vec::from_iter(sizes.into_iter().chain([crc32c::crc32c(&payload)]).flat_map(u32::to_le_bytes));
    [HEADER, &head, &crc32c::crc32c(&head).to_le_bytes(), &payload].concat()
}

fn call(op: Op) -> Event {
    Event::Call(Call { function: "cuInit", start: 1, duration: 1, code: 0, stack: 0, op })
}

fn integer(value: u64) -> Vec<u8> {
    if value <= 250 { vec![value as u8] } else { [&[253], &value.to_le_bytes()[..]].concat() }
}

fn framed(record: &[u8]) -> Vec<u8> {
    [&integer(record.len() as u64), record].concat()
}

fn records_in(mut column: &[u8]) -> Vec<Vec<u8>> {
    let records = std::iter::from_fn(|| {
        let length = match *column.split_off_first()? {
            251 => u16::from_le_bytes(column.split_off(..2)?.try_into().ok()?),
            length => length.into(),
        };
        column.split_off(..length.into()).map(Vec::from)
    });
    records.collect()
}

/// Works on whole records, since a wrong frame length would only end the reading there.
fn mutate(rng: &mut Rng, records: &mut Vec<Vec<u8>>) {
    let [one, other] = [(); 2].map(|()| rng.usize(..records.len() - 1));
    let at = rng.usize(..records[one].len());
    match rng.u32(..8) {
        0 => records.swap(one, other),
        1 => records.insert(one, records[other].clone()),
        2 => drop(records.remove(one)),
        3 | 4 => records[one][at] = rng.u8(..40),
        5 => records[one][at] ^= 1 << rng.u32(..8),
        _ => {
            let extreme =
                [&[252, 255, 255, 255, 255][..], &integer(u64::MAX), &integer(1 << 63)][rng.usize(..3)].to_vec();
            let width = [(251, 3), (252, 5), (253, 9)].iter().find(|it| it.0 == records[one][at]).map_or(1, |it| it.1);
            let end = records[one].len().min(at + width);
            records[one].splice(at..end, extreme);
        }
    }
}

#[test]
fn random_changes_to_the_records_give_a_report_or_an_error() {
    let rounds = std::env::var("CUVET_FUZZ_ROUNDS").map_or(600, |rounds| rounds.parse().unwrap());
    let ([records, times], bench) = (columns(&fs::read(crate::samples::SAMPLE).unwrap()), Bench::without_driver());
    let (records, path) = (records_in(&records), [bench.path("forged")]);
    // With times to spare for the calls that are added.
    let times = times.repeat(2);
    let mut reports = 0;
    for seed in 0..rounds {
        let (mut rng, mut records) = (Rng::with_seed(seed), records.clone());
        (0..rng.u32(1..4)).for_each(|_| mutate(&mut rng, &mut records));
        let column = Vec::from_iter(records.iter().flat_map(|record| framed(record)));
        fs::write(&path[0], sealed(&column, column.len(), &times)).unwrap();
        let analyze = || cuvet_analyzer::analyze(&path, &Options::default(), NonZeroUsize::MIN).is_ok();
        let is_read = std::panic::catch_unwind(analyze).unwrap_or_else(|_| panic!("seed {seed}"));
        reports += u64::from(is_read);
        if is_read && seed % 20 == 0 {
            for command in [&["analyze"][..], &["dump"], &["export", "--to", "perfetto", "-o", "timeline"]] {
                let run = bench.cuvet(&[command, &["forged"]].concat());
                assert!(matches!(run.status.code(), Some(0..=2)), "seed {seed}, {command:?}: {}", stderr(&run));
            }
        }
    }
    assert!((rounds / 10..rounds).contains(&reports), "{reports} of {rounds} were read to their end");
}

#[test]
fn no_cut_and_no_changed_byte_leaves_a_clean_trace_clean() {
    let bench = Bench::without_driver();
    let path = [bench.path("damaged")];
    let is_clean = |bytes: &[u8]| {
        fs::write(&path[0], bytes).unwrap();
        let analysis = cuvet_analyzer::analyze(&path, &Options::default(), NonZeroUsize::MIN);
        analysis.is_ok_and(|analysis| analysis.report.verdict == Verdict::Clean)
    };
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer.write(Default::default(), &call(Op::None)).unwrap();
    let whole = writer.finish().unwrap();
    assert!(is_clean(&whole));
    for at in 0..whole.len() {
        assert!(!is_clean(&whole[..at]), "cut at {at}");
        for flip in (0..8).map(|bit| 1 << bit).chain([0xff]) {
            assert!(!is_clean(&[&whole[..at], &[whole[at] ^ flip], &whole[at + 1..]].concat()), "{flip} at {at}");
        }
    }
}

#[test]
fn what_is_over_a_limit_is_refused_in_little_memory() {
    let bench = Bench::without_driver();
    let block = |records: &[u8]| sealed(records, records.len(), &[]);
    let json = |args: &str| {
        let call =
            |args| format!(r#"{{"ph": "X", "cat": "cuda_runtime", "name": "cudaFree", "ts": 1, "args": {args}}}"#);
        format!("[{}, {}]", call("{}"), call(args)).into_bytes()
    };
    let nested = |depth| format!(r#"{{"grid": {}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    let wide = format!(r#"{{"grid": [{}0]}}"#, "[0],".repeat(MEBIBYTE));
    // A process whose command line has a length that no words follow.
    let endless = framed(&[&[2, 0, 0, 0], &integer(1 << 40)[..]].concat());
    for (bytes, said) in [
        (sealed(&[], u32::MAX as usize, &[]), "larger than the limit of 64 MiB"),
        (sealed(&vec![0; 64 * MEBIBYTE], 100, &[]), "does not decompress to its stated size"),
        (block(&framed(&vec![200; 16 * MEBIBYTE + 1])), "cannot be decoded"),
        (block(&integer(u64::MAX)), "cannot be decoded"),
        (block(&endless), "cannot be decoded"),
        (block(&framed(&[1, 252, 0, 0, 16, 0, 0])), "number is too high"),
        (block(&framed(&[&[1, 0], &framed(&[b'a'; 1025])[..]].concat())), "name is longer than 1,024 bytes"),
        (json(&nested(100_000)), "\"calls\": 2"),
        (json(&wide), "`args` are over 4 MiB"),
    ] {
        fs::write(bench.path("large"), bytes).unwrap();
        let script = "ulimit -d 262144; ulimit -t 60; exec \"$0\" analyze --format json large 2>&1";
        let run = bench.run(&["sh", "-c", script, CUVET]);
        let output = crate::harness::stdout(&run);
        assert!(matches!(run.status.code(), Some(0 | 2)) && output.contains(said), "{said}: {:?} {output}", run.status);
    }
}

/// Traces that shrink as far as any can: long names, long lists, many processes, graphs with large parameters, and steady loops.
fn repetitive_traces() -> [Vec<u8>; 7] {
    let (name, parameters) = ("a".repeat(2 * MEBIBYTE), vec![0; 32_000]);
    let kernel = |length, handle| Event::Fact(Fact::Kernel { handle, name: Some(&name[..length]), parameters: None });
    let launch = |function| call(Op::Launch(Launch { function, parameters: &parameters, ..Launch::default() }));
    let capture = call(Op::CaptureBegin { stream: 0, mode: 0, graph: 0, dependencies: Vec::new() });
    let graph = Event::Fact(Fact::Graph { exec: 1, nodes: vec![cuvet_traces::Node::Empty; 300_000] });
    let write = |events: &mut dyn Iterator<Item = Event>| {
        let mut writer = Writer::new(Vec::new()).unwrap();
        events.for_each(|event| writer.write(Default::default(), &event).unwrap());
        writer.finish().unwrap()
    };
    let mut processes = Writer::new(Vec::new()).unwrap();
    for process in 1..10_000 {
        processes.write(Origin { process, ..Origin::default() }, &call(Op::None)).unwrap();
    }
    [
        processes.finish().unwrap(),
        write(&mut [kernel(name.len(), 1)].into_iter()),
        write(&mut (0..600).map(|handle| kernel(100_000, handle))),
        write(&mut [graph].into_iter()),
        write(&mut [capture].into_iter().chain((0..1900).map(|_| launch(1)))),
        write(&mut (0..700_000).map(|_| call(Op::ContextPush { context: 1 }))),
        write(&mut (0..1900).map(|_| launch(1))),
    ]
}

#[test]
fn a_file_that_expands_too_far_is_refused_and_the_writer_makes_none() {
    let bench = Bench::without_driver();
    let read = |bytes: &[u8]| {
        fs::write(bench.path("small"), bytes).unwrap();
        cuvet_traces::read(&bench.path("small"), &mut |_, _| std::ops::ControlFlow::Continue(()))
    };
    let refused = repetitive_traces().map(|written| {
        read(&written).unwrap();
        let [records, times] = columns(&written);
        let unpadded = read(&sealed(&records, records.len(), &times));
        unpadded.inspect_err(|error| assert!(error.to_string().contains("1,024 times its size"), "{error}")).is_err()
    });
    // Earlier releases wrote the last kind with no padding.
    assert_eq!(refused, [true, true, true, true, true, true, false]);
}

#[test]
fn a_trace_that_needs_more_memory_than_there_is_gets_an_error_and_leaves_no_file() {
    let bench = Bench::without_driver();
    let mut writer = Writer::new(fs::File::create(bench.path("large")).unwrap()).unwrap();
    for number in 0..8 {
        let name = &number.to_string().repeat(12 * MEBIBYTE);
        let kernel = Fact::Kernel { handle: number, name: Some(name), parameters: None };
        writer.write(Default::default(), &Event::Fact(kernel)).unwrap();
        writer.write(Default::default(), &Event::Fact(Fact::Gap { reason: name })).unwrap();
    }
    writer.finish().unwrap();
    for command in [
        "analyze",
        "check --no-baseline",
        "dump",
        "report -o page.html",
        "pack -o again",
        "diff large",
        "export --to perfetto -o timeline",
    ] {
        let run = bench.run(&["sh", "-c", &format!("ulimit -d 65536; exec \"$0\" {command} large >/dev/null"), CUVET]);
        assert_eq!(run.status.code(), Some(2), "{command}: {}", stderr(&run));
        assert!(stderr(&run).contains("cuvet: error: out of memory"), "{command}: {}", stderr(&run));
        assert_eq!(bench.path("").read_dir().unwrap().count(), 1, "{command}");
    }
}
