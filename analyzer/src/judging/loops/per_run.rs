//! Decides which actions are per run in a loop, and words what all such findings say.

use super::{Operation, Subject, gain::Remedy, test_cases};
use crate::judging::{Rule, findings::Findings};
use crate::report::loops::InLoop;
use crate::report::{Finding, Related};
use crate::words;
use cuvet_replay::{Action, Fix, Location, LoopKind, Occurrence, Site, Track};
use serde_json::{Value, json};

/// How many callers of a helper a finding names.
const CALLER_LIMIT: usize = 4;

/// An action that is per run in a loop.
pub struct Cause<'a> {
    pub subject: &'a Subject<'a>,
    pub track: &'a Track,
    /// The call site, if the action is per run by that site alone.
    pub site: Option<u64>,
}

/// By call site or, if no site has the action often enough alone, from all sites together.
pub fn causes<'a>(subject: &'a Subject, action: Action) -> Vec<Cause<'a>> {
    let it = subject.it;
    let is_judged =
        !it.is_start_up && it.kind != LoopKind::Allocating && !(subject.is_warm_up && action == Action::Sync);
    let Some(all) = it.track(action).filter(|_| is_judged && subject.has_per_run(action)) else { return Vec::new() };
    let by_site = it.tracks_by_site(action).filter(|(_, track)| subject.is_per_run(track));
    let mut found = Vec::from_iter(by_site.map(|(site, track)| Cause { subject, track, site: Some(site) }));
    found.extend(found.is_empty().then_some(Cause { subject, track: all, site: None }));
    found
}

impl<'a> Cause<'a> {
    pub fn example(&self) -> &'a Occurrence {
        &self.track.example
    }

    /// Another action of its call site, if that is per run too.
    pub fn beside(&self, action: Action) -> Option<&'a Track> {
        let (_, track) = self.subject.it.tracks_by_site(action).find(|(site, _)| Some(*site) == self.site)?;
        self.subject.is_per_run(track).then_some(track)
    }

    pub fn count_per_run(&self) -> u64 {
        self.track.count.reached_by(self.subject.quorum_of(self.track))
    }

    pub fn bytes_per_run(&self) -> u64 {
        self.track.bytes.reached_by(self.subject.quorum_of(self.track))
    }

    /// If a run is mostly one thing many times over, and nothing tells whether that is layers or steps: how many times.
    /// Of steps, the action would be in too few.
    pub fn unclear_repeats(&self) -> Option<u64> {
        let repeats = self.subject.it.unclear_repeats? as u64;
        (100 * self.count_per_run() < repeats * u64::from(self.subject.settings().percent)).then_some(repeats)
    }

    /// One finding a call site or, where that is unknown, a loop. `host_nanos` is as in [`Remedy`].
    pub fn record(
        &self,
        rule: &Rule,
        (fix, host_nanos): (Fix, u64),
        findings: &mut Findings,
        describe: impl FnOnce() -> Finding,
    ) {
        let mut sites = self.track.stacks.iter().chain([&self.example().site]);
        if sites.all(|site| test_cases::is_part_of_a_check(self.subject, site)) {
            return;
        }
        let kernels = self.site.is_none().then_some(self.subject.outline.signature);
        let id =
            findings.record(&self.example().site, self.track.count.total, (rule.name, (self.site, kernels)), describe);
        cuvet_replay::range_names::narrow(&mut findings.get_mut(id).ranges, &self.track.ranges);
        findings.remedies.push(Remedy { finding: id, fix, host_nanos });
    }

    /// Such as "every iteration of the loop at train.py:31".
    pub fn when(&self) -> String {
        let (noun, whose) = (self.subject.nouns().0, self.subject.whose());
        match (self.subject.percent(self.track.hits), self.outer_loop()) {
            (None, _) => format!("every {noun} {whose}"),
            (_, Some(outer)) => {
                let each = (self.subject.it.runs + self.track.hits / 2) / self.track.hits;
                format!("the loop at {}, once for every {each} {noun}s {whose}", words::file_and_line(&outer))
            }
            (Some(percent), None) => format!("{percent}% of the {noun}s {whose}"),
        }
    }

    /// The loop that its line is in, if that is one around the judged loop.
    fn outer_loop(&self) -> Option<Location> {
        self.site.and_then(|_| self.subject.loop_around(&self.example().site))
    }

    /// `each` is what a run holds, such as "2 copies and 8 B".
    pub fn runs_note(&self, each: &str) -> String {
        let (hits, runs, (_, noun)) = (self.track.hits, self.subject.it.runs, self.subject.nouns());
        let launches = words::count(self.subject.launches_per_run(), "launch");
        let how_often = if hits + 1 >= runs { format!("a {noun}") } else { format!("in {hits} of them") };
        format!("{runs} {noun}s, with {each} {how_often}, and {launches} from one {noun} to the next")
    }

    /// Names the operation that makes the host wait, and gives the framework's fix, where the stack tells them.
    pub fn name_operation(&self, finding: &mut Finding, reads_back: bool) {
        let Some(operation) = Operation::of(finding).map(Operation::name) else { return };
        let (library, is_pinned) = (library_of(&self.example().site), self.beside(Action::PinnedUpload).is_some());
        if let Some(help) = super::advice(finding, library.as_ref(), reads_back, is_pinned) {
            finding.help = help.to_owned();
        }
        finding.message = format!("{operation} makes the host wait for the GPU in {}", self.when());
        finding.details["operation"] = operation.replace('`', "").into();
    }

    /// Adds what is known of the loop. `key` is the name of the action's count.
    pub fn complete(&self, key: &str, finding: Finding) -> Finding {
        let mut finding = self.subject.complete(finding, &self.track.stacks, self.track.hits);
        let (details, count) = (&mut finding.details, self.count_per_run());
        details[key] = count.into();
        let (waited, nanos) = (self.track.wait_nanos, self.subject.it.nanos());
        (details["wait_ns"], details["loop_ns"]) = (waited.into(), nanos.into());
        details["wait_share"] = (nanos > 0).then(|| (waited as f64 / nanos as f64).min(1.0)).into();
        if let Some((location, runs)) = &self.subject.outer {
            let each = (self.track.count.total + runs / 2) / runs;
            details["outer_loop"] = json!({"kernel": null, "location": location, "runs": runs, key: each});
        }
        if self.example().site.source.as_ref().is_some_and(|it| it.precedes_backward) {
            let note = "it is in a backward pass, whose call the trace does not show; this is the last line before it";
            finding.notes.push(note.to_owned());
        }
        if self.site.is_none() && self.example().site.source.is_some() {
            finding.notes.push("this is one of several lines that do it, and the figures are of them all".to_owned());
        }
        finding
    }
}

