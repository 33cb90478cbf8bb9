//! The decoded arguments of a library's call.

use super::{Library, LibraryStatus};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LibraryCall<'a> {
    pub library: Library,
    /// The raw status; `None` if the function returns something else, or nothing.
    pub status: Option<u32>,
    #[serde(borrow)]
    pub op: LibraryOp<'a>,
}

impl LibraryCall<'_> {
    pub fn result(&self) -> Option<LibraryStatus> {
        self.status.map(|code| LibraryStatus::new(self.library, code))
    }
}

/// What a call returns through a pointer is 0 if the call failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LibraryOp<'a> {
    /// The arguments are not decoded.
    None,
    /// `name` is that of an NVRTC program.
    Create {
        object: LibraryObject,
        handle: u64,
        name: Option<&'a str>,
    },
    /// The list is empty if the call failed.
    Connect {
        communicators: Vec<Communicator>,
    },
    Destroy {
        object: LibraryObject,
        handle: u64,
    },
    /// A call of which only the handle is decoded.
    Use {
        object: LibraryObject,
        handle: u64,
    },
    /// The handle's later work goes to this stream.
    SetStream {
        handle: u64,
        stream: u64,
    },
    SetWorkspace {
        handle: u64,
        workspace: Workspace,
    },
    /// The library's answer to how much workspace a task must have.
    WorkspaceNeed {
        handle: u64,
        task: Task,
        bytes: u64,
    },
    /// Work that takes a plan, a workspace or a stream. With no `stream`, it goes to the handle's.
    Run {
        handle: u64,
        task: Option<Task>,
        workspace: Option<Workspace>,
        stream: Option<u64>,
    },
    /// An NCCL collective, send or receive.
    Collective {
        communicator: u64,
        stream: u64,
        send: Option<Buffer>,
        receive: Option<Buffer>,
    },
    GroupStart,
    GroupEnd,
    /// `log` is the start of the compiler's, if the compilation failed.
    Compile {
        program: u64,
        log: Option<&'a str>,
    },
    /// A product of cuBLAS or cuBLASLt. It writes the last of `matrices`, and reads the others. With no `stream`, it
    /// goes to the handle's.
    Product {
        handle: u64,
        matrices: Vec<Matrix>,
        workspace: Option<Workspace>,
        stream: Option<u64>,
    },
    /// Work of cuDNN, with the addresses at which its tensors start.
    Tensors {
        inputs: Vec<u64>,
        outputs: Vec<u64>,
    },
    /// Puts the addresses of a graph's tensors into one of cuDNN's variant packs.
    SetPack {
        pack: u64,
        addresses: Vec<u64>,
    },
    /// Work of cuDNN on the tensors of a pack. Nothing says which of them it writes.
    RunPack {
        pack: u64,
    },
    /// Arguments of a kind that a later release added.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LibraryObject {
    Handle,
    Plan,
    /// Of a cuSPARSE matrix or vector.
    Descriptor,
    Communicator,
    Program,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Communicator {
    /// 0 if NCCL fills it in only after the call.
    pub handle: u64,
    /// Its rank, and how many there are, if the arguments tell.
    pub rank: Option<(i32, i32)>,
    /// `None` unless the arguments name one.
    pub device: Option<i32>,
}

/// What decides how much workspace a call needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Task {
    Plan(u64),
    /// `variant` is a hash of the routine, its transpositions, its compute type and its algorithm.
    Operands {
        descriptors: [u64; 3],
        variant: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workspace {
    pub address: u64,
    /// `None` if the function is not told.
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buffer {
    pub address: u64,
    /// An element of an unknown type counts as one byte.
    pub bytes: u64,
    /// It holds `bytes` for each rank.
    pub per_rank: bool,
    /// Only this rank uses it.
    pub root: Option<i32>,
}

/// A batch of matrices or vectors, by columns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Matrix {
    pub address: u64,
    /// The bytes of a column, the number of columns, and the number of matrices. `None` if the call does not tell.
    pub size: Option<[u64; 3]>,
    /// The bytes from one column to the next, and from one matrix to the next.
    pub pitches: [u64; 2],
}

impl Matrix {
    /// From its first byte to its last, if that is known.
    pub fn extent(&self) -> Option<u64> {
        let [column, columns, count] = self.size.filter(|size| !size.contains(&0))?;
        let within = (columns - 1).saturating_mul(self.pitches[0]).saturating_add(column);
        Some((count - 1).saturating_mul(self.pitches[1]).saturating_add(within))
    }
}
