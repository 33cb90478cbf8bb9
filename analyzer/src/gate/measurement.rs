//! Analyzes traces for the gate, and tells whether they are evidence.

use super::Config;
use super::help::{self, Help};
use crate::report::{Report, loops::Usage};
use crate::{analysis::Analyzer, input::TraceError, words};
use cuvet_replay::{
    Account, Activity, Census, Frame, Gauge, Holder, Kind, Ledger, Pool, Tallies, Transfers, Unseen, When,
    by_line_and_size,
};
use cuvet_traces::{Ending, Event, Fact};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::path::Path;

/// A report, and who is behind its figures.
pub struct Measurement {
    pub(super) report: Report,
    pub(super) doubts: Vec<String>,
    /// Not even a regression can be told from it, as from a program that fell back to the CPU.
    pub(super) is_unusable: bool,
    /// A signal asked the command, or one of its processes, to stop.
    pub(super) was_stopped: bool,
    /// Of each device and host in each trace, highest first.
    pub(super) peaks: Vec<Peak>,
    /// Of each device, without what pools keep idle. Empty unless some trace shows PyTorch's tensors.
    pub(super) peaks_in_use: Vec<Peak>,
    pub(super) sites: Vec<(Activity, Usage)>,
    pub(super) kernels: BTreeMap<String, u64>,
    pub(super) is_section: bool,
    pub(super) help: &'static Help,
    /// By how much a peak can differ with what an allocator had cached before the section.
    pub(super) slack: u64,
    /// What a test has left in an optimizer that outlasts it. Only the first test to use that optimizer makes it.
    pub(super) optimizer_state: u64,
}

pub(super) struct Peak {
    pub pool: Pool,
    pub bytes: u64,
    /// Had all threads been at their own peaks at once.
    pub overlapped: u64,
    /// Had no pool needed more blocks for the work in flight.
    pub firm: u64,
    pub holders: Vec<Usage>,
}

/// What one trace says of the run that it records.
#[derive(Default)]
pub(super) struct Witness {
    pub gaps: BTreeSet<String>,
    command: Option<Ending>,
    has_calls: bool,
    has_stopped_process: bool,
    has_window: bool,
}

impl Witness {
    pub fn see(&mut self, event: &Event) {
        match *event {
            Event::Call(_) => self.has_calls = true,
            Event::Fact(Fact::Gap { reason }) => _ = self.gaps.insert(reason.to_owned()),
            Event::Fact(Fact::Command { ending, .. }) => self.command = Some(ending),
            Event::Fact(Fact::ProcessEnd { ending, .. }) => self.has_stopped_process |= ending.was_asked_to_stop(),
            Event::Fact(Fact::OutsideWindow { .. }) => self.has_window = true,
            _ => {}
        }
    }

    fn doubts(self, did_work: bool, expects_failure: bool) -> impl Iterator<Item = String> {
        let failure = match self.command {
            Some(Ending::Unseen) if self.has_window => None,
            Some(Ending::Unseen | Ending::Exec) => Some("was not seen to succeed".to_owned()),
            Some(Ending::TIMED_OUT) if self.has_stopped_process => None,
            ending => ending.and_then(words::failure).filter(|_| !expects_failure),
        };
        let failure = failure.map(|how| format!("is of a command that {how}"));
        let idleness = (!did_work).then(|| {
            let lacking = if self.has_calls { "launch, copy or allocation" } else { "CUDA call" };
            format!("holds no {lacking}: check that the program uses the GPU, and run `cuvet doctor`")
        });
        failure.into_iter().chain(self.gaps.into_iter().map(|gap| format!("is incomplete: {gap}"))).chain(idleness)
    }
}

