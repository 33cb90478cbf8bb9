//! Executes PTX on the processor.
//!
//! A module is decoded once into operations on numbered registers. A launch runs its blocks one after another, and a
//! block's warps in turn, each until it must wait for others; so results are the same in every run, and a kernel
//! whose blocks wait for each other never ends. Approximate instructions give the nearest result, not a GPU's bits.
//!
//! It executes integer, predicate, f16, bf16, f32 and f64 instructions, vector loads and stores, all state spaces,
//! barriers, atomics, warp shuffles and votes, `cp.async`, direct and indirect calls, and `mma` m16n8k8 and m16n8k16.
//! `malloc` and `free` use a heap that the host's calls do not know.
//!
//! A warp's lanes run together. After a branch, those that are earliest in the text or deepest in calls go first, so
//! they meet again where the paths join, provided that neither path lies after that place.
//!
//! Launching a kernel that can reach an instruction that is invalid or not supported fails with
//! `CUDA_ERROR_NOT_SUPPORTED`, and prints the line. A module with no other kernels is refused with
//! `CUDA_ERROR_INVALID_PTX`.
//!
//! | The kernel | Code |
//! |---|---|
//! | touches memory that its context cannot reach, or frees what `malloc` did not give | 700 `ILLEGAL_ADDRESS` |
//! | makes a misaligned access | 716 `MISALIGNED_ADDRESS` |
//! | reaches an instruction that cannot be executed | 715 `ILLEGAL_INSTRUCTION` |
//! | executes `trap` | 719 `LAUNCH_FAILED` |

mod block;
mod code;
mod compile;
mod counts;
mod decode;
mod memory;
mod rounding;
mod scope;
#[cfg(test)]
mod tests;
mod thread;
mod types;
mod variables;
mod warp;

pub(crate) use counts::Counts;

pub(crate) struct Program {
    /// Kept to quote the instruction in a fault.
    source: String,
    functions: Vec<code::Function>,
    kernels: Vec<KernelInfo>,
    /// Parallel to `kernels`.
    entries: Vec<code::Entry>,
    globals: Vec<GlobalInfo>,
    /// All zero, if launches are counted.
    counts: Option<Counts>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub(crate) struct CompileError {
    line: usize,
    message: String,
}

#[derive(Clone, Debug)]
pub(crate) struct KernelInfo {
    pub name: String,
    /// `(offset, size)` in bytes.
    pub parameters: Vec<(u32, u32)>,
    pub shared_bytes: u32,
    pub max_threads: Option<u32>,
    /// Why it cannot run.
    pub refusal: Option<CompileError>,
}

/// A `.global` or `.const` variable, for the driver to allocate.
#[derive(Clone, Debug)]
pub(crate) struct GlobalInfo {
    pub name: String,
    pub size: u64,
    pub align: u64,
    /// `size` bytes.
    initial: Vec<u8>,
    pointers: Vec<Pointer>,
}

/// A word of a variable's first value to which another variable's address is added.
#[derive(Clone, Copy, Debug)]
struct Pointer {
    offset: usize,
    target: usize,
}

/// The driver has checked the geometry and sizes against the device's limits.
pub(crate) struct Launch<'a> {
    /// An index into [`Program::kernels`].
    pub kernel: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub parameters: &'a [u8],
    /// Parallel to [`Program::globals`].
    pub global_addresses: &'a [u64],
}

/// `len` bytes that a kernel sees at `start` and that lie at `host`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    pub start: u64,
    pub len: u64,
    pub host: *mut u8,
    pub writable: bool,
}

/// # Safety
///
/// Until the launch ends, a returned region must stay valid for reads, and for writes if it is `writable`.
pub(crate) unsafe trait GlobalMemory {
    /// The accessible range that holds `address`. A range that does not counts as none.
    fn region(&mut self, address: u64) -> Option<Region>;

    /// Takes a block of the device heap, if there is room.
    fn malloc(&mut self, size: u64) -> Option<u64>;

    /// Returns a block of the device heap; false if there is none at `address`.
    fn free(&mut self, address: u64) -> bool;
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    IllegalAddress,
    MisalignedAddress,
    IllegalInstruction,
    Trap,
}

impl Program {
    /// Links the inputs. A kernel that cannot run is an error only if none can.
    pub fn compile(inputs: &[&str], is_counted: bool) -> Result<Program, CompileError> {
        compile::program(inputs, is_counted.then(Counts::default))
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn kernels(&self) -> &[KernelInfo] {
        &self.kernels
    }

    pub fn globals(&self) -> &[GlobalInfo] {
        &self.globals
    }

    /// The counts go as far as a fault, and are zero unless the program was compiled to keep them.
    pub fn run(&self, launch: &Launch, memory: &mut dyn GlobalMemory) -> (Result<(), Fault>, Counts) {
        let mut memory = memory::Memory::new(memory, launch.parameters, self.shared_bytes(launch));
        memory.counts = self.counts.clone().unwrap_or_default();
        (block::run_grid(self, launch, &mut memory), memory.counts)
    }

    fn shared_bytes(&self, launch: &Launch) -> usize {
        match launch.dynamic_shared_bytes {
            0 => self.kernels[launch.kernel].shared_bytes as usize,
            dynamic => self.entries[launch.kernel].dynamic_shared_offset as usize + dynamic as usize,
        }
    }
}

/// The statement at `span` on one line, cut to a length that suits a message.
fn quote(source: &str, span: &cuvet_ptx::syntax::Span) -> String {
    let words: Vec<&str> = source[span.clone()].split_whitespace().take(32).collect();
    format!("`{:.120}`", words.join(" "))
}
