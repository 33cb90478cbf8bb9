//! What a launch does with the contents of memory: which it is certain to read, and which it may change.

use super::threads::{FIRST_THREAD, Value};
use super::{Addresses, Extent, May, Operand, Reach, Signature, Writes, pytorch, types, word_at};
use cuvet_traces::{KernelCode, Launch};

/// A smaller word that is added into an address is an offset.
const LEAST_POINTER: u64 = 1 << 32;
/// Of a tensor, but for a complex one.
const LARGEST_ELEMENT: u64 = 8;
/// PyTorch's kernels that only pass an input on, or may pass over it. Correct programs give them empty tensors.
const MOVING: [&str; 6] =
    ["addr_kernel", "quantize_tensor", "copy_kernel", "where_kernel", "masked_fill", "index_elementwise_kernel"];

/// What PyTorch's conventions say of one of its kernels.
#[derive(Clone, Copy, Default)]
pub(super) struct Conduct {
    /// Each pointer that it writes through is a word of its parameters, and none comes from a table.
    confines_writes: bool,
    computes_with_inputs: bool,
    /// It only copies its inputs into its output.
    copies: bool,
}

impl Conduct {
    pub fn of(name: &str, kinds: Option<&[String]>) -> Self {
        let may_be_table = |target: &str| target.contains('*') || target.contains("::") && !target.starts_with("c10::");
        let is_pointwise = ["elementwise_kernel", "reduce_kernel"].iter().any(|it| name.contains(it));
        let has_no_table = kinds.map(|all| !all.iter().filter_map(|it| types::target_of(it)).any(may_be_table));
        Self {
            confines_writes: pytorch::is_kernel(name) && has_no_table.unwrap_or(is_pointwise),
            computes_with_inputs: pytorch::is_kernel(name)
                && (is_pointwise || pytorch::NORMALIZING.iter().any(|it| name.contains(it)))
                && !MOVING.iter().any(|it| name.contains(it)),
            copies: ["CatArrayBatchedCopy", "_copy_kernel_cuda"].iter().any(|it| name.contains(it)),
        }
    }
}

/// An access that the first thread of a launch makes or may make.
struct Access {
    address: u64,
    is_certain: bool,
    reads_earlier_value: bool,
}

impl Signature {
    /// Whether all that the launch can write is in the allocations that a word of its parameters or one of
    /// [`Self::other_targets`] points into.
    #[inline(always)]
    pub fn confines_writes(&self, parameters: &[u8], memory: &impl Addresses) -> bool {
        let is_placed = |word: u64| word < LEAST_POINTER || memory.room_at(word).is_some();
        let by_code = |code: &KernelCode| code.confines_writes && changed_pointers(code, parameters).all(is_placed);
        self.code.as_ref().map_or(self.conduct.confines_writes, by_code)
            && self.layout.last().is_none_or(|it| it.offset as usize + it.size as usize <= parameters.len())
    }

    /// Its output, if it is a copy or a concatenation, and for a copy how many bytes it reads at most.
    #[inline(always)]
    pub fn copy_target(&self, parameters: &[u8]) -> Option<(u64, Option<u64>)> {
        let output = self.conduct.copies.then(|| self.pointers.iter().find(|it| it.may == May::Write))??;
        let elements = parameters.first_chunk().filter(|_| matches!(output.extent, Extent::Elements(_)));
        Some((
            word_at(parameters, output.offset)?,
            elements.map(|it| LARGEST_ELEMENT * u64::from(u32::from_le_bytes(*it))),
        ))
    }

    /// The pointers through which its code has a store or an atomic, if that is known.
    pub fn changed(&self, parameters: &[u8]) -> Option<impl Iterator<Item = u64>> {
        Some(changed_pointers(self.code.as_ref()?, parameters))
    }

    /// A pointer may stand just outside its array: before it for indices from 1, or behind it for negative ones.
    pub fn other_targets(&self, launch: &Launch, memory: &impl Addresses) -> Vec<u64> {
        let Some(code) = &self.code else { return Vec::new() };
        let mut targets = Vec::from_iter(self.accesses(code, launch, memory).map(|it| it.address));
        for pointer in changed_pointers(code, launch.parameters) {
            if !targets.iter().any(|&it| is_within(pointer, it, memory)) {
                targets.push(pointer.wrapping_sub(1));
            }
        }
        targets
    }

    /// The parameter and the address of each read that is certain to see what was there before the launch.
    pub fn certain_reads(&self, launch: &Launch, memory: &impl Addresses) -> Vec<(usize, u64)> {
        let Some(code) = &self.code else {
            let mut operands = Vec::new();
            if self.conduct.computes_with_inputs {
                self.operands(launch, memory, &mut operands);
            }
            let reads = |it: &&Operand| {
                it.may == May::Read
                    && it.touch.is_some_and(|it| it.writes == Writes::No && it.reach != Reach::Somewhere)
            };
            return operands.iter().filter(reads).map(|it| (it.index, it.value)).collect();
        };
        let reads = self.accesses(code, launch, memory).filter(|it| it.is_certain && it.reads_earlier_value);
        let through_one_pointer = |Access { address, .. }| {
            let pointers =
                code.pointers.iter().filter_map(|it| Some((it, word_at(launch.parameters, it.offset as usize)?)));
            let near = Vec::from_iter(pointers.filter(|&(_, it)| is_within(it.min(address), it.max(address), memory)));
            // A store through another pointer into the allocation may come first.
            let (own, _) = near.first().filter(|_| near.len() == 1 || near.iter().all(|it| !it.0.may_change))?;
            Some((self.parameter_at(own.offset as usize)?, address))
        };
        reads.filter_map(through_one_pointer).collect()
    }

    /// The parameter and the value of each pointer that the first thread is certain to follow.
    pub fn followed_pointers(&self, launch: &Launch, memory: &impl Addresses) -> Vec<(usize, u64)> {
        const NEAR: u64 = 4096;
        let Some(code) = &self.code else { return Vec::new() };
        let pointer = |Access { address, .. }| {
            let all = code
                .pointers
                .iter()
                .filter_map(|it| Some((word_at(launch.parameters, it.offset as usize)?, it.offset)));
            let (value, offset) = all.filter(|&(value, _)| address.wrapping_sub(value) < NEAR).max()?;
            Some((self.parameter_at(offset as usize)?, value))
        };
        self.accesses(code, launch, memory).filter(|it| it.is_certain).filter_map(pointer).collect()
    }

    fn accesses(&self, code: &KernelCode, launch: &Launch, memory: &impl Addresses) -> impl Iterator<Item = Access> {
        let values = self.evaluate(code, launch, FIRST_THREAD, memory);
        code.accesses.iter().filter_map(move |access| {
            let known = |term: u32| values.get(term as usize).copied().and_then(Value::known);
            Some(Access {
                address: known(access.address)?,
                is_certain: known(access.condition).is_some_and(|it| it & 1 == 1),
                reads_earlier_value: access.reads_earlier_value,
            })
        })
    }
}

fn changed_pointers(code: &KernelCode, parameters: &[u8]) -> impl Iterator<Item = u64> {
    code.pointers.iter().filter(|it| it.may_change).filter_map(|it| word_at(parameters, it.offset as usize))
}

/// Whether `address` is at or after `pointer`, in the same allocation.
fn is_within(pointer: u64, address: u64, memory: &impl Addresses) -> bool {
    memory.room_at(pointer).is_some_and(|room| address.wrapping_sub(pointer) < room)
}
