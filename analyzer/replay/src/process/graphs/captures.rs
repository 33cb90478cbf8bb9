//! Notes what each call has to do with the captures that are under way, and answers questions about graphs.

use crate::accounts::Kind;
use crate::graphs::{Capture, Effect, Outside, Span, Work, is_about_capture};
use crate::libraries::LaunchInside;
use crate::memory::{Block, at};
use crate::objects::{GraphId, LaunchableId, May, Operand, Reach, Writes, stream_of};
use crate::process::{Process, Step};
use crate::stacks::Site;
use crate::streams::{Record, StreamId, StreamPosition};
use cuvet_traces::{Alloc, CudaErrorKind, Launch, Memory, Op, Place, Space, Transfer};

/// Captures that are never ended would pile up.
const MOST_OPEN: usize = 64;
/// Of one capture. Each piece of outside work is held against all its spans.
const MOST_SPANS: usize = 1 << 17;
const MOST_OUTSIDE: usize = 256;

const GLOBAL_MODE: u32 = 0;
const RELAXED_MODE: u32 = 2;

impl Process {
    /// Takes a successful call that has been replayed.
    #[inline(never)]
    pub(crate) fn follow_captures(&mut self, step: &Step) {
        let Some(stream) = stream_of(&step.call.op).filter(|_| !self.lacks_arguments) else { return };
        if let Op::StreamDestroy { .. } = step.call.op {
            return;
        }
        let (stream, site) = (self.stream(step, stream), &step.site);
        let graph = self.capture_of(stream);
        let (kernel, spans) = match step.call.op {
            Op::CaptureBegin { mode, .. } => return self.open_capture(site, stream, mode),
            Op::CaptureEnd { .. } => return self.close_capture(stream),
            Op::StreamWaitEvent { .. } => {
                let capture = self.captures.open.iter_mut().find(|it| Some(it.graph) == graph && it.origin != stream);
                let is_new = |it: &&mut Capture| it.forks.iter().all(|(known, _)| *known != stream);
                return capture.filter(is_new).into_iter().for_each(|it| it.forks.push((stream, site.clone())));
            }
            Op::EventRecord { .. } => {
                let outside = self.captures.open.iter_mut().flat_map(|it| &mut it.outside);
                return outside.filter(|it| it.position.stream() == stream).for_each(|it| it.is_awaited = true);
            }
            // A library orders its own buffers in its own ways. Those of the program come with the library's call.
            _ if site.inside.is_some() => return,
            Op::Launch(ref launch) => {
                let kernel = self.launchables.kernel(launch.function);
                (Some(kernel), self.spans_of_launch(site, kernel, launch))
            }
            Op::Copy(ref copy) => (None, self.spans_of_copy(site, copy).collect()),
            Op::CopyBatch { ref copies } => (None, copies.iter().flat_map(|it| self.spans_of_copy(site, it)).collect()),
            Op::Fill(it) => {
                let bytes = it.width.saturating_mul(it.element_bytes.into());
                (None, vec![self.span(site, it.address, bytes, Effect::Writes)])
            }
            Op::Alloc(Alloc { address, bytes, memory: Memory::StreamOrdered { .. }, .. }) if graph.is_some() => {
                (None, vec![Span { owner: None, ..self.span(site, address, bytes, Effect::Writes) }])
            }
            _ => return,
        };
        self.add_spans(site, graph.ok_or(self.streams.latest(stream)), kernel, spans);
    }

