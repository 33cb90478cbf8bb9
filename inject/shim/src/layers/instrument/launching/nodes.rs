//! Puts instrumented clones into the kernel nodes of graphs, and keeps them out of what the program reads back.

use super::launches::{self, Request};
use crate::hooks::{Arguments, Function, KernelNode, Out, Pointer};
use crate::layers::instrument::with_state;

/// The structures that describe a kernel node, as u64s.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    First,
    /// With a `CUkernel` and a context.
    Second,
    /// `CUgraphNodeParams`, which holds the second form if its type is 0.
    Any,
}

const ARGUMENTS_WORD: usize = 5;
pub const KERNEL_WORD: usize = 7;
pub const CONTEXT_WORD: usize = 8;
const MOST_WORDS: usize = 32;

impl Form {
    pub fn of(function: Function) -> Self {
        match function.name() {
            name if !name.contains("Kernel") => Self::Any,
            name if name.ends_with("_v2") => Self::Second,
            _ => Self::First,
        }
    }

    /// The structure, and the index in it of the kernel's function; `None` for another kind of node.
    ///
    /// # Safety
    ///
    /// `node` must be null or point to a structure of this form.
    unsafe fn read(self, node: Out) -> Option<([u64; MOST_WORDS], usize)> {
        let (length, first) = match self {
            Self::First => (KERNEL_WORD, 0),
            Self::Second => (CONTEXT_WORD + 1, 0),
            Self::Any => (MOST_WORDS, 2),
        };
        let mut words = [0; MOST_WORDS];
        for (index, word) in words[..length].iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            *word = unsafe { node.at(index).read() }?;
        }
        (self != Self::Any || words[0] as u32 == 0).then_some((words, first))
    }
}

pub fn set_node<T>(form: Form, node: Pointer<T>, set: impl Fn(Pointer<T>) -> u32) -> u32 {
    let (node, set) = (node.cast(), |node: Out| set(node.cast()));
    // SAFETY: the driver is about to read the same.
    let read = unsafe {
        form.read(node).and_then(|(words, first)| Some((words, first, node.at(first).cast::<KernelNode>().read()?)))
    };
    let Some((mut words, first, KernelNode { function, geometry, arguments, extra })) = read else { return set(node) };
    let is_kernel = function == 0 && form != Form::First;
    let (handle, context) = if is_kernel { (first + KERNEL_WORD, words[first + CONTEXT_WORD]) } else { (first, 0) };
    let request = Request { context, ..Request::new(words[handle], geometry, arguments, extra) };
    let instrumented = |clone, arguments: Arguments| {
        words[handle] = clone;
        words[first + ARGUMENTS_WORD..][..2].copy_from_slice(&[arguments.address(), 0]);
        set(Pointer::from(words.as_ptr()))
    };
    launches::submit(&request, instrumented, || set(node))
}

/// The clone's own parameter comes last, so the rest are where the program expects them.
pub fn hide_clone(form: Form, node: Out) {
    // SAFETY: the driver has just written it.
    let Some((words, first)) = (unsafe { form.read(node) }) else { return };
    // SAFETY: as above.
    with_state(|state| unsafe {
        node.at(first).write(state.kernels.original(words[first], false));
        if form != Form::First {
            node.at(first + KERNEL_WORD).write(state.kernels.original(words[first + KERNEL_WORD], true));
        }
    });
}
