//! Makes the hook table's lines into exported wrappers.

use super::discovery;
use crate::arch;
use crate::hooks::decode::{Call, graphs::*, memory::*};
use crate::hooks::*;
use crate::layers::Layers;
use crate::recorder::{self, quick};
use cuvet_traces::Op::{self, *};
use cuvet_traces::{Location, Memory, Node, Release, Subject};
use std::ffi::{c_char, c_void};
use std::option::Option::None;

/// Answers, and records, a call of a function that the driver lacks, from a library that was bound for an earlier driver.
#[cold]
fn lacking(function: Function) -> u32 {
    const NOT_FOUND: u32 = 500;
    if let Some(start) = recorder::begin(function, None) {
        recorder::finish::<Layers>(function, start, NOT_FOUND, &|_, _| None);
    }
    NOT_FOUND
}

/// `cuGetProcAddress`: gives the program the wrapper of the function that the driver chose.
fn resolve<'t>(call: &mut Call<'t>, name: Text, slot: Pointer<usize>, version: i32, flags: u64) -> Option<Op<'t>> {
    let (name, found) = (call.c_string(name)?, call.output(slot));
    if found != 0 {
        let wrapper = discovery::wrapper_for_resolved(found, name, |fact| call.note(fact));
        // SAFETY: the driver has just written there.
        unsafe { slot.write(wrapper) };
    }
    Some(Op::Resolve { symbol: name.to_str().ok()?, version, flags, found: found != 0 })
}

macro_rules! wrapper {
    ([$($name:ident)+] $arguments:tt $meaning:tt) => { $(wrapper!($name $arguments $meaning);)+ };
    ($name:ident ($($argument:ident: $type:ty),* $(,)?) $meaning:tt) => {
        arch::patchable_export!($name => $name::call);

        /// Only gives the body a name of its own.
        #[allow(non_camel_case_types)]
        enum $name {}

        impl $name {
            // "C-unwind" lets an exception or a cancellation out of a callback pass, as it would without the shim.
            #[allow(unused_variables, unused_mut)]
            unsafe extern "C-unwind" fn call($($argument: $type),*) -> u32 {
                type Real = unsafe extern "C-unwind" fn($($type),*) -> u32;
                const FUNCTION: Function = Function::$name;
                const IS_QUICK: bool = FUNCTION.traits().quick;
                // SAFETY: the driver's function has the signature in the table, or the address is 0.
                let real = unsafe { std::mem::transmute::<usize, Option<Real>>(discovery::target(FUNCTION)) };
                let Some(real) = real else { return lacking(FUNCTION) };
                let subject = subject!($meaning $($argument $argument)*);
                let start = if IS_QUICK { quick::begin(FUNCTION, subject) } else { recorder::begin(FUNCTION, subject) };
                // SAFETY: the program's own call.
                let code = unsafe { real($($argument),*) };
                let Some(start) = start else { return code };
                finish!(start code [$($argument)*] $meaning);
                code
            }
        }
    };
}

/// The first handle among a function's arguments, by their names. `None` if the call needs no stack.
macro_rules! subject {
    (($call:ident) $($arguments:tt)*) => { None };
    (($($meaning:tt)*) $($arguments:tt)*) => {
        (!FUNCTION.traits().stackless).then_some(subject!(@first $($arguments)*))
    };
    (@first) => { Subject::Unknown };
    (@first context $it:ident $($rest:tt)*) => { Subject::Context($it) };
    (@first stream $it:ident $($rest:tt)*) => { Subject::Stream($it) };
    (@first event $it:ident $($rest:tt)*) => { Subject::Event($it) };
    (@first function $it:ident $($rest:tt)*) => { Subject::Function($it) };
    (@first exec $it:ident $($rest:tt)*) => { Subject::Exec($it) };
    (@first $other:ident $it:ident $($rest:tt)*) => { subject!(@first $($rest)*) };
}

macro_rules! finish {
    ($start:ident $code:ident $arguments:tt ($call:ident)) => {
        quick::finish_opaque::<Layers>(FUNCTION, $start, $code)
    };
    ($start:ident $code:ident [$($argument:ident)*] ($call:ident is $work:expr)) => {
        finish!($start $code [] ($call => { $(let mut $argument = $argument;)* $work.decode($call)? }))
    };
    ($start:ident $code:ident $arguments:tt ($call:ident $(is $work:expr)? => $op:expr)) => {{
        let decode = recorder::decoder(#[inline(always)] move |$call, op| {
            // What is there has nothing to drop.
            std::mem::forget(std::mem::replace(op, $op));
            Some(())
        });
        if IS_QUICK {
            quick::finish::<Layers, _>(FUNCTION, $start, $code, decode);
        } else {
            recorder::finish::<Layers>(FUNCTION, $start, $code, &decode);
        }
    }};
}

macro_rules! wrappers {
    (
        typed($call:ident) {$(
            $($name:ident)|+ ($($arguments:tt)*) $([$($trait:ident),+])? $(is $kind:ident $(($work:expr))?)?
            $(=> $op:expr)?;
        )*}
        obsolete { $($obsolete:ident)* }
        opaque { $($opaque:ident $(+ $stack_words:literal)?)* }
    ) => {
        /// By [`Function`].
        pub static WRAPPERS: [unsafe extern "C-unwind" fn(); COUNT] = [$($($name,)+)* $($obsolete,)* $($opaque,)*];

        $(wrapper!([$($name)+] ($($arguments)*) ($call $($(is $work)?)? $(=> $op)?));)*
        $(arch::with_any_arguments!(wrapper $obsolete ($call => $call.obsolete()));)*
        $(arch::with_any_arguments!(wrapper $opaque ($call) $($stack_words)?);)*
    };
}

hook_table!(wrappers);
