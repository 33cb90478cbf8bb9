//! Gives a launch, or a graph's node, to the kernel's instrumented clone wherever that is safe.

use super::running::Lane;
use crate::hooks::driver::{Outcome, in_context, output, own};
use crate::hooks::{
    Arguments, BUFFER_POINTER, BUFFER_SIZE, COOPERATIVE, Config, DEVICE_UPDATABLE, Function, Geometry, KernelLaunch,
    MAX_THREADS_PER_BLOCK, Pointer, Setup,
};
use crate::layers::instrument::code::kernels::{Handle, InstrumentedClone, Why, function_of};
use crate::layers::instrument::device::Device;
use crate::layers::instrument::memory::ranges::Departing;
use crate::layers::instrument::memory::watches::Watches;
use crate::layers::instrument::results::collect::Depth;
use crate::layers::instrument::results::footprints::Measured;
use crate::layers::instrument::{Sink, State, choices, disabling, observe, with_recorded_state, with_state};
use crate::layers::shared::{HELD_STREAM, attribute, holding, stream_of};
use cuvet_ptx::rewrite::{Kernel, Word};
use cuvet_traces::{CudaErrorKind, Op, Probe};
use std::collections::hash_map::Entry;

pub struct Request {
    pub function: u64,
    pub geometry: Geometry,
    pub arguments: Arguments,
    pub extra: Arguments,
    /// A handle that means the same to every function. A node has none.
    pub stream: Option<u64>,
    /// The one that a node names, or 0.
    pub context: u64,
    pub cooperative: bool,
    pub obstacle: Option<&'static str>,
}

impl Request {
    pub fn new(function: u64, geometry: Geometry, arguments: Arguments, extra: Arguments) -> Self {
        Self { function, geometry, arguments, extra, stream: None, context: 0, cooperative: false, obstacle: None }
    }

    fn of(this: Function, launch: &KernelLaunch) -> Option<Self> {
        let (geometry, stream, cooperative, is_updatable) = match launch.setup {
            Setup::Plain { geometry, stream, cooperative } => (geometry, stream, cooperative, false),
            // SAFETY: the driver is about to read the same.
            Setup::Extended(config) => unsafe {
                let Config { geometry, stream, attributes, attribute_count } = config.read()?;
                let attributes = (0..attribute_count as usize).map_while(|index| attributes.at(index).read());
                let has = |wanted| attributes.clone().any(|it| it.id == wanted && it.value[0] as u32 != 0);
                (geometry, stream, has(COOPERATIVE), has(DEVICE_UPDATABLE))
            },
        };
        let obstacle = is_updatable.then_some("the device may change its node's parameters");
        let extra = launch.extra.as_deref().copied().unwrap_or(Pointer::NULL);
        let plain = Self::new(*launch.function, geometry, *launch.arguments, extra);
        Some(Self { stream: Some(stream_of(this, stream)), cooperative, obstacle, ..plain })
    }
}

struct Prepared {
    clone: InstrumentedClone,
    lane: Lane,
    launch: u32,
    measured: Option<Measured>,
    pointers: Vec<*const u8>,
    /// What the last of `pointers` points to.
    _own_parameter: Vec<u64>,
}

/// `next` makes the launch, with another kernel and its `kernelParams` if it is given those.
pub fn launch(this: Function, launch: &KernelLaunch, next: impl Fn(Option<(u64, Arguments)>) -> u32) -> u32 {
    let Some(request) = choices::is_on().then(|| Request::of(this, launch)).flatten() else { return next(None) };
    submit(&request, |clone, arguments| next(Some((clone, arguments))), || next(None))
}

