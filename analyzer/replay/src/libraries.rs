//! The libraries' objects, and which of their calls each thread is inside.

use crate::memory::{Block, Memory};
use crate::objects::{ContextId, Contexts, GraphId, LaunchableId, May, Operand, Reach, Touch, Writes};
use crate::stacks::{Inside, Site, end_of};
use crate::streams::StreamPosition;
use cuvet_traces::library::{
    Buffer, Library, LibraryCall, LibraryObject, LibraryOp, LibraryStatus, Matrix, NcclStatus, Task, Workspace,
};
use cuvet_traces::{Call, Origin};
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// Beyond this many, destroyed objects, workspace sizes, variant packs and a group's buffers are forgotten.
const HISTORY: usize = 1 << 14;

/// One generation of a handle, plan, descriptor, communicator or program.
pub struct LibraryLife {
    pub made: Site,
    pub name: Option<Box<str>>,
    /// What was current when it was made.
    pub context: Option<ContextId>,
    pub device: Option<i32>,
    /// A communicator's rank, and how many there are.
    pub rank: Option<(i32, i32)>,
    /// Where a handle's work goes.
    pub stream: u64,
    /// What a cuBLAS handle was last given: the address, the size and the allocation.
    pub workspace: Option<(u64, u64, Rc<Block>)>,
    made_at: u64,
    /// With the time at which that call returned.
    ended: Option<(Site, u64)>,
}

impl LibraryLife {
    /// The call that destroyed it before `call` began. A watchdog may abort a communicator that is in use.
    pub fn end_before(&self, call: &Call) -> Option<&Site> {
        self.ended.as_ref().filter(|(_, time)| *time <= call.start).map(|(site, _)| site)
    }
}

/// A buffer of a collective that starts only when its group ends.
pub struct Queued {
    pub by: Site,
    pub address: u64,
    pub block: Rc<Block>,
}

#[derive(Default)]
struct Group {
    depth: u64,
    queued: Vec<Queued>,
    operands: Vec<StreamOperand>,
}

/// With the stream that it is used on, if the call names one.
type StreamOperand = (Option<u64>, Operand);

/// A launch that a library's call has made.
pub(crate) struct LaunchInside {
    pub kernel: LaunchableId,
    pub position: StreamPosition,
    /// If it was captured.
    pub node: Option<(GraphId, usize)>,
}

#[derive(Default)]
pub struct Libraries {
    /// By thread.
    pub(crate) inside: FxHashMap<u32, Rc<Inside>>,
    pub(crate) launches: FxHashMap<u32, Vec<LaunchInside>>,
    /// The number of the latest call that launched a kernel. A library's call counts once it has returned.
    pub(crate) latest_work: u64,
    groups: FxHashMap<u32, Group>,
    /// Whether it has communicators on several devices.
    pub(crate) spans_devices: bool,
    first_device: Option<i32>,
    lives: FxHashMap<(Library, LibraryObject, u64), LibraryLife>,
    sweep_at: usize,
    needs: FxHashMap<Task, (u64, Site)>,
    packs: FxHashMap<u64, Vec<u64>>,
    /// Those that may have made objects that the trace does not show.
    pub may_lack_objects: FxHashSet<Library>,
    /// Those that have been called.
    pub(crate) used: FxHashSet<Library>,
    /// Functions that the program can call, and the shim cannot wrap.
    unrecorded: Vec<(Library, String)>,
    /// Functions that called the driver and are not in the trace themselves, as when a library is linked statically.
    pub(crate) seen_only_in_stacks: FxHashSet<Rc<str>>,
}

/// Whether the call did its job, or is doing it in the background.
pub fn is_accepted(call: &LibraryCall) -> bool {
    call.result().is_none_or(|status| status.code() == 0 || status == LibraryStatus::Nccl(NcclStatus::InProgress))
}

impl Libraries {
    pub fn get(&self, library: Library, object: LibraryObject, handle: u64) -> Option<&LibraryLife> {
        self.lives.get(&(library, object, handle))
    }

    /// The least workspace that the library has asked for, and the call that said so.
    pub fn need(&self, task: &Task) -> Option<&(u64, Site)> {
        self.needs.get(task)
    }

    /// What the thread's next `ncclGroupEnd` starts.
    pub fn starting_at_group_end(&self, thread: u32) -> &[Queued] {
        self.groups.get(&thread).filter(|group| group.depth == 1).map_or(&[], |group| &group.queued)
    }

    /// How many bytes of a collective's buffer this rank is sure to use.
    pub fn extent(&self, communicator: u64, buffer: &Buffer) -> u64 {
        let rank = self.get(Library::Nccl, LibraryObject::Communicator, communicator).and_then(|life| life.rank);
        match rank {
            _ if buffer.root.is_some_and(|root| rank.is_none_or(|(own, _)| own != root)) => 0,
            Some((_, ranks)) if buffer.per_rank => buffer.bytes.saturating_mul(ranks.max(1) as u64),
            _ => buffer.bytes,
        }
    }

