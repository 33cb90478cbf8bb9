//! PyTorch's tensors, as regions of the heaps that its allocator takes from the driver.

use super::{Block, Contents, Heap, Memory, at};
use crate::accounts::{Kind, Ledger};
use crate::stacks::{Mark, Site};
use std::cell::{Cell, OnceCell};
use std::rc::Rc;

/// The size of the allocator's smallest block, which a scalar takes. It rounds all sizes up to a multiple of this.
pub(crate) const SCALAR_BYTES: u64 = 512;

/// What is known of a tensor besides its block. The loops keep it, to tell whether it leaks. Times are as [`Site::number`].
pub(crate) struct Tensor {
    pub made: Site,
    pub bytes: u64,
    /// The end of what the operator that made it has written, which tells its size without the rounding.
    written_to: Cell<Option<u64>>,
    /// The bytes in the process's other tensors when it was made.
    pub others: u64,
    pub uses: Cell<TensorUses>,
    pub freed: OnceCell<Site>,
}

/// The launches, copies and memsets that have named a tensor.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct TensorUses {
    pub latest_outside_backward: u64,
    pub earlier_outside_backward: u64,
    /// Where the latest of those has copied it, if it did no more.
    pub copied_to: Option<CopyTarget>,
    /// Whether any use was more than a copy by the operator that made it.
    pub is_consumed: bool,
    pub first_in_backward: Option<u64>,
    pub latest_in_backward: u64,
    pub count_in_backward: u64,
    /// Whether the latest backward pass was one that returns its gradients.
    pub is_for_gradients: bool,
}

impl TensorUses {
    pub fn latest(self) -> u64 {
        self.latest_outside_backward.max(self.latest_in_backward)
    }
}

/// What a copy fills, which bounds how much it reads of all its sources together.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct CopyTarget {
    /// The call that made it, or else the copy.
    pub call: u64,
    pub bytes: u64,
}

/// What a piece of work does with a tensor.
#[derive(Clone, Copy)]
pub(crate) enum TensorRole {
    Any,
    Destination,
    Source(CopyTarget),
}

impl Tensor {
    /// In calls.
    pub fn age_at(&self, call: u64) -> u64 {
        call.saturating_sub(self.made.number)
    }

    /// Equal for tensors from one stack.
    pub fn source(&self) -> u64 {
        self.made.source.as_ref().map_or(self.bytes, |it| it.path)
    }

    fn note_use(&self, site: &Site, role: TensorRole) {
        let mut uses = self.uses.get();
        uses.is_consumed = uses.is_consumed || matches!(role, TensorRole::Any) || !site.shares_operation(&self.made);
        if site.is_in_backward() {
            uses.count_in_backward += u64::from(uses.latest_in_backward != site.number);
            uses.first_in_backward.get_or_insert(site.number);
            (uses.latest_in_backward, uses.is_for_gradients) = (site.number, site.has(Mark::Gradients));
        } else if uses.latest_outside_backward != site.number {
            (uses.earlier_outside_backward, uses.latest_outside_backward) = (uses.latest_outside_backward, site.number);
            uses.copied_to = if let TensorRole::Source(target) = role { Some(target) } else { None };
        }
        self.uses.set(uses);
    }
}

impl Memory {
    /// `None` if it is in no memory that the trace shows.
    pub(crate) fn allocate_tensor(
        &mut self,
        (address, bytes): (u64, u64),
        is_for_graph: bool,
        site: &Site,
        ledger: &mut Ledger,
    ) -> Option<Rc<Tensor>> {
        let (end, others) = (address.checked_add(bytes).filter(|_| bytes > 0)?, self.tensor_bytes);
        self.add_segment(address, ledger);
        let heap = self.tensors_heap(address)?;
        if is_for_graph {
            heap.contents = Contents::GraphTensors;
        }
        let (written_to, uses, freed) = Default::default();
        let tensor = Rc::new(Tensor { made: site.clone(), bytes, written_to, others, uses, freed });
        heap.hand_out(Block::new(site, address, bytes, Kind::Tensor, false), Some(tensor.clone()), ledger);
        self.book_pools((address, end), ledger);
        (self.allocators.reports_tensors, self.tensor_bytes) = (true, others.saturating_add(bytes));
        Some(tensor)
    }

    /// The memory around `address` is the allocator's.
    pub(crate) fn add_segment(&mut self, address: u64, ledger: &mut Ledger) {
        if self.tensors_heap(address).is_none() {
            self.add_tensors_heap(address, ledger);
        }
    }

    pub(crate) fn free_tensor(&mut self, address: u64, site: &Site, ledger: &mut Ledger) -> Option<()> {
        let heap = self.tensors_heap(address)?;
        let bytes = heap.regions.get(address)?.1.block.bytes;
        heap.free((address, address + 1), true, site, ledger);
        self.tensor_bytes = self.tensor_bytes.saturating_sub(bytes);
        Some(())
    }

    fn tensors_heap(&mut self, address: u64) -> Option<&mut Heap> {
        let depth = self.heaps.around(address).position(|heap| heap.contents != Contents::Regions)?;
        self.heaps.heap(address, depth)
    }

