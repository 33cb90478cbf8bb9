//! Keeps a report or an export from replacing a trace, as `-o rank*.cuvet` would.

use cuvet_analyzer::TraceError;
use cuvet_traces::ReadError;
use std::ops::ControlFlow;
use std::path::Path;

pub fn ensure_no_trace(output: &Path) -> anyhow::Result<()> {
    // Reading from a pipe or a terminal would wait.
    let is_trace = output.is_file()
        && match cuvet_analyzer::read(output, &mut |_, _| ControlFlow::Break(())) {
            Err(TraceError::Read(ReadError::Io { .. } | ReadError::Empty { .. } | ReadError::Foreign { .. })) => false,
            // One that is damaged, or of a later release, is still a trace.
            Ok(()) | Err(TraceError::Read(_)) => true,
            Err(_) => output.extension().is_some_and(|it| it == "nsys-rep"),
        };
    anyhow::ensure!(!is_trace, "{} is a trace, and would be lost; give the output another name", output.display());
    Ok(())
}
