//! Replays calls that fail, and follows the errors that stick to a context.

mod permissions;
mod unreturned;

pub use permissions::*;
pub use unreturned::*;

use crate::graphs::Work;
use crate::objects::{ContextId, LaunchableId};
use crate::process::{Moment, Process, Step, Via};
use crate::stacks::Site;
use crate::streams::{Assumption, Record, StreamPosition};
use crate::usage::Watch;
use cuvet_traces::{Call, CudaErrorKind, Op};
use rustc_hash::FxHashMap;

/// Whether every later call in the context fails, as cuda.h documents for these errors.
fn kills_context(error: CudaErrorKind) -> bool {
    use CudaErrorKind::*;
    matches!(
        error,
        IllegalAddress
            | LaunchTimeout
            | AssertError
            | HardwareStackError
            | IllegalInstruction
            | MisalignedAddress
            | InvalidAddressSpace
            | InvalidProgramCounter
            | LaunchFailed
            | TensorMemoryLeak
            | EccUncorrectable
            | NvlinkUncorrectable
            | Contained
            | MpsClientTerminated
            | ExternalDevice
    )
}

pub enum Failure {
    /// The call alone failed.
    Refusal,
    /// The first report of an error that kills the context. `fault` numbers those of the process.
    Fault { fault: u64, suspects: Vec<Suspect> },
    /// A call that fails because of that fault.
    Aftermath { fault: u64 },
}

/// The launches of one kernel or graph that no successful wait had covered.
pub struct Suspect {
    pub launchable: LaunchableId,
    pub launches: u64,
    /// The latest one.
    pub site: Site,
    /// Whether it was a wait for this very launch, the shim's or the driver's, that found the fault.
    pub caught: bool,
}

/// What the driver allows one kernel.
#[derive(Clone, Copy)]
pub struct KernelLimits {
    pub handle: u64,
    pub threads_per_block: u32,
    pub dynamic_shared_bytes: u32,
}

/// What the shim has said about a thread's next call.
#[derive(Default)]
pub(crate) struct Prelude {
    pub waited: Option<u32>,
    pub limits: Option<KernelLimits>,
    pub log: Vec<String>,
}

impl Prelude {
    pub fn add_to_log(&mut self, message: &str) {
        const LIMIT: usize = 16;
        self.log.extend((self.log.len() < LIMIT).then(|| message.to_owned()));
    }
}

#[derive(Default)]
pub struct Faults {
    /// Of the kernel that the current call failed to launch.
    pub kernel_limits: Option<KernelLimits>,
    /// What the driver logged during the current call, if that failed.
    pub driver_log: Vec<String>,
    /// As [`Fact::LaunchesBlock`](cuvet_traces::Fact::LaunchesBlock).
    pub launches_block: bool,
    pub(crate) dead: FxHashMap<ContextId, u64>,
    count: u64,
    /// The latest fault's error, and the process's count of submissions at that time.
    latest: Option<(CudaErrorKind, u64)>,
    pub(crate) latest_device: i32,
    /// What was launched last, its end, and the number of the call.
    pub(crate) latest_launch: Option<(LaunchableId, StreamPosition, u64)>,
    pub(crate) preludes: FxHashMap<u32, Prelude>,
}

impl Process {
    #[inline(never)]
    pub(crate) fn replay_failure(&mut self, step: &mut Step, watches: &[Watch]) {
        let prelude = self.faults.preludes.remove(&step.site.origin.thread).unwrap_or_default();
        (self.faults.driver_log, self.faults.kernel_limits) = (prelude.log, prelude.limits);
        self.note_refused_in_capture(step);
        self.follow_devices(step);
        let failure = self.fail(step);
        self.probes.has_faulted |= matches!(failure, Failure::Fault { .. });
        self.usage.drop_hashes(&step.site);
        self.ranges.leave_call((&step.site, step.call), &self.usage.counts, watches);
        let at = Moment { process: self, site: &step.site, call: step.call };
        step.observer.returned(&at, Some(&failure), step.ledger);
        (self.faults.driver_log, self.faults.kernel_limits) = Default::default();
        self.clean_up_after_failure(step);
    }

    fn fail(&mut self, step: &mut Step) -> Failure {
        let error = step.call.result();
        let context = self.context_of_call(step);
        if let Some(&fault) = self.faults.dead.get(&context) {
            return Failure::Aftermath { fault };
        }
        if kills_context(error) {
            // One fault can take the process's other contexts with it, and outlive a reset.
            let device = self.contexts.device(context);
            let is_new = self.faults.latest != Some((error, self.submissions))
                || device != self.faults.latest_device && self.is_busy(device);
            self.faults.latest_device = device;
            self.faults.count += u64::from(is_new);
            self.faults.latest = Some((error, self.submissions));
            let fault = self.faults.count;
            self.faults.dead.insert(context, fault);
            if !is_new {
                return Failure::Aftermath { fault };
            }
            self.refuse(step);
            let suspects = match &step.call.op {
                Op::Launch(launch) if self.faults.launches_block => {
                    let launchable = self.launchables.kernel(launch.function);
                    launch.parameters.clone_into(&mut self.launchables[launchable].latest_parameters);
                    vec![Suspect { launchable, launches: 1, site: step.site.clone(), caught: true }]
                }
                _ => self.suspects(device),
            };
            return Failure::Fault { fault, suspects };
        }
        if error == CudaErrorKind::NotReady
            && let Op::StreamQuery { stream: handle } | Op::EventQuery { event: handle } = step.call.op
        {
            self.streams.backlog.see(self.streams.queued_since(handle), step.site.number);
            self.memory.recycling.queried(step.site.origin.thread, false, self.submissions);
            self.waits.not_ready(&step.site, step.call, handle);
        }
        self.refuse(step);
        Failure::Refusal
    }

