//! The heaps that a program's own allocators declare, the regions that they have handed out, and those given back.

use super::{Argument, Block, Former, Tensor};
use crate::accounts::{Charge, Ledger};
use crate::objects::{Operand, words_of};
use crate::stacks::Site;
use crate::streams::StreamId;
use crate::uses::Use;
use cuvet_traces::interval_map::{Interval, IntervalMap};
use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

/// A heap remembers at least this many of its latest freed regions, and at most twice as many.
const FREED_HISTORY: usize = 1 << 15;
/// How many unfinished uses a region or a free range remembers.
pub(crate) const USE_LIMIT: usize = 64;

/// Work that may still use these addresses, for a region that has been given back.
#[derive(Clone)]
pub(crate) struct Lingering {
    pub addresses: Range<u64>,
    pub work: Use,
    pub former: Former,
    /// Its pointer may have been a dummy, or the end of the region before.
    pub is_uncertain: bool,
}

pub(crate) struct Region {
    pub block: Rc<Block>,
    /// `None` while it is in no memory that the ledger counts.
    pub charge: Option<Charge>,
    /// From the regions that had its addresses before.
    pub inherited: RefCell<Vec<Lingering>>,
    pub tensor: Option<Rc<Tensor>>,
    /// The stream that allocated it, if the operator that made it was the first to use it.
    pub stream: Cell<Option<StreamId>>,
}

/// What is left of a freed region after later ones took their part.
#[derive(Clone)]
pub(crate) struct Vacancy {
    pub block: Rc<Block>,
    /// Whether the program gave back this very region, and not its whole heap or its tail.
    pub was_unregistered: bool,
    pub lingering: Vec<Lingering>,
}

/// Which addresses of a heap kernels have been given.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Arguments {
    #[default]
    None,
    OnlyItsBase,
    Any,
}

/// What a heap hands out.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Contents {
    /// The program declares them through NVTX.
    Regions,
    Tensors,
    /// It is in a graph's private pool. Graphs go on using the tensors that their capture gave back, and
    /// `torch.compile` hands those to the program without the allocator. So its free space says nothing.
    GraphTensors,
}

pub(crate) struct Heap {
    pub block: Rc<Block>,
    pub contents: Contents,
    pub regions: IntervalMap<Region>,
    pub vacancies: IntervalMap<Vacancy>,
    pub inner: Heaps,
    pub arguments: Cell<Arguments>,
}

/// Heaps that do not overlap, by address.
#[derive(Default)]
pub(crate) struct Heaps(pub IntervalMap<Heap>);

pub(crate) fn at<T>(map: &IntervalMap<T>, address: u64) -> Option<&T> {
    map.containing(address).map(|(_, it)| it)
}

impl Heaps {
    /// The heaps that hold `address`, outermost first.
    pub fn around(&self, address: u64) -> impl Iterator<Item = &Heap> {
        std::iter::successors(at(&self.0, address), move |heap| at(&heap.inner.0, address))
    }

    /// Those of [`around`](Self::around) whose regions say what may be used.
    pub fn judging(&self, address: u64) -> impl Iterator<Item = &Heap> {
        self.around(address).filter(|heap| heap.contents != Contents::GraphTensors)
    }

    /// The heaps at `depth` among those that lead to `address`.
    pub fn level(&mut self, address: u64, depth: usize) -> Option<&mut Heaps> {
        match depth.checked_sub(1) {
            None => Some(self),
            Some(above) => self.heap(address, above).map(|heap| &mut heap.inner),
        }
    }

    pub fn heap(&mut self, address: u64, depth: usize) -> Option<&mut Heap> {
        self.level(address, depth)?.0.containing_mut(address).map(|(_, heap)| heap)
    }

    /// Forgets the heaps that touch these addresses.
    pub fn remove(&mut self, addresses: Interval, ledger: &mut Ledger) {
        while let Some((_, mut heap)) = self.0.pop_overlapping(addresses) {
            heap.inner.remove((0, u64::MAX), ledger);
            let regions = std::iter::from_fn(|| heap.regions.remove(heap.regions.at_or_above(0)?.0.0));
            regions.filter_map(|(_, it)| it.charge).for_each(|charge| ledger.refund(charge));
        }
    }
}

