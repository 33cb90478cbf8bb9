//! Turns Rust functions into exported C functions and rows of the resolver's table.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{Error, Result};

/// One version of one driver function.
pub struct Export {
    pub symbol: &'static str,
    /// The first CUDA version at which the function's plain name means this symbol.
    pub since: i32,
    pub address: *const (),
    /// The `_ptds` or `_ptsz` twin, for which stream 0 is the per-thread stream.
    pub per_thread_address: Option<*const ()>,
}

/// Runs a call and gives its `CUresult`, whatever happens in it.
///
/// Passing `symbol` also keeps the optimizer from merging two versions of a function into one address, which would
/// make them indistinguishable to the shim.
#[inline(never)]
pub fn guard(symbol: &'static str, call: &mut dyn FnMut() -> Result) -> u32 {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err(Error::UNKNOWN.because(format_args!("{symbol} hit a bug in cuvet; please report it"))))
        .map_or_else(Error::code, |()| 0)
}

/// Exports each function under the names of its `#[export(symbol / per_thread_twin = since, …)]`, and lists them in
/// the module's `EXPORTS`. A function whose first parameter is `&mut Driver` needs `cuInit` and runs under the lock.
macro_rules! exports {
    ($(
        $(#[doc = $doc:literal])*
        #[export($($symbol:ident $(/ $twin:ident)? = $since:literal),+)]
        fn $name:ident $parameters:tt -> Result $body:block
    )*) => {
        $(
            $(#[doc = $doc])*
            fn $name $parameters -> Result $body
            $(
                exports!(@symbol $symbol LEGACY $name $parameters);
                $(exports!(@symbol $twin PER_THREAD $name $parameters);)?
            )+
        )*

        pub const EXPORTS: &[$crate::export::Export] = &[$($($crate::export::Export {
            symbol: stringify!($symbol),
            since: $since,
            address: $symbol as *const (),
            per_thread_address: exports!(@address $($twin)?),
        },)+)*];
    };
    (@address) => { None };
    (@address $twin:ident) => { Some($twin as *const ()) };
    (
        @symbol $symbol:ident $default:ident $name:ident
        ($gpu:ident: &mut Driver $(, $argument:ident: $type:ty)* $(,)?)
    ) => {
        #[unsafe(no_mangle)]
        pub extern "C" fn $symbol($($argument: $type),*) -> u32 {
            $crate::export::guard(stringify!($symbol), &mut || {
                $crate::driver::enter($crate::stream::$default, &mut |gpu| self::$name(gpu, $($argument),*))
            })
        }
    };
    (@symbol $symbol:ident $default:ident $name:ident ($($argument:ident: $type:ty),* $(,)?)) => {
        #[unsafe(no_mangle)]
        pub extern "C" fn $symbol($($argument: $type),*) -> u32 {
            $crate::export::guard(stringify!($symbol), &mut || self::$name($($argument),*))
        }
    };
}

pub(crate) use exports;