impl Measurement {
    /// Takes each trace's path, and what to call it in a message.
    pub fn of<'a>(traces: impl IntoIterator<Item = (&'a Path, String)>, config: &Config) -> Result<Self, TraceError> {
        let mut analyzer = Analyzer::new(config.options());
        analyzer.replay.extras.tallies = Some(Tallies::default());
        let work = |analyzer: &Analyzer| {
            let replay = &analyzer.replay;
            replay.totals.kernels + replay.extras.tallies.as_ref().map_or(0, |it| it.working_calls)
        };
        let (mut doubts, mut is_idle, mut was_stopped) = (Vec::new(), true, false);
        for (index, (path, name)) in traces.into_iter().enumerate() {
            if index > 0 {
                analyzer.next_trace();
            }
            let (mut witness, earlier_work) = (Witness::default(), work(&analyzer));
            crate::input::read(path, &mut |origin, event| {
                witness.see(event);
                analyzer.feed(origin, event);
                ControlFlow::Continue(())
            })?;
            let did_work = work(&analyzer) > earlier_work;
            is_idle &= !did_work;
            was_stopped |= witness.has_stopped_process || witness.command.is_some_and(Ending::was_asked_to_stop);
            doubts.extend(witness.doubts(did_work, config.expect_failure).map(|doubt| format!("{name} {doubt}")));
        }
        let accounts = analyzer.replay.ledger.accounts.iter().filter(|account| account.peak_bytes() > 0);
        let mut peaks: Vec<_> = accounts.map(Peak::of).collect();
        let peaks_in_use = Peak::in_use(&analyzer.replay.ledger);
        let tallies = analyzer.replay.extras.tallies.take().unwrap_or_default();
        let report = analyzer.finish();
        doubts.extend(
            crate::analysis::summary::failure_doubt(&report.failed_processes).filter(|_| !config.expect_failure),
        );
        peaks.sort_by_key(|peak| std::cmp::Reverse(peak.bytes));
        let mut sites: Vec<_> = tallies.sites.into_iter().map(|((activity, _), it)| (activity, it)).collect();
        sites.sort_by_key(|(activity, (site, _))| (*activity, site.trace, site.origin.process, site.number));
        let sites = sites.into_iter().map(|(activity, (site, total))| (activity, Usage::new(&site, total))).collect();
        let mut kernels = BTreeMap::new();
        for (name, count) in tallies.kernels {
            *kernels.entry(name.as_deref().map_or("(unnamed)".to_owned(), words::demangle)).or_default() += count;
        }
        Ok(Self {
            report,
            doubts,
            is_unusable: is_idle,
            was_stopped,
            peaks,
            peaks_in_use,
            sites,
            kernels,
            is_section: false,
            help: &help::FOR_PROGRAM,
            slack: 0,
            optimizer_state: 0,
        })
    }

    /// Ends a section. Also gives whether that launched, copied or allocated anything.
    pub(super) fn of_section(analyzer: &mut Analyzer, ending: Ending, is_cut: bool) -> (Self, bool) {
        const MIB: u64 = 1 << 20;
        let part = analyzer.end_section(ending, is_cut);
        let (ledger, unseen) = (&analyzer.replay.ledger, &part.totals.unseen);
        let in_use = ledger.peaks_in_use();
        let working_calls = analyzer.replay.extras.tallies.as_ref().map_or(0, |it| it.working_calls);
        let did_work = part.totals.kernels + working_calls > 0 || ledger.is_restarted() && !in_use.is_empty();

        // What a cache takes from the driver depends on the sections before, so no baseline can hold that.
        let is_opaque = unseen.contains(&Unseen::Suballocations) || unseen.contains(&Unseen::Tensors);
        let pins_in_cache = is_opaque || unseen.contains(&Unseen::NewerTensors);
        let on_device = |(peak, account): &(_, &Account)| match account.has_pool() {
            true => Peak::of_pools(peak, account),
            false => Peak::of(account),
        };
        let pinned =
            ledger.accounts.iter().filter(|it| it.pool == Pool::Pinned && it.peak_bytes() > 0 && !pins_in_cache);
        let mut peaks = Vec::from_iter(in_use.iter().filter(|_| !is_opaque).map(on_device).chain(pinned.map(Peak::of)));
        peaks.sort_by_key(|peak| std::cmp::Reverse(peak.bytes));
        // PyTorch hands out a cached block whole if at most 1 MiB of it would be left. That is rare among many.
        let slack = |(peak, account): &(cuvet_replay::Peak, &Account)| {
            let holders = account.census(When::PeakInUse).holders.into_iter();
            let large = holders.filter(|it| it.kind == Kind::Tensor && it.each_bytes > Some(MIB));
            large.map(|it| it.count).sum::<u64>().saturating_mul(MIB).min((peak.bytes / 10).max(MIB))
        };
        let slack = in_use.iter().map(slack).max().unwrap_or(0);
        let is_optimizer = |it: &Frame| it.location.file.as_ref().is_some_and(|it| it.contains("/torch/optim/"));
        let left = in_use.iter().flat_map(|(_, account)| account.census(When::Now).holders);
        let state = left.filter(|it| it.first.source.as_ref().is_some_and(|it| it.frames().iter().any(is_optimizer)));
        let optimizer_state = state.map(|it| it.bytes).fold(0, u64::saturating_add);

        let mut report = part.report(&analyzer.rules.options, &[]);
        report.summary.peak_device_bytes.get_or_insert(0);
        report.summary.peak_pinned_bytes.get_or_insert(0);
        if report.step_loops().next().is_none() {
            report.not_resident = None;
        }
        let (doubts, is_unusable, was_stopped, peaks_in_use, sites, kernels) = Default::default();
        let (is_section, help) = (true, &help::FOR_TEST);
        (
            Self {
                report,
                doubts,
                is_unusable,
                was_stopped,
                peaks,
                peaks_in_use,
                sites,
                kernels,
                is_section,
                help,
                slack,
                optimizer_state,
            },
            did_work,
        )
    }

    /// Why the traces are no evidence; empty if they are.
    pub fn doubts(&self) -> &[String] {
        &self.doubts
    }

    /// Highest first; `None` if the traces do not tell.
    pub(super) fn peaks(&self, gauge: Gauge) -> Option<Vec<&Peak>> {
        if gauge == Gauge::InUse {
            return Some(Vec::from_iter(&self.peaks_in_use)).filter(|it| !it.is_empty());
        }
        let (summary, pinned) = (&self.report.summary, gauge == Gauge::Pinned);
        if pinned { summary.peak_pinned_bytes } else { summary.peak_device_bytes }?;
        Some(self.peaks.iter().filter(|peak| (peak.pool == Pool::Pinned) == pinned).collect())
    }
}

