//! A trace that an earlier version recorded opens, and says what it said then.

use crate::harness::Bench;
use serde_json::Value;
use std::path::Path;

/// Of tests/programs/kernels/sampler.c. It is never recorded again.
pub const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../traces/samples/format-1.cuvet");

/// A later version may add keys.
fn holds(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (_, Value::Object(expected)) => expected.iter().all(|(key, value)| holds(&found[key], value)),
        (Value::Array(found), Value::Array(expected)) => {
            found.len() == expected.len() && expected.iter().all(|value| found.iter().any(|it| holds(it, value)))
        }
        _ => found == expected,
    }
}

#[test]
fn the_first_formats_sample_gives_the_same_findings() {
    let expected = std::fs::read(Path::new(SAMPLE).with_extension("json")).unwrap();
    let (code, report) = Bench::without_driver().analyze(&[SAMPLE, "--range", "step:launches=0"]);
    assert!(code == 1 && holds(&report, &serde_json::from_slice(&expected).unwrap()), "{report:#}");
}
