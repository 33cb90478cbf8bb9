//! What the rules are made of, and the helpers that they share. It names no rule.

pub mod findings;
pub mod holders;
pub mod in_kernel;
pub mod instrumentation;
pub mod job;
mod judge;
pub mod library_call;
pub mod loops;
mod probe_list;
pub mod ranks;
pub mod rule;
pub mod statuses;
mod suspects;

pub use rule::{Evidence, Rule};

/// What every rule imports.
pub mod prelude {
    pub use crate::judging::findings::{FindingId, Findings, KnownCauses, finding, related, with_history};
    pub use crate::judging::findings::{block_details, call_site};
    pub use crate::judging::judge::{FaultKey, Judge, shows_all_objects};
    pub use crate::judging::loops::{Subject, per_run};
    pub(crate) use crate::judging::rule::rule;
    pub use crate::judging::{library_call::Case, suspects::record_fault, suspects::waiter};
    pub use crate::options::Options;
    pub use crate::report::{Finding, Level};
    pub(crate) use crate::words::{self, Noun};
    pub use serde_json::{Value, json};
}
