//! The importers, on small files in the profilers' formats.

mod accel_sim;
mod cuspy;
mod damage;
mod foreign;
mod fuzz;
mod kineto;
mod nsys;
mod pickle;
mod snapshot;
mod time;
mod trace;

use cuvet_analyzer::{Analyzer, Options, Report};
use std::ops::ControlFlow;
use std::path::Path;

fn analyze_with(path: &Path, set: impl FnOnce(&mut Options)) -> Result<Report, String> {
    let mut options = Options::default();
    set(&mut options);
    let mut analyzer = Analyzer::new(options);
    let read = cuvet_analyzer::read(path, &mut |origin, event| {
        analyzer.feed(origin, event);
        ControlFlow::Continue(())
    });
    read.map(|()| analyzer.finish()).map_err(|error| error.to_string())
}

/// The file's name says nothing about its kind.
fn file_of(bytes: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

fn analyze(bytes: impl AsRef<[u8]>) -> Result<Report, String> {
    analyze_with(file_of(bytes).path(), |_| {})
}

fn rules(report: &Report) -> Vec<&str> {
    report.findings.iter().map(|finding| finding.rule).collect()
}

fn is_not_checked(report: &Report, rule: &str, why: &str) -> bool {
    report.not_checked.iter().any(|it| it.rule == rule && it.why.contains(why))
}
