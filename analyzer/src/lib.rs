//! Replays a trace's events and applies cuvet's rules to them.
//!
//! ```
//! use cuvet_analyzer::{Analyzer, Options, Verdict};
//! use cuvet_traces::{Call, Event, Op, Origin};
//!
//! let mut analyzer = Analyzer::new(Options::default());
//! let call = Call { function: "cuInit", start: 0, duration: 1, code: 100, stack: 0, op: Op::None };
//! analyzer.feed(Origin::default(), &Event::Call(call));
//! let report = analyzer.finish();
//! assert_eq!(report.findings[0].message, "`cuInit` failed with NoDevice (100)");
//! assert_eq!(report.verdict, Verdict::Warnings);
//! ```

mod analysis;
pub mod gate;
mod input;
mod judging;
mod options;
mod report;
mod rules;
#[doc(hidden)]
pub mod views;
mod words;

pub use analysis::Analyzer;
pub use analysis::parallel::{Analysis, analyze};
pub use cuvet_replay::{Amount, DeviceTime, Idle, IdleCause, LeftAtExit, Location, Relation, Transfers};
pub use input::{TraceError, read};
#[doc(hidden)]
pub use input::{progress, source_files};
pub use judging::Rule;
pub use options::{Options, RangeSettings, Selection};
pub use report::{Allocations, LoopReport, LoopRole, PerRun, Residency, Savings};
pub use report::{CallSite, Finding, Level, NotChecked, Probe, Rank, Related, Report, Summary, Unfinished, Verdict};
pub use report::{Coalescing, Counter, Instrumentation, KernelReport, RecordPlace, Uninstrumented};
pub use report::{PeakHolder, PeakPart, PeakUse, Straggler};
pub use rules::RULES;
#[doc(inline)]
pub use views::rows;