impl Heap {
    pub fn new(block: Block, contents: Contents) -> Self {
        let (regions, vacancies, inner, arguments) = Default::default();
        Self { block: Rc::new(block), contents, regions, vacancies, inner, arguments }
    }

    /// The caller books the new region.
    pub fn hand_out(&mut self, block: Block, tensor: Option<Rc<Tensor>>, ledger: &mut Ledger) {
        let addresses = block.interval();
        let inherited = self.make_room(addresses, &block.made, ledger).into();
        self.regions.insert(
            addresses,
            Region { block: Rc::new(block), charge: None, inherited, tensor, stream: Cell::default() },
        );
    }

    /// Frees the regions that touch these addresses, and the heaps inside them.
    pub fn free(&mut self, addresses: Interval, was_unregistered: bool, site: &Site, ledger: &mut Ledger) {
        while let Some(((start, end), Region { block, charge, inherited, tensor, stream })) =
            self.regions.pop_overlapping(addresses)
        {
            charge.into_iter().for_each(|charge| ledger.refund(charge));
            self.inner.remove((start, end), ledger);
            block.uses.note_free(site);
            tensor.inspect(|it| _ = it.freed.set(site.clone()));
            let uses = block.uses.take();
            let own = uses.latest().filter(|(it, _)| !it.in_graph);
            let own = own.map(|(work, is_uncertain)| {
                let is_on_own_stream = work.position.zip(stream.get()).map(|(it, own)| it.stream() == own);
                let former = Former { block: block.clone(), is_on_own_stream };
                Lingering { addresses: start..end, work, former, is_uncertain }
            });
            let lingering = own.chain(inherited.into_inner()).take(USE_LIMIT).collect();
            self.vacancies.insert((start, end), Vacancy { block, was_unregistered, lingering });
        }
        self.bound_history();
    }

    /// Clears these addresses for a region, and gives the work that may still use them. The pool's word that they
    /// are free counts for more than a region that it has not given back.
    pub fn make_room(&mut self, addresses: Interval, site: &Site, ledger: &mut Ledger) -> Vec<Lingering> {
        self.free(addresses, false, site, ledger);
        let mut inherited = Vec::new();
        for ((start, end), vacancy) in self.vacancies.overlapping(addresses) {
            let taken = start.max(addresses.0)..end.min(addresses.1);
            let within = vacancy.lingering.iter().map(|it| Lingering {
                addresses: it.addresses.start.max(taken.start)..it.addresses.end.min(taken.end),
                ..it.clone()
            });
            inherited.extend(within.filter(|it| !it.addresses.is_empty()).take(USE_LIMIT - inherited.len()));
        }
        self.vacancies.cut(addresses);
        inherited
    }

    fn bound_history(&mut self) {
        if self.vacancies.len() > 2 * FREED_HISTORY {
            let age = |start: u64, it: &Vacancy| (it.block.freed().map(|site| site.number), start);
            let mut ages: Vec<_> = self.vacancies.iter().map(|((start, _), it)| age(start, it)).collect();
            let cut = *ages.select_nth_unstable(FREED_HISTORY).1;
            self.vacancies.retain(|(start, _), it| age(start, it) > cut);
        }
    }

    /// Whether kernels get the heap's base and find their regions by offsets: they have had it before, and never the
    /// address of the other regions that it has.
    pub fn is_given_whole(&self, value: u64) -> bool {
        let is_base = value == self.block.start && self.contents == Contents::Regions;
        let before = self.arguments.get();
        self.arguments.set(if is_base && before != Arguments::Any { Arguments::OnlyItsBase } else { Arguments::Any });
        is_base && before == Arguments::OnlyItsBase && self.regions.intervals().any(|(start, _)| start != value)
    }

    /// Whether the argument is one past the end of a region that another word of the parameters points into.
    pub fn ends_region(&self, argument: &Argument) -> bool {
        let Operand { value, is_inside, .. } = *argument.operand;
        let before = value.checked_sub(1).filter(|_| !is_inside).and_then(|last| at(&self.regions, last));
        let is_named = |it: &Block| words_of(argument.run.parameters).any(|word| (it.start..it.end()).contains(&word));
        before.is_some_and(|it| it.block.end() == value && is_named(&it.block))
    }
}
