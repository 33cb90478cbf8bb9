//! Works out which accesses some threads of a launch make, from its kernel's terms.

use super::{Addresses, Signature, word_at};
use cuvet_traces::{Effect, KernelCode, Launch, Operation, Operator, Parameter, Term, ThreadAccess};

/// Its place along each axis of its block, and its block's along each of the grid.
pub(super) type Thread = [u64; 6];
pub(super) const FIRST_THREAD: Thread = [0; 6];
/// Threads may share the work by their place, as those of a `cat` each take one input. These are sampled besides the
/// first, in eighths of the way through a block and through the grid.
const SAMPLED_PLACES: [[u64; 2]; 9] = [[8, 8], [0, 8], [8, 0], [4, 4], [6, 2], [2, 6], [3, 1], [1, 5], [7, 3]];
/// And so is the first thread of up to this many blocks that the code singles out.
const MOST_NAMED_BLOCKS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value {
    Known(u64),
    /// This address plus an unknown index.
    Near(u64),
    /// A field of a structure, which a packed trace does not keep.
    Field,
    Unknown,
}

impl Value {
    pub(super) fn known(self) -> Option<u64> {
        if let Self::Known(value) = self { Some(value) } else { None }
    }
}

/// What the sampled threads of a launch do. A set of pointers has a bit for each, by its place in the code's pointers.
pub(super) struct Sample<'c> {
    /// Their accesses, each with its address.
    pub made: Vec<(&'c ThreadAccess, Value)>,
    /// The pointers of which the code has accesses, and they skip them all.
    pub idle: u64,
    /// Those of which they skip or may skip them all.
    pub uncertain: u64,
}

impl Signature {
    pub(super) fn sample_accesses<'c>(
        &self,
        code: &'c KernelCode,
        launch: &Launch,
        memory: &impl Addresses,
    ) -> Sample<'c> {
        // The pointers of reads, and those of writes.
        let (mut made, mut named, mut used) = (Vec::new(), [0; 2], [0; 2]);
        let (mut values, mut others) = (self.evaluate(code, launch, FIRST_THREAD, memory), None);
        let (mut pending, mut certain) = (None, 0);
        loop {
            let value = |term: u32| values.get(term as usize).copied().unwrap_or(Value::Unknown);
            let is_pending = |&(_, roots): &(_, &u64)| pending.is_none_or(|it: u64| it & roots != 0);
            for (access, &roots) in code.accesses.iter().zip(&self.roots).filter(is_pending) {
                let is_made = value(access.condition).known().map(|it| it & 1 == 1);
                if is_made == Some(true) {
                    made.push((access, value(access.address)));
                    certain |= roots;
                }
                named[usize::from(access.effect != Effect::Read)] |= roots;
                used[usize::from(access.effect != Effect::Read)] |= match value(access.address) {
                    _ if is_made == Some(false) => 0,
                    Value::Known(address) | Value::Near(address) if !roots.is_power_of_two() => {
                        chosen_root(code, roots, (launch, address), memory).unwrap_or(roots)
                    }
                    _ => roots,
                };
            }
            if *pending.insert(named[0] & !(used[0] | used[1]) | named[1] & !used[1]) == 0 {
                break;
            }
            let Some(thread) = others.get_or_insert_with(|| other_threads(code, launch, &values).into_iter()).next()
            else {
                break;
            };
            values = self.evaluate(code, launch, thread, memory);
        }
        let named = named[0] | named[1];
        Sample { made, idle: named & !(used[0] | used[1]), uncertain: named & !certain }
    }

    /// The position of the parameter that holds this byte, if that is larger than a word.
    pub(super) fn structure_at(&self, offset: u32) -> Option<usize> {
        let holds =
            |it: &Parameter| it.size > 8 && offset.checked_sub(it.offset).is_some_and(|within| within < it.size);
        self.layout.iter().position(holds)
    }

    pub(super) fn evaluate(
        &self,
        code: &KernelCode,
        launch: &Launch,
        thread: Thread,
        memory: &impl Addresses,
    ) -> Vec<Value> {
        let sizes = sizes_of(launch);
        let [size, index] = [sizes, thread].map(|all| move |axis: usize| all.get(axis).copied());
        let mut values = Vec::<Value>::with_capacity(code.terms.len());
        for term in &code.terms {
            let at = |term: u32| values.get(term as usize).copied().unwrap_or(Value::Unknown);
            let value = match *term {
                Term::Constant(value) => Value::Known(value),
                Term::Parameter { offset, bytes } => {
                    let bytes = launch.parameters.get(offset as usize..).and_then(|it| it.get(..bytes.into()));
                    match bytes.map(|it| it.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))) {
                        Some(value) if self.structure_at(offset).is_none() || memory.is_address(value) => {
                            Value::Known(value)
                        }
                        _ => Value::Field,
                    }
                }
                Term::Size(axis) => size(axis.into()).map_or(Value::Unknown, Value::Known),
                Term::Index(axis) => index(axis.into()).map_or(Value::Unknown, Value::Known),
                Term::Lane => (0..3)
                    .try_rfold(0, |lane, axis| Some((lane * size(axis)? + index(axis)?) % 32))
                    .map_or(Value::Unknown, Value::Known),
                Term::Operation(operation, left, right) => apply(operation, at(left), at(right), memory),
                Term::Choice(predicate, yes, no) => match at(predicate) {
                    Value::Known(holds) => at([no, yes][holds as usize & 1]),
                    _ => Value::Unknown,
                },
                _ => Value::Unknown,
            };
            values.push(value);
        }
        values
    }
}

