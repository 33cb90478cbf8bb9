//! Pairs each of the program's kernel handles with that of its instrumented clone.

use crate::hooks::api;
use crate::hooks::driver::{Outcome, current_context, in_context, name_of, output, own};
use crate::layers::instrument::State;
use cuvet_ptx::rewrite::{Kernel, Rewritten, SUFFIX};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

/// Why a kernel runs as it is: a phrase for the user.
pub type Why = Arc<str>;

/// What is known of an image.
#[derive(Clone, Default)]
pub struct Code {
    /// Each with its number.
    kernels: FxHashMap<String, Result<(u32, Arc<Kernel>), Why>>,
    /// Set if it has a part whose kernels and variables are unknown.
    opaque: Option<Why>,
    /// Each with a NUL.
    variables: Vec<String>,
    uses_heap: bool,
}

impl Code {
    pub fn opaque(why: String) -> Self {
        Self { opaque: Some(why.into()), ..Self::default() }
    }

    pub fn of(Rewritten { kernels, left_out, variables, uses_heap, .. }: Rewritten) -> Self {
        static NUMBERED: AtomicU32 = AtomicU32::new(0);
        let clones = kernels
            .into_iter()
            .map(|it| (it.name.clone(), Ok((NUMBERED.fetch_add(1, Ordering::Relaxed) + 1, it.into()))));
        let others =
            left_out.into_iter().map(|(name, why)| (name, Err(why.unwrap_or("it does not match --kernel").into())));
        let variables = variables.into_iter().map(|name| name + "\0").collect();
        Self { kernels: clones.chain(others).collect(), opaque: None, variables, uses_heap }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.kernels.keys().map(String::as_str)
    }

    pub fn has_clones(&self) -> bool {
        self.kernels.values().any(Result::is_ok)
    }

    pub fn without_clones(mut self, why: String) -> Self {
        let why = Why::from(why);
        self.kernels.values_mut().filter(|kernel| kernel.is_ok()).for_each(|kernel| *kernel = Err(why.clone()));
        self
    }

    /// Adds another input of a link.
    pub fn absorb(&mut self, other: Self) {
        for (name, kernel) in other.kernels {
            match self.kernels.entry(name) {
                Entry::Occupied(mut known) => _ = known.insert(Err("several inputs of its link define it".into())),
                Entry::Vacant(unknown) => _ = unknown.insert(kernel),
            }
        }
        self.opaque = self.opaque.take().or(other.opaque);
        self.variables.extend(other.variables);
        self.uses_heap |= other.uses_heap;
    }
}

pub struct Loaded {
    code: Code,
    is_library: bool,
    /// That of a module.
    context: Option<u64>,
}

#[derive(Clone)]
pub struct Handle {
    /// The module or library that the program loaded.
    pub owner: u64,
    /// `None` for a `CUkernel`.
    pub context: Option<u64>,
    pub clone: Result<InstrumentedClone, Why>,
}

#[derive(Clone)]
pub struct InstrumentedClone {
    pub handle: u64,
    pub number: u32,
    pub kernel: Arc<Kernel>,
}

#[derive(Default)]
pub struct Kernels {
    loaded: FxHashMap<u64, Loaded>,
    pub library_of_module: FxHashMap<u64, u64>,
    pub handles: FxHashMap<u64, Handle>,
    /// By number: clones that must no longer be used.
    pub retired: FxHashMap<u32, Why>,
}

impl State {
    pub fn add_code(&mut self, handle: u64, is_library: bool, code: Code) {
        if code.uses_heap {
            self.ranges.note_heap();
        } else if code.opaque.is_some() {
            self.ranges.note_unlisted_memory();
        }
        self.unload(handle);
        self.kernels
            .loaded
            .insert(handle, Loaded { code, is_library, context: current_context().filter(|_| !is_library) });
    }

    pub fn unload(&mut self, owner: u64) {
        self.kernels.library_of_module.retain(|module, library| *library != owner && *module != owner);
        if self.kernels.loaded.remove(&owner).is_some() {
            self.kernels.handles.retain(|_, handle| handle.owner != owner);
        }
        self.devices.values_mut().for_each(|device| _ = device.listed_modules.remove(&owner));
    }

