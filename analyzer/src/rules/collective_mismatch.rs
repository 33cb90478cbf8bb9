//! `collective-mismatch`, in more detail than its manual.
//!
//! The ranks of a job that was stopped may have got unequally far, which is no fault. A collective in a graph counts at
//! each launch of the graph. One of 0 elements does not count, since NCCL drops it. Where nothing is reduced, one rank
//! may pass as `ncclInt8` or `ncclUint8` the bytes that another passes by type.
//!
//! Ranks belong together if they gave NCCL the same unique id, or were split from one communicator with the same color.
//! A finding calls a rank by its launcher's number, or else by its number in its largest communicator.

use crate::judging::job::{
    Call, Communicator, Communicators, Difference, Entry, Job, LONG_NANOS, Lag, Operation, Respect, Side,
};
use crate::judging::prelude::*;
use crate::report::NotChecked;
use cuvet_traces::Ending;

rule! {
    /// The ranks of an NCCL communicator differ in a collective, or one of them never calls it.
    ///
    /// ## What it finds
    ///
    /// The first collective, or send and receive, in which [the ranks](ranks.md) differ: in order, kind, count, type,
    /// root or reduction. It also finds a rank that exits, or destroys the communicator, without a collective that the
    /// others called.
    ///
    /// ## Why it matters
    ///
    /// NCCL pairs collectives by their order alone, and does not compare them. The job hangs, or it goes on with wrong data.
    ///
    /// ## Example
    ///
    /// ```python
    /// if rank == 0:
    ///     dist.all_reduce(loss)
    /// dist.all_reduce(gradients)
    /// ```
    ///
    /// ## Fix
    ///
    /// Have every rank call the same collectives in the same order, with tensors of the same size and type.
    "collective-mismatch", Deny, needs [Arguments, LibraryCalls]
}

/// How many different calls the notes name, and how many ranks the details do.
const NOTED: usize = 6;
const LISTED: usize = 256;

/// The ranks are compared once all traces are read, by [`judge`].
#[derive(Default)]
pub struct State;

impl Judge for State {}

pub fn judge(job: &Job, communicators: &Communicators, findings: &mut Findings) -> Vec<NotChecked> {
    for communicator in &communicators.all {
        for conversation in &communicator.conversations {
            match (&conversation.difference, &conversation.lag) {
                (Some(difference), _) => report_difference(communicator, difference, findings),
                (None, Some(lag)) => report_absence(communicator, lag, findings),
                (None, None) => {}
            }
        }
    }
    let used = || communicators.all.iter().filter(|it| it.is_used());
    let partial = used().filter(|it| !it.is_whole()).count() as u64;
    let doubts = [
        (
            partial > 0,
            &*format!(
                "the other ranks of {}, and sends to them: give every rank's trace to one `cuvet analyze`",
                words::count(partial, "communicator")
            ),
        ),
        (communicators.has_doubles, "communicators that have one unique id, so that their ranks cannot be told apart"),
        (job.has_strays, "collectives on a communicator whose unique id or parent is not in the trace"),
        (job.has_forgotten, "the later collectives of a trace that has more than 32 MiB of them, compressed"),
        (
            !job.has_forgotten && communicators.all.iter().flat_map(|it| &it.sides).any(|it| it.member.is_lost),
            "a rank's collectives after a call of NCCL that failed, or whose arguments are not in the trace",
        ),
    ];
    let doubts = doubts.into_iter().filter(|(holds, _)| *holds);
    doubts.map(|(_, why)| NotChecked { rule: RULE.name, why: why.to_owned() }).collect()
}

/// The ranks that made the same call from the same line.
struct Party {
    sides: Vec<usize>,
    calls: Vec<Call>,
    operation: Operation,
}

/// The largest first.
fn parties(communicator: &Communicator, entries: impl Iterator<Item = (usize, Entry)>) -> Vec<Party> {
    let mut parties = Vec::<Party>::new();
    for (side, entry) in entries {
        let call = communicator.sides[side].process.call(&entry);
        let is_alike = |it: &Party| it.operation == entry.operation && it.calls[0].place.key == call.place.key;
        let place = parties.iter().position(is_alike).unwrap_or_else(|| {
            parties.push(Party { sides: Vec::new(), calls: Vec::new(), operation: entry.operation });
            parties.len() - 1
        });
        parties[place].sides.push(side);
        parties[place].calls.push(call);
    }
    parties.sort_by_key(|it| std::cmp::Reverse(it.sides.len()));
    parties
}