impl Peak {
    fn of(account: &Account) -> Self {
        let Census { mut holders, pools, .. } = account.census(When::Peak);
        holders.retain(|it| !it.kind.is_region());
        holders.extend(pools);
        let (pool, bytes, overlapped) = (account.pool, account.peak_bytes(), account.overlapped_peak_bytes());
        Self { pool, bytes, overlapped, firm: account.firm_peak_bytes(), holders: usages(holders) }
    }

    fn of_pools(&cuvet_replay::Peak { pool, bytes, .. }: &cuvet_replay::Peak, account: &Account) -> Self {
        let overlapped = bytes.saturating_add(account.overlap_of_regions());
        Self { pool, bytes, overlapped, firm: bytes, holders: usages(account.census(When::PeakInUse).holders) }
    }

    /// Highest first.
    fn in_use(ledger: &Ledger) -> Vec<Self> {
        let pooled = ledger.peaks_in_use();
        let mut holders = pooled.iter().flat_map(|(_, account)| account.census(When::PeakInUse).holders);
        if holders.all(|it| it.kind != Kind::Tensor) {
            return Vec::new();
        }
        let of_pools = pooled.iter().map(|(peak, account)| Self::of_pools(peak, account));
        let is_unpooled = |it: &&Account| {
            let site = it.peak_site.as_ref().filter(|_| it.pool != Pool::Pinned);
            site.is_some_and(|site| pooled.iter().all(|(peak, _)| peak.site.trace != site.trace))
        };
        let mut peaks = Vec::from_iter(of_pools.chain(ledger.accounts.iter().filter(is_unpooled).map(Self::of)));
        peaks.sort_by_key(|peak| std::cmp::Reverse(peak.bytes));
        peaks
    }
}

fn usages(holders: Vec<Holder>) -> Vec<Usage> {
    let usage = |it: Holder| Usage::new(it.first, Transfers { count: it.count, bytes: it.bytes });
    by_line_and_size(holders).into_iter().map(usage).collect()
}