    /// Lists the variables that all loaded code has in a context. Kernels find those of their own module
    /// themselves, but may be handed another's. `running` is the code of the kernel at hand.
    pub fn list_variables(&mut self, context: u64, running: u64) {
        let Some(device) = self.devices.get_mut(&context).filter(|_| !self.closing.contains(&context)) else { return };
        // A library that has not run in this context is not loaded into it yet.
        let present = |(owner, it): &(&u64, &Loaded)| it.context == Some(context) || **owner == running;
        for (&owner, loaded) in
            self.kernels.loaded.iter().filter(|(_, it)| !it.code.variables.is_empty()).filter(present)
        {
            let query = if loaded.is_library { api::cuLibraryGetGlobal } else { api::cuModuleGetGlobal_v2 };
            for name in device.listed_modules.insert(owner).then_some(&loaded.code.variables).into_iter().flatten() {
                let (mut address, mut bytes) = (0u64, 0u64);
                match in_context(context, || own!((query)(&raw mut address, &raw mut bytes, owner, name.as_ptr()))) {
                    Ok(()) => self.ranges.add_lasting((address, address + bytes)),
                    Err(_) => self.ranges.note_unlisted_memory(),
                }
            }
        }
    }
}

impl Kernels {
    pub fn end_context(&mut self, context: u64) {
        self.loaded.retain(|_, loaded| loaded.context != Some(context));
        self.handles.retain(|_, handle| handle.context != Some(context));
    }

    fn owner(&self, container: u64) -> u64 {
        self.library_of_module.get(&container).copied().unwrap_or(container)
    }

    pub fn has_clones(&self, container: u64) -> bool {
        self.loaded.get(&self.owner(container)).is_some_and(|loaded| loaded.code.has_clones())
    }

    /// Takes note of a handle that a module or library has given out.
    pub fn add(&mut self, handle: u64, container: u64, name: Option<&str>) {
        let owner = self.owner(container);
        let Some(Loaded { code, is_library, context }) = self.loaded.get(&owner) else {
            return drop(self.handles.remove(&handle));
        };
        let is_kernel = *is_library && owner == container;
        let name = name.map(str::to_owned).or_else(|| name_of(handle, is_kernel)).unwrap_or_default();
        let unknown = || Err(code.opaque.clone().unwrap_or("its module's PTX does not define it".into()));
        let clone = code.kernels.get(&name).cloned().unwrap_or_else(unknown).and_then(|(number, kernel)| {
            let query = if is_kernel { api::cuLibraryGetKernel } else { api::cuModuleGetFunction };
            let name = format!("{name}{SUFFIX}\0");
            let handle = output(|out| own!((query)(out, container, name.as_ptr()))).map_err(not_loaded)?;
            Ok(InstrumentedClone { handle, number, kernel })
        });
        let context = context.or_else(|| current_context().filter(|_| !is_kernel));
        self.handles.insert(handle, Handle { owner, context, clone });
    }

    /// Takes note of a `CUkernel`'s function in the current context.
    pub fn add_function(&mut self, kernel: u64, function: u64) {
        let Some(Handle { owner, clone, .. }) = self.handles.get(&kernel).cloned() else {
            return drop(self.handles.remove(&function));
        };
        let clone = clone.and_then(|clone| {
            Ok(InstrumentedClone { handle: function_of(clone.handle).map_err(not_loaded)?, ..clone })
        });
        if function != kernel {
            self.handles.insert(function, Handle { owner, context: current_context(), clone });
        }
    }

    /// The program's handle for one that the driver has read from a graph's node.
    pub fn original(&mut self, found: u64, is_kernel: bool) -> u64 {
        let clones =
            || self.handles.iter().filter_map(|(handle, known)| Some((*handle, known, known.clone.as_ref().ok()?)));
        if let Some((handle, ..)) = clones().find(|(.., clone)| clone.handle == found) {
            return handle;
        }
        // The driver gives a function for a node that was made from a `CUkernel`.
        let name = (found != 0 && !is_kernel).then(|| name_of(found, false)).flatten().unwrap_or_default();
        let same = |clone: &InstrumentedClone| {
            name.strip_suffix(SUFFIX) == Some(&clone.kernel.name) && function_of(clone.handle) == Ok(found)
        };
        let kernel =
            clones().find(|(_, known, clone)| known.context.is_none() && same(clone)).map(|(handle, ..)| handle);
        let Some((kernel, Ok(function))) = kernel.map(|kernel| (kernel, function_of(kernel))) else { return found };
        self.add_function(kernel, function);
        function
    }
}

pub fn function_of(kernel: u64) -> Outcome<u64> {
    output(|out| own!(cuKernelGetFunction(out, kernel)))
}

fn not_loaded(error: cuvet_traces::CudaErrorKind) -> Why {
    format!("the driver refused to load its instrumented form with {error}").into()
}
