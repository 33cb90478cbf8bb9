//! cuvet's event model and trace format. `docs/trace-format.md` documents the bytes.

mod error_kind;
mod event;
mod host_check;
mod hot;
#[doc(hidden)]
pub mod interval_map;
mod kernel_code;
#[doc(hidden)]
pub mod launch_range;
pub mod library;
mod op;
mod pool_change;
mod probe;
mod range_name;
mod record;
mod redzone;
mod runtime_errors;
#[doc(hidden)]
pub mod spool;
mod stored_transfer;
mod subject;

#[cfg(feature = "files")]
mod files;

pub use error_kind::CudaErrorKind;
pub use event::{Aspect, Call, Checksum, Ending, Event, Fact, FrameKind, Origin, Parameter, SourceLine};
#[cfg(feature = "files")]
pub use files::{ReadError, Redactor, Writer, read, read_opened};
pub use host_check::HostCheck;
pub use kernel_code::{Effect, KernelCode, Operation, Operator, PointerUse, Term, ThreadAccess};
pub use op::{Alloc, Fill, Launch, Location, Memory, Node, Op, Place, Release, Space, Transfer};
pub use pool_change::{Heap, PoolChange};
pub use probe::{Fault, FaultKind, Footprint, Probe, Span, Traffic};
#[doc(hidden)]
pub use range_name::is_numbered;
pub use redzone::{Damage, Redzone};
pub use subject::Subject;