fn sizes_of(launch: &Launch) -> [u64; 6] {
    std::array::from_fn(|axis| [launch.block, launch.grid][axis / 3][axis % 3].into())
}

/// `values` are those of the first thread. A fused `_foreach` kernel compares its block's index with where each
/// tensor's blocks end.
fn other_threads(code: &KernelCode, launch: &Launch, values: &[Value]) -> Vec<Thread> {
    let sizes = sizes_of(launch);
    let spread = SAMPLED_PLACES.map(|eighths| {
        std::array::from_fn(|axis| (sizes[axis] * eighths[axis / 3] / 8).min(sizes[axis].saturating_sub(1)))
    });
    let is_block = |term: u32| code.terms.get(term as usize) == Some(&Term::Index(3));
    let named = code.terms.iter().filter_map(|term| match *term {
        Term::Operation(Operation { operator: operator @ (Operator::Less | Operator::Equal), .. }, left, right) => {
            let bound = values.get(if is_block(left) { right } else { left } as usize)?.known()?;
            let is_after = operator == Operator::Less && is_block(right);
            (is_block(left) || is_block(right)).then(|| bound.wrapping_add(is_after.into()))
        }
        _ => None,
    });
    let named = named.filter(|&it| it < sizes[3]).take(MOST_NAMED_BLOCKS).map(|block| [0, 0, 0, block, 0, 0]);
    spread.into_iter().chain(named).collect()
}

/// For each access, the pointers that are added into its address, a bit each by their place in the code's pointers.
pub(super) fn roots_of_accesses(code: &KernelCode) -> Vec<u64> {
    let at = |roots: &[u64], term: u32| roots.get(term as usize).copied().unwrap_or(0);
    let mut roots = Vec::new();
    for term in &code.terms {
        roots.push(match *term {
            Term::Parameter { offset, bytes: 8 } => {
                code.pointers.iter().take(64).position(|it| it.offset == offset).map_or(0, |place| 1 << place)
            }
            Term::Operation(_, left, right) | Term::Choice(_, left, right) => at(&roots, left) | at(&roots, right),
            _ => 0,
        });
    }
    code.accesses.iter().map(|it| at(&roots, it.address)).collect()
}

/// The one of several roots that an address has come from, as in `flag ? a : b`.
fn chosen_root(
    code: &KernelCode,
    roots: u64,
    (launch, address): (&Launch, u64),
    memory: &impl Addresses,
) -> Option<u64> {
    let values = (0..64).zip(&code.pointers).filter(|(place, _)| roots >> place & 1 == 1);
    let values = values.filter_map(|(place, it)| Some((word_at(launch.parameters, it.offset as usize)?, 1 << place)));
    values.filter(|&(value, _)| value <= address && memory.is_address(value)).max().map(|(_, root)| root)
}

fn apply(operation: Operation, left: Value, right: Value, memory: &impl Addresses) -> Value {
    use Value::*;
    match (operation.operator, left, right) {
        (Operator::Or, Field, Known(0)) => Field,
        // A field that bounds the first thread's index from above is a size, and a launch for no elements is rare.
        (Operator::Less, Known(0), Field) | (Operator::Less, Field, Known(1)) => Known((right == Field).into()),
        (Operator::Add, Near(address), Known(_) | Unknown) | (Operator::Add, Known(_) | Unknown, Near(address)) => {
            Near(address)
        }
        (Operator::Add, Known(address), Unknown) | (Operator::Add, Unknown, Known(address))
            if memory.is_address(address) =>
        {
            Near(address)
        }
        _ => operation.apply(left.known(), right.known()).map_or(Unknown, Known),
    }
}
