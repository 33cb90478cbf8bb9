//! Sums up what `--instrument` covered and measured.

use super::{Evidence, in_kernel};
use crate::report::{Coalescing, Counter, Instrumentation, KernelReport, RecordPlace, Uninstrumented};
use crate::words;
use cuvet_replay::{Amount, KernelFigures, Line, ProbedKernel, Process, ReadDoubt, Tools};
use std::collections::{BTreeMap, BTreeSet};

/// Summed over processes.
#[derive(Default)]
pub struct Figures {
    pub tools: Option<Tools>,
    pub kernels: BTreeMap<String, KernelFigures>,
    /// By the reason: launches, and kernels' names.
    pub uninstrumented: BTreeMap<String, (u64, BTreeSet<String>)>,
    /// By place: accesses of memory that may or may not be valid.
    pub unjudged: BTreeMap<String, u64>,
    /// Faults, requests, and the user's records.
    pub dropped: [u64; 3],
    /// Instrumented launches that nothing waited for.
    pub unwaited: u64,
    /// Instrumented launches whose figures may be partial.
    pub unfinished: u64,
    pub has_faulted: bool,
    /// Each with the places of those reads.
    pub doubtful_reads: BTreeSet<(ReadDoubt, String)>,
    pub counters_overlap: bool,
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

impl Figures {
    pub fn absorb(&mut self, other: Self) {
        let either = |a: Tools, b: Tools| Tools {
            memcheck: a.memcheck | b.memcheck,
            racecheck: a.racecheck | b.racecheck,
            initcheck: a.initcheck | b.initcheck,
            count: a.count | b.count,
            trace: a.trace | b.trace,
            user: a.user | b.user,
        };
        self.tools = self.tools.into_iter().chain(other.tools).reduce(either);
        other.kernels.into_iter().for_each(|(name, figures)| self.kernels.entry(name).or_default().absorb(figures));
        for (why, (launches, names)) in other.uninstrumented {
            let known = self.uninstrumented.entry(why).or_default();
            known.0 += launches;
            known.1.extend(names);
        }
        self.add_unjudged(other.unjudged);
        self.dropped.iter_mut().zip(other.dropped).for_each(|(sum, more)| add(sum, more));
        self.unwaited += other.unwaited;
        self.unfinished += other.unfinished;
        self.has_faulted |= other.has_faulted;
        self.doubtful_reads.extend(other.doubtful_reads);
        self.counters_overlap |= other.counters_overlap;
    }

    pub fn add_unjudged(&mut self, places: impl IntoIterator<Item = (String, u64)>) {
        places.into_iter().for_each(|(place, count)| add(self.unjudged.entry(place).or_default(), count));
    }

    /// `kernels` counts the executions in all traces, those recorded without probes too.
    pub fn report(&self, kernels: u64) -> Option<Instrumentation> {
        let tools = self.tools?;
        let names = [
            (tools.memcheck, "memcheck"),
            (tools.racecheck, "racecheck"),
            (tools.initcheck, "initcheck"),
            (tools.count, "count"),
            (tools.trace, "trace"),
            (tools.user, "user"),
        ];
        let reason = |(why, (launches, names)): (&String, &(u64, BTreeSet<String>))| Uninstrumented {
            why: why.clone(),
            launches: *launches,
            kernels: names.iter().cloned().collect(),
        };
        let mut reasons: Vec<_> = self.uninstrumented.iter().map(reason).collect();
        let checked: u64 = self.kernels.values().map(|it| it.launches).sum();
        let launches = kernels.saturating_sub(checked + reasons.iter().map(|it| it.launches).sum::<u64>());
        let why = "its process was not recorded with --instrument".to_owned();
        reasons.extend((launches > 0).then_some(Uninstrumented { why, launches, kernels: Vec::new() }));
        reasons.sort_by_key(|it| std::cmp::Reverse(it.launches));
        Some(Instrumentation {
            tools: names.into_iter().filter_map(|(is_on, name)| is_on.then_some(name)).collect(),
            launches_checked: checked,
            launches_not_checked: reasons.iter().map(|it| it.launches).sum(),
            not_checked_because: reasons,
            kernels: self
                .kernels
                .iter()
                .filter(|(_, it)| it.launches > 0)
                .map(|(name, it)| kernel_report(it, name, tools))
                .collect(),
            launches_unfinished: self.unfinished,
            counters_overlap: self.counters_overlap,
            dropped_requests: self.dropped[1],
            dropped_records: self.dropped[2],
        })
    }

