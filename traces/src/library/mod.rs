//! The libraries above the driver whose calls a trace holds.
//!
//! The order of variants and fields, here and in `op`, is the file format: only append variants.

mod op;
mod request;
mod status;

pub use op::{Buffer, Communicator, LibraryCall, LibraryObject, LibraryOp, Matrix, Task, Workspace};
pub use request::Request;
pub use status::{CublasStatus, CudnnStatus, CusparseStatus, CutensorStatus, LibraryStatus, NcclStatus, NvrtcStatus};

use serde::{Deserialize, Serialize};
use std::fmt;

/// The libraries that cuDNN loads, after `libcudnn_`.
const CUDNN_PARTS: [&str; 6] = ["adv", "cnn", "engines", "graph", "heuristic", "ops"];

/// Displayed as its makers spell it. In JSON and in options it is in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Library {
    Nvrtc,
    /// With cuBLASLt and cuBLASXt.
    Cublas,
    Cusparse,
    Cutensor,
    Nccl,
    Cudnn,
    /// One that a later release added.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("`{0}` is no library that cuvet records; list some of {names}, with commas between, or give `all` or `none`",
    names = Vec::from_iter(Library::ALL.iter().map(|library| library.name())).join(", "))]
pub struct UnknownLibrary(String);

impl Library {
    pub const ALL: &[Self] = &[Self::Nvrtc, Self::Cublas, Self::Cusparse, Self::Cutensor, Self::Nccl, Self::Cudnn];

    /// In lower case, which is also how the names of its functions start.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Nvrtc => "nvrtc",
            Self::Cublas => "cublas",
            Self::Cusparse => "cusparse",
            Self::Cutensor => "cutensor",
            Self::Nccl => "nccl",
            Self::Cudnn => "cudnn",
            Self::Unknown => "unknown",
        }
    }

    /// Reads `all`, `none`, or names with commas between them, in any letter case.
    pub fn parse_list(list: &str) -> Result<Vec<Self>, UnknownLibrary> {
        let named = |name: &str| {
            let library = Self::ALL.iter().find(|library| library.name().eq_ignore_ascii_case(name));
            library.copied().ok_or_else(|| UnknownLibrary(name.into()))
        };
        match list.trim().to_ascii_lowercase().as_str() {
            "all" => Ok(Self::ALL.into()),
            "none" => Ok(Vec::new()),
            _ => list.split(',').map(str::trim).map(named).collect(),
        }
    }

    /// The library with this soname or path. Python wheels put a hash in it: `libcublas-1a2b3c4d.so.12`.
    #[doc(hidden)]
    pub fn of_file(path: &str) -> Option<Self> {
        let mut parts = path.rsplit('/').next()?.strip_prefix("lib")?.split('.').next()?.split('-');
        let is_hash = |part: &str| part.len() >= 8 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
        match parts.next().filter(|_| parts.all(is_hash))? {
            "cublasLt" => Some(Self::Cublas),
            stem if stem.starts_with("cudnn_") && CUDNN_PARTS.iter().any(|it| stem[6..].starts_with(it)) => {
                Some(Self::Cudnn)
            }
            stem => Self::ALL.iter().copied().find(|library| library.name() == stem),
        }
    }
}

impl fmt::Display for Library {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Nvrtc => "NVRTC",
            Self::Cublas => "cuBLAS",
            Self::Cusparse => "cuSPARSE",
            Self::Cutensor => "cuTENSOR",
            Self::Nccl => "NCCL",
            Self::Cudnn => "cuDNN",
            Self::Unknown => "an unknown library",
        })
    }
}
