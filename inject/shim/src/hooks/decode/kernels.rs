//! Knows the name and parameter layout of each kernel handle. A stale layout would make the shim read past the
//! program's `kernelParams`, so whatever may end a handle's life ends what is known of it.

use super::{Call, lock};
use crate::hooks::driver::{self, ask, log_view, own};
use crate::hooks::{Function, api, ops};
use crate::host::Room;
use crate::spool::process;
use cuvet_ptx::EntrySignature;
use cuvet_traces::{CudaErrorKind, Fact, Op, Parameter};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

/// Twice what any device accepts.
pub const MAX_PARAMETER_BYTES: usize = 64 << 10;

pub struct Kernel {
    name: Option<String>,
    /// The hash of its module's code, if the spool has that.
    image: Option<u64>,
    pub parameters: Option<Vec<Parameter>>,
    pub parameter_bytes: usize,
    /// Parameter `n` is the `n`th word, as when all are pointers and sizes.
    pub is_all_words: bool,
}

#[derive(Default)]
pub struct Registry {
    known: Mutex<Known>,
    /// Changes whenever a handle in a thread's cache may have changed its meaning.
    generation: AtomicU64,
}

#[derive(Default)]
struct Known {
    handles: FxHashMap<u64, Handle>,
    libraries: BTreeSet<u64>,
    library_of_module: FxHashMap<u64, u64>,
    /// By owner, the handles and modules that are or once were its own, so that unloading it need not look at all.
    owned: FxHashMap<u64, Vec<u64>>,
    /// By module, for a driver older than CUDA 12.4, which cannot be asked for a layout.
    signatures: FxHashMap<u64, Vec<EntrySignature>>,
    /// By module, as [`Kernel::image`].
    images: FxHashMap<u64, Option<u64>>,
}

#[derive(Clone, Default)]
struct Handle {
    /// The module or library whose unloading ends the handle; 0 if unknown.
    owner: u64,
    kind: Option<HandleKind>,
    name: Option<String>,
    kernel: Option<Arc<Kernel>>,
    /// Set once the driver has been asked for the kernel's limits, or the handle may be dead.
    limits_off: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum HandleKind {
    Function,
    Kernel,
}

#[derive(Default)]
pub struct Cache {
    generation: u64,
    kernels: FxHashMap<u64, Arc<Kernel>>,
}

impl Registry {
    #[inline(always)]
    pub fn learn_from(&self, op: &Op) {
        if matches!(op, ops!(code | context_end)) && lock(&self.known).learn_from(op) {
            self.generation.fetch_add(1, Ordering::Release);
        }
    }

    /// Keeps the entries of a module's PTX, which `read` gives, if the driver cannot describe them.
    pub fn learn_signatures(&self, module: u64, read: impl FnOnce() -> Option<Vec<EntrySignature>>) {
        let lacks = |function| driver::address(function) == 0;
        if lacks(Function::cuFuncGetParamInfo) || lacks(Function::cuFuncGetParamCount) && log_view::has_file() {
            let signatures = read().unwrap_or_default();
            lock(&self.known).signatures.with_room(1).insert(module, signatures);
        }
    }

    pub fn learn_image(&self, module: u64, image: Option<u64>) {
        lock(&self.known).images.with_room(1).insert(module, image);
    }

    pub fn forget(&self) {
        *lock(&self.known) = Known::default();
    }

    /// The kind of a handle that is known to be alive, the first time that a launch of it is refused.
    pub fn first_refusal(&self, handle: u64) -> Option<HandleKind> {
        let mut known = lock(&self.known);
        let handle = known.handles.get_mut(&handle)?;
        handle.kind.filter(|_| !std::mem::replace(&mut handle.limits_off, true))
    }