fn library_of(site: &Site) -> Option<Location> {
    site.source.as_ref()?.library_location()
}

impl Subject<'_> {
    /// Adds the loop to a finding whose calls, from these stacks, are in `hits` of its runs.
    pub fn complete(&self, mut finding: Finding, stacks: &[Site], hits: u64) -> Finding {
        let launchable = self.launchable();
        let is_graph = launchable.is_some_and(|it| it.graph_kernels.is_some());
        let kind = match launchable {
            _ if self.is_marked() => "steps".into(),
            Some(_) => if is_graph { "graph" } else { "kernel" }.into(),
            None => Value::Null,
        };
        let details = &mut finding.details;
        (details["loop"], details["graph"], details["runs"]) = (kind, is_graph.into(), self.it.runs.into());
        details["kernel"] = launchable.and_then(words::kernel_name).into();
        details["symbol"] = launchable.and_then(|it| it.name.as_deref()).into();
        details["loop_location"] = json!(self.location());

        let related = |role, location| Related { role, location, stack: Vec::new() };
        let example = stacks.iter().find(|it| it.source.as_ref().and_then(|it| it.location()) == finding.location);
        finding.related.extend(example.and_then(library_of).map(|it| related(Related::IN_LIBRARY, it)));
        let mut callers = Vec::from_iter(stacks.iter().filter_map(|site| self.line_in_loop(site)));
        callers.sort_by_key(|it| it.line);
        callers.dedup_by_key(|it| it.line);
        finding.related.extend(callers.into_iter().take(CALLER_LIMIT).map(|it| related("called", it)));

        let is_late = 4 * self.it.last_call >= 3 * self.process.calls();
        let (kernels, launches) = (self.outline.kernels.clone(), self.it.launches.total);
        let (percent, signature) = (self.percent(hits), self.outline.signature);
        finding.in_loop = Some(InLoop { kernels, hits, percent, signature, launches, is_late, is_new_kind: false });
        finding
    }

    /// The line of the loop's own function that led to a call in a helper.
    fn line_in_loop(&self, site: &Site) -> Option<Location> {
        let mut frames = site.source.as_ref()?.frames().into_iter().skip(self.outline.place.as_ref()?.depth);
        let line = frames.next().filter(|it| it.is_own)?.location;
        frames.any(|it| it.is_own && it.location.line != line.line).then_some(line)
    }
}