/// Tries `instrumented` with the clone and its `kernelParams`. If that cannot be done or fails, `plain` gives the
/// program what it would have got.
pub fn submit(request: &Request, instrumented: impl FnOnce(u64, Arguments) -> u32, plain: impl FnOnce() -> u32) -> u32 {
    let prepared = with_recorded_state(|state, sink| {
        state.collect(Depth::Logs, sink);
        state.prepare(request, sink)
    });
    holding(prepared, |prepared| {
        let refusal = match prepared {
            Some(Ok(Prepared { clone, lane, launch, measured, pointers, .. })) => {
                let code = instrumented(clone.handle, Pointer::from(pointers.as_ptr()).cast());
                with_recorded_state(|state, sink| {
                    state.running.submitted(*lane);
                    (code == 0).then(|| sink(Probe::Instrumented { kernel: clone.number, launch: *launch }));
                    state
                        .watches
                        .iter_mut()
                        .filter(|_| code == 0 && !clone.kernel.writes_unseen)
                        .for_each(Watches::launched);
                    if let (0, Some(measured), Some(stream)) = (code, measured, request.stream) {
                        state.footprints.launched(measured, stream);
                    }
                });
                if code == 0 {
                    return 0;
                }
                CudaErrorKind::from_code(code)
            }
            _ => CudaErrorKind::Success,
        };
        // Another thread may learn of its writes before the call returns.
        with_state(|state| state.follow_writes(&Op::None, true));
        let code = plain();
        if let Some(prepared) = prepared.as_ref().filter(|_| code == 0) {
            let refused = || format!("the driver refused its instrumented form with {refusal}").into();
            let why = prepared.as_ref().err().cloned().unwrap_or_else(refused);
            with_recorded_state(|_, sink| sink(Probe::Uninstrumented { why: &why }));
        }
        code
    })
}

/// A graph's clones run with the table as it is when the graph is launched.
pub fn launch_graph(stream: u64, launch: impl FnOnce() -> u32) -> u32 {
    if !choices::is_on() {
        return launch();
    }
    let lane = with_recorded_state(|state, sink| {
        state.collect(Depth::Logs, sink);
        let contexts: Vec<_> = state.devices.keys().copied().collect();
        contexts.into_iter().for_each(|context| state.list_variables(context, 0));
        state.watches.iter_mut().for_each(|it| it.launching_graph(state.devices.len(), state.running.is_busy()));
        state.update_tables();
        for device in state.devices.values_mut().filter(|device| device.unread.len() < device.slots.len()) {
            device.unread.extend(device.slots.keys());
        }
        let lane = Lane::new(state.context_of(stream).unwrap_or(0), stream);
        state.running.submitting(lane, None);
        lane
    });
    let Some(lane) = lane else {
        disabling::after_recording_has_stopped();
        return launch();
    };
    let code = launch();
    with_state(|state| state.running.submitted(lane));
    code
}

impl State {
    /// A clone that is running may be handed the address. Any other gets the table with its launch.
    pub fn memory_added(&mut self) {
        if self.running.is_busy() { self.update_tables() } else { self.note_departures() }
    }

    fn note_departures(&mut self) {
        self.ranges.retire(|&Departing { event, context, .. }| {
            let is_open = !self.is_disabled && !self.closing.contains(&context);
            is_open && own!(cuEventQuery(event)).and_then(|()| own!(cuEventDestroy_v2(event))).is_ok()
        });
    }

    fn update_tables(&mut self) {
        self.note_departures();
        for device in self.devices.values_mut().filter(|it| !self.is_disabled && !self.closing.contains(&it.context)) {
            // Only a context that has faulted refuses, and that runs no more kernels.
            _ = device.update_table(&self.ranges);
            self.watches.iter_mut().for_each(|watches| watches.upload(device));
        }
    }