    pub fn kernel(&self, handle: u64) -> Arc<Kernel> {
        let known = lock(&self.known).handles.get(&handle).cloned().unwrap_or_default();
        known.kernel.unwrap_or_else(|| {
            let (name, parameters) = ask_driver(handle, known.kind, known.name);
            let mut registry = lock(&self.known);
            let parameters = parameters.or_else(|| registry.layout_from_ptx(known.owner, name.as_deref()?));
            let ends = parameters.iter().flatten().map(|parameter| parameter.offset as usize + parameter.size as usize);
            let parameter_bytes = ends.max().unwrap_or(0);
            let parameters = parameters.filter(|_| parameter_bytes <= MAX_PARAMETER_BYTES);
            let is_all_words = parameters.iter().flatten().zip(0..).all(|(it, n)| (it.offset, it.size) == (8 * n, 8));
            let image = registry.images.get(&known.owner).copied().flatten();
            let kernel = Arc::new(Kernel { name, image, parameters, parameter_bytes, is_all_words });
            registry.entry(handle, 0).kernel.insert(kernel).clone()
        })
    }
}

impl Known {
    /// Returns whether a handle that a thread may have cached has changed.
    #[inline(never)]
    fn learn_from(&mut self, op: &Op) -> bool {
        match *op {
            Op::ModuleLoad { module, library, .. } => {
                _ = if library { self.libraries.insert(module) } else { self.libraries.remove(&module) };
                self.library_of_module.remove(&module);
                // The handle's last life may have ended in a call that another thread has yet to return from.
                return self.forget_owned_by(module);
            }
            Op::LibraryModule { library, module } if self.library_of_module.get(&module) != Some(&library) => {
                self.library_of_module.with_room(1).insert(module, library);
                self.owned.with_room(1).entry(library).or_default().with_room(1).push(module);
            }
            Op::FunctionGet { function, module, name } => return self.add(function, module, Some(name)),
            Op::FunctionList { module, ref functions } => {
                return functions.iter().filter(|&&function| self.add(function, module, None)).count() > 0;
            }
            Op::KernelFunction { kernel, function } if function != kernel => {
                let Handle { owner, name, .. } = self.handles.get(&kernel).cloned().unwrap_or_default();
                return self
                    .put(function, Handle { owner, kind: Some(HandleKind::Function), name, ..Handle::default() });
            }
            Op::ModuleUnload { module } => {
                self.libraries.remove(&module);
                self.signatures.remove(&module);
                self.images.remove(&module);
                self.forget_owned_by(module);
                self.forget_owned_by(0);
                return true;
            }
            ops!(context_end) => {
                // Names stay: a release need not end the context, and an old driver cannot be asked for them.
                let functions = self.handles.values_mut().filter(|handle| handle.kind != Some(HandleKind::Kernel));
                functions.for_each(|handle| (handle.kernel, handle.limits_off) = (None, true));
                return true;
            }
            ops!(LibraryModule | KernelFunction) | ops!(query | work | memory | context_start | streams | other) => {}
        }
        false
    }

    fn add(&mut self, handle: u64, module: u64, name: Option<&str>) -> bool {
        process::give_up_if_stopped();
        let kind = Some(if self.libraries.contains(&module) { HandleKind::Kernel } else { HandleKind::Function });
        let owner = self.library_of_module.get(&module).copied().unwrap_or(module);
        self.put(handle, Handle { owner, kind, name: name.map(String::from), ..Handle::default() })
    }

    fn put(&mut self, handle: u64, new: Handle) -> bool {
        if self.handles.get(&handle).is_some_and(|old| old.owner != new.owner) {
            self.owned.with_room(1).entry(new.owner).or_default().with_room(1).push(handle);
        }
        let old = self.entry(handle, new.owner);
        let same = old.owner == new.owner && old.kind == new.kind && (new.name.is_none() || old.name == new.name);
        !same && std::mem::replace(old, new).kernel.is_some()
    }

    /// What is known of `handle`, which becomes `owner`'s if that is nothing.
    fn entry(&mut self, handle: u64, owner: u64) -> &mut Handle {
        self.handles.with_room(1).entry(handle).or_insert_with(|| {
            self.owned.with_room(1).entry(owner).or_default().with_room(1).push(handle);
            Handle { owner, ..Handle::default() }
        })
    }

