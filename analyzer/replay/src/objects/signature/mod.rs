//! Which words of a kernel's parameters are pointers, and what a launch does with each.
//!
//! A word is a pointer only on evidence: it is a whole parameter, or the kernel's code, its C++ signature or its
//! framework's convention says so. Structures are never scanned blindly, since unused bytes hold stale addresses.

mod code;
mod contents;
mod measured;
mod pytorch;
mod threads;
mod types;

pub(crate) use measured::add_measured;

use crate::collections::push_in_place;
use cuvet_traces::library::Matrix;
use cuvet_traces::{KernelCode, Launch, Parameter};
use std::ops::Range;

/// One pointer of a launch.
#[derive(Clone, Copy)]
pub struct Operand {
    /// Of the parameter that it is in, from 0.
    pub index: usize,
    pub value: u64,
    /// Whether it is certain to point into the memory that it stands for, and not just past it.
    pub(crate) is_inside: bool,
    /// Its kernel seems not to follow it in this launch, as with a dummy for an input that a flag turns off.
    pub(crate) is_idle: bool,
    /// Its kernel's code has no access through it that is certain to be made.
    pub(crate) may_be_idle: bool,
    pub(crate) may: May,
    pub(crate) touch: Option<Touch>,
}

/// What is known of a launch as a whole.
#[derive(Clone, Copy)]
pub(crate) struct LaunchEvidence {
    /// It may have pointers besides its operands.
    pub hides_pointers: bool,
    /// As [`KernelCode::waits`].
    pub waits: Option<bool>,
}

/// The most that a kernel may do through a pointer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum May {
    Nothing,
    Read,
    /// Change it by atomics, and read it.
    Update,
    Write,
}

/// What a kernel is certain to do through a pointer.
#[derive(Clone, Copy)]
pub(crate) struct Touch {
    pub bytes: Matrix,
    pub writes: Writes,
    pub reach: Reach,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writes {
    /// It reads them, if it does no more.
    No,
    Yes,
    /// That is no race with other atomics.
    Atomically,
    /// If nothing has used the allocation yet, it is the kernel's output.
    IfFresh,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Exactly,
    /// Those bytes, and in all at least this many of their allocation.
    AtLeast(u64),
    /// Some bytes of their allocation, but maybe not those.
    Somewhere,
    /// The first and the last of them, and none outside. All of them, if it `is_solid`.
    Measured {
        is_solid: bool,
    },
}

impl Operand {
    #[inline(always)]
    fn new(index: usize, value: u64, may: May) -> Self {
        Self { index, value, is_inside: false, is_idle: false, may_be_idle: false, may, touch: None }
    }

    /// One that is certain to point into its memory.
    fn inside(index: usize, value: u64, may: May, touch: Option<Touch>) -> Self {
        Self { is_inside: true, touch, ..Self::new(index, value, may) }
    }

    /// A word of a structure that is the address of a tensor which the launch's operator has just made.
    pub(crate) fn of_result(index: usize, value: u64) -> Self {
        Self::inside(index, value, May::Write, Some(Touch::new(value, 1, Writes::IfFresh, Reach::Somewhere)))
    }

    /// A buffer of a library's call.
    pub(crate) fn of_buffer(bytes: Matrix, writes: bool) -> Self {
        let (may, writes) = if writes { (May::Write, Writes::Yes) } else { (May::Read, Writes::No) };
        let reach = if bytes
            .size
            .is_some_and(|size| size[2] == 1 || Some(bytes.pitches[1]) >= size[1].checked_mul(bytes.pitches[0]))
        {
            Reach::Exactly
        } else {
            Reach::AtLeast(1)
        };
        Self::inside(0, bytes.address, may, Some(Touch { bytes, writes, reach }))
    }
}

impl Touch {
    pub fn new(address: u64, bytes: u64, writes: Writes, reach: Reach) -> Self {
        Self { bytes: Matrix { address, size: Some([bytes, 1, 1]), pitches: [0; 2] }, writes, reach }
    }
}

/// A word of the parameters that is a pointer in every launch, or may be.
#[derive(Clone, Copy)]
struct Pointer {
    index: usize,
    offset: usize,
    is_whole: bool,
    may: May,
    writes: Writes,
    extent: Extent,
}

#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Unknown,
    Somewhere,
    /// It begins at the pointer.
    Start,
    /// The same, unless an integer parameter is an offset.
    StartUnlessOffset,
    Elements(pytorch::Elements),
}