    fn prepare(&mut self, request: &Request, sink: Sink) -> Result<Prepared, Why> {
        let Some(Handle { owner, context, clone }) = self.kernels.handles.get(&request.function).cloned() else {
            self.ranges.note_unlisted_memory();
            return Err("it was loaded by a route that the shim does not see".into());
        };
        if context.is_none() && clone.is_err() {
            // Its library's variables exist from now on, and it may hand out their addresses.
            self.ranges.note_unlisted_memory();
        }
        let clone = clone?;
        self.launches = self.selection.choose(clone.number)?;
        if self.is_disabled {
            return Err(HELD_STREAM.into());
        }
        request
            .obstacle
            .map(Why::from)
            .or_else(|| self.kernels.retired.get(&clone.number).cloned())
            .map_or(Ok(()), Err)?;
        let named = Some(request.context).filter(|&context| context != 0);
        let (is_kernel, stream) = (context.is_none(), request.stream.unwrap_or(0));
        let context = context
            .or(named)
            .or_else(|| self.context_of(stream))
            .filter(|context| !self.green_contexts.contains(context));
        let context = context.ok_or("it runs in a green context, or one that the shim does not know")?;
        if self.closing.contains(&context) {
            return Err("another thread was releasing its context".into());
        }
        // SAFETY: the driver is about to read the same, and would crash on the same.
        let mut pointers =
            unsafe { parameters(request, &clone.kernel) }.ok_or("its parameters are not as its PTX declares them")?;

        let no_memory = |error| Why::from(format!("the driver refused cuvet's own memory with {error}"));
        let slot = in_context(context, || self.slot(context, owner, &clone, sink)).map_err(no_memory)?;
        let device = self.devices.get_mut(&context).ok_or("its context has ended")?;
        if !in_context(context, || fits(request, &clone, is_kernel, device.ordinal)).unwrap_or(true) {
            return Err("its instrumented form needs too many registers for the size of the launch".into());
        }
        if device.lacks_reader {
            return Err("cuvet could not start the thread that reads its records".into());
        }
        let launch_context = device.launch_context(request.stream).map_err(no_memory)?;
        // Without a shadow, the kernel itself says what goes unchecked.
        let shadow = choices::get().filter(|it| it.tools.have_shadows()).and_then(|choices| {
            let function = || if is_kernel { function_of(clone.handle) } else { Ok(clone.handle) };
            in_context(context, || device.shadow(&choices.tools, &clone.kernel, function()?, request.geometry)).ok()
        });
        device.unread.insert(clone.number);
        let (marks_all, is_busy) = (!clone.kernel.writes_unseen, self.running.is_busy());
        self.watches.iter_mut().for_each(|watches| watches.launching(self.launches, context, marks_all, is_busy));
        self.update_tables();
        for blind_spot in self.watches.as_mut().map(|it| std::mem::take(&mut it.blind_spots)).unwrap_or_default() {
            self.disclaim(clone.number, blind_spot, sink);
        }
        let lane = Lane::new(context, stream);
        self.running.submitting(lane, Some(clone.number));

        let measured = request.stream.and_then(|stream| self.measure(context, stream, clone.number, &clone.kernel));
        let value = |word: &Word| {
            let fits = word.offset.checked_add(8).is_some_and(|end| end <= clone.kernel.parameters[word.parameter].1);
            // SAFETY: inside the parameter.
            if fits { unsafe { pointers[word.parameter].add(word.offset).cast::<u64>().read_unaligned() } } else { 0 }
        };
        // SAFETY: a class names only parameters of this size.
        let integer = |parameter: usize| unsafe { pointers[parameter].cast::<i32>().read_unaligned() };
        let is_given = |address| {
            let mut parameters = clone.kernel.parameters.iter().zip(&pointers);
            // SAFETY: the parameter has that size.
            parameters.any(|(&(_, bytes), at)| bytes == 8 && unsafe { at.cast::<u64>().read_unaligned() } == address)
        };
        let bounds = clone.kernel.classes.iter().flat_map(|class| {
            let [(low, high), (from, to)] = self.ranges.bounds(class, (value, integer), is_given);
            if measured.is_some() { [high.max(low), low, from, to] } else { [low, high, from, to] }
        });
        let head = [slot, self.launches.into(), measured.as_ref().map_or(0, |it| it.address), launch_context];
        let own = Vec::from_iter(head.into_iter().chain(shadow.unwrap_or_default()).chain(bounds));
        pointers.push(own.as_ptr().cast());
        Ok(Prepared { clone, lane, launch: self.launches, measured, pointers, _own_parameter: own })
    }