    /// The addresses of the tensors that cuDNN's work reads, those that it writes, and those of which that is unknown.
    pub fn tensors_of<'a>(&'a self, op: &'a LibraryOp) -> [&'a [u64]; 3] {
        match op {
            LibraryOp::Tensors { inputs, outputs } => [inputs, outputs, &[]],
            LibraryOp::RunPack { pack } => [&[], &[], self.packs.get(pack).map_or(&[], Vec::as_slice)],
            _ => [&[]; 3],
        }
    }

    /// The buffers that the device begins to use with this call. Comes before [`Self::follow`].
    pub(crate) fn take_operands(
        &mut self,
        (site, outer): (&Site, &Call),
        call: &LibraryCall,
        memory: &Memory,
    ) -> Vec<StreamOperand> {
        let thread = site.origin.thread;
        match call.op {
            LibraryOp::Product { ref matrices, .. } => {
                let used = matrices.iter().enumerate().filter(|(_, it)| it.size.is_none() || it.extent().is_some());
                used.map(|(at, &matrix)| (None, Operand::of_buffer(matrix, at + 1 == matrices.len()))).collect()
            }
            LibraryOp::Tensors { .. } | LibraryOp::RunPack { .. } => {
                let [inputs, outputs, others] = self.tensors_of(&call.op);
                let start = |address, writes| Operand::of_buffer(Matrix { address, ..Matrix::default() }, writes);
                // Nothing has written what the operator has made since the latest work, so that is its result.
                let is_new = |it: &&Rc<Block>| it.made.number >= self.latest_work && site.shares_operation(&it.made);
                let result = |address| {
                    let tensor = memory.tensor_at(address).filter(|it| it.start == address).filter(is_new)?;
                    let touch = Touch::new(address, 1, Writes::Yes, Reach::AtLeast(tensor.bytes));
                    Some(Operand { touch: Some(touch), ..start(address, true) })
                };
                let outputs = outputs.iter().map(|&it| result(it).unwrap_or(start(it, true)));
                let others =
                    others.iter().map(|&it| result(it).unwrap_or(Operand { may: May::Write, ..start(it, false) }));
                inputs.iter().map(|&it| start(it, false)).chain(outputs).chain(others).map(|it| (None, it)).collect()
            }
            LibraryOp::Collective { communicator, stream, send, receive } => {
                let matrix = |buffer: Buffer| {
                    let bytes = Some(self.extent(communicator, &buffer)).filter(|&it| it > 0)?;
                    Some(Matrix { address: buffer.address, size: Some([bytes, 1, 1]), pitches: [0; 2] })
                };
                let [read, written] = [send, receive].map(|it| it.and_then(matrix));
                // In place, only a reduction is certain to change the first bytes.
                let holds = |outer: Matrix, inner: Matrix| {
                    inner.address.checked_sub(outer.address).is_some_and(|it| Some(it) < outer.extent())
                };
                let is_in_place = read.zip(written).is_some_and(|(read, written)| holds(written, read));
                let writes = outer.function.contains("Reduce") || !is_in_place && outer.function != "ncclBcast";
                let written = written.map(|it| Operand { may: May::Write, ..Operand::of_buffer(it, writes) });
                let operands = read
                    .map(|it| Operand::of_buffer(it, false))
                    .into_iter()
                    .chain(written)
                    .map(|it| (Some(stream), it));
                match self.groups.get_mut(&thread) {
                    Some(group) => group.operands.extend(operands.take(HISTORY.saturating_sub(group.operands.len()))),
                    None => return operands.collect(),
                }
                Vec::new()
            }
            LibraryOp::GroupEnd => {
                let group = self.groups.get_mut(&thread).filter(|group| group.depth == 1);
                group.map(|group| std::mem::take(&mut group.operands)).unwrap_or_default()
            }
            _ => Vec::new(),
        }
    }

    pub(crate) fn note_unrecorded(&mut self, library: Library, function: &str) {
        // An option's getter or setter makes no object and queues no work.
        let verb = function.strip_prefix(library.name()).unwrap_or_default();
        let moves_data = ["Matrix", "Vector", "Stream", "Workspace"].iter().any(|noun| verb.contains(noun));
        if moves_data || !(verb.starts_with("Get") || verb.starts_with("Set")) {
            self.may_lack_objects.insert(library);
            self.unrecorded.push((library, function.to_owned()));
        }
    }

    /// A framework links libraries that it never calls. Nothing else of one can be called before what makes its handle.
    pub(crate) fn unrecorded_that_matter(&self) -> impl Iterator<Item = String> {
        let opens = |(library, function): &(Library, String)| {
            let verb = function.strip_prefix(library.name()).unwrap_or_default();
            ["Create", "LtCreate", "Init", "CommInit"].iter().any(|it| verb.starts_with(it)).then_some(*library)
        };
        let maybe_used: FxHashSet<_> =
            self.unrecorded.iter().filter_map(opens).chain(self.used.iter().copied()).collect();
        self.unrecorded.iter().filter(move |(library, _)| maybe_used.contains(library)).map(|(_, name)| name.clone())
    }

    fn add(&mut self, key @ (library, _, handle): (Library, LibraryObject, u64), life: LibraryLife) {
        if handle == 0 {
            self.may_lack_objects.insert(library);
            return;
        }
        if self.lives.len() >= self.sweep_at {
            self.lives.retain(|_, life| life.ended.is_none());
            self.sweep_at = 2 * self.lives.len() + HISTORY;
        }
        self.forget_needs(handle);
        self.lives.insert(key, life);
    }

    fn forget_needs(&mut self, handle: u64) {
        self.needs.retain(|task, _| match task {
            Task::Plan(plan) => *plan != handle,
            Task::Operands { descriptors, .. } => !descriptors.contains(&handle),
            _ => false,
        });
    }

    pub(crate) fn enter(&mut self, origin: Origin, library: Library, function: &str, calls_before: u64) {
        let inside = Inside { library, function: function.into(), origin, calls_before };
        self.inside.insert(origin.thread, Rc::new(inside));
    }

    /// The call may have made an object, or not.
    pub(crate) fn abandon(&mut self, thread: u32, library: Library, function: &str) {
        self.may_lack_objects.insert(library);
        if self.inside.get(&thread).is_some_and(|inside| *inside.function == *function) {
            self.inside.remove(&thread);
        }
    }

    pub(crate) fn follow(
        &mut self,
        (site, outer): (&Site, &Call),
        call: &LibraryCall,
        contexts: &Contexts,
        memory: &Memory,
    ) {
        let (library, now) = (call.library, end_of(outer));
        let context = contexts.known_current(site.origin.thread);
        let device = context.map(|context| contexts.device(context));
        let new = || {
            let (made, name, rank, ended) = (site.clone(), None, None, None);
            LibraryLife { made, name, context, device, rank, stream: 0, workspace: None, made_at: now, ended }
        };
        match call.op {
            LibraryOp::Create { object, handle, name } => {
                self.add((library, object, handle), LibraryLife { name: name.map(Into::into), ..new() });
            }
            LibraryOp::Connect { ref communicators } => {
                for made in communicators {
                    // One that comes from another has that one's device, whatever is current.
                    let device = made.device.or(made.rank.and(device));
                    self.spans_devices |= device.is_some_and(|it| *self.first_device.get_or_insert(it) != it);
                    let life = LibraryLife { device, rank: made.rank, ..new() };
                    self.add((library, LibraryObject::Communicator, made.handle), life);
                }
            }
            // Another thread can be given the address again before this call returns.
            LibraryOp::Destroy { object, handle } if call.status == Some(0) => {
                let life = self.lives.get_mut(&(library, object, handle));
                if let Some(life) = life.filter(|life| life.made_at <= outer.start && life.ended.is_none()) {
                    life.ended = Some((site.clone(), now));
                    self.forget_needs(handle);
                }
            }
            LibraryOp::SetStream { handle, stream } => {
                if let Some(life) = self.lives.get_mut(&(library, LibraryObject::Handle, handle)) {
                    // cuBLAS goes back to its own workspace.
                    (life.stream, life.workspace) = (stream, None);
                }
            }
            LibraryOp::SetWorkspace { handle, workspace: Workspace { address, bytes } } => {
                if let Some(life) = self.lives.get_mut(&(library, LibraryObject::Handle, handle)) {
                    let given = bytes.filter(|&bytes| bytes > 0).zip(memory.live_at(address));
                    life.workspace = given.map(|(bytes, block)| (address, bytes, block.clone()));
                }
            }
            LibraryOp::WorkspaceNeed { task, bytes, .. } => {
                if self.needs.len() >= HISTORY {
                    self.needs.clear();
                }
                if self.need(&task).is_none_or(|(least, _)| bytes < *least) {
                    self.needs.insert(task, (bytes, site.clone()));
                }
            }
            LibraryOp::SetPack { pack, ref addresses } => {
                if self.packs.len() >= HISTORY {
                    self.packs.clear();
                }
                addresses.clone_into(self.packs.entry(pack).or_default());
            }
            LibraryOp::GroupStart => self.groups.entry(site.origin.thread).or_default().depth += 1,
            LibraryOp::GroupEnd => match self.groups.get_mut(&site.origin.thread) {
                Some(Group { depth: depth @ 2.., .. }) => *depth -= 1,
                _ => drop(self.groups.remove(&site.origin.thread)),
            },
            LibraryOp::Collective { communicator, send, receive, .. } => {
                for buffer @ Buffer { address, .. } in send.into_iter().chain(receive) {
                    if self.extent(communicator, &buffer) > 0
                        && let Some(group) = self.groups.get_mut(&site.origin.thread)
                        && group.queued.len() < HISTORY
                        && let Some(block) = memory.live_at(address)
                    {
                        group.queued.push(Queued { by: site.clone(), address, block: block.clone() });
                    }
                }
            }
            _ => {}
        }
    }
}