#[derive(Default)]
pub(crate) struct Signature {
    pub layout: Vec<Parameter>,
    pointers: Vec<Pointer>,
    /// Whether any of those may be inside a structure.
    has_fields: bool,
    lists: Option<pytorch::Lists>,
    integers: Vec<Range<usize>>,
    /// The structures of which nothing says where their pointers are.
    opaque: Vec<Range<usize>>,
    /// A parameter points to more pointers.
    has_table: bool,
    has_conventions: bool,
    code: Option<KernelCode>,
    /// For each of the code's accesses, the pointers that it goes through.
    roots: Vec<u64>,
    conduct: contents::Conduct,
    /// As [`KernelCode::waits`].
    pub waits: Option<bool>,
}

/// What a launch's operands depend on besides the launch.
pub(crate) trait Addresses {
    /// Whether it may be an address of CUDA's, live or freed.
    fn is_address(&self, word: u64) -> bool;
    fn is_pinned(&self, word: u64) -> bool;
    /// At most how many bytes of its allocation start there.
    fn room_at(&self, address: u64) -> Option<u64>;
}

impl Signature {
    pub fn new(name: Option<&str>, layout: &[Parameter]) -> Self {
        let bytes_of = |it: &Parameter| it.offset as usize..it.offset as usize + it.size as usize;
        let whole = layout.iter().enumerate().filter(|(_, it)| it.size == 8).map(|(index, it)| Pointer {
            index,
            offset: it.offset as usize,
            is_whole: true,
            may: May::Write,
            writes: Writes::No,
            extent: Extent::Unknown,
        });
        let opaque = layout.iter().filter(|it| it.size > 8).map(bytes_of).collect();
        let mut signature = Self { layout: layout.into(), pointers: whole.collect(), opaque, ..Self::default() };
        let Some(name) = name.filter(|it| it.starts_with("_Z")) else { return signature };
        signature.learn_attention(name);
        let types = types::of_parameters(name).filter(|types| types.len() == layout.len());
        for ((index, parameter), kind) in layout.iter().enumerate().zip(types.iter().flatten()) {
            signature.learn_type(index, bytes_of(parameter), kind);
        }
        signature.conduct = contents::Conduct::of(name, types.as_deref());
        signature.has_conventions = pytorch::is_kernel(name);
        if signature.has_conventions {
            signature.learn_conventions(name, &Vec::from_iter(layout.iter().map(bytes_of)), types.as_deref());
        }
        signature
    }

    fn learn_type(&mut self, index: usize, bytes: Range<usize>, kind: &str) {
        let may = |target| if types::is_const(target) { May::Read } else { May::Write };
        let whole = self.pointers.iter_mut().find(|it| it.index == index);
        if let (Some(target), Some(pointer)) = (types::target_of(kind), whole) {
            pointer.may = may(target);
            self.has_table |= target.contains('*');
            if !target.contains("volatile") {
                pointer.extent = Extent::StartUnlessOffset;
            }
        } else if let Some(target) = types::target_of_array(kind) {
            let offsets = bytes.clone().step_by(8).map(|offset| (offset, may(target), Writes::No, Extent::Unknown));
            self.describe_parameter(index, &bytes, offsets);
        } else if types::is_reverse_iterator(kind) {
            // It holds the end of its array, which may be the start of any other.
            self.describe_parameter(index, &bytes, []);
            self.opaque.push(bytes);
        } else if types::is_number(kind) {
            self.pointers.iter_mut().filter(|it| it.index == index).for_each(|it| it.may = May::Nothing);
            self.integers.extend(types::is_integer(kind).then_some(bytes));
        }
    }

    /// These are all the pointers in the parameter.
    fn describe_parameter(
        &mut self,
        index: usize,
        bytes: &Range<usize>,
        pointers: impl IntoIterator<Item = (usize, May, Writes, Extent)>,
    ) {
        self.opaque.retain(|it| it != bytes);
        self.pointers.retain(|it| it.index != index);
        let is_whole = bytes.len() == 8;
        self.has_fields |= !is_whole;
        let inside = pointers.into_iter().filter(|&(offset, ..)| bytes.start <= offset && offset + 8 <= bytes.end);
        self.pointers.extend(inside.map(|(offset, may, writes, extent)| Pointer {
            index,
            offset,
            is_whole,
            may,
            writes,
            extent,
        }));
    }