    /// Readies the current context for the clone.
    fn slot(&mut self, context: u64, owner: u64, clone: &InstrumentedClone, sink: Sink) -> Outcome<u64> {
        let device = match self.devices.entry(context) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let choices = choices::get().ok_or(CudaErrorKind::NotInitialized)?;
                let device = new.insert(Device::new(context, choices)?);
                observe::collect_at_exit();
                device
            }
        };
        if device.reads_host_memory {
            self.ranges.note_unlisted_memory();
        }
        if !device.slots.contains_key(&clone.number) {
            let blind_spots = clone.kernel.blind_spots.iter().map(String::as_str).collect();
            sink(Probe::Kernel { kernel: clone.number, name: &clone.kernel.name, blind_spots });
        }
        let slot = device.slot(clone.number, &clone.kernel)?;
        self.list_variables(context, owner);
        Ok(slot)
    }
}

/// Where each of the program's parameters is.
///
/// # Safety
///
/// The request's pointers must be null or as the driver documents them.
unsafe fn parameters(request: &Request, kernel: &Kernel) -> Option<Vec<*const u8>> {
    if request.extra.is_null() {
        // SAFETY: the caller's promise.
        let pointer = |index| unsafe { request.arguments.at(index).read() }.filter(|it| !it.is_null());
        return (0..kernel.parameters.len()).map(|index| Some(pointer(index)?.raw())).collect();
    }
    let (mut buffer, mut size) = (0, None);
    for pair in (0..).map(|index| request.extra.at(2 * index)) {
        // SAFETY: the caller's promise.
        unsafe {
            match pair.read()?.address() {
                0 => break,
                BUFFER_POINTER => buffer = pair.at(1).read()?.address() as usize,
                BUFFER_SIZE => size = pair.at(1).read()?.cast::<usize>().read(),
                _ => return None,
            }
        }
    }
    let needed = kernel.parameters.last().map_or(0, |(offset, size)| offset + size);
    let is_usable =
        request.arguments.is_null() && (needed == 0 || buffer != 0 && size? >= needed && kernel.has_fixed_offsets);
    is_usable.then(|| kernel.parameters.iter().map(|(offset, _)| (buffer + offset) as *const u8).collect())
}

/// Asked beforehand, since a refused launch would invalidate a capture, and blocks that wait for each other would hang
/// if they no longer ran all at once.
fn fits(request: &Request, clone: &InstrumentedClone, is_kernel: bool, device: i32) -> Outcome<bool> {
    const MULTIPROCESSORS: u32 = 16;
    let (threads, blocks) = (request.geometry.threads(), request.geometry.blocks());
    let function = |handle: u64| if is_kernel { function_of(handle) } else { Ok(handle) };
    let instrumented = function(clone.handle)?;
    let most: u32 = output(|out| own!(cuFuncGetAttribute(out, MAX_THREADS_PER_BLOCK, instrumented)))?;
    if threads > most.into() || !(request.cooperative || clone.kernel.may_wait) {
        return Ok(threads <= most.into());
    }
    let processors = attribute(device, MULTIPROCESSORS)?;
    let runs_at_once = |function: u64| {
        let (threads, shared) = (threads as u32, request.geometry.shared_bytes as usize);
        let each: u32 =
            output(|out| own!(cuOccupancyMaxActiveBlocksPerMultiprocessor(out, function, threads, shared)))?;
        Ok(blocks <= u64::from(each) * u64::from(processors))
    };
    Ok(runs_at_once(instrumented)? || !runs_at_once(function(request.function)?)?)
}
