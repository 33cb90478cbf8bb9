//! Sends each fact to the state that it describes.

use super::{KernelLimits, Observer, Prelude, Process, Replay};
use crate::accounts::{Pool, pool_at};
use crate::instrumentation::{Launched, Line};
use crate::stacks::Site;
use crate::stacks::range_names::is_numbered;
use crate::totals::{Exit, Unseen};
use cuvet_traces::library::Library;
use cuvet_traces::{Aspect, Ending, Fact, Fault, Origin, PoolChange, Probe, SourceLine};
use serde::Deserialize;

impl Replay {
    #[inline(never)]
    pub(crate) fn fact(&mut self, origin: Origin, fact: &Fact, observer: &mut dyn Observer) {
        let totals = &mut self.totals;
        // These can come with every call, and change no caller.
        if !matches!(
            fact,
            Fact::Asleep { .. }
                | Fact::Execution { .. }
                | Fact::HostWork { .. }
                | Fact::Probe(_)
                | Fact::HostCheck(_)
                | Fact::Uploaded { .. }
                | Fact::LaunchWaited { .. }
                | Fact::DriverLog { .. }
                | Fact::Pool { .. }
                | Fact::Request(_)
                | Fact::SourceChecksum { .. }
                | Fact::InsideLibrary { .. }
        ) {
            self.callers.outdate();
        }
        match fact {
            Fact::Process { host, command, forked, .. } => {
                let process = self.processes.of(origin);
                process.is_forked = *forked;
                process.command = command.iter().take(2).map(|&word| word.to_owned()).collect();
                (process.host, process.lacks_arguments) = ((*host).into(), self.lacks_arguments);
            }
            Fact::ProcessEnd { ending, time } => {
                if let Some(process) = self.processes.all.get_mut(origin.process) {
                    (process.ending, process.stalls.end) = (Some(*ending), *time);
                    let exit =
                        Exit { pid: origin.pid, rank: process.rank, command: process.command.clone(), ending: *ending };
                    // `torch.compile` may kill its workers at exit. A failure of theirs shows in the program.
                    let is_compiler = process.submissions == 0
                        && process
                            .command
                            .last()
                            .is_some_and(|it| it.ends_with("_inductor/compile_worker/__main__.py"));
                    totals.exits.extend((process.calls > 0 && !is_compiler).then_some(exit));
                }
                self.end_process(origin.process, observer);
            }
            Fact::Gap { reason } => {
                totals.gaps.insert((*reason).to_owned());
                let affected = self.processes.all.values_mut().filter(|it| [0, it.number].contains(&origin.process));
                affected.for_each(|process| process.lose_calls(None));
            }
            Fact::Driver { simulated: true, .. } => totals.simulated = true,
            Fact::Driver { .. } => drop(totals.unseen.insert(Unseen::DriversMemory)),
            Fact::Device { ordinal, uuid } => {
                let process = self.processes.of(origin);
                let pool = Pool::Device(*ordinal);
                let own = process.memory.accounts.get(&pool).copied();
                let shared = self.ledger.shared(&process.host, Some(*uuid), pool, own);
                // Two ordinals of one process are two devices, whatever their UUIDs.
                if !process.memory.accounts.values().any(|&account| account == shared) {
                    process.memory.accounts.insert(pool, shared);
                }
            }
            Fact::Kernel { handle, name, parameters } => {
                self.processes.of(origin).launchables.describe(*handle, *name, parameters.as_deref());
            }
            Fact::KernelCode { handle, code } => self.processes.of(origin).launchables.describe_code(*handle, code),
            Fact::ImagePart { .. } | Fact::InImage { .. } => {}
            Fact::Unrecorded { function } => {
                totals.unrecorded.insert((*function).to_owned());
                self.processes.of(origin).lose_calls(Some(function));
            }
            &Fact::InsideLibrary { library, function } => {
                let process = self.processes.of(origin);
                let is_inside = process.libraries.inside.contains_key(&origin.thread);
                totals.unseen.extend(is_inside.then_some(Unseen::AbandonedLibraryCall));
                process.libraries.enter(origin, library, function, process.calls);
            }
            &Fact::Abandoned { library, function } => {
                totals.abandoned.insert(function.to_owned());
                let process = self.processes.of(origin);
                process.libraries.launches.remove(&origin.thread);
                if library == Some(Library::Nccl) {
                    process.communicators.lose_all();
                    process.show_communication(observer);
                }
                match library {
                    Some(library) => process.libraries.abandon(origin.thread, library, function),
                    None => process.lose_calls(Some(function)),
                }
            }
            &Fact::UnrecordedInLibrary { library, function } => {
                self.processes.of(origin).libraries.note_unrecorded(library, function);
            }
            &Fact::Asleep { tid, stack, was_woken, queued_nanos } => {
                self.processes.of(origin).slept(tid, stack, was_woken, queued_nanos)
            }
            &Fact::DeviceCount { count } => self.processes.of(origin).contexts.device_count = Some(count),
            &Fact::LaunchWaited { code } => self.prelude(origin).waited = Some(code),
            &Fact::DriverLog { message } => self.prelude(origin).add_to_log(message),
            &Fact::KernelLimits { handle, threads_per_block, dynamic_shared_bytes } => {
                self.prelude(origin).limits = Some(KernelLimits { handle, threads_per_block, dynamic_shared_bytes });
            }
            &Fact::Request(request) => {
                _ = self.processes.of(origin).communicators.requests.insert(origin.thread, request)
            }
            &Fact::Pending { stack, subject } => self.processes.of(origin).stalls.pending = (stack, subject),
            &Fact::Unfinished { function, start } => {
                totals.unfinished.push((origin, function.to_owned()));
                self.unreturned(origin, (function, start), observer);
            }
            Fact::LaunchesBlock => self.processes.of(origin).faults.launches_block = true,
            Fact::StillRunning => self.processes.of(origin).stalls.is_running = true,
            Fact::Interrupted { .. } => self.was_interrupted = true,
            &Fact::Command { ending, .. } => {
                self.was_interrupted |= ending.was_asked_to_stop() || ending == Ending::TIMED_OUT
            }
            Fact::Task { .. } | Fact::NvtxAttached | Fact::Migration { .. } => {}
            Fact::Probe(probe) => {
                totals.unknown_records += u64::from(!self.processes.of(origin).probe(origin.thread, probe, observer));
            }
            &Fact::Redzone(fact) => {
                let process = self.processes.of(origin);
                let Process { redzones, memory, streams, .. } = process;
                if let Some((block, damage)) =
                    redzones.record((origin.thread, fact), memory, streams, &mut totals.unknown_records)
                {
                    observer.canary_damaged(process, &process.redzones.breach(&block, damage));
                }
            }
            &Fact::HostCheck(fact) => self.host_check(origin, fact, observer),
            Fact::Untimed { .. } => self.processes.of(origin).timeline.expect_times(),
            &Fact::HostWork { stack, start, duration } => {
                self.processes.of(origin).time_host_work(origin.thread, stack, start..start.saturating_add(duration));
            }
            &Fact::Rank { rank } => self.processes.of(origin).rank = Some(rank),
            &Fact::Options { hash_uploads, .. } => self.processes.of(origin).usage.has_hashes = hash_uploads,
            &Fact::Uploaded { source, hash } => {
                self.processes.of(origin).usage.hashed(origin.thread, source, hash);
            }
            Fact::Imported { profiler } => drop(totals.profilers.insert((*profiler).to_owned())),
            Fact::Lacks { aspect, reason } => {
                self.lacks_arguments |= *aspect == Aspect::Arguments;
                if *aspect == Aspect::AllButAllocator {
                    self.processes.of(origin).lacks_work = true;
                }
                if *aspect == Aspect::DriverCalls {
                    let process = self.processes.of(origin);
                    process.lose_calls(None);
                    process.memory.may_be_reused_unseen = true;
                }
                totals.lacks.insert((*aspect, (*reason).to_owned()));
            }
            Fact::Module { number, path, .. } => {
                let process = self.processes.of(origin);
                process.see_module(path);
                process.stacks.define_module(*number, path);
            }
            &Fact::NativeFrame { number, caller, module, offset, ref lines } => {
                let stacks = &mut self.processes.of(origin).stacks;
                stacks.define_native((number, caller), (module, offset), lines, &self.library_code);
            }
            &Fact::Frame { number, caller, kind, function, file, line } => {
                let frame = SourceLine { function: Some(function), file, line };
                self.processes.of(origin).stacks.define((number, caller), kind, &frame, &self.library_code);
            }
            &Fact::SourceChecksum { file, line, checksum } => {
                self.processes.of(origin).stacks.checksums.of(file, line).set(Some(checksum));
            }
            &Fact::RangeStart { id, name, step, time } => self.begin_range(origin, id, name, (step, time), observer),
            &Fact::RangeEnd { id, time } => {
                let process = self.processes.of(origin);
                process.end_step(id, time);
                process.timeline.end_range(id, time);
                process.end_range(id, &mut self.ledger, observer)
            }
            &Fact::Pool { change: PoolChange::TensorAllocated { address, bytes }, stack } => {
                self.change_tensor(origin, address, Some(bytes), stack)
            }
            &Fact::Pool { change: PoolChange::TensorFreed { address }, stack } => {
                self.change_tensor(origin, address, None, stack)
            }
            &Fact::Pool { change: PoolChange::TensorRefused { bytes }, stack } => {
                self.refuse_tensor(origin, bytes, stack, observer)
            }
            &Fact::Pool { change: PoolChange::TensorSegment { address }, .. } => {
                self.processes.of(origin).memory.add_segment(address, &mut self.ledger);
            }
            &Fact::Pool { change, stack } => {
                self.processes.of(origin).memory.allocators.declares_pools = true;
                self.change_pool(origin, change, stack, observer)
            }
            Fact::RangeDomain { .. } | Fact::Mark { .. } => {}
            &Fact::Execution { call, device, start, duration, ref work, .. } => {
                if call == 0 {
                    totals.count_execution(work);
                }
                self.processes.of(origin).time_execution(call, device, start..start.saturating_add(duration), work);
            }
            Fact::Graph { exec, nodes } => self.processes.of(origin).adopt_graph(*exec, nodes),
            Fact::BlockingStream { stream } => {
                let process = self.processes.of(origin);
                process.streams.create(*stream, process.contexts.current(origin.thread), true);
            }
            &Fact::MemoryLevel { location, bytes, time, stack } => {
                let process = self.processes.of(origin);
                let site = process.site(self.finished_traces + 1, origin, "an allocation".into(), stack);
                let site = Site { start: time, ..site };
                process.memory.set_level((&process.host, pool_at(location, 0)), bytes, &site, &mut self.ledger);
                process.count_changes(&site, 0, &self.ledger);
            }
            _ => totals.unknown_records += 1,
        }
    }

