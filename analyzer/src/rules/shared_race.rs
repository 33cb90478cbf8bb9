use crate::judging::in_kernel::{self, Repeats, access_words};
use crate::judging::prelude::*;
use crate::report::Related;
use cuvet_replay::{Conflict, Launched, Process};
use cuvet_traces::{Fault, FaultKind};

rule! {
    /// Two threads of a block use the same shared memory, one of them writing, with no barrier between.
    ///
    /// ## What it finds
    ///
    /// With `--instrument racecheck`, a missing `__syncthreads()` or `__syncwarp()`, whichever thread happened to come
    /// first. The finding names both lines.
    ///
    /// These are no race: atomics among themselves, threads that store the same value, and memory that is handed over
    /// by a fence, a lock or a barrier of part of the block.
    ///
    /// ## Why it matters
    ///
    /// The result depends on how the GPU schedules warps. So it can be right in every test, and wrong with another
    /// block size, compiler or GPU.
    ///
    /// ## Example
    ///
    /// ```c
    /// tile[threadIdx.x] = in[i];
    /// out[i] = tile[blockDim.x - 1 - threadIdx.x];
    /// ```
    ///
    /// ## Fix
    ///
    /// Put a barrier between the two. A loop that fills the memory again needs a second one after the reads.
    ///
    /// ```c
    /// tile[threadIdx.x] = in[i];
    /// __syncthreads();
    /// out[i] = tile[blockDim.x - 1 - threadIdx.x];
    /// ```
    "shared-race", Deny, needs [SharedAccesses]
}

const BLOCK_HELP: &str = "put `__syncthreads()` between the two accesses";
const WARP_HELP: &str =
    "put `__syncthreads()` between the two accesses, or `__syncwarp()` if only threads of one warp share this memory";
const OWN_LINE_HELP: &str =
    "give each thread its own element, use an atomic, or put `__syncthreads()` between the threads' turns";

#[derive(Default)]
pub struct State {
    repeats: Repeats,
}

impl Judge for State {
    fn bad_access(&mut self, process: &Process, launched: Option<&Launched>, fault: &Fault, findings: &mut Findings) {
        let Some(launched) = launched.filter(|_| fault.kind == FaultKind::Race) else { return };
        let Some(other) = process.probes.conflict_of(fault) else { return };
        // Either of the two may come first, and may be the one that finds the other.
        let mut places =
            [(fault.function, fault.file, fault.line), (&other.function, other.file.as_deref(), other.line)];
        places.sort_unstable();
        let cause = (RULE.name, &process.launchables[launched.kernel].name);
        let id = findings.record(&launched.site, 1, (cause, places), || describe(process, launched, fault, other));
        self.repeats.note(process, launched, fault, id);
    }

    fn more_bad_accesses(&mut self, process: &Process, like: FaultKey, count: u64, findings: &mut Findings) {
        self.repeats.count(process, like, count, findings);
    }

    fn process_ended(&mut self, process: &Process, _: &Options, _: &mut Findings) {
        self.repeats.forget(process);
    }
}

fn describe(process: &Process, launched: &Launched, fault: &Fault, other: &Conflict) -> Finding {
    let ((_, verb), (access, other_verb)) =
        (access_words(fault.reads, fault.writes), access_words(other.reads, other.writes));
    let kernel = words::kernel_or_graph(&process.launchables[launched.kernel]);
    let message = format!("{kernel} {verb} shared memory that another thread {other_verb}, with no barrier between");
    let ([x, y, z], warp) = (other.thread, if other.in_same_warp { "the same" } else { "another" });
    let notes = vec![
        in_kernel::first_thread(fault),
        format!("thread ({x}, {y}, {z}), of {warp} warp, made the other {access}"),
    ];
    let own = json!({"other": {"thread": other.thread, "access": access, "in_same_warp": other.in_same_warp}});
    let help = match other.in_same_warp {
        _ if fault.line.is_some() && (fault.file, fault.line) == (other.file.as_deref(), other.line) => OWN_LINE_HELP,
        true => WARP_HELP,
        false => BLOCK_HELP,
    };
    let details = in_kernel::details(process, launched, fault, own);
    let mut found = finding(&RULE, &launched.site, message, notes, help, details);
    let role = if other.writes { "written" } else { "read" };
    let place = in_kernel::source_line(process, &other.function, other.file.as_deref(), other.line);
    found.related.extend(place.map(|location| Related { role, stack: vec![location.clone()], location }));
    in_kernel::at_access(found, process, launched, fault)
}
