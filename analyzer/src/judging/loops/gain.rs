//! Says of each of a loop's findings how much of the loop's time its fix would save.

use super::Subject;
use crate::judging::findings::{FindingId, Findings};
use crate::report::Finding;
use crate::words;
use cuvet_replay::{Action, Fix, Prediction};
use serde_json::{Value, json};

/// A share of a loop's time that is no more than noise.
const NEGLIGIBLE: f64 = 0.01;
/// With more findings in a loop, their fixes are not tried in pairs.
const PAIRED_LIMIT: usize = 16;
/// How much of a wait the device may spend idle, before its work begins and after it ends.
const WAIT_LATENCY_NANOS: u64 = 100_000;

/// What a finding advises.
pub struct Remedy {
    pub finding: FindingId,
    pub fix: Fix,
    /// The host's time in the calls that the fix removes.
    pub host_nanos: u64,
}

/// What a fix would save in one process, if no other held it up.
pub struct Gain {
    /// Its pid and rank.
    process: (u32, Option<u32>),
    share: Option<f64>,
    is_bound: bool,
    of_all: Option<f64>,
    after: Value,
    loop_nanos: u64,
    notes: Vec<String>,
}

/// The share of its time for which a rank waits for others in collectives.
pub struct Slack {
    pub process: (u32, Option<u32>),
    pub share: f64,
}

impl Subject<'_> {
    /// `None` without device times.
    pub fn predict(&self, fixes: &[Fix]) -> Option<Prediction> {
        self.process.timeline.expects_times().then_some(())?;
        let mut threads = Vec::from_iter(self.it.body.sites.iter().map(|it| it.origin.thread));
        threads.sort_unstable();
        threads.dedup();
        let is_own = |thread| self.it.thread.is_none_or(|own| own == thread || threads.contains(&thread));
        self.process.timeline.predict(&self.it.spans, &is_own, fixes)
    }

    pub fn gain(&self, fixes: &[Fix]) -> f64 {
        self.predict(fixes).map_or(0.0, |it| it.gain_share())
    }

    /// What `fix` adds to the gain of the `others`.
    pub fn gain_after(&self, fix: Fix, others: &[Fix]) -> f64 {
        (self.gain(&[others, &[fix]].concat()) - self.gain(others)).max(0.0)
    }

    /// The mean time of a run, and whether that counts the device's work that the host did not wait for.
    pub fn run_nanos(&self) -> Option<(u64, bool)> {
        let host = Some(self.it.nanos() / self.it.runs.max(1)).filter(|&it| it > 0)?;
        let stretch = self.predict(&[]).map(|it| it.recorded_nanos as f64 / it.host_nanos as f64);
        Some(((host as f64 * stretch.unwrap_or(1.0)) as u64, stretch.is_some()))
    }

    /// The host's time in an action, at one call site or at all.
    pub fn host_nanos(&self, action: Action, site: Option<u64>) -> u64 {
        let at = |site| Some(self.it.tracks_by_site(action).find(|it| it.0 == site)?.1);
        site.map_or(self.it.track(action), at).map_or(0, |it| it.wait_nanos)
    }

    pub fn waiting_nanos(&self) -> u64 {
        self.host_nanos(Action::AwaitedReadback, None).saturating_add(self.host_nanos(Action::Sync, None))
    }

    /// A fix saves no more than the host's time in its calls. Nor does it save more than the device's idle time, unless
    /// it takes work from the device, and the device is busy while the host waits for it.
    fn bound<'a>(&self, remedies: impl Iterator<Item = &'a Remedy> + Clone) -> Option<f64> {
        let nanos = Some(self.it.nanos()).filter(|&it| it > 0)?;
        let stalls = self.it.track(Action::Stall).map_or(0, |it| it.count.total);
        let busy = self.waiting_nanos().saturating_sub(stalls.saturating_mul(WAIT_LATENCY_NANOS));
        let takes_work = remedies.clone().any(|it| matches!(it.fix, Fix::Uploads(_)));
        let removed = remedies.map(|it| it.host_nanos).fold(0, u64::saturating_add);
        Some(removed.min(nanos.saturating_sub(if takes_work { 0 } else { busy })) as f64 / nanos as f64)
    }
}

