//! Sends each successful call to the state that it changes.

use super::{Moment, Process, Step};
use crate::graphs::Work;
use crate::libraries::is_accepted;
use crate::objects::{ContextId, GraphId};
use crate::streams::{Assumption, Doubt, Record, StreamId, StreamPosition, SyncKind};
use crate::totals::Unseen;
use cuvet_traces::Op;
use cuvet_traces::library::{Library, LibraryCall, LibraryOp};
use std::rc::Rc;

/// `CU_EVENT_RECORD_EXTERNAL` and `CU_EVENT_WAIT_EXTERNAL`: in a capture, make a node.
const EXTERNAL: u32 = 1;

impl Process {
    #[inline(always)]
    pub(crate) fn succeed(&mut self, step: &mut Step) {
        // The most frequent calls make no handle and no memory.
        match step.call.op {
            Op::Launch(ref launch) => self.launch(step, launch),
            Op::ContextGet { context: context @ 1.. } => self.contexts.set(step.site.origin.thread, context),
            Op::ContextDevice { context, device } => {
                let context = self.contexts.named(step.site.origin.thread, context);
                self.contexts.set_device(context, device);
            }
            _ => {
                self.dispatch(step);
                self.see_other_writers(step);
                self.follow_permissions(step);
                self.follow_devices(step);
                self.handles.follow(&step.site, &step.call.op, &mut self.contexts);
                self.count_usage(step);
            }
        }
    }

    fn dispatch(&mut self, step: &mut Step) {
        let thread = step.site.origin.thread;
        if let Op::StreamWaitEvent { .. } | Op::EventRecord { .. } | Op::Alloc(_) = step.call.op {
            self.waits.move_on(&step.site);
        }
        match step.call.op {
            Op::None => self.uses_private_tables |= step.call.function == "cuGetExportTable",
            Op::Resolve { .. } => {}
            Op::Unknown => {
                step.totals.unknown_records += 1;
                self.lose_calls(None);
            }

            Op::LaunchBatch { ref launches } => launches.iter().for_each(|launch| self.launch(step, launch)),
            Op::Copy(ref transfer) => self.copy(step, transfer),
            Op::CopyBatch { ref copies } => copies.iter().for_each(|transfer| self.copy(step, transfer)),
            Op::Fill(ref memset) => self.memset(step, memset),
            Op::GraphLaunch { exec, stream } => self.launch_graph(step, exec, stream),
            Op::HostFunction { stream } => self.queue(step, stream, Work::HostFunction),
            Op::StreamWork { stream } => self.queue(step, stream, Work::Nothing),
            Op::HiddenOrder { stream } => self.queue(step, stream, Work::HiddenOrder),

            Op::DeviceCount { count } => self.contexts.device_count = Some(count),
            Op::ContextCreate { context, device, .. } => {
                self.contexts.create(context, device, false);
                self.contexts.push(thread, context);
            }
            Op::GreenContextCreate { green, device } => drop(self.contexts.create(green, device, true)),
            Op::GreenContextConvert { green, context } => self.contexts.convert_green(green, context),
            Op::PrimaryRetain { context, device } => self.contexts.retain_primary(context, device),
            Op::ContextDestroy { .. }
            | Op::GreenContextDestroy { .. }
            | Op::PrimaryRelease { .. }
            | Op::PrimaryReset { .. } => self.end_context(step),
            Op::ContextPush { context } => self.contexts.push(thread, context),
            Op::ContextPop => self.contexts.pop(thread),
            Op::ContextSet { context } => self.contexts.set(thread, context),
            Op::ContextSynchronize { context } => {
                let position = self.end_of_context(thread, context);
                self.synchronize(step, position, SyncKind::Wait);
            }
            Op::ContextRecordEvent { context, event } => {
                let position = self.end_of_context(thread, context);
                self.record_at(step, event, position);
            }
            Op::ContextWaitEvent { context, event } => {
                let context = self.contexts.named(thread, context);
                for context in self.contexts.greens_of(context).into_iter().chain([context]) {
                    let gate = self.streams.gate(context);
                    self.wait_at(step, gate, event);
                }
            }

            Op::FunctionGet { function, module, name } => self.launchables.add_to_module(module, function, Some(name)),
            Op::ModuleUnload { module } => {
                self.assume_current_idle(step);
                self.launchables.unload(module);
                self.unload_globals(step, module);
            }

            Op::StreamCreate { stream, non_blocking, green, .. } => {
                self.streams.create(stream, self.contexts.named(thread, green), !non_blocking);
            }
            Op::StreamDestroy { stream } => self.streams.destroy(stream),
            Op::StreamSynchronize { stream } => self.synchronize_stream(step, stream, SyncKind::Wait),
            Op::StreamQuery { stream } => self.synchronize_stream(step, stream, SyncKind::Query(stream)),
            Op::StreamWaitEvent { stream, event, flags } => self.wait_event(step, stream, event, flags),
            Op::EventCreate { event, .. } | Op::EventDestroy { event } => {
                self.streams.events.remove(&event);
                self.streams.event_history.forget(event);
                self.streams.hidden_events.remove(&event);
            }
            Op::EventImport { event } => self.streams.hide_event(event),
            Op::EventExport { event } => {
                self.streams.hidden_events.insert(event);
                self.streams.assume(self.streams.position_of(event), Assumption::Signalled);
            }
            Op::EventRecord { event, stream, flags } => self.record_event(step, stream, event, flags),
            Op::EventSynchronize { event } => self.synchronize_event(step, event, SyncKind::Wait),
            Op::EventQuery { event } => {
                self.memory.recycling.queried(step.site.origin.thread, true, self.submissions);
                self.synchronize_event(step, event, SyncKind::Query(event));
            }
            Op::EventElapsed { start, end } => {
                self.streams.finish(self.streams.position_of(start));
                self.synchronize(step, self.streams.position_of(end), SyncKind::Incidental);
                self.waits.timed(&step.site);
            }

            _ => {
                self.memory_call(step);
                self.graph_call(step);
            }
        }
    }

