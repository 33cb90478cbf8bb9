//! The rules, one a file. They read replay's state and change none of it.

/// Declares a rule. The doc comment is its manual, whose first line is the summary.
macro_rules! rule {
    ($(#[doc = $line:literal])* pub const $constant:ident = $name:literal, $level:ident;) => {
        $(#[doc = $line])*
        pub const $constant: $crate::Rule =
            $crate::Rule { name: $name, level: $crate::Level::$level, lines: &[$($line),*] };
    };
}

mod failed_call;
mod findings;
mod illegal_address;
mod over_budget;
mod per_run;
mod readback_per_run;
mod suspects;
mod sync_per_run;

pub use failed_call::FAILED_CALL;
pub use illegal_address::ILLEGAL_ADDRESS;
pub use over_budget::OVER_BUDGET;
pub use readback_per_run::READBACK_PER_RUN;
pub use sync_per_run::SYNC_PER_RUN;

use crate::replay::{Access, Argument, Failure, Moment, Observer, Process, Replay};
use crate::{Finding, Level, Options};

/// Every rule.
pub const RULES: &[&Rule] = &[&READBACK_PER_RUN, &ILLEGAL_ADDRESS, &OVER_BUDGET, &FAILED_CALL, &SYNC_PER_RUN];

/// A rule's name and manual.
#[derive(Debug)]
pub struct Rule {
    pub name: &'static str,
    /// The level of its findings, unless the manual says otherwise.
    pub level: Level,
    lines: &'static [&'static str],
}

impl Rule {
    /// One sentence.
    pub fn summary(&self) -> &'static str {
        self.lines.first().map_or("", |line| line.trim())
    }

    /// Markdown that begins with the summary.
    pub fn manual(&self) -> String {
        self.lines.iter().flat_map(|line| [line.strip_prefix(' ').unwrap_or(line), "\n"]).collect()
    }
}

pub struct Rules {
    pub options: Options,
    findings: findings::Findings,
    illegal_address: illegal_address::IllegalAddress,
    failed_call: failed_call::FailedCall,
}

impl Rules {
    pub fn new(options: Options) -> Self {
        let (findings, illegal_address, failed_call) = Default::default();
        Self { options, findings, illegal_address, failed_call }
    }

    pub fn finish(mut self, replay: &Replay) -> Vec<Finding> {
        over_budget::judge(&replay.ledger.accounts, &self.options, &mut self.findings);
        self.findings.finish()
    }
}

impl Observer for Rules {
    fn access(&mut self, at: &Moment, access: &Access) {
        self.illegal_address.access(at, access, &mut self.findings);
    }

    fn argument(&mut self, at: &Moment, argument: &Argument) {
        self.illegal_address.argument(at, argument, &mut self.findings);
    }

    fn returned(&mut self, at: &Moment, failure: Option<&Failure>) {
        match failure {
            None => self.failed_call.succeeded(at, &mut self.findings),
            Some(failure) => {
                let explained = self.illegal_address.explain(at, failure, &mut self.findings);
                self.failed_call.failed(at, failure, explained, &mut self.findings);
            }
        }
    }

    fn process_ended(&mut self, process: &Process) {
        readback_per_run::judge(process, &self.options, &mut self.findings);
        sync_per_run::judge(process, &self.options, &mut self.findings);
        self.illegal_address.forget(process);
        self.failed_call.forget(process);
    }
}
