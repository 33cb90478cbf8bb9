//! Reads trace files as rows.

use super::rows::{Outcome, Row, Rows};
use crate::TraceError;
use cuvet_traces::{Event, Fact};
use std::ops::ControlFlow;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
#[error("{} holds no CUDA call: {}", trace.display(), gap.as_deref().unwrap_or(NO_CALLS_ADVICE))]
pub struct NoCalls {
    pub trace: PathBuf,
    /// Why the trace is incomplete, if it is.
    pub gap: Option<String>,
}

const NO_CALLS_ADVICE: &str = "check that the program uses the GPU, and run `cuvet doctor`";

/// Hands each row to `visit`, until that fails.
pub fn read<E: From<TraceError> + From<NoCalls>>(
    traces: &[PathBuf],
    mut rows: Rows,
    mut visit: impl FnMut(Row) -> Result<(), E>,
) -> Result<Outcome, E> {
    let mut visited = Ok(());
    let mut visit = |row: Row, visited: &mut Result<(), E>| {
        if visited.is_ok() {
            *visited = visit(row);
        }
    };
    for (index, trace) in traces.iter().enumerate() {
        if index > 0 {
            rows.next_trace(&mut |row| visit(row, &mut visited));
        }
        let (mut has_calls, mut gap) = (false, None);
        crate::read(trace, &mut |origin, event| {
            has_calls |= matches!(event, Event::Call(_));
            if let Event::Fact(Fact::Gap { reason }) = *event {
                gap.get_or_insert_with(|| reason.to_owned());
            }
            rows.feed(origin, event, &mut |row| visit(row, &mut visited));
            if visited.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        std::mem::replace(&mut visited, Ok(()))?;
        if !has_calls {
            return Err(NoCalls { trace: trace.clone(), gap }.into());
        }
    }
    let outcome = rows.finish(&mut |row| visit(row, &mut visited));
    visited?;
    match traces.first().filter(|_| outcome.report.summary.calls == 0) {
        // All are outside the part that was asked for.
        Some(trace) => {
            Err(NoCalls { trace: trace.clone(), gap: outcome.report.incomplete_because.first().cloned() }.into())
        }
        None => Ok(outcome),
    }
}

impl Outcome {
    /// All that the rows lack, as sentences: the trace's gaps, and then `omissions`.
    pub fn caveats(&self) -> Vec<String> {
        let report = &self.report;
        let gaps = report.incomplete_because.iter().map(|why| format!("the trace is incomplete: {why}"));
        let unrecorded = (!report.unrecorded_functions.is_empty())
            .then(|| format!("any calls to these went unrecorded: {}", report.unrecorded_functions.join(", ")));
        gaps.chain(unrecorded).chain(self.omissions.iter().cloned()).collect()
    }
}