    /// From now on calls may be missing: of this function, or of any.
    pub(crate) fn lose_calls(&mut self, function: Option<&str>) {
        self.may_lack_objects = true;
        let orders = |name: &str| ["Wait", "Synchronize", "Query", "Record"].iter().any(|verb| name.contains(verb));
        if function.is_none_or(orders) {
            self.streams.doubt_until(u64::MAX, Doubt::MissingCalls);
        }
    }

    /// Work that names no memory.
    fn queue(&mut self, step: &mut Step, stream: u64, work: Work) {
        let stream = self.stream(step, stream);
        if self.is_capturing(stream) {
            return self.capture(&step.site, stream, work);
        }
        let position = self.streams.submit(stream);
        self.run_work(step, position, &work, false);
        if !matches!(work, Work::Nothing) {
            self.note_gate(step, stream);
        }
    }

    pub(crate) fn run_hidden(&mut self, step: &mut Step, stream: StreamId) {
        step.totals.doubts.insert(Doubt::HiddenOrder);
        // A value write does not say where it goes.
        self.unwritten.forget_all();
        self.streams.submit_hidden(stream);
    }

    /// The call is one that may wait for the device.
    pub(crate) fn assume_current_idle(&mut self, step: &Step) {
        let end = self.end_of_context(step.site.origin.thread, 0);
        self.streams.assume(end, Assumption::Waited);
    }

    pub(crate) fn end_of_context(&mut self, thread: u32, handle: u64) -> StreamPosition {
        let context = self.contexts.named(thread, handle);
        for green in self.contexts.greens_of(context) {
            let (join, end) = (self.streams.join(context), self.streams.end_of_context(green));
            self.streams.depend(join, end);
        }
        self.streams.end_of_context(context)
    }

    #[inline]
    pub(crate) fn stream(&mut self, step: &Step, handle: u64) -> StreamId {
        self.stream_of(step.site.origin.thread, handle)
    }

    #[inline]
    pub(crate) fn stream_of(&mut self, thread: u32, handle: u64) -> StreamId {
        let known = if handle > 2 { self.streams.known(handle) } else { None };
        known.unwrap_or_else(|| self.streams.implicit(handle, self.contexts.current(thread), thread))
    }

    pub(crate) fn synchronize(&mut self, step: &Step, position: StreamPosition, how: SyncKind) {
        self.streams.finish(position);
        let has_stalled = self.waits.synchronize(&step.site, step.call, how, position, &mut self.streams);
        if self.timeline.is_on() {
            self.time_wait(step, (position, how), has_stalled);
        }
        if has_stalled {
            self.count_waits();
            self.count_stall(&step.site);
        }
    }

    fn synchronize_stream(&mut self, step: &Step, stream: u64, how: SyncKind) {
        let stream = self.stream(step, stream);
        let position = self.streams.end_of(stream);
        self.streams.note_host_learns(stream);
        self.synchronize(step, position, how);
        self.streams.assume_legacy_idle(stream);
    }

    fn synchronize_event(&mut self, step: &mut Step, event: u64, how: SyncKind) {
        if self.streams.hidden_events.contains(&event) {
            step.totals.doubts.insert(Doubt::HiddenOrder);
            self.streams.doubt_the_past(Doubt::HiddenOrder);
        }
        self.synchronize(step, self.streams.position_of(event), how);
    }

    fn record_event(&mut self, step: &Step, stream: u64, event: u64, flags: u32) {
        let stream = self.stream(step, stream);
        match self.capture_of(stream) {
            Some(_) if flags & EXTERNAL != 0 => self.capture(&step.site, stream, Work::Record(event)),
            Some(graph) => self.capture_record(graph, stream, event),
            None => {
                let position = self.streams.submit(stream);
                self.record_at(step, event, position);
            }
        }
    }