    fn prelude(&mut self, origin: Origin) -> &mut Prelude {
        self.processes.of(origin).faults.preludes.entry(origin.thread).or_default()
    }

    fn change_pool(&mut self, origin: Origin, change: PoolChange, stack: u32, observer: &mut dyn Observer) {
        let function = self.callers.intern(match change {
            PoolChange::HeapRegistered { .. } => "nvtxMemHeapRegister",
            PoolChange::HeapUnregistered { .. } => "nvtxMemHeapUnregister",
            PoolChange::HeapReset { .. } => "nvtxMemHeapReset",
            PoolChange::RegionRegistered { .. } => "nvtxMemRegionsRegister",
            PoolChange::RegionResized { .. } => "nvtxMemRegionsResize",
            PoolChange::RegionUnregistered { .. } => "nvtxMemRegionsUnregister",
            PoolChange::RegionNamed { .. } => "nvtxMemRegionsName",
            _ => return self.totals.unknown_records += 1,
        });
        let (process, ledger) = (self.processes.of(origin), &mut self.ledger);
        let site = &process.site(self.finished_traces + 1, origin, function, stack);
        if let Some((address, block)) =
            process.memory.change_pool(change, site, ledger).filter(|_| !process.may_lack_objects)
        {
            observer.stray_unregistration(site, address, &block);
        }
        let region = match change {
            PoolChange::RegionRegistered { address, .. } | PoolChange::RegionUnregistered { address } => address,
            _ => 0,
        };
        process.count_changes(site, region, ledger);
    }

