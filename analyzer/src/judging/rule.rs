//! What a rule declares: its name, its manual, and the evidence that it needs.

use crate::{options::Options, report::Level};

/// Declares a module's `RULE`. The doc comment is its manual, whose first line is the summary.
///
/// Where a trace lacks some evidence, `not_checked` names the rules that need it. They stand in the list's order,
/// unless `at` moves one ahead or behind. A rule with an `if` is left out unless the options ask for it.
macro_rules! rule {
    (
        $(#[doc = $line:literal])*
        $name:literal, $level:ident, needs [$($evidence:ident $(at $place:literal)?),*] $(, if $is_on:expr)?
    ) => {
        $(#[doc = $line])*
        pub const RULE: $crate::judging::Rule = $crate::judging::Rule {
            name: $name,
            level: Level::$level,
            lines: &[$($line),*],
            needs: &[$(($crate::judging::Evidence::$evidence, 0 $(+ $place)?)),*],
            conditions: &[$($is_on)?],
        };
    };
}
pub(crate) use rule;

/// What a trace, or replay, may lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// Every rule needs this one, and does not list it.
    Calls,
    /// Pointers, handles and kernels' parameters.
    Arguments,
    Results,
    /// Any calls of libraries, and each of their functions.
    LibraryCalls,
    LibraryFunctions,
    /// Which words of a launch are pointers, and to what.
    KernelArguments,
    /// What `--instrument memcheck` and `--redzone` see.
    KernelAccesses,
    /// That a graph's tensors are those that it was captured with.
    GraphTensors,
    Redzones,
    /// What `--instrument racecheck` and `initcheck` see.
    SharedAccesses,
    KernelReads,
    /// What `--check-host` sees.
    HostAccesses,
    /// Which bytes a kernel reads and writes through them.
    KernelRanges,
    GraphNodes,
    StreamOrder,
    /// The device's work, and the calls that wait for it.
    Waits,
    /// Whether the host waits for a copy, or for the device alone.
    Readbacks,
    Syncs,
    /// NVTX's pools and regions.
    Annotations,
    FreedMemory,
    MemoryUse,
    /// The loops themselves, the steps that waits are counted by, and where an iteration begins.
    Loops,
    Steps,
    Iterations,
    /// What each line of a loop does.
    LoopSites,
    /// Enough iterations to tell growth from warm-up.
    Growth,
    UploadHashes,
    /// When the device did its work, in a trace that tells it of some.
    DeviceTimes,
}

/// A rule's name and manual.
#[derive(Debug)]
pub struct Rule {
    pub name: &'static str,
    /// The level of its findings, unless the manual says otherwise.
    pub level: Level,
    pub(crate) lines: &'static [&'static str],
    pub(crate) needs: &'static [(Evidence, i8)],
    pub(crate) conditions: &'static [fn(&Options) -> bool],
}

impl Rule {
    /// Whether its findings depend on time. Those are advice, which the gate does not judge.
    pub(crate) fn is_advice(&self) -> bool {
        self.needs.iter().any(|(evidence, _)| *evidence == Evidence::DeviceTimes)
    }

    /// One sentence.
    pub fn summary(&self) -> &'static str {
        self.lines.first().map_or("", |line| line.trim())
    }

    /// Markdown that begins with the summary.
    pub fn manual(&self) -> String {
        self.lines.iter().flat_map(|line| [line.strip_prefix(' ').unwrap_or(line), "\n"]).collect()
    }
}