    /// Returns whether `owner` had any kernel.
    fn forget_owned_by(&mut self, owner: u64) -> bool {
        let before = self.handles.len();
        for handle in self.owned.remove(&owner).unwrap_or_default() {
            if self.handles.get(&handle).is_some_and(|handle| handle.owner == owner) {
                self.handles.remove(&handle);
            }
            if self.library_of_module.get(&handle) == Some(&owner) {
                self.library_of_module.remove(&handle);
            }
        }
        self.handles.len() != before
    }

    fn layout_from_ptx(&self, module: u64, name: &str) -> Option<Vec<Parameter>> {
        let entry = self.signatures.get(&module)?.iter().find(|entry| entry.name == name)?;
        Some(entry.parameters.iter().map(|&(offset, size)| Parameter { offset, size }).collect())
    }
}

/// A launch takes a `CUfunction` or a `CUkernel`, but each has its own queries.
fn ask_driver(handle: u64, kind: Option<HandleKind>, name: Option<String>) -> (Option<String>, Option<Vec<Parameter>>) {
    // A wrong guess would be refused.
    if kind.is_none() && log_view::has_file() {
        return (name, None);
    }
    let kinds = [HandleKind::Function, HandleKind::Kernel];
    let ask_name = |kind| driver::query(|| driver::name_of(handle, kind == HandleKind::Kernel)).flatten();
    let mut candidates = kinds.into_iter().filter(|&candidate| kind.is_none_or(|kind| kind == candidate));
    let (kind, name) = match candidates.find_map(|kind| Some((kind, ask_name(kind)?))) {
        Some((kind, name)) => (Some(kind), Some(name)),
        None => (kind, name),
    };
    (name, ask_layout(handle, kind.unwrap_or(HandleKind::Function)))
}

fn ask_layout(handle: u64, kind: HandleKind) -> Option<Vec<Parameter>> {
    let (count_query, query) = match kind {
        HandleKind::Function => (api::cuFuncGetParamCount, api::cuFuncGetParamInfo),
        HandleKind::Kernel => (api::cuKernelGetParamCount, api::cuKernelGetParamInfo),
    };
    // Without a count, the end of the list shows as a refusal, which the driver logs from CUDA 12.9 on.
    let count = ask(|out| own!((count_query)(handle, out)));
    let count = count.or((!log_view::has_file()).then_some(MAX_PARAMETER_BYTES))?;
    let mut parameters = Vec::new();
    for index in 0..count.min(MAX_PARAMETER_BYTES) {
        let (mut offset, mut size) = (0usize, 0usize);
        match driver::query(|| own!((query)(handle, index, &raw mut offset, &raw mut size)))? {
            Ok(()) if size > 0 => {
                parameters.push(Parameter { offset: offset.try_into().ok()?, size: size.try_into().ok()? });
            }
            Err(CudaErrorKind::InvalidValue) => break,
            _ => return None,
        }
    }
    Some(parameters)
}

impl Call<'_> {
    /// Makes sure that this thread has described `handle`, which the driver has just accepted.
    #[inline(always)]
    pub(super) fn describe_kernel(&mut self, handle: u64) {
        if self.kernel(handle).is_none() {
            self.describe_new_kernel(handle);
        }
    }

    /// What this thread has described `handle` as, unless that may have changed.
    #[inline(always)]
    pub(super) fn kernel(&self, handle: u64) -> Option<&Kernel> {
        let Cache { generation, kernels } = &self.own.kernels;
        let is_current = *generation == self.shared.kernels.generation.load(Ordering::Acquire);
        kernels.get(&handle).filter(|_| is_current).map(Arc::as_ref)
    }

    #[cold]
    pub(super) fn describe_new_kernel(&mut self, handle: u64) -> Arc<Kernel> {
        let generation = self.shared.kernels.generation.load(Ordering::Acquire);
        if self.own.kernels.generation != generation {
            self.own.kernels = Cache { generation, ..Cache::default() };
        }
        let kernel = self.shared.kernels.kernel(handle);
        kernel.image.into_iter().for_each(|image| self.note(Fact::InImage { image }));
        self.note(Fact::Kernel { handle, name: kernel.name.as_deref(), parameters: kernel.parameters.clone() });
        self.own.kernels.kernels.with_room(1).insert(handle, kernel.clone());
        kernel
    }
}