    pub(crate) fn record_at(&mut self, step: &Step, event: u64, position: StreamPosition) {
        self.streams.record_at(event, position);
        self.streams.event_history.recorded(event, &step.site, position);
    }

    pub(crate) fn capture_record(&mut self, graph: GraphId, stream: StreamId, event: u64) {
        self.graphs.capture_record(graph, stream, event);
        self.streams.events.insert(event, Record::Captured(graph));
    }

    fn wait_event(&mut self, step: &mut Step, stream: u64, event: u64, flags: u32) {
        let stream = self.stream(step, stream);
        match (self.capture_of(stream), self.streams.events.get(&event)) {
            (Some(_), _) if flags & EXTERNAL != 0 => self.capture(&step.site, stream, Work::Wait(event)),
            (_, Some(&Record::Captured(graph))) if self.graphs.is_capturing(graph) => {
                self.streams.set_capture(stream, graph);
                self.graphs.capture_wait(graph, stream, event);
            }
            (Some(_), _) => {}
            (None, _) => self.wait_at(step, stream, event),
        }
    }

    pub(crate) fn wait_at(&mut self, step: &mut Step, stream: StreamId, event: u64) {
        if self.streams.hidden_events.contains(&event) {
            self.run_hidden(step, stream);
        }
        self.streams.event_history.waited(stream, event, &step.site);
        // Even a wait for nothing joins the blocking streams, if it is on the legacy one.
        self.streams.submit(stream);
        self.streams.depend(stream, self.streams.position_of(event));
    }

    pub(crate) fn end_context(&mut self, step: &mut Step) {
        let ended: Option<ContextId> = match step.call.op {
            Op::ContextDestroy { context } | Op::GreenContextDestroy { green: context } => {
                self.contexts.destroy(step.site.origin.thread, context)
            }
            Op::PrimaryRelease { device } => self.contexts.release_primary(device),
            Op::PrimaryReset { device } => self.contexts.primary(device),
            _ => None,
        };
        if let Some(context) = ended {
            self.memory.release_context(context, &step.site, step.ledger);
            self.streams.destroy_context(context);
            self.handles.end_context(context, &step.site);
            self.usage.holdings.end_context(context);
            self.faults.dead.remove(&context);
            self.note_end_of(context);
        }
    }

    pub(crate) fn library_call(&mut self, step: &mut Step, call: &LibraryCall) {
        self.libraries.used.insert(call.library);
        if let LibraryOp::SetWorkspace { workspace, .. } | LibraryOp::Product { workspace: Some(workspace), .. } =
            call.op
        {
            if step.ledger.is_restarted() {
                self.memory.exempt_workspace(workspace.address, step.ledger);
            }
            // Few products use it, but the program cannot free it before the last.
            if let Some(lifetimes) = step.ledger.lifetimes.get_mut(self.number) {
                lifetimes.forget_within((workspace.address, workspace.address.saturating_add(1)));
            }
        }
        // NCCL's kernels find their buffers in a queue.
        if let LibraryOp::Collective { send, receive, .. } = &call.op {
            self.uses(step, send.iter().chain(receive).map(|buffer| buffer.address));
        }
        step.totals.unseen.extend((step.call.function == "ncclCommGetAsyncError").then_some(Unseen::NcclErrors));
        step.totals.unseen.extend(self.memory.has_declared_pools().then_some(Unseen::PoolRegions));
        let calls_before = step.site.inside.as_ref().map_or(step.site.number, |inside| inside.calls_before);
        if let Some(inside) = self.libraries.inside.remove(&step.site.origin.thread) {
            step.totals
                .unseen
                .extend((*inside.function != *step.call.function).then_some(Unseen::AbandonedLibraryCall));
            Rc::make_mut(&mut step.site.caller).inside = None;
        }
        step.observer.library_returned(
            &Moment { process: self, site: &step.site, call: step.call },
            call,
            calls_before,
        );
        let launches = self.libraries.launches.remove(&step.site.origin.thread).unwrap_or_default();
        self.first_uses_of_library(step, call, is_accepted(call));
        if is_accepted(call) {
            self.show_library_operands(step, call, &launches);
        }
        self.race_coverage.end_library_call();
        if call.library == Library::Nccl {
            self.communicate(&step.site, Some(call), step.observer);
        }
        if call.library == Library::Unknown || call.op == LibraryOp::Unknown {
            step.totals.unknown_records += 1;
            self.libraries.may_lack_objects.insert(call.library);
        } else if is_accepted(call) || call.op == LibraryOp::GroupEnd {
            self.libraries.follow((&step.site, step.call), call, &self.contexts, &self.memory);
        }
    }
}
