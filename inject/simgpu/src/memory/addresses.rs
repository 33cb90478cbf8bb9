//! Hands out device addresses. The lowest that fits comes first, so a freed address soon returns, as on a GPU.

use std::collections::BTreeMap;

pub struct Addresses {
    /// The end of each gap, by its start. No two touch.
    gaps: BTreeMap<u64, u64>,
}

impl Addresses {
    pub fn new(start: u64, len: u64) -> Self {
        Self { gaps: BTreeMap::from([(start, start + len)]) }
    }

    pub fn take(&mut self, len: u64, alignment: u64) -> Option<u64> {
        self.take_from(0, len, alignment)
    }

    /// Takes the first place that fits at or after `lowest`.
    pub fn take_from(&mut self, lowest: u64, len: u64, alignment: u64) -> Option<u64> {
        let (gap_start, gap_end, start) = self.gaps.iter().find_map(|(&gap_start, &gap_end)| {
            let start = gap_start.max(lowest).checked_next_multiple_of(alignment)?;
            (start.checked_add(len)? <= gap_end).then_some((gap_start, gap_end, start))
        })?;
        self.gaps.remove(&gap_start);
        self.gaps.extend([(gap_start, start), (start + len, gap_end)].into_iter().filter(|(start, end)| start < end));
        Some(start)
    }

    pub fn give_back(&mut self, start: u64, len: u64) {
        let end = self.gaps.remove(&(start + len)).unwrap_or(start + len);
        let before = self.gaps.range(..start).next_back().filter(|&(_, &end)| end == start);
        self.gaps.insert(before.map_or(start, |(&start, _)| start), end);
    }
}
