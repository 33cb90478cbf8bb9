//! Modules: PTX loaded into one context.

use std::borrow::Cow;
use std::ffi::{OsStr, c_char};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use cuvet_ptx::image::{Unusable, usable_ptx};

use crate::device::COMPUTE_CAPABILITY;
use crate::driver::{Driver, Handle, new_handle};
use crate::error::{Error, Result, ensure, valid};
use crate::exec::Program;
use crate::export::exports;
use crate::ffi::{In, Out};
use crate::function::{Entry, Function};
use crate::link;
use crate::memory::space::{Kind, Owner};

// CUjit_option; each log's size follows its buffer.
const INFO_LOG: u32 = 3;
const ERROR_LOG: u32 = 5;

const EAGER_LOADING: u32 = 1;

/// A code, and the reason for the error log.
pub type Refusal = (Error, String);

pub struct Module {
    pub context: Handle,
    pub program: Arc<Program>,
    /// In the program's order, as are the functions.
    pub global_addresses: Arc<[u64]>,
    pub functions: Vec<Handle>,
    /// The library that this is the context's copy of.
    pub library: Option<Handle>,
}

/// The parallel arrays of `CUjit_option`s and their values. Only the logs have a meaning here.
#[derive(Clone, Copy)]
pub struct JitOptions {
    pub count: u32,
    pub options: In<u32>,
    pub values: Out<usize>,
}

impl JitOptions {
    pub const NONE: Self = Self { count: 0, options: In::NULL, values: Out::NULL };

    /// Writes the logs for an outcome.
    pub fn report<T>(self, outcome: Result<T, Refusal>) -> Result<T> {
        self.write_log(INFO_LOG, "")?;
        self.write_log(ERROR_LOG, outcome.as_ref().err().map_or("", |(_, why)| why))?;
        outcome.map_err(|(error, why)| error.because(why))
    }

    fn write_log(self, log: u32, text: &str) -> Result {
        let options = self.options.to_vec(self.count as usize)?;
        let value = |wanted| options.iter().position(|&option| option == wanted).map(|index| self.values.at(index));
        let (Some(buffer), Some(size)) = (value(log), value(log + 1)) else { return Ok(()) };
        // The size is an `unsigned int` in a pointer's place, and becomes the length written.
        let (buffer, capacity) = (buffer.cast::<Out<u8>>().get()?, size.get()? as u32);
        size.set(buffer.set_text(capacity as usize, text).unwrap_or(0))
    }
}

/// The PTX of an image: one text, or those that the linker put in it.
pub fn texts_of(image: &[u8]) -> Result<Vec<Cow<'_, str>>, Refusal> {
    if let Some(inputs) = link::inputs_of(image) {
        return Ok(inputs);
    }
    let sm = COMPUTE_CAPABILITY.0 * 10 + COMPUTE_CAPABILITY.1;
    match usable_ptx(image, sm as u32) {
        Ok(ptx) => Ok(vec![ptx]),
        Err(why @ (Unusable::Unreadable | Unusable::TooLarge)) => {
            Err((Error::INVALID_IMAGE, format!("the image is not PTX text with a .version line: {why}")))
        }
        Err(why) => {
            Err((Error::NO_BINARY_FOR_GPU, format!("only PTX runs here, and this image has none to use: {why}")))
        }
    }
}

pub fn invalid_ptx(why: impl Display) -> Refusal {
    (Error::INVALID_PTX, format!("cannot load this PTX: {why}"))
}

pub fn read_image(path: In<c_char>) -> Result<Vec<u8>> {
    std::fs::read(OsStr::from_bytes(path.text()?)).or(Err(Error::FILE_NOT_FOUND))
}

pub fn kernel_index(program: &Program, name: In<c_char>) -> Result<usize> {
    let name = name.text()?;
    program.kernels().iter().position(|kernel| kernel.name.as_bytes() == name).ok_or(Error::NOT_FOUND)
}

impl Driver {
    pub fn compile(&self, image: &[u8]) -> Result<Arc<Program>, Refusal> {
        let texts = texts_of(image)?;
        let inputs: Vec<&str> = texts.iter().map(AsRef::as_ref).collect();
        Program::compile(&inputs, self.knobs.counts.is_some()).map(Arc::new).map_err(invalid_ptx)
    }

