//! The packed format, against bytes built by hand from docs/trace-format.md.

use cuvet_traces::{Call, Event, Fact, Op, Origin, Place, Space, Transfer, Writer};
use std::ops::ControlFlow;

fn file_of(frames: &[&[u8]], times: &[u8]) -> Vec<u8> {
    let records: Vec<u8> = frames.iter().flat_map(|frame| [&[frame.len() as u8], *frame].concat()).collect();
    let stored = [records.as_slice(), times].map(|column| zstd::bulk::compress(column, 1).unwrap());
    let sizes = [stored[0].len(), records.len(), stored[1].len(), times.len()].map(|size| size as u32);
    let payload = stored.concat();
    let head: Vec<u8> = sizes.into_iter().chain([crc32c::crc32c(&payload)]).flat_map(u32::to_le_bytes).collect();
    [b"\x89CUVET\r\n\x01\0\0\0", &head[..], &crc32c::crc32c(&head).to_le_bytes(), &payload].concat()
}

fn assert_holds(bytes: &[u8], origin: Origin, expected: &[Event]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let mut expected = expected.iter();
    let mut compare = |from, event: &Event| {
        assert_eq!((from, Some(event)), (origin, expected.next()));
        ControlFlow::Continue(())
    };
    cuvet_traces::read(file.path(), &mut compare).unwrap();
    assert_eq!(expected.next(), None);
}

fn call(start: u64, duration: u64, code: u32, op: Op) -> Event {
    Event::Call(Call { function: "cuF", start, duration, code, stack: 0, op })
}

fn linear_copy() -> Transfer {
    let (dst, src) = (Place::linear(Space::Host, 16), Place::linear(Space::Device, 512));
    Transfer { dst, src, width: 4, height: 1, depth: 1, stream: 2, blocking: true }
}

#[test]
fn documented_bytes_are_read_and_later_kinds_are_skipped() {
    let frames: [&[u8]; 7] = [
        &[3, 1, 40, 2, 41],
        b"\x01\x00\x03cuF",
        &[0, 0, 251, 188, 2, 0, 3, 0, 16, 1, 251, 0, 2, 4, 2, 1, 0],
        &[200, 9, 9, 9],
        &[2, 200, 9, 9],
        &[0, 0, 0, 0, 250, 9, 9],
        &[4],
    ];
    let unknown = Event::Fact(Fact::Unknown);
    let events = [call(100, 7, 700, Op::Copy(linear_copy())), unknown.clone(), unknown, call(105, 1, 0, Op::Unknown)];
    assert_holds(&file_of(&frames, &[200, 7, 3, 1]), Origin { process: 1, pid: 40, thread: 2, tid: 41 }, &events);
}

#[test]
fn what_is_written_is_read_back() {
    let place = |offset| Place { offset, pitch: offset + 1, slice_pitch: offset + 2, ..linear_copy().dst };
    let shaped = Transfer { dst: place(10), src: place(20), height: 5, depth: 6, ..linear_copy() };
    let long_name = "k".repeat(100_000);
    let mut events = vec![
        call(u64::MAX, u64::MAX, u32::MAX, Op::Copy(shaped)),
        call(0, 0, 0, Op::FunctionGet { function: 1, module: 2, name: &long_name }),
    ];
    events.extend((0..100_000).map(|index| call(index * 1000, index % 300, 0, Op::Copy(linear_copy()))));
    let mut writer = Writer::new(Vec::new()).unwrap();
    events.iter().for_each(|event| writer.write(Origin::default(), event).unwrap());
    assert_holds(&writer.finish().unwrap(), Origin::default(), &events);
}