    /// Takes the result of the shim's own wait for the launch that has just been replayed.
    pub(crate) fn launch_waited(&mut self, step: &mut Step, code: u32) {
        let latest = self.faults.latest_launch.filter(|&(_, _, call)| call == step.site.number);
        let Some((launchable, position, _)) = latest else { return };
        let (error, context) = (CudaErrorKind::from_code(code), self.streams.context_of(position.stream()));
        if code == 0 {
            self.streams.assume(position, Assumption::Harmless);
        } else if kills_context(error) && !self.faults.dead.contains_key(&context) {
            self.probes.has_faulted = true;
            let faults = &mut self.faults;
            faults.count += 1;
            (faults.latest, faults.latest_device) = (Some((error, self.submissions)), self.contexts.device(context));
            faults.dead.insert(context, faults.count);
            let suspects = vec![Suspect { launchable, launches: 1, site: step.site.clone(), caught: true }];
            let failure = Failure::Fault { fault: faults.count, suspects };
            let call = &Call { code, ..step.call.clone() };
            step.observer.returned(&Moment { process: self, site: &step.site, call }, Some(&failure), step.ledger);
        }
    }

    fn refuse(&mut self, step: &mut Step) {
        match step.call.op {
            Op::Copy(ref transfer) => drop(self.run_copy(step, transfer, Via::Refused)),
            Op::CopyBatch { ref copies } => {
                for transfer in copies {
                    self.run_copy(step, transfer, Via::Refused);
                }
            }
            Op::Fill(ref memset) => self.run_memset(step, memset, Via::Refused),
            // What it would have written is missing for that reason.
            Op::Launch(_) | Op::LaunchBatch { .. } | Op::GraphLaunch { .. } => self.unwritten.forget_all(),
            Op::Alloc(_) => (self.memory.any_refused, self.memory.latest_refused) = (true, true),
            _ => {}
        }
    }

    /// Some calls do their job although they return an error.
    fn clean_up_after_failure(&mut self, step: &mut Step) {
        use CudaErrorKind::{StreamCaptureUnmatched, StreamCaptureWrongThread};
        let error = step.call.result();
        match step.call.op {
            Op::CaptureEnd { stream, .. } if !matches!(error, StreamCaptureUnmatched | StreamCaptureWrongThread) => {
                self.end_capture(step, stream, 0);
            }
            _ if kills_context(error) => self.end_context(step),
            _ => {}
        }
    }

    fn context_of_call(&mut self, step: &Step) -> ContextId {
        let thread = step.site.origin.thread;
        let stream = match step.call.op {
            Op::ContextSynchronize { context } if context != 0 && kills_context(step.call.result()) => {
                return self.contexts.named(thread, context);
            }
            Op::StreamSynchronize { stream } | Op::StreamQuery { stream } => self.streams.known(stream),
            Op::EventSynchronize { event } | Op::EventQuery { event } => match self.streams.events.get(&event) {
                Some(&Record::At(position)) if !self.streams.is_finished(position) => Some(position.stream()),
                _ => None,
            },
            _ => None,
        };
        stream.map_or_else(|| self.contexts.current(thread), |stream| self.streams.context_of(stream))
    }

    /// Whether a launch that no wait has covered could be the cause of a fault.
    pub fn has_suspects(&self) -> bool {
        self.streams.unfinished_launches(|_| true).next().is_some()
    }

    fn is_busy(&self, device: i32) -> bool {
        self.streams.unfinished_launches(|context| self.contexts.device(context) == device).next().is_some()
    }

    /// Latest first. If the device has no unfinished launch, another device's may have caused the fault.
    fn suspects(&self, device: i32) -> Vec<Suspect> {
        let anywhere = !self.is_busy(device);
        let mut suspects = FxHashMap::default();
        for queued in self.streams.unfinished_launches(|context| anywhere || self.contexts.device(context) == device) {
            let launchable = queued.launchable;
            let first = || Suspect { launchable, launches: 0, site: queued.site.clone(), caught: false };
            let suspect = suspects.entry(launchable).or_insert_with(first);
            suspect.launches += queued.count;
            if suspect.site.number < queued.site.number {
                suspect.site = queued.site.clone();
            }
        }
        let mut suspects: Vec<_> = suspects.into_values().collect();
        suspects.sort_by_key(|suspect| (u64::MAX - suspect.site.number, suspect.launchable));
        suspects
    }

    /// The kernels of a suspect, each with the parameter bytes that it last ran with.
    pub fn parameters_of(&self, suspect: &Suspect) -> Vec<(LaunchableId, &[u8])> {
        let launchable = &self.launchables[suspect.launchable];
        if launchable.graph_kernels.is_none() {
            return vec![(suspect.launchable, &launchable.latest_parameters)];
        }
        let work = self.graphs.execs.get(&launchable.handle).into_iter().flat_map(|exec| exec.work());
        work.filter_map(|(work, in_doubt)| match work {
            Work::Launch { kernel, parameters, .. } if !in_doubt => Some((*kernel, &**parameters)),
            _ => None,
        })
        .collect()
    }

    /// The number of the fault that has killed the thread's context, if one has.
    pub fn fault_of_thread(&self, thread: u32) -> Option<u64> {
        self.faults.dead.get(&self.contexts.current(thread)).copied()
    }
}
