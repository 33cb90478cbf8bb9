//! version-1/ holds the spools of a parent and its child in the first format, and the file that they were packed to.

use cuvet_traces::{Event, Fact};
use std::ops::ControlFlow;
use std::path::Path;

#[test]
fn the_first_formats_still_open_and_agree() {
    let [spools, packed] = ["spools", "packed.cuvet"].map(|name| {
        let (mut events, mut calls) = (Vec::new(), 0);
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version-1").join(name);
        let mut collect = |origin, event: &Event| {
            assert!(!matches!(event, Event::Fact(Fact::Gap { .. } | Fact::Unknown)), "{event:?}");
            calls += usize::from(matches!(event, Event::Call(_)));
            events.push(format!("{origin:?} {event:?}"));
            ControlFlow::Continue(())
        };
        cuvet_traces::read(&path, &mut collect).unwrap();
        assert_eq!(calls, 143);
        events
    });
    assert_eq!(spools, packed);
    assert_eq!(spools.iter().filter(|event| event.contains("grid: [2, 1, 1], block: [64, 1, 1]")).count(), 25);
}
