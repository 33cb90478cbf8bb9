//! For layers that keep objects of their own in the program's contexts, and must not use them once those have ended.

use crate::interpose::{Outcome, current_context, own};
use crate::table::Function;
use cuvet_traces::CudaErrorKind;

const LEGACY_STREAM: u64 = 1;
pub const PER_THREAD_STREAM: u64 = 2;

#[derive(Clone, Copy)]
pub struct Identity {
    pub device: i32,
    is_primary: bool,
}

/// What a call may end.
#[derive(Clone, Copy)]
pub enum Ending {
    Context(u64),
    /// A device's primary context, if this is its last reference.
    Release(i32),
    Reset(i32),
}

impl Identity {
    /// Refuses a green context, whose end does not name it.
    pub fn of_current() -> Outcome<Self> {
        let (mut device, mut green, mut primary) = (0i32, 0u64, 0u64);
        if own!(cuStreamGetGreenCtx(LEGACY_STREAM, &raw mut green)).is_ok() && green != 0 {
            return Err(CudaErrorKind::NotSupported);
        }
        own!(cuCtxGetDevice(&raw mut device))?;
        if is_active(device) {
            own!(cuDevicePrimaryCtxRetain(&raw mut primary, device))?;
            own!(cuDevicePrimaryCtxRelease_v2(device))?;
        }
        Ok(Self { device, is_primary: current_context() == Some(primary) })
    }
}

impl Ending {
    pub fn concerns(self, context: u64, identity: Identity) -> bool {
        match self {
            Self::Context(named) => named == context,
            Self::Release(device) | Self::Reset(device) => identity.is_primary && identity.device == device,
        }
    }

    /// Takes the call's result. A context that has faulted can end although the call returns its error.
    pub fn has_happened(self, code: u32) -> bool {
        use CudaErrorKind::{InvalidContext, InvalidValue, NotPermitted};
        let is_refused = matches!(CudaErrorKind::from_code(code), InvalidContext | InvalidValue | NotPermitted);
        !is_refused && !matches!(self, Self::Release(device) if is_active(device))
    }
}

pub fn is_active(device: i32) -> bool {
    let (mut flags, mut active) = (0u32, 0i32);
    own!(cuDevicePrimaryCtxGetState(device, &raw mut flags, &raw mut active)).is_ok() && active != 0
}

/// The handle that names, to any function, the stream that `function` means by `handle`.
pub fn stream_of(function: Function, handle: u64) -> u64 {
    match handle {
        0 if function.is_per_thread() => PER_THREAD_STREAM,
        0 => LEGACY_STREAM,
        _ => handle,
    }
}

/// Tells streams apart, those of different threads that share a handle too.
pub fn stream_key(stream: u64) -> (u64, u64) {
    // SAFETY: has no preconditions.
    (stream, if stream == PER_THREAD_STREAM { unsafe { libc::gettid() as u64 } } else { 0 })
}

pub fn context_of(stream: u64) -> Outcome<u64> {
    let mut context = 0u64;
    own!(cuStreamGetCtx(stream, &raw mut context)).map(|()| context)
}
