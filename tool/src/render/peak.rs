//! The summary's lines on what a peak was made of.

use super::text::{count, size};
use crate::text::printable;
use cuvet_analyzer::{Location, PeakHolder, PeakPart, PeakUse, Summary};

const LISTED_HOLDERS: usize = 3;
/// A part is not worth a line if this many like it would fit in the peak.
const SMALLEST_PART: u64 = 100;

/// Labels and values. An empty label continues the one before. Without a pool, holders are left to `--budget`.
pub fn rows(summary: &Summary) -> Vec<(&'static str, String)> {
    let (Some(peak), mut held) = (&summary.peak, Vec::new()) else { return Vec::new() };
    if let Some(idle) = peak.idle_bytes {
        let is_other = summary.peak_in_use_bytes != Some(peak.in_use_bytes);
        held.extend(is_other.then(|| format!("not known; at another moment {} was in use:", size(peak.in_use_bytes))));
        let listed = peak.holders.iter().take(LISTED_HOLDERS);
        held.extend(listed.clone().map(holder));
        let rest = listed.map(|it| it.bytes).fold(peak.in_use_bytes, u64::saturating_sub);
        held.extend((rest > peak.in_use_bytes / SMALLEST_PART).then(|| format!("{} from other lines", size(rest))));
        held.push(format!("{} more reserved and idle", size(idle)));
    }
    let labelled = |label, values: Vec<String>| std::iter::once(label).chain(std::iter::repeat("")).zip(values);
    labelled("at that peak", held).chain(labelled("unused at peak", unused(peak, summary))).collect()
}

/// Phrases on the bytes that the peak may not have needed.
pub fn unused(peak: &PeakUse, summary: &Summary) -> Vec<String> {
    let describe = |(part, when): (&PeakPart, &str)| {
        let largest = part.holders.first().filter(|_| part.bytes > peak.in_use_bytes / SMALLEST_PART)?;
        let how_much = if largest.bytes == part.bytes { "all".to_owned() } else { size(largest.bytes) };
        let whose = largest.location.as_ref().map(|it| format!(", {how_much} from {}", short_place(it)));
        Some(format!("{} {when}{}", size(part.bytes), whose.unwrap_or_default()))
    };
    let parts = [
        (&peak.before_first_use, "allocated long before the first use seen"),
        (&peak.after_last_use, "kept long after the last use seen"),
    ];
    let mut phrases = Vec::from_iter(parts.into_iter().filter_map(describe));
    if peak.use_unknown_bytes > 0 && summary.counts_work() && (peak.idle_bytes.is_some() || !phrases.is_empty()) {
        let (none, bytes) = (if phrases.is_empty() { "none found; " } else { "" }, size(peak.use_unknown_bytes));
        phrases.push(format!("{none}not known for {bytes}, as the trace shows too few of its uses"));
    }
    phrases
}

fn holder(it: &PeakHolder) -> String {
    let whose = it.location.as_ref().map_or("with no stack".to_owned(), |it| format!("from {}", short_place(it)));
    let what = match &it.library {
        Some(library) => format!("that {library} keeps for itself,"),
        None => format!("in {}", count(it.count, it.kind, &format!("{}s", it.kind))),
    };
    format!("{} {what} {whose}", size(it.bytes))
}

/// Without the file's folders.
pub fn short_place(location: &Location) -> String {
    printable(&location.without_folders().to_string()).to_string()
}