impl Party {
    fn name(&self, communicator: &Communicator) -> String {
        communicator.name(self.sides.iter().copied())
    }

    fn note(&self, communicator: &Communicator) -> String {
        format!("{}: {}{}", self.name(communicator), self.operation, self.calls[0].place.at())
    }
}

/// Such as "collective 7".
pub(super) fn position(operation: Operation, index: u64) -> String {
    let noun = match operation.function() {
        "ncclSend" | "ncclRecv" => "message",
        "ncclCommSplit" => "split",
        _ => "collective",
    };
    format!("{noun} {}", index + 1)
}

fn details(kind: &str, index: u64, communicator: &Communicator, parties: &[Party]) -> Value {
    let each = parties.iter().flat_map(|party| party.sides.iter().zip(&party.calls).map(|it| (party.operation, it)));
    let calls = each.take(LISTED).map(|(operation, (&side, call))| {
        let Side { label, rank, .. } = communicator.sides[side];
        json!({
            "rank": label, "communicator_rank": rank, "call": call.site(), "location": call.place.location,
            "count": operation.count, "type": operation.datatype(), "root": operation.root(),
            "operator": operation.operator(),
        })
    });
    json!({"kind": kind, "position": index + 1, "communicator_ranks": communicator.ranks, "calls": Vec::from_iter(calls)})
}

fn report_difference(communicator: &Communicator, difference: &Difference, findings: &mut Findings) {
    let parties = parties(communicator, difference.entries.iter().map(|&(side, entry, _)| (side, entry)));
    let usual = &parties[0];
    let odd = parties.iter().rev().find_map(|it| Some((it, it.operation.difference(usual.operation)?)));
    // Plain bytes agree with two types that differ from each other.
    let (odd, respect) = odd.unwrap_or((&parties[parties.len() - 1], Respect::Type));
    let next = |party: &Party| difference.entries.iter().find(|it| it.0 == party.sides[0]).and_then(|it| it.2);
    let is_next = |party, of: &Party| next(party).is_some_and(|it| it.operation.difference(of.operation).is_none());
    let is_swapped = is_next(odd, usual) && is_next(usual, odd);
    let (kind, help) = match respect {
        _ if is_swapped => (
            "order",
            "call the collectives in the same order on every rank; look for a set, a dictionary or threads that decide it",
        ),
        Respect::Kind => {
            ("kind", "have every rank call the same collectives; look for a branch on the rank or on its data")
        }
        Respect::Count => (
            "count",
            "pass the same number of elements on every rank: pad the tensors to one size, or exchange the sizes first",
        ),
        Respect::Type => ("type", "convert the tensors to one type on every rank"),
        Respect::Root => ("root", "name the same root on every rank, and not each rank's own number"),
        Respect::Operator => ("operator", "name the same reduction on every rank"),
    };
    let describe = || {
        let message = format!(
            "the ranks differ in the {kind} of {}: {} on {}, but {} on {}",
            position(odd.operation, difference.index),
            odd.operation,
            odd.name(communicator),
            usual.operation,
            usual.name(communicator)
        );
        let mut notes = Vec::from_iter(parties.iter().take(NOTED).map(|it| it.note(communicator)));
        let is_elsewhere = odd.calls[0].place.key != usual.calls[0].place.key;
        let ahead = [(odd, usual), (usual, odd)].into_iter().find(|(extra, other)| is_next(extra, other));
        let ahead = ahead.filter(|_| is_elsewhere && !is_swapped);
        notes.extend(ahead.map(|(extra, other)| {
            let (extra, other) = (extra.name(communicator), other.name(communicator));
            format!("the next call on {extra} agrees with this one on {other}, which may have skipped one")
        }));
        notes.push(communicator.note());
        let help = if ahead.is_some() { SKIPPED_HELP } else { help };
        let details = details(kind, difference.index, communicator, &parties);
        let mut finding = odd.calls[0].finding(&RULE, message, notes, help, details);
        let others = parties.iter().take(NOTED).filter(|it| !it.calls[0].place.is_like(&odd.calls[0].place));
        finding.related.extend(others.filter_map(|it| it.calls[0].place.related("another rank is")));
        finding
    };
    findings.record_calls(&odd.calls, (RULE.name, kind, odd.calls[0].place.key, usual.calls[0].place.key), describe);
}