    pub fn load_module(&mut self, context: Handle, program: Arc<Program>, library: Option<Handle>) -> Result<Handle> {
        let owner = Owner { context, device: self.contexts.get(context)?.device };
        let mut addresses = Vec::new();
        let placed = program.globals().iter().try_for_each(|global| {
            let address = self.space.allocate(global.size.max(1), Kind::Global { alignment: global.align }, owner)?;
            addresses.push(address);
            Ok(())
        });
        let placed = placed.and_then(|()| {
            let mut globals = program.globals().iter().zip(&addresses);
            globals.try_for_each(|(global, &address)| self.space.initialize(address, &global.value(&addresses)))
        });
        placed.inspect_err(|_| addresses.iter().for_each(|&address| self.space.remove(address)))?;

        let handle = new_handle();
        let functions = (0..program.kernels().len())
            .map(|index| {
                self.functions.add(Function { module: handle, entry: Entry::new(&program, index, &self.knobs) })
            })
            .collect();
        let module = Module { context, program, global_addresses: addresses.into(), functions, library };
        self.modules.entries.insert(handle, module);
        Ok(handle)
    }

    pub fn unload_module(&mut self, handle: Handle) {
        let Ok(module) = self.modules.remove(handle) else { return };
        module.global_addresses.iter().for_each(|&address| self.space.remove(address));
        for function in &module.functions {
            self.functions.entries.remove(function);
        }
    }

    pub fn find_global(&self, module: Handle, name: In<c_char>, address: Out<u64>, len: Out<u64>) -> Result {
        let (module, name) = (self.modules.get(module)?, name.text()?);
        valid(!address.is_null() || !len.is_null())?;
        let globals = module.program.globals();
        let index = globals.iter().position(|global| global.name.as_bytes() == name).ok_or(Error::NOT_FOUND)?;
        address.set_optional(module.global_addresses[index]);
        len.set_optional(globals[index].size);
        Ok(())
    }

    fn load_image(&mut self, out: Out<Handle>, image: &[u8], options: JitOptions) -> Result {
        out.set_with(|| {
            let context = self.working_context()?;
            let accepted =
                self.compile(image).and_then(|program| self.knobs.check_load(program.source()).map(|()| program));
            self.load_module(context, options.report(accepted)?, None)
        })
    }
}

exports!(
    #[export(cuModuleLoad = 2000)]
    fn load_file(gpu: &mut Driver, out: Out<Handle>, path: In<c_char>) -> Result {
        gpu.load_image(out, &read_image(path)?, JitOptions::NONE)
    }

    #[export(cuModuleLoadData = 2000, cuModuleLoadFatBinary = 2000)]
    fn load(gpu: &mut Driver, out: Out<Handle>, image: In<c_char>) -> Result {
        gpu.load_image(out, image.image()?, JitOptions::NONE)
    }

    #[export(cuModuleLoadDataEx = 2010)]
    fn load_with_options(
        gpu: &mut Driver,
        out: Out<Handle>,
        image: In<c_char>,
        count: u32,
        options: In<u32>,
        values: Out<usize>,
    ) -> Result {
        gpu.load_image(out, image.image()?, JitOptions { count, options, values })
    }

    #[export(cuModuleUnload = 2000)]
    fn unload(gpu: &mut Driver, handle: Handle) -> Result {
        let module = gpu.modules.get(handle)?;
        ensure(module.library.is_none(), Error::NOT_PERMITTED)?;
        gpu.contexts.get(module.context)?.check()?;
        gpu.unload_module(handle);
        Ok(())
    }

    #[export(cuModuleGetFunction = 2000)]
    fn get_function(gpu: &mut Driver, out: Out<Handle>, handle: Handle, name: In<c_char>) -> Result {
        let module = gpu.modules.get(handle)?;
        out.set(module.functions[kernel_index(&module.program, name)?])
    }

    #[export(cuModuleGetGlobal_v2 = 3020)]
    fn get_global(gpu: &mut Driver, address: Out<u64>, len: Out<u64>, handle: Handle, name: In<c_char>) -> Result {
        gpu.find_global(handle, name, address, len)
    }

    #[export(cuModuleGetFunctionCount = 12040)]
    fn function_count(gpu: &mut Driver, out: Out<u32>, handle: Handle) -> Result {
        out.set(gpu.modules.get(handle)?.functions.len() as u32)
    }

    #[export(cuModuleEnumerateFunctions = 12040)]
    fn list_functions(gpu: &mut Driver, out: Out<Handle>, capacity: u32, handle: Handle) -> Result {
        out.set_all(capacity as usize, gpu.modules.get(handle)?.functions.iter().copied()).map(drop)
    }

    #[export(cuModuleGetLoadingMode = 11070)]
    fn loading_mode(_gpu: &mut Driver, out: Out<u32>) -> Result {
        out.set(EAGER_LOADING)
    }
);
