//! Reads traces as rows, for the commands that show them.

use crate::{progress, tell};
use anyhow::{Error, Result, anyhow};
use cuvet_analyzer::Options;
use cuvet_analyzer::rows::{Outcome, Row, Rows};
use cuvet_traces::{Event, Fact};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

/// Hands each row to `visit`, until that fails. A trace with no call is an error.
pub fn read(traces: &[PathBuf], options: Options, mut visit: impl FnMut(Row) -> Result<()>) -> Result<Outcome> {
    let mut visited = Ok(());
    let mut visit = |row: Row, visited: &mut Result<()>| {
        if visited.is_ok() {
            *visited = visit(row);
        }
    };
    let outcome = progress::during(traces, || {
        let mut rows = Rows::new(options);
        for (index, trace) in traces.iter().enumerate() {
            if index > 0 {
                rows.next_trace(&mut |row| visit(row, &mut visited));
            }
            let (mut has_calls, mut gap) = (false, None);
            cuvet_analyzer::read(trace, &mut |origin, event| {
                has_calls |= matches!(event, Event::Call(_));
                if let Event::Fact(Fact::Gap { reason }) = *event {
                    gap.get_or_insert_with(|| reason.to_owned());
                }
                rows.feed(origin, event, &mut |row| visit(row, &mut visited));
                if visited.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            std::mem::replace(&mut visited, Ok(()))?;
            if !has_calls {
                return Err(no_calls(trace, gap.as_deref()));
            }
        }
        Ok(rows.finish(&mut |row| visit(row, &mut visited)))
    })?;
    visited.map(|()| outcome)
}

/// `gap` is why the trace is incomplete, if it is.
pub fn no_calls(trace: &Path, gap: Option<&str>) -> Error {
    let why = gap.unwrap_or("check that the program uses the GPU, and run `cuvet doctor`");
    anyhow!("{} holds no CUDA call: {why}", trace.display())
}

/// What the rows lack, as sentences.
pub fn caveats(outcome: &Outcome) -> Vec<String> {
    let report = &outcome.report;
    let gaps = report.incomplete_because.iter().map(|why| format!("the trace is incomplete: {why}"));
    let unrecorded = (!report.unrecorded_functions.is_empty())
        .then(|| format!("any calls to these went unrecorded: {}", report.unrecorded_functions.join(", ")));
    gaps.chain(unrecorded).chain(outcome.omissions.iter().cloned()).collect()
}

pub fn warn(outcome: &Outcome) {
    caveats(outcome).iter().for_each(|caveat| tell(format_args!("warning: {caveat}")));
}