const SKIPPED_HELP: &str = "have every rank call the same collectives; look for a branch on the rank or on its data";
const ABSENCE_HELP: &str = "have every rank call the same collectives before it ends; look for a branch on the rank, and \
                            for ranks with unequal numbers of batches (`DistributedSampler`, or DDP's `join()`)";

/// When the rank gave up the communicator of its own accord, with nothing missing from its trace until then.
pub(super) fn departure(side: &Side) -> Option<u64> {
    let has_exited = matches!(side.process.ending, Some(Ending::Exit(_))) && side.process.is_whole;
    let left_at = match &side.member.left {
        Some(call) if !side.member.has_aborted() => call.start,
        _ => has_exited.then_some(side.process.end)?,
    };
    // One that is stopped may clean up first.
    (!side.process.was_stopped() || side.process.end.saturating_sub(left_at) >= LONG_NANOS).then_some(left_at)
}

/// Whether the absent rank is at fault, and was not merely behind when the job was stopped or broke down.
fn has_deserted(communicator: &Communicator, lag: &Lag, absent: &Side) -> bool {
    let Some(left_at) = departure(absent) else { return false };
    let mut waiting = lag.arrived.iter().map(|it| &communicator.sides[it.side]);
    let ended_well = |side: &Side| side.process.ending == Some(Ending::Exit(0));
    let is_stuck = |side: &Side| side.process.is_stalled() && side.process.end.saturating_sub(left_at) >= LONG_NANOS;
    let was_cut_short = |side: &Side| {
        let process = side.process;
        process.was_interrupted || process.was_stopped() || matches!(process.ending, None | Some(Ending::Unseen))
    };
    // A rank that aborts the communicator and exits well has been written to outlive its peers.
    let has_coped = |side: &Side| side.member.has_aborted() && ended_well(side);
    waiting.clone().any(is_stuck)
        || !communicator.sides.iter().any(was_cut_short)
            && waiting.any(|side| !has_coped(side) && (ended_well(absent) || ended_well(side)))
}

fn report_absence(communicator: &Communicator, lag: &Lag, findings: &mut Findings) {
    let absent =
        Vec::from_iter(lag.absent.iter().filter(|it| has_deserted(communicator, lag, &communicator.sides[it.0])));
    let Some(&&(first, latest)) = absent.first() else { return };
    let parties = parties(communicator, lag.arrived.iter().map(|it| (it.side, it.entry)));
    let (usual, side) = (&parties[0], &communicator.sides[first]);
    let describe = || {
        let (missing, first) = (communicator.name(absent.iter().map(|it| it.0)), communicator.name([first]));
        let message = format!(
            "{missing} never arrived at {}: {} on {}",
            position(usual.operation, lag.index),
            usual.operation,
            usual.name(communicator)
        );
        let mut notes = Vec::from_iter(parties.iter().take(NOTED).map(|it| it.note(communicator)));
        let latest = latest.map(|it| (it.operation, side.process.call(&it)));
        notes.extend(latest.iter().map(|(it, call)| format!("the last on {first} was {it}{}", call.place.at())));
        notes.push(format!("{first} {}", how_it_left(side)));
        notes.push(communicator.note());
        let mut details = details("never-arrived", lag.index, communicator, &parties);
        details["missing_ranks"] = absent.iter().map(|it| communicator.sides[it.0].label).collect();
        let mut finding = usual.calls[0].finding(&RULE, message, notes, ABSENCE_HELP, details);
        finding.related.extend(side.member.left.as_ref().and_then(|it| it.place.related("the missing rank left")));
        finding
    };
    findings.record_calls(&usual.calls, (RULE.name, "never-arrived", usual.calls[0].place.key), describe);
}

/// What follows "rank 1".
pub(super) fn how_it_left(side: &Side) -> String {
    let ending = side.process.ending;
    let end = match ending {
        Some(Ending::Exit(0)) => Some("exited with code 0".to_owned()),
        _ => ending.and_then(words::failure),
    };
    let call = side.member.left.as_ref().map(|it| format!("called `{}`{}", it.place.function, it.place.at()));
    let both = Vec::from_iter(call.into_iter().chain(end));
    if both.is_empty() { "had ended".to_owned() } else { both.join(", and ") }
}
