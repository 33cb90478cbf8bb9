//! A table `[range.NAME]` of cuvet.toml, which `analyze --range` spells on one line.

use super::quantity::{Budget, Size};
use super::toml_file;
use cuvet_replay::range_names::Pattern;
use cuvet_replay::{Figure, Gauge, Watch};
use serde::{Deserialize, de::DeserializeOwned};
use std::str::FromStr;
use toml::Value;

/// What to do about one range: ignore it, or hold each occurrence of it to budgets.
///
/// ```
/// let settings: cuvet_analyzer::RangeSettings = "readbacks=0, device=2GiB".parse().unwrap();
/// cuvet_analyzer::Options::default().ranges.insert("decode".to_owned(), settings);
/// ```
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Keys")]
pub struct RangeSettings {
    pub(crate) ignore: bool,
    /// The range covers all threads of its process, and not only the one that began it.
    pub(crate) all_threads: bool,
    pub(crate) counts: Vec<(Figure, u64)>,
    pub(crate) peaks: Vec<(Gauge, u64)>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as [range.decode], with budgets or `ignore = true`")]
struct Keys {
    ignore: bool,
    all_threads: bool,
    launches: Option<u64>,
    uploads: Option<u64>,
    upload_bytes: Option<Size>,
    readbacks: Option<u64>,
    readback_bytes: Option<Size>,
    waits: Option<u64>,
    allocations: Option<u64>,
    device: Option<Budget>,
    pinned: Option<Budget>,
    in_use: Option<Budget>,
}

impl TryFrom<Keys> for RangeSettings {
    type Error = &'static str;

    fn try_from(keys: Keys) -> Result<Self, Self::Error> {
        let settings = Self::of(keys);
        match (settings.ignore, settings.has_budget()) {
            (false, false) => Err("a range needs a budget, such as `readbacks = 0`, or `ignore = true`"),
            (true, true) => Err("a range that is ignored cannot have a budget too; drop one of the two"),
            _ => Ok(settings),
        }
    }
}

impl RangeSettings {
    fn of(keys: Keys) -> Self {
        let counts = [
            (Figure::Launches, keys.launches),
            (Figure::Uploads, keys.uploads),
            (Figure::UploadedBytes, keys.upload_bytes.map(|it| it.0)),
            (Figure::Readbacks, keys.readbacks),
            (Figure::ReadBytes, keys.readback_bytes.map(|it| it.0)),
            (Figure::Waits, keys.waits),
            (Figure::Allocations, keys.allocations),
        ];
        let peaks = [(Gauge::Device, keys.device), (Gauge::Pinned, keys.pinned), (Gauge::InUse, keys.in_use)];
        let counts: Vec<_> = counts.into_iter().filter_map(|(figure, most)| Some((figure, most?))).collect();
        let peaks: Vec<_> = peaks.into_iter().filter_map(|(gauge, most)| Some((gauge, most?.0))).collect();
        Self { ignore: keys.ignore, all_threads: keys.all_threads, counts, peaks }
    }

    /// From the keys of a test's markers, which cover all threads unless they say otherwise. A test may have budgets
    /// from its class and `ignore` of its own.
    #[doc(hidden)]
    pub fn of_test(keys: &serde_json::Value) -> Result<Self, String> {
        let mut table = toml::Table::deserialize(keys).map_err(|error| error.to_string())?;
        table.entry("all_threads").or_insert(true.into());
        from_table(table).map(Self::of)
    }

    /// Adds the budgets of `other`. Budgets outweigh `ignore`.
    pub fn join(&mut self, other: &Self) {
        self.ignore &= other.ignore;
        self.all_threads |= other.all_threads;
        self.counts.extend(&other.counts);
        self.peaks.extend(&other.peaks);
    }

    pub(crate) fn has_budget(&self) -> bool {
        !(self.counts.is_empty() && self.peaks.is_empty())
    }

    /// What replay must follow for it.
    pub(crate) fn watch(&self, name: &str) -> Watch {
        let (figures, has_peaks) = (self.counts.iter().map(|&(figure, _)| figure).collect(), !self.peaks.is_empty());
        Watch { pattern: Pattern::new(name), ignore: self.ignore, all_threads: self.all_threads, figures, has_peaks }
    }
}

/// Takes `KEY=VALUE` pairs with commas between them. A key alone is true.
impl FromStr for RangeSettings {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut table = toml::Table::new();
        for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
            let (key, value) = pair.split_once('=').map_or((pair, "true"), |(key, value)| (key, value.trim()));
            let value = value.parse().unwrap_or_else(|_| Value::from(value));
            if table.insert(key.trim().replace('-', "_"), value).is_some() {
                return Err(format!("`{}` is given twice", key.trim()));
            }
        }
        from_table(table)
    }
}

fn from_table<T: DeserializeOwned>(table: toml::Table) -> Result<T, String> {
    let describe = |error: toml::de::Error| error.to_string().trim().replace('\n', " ");
    table
        .try_into()
        .map_err(|error: toml::de::Error| toml_file::with_suggestion(error.message()).unwrap_or(describe(error)))
}