    /// The allocator's segment: a region of another pool, an expandable segment's reservation, or an allocation.
    fn add_tensors_heap(&mut self, address: u64, ledger: &mut Ledger) -> Option<()> {
        let (behind, depth) = (self.live_at(address)?, self.heaps.around(address).count());
        let (addresses, made) = match (self.heaps.around(address).last(), self.reservations.containing(address)) {
            (Some(outer), _) => at(&outer.regions, address).map(|it| (it.block.interval(), &it.block.made))?,
            (None, Some(reservation)) if behind.kind == Kind::Mapping => reservation,
            (None, _) => (behind.interval(), &behind.made),
        };
        let block = Block::new(made, addresses.0, addresses.1 - addresses.0, Kind::Heap, false);
        let level = self.heaps.level(address, depth)?;
        level.remove(addresses, ledger);
        level.0.insert(addresses, Heap::new(block, Contents::Tensors));
        self.book_pools(addresses, ledger);
        Some(())
    }

    /// PyTorch gives cuBLAS a tensor at its first product, and keeps it. That is no memory of the test that came first.
    pub(crate) fn exempt_workspace(&self, address: u64, ledger: &mut Ledger) {
        let regions = self.heaps.around(address).filter_map(|heap| at(&heap.regions, address));
        for charge in regions.filter(|it| it.tensor.is_some()).filter_map(|it| it.charge.as_ref()) {
            ledger.make_idle(charge.stake(), (0, u64::MAX));
        }
    }

    pub fn has_tensors(&self) -> bool {
        self.allocators.reports_tensors
    }

    /// The live tensor at `address`, unless it is in a graph's private pool.
    pub fn tensor_at(&self, address: u64) -> Option<&Rc<Block>> {
        let heap = self.heaps.around(address).find(|heap| heap.contents == Contents::Tensors)?;
        at(&heap.regions, address).map(|region| &region.block)
    }

    pub fn is_in_private_pool(&self, address: u64) -> bool {
        self.heaps.around(address).any(|heap| heap.contents == Contents::GraphTensors)
    }

    /// The size of the tensor that starts at `address`, if it is in a graph's pool and is the result of this call's
    /// operator, which has yet to write it.
    pub(crate) fn result_in_private_pool(&self, address: u64, site: &Site) -> Option<u64> {
        let heap = self.heaps.around(address).find(|heap| heap.contents == Contents::GraphTensors)?;
        let tensor = heap.regions.get(address)?.1.tensor.as_ref()?;
        (tensor.uses.get() == TensorUses::default() && tensor.made.shares_operation(site)).then_some(tensor.bytes)
    }

    /// Whether that many bytes from `start` are all of an allocation or region. `exact_writer` is the call, if it writes
    /// just those. A tensor learns its size from such writes by the operator that made it.
    pub(crate) fn is_all_of(&self, owner: &Block, (start, bytes): (u64, u64), exact_writer: Option<&Site>) -> bool {
        let end = start.saturating_add(bytes);
        if owner.kind != Kind::Tensor || end >= owner.end() || end.saturating_add(SCALAR_BYTES) <= owner.end() {
            return start == owner.start && owner.bytes > 0 && bytes >= owner.bytes;
        }
        let tensors = self.heaps.around(start).filter_map(|heap| heap.regions.get(owner.start)?.1.tensor.as_ref());
        let Some(Tensor { written_to, .. }) = tensors.last().map(Rc::as_ref) else { return false };
        if exact_writer.is_some_and(|it| it.shares_operation(&owner.made)) {
            written_to.set(written_to.get().max(Some(end)));
        }
        start == owner.start && written_to.get().is_some_and(|it| end >= it)
    }

    /// Gives the role of each address in a kernel that copies to `target`. What that reads is bounded by a new
    /// result's size, or else by the number beside `target`.
    pub(crate) fn roles_in_copy(&self, target: Option<(u64, Option<u64>)>, site: &Site) -> impl Fn(u64) -> TensorRole {
        let result = target.and_then(|(address, bound)| {
            let it = self.tensor_at(address)?;
            let as_result = site.shares_operation(&it.made).then_some((it.made.number, it.bytes));
            let (call, bytes) = as_result.or(bound.map(|bytes| (site.number, bytes)))?;
            Some((it.start..it.end(), CopyTarget { call, bytes }))
        });
        move |address| match &result {
            None => TensorRole::Any,
            Some((addresses, _)) if addresses.contains(&address) => TensorRole::Destination,
            Some((_, target)) => TensorRole::Source(*target),
        }
    }

    pub(crate) fn note_tensor_use(&self, address: u64, site: &Site) {
        self.note_tensor_use_as(TensorRole::Any, address, site);
    }

    /// Gives the call that made the tensor, 0 for memory that a pool keeps idle, and `None` outside the pools.
    #[inline(always)]
    pub(crate) fn note_tensor_use_as(&self, role: TensorRole, address: u64, site: &Site) -> Option<u64> {
        let note = |_, heap: &Heap| {
            let tensor = at(&heap.regions, address).and_then(|it| it.tensor.as_ref());
            Some(tensor.inspect(|it| it.note_use(site, role)).map_or(0, |it| it.made.number))
        };
        self.allocators.reports_tensors.then(|| self.heaps.around(address).fold(None, note))?
    }

    /// Whether a graph's node is to be judged by this block, which its pointer was in when it was made.
    ///
    /// A tensor counts only once it is gone. Frameworks replay a graph on another that has its very addresses.
    pub(crate) fn binds(&self, block: &Block) -> bool {
        let is_replaced = || self.tensor_at(block.start).is_some_and(|it| it.interval() == block.interval());
        block.kind != Kind::Tensor || block.freed().is_some() && !is_replaced()
    }
}