    /// Appends the launch's operands, and gives whether it may have others.
    #[inline(always)]
    pub fn operands(&self, launch: &Launch, memory: &impl Addresses, operands: &mut Vec<Operand>) -> bool {
        if let Some(code) = &self.code {
            return self.operands_by_code(code, launch, memory, operands);
        }
        let parameters = launch.parameters;
        let is_understood = self.is_understood(parameters, memory);
        for pointer in &self.pointers {
            let Some(value) = word_at(parameters, pointer.offset) else { continue };
            if !memory.is_address(value) || !(is_understood || pointer.is_whole) {
                continue;
            }
            let operand =
                |is_inside, touch| Operand { is_inside, touch, ..Operand::new(pointer.index, value, pointer.may) };
            if matches!(pointer.extent, Extent::Unknown) {
                push_in_place(operands, || operand(false, None));
            } else {
                let touch = self.touch(pointer, value, parameters);
                operands.push(operand(!matches!(pointer.extent, Extent::StartUnlessOffset), touch));
            }
        }
        let has_more = self.lists.as_ref().is_some_and(|lists| lists.operands(launch, memory, operands));
        let hides_any = !self.opaque.is_empty() && self.search_opaque(parameters, memory, operands);
        has_more || !is_understood || hides_any || self.has_table
    }

    /// A layout that this release of a framework does not have shows in words that are no addresses.
    #[inline(always)]
    fn is_understood(&self, parameters: &[u8], memory: &impl Addresses) -> bool {
        let fits = |it: &Pointer| {
            word_at(parameters, it.offset)
                .is_some_and(|word| memory.is_address(word) || word == 0 && it.extent == Extent::Somewhere)
        };
        !self.has_fields || self.pointers.iter().filter(|it| !it.is_whole).all(fits)
    }

    /// Whether a convention says which words are no pointers, so that an address in one of them is stale.
    #[inline(always)]
    pub fn names_all_pointers(&self, parameters: &[u8], memory: &impl Addresses) -> bool {
        self.has_conventions && self.code.is_none() && self.is_understood(parameters, memory)
    }

    pub fn parameter_at(&self, offset: usize) -> Option<usize> {
        self.layout.iter().rposition(|it| it.offset as usize <= offset)
    }

    pub fn may_point(&self, offset: usize, launch: &Launch) -> bool {
        self.pointers.iter().any(|it| it.offset == offset)
            || self.opaque.iter().any(|it| it.contains(&offset))
            || self.lists.as_ref().is_some_and(|it| it.may_fill(offset, launch))
    }

    /// Gives whether the structures hold any address. One of pinned memory may be of a flag that the host polls.
    #[inline(never)]
    fn search_opaque(&self, parameters: &[u8], memory: &impl Addresses, operands: &mut Vec<Operand>) -> bool {
        let words = |bytes: &Range<usize>| {
            super::words_of(parameters.get(bytes.start.next_multiple_of(8)..bytes.end).unwrap_or_default())
        };
        let mut addresses = self
            .opaque
            .iter()
            .flat_map(words)
            .filter(|&it| memory.is_address(it) && memory.room_at(it).is_some())
            .peekable();
        let has_any = addresses.peek().is_some();
        let pinned = addresses.find(|&it| memory.is_pinned(it));
        operands.extend(pinned.map(|value| Operand::new(0, value, May::Nothing)));
        has_any
    }

    #[inline(never)]
    fn touch(&self, pointer: &Pointer, value: u64, parameters: &[u8]) -> Option<Touch> {
        let is_zero =
            |bytes: &Range<usize>| parameters.get(bytes.clone()).is_some_and(|it| it.iter().all(|&byte| byte == 0));
        let reach = match pointer.extent {
            Extent::Elements(elements) => return elements.touch(self, pointer, value, parameters),
            Extent::Start => Reach::AtLeast(1),
            // A structure may hold an offset, or a choice between two pointers.
            Extent::StartUnlessOffset if !self.opaque.is_empty() => return None,
            Extent::StartUnlessOffset if self.integers.iter().all(is_zero) => Reach::AtLeast(1),
            Extent::StartUnlessOffset if self.integers.len() == 1 => Reach::Somewhere,
            Extent::Somewhere => Reach::Somewhere,
            Extent::StartUnlessOffset | Extent::Unknown => return None,
        };
        Some(Touch::new(value, 1, pointer.writes, reach))
    }
}

#[inline(always)]
pub(crate) fn word_at(parameters: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*parameters.get(offset..)?.first_chunk()?))
}
