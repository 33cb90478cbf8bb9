//! cuvet.toml.

use super::project::Project;
use crate::options::quantity::{Budget, Tolerance};
use crate::options::toml_file::{self, FileError};
use crate::options::{Options, RangeSettings};
use crate::report::{Finding, Related};
use crate::rules::RULES;
use cuvet_replay::Location;
use cuvet_replay::ownership::{short_names, tails};
use cuvet_replay::range_names::Pattern;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use wildmatch::WildMatch;

/// The contents of cuvet.toml. The default is that of an empty file.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    baseline: Option<PathBuf>,
    pub(super) require_resident: bool,
    pub(super) expect_failure: bool,
    library_code: Vec<String>,
    pub(super) budget: Budgets,
    pub(super) tolerance: Tolerances,
    rules: BTreeMap<RuleName, Setting>,
    #[serde(rename = "loop")]
    loops: Loops,
    #[serde(rename = "range")]
    ranges: BTreeMap<String, RangeSettings>,
    pub(super) allow: Vec<Allowance>,
    #[serde(skip)]
    folder: PathBuf,
    #[serde(skip)]
    selection: cuvet_replay::Selection,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Budgets {
    pub device: Option<Budget>,
    pub devices: BTreeMap<Ordinal, Budget>,
    pub pinned: Option<Budget>,
    pub in_use: Option<Budget>,
    pub readbacks_per_run: Option<u64>,
    pub waits_per_run: Option<u64>,
    pub launches_per_run: Option<u64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Tolerances {
    peak: Option<Tolerance>,
    launches_per_run: Option<Tolerance>,
    pub transfers_per_run: Tolerance,
    bytes_per_run: Option<Tolerance>,
}

impl Tolerances {
    pub fn peak(&self, default_bytes: u64) -> Tolerance {
        self.peak.unwrap_or(Tolerance::Absolute(default_bytes))
    }

    pub fn bytes_per_run(&self, default_bytes: u64) -> Tolerance {
        self.bytes_per_run.unwrap_or(Tolerance::Absolute(default_bytes))
    }

    pub fn launches_per_run(&self) -> Tolerance {
        self.launches_per_run.unwrap_or(Tolerance::Percent(25.0))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Loops {
    range: Option<String>,
    min_runs: Option<Within<2, { u32::MAX }>>,
    per_run_percent: Option<Within<1, 100>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Setting {
    Deny,
    Warn,
    Allow,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Allowance {
    rule: RuleName,
    file: Option<String>,
    function: Option<String>,
    kernel: Option<String>,
    range: Option<String>,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct RuleName(usize);

impl RuleName {
    pub fn name(self) -> &'static str {
        RULES[self.0].name
    }
}

impl TryFrom<String> for RuleName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let names: Vec<_> = RULES.iter().map(|rule| rule.name).collect();
        names.iter().position(|known| *known == name).map(Self).ok_or_else(|| toml_file::unknown("rule", &name, &names))
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Reason(pub String);

impl TryFrom<String> for Reason {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().is_empty() { Err("an allowance needs a reason") } else { Ok(Self(text)) }
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Ordinal(pub u16);

impl TryFrom<String> for Ordinal {
    type Error = &'static str;

    fn try_from(key: String) -> Result<Self, Self::Error> {
        key.parse().map(Self).map_err(|_| "the keys of `budget.devices` are device ordinals, such as 0")
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "u32")]
struct Within<const LEAST: u32, const MOST: u32>(u32);

impl<const LEAST: u32, const MOST: u32> TryFrom<u32> for Within<LEAST, MOST> {
    type Error = String;

    fn try_from(number: u32) -> Result<Self, String> {
        match number {
            _ if number < LEAST => Err(format!("the least is {LEAST}")),
            _ if number > MOST => Err(format!("the most is {MOST}")),
            _ => Ok(Self(number)),
        }
    }
}

impl Config {
    pub const FILE_NAME: &str = "cuvet.toml";

    pub fn load(path: &Path) -> Result<Self, FileError> {
        let config: Self = toml_file::parse(path, &toml_file::read(path)?)?;
        Ok(Self { folder: path.parent().unwrap_or(path).into(), ..config })
    }

    /// Where the baseline is, unless the command line says.
    pub fn baseline(&self) -> PathBuf {
        self.folder.join(self.baseline.as_deref().unwrap_or("cuvet-baseline.toml".as_ref()))
    }

    /// Whether any setting depends on the program's ranges.
    pub fn names_ranges(&self) -> bool {
        !self.ranges.is_empty() || self.loops.range.is_some() || self.allow.iter().any(|it| it.range.is_some())
    }

    /// Only what bears on a comparison.
    pub fn without_demands(mut self) -> Self {
        self.ranges.retain(|_, settings| settings.ignore);
        Self { require_resident: false, budget: Budgets::default(), ..self }
    }

    /// With the budgets, loop settings and ranges of `options` in place of its own.
    pub fn with_options(mut self, options: &Options) -> Self {
        let ordinal = |device: i32| u16::try_from(device).ok().map(Ordinal);
        let devices = options.device_budgets.iter().filter_map(|(&it, &bytes)| Some((ordinal(it)?, Budget(bytes))));
        self.budget.devices = devices.collect();
        self.budget.device = options.budget.map(Budget);
        self.budget.pinned = options.host_budget.map(Budget);
        self.budget.in_use = options.in_use_budget.map(Budget);
        self.loops = Loops {
            range: options.loop_range.clone(),
            min_runs: Some(Within(options.min_runs.try_into().unwrap_or(u32::MAX))),
            per_run_percent: Some(Within(options.per_run_percent.into())),
        };
        self.expect_failure = options.expect_failure;
        self.selection.clone_from(&options.selection);
        self.library_code.clone_from(&options.library_code);
        Self { require_resident: options.require_resident, ranges: options.ranges.clone(), ..self }
    }

    /// What it asks of the rules.
    pub fn options(&self) -> Options {
        let (budget, loops, default) = (&self.budget, &self.loops, Options::default());
        Options {
            budget: budget.device.map(|it| it.0),
            device_budgets: budget.devices.iter().map(|(device, bytes)| (device.0.into(), bytes.0)).collect(),
            host_budget: budget.pinned.map(|it| it.0),
            min_runs: loops.min_runs.map_or(default.min_runs, |it| it.0.into()),
            per_run_percent: loops.per_run_percent.map_or(default.per_run_percent, |it| it.0 as u8),
            loop_range: loops.range.clone(),
            require_resident: self.require_resident,
            in_use_budget: budget.in_use.map(|it| it.0),
            ranges: self.ranges.clone(),
            library_code: self.library_code.clone(),
            expect_failure: self.expect_failure,
            selection: self.selection.clone(),
        }
    }

    pub(super) fn setting(&self, rule: &str) -> Option<Setting> {
        self.rules.iter().find(|(name, _)| name.name() == rule).map(|(_, setting)| *setting)
    }

    pub(super) fn excuses(&self, finding: &Finding, project: &Project) -> bool {
        self.setting(finding.rule) == Some(Setting::Allow) || self.allow.iter().any(|it| it.matches(finding, project))
    }
}

impl Allowance {
    pub fn matches(&self, finding: &Finding, project: &Project) -> bool {
        let file_pattern = self.file.as_deref().map(|it| project.relative(it));
        let is_at = |location: Option<&Location>| {
            let file = location.and_then(|it| it.file.as_deref()).map(|file| project.relative(file));
            fits(file_pattern.as_deref(), file.iter().flat_map(|file| tails(file, "/")))
                && fits(self.function.as_deref(), location.iter().flat_map(|it| short_names(&it.function)))
        };
        let mut in_library = finding.related.iter().filter(|it| it.role == Related::IN_LIBRARY);
        let kernels = ["kernel", "symbol"].into_iter().filter_map(|key| finding.details[key].as_str());
        let in_loop = finding.in_loop.iter().flat_map(|it| it.kernels.iter().flat_map(|it| [&*it.name, &*it.symbol]));
        self.rule.name() == finding.rule
            && (is_at(finding.location.as_ref()) || in_library.any(|it| is_at(Some(&it.location))))
            && fits(self.kernel.as_deref(), kernels.chain(in_loop).flat_map(short_names))
            && self
                .range
                .as_deref()
                .map(Pattern::new)
                .is_none_or(|it| finding.ranges.iter().any(|name| it.matches(name)))
    }

    pub fn describe(&self) -> String {
        let keys =
            [("file", &self.file), ("function", &self.function), ("kernel", &self.kernel), ("range", &self.range)];
        let set = keys.into_iter().filter_map(|(key, value)| Some(format!(", {key} `{}`", value.as_ref()?)));
        format!("rule `{}`{}", self.rule.name(), set.collect::<String>())
    }
}

fn fits<'a>(pattern: Option<&str>, mut names: impl Iterator<Item = &'a str>) -> bool {
    pattern.map(WildMatch::new).is_none_or(|pattern| names.any(|name| pattern.matches(name)))
}