/// Takes the remedies of the loop that has just been judged. A finding of several loops keeps the first one's figures.
pub fn add(subject: &Subject, findings: &mut Findings) {
    let remedies = std::mem::take(&mut findings.remedies);
    let fixes = Vec::from_iter(remedies.iter().map(|it| it.fix));
    let Some((first, site)) = fixes.first().zip(subject.it.body.sites.first()) else { return };
    let predicted = |fixes: &[Fix]| subject.predict(fixes).filter(|it| it.fixed_calls > 0);
    let of_all = predicted(&fixes).map(|it| (it.gain_share(), false));
    let of_all = of_all.or_else(|| Some((subject.bound(remedies.iter())?, true)));
    for (index, remedy) in remedies.iter().enumerate() {
        if findings.gain_mut(remedy.finding, site).is_some() {
            continue;
        }
        let prediction = predicted(&[remedy.fix]);
        let share = prediction.map(|it| it.gain_share()).or_else(|| subject.bound([remedy].into_iter()));
        let mut notes = Vec::from_iter(share.map(|share| match prediction {
            Some(prediction) => prediction_note(subject, &prediction),
            None => bound_note(subject, share),
        }));
        let mut after = Value::Null;
        if let Some((other, gain)) = prediction.and_then(|it| dependence(subject, &fixes, index, it.gain_share())) {
            let other = other.map(|index| &*findings.get_mut(remedies[index].finding));
            let location = other.and_then(|it| it.location.as_ref());
            let place = location.map(|it| format!(" at {}", words::file_and_line(it))).unwrap_or_default();
            let whose =
                other.map_or("the loop's other findings are".into(), |it| format!("the `{}`{place} is", it.rule));
            notes.push(format!("once {whose} fixed, it would save {}, {}", words::percent(gain), a_run(subject, gain)));
            after = json!({"rule": other.map(|it| it.rule), "location": location, "gain_share": gain});
        }
        if let Some((share, is_bound)) = of_all.filter(|_| fixes.iter().any(|it| it != first)) {
            let share = if is_bound { at_most(share) } else { words::percent(share) };
            let all = if fixes.len() == 2 { "both".to_owned() } else { format!("all {}", fixes.len()) };
            notes.push(format!("fixing {all} findings of this loop would save {share}"));
        }
        let (process, loop_nanos) = ((site.origin.pid, subject.process.rank), subject.it.nanos());
        let (is_bound, of_all) = (prediction.is_none(), of_all.map(|it| it.0));
        *findings.gain_mut(remedy.finding, site) =
            Some(Gain { process, share, is_bound, of_all, after, loop_nanos, notes });
    }
}

/// Gives a finding the gain of the whole job, which goes no faster than its slowest rank.
pub fn conclude(finding: &mut Finding, gains: &[&Gain], slacks: &[Slack]) {
    let share = |it: &Gain| it.share.unwrap_or(0.0);
    let Some(largest) = gains.iter().rev().max_by(|a, b| share(a).total_cmp(&share(b))) else { return };
    let own = |rank: &Slack| gains.iter().find(|it| it.process == rank.process);
    let reach = |rank: &Slack| rank.share + own(rank).map_or(0.0, |it| share(it));
    let is_coupled = !largest.is_bound && slacks.iter().any(|it| own(it).is_some());
    let slowest = slacks.iter().filter(|_| is_coupled).min_by(|a, b| reach(a).total_cmp(&reach(b)));
    let held_up;
    let gain = match slowest.map(|rank| (rank, own(rank))) {
        None => largest,
        Some((rank, Some(own))) if rank.share < NEGLIGIBLE => own,
        Some((rank, _)) => {
            let who = rank.process.1.map_or(format!("process {}", rank.process.0), |it| format!("rank {it}"));
            let saved = words::percent(reach(rank));
            let notes = vec![format!("a fix would save {saved} of the loop's time, as {who} holds the others up")];
            held_up = Gain { share: Some(reach(rank)), of_all: None, after: Value::Null, notes, ..**largest };
            &held_up
        }
    };
    finding.notes.extend_from_slice(&gain.notes);
    let details = &mut finding.details;
    (details["gain_share"], details["gain_is_bound"]) = (gain.share.into(), gain.is_bound.into());
    details["gain_ns"] = gain.share.map(|it| (it * gain.loop_nanos as f64) as u64).into();
    (details["gain_after"], details["gain_share_of_all"]) = (gain.after.clone(), gain.of_all.into());
}

/// If a fix gains far more after others: the one that it mostly waits for, if there is one, and its gain then.
fn dependence(subject: &Subject, fixes: &[Fix], index: usize, alone: f64) -> Option<(Option<usize>, f64)> {
    let others = [&fixes[..index], &fixes[index + 1..]].concat();
    let last = subject.gain_after(fixes[index], &others);
    (last >= 2.0 * (alone + NEGLIGIBLE)).then_some(())?;
    let pairs = (0..fixes.len()).filter(|&other| other != index && fixes.len() <= PAIRED_LIMIT);
    let pairs = pairs.map(|other| (Some(other), subject.gain_after(fixes[index], &[fixes[other]])));
    pairs.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|it| it.1 >= 0.75 * last).or(Some((None, last)))
}

fn prediction_note(subject: &Subject, prediction: &Prediction) -> String {
    let (share, busy) = (prediction.gain_share(), prediction.busy_nanos as f64 / prediction.recorded_nanos as f64);
    let saved = format!("a fix would save {} of the loop's time", words::percent(share));
    if share >= NEGLIGIBLE {
        format!("{saved}, {}", a_run(subject, share))
    } else if busy >= 0.9 {
        format!("{saved}: the GPU is busy for {} of it", words::percent(busy.min(1.0)))
    } else {
        saved
    }
}

fn a_run(subject: &Subject, share: f64) -> String {
    let nanos = share * subject.it.nanos() as f64 / subject.it.runs as f64;
    format!("{} a {}", words::time(nanos as u64), subject.nouns().1)
}

fn bound_note(subject: &Subject, share: f64) -> String {
    let is_untimed = !subject.process.lacks_arguments && !subject.process.timeline.expects_times();
    let hint = if is_untimed { "; record with `--gpu-times` for a prediction" } else { "" };
    format!("a fix would save {} of the loop's time, as an upper bound{hint}", at_most(share))
}

fn at_most(share: f64) -> String {
    format!("at most {:.0}%", (100.0 * share).ceil().max(1.0))
}
