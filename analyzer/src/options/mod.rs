//! What the user asks of an analysis, and how that is written in TOML.

pub mod quantity;
mod range_settings;
pub mod toml_file;

pub use cuvet_replay::Selection;
pub use range_settings::RangeSettings;
use std::collections::BTreeMap;

/// Among the ranges, stands for a whole test. No program's range has this name.
pub(crate) const SECTION: &str = "\0";

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The most bytes that may be live on one device.
    pub budget: Option<u64>,
    /// Budgets by device ordinal, in place of `budget`.
    pub device_budgets: BTreeMap<i32, u64>,
    /// The most bytes that may be pinned on one host.
    pub host_budget: Option<u64>,
    /// How many runs make a loop.
    pub min_runs: u64,
    /// The percentage of a loop's runs that must hold a pattern for it to be per run.
    pub per_run_percent: u8,
    /// The name of a range that marks each iteration of the main loop, with or without a number after it.
    pub loop_range: Option<String>,
    /// Fail unless there is a loop and every loop is resident.
    pub require_resident: bool,
    /// The most bytes that may be in use on one device: the live ones, less what declared pools keep idle.
    pub in_use_budget: Option<u64>,
    /// Budgets of ranges, and ranges to ignore. A name may have a number after it in the trace, or have wildcards.
    pub ranges: BTreeMap<String, RangeSettings>,
    /// Files and functions that are not the program's own, such as wrappers and vendored code. They may have wildcards.
    pub library_code: Vec<String>,
    /// Whether a process that exits with an error is evidence all the same.
    pub expect_failure: bool,
    /// The part of each trace to judge. The rest only tells what memory and handles there are.
    pub selection: Selection,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            budget: None,
            device_budgets: Default::default(),
            host_budget: None,
            min_runs: 4,
            per_run_percent: 25,
            loop_range: None,
            require_resident: false,
            in_use_budget: None,
            ranges: Default::default(),
            library_code: Vec::new(),
            expect_failure: false,
            selection: Selection::default(),
        }
    }
}

impl Options {
    /// Whether only a section of the recording is judged, which need not have all that the settings speak of.
    pub(crate) fn is_for_section(&self) -> bool {
        self.ranges.contains_key(SECTION)
    }

    pub(crate) fn watches(&self) -> Vec<cuvet_replay::Watch> {
        self.ranges.iter().map(|(name, settings)| settings.watch(name)).collect()
    }

    pub(crate) fn has_device_budget(&self) -> bool {
        self.budget.is_some() || !self.device_budgets.is_empty()
    }
}