    /// What each check that was on did not see, as reasons for `not_checked`.
    pub fn blind_spots(&self, report: &Instrumentation) -> Vec<(Evidence, String)> {
        let Tools { memcheck, racecheck, initcheck, .. } = self.tools.unwrap_or_default();
        let checks = [
            (memcheck, Evidence::KernelAccesses),
            (racecheck, Evidence::SharedAccesses),
            (initcheck, Evidence::KernelReads),
        ];
        let of = |evidence| self.unseen(report, evidence).into_iter().map(move |why| (evidence, why));
        checks.into_iter().filter(|(is_on, _)| *is_on).flat_map(|(_, evidence)| of(evidence)).collect()
    }

    fn unseen(&self, report: &Instrumentation, evidence: Evidence) -> Vec<String> {
        let quoted =
            |names: &[String]| words::list(names.iter().map(|name| format!("`{}`", words::shortened(name.clone()))), 3);
        let mut spots = Vec::new();
        for Uninstrumented { why, launches, kernels } in &report.not_checked_because {
            let of = if kernels.is_empty() { String::new() } else { format!(" of {}", quoted(kernels)) };
            let more = if evidence == Evidence::KernelReads {
                ", and later reads of all memory that was live then"
            } else {
                ""
            };
            spots.push(format!("the accesses in {}{of}{more}: {why}", words::count(*launches, "launch")));
        }
        let mut kernels_by_spot = BTreeMap::<_, Vec<_>>::new();
        // A phrase that is about one check says so first.
        let bears = |spot: &&String| match () {
            _ if spot.starts_with("races") => evidence == Evidence::SharedAccesses,
            _ if spot.starts_with("reads of unwritten") => evidence == Evidence::KernelReads,
            _ => true,
        };
        for kernel in &report.kernels {
            for spot in kernel.blind_spots.iter().filter(bears) {
                kernels_by_spot.entry(spot).or_default().push(kernel.name.clone());
            }
        }
        spots.extend(kernels_by_spot.iter().map(|(spot, names)| format!("in {}: {spot}", quoted(names))));
        if evidence == Evidence::KernelAccesses && !self.unjudged.is_empty() {
            let accesses = words::count(self.unjudged.values().copied().fold(0, u64::saturating_add), "access");
            let places = words::list(self.unjudged.keys().cloned(), 3);
            spots.push(format!(
                "{accesses} in {places}: the memory is not in the trace, as the device heap is not, or is another \
                 allocation that the pointer may be meant to reach"
            ));
        }
        if evidence == Evidence::KernelReads {
            for reads in Vec::from_iter(&self.doubtful_reads).chunk_by(|a, b| a.0 == b.0) {
                let places = words::list(reads.iter().map(|(_, place)| place.clone()), 3);
                let why = match reads[0].0 {
                    ReadDoubt::Copied => "they may only be copied or dropped, as a structure's padding is",
                    ReadDoubt::OtherWriter => {
                        "the host, a peer, or a kernel that was already running may have written them"
                    }
                    ReadDoubt::Autotuner => "an autotuner's inputs need no values",
                };
                spots.push(format!("reads of unwritten bytes in {places}: {why}"));
            }
        }
        if self.dropped[0] > 0 {
            spots.push(format!(
                "bad accesses at {} more: the device's log was full",
                words::count(self.dropped[0], "place")
            ));
        }
        if self.unwaited > 0 {
            let cause = if self.has_faulted { "the device faulted" } else { "the program ended without waiting" };
            spots.push(format!("the rest of {}: {cause}", words::count(self.unwaited, "instrumented launch")));
        }
        spots
    }