    /// A profiler's step names nothing, as it is not the program's own.
    fn begin_range(
        &mut self,
        origin: Origin,
        id: u64,
        name: &str,
        (is_step, time): (bool, u64),
        observer: &mut dyn Observer,
    ) {
        let (process, thread) = (self.processes.of(origin), origin.thread);
        process.end_range(id, &mut self.ledger, observer);
        if process.timeline.is_on() && !is_step && !process.window.is_unrecorded {
            process.timeline.begin_range(id, name, time);
        }
        process.ranges.enter(thread, if is_step { "" } else { name });
        let site = (!self.watches.is_empty())
            .then(|| process.site(self.finished_traces + 1, origin, "nvtxRangeStart".into(), 0));
        let mark = || site.as_ref().map(|site| self.ledger.mark(site));
        process.ranges.begin((thread, id, name), &self.watches, &process.usage, mark);
        let marks_a_step = self.loop_range.as_deref().map_or(is_step, |it| is_numbered(name, it));
        if marks_a_step && !process.window.is_outside && !process.ranges.ignore(thread, &self.watches) {
            process.settle_waits();
            process.loops.begin_step((thread, id), self.loop_range.as_ref(), time);
        }
    }
}

impl Process {
    /// Gives whether the fact is of a known kind.
    fn probe(&mut self, thread: u32, probe: &Probe, observer: &mut dyn Observer) -> bool {
        match *probe {
            Probe::Fault(ref fault) => {
                if let Some(launched) = self.probes.launch_of(fault, &self.streams) {
                    self.show_fault(Some(&launched), fault, observer);
                }
            }
            Probe::MoreFaults { kernel, site, kind, count } => {
                if !self.probes.hold((kernel, site, kind), count) {
                    observer.more_bad_accesses(self, (kernel, site, kind), count);
                }
            }
            _ => return self.probes.record(thread, probe),
        }
        true
    }

    fn show_fault(&mut self, launched: Option<&Launched>, fault: &Fault, observer: &mut dyn Observer) {
        if let Some(doubt) = self.doubt_about_read(launched, fault) {
            let (function, file) = (fault.function.to_owned(), fault.file.map(str::to_owned));
            self.probes.doubtful_reads.insert((doubt, Line { function, file, line: fault.line, site: None }));
            return;
        }
        let key = (fault.kernel, fault.site, fault.kind);
        observer.bad_access(self, launched, fault);
        if let Some(count) = self.probes.release(key) {
            observer.more_bad_accesses(self, key, count);
        }
    }

    /// Comes after the rules have seen a launch's arguments, which can explain its faults.
    #[cold]
    pub(crate) fn show_due_faults(&mut self, has_ended: bool, observer: &mut dyn Observer) {
        for early in self.probes.take_due(has_ended) {
            let Ok(fault) = Fault::deserialize(&early.fault) else { continue };
            self.show_fault(early.launched.as_deref(), &fault, observer);
        }
    }
}
