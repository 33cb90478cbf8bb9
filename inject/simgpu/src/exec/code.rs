//! The decoded form of a function.
//!
//! Every operand is a register of 64 bits: constants, addresses and special registers are seeded into registers when
//! a function is entered. Bits above a value's type are arbitrary, so whoever reads a register narrows it.

use super::counts::Counter;
use super::types::Type;
use cuvet_ptx::syntax::Span;

pub(super) const WARP_SIZE: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Register(pub u32);

impl Register {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a launch needs to know about a kernel, beyond what the driver does.
pub(super) struct Entry {
    pub function: usize,
    /// By the number in [`Seed::Shared`]. Sorted, and only for the variables that the kernel can reach.
    pub shared_offsets: Vec<(usize, u64)>,
    pub dynamic_shared_offset: u64,
}

#[derive(Default)]
pub(super) struct Function {
    pub operations: Vec<Operation>,
    /// For each operation, the statement that it came from.
    pub origins: Vec<Span>,
    pub register_count: u32,
    pub seeds: Vec<(Register, Seed)>,
    pub frame_bytes: usize,
    pub frame_alignment: usize,
    pub parameters: Vec<Slot>,
    pub returns: Vec<Slot>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Seed {
    Constant(u64),
    /// The address of a module's variable, by its index.
    Global(usize),
    /// The address of a shared variable, by its number in the module.
    Shared(usize),
    DynamicShared,
    /// The local address of this offset in the function's frame.
    Frame(usize),
    Special(Special),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    Warp,
    /// The lanes below, at and above the thread's own.
    LaneMask([bool; 3]),
    DynamicSharedBytes,
    TotalSharedBytes,
}

/// Where a call's argument or result is kept.
#[derive(Clone, Copy)]
pub(super) enum Slot {
    Register(Register),
    Frame { offset: usize, size: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Space {
    Generic,
    Global,
    Const,
    Shared,
    Local,
    /// A kernel's parameters. Those of a call are in local memory.
    Param,
}

impl Space {
    /// Where the space begins among generic addresses. The windows are above all that a host pointer can be.
    pub const fn window(self) -> u64 {
        match self {
            Space::Generic | Space::Global => 0,
            Space::Shared => 0x5100 << 48,
            Space::Local => 0x5200 << 48,
            Space::Param => 0x5300 << 48,
            Space::Const => 0x5400 << 48,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Address {
    pub space: Space,
    pub base: Register,
    pub offset: u64,
}

impl Address {
    pub fn of(&self, rows: &[Row], lane: usize) -> u64 {
        rows[self.base.index()][lane].wrapping_add(self.offset)
    }
}

/// One register of every lane.
pub(super) type Row = [u64; WARP_SIZE];

/// Works on a frame's registers, for the lanes in a mask.
pub(super) type Compute = Box<dyn Fn(&mut [Row], u32) + Send + Sync>;

/// Gives an atomic's new value from the old one and the two inputs.
pub(super) type Update = Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>;

pub(super) enum Operation {
    Compute(Compute),
    Branch {
        condition: Register,
        when: bool,
        target: usize,
    },
    Load {
        address: Address,
        element: Type,
        results: Box<[Register]>,
    },
    Store {
        address: Address,
        element: Type,
        inputs: Box<[Register]>,
    },
    Atomic {
        address: Address,
        element: Type,
        update: Update,
        result: Register,
        inputs: [Register; 2],
    },
    /// Writes `size` bytes: the number in `read` from the source, then zeros.
    Copy {
        to: Address,
        from: Address,
        size: usize,
        read: Register,
    },
    Count {
        counter: Counter,
        amount: Register,
    },
    Barrier(Box<Barrier>),
    Collective(Box<Collective>),
    Call(Box<Call>),
    Return,
    Exit,
    Trap,
}

pub(super) struct Barrier {
    pub id: Register,
    /// `None` for the whole block.
    pub thread_count: Option<Register>,
    pub reduction: Option<Reduction>,
}

pub(super) struct Reduction {
    pub predicate: Register,
    pub result: Register,
    /// From the number of true predicates and the number of threads.
    pub formula: fn(u64, u64) -> u64,
}

/// An instruction that the lanes of a warp execute together.
pub(super) struct Collective {
    /// Lanes meet only at instructions of the same name.
    pub name: String,
    /// `None` for the lanes that are at the instruction together.
    pub mask: Option<Register>,
    pub inputs: Vec<Register>,
    pub results: Vec<Register>,
    pub formula: LaneFormula,
}

/// Gives the results of one lane.
pub(super) type LaneFormula = Box<dyn Fn(&Exchange, usize) -> [u64; 4] + Send + Sync>;

pub(super) struct Exchange {
    pub members: u32,
    /// By lane. The largest `mma` has ten.
    pub inputs: [[u64; 10]; WARP_SIZE],
}

pub(super) fn lanes(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lane)
    })
}

const CODE_START: u64 = 0x5500 << 48;

pub(super) fn function_address(index: usize) -> u64 {
    CODE_START + index as u64
}

/// The index that a function at this address would have.
pub(super) fn function_at(address: u64) -> usize {
    address.wrapping_sub(CODE_START) as usize
}

#[derive(Clone, Copy)]
pub(super) enum Callee {
    Function(usize),
    Pointer(Register),
    Malloc,
    Free,
}

pub(super) struct Call {
    pub callee: Callee,
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
}