    /// Adds the figures of a process that has ended.
    pub fn add(&mut self, process: &Process) {
        let probes = &process.probes;
        let Some(tools) = probes.tools else { return };
        let unwaited = probes.unwaited(&process.streams);
        let mut own = Figures { tools: Some(tools), dropped: probes.dropped, unwaited, ..Figures::default() };
        (own.has_faulted, own.counters_overlap) = (probes.has_faulted, probes.counters_overlap);
        let place = |it: &Line| in_kernel::place(&it.function, it.file.as_deref(), it.line);
        own.doubtful_reads.extend(probes.doubtful_reads.iter().map(|(doubt, line)| (*doubt, place(line))));
        let launches: u64 = probes.kernels.values().map(|it| it.figures.launches).sum();
        // Only a wait reads what `count` has counted, unless the counts came with the trace.
        let is_sass = probes.kernels.values().any(|it| it.figures.warp_instructions.is_some());
        let uncounted = if tools.count && !is_sass { unwaited } else { 0 };
        own.unfinished =
            if probes.ended == 0 { unwaited } else { uncounted.max(launches.saturating_sub(probes.ended)) };
        for ((why, name), launches) in &probes.uninstrumented {
            let why = why.as_deref().unwrap_or("it was launched by a function that cuvet does not instrument");
            let (total, names) = own.uninstrumented.entry(why.to_string()).or_default();
            *total += launches;
            names.extend(name.as_deref().map(words::demangle));
        }
        for ProbedKernel { name, figures, places, requests, records, .. } in probes.kernels.values() {
            let mut figures = figures.clone();
            let line = |site: u32| {
                let place = places.get(&site).cloned().unwrap_or_default();
                Line { function: words::demangle(&place.function), site: place.line.is_none().then_some(site), ..place }
            };
            requests.iter().for_each(|(&(site, writes), &totals)| figures.add_requests((line(site), writes), totals));
            records.iter().for_each(|(&site, &count)| figures.add_records(line(site), count));
            own.kernels.entry(words::demangle(name)).or_default().absorb(figures);
        }
        self.absorb(own);
    }
}

fn kernel_report(figures: &KernelFigures, name: &str, tools: Tools) -> KernelReport {
    let coalescing = |((place, writes), &[requests, sectors, fewest]): (&(Line, bool), &[u64; 3])| Coalescing {
        function: place.function.clone(),
        file: place.file.clone(),
        line: place.line,
        site: place.site,
        writes: *writes,
        requests,
        sectors,
        sectors_per_request: sectors as f64 / requests as f64,
        ideal_sectors_per_request: fewest as f64 / requests as f64,
    };
    let record_place = |(place, &records): (&Line, &u64)| {
        let Line { function, file, line, site } = place.clone();
        RecordPlace { function, file, line, site, records }
    };
    // A kernel that ran has executed something, so an empty count is one that was never read.
    let counted = tools.count && !figures.opcodes.is_empty();
    KernelReport {
        name: name.to_owned(),
        launches: figures.launches,
        instructions: counted.then(|| figures.opcodes.values().copied().fold(0, u64::saturating_add)),
        warp_instructions: figures.warp_instructions,
        opcodes: counted.then(|| figures.opcodes.clone()),
        global_bytes: counted.then_some(figures.traffic[0]),
        shared_bytes: counted.then_some(figures.traffic[1]),
        accesses: tools.trace.then(|| figures.requests.iter().map(coalescing).collect()),
        records: tools.user.then(|| figures.records.values().sum()),
        record_places: tools.user.then(|| figures.records.iter().map(record_place).collect()),
        counters: tools.user.then(|| counters(figures)),
        blind_spots: figures.blind_spots.iter().cloned().collect(),
    }
}

fn counters(figures: &KernelFigures) -> Vec<Counter> {
    let all = Vec::from_iter(&figures.counters);
    let counter = |parts: &[(&(String, Option<String>), &Amount)]| Counter {
        name: words::demangle(&parts[0].0.0),
        total: parts.iter().fold(Amount::Integer(0), |sum, (_, change)| sum.plus(**change)),
        elements: parts.iter().filter_map(|((_, element), change)| Some((element.clone()?, **change))).collect(),
    };
    all.chunk_by(|a, b| a.0.0 == b.0.0).map(counter).collect()
}
