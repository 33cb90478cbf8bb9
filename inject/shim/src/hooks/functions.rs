//! Makes the hook table's lines into [`Function`]s, with their properties and typed pointers.

use super::*;
use cuvet_traces::Op;
use std::ffi::{c_char, c_void};
use std::marker::PhantomData;

/// What a line of the table may say in brackets.
pub struct Traits {
    /// Programs call it all the time, so its wrapper has the recording compiled in. Each makes the build slower.
    pub quick: bool,
    /// With `quick`: it only asks, never waits, and nearly always gets the same answer as the last time.
    pub repeats: bool,
    /// It has no stack if it succeeds, so none is taken before it. That goes without saying for one that `repeats`.
    pub stackless: bool,
    /// Its success shows that work has ended. A blocking copy need not say so.
    waits: bool,
    /// Managed memory may lose its contents.
    pub discards: bool,
}

/// A function whose pointer has the type `P`.
#[derive(Clone, Copy)]
pub struct Signature<P>(pub Function, PhantomData<P>);

impl<P> Signature<P> {
    /// # Safety
    /// `address` is that of this function, or of an interceptor of it.
    pub unsafe fn at(self, address: usize) -> P {
        // SAFETY: only the table makes a `Signature`, with the type of a pointer to its function.
        unsafe { std::mem::transmute_copy(&address) }
    }
}

/// A function whose signature is in the table.
pub trait Hook: Sized {
    type Arguments;
    type Pointer;

    /// A function of that signature, which passes its arguments to `I`.
    fn entry<I: Interceptor<Self>>() -> Self::Pointer;
}

pub trait Interceptor<H: Hook> {
    fn intercept(arguments: H::Arguments) -> u32;
}

macro_rules! signature {
    ([$($name:ident)+] $arguments:tt) => { $(signature!($name $arguments);)+ };
    ($name:ident ($($argument:ident: $type:ty),* $(,)?)) => {
        pub const $name: Signature<<$name as Hook>::Pointer> = Signature(Function::$name, PhantomData);
        pub enum $name {}

        impl Hook for $name {
            type Arguments = ($($type,)*);
            type Pointer = unsafe extern "C-unwind" fn($($type),*) -> u32;

            fn entry<I: Interceptor<Self>>() -> Self::Pointer {
                extern "C-unwind" fn entry<I: Interceptor<$name>>($($argument: $type),*) -> u32 {
                    I::intercept(($($argument,)*))
                }
                entry::<I>
            }
        }
    };
}

macro_rules! functions {
    (
        typed($call:ident) {$(
            $($name:ident)|+ ($($arguments:tt)*) $([$($trait:ident),+])? $(is $kind:ident $(($work:expr))?)?
            $(=> $op:expr)?;
        )*}
        obsolete { $($obsolete:ident)* }
        opaque { $($opaque:ident $(+ $stack_words:literal)?)* }
    ) => {
        functions!(@number $($($name)+)* $($obsolete)* $($opaque)*);

        impl Function {
            #[inline(always)]
            pub const fn traits(self) -> Traits {
                const NONE: Traits =
                    Traits { quick: false, repeats: false, stackless: false, waits: false, discards: false };
                match self {
                    $($(Self::$name)|+ => Traits { $($($trait: true,)+)? ..NONE },)*
                    _ => NONE,
                }
            }
        }

        /// Under each function's name, its [`Signature`] and its [`Hook`].
        #[allow(non_camel_case_types, non_upper_case_globals, dead_code)]
        pub mod api {
            use super::*;
            $(signature!([$($name)+] ($($arguments)*));)*
        }
    };
    (@number $($name:ident)*) => {
        #[derive(Clone, Copy, PartialEq)]
        #[allow(non_camel_case_types, clippy::enum_variant_names)]
        pub enum Function { $($name),* }

        pub const NAMES: &[&str] = &[$(stringify!($name)),*];
        pub const COUNT: usize = NAMES.len();
        pub static FUNCTIONS: [Function; COUNT] = [$(Function::$name),*];
        static PER_THREAD: [bool; COUNT] = [$(has_per_thread_suffix(stringify!($name))),*];
    };
}

hook_table!(functions);

impl Function {
    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }

    /// Whether stream 0 is the per-thread stream to this function.
    #[inline(always)]
    pub fn is_per_thread(self) -> bool {
        PER_THREAD[self as usize]
    }

    /// Whether a call that succeeded shows that work has ended.
    pub fn waits(self, op: &Op) -> bool {
        self.traits().waits || matches!(op, Op::Copy(copy) if copy.blocking)
    }
}

const fn has_per_thread_suffix(name: &str) -> bool {
    matches!(name.as_bytes(), [.., b'_', b'p', b't', b's', b'z'] | [.., b'_', b'p', b't', b'd', b's'])
}