    /// Takes the buffers of a library's call, with the launch that uses them.
    pub(crate) fn follow_library_in_capture<'a>(
        &mut self,
        step: &Step,
        launch: &LaunchInside,
        operands: impl Iterator<Item = &'a Operand>,
    ) {
        if self.captures.any_is_open() {
            let spans = operands.map(|it| self.span_of_operand(&step.site, launch.kernel, it, false)).collect();
            let place = launch.node.map(|(graph, _)| graph).ok_or(launch.position);
            self.add_spans(&step.site, place, Some(launch.kernel), spans);
        }
    }

    /// Takes a call that has failed.
    pub(crate) fn note_refused_in_capture(&mut self, step: &Step) {
        use CudaErrorKind::{StreamCaptureImplicit, StreamCaptureInvalidated};
        self.captures.open.retain(|it| self.graphs.is_capturing(it.graph));
        let (op, error, thread) = (&step.call.op, step.call.result(), step.site.origin.thread);
        if matches!(op, Op::CaptureInfo { .. } | Op::CaptureBegin { .. }) || error == StreamCaptureInvalidated {
            return;
        }
        let named = Vec::from_iter(self.captures_named(op, thread).map(|it| it.graph));
        let is_work = matches!(op, Op::Launch(_) | Op::Copy(_) | Op::CopyBatch { .. } | Op::Fill(_));
        let invalidates = is_about_capture(error);
        let is_for_context = matches!(op, Op::ContextSynchronize { .. }) || error == StreamCaptureImplicit;
        let context = self.contexts.current(thread);
        let forbids = |it: &Capture| match it.mode {
            _ if !named.is_empty() => named.contains(&it.graph),
            _ if is_for_context => self.streams.context_of(it.origin) == context,
            mode => mode == GLOBAL_MODE || mode != RELAXED_MODE && it.began.origin.thread == thread,
        };
        for capture in self.captures.open.iter_mut().filter(|it| forbids(it) && !it.is_invalidated) {
            if invalidates || is_work && !named.is_empty() && capture.refused.is_none() {
                (capture.refused, capture.is_invalidated) = (Some(step.site.clone()), invalidates);
            }
        }
    }

    /// The captures under way that the call's stream and event are part of.
    pub fn captures_named(&self, op: &Op, thread: u32) -> impl Iterator<Item = &Capture> {
        let stream = stream_of(op).and_then(|it| self.streams.existing(it, self.contexts.current(thread), thread));
        let event = match *op {
            Op::StreamWaitEvent { event, .. } | Op::EventQuery { event } | Op::EventSynchronize { event } => {
                Some(event)
            }
            _ => None,
        };
        let of_event = event.and_then(|event| match self.streams.events.get(&event)? {
            Record::Captured(graph) => Some(*graph),
            Record::At(_) => None,
        });
        let graphs = [stream.and_then(|it| self.capture_of(it)), of_event];
        self.captures.open.iter().filter(move |it| graphs.contains(&Some(it.graph)))
    }

    /// Whether the event's latest record is one in a capture.
    pub fn is_captured_event(&self, event: u64) -> bool {
        matches!(self.streams.events.get(&event), Some(Record::Captured(_)))
    }

    /// The waits that drew streams into the capture which its first stream has not waited for since.
    pub fn unjoined_forks<'a>(&self, capture: &'a Capture) -> Vec<&'a Site> {
        let unjoined = self.graphs.unjoined(capture.graph, capture.origin);
        capture.forks.iter().filter(|(stream, _)| unjoined.contains(stream)).map(|(_, site)| site).collect()
    }

    /// How many nodes an executable graph has, and how many the graph that is to update it has.
    pub fn node_counts(&self, exec: u64, graph: u64) -> Option<[usize; 2]> {
        self.graphs.node_counts(exec, graph)
    }

    /// Memory that an earlier launch of the executable graph allocated, and that is still live.
    pub fn unfreed_by(&self, exec: u64) -> Option<&Block> {
        self.graphs.execs.get(&exec)?.work().find_map(|(work, _)| match work {
            Work::Alloc { address, .. } => {
                self.memory.live_at(*address).map(|it| &**it).filter(|it| it.kind == Kind::Graph)
            }
            _ => None,
        })
    }

    fn open_capture(&mut self, site: &Site, origin: StreamId, mode: u32) {
        let Some(graph) = self.capture_of(origin) else { return };
        let (open, (forks, refused, captured, outside)) = (&mut self.captures.open, Default::default());
        open.retain(|it| it.origin != origin && self.graphs.is_capturing(it.graph));
        open.drain(..open.len().saturating_sub(MOST_OPEN - 1));
        let (began, threads) = (site.clone(), vec![site.origin.thread]);
        open.push(Capture {
            graph,
            origin,
            began,
            mode,
            threads,
            forks,
            refused,
            is_invalidated: false,
            is_empty: true,
            captured,
            outside,
        });
    }

    fn close_capture(&mut self, origin: StreamId) {
        let ended = self.captures.open.extract_if(.., |it| !self.graphs.is_capturing(it.graph));
        self.captures.ended = ended.filter(|it| it.origin == origin).last();
        if let Some(capture) = &mut self.captures.ended {
            capture.is_empty = capture.captured.is_empty() && !self.graphs.has_nodes(capture.graph);
            capture.outside.iter_mut().for_each(|it| it.is_awaited |= self.streams.is_finished(it.position));
        }
    }

    /// The work went to a capture, or else ran at a position.
    fn add_spans(
        &mut self,
        site: &Site,
        place: Result<GraphId, StreamPosition>,
        kernel: Option<LaunchableId>,
        spans: Vec<Span>,
    ) {
        let threads = [site.origin.thread, self.thread_for(site)];
        let mut open = self.captures.open.iter_mut();
        match place {
            Ok(graph) => {
                let Some(capture) = open.find(|it| it.graph == graph) else { return };
                if !capture.threads.contains(&threads[0]) {
                    capture.threads.push(threads[0]);
                }
                let room = MOST_SPANS.saturating_sub(capture.captured.len());
                capture.captured.extend(spans.into_iter().take(room));
            }
            Err(position) => {
                let own = open.rfind(|it| threads.iter().any(|thread| it.threads.contains(thread)));
                if let Some(capture) = own.filter(|it| it.outside.len() < MOST_OUTSIDE) {
                    capture.outside.push(Outside { site: site.clone(), kernel, position, spans, is_awaited: false });
                }
            }
        }
    }

    fn spans_of_launch(&self, site: &Site, kernel: LaunchableId, launch: &Launch) -> Vec<Span> {
        let signature = self.launchables[kernel].parameters.as_deref();
        let (pointers, _) = self.bound_operands(None, kernel, launch);
        // A large scalar looks like memory that a graph has yet to allocate.
        let is_pointer = |it: &&Operand| it.is_inside || self.memory.live_at(it.value).is_some();
        let operands = pointers.iter().map(|it| &it.operand).filter(|it| it.may != May::Nothing).filter(is_pointer);
        let changes = |it: &Operand| {
            signature
                .and_then(|it| it.changed(launch.parameters))
                .is_some_and(|mut all| all.any(|word| word == it.value))
        };
        operands.map(|it| self.span_of_operand(site, kernel, it, changes(it))).collect()
    }

    fn span_of_operand(&self, site: &Site, kernel: LaunchableId, operand: &Operand, changes: bool) -> Span {
        let effect = match operand.may {
            _ if changes || operand.touch.is_some_and(|it| it.writes == Writes::Yes) => Effect::Writes,
            May::Write => Effect::Unknown,
            May::Update | May::Read | May::Nothing => Effect::Reads,
        };
        let known = operand.touch.filter(|it| it.reach != Reach::Somewhere && it.bytes.address == operand.value);
        let bytes = known.and_then(|it| it.bytes.size).map_or(1, |[row, ..]| row);
        Span { kernel: Some(kernel), ..self.span(site, operand.value, bytes, effect) }
    }

    fn spans_of_copy(&self, site: &Site, copy: &Transfer) -> impl Iterator<Item = Span> {
        let sides = [(copy.src, Effect::Reads), (copy.dst, Effect::Writes)];
        // Pageable memory, such as a local variable, comes back at the same address for other uses.
        let is_followed = |it: &Place| match it.space {
            Space::Array => false,
            space => space == Space::Device || self.memory.live_at(it.address).is_some(),
        };
        let sides = sides.into_iter().filter(move |(place, _)| is_followed(place) && copy.width > 0);
        sides
            .map(move |(place, effect)| self.span(site, place.address.saturating_add(place.offset), copy.width, effect))
    }

    fn span(&self, site: &Site, pointer: u64, bytes: u64, effect: Effect) -> Span {
        let region = self.memory.heaps.around(pointer).filter_map(|heap| at(&heap.regions, pointer)).last();
        let owner = region.map(|it| &it.block).or_else(|| self.memory.live_at(pointer)).cloned();
        Span { pointer, bytes: pointer..pointer.saturating_add(bytes), owner, effect, site: site.clone(), kernel: None }
    }
}
