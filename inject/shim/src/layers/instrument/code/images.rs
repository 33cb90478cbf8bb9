//! Replaces a module that the program has just loaded with its rewritten form.
//!
//! The original is always loaded first, so the program gets the driver's own result and logs for it.

use super::kernels::Code;
use crate::hooks::driver::{self, Outcome, output, own};
use crate::hooks::{Function, Keys, MAX_THREADS_PER_BLOCK, Pointer, Source, Values};
use crate::layers::instrument::{as_shim, choices, with_state};
use crate::layers::shared::{attribute, captures, is_active};
use crate::stacks;
use cuvet_ptx::{image, rewrite};
use cuvet_traces::CudaErrorKind;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;

/// NVIDIA's licence does not allow their kernels to be changed. The runtime only passes the program's own on.
const NVIDIA_LIBRARIES: &[&str] = &[
    "libcublas",
    "libcudnn",
    "libcudss",
    "libcufft",
    "libcufile",
    "libcupti",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcustatevec",
    "libcudensitymat",
    "libcutensor",
    "libnccl",
    "libnpp",
    "libnvcomp",
    "libnvinfer",
    "libnvjpeg",
    "libnvoptix",
    "libnvshmem",
];
/// How their kernels' names start where they are linked statically.
const NVIDIA_KERNELS: &[&str] =
    &["_ZN6cublas", "_ZN8cublasLt", "_ZN5cudnn", "_ZN8cusparse", "_ZN8cusolver", "_ZN8cutensor"];
const FROM_NVIDIA: &str = "it belongs to one of NVIDIA's libraries, whose kernels cuvet never rewrites";

/// Keys and their values.
#[derive(Clone, Default)]
pub struct Options(pub Vec<u32>, pub Vec<usize>);

impl Options {
    /// Copies those that are `kept`, from arrays that the driver has accepted.
    pub fn copy(keys: Keys, values: Values, count: u32, kept: fn(u32) -> bool) -> Self {
        // SAFETY: the driver has just read them.
        let pairs = (0..count as usize)
            .filter_map(|index| unsafe { keys.at(index).read().zip(values.cast::<usize>().at(index).read()) });
        let (keys, values) = pairs.filter(|(key, _)| kept(*key)).unzip();
        Self(keys, values)
    }

    /// Those of the compiler, less the ones through which it answers.
    pub fn of_compiler(keys: Keys, values: Values, count: u32) -> Self {
        const TIME_AND_LOGS: std::ops::RangeInclusive<u32> = 2..=6;
        Self::copy(keys, values, count, |key| !TIME_AND_LOGS.contains(&key))
    }

    /// Those of a library, less the promise that its image stays in memory.
    pub fn of_library(keys: Keys, values: Values, count: u32) -> Self {
        const BINARY_IS_PRESERVED: u32 = 1;
        Self::copy(keys, values, count, |key| key != BINARY_IS_PRESERVED)
    }

    pub fn raw(&mut self) -> (Keys, Values, u32) {
        match self.0.len() {
            0 => (Pointer::NULL, Pointer::NULL, 0),
            count => (self.0.as_mut_ptr().into(), Pointer::from(self.1.as_mut_ptr()).cast(), count as u32),
        }
    }
}

/// # Safety
///
/// The driver must have accepted it, in a call that has not yet returned to the program.
pub unsafe fn read<'a>(source: Source) -> Option<Cow<'a, [u8]>> {
    match source {
        // SAFETY: the caller's promise.
        Source::Image(pointer) => unsafe { image::at(pointer.raw()) }.map(Cow::Borrowed),
        Source::File(path) => {
            // SAFETY: the caller's promise.
            let path = std::path::Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(path.raw().cast()) }.to_bytes()));
            // Reading a pipe again would block.
            path.is_file().then(|| std::fs::read(path).ok())?.map(Cow::Owned)
        }
    }
}

/// `library` holds the options of a `CUlibrary`, and is `None` for a module.
pub fn replace(out: Pointer<u64>, source: Source, mut compiler: Options, mut library: Option<Options>) {
    // SAFETY: the driver has just accepted the source and written the handle.
    let (Some(original), bytes) = (unsafe { out.read() }, as_shim(|| unsafe { read(source) }).flatten()) else {
        return;
    };
    let is_library = library.is_some();
    let linked = bytes.as_deref().and_then(|bytes| with_state(|state| state.links.counterpart(bytes))?);
    let Some((handle, code)) = as_shim(|| {
        let prepared = linked.unwrap_or_else(|| rewritten(bytes.as_deref().unwrap_or_default(), is_library));
        let (Some(image), code) = prepared else { return (original, prepared.1) };
        // An unload can invalidate a capture, so during one the unused code stays.
        let unload = |handle: u64| {
            captures::between(|| if is_library { own!(cuLibraryUnload(handle)) } else { own!(cuModuleUnload(handle)) });
        };
        let refused = |error| format!("the driver refused its rewritten module with {error}");
        let loaded = load(&image, &mut compiler, library.as_mut()).map_err(refused).and_then(|handle| {
            let fits = takes_same_blocks(&code, [original, handle], is_library).map_err(refused);
            let smaller =
                "compiled from its PTX, a kernel of its module would take fewer threads than it was built for";
            fits.and_then(|fits| fits.then_some(handle).ok_or(smaller.to_owned())).inspect_err(|_| unload(handle))
        });
        match loaded {
            Ok(handle) => {
                unload(original);
                (handle, code)
            }
            Err(why) => (original, code.without_clones(why)),
        }
    }) else {
        return;
    };
    // SAFETY: as above.
    unsafe { out.write(handle) };
    with_state(|state| state.add_code(handle, is_library, code));
}

/// The image to load in place of the program's, if any, and what is known of its kernels.
pub type Prepared = (Option<Vec<u8>>, Code);

pub fn rewritten(bytes: &[u8], on_all_devices: bool) -> Prepared {
    let opaque = |why: &dyn std::fmt::Display| (None, Code::opaque(why.to_string()));
    let Some(choices) = choices::get() else { return opaque(&"no tool is on") };
    if let Some(mistake) = &choices.mistake {
        return opaque(mistake);
    }
    if stacks::calling_objects()
        .any(|it| NVIDIA_LIBRARIES.iter().any(|start| it.file_name().starts_with(start.as_bytes())))
    {
        return opaque(&FROM_NVIDIA);
    }
    let mut texts = capabilities(on_all_devices).unwrap_or_default().into_keys().map(|sm| image::usable_ptx(bytes, sm));
    let text = match texts.next() {
        Some(Ok(text)) if texts.all(|other| other.is_ok_and(|other| other == text)) => text,
        Some(Ok(_)) => return opaque(&"the devices would each take other code from it"),
        Some(Err(why)) => return opaque(&why),
        None => return opaque(&"the driver did not say what the device is"),
    };
    if NVIDIA_KERNELS.iter().any(|start| text.contains(&format!(".entry {start}"))) || text.contains("ncclDevKernel") {
        return opaque(&FROM_NVIDIA);
    }
    match rewrite::instrument(&text, &choices.tools, &|name| choices.wants(name)) {
        Ok(rewritten) => {
            let image = (!rewritten.kernels.is_empty()).then(|| CString::new(&*rewritten.text).ok()).flatten();
            (image.map(CString::into_bytes_with_nul), Code::of(rewritten))
        }
        Err(why) => opaque(&why),
    }
}

/// The distinct compute capabilities of the current device, or of all. Each has a device, if possible one in use.
fn capabilities(on_all_devices: bool) -> Outcome<BTreeMap<u32, i32>> {
    const MAJOR: u32 = 75;
    const MINOR: u32 = 76;
    let devices = match on_all_devices {
        true => 0..output(|out| own!(cuDeviceGetCount(out)))?,
        false => output(|out| own!(cuCtxGetDevice(out))).map(|device| device..device + 1)?,
    };
    let capability = |device: i32| Ok((10 * attribute(device, MAJOR)? + attribute(device, MINOR)?, device));
    let mut devices = Vec::from_iter(devices.rev());
    devices.sort_by_cached_key(|&device| is_active(device));
    devices.into_iter().map(capability).collect()
}

fn load(image: &[u8], compiler: &mut Options, library: Option<&mut Options>) -> Outcome<u64> {
    let (image, (keys, values, count)) = (image.as_ptr(), compiler.raw());
    output(|out| match library.map(Options::raw) {
        Some(own) => own!(cuLibraryLoadData(out, image, keys, values, count, own.0, own.1, own.2)),
        None => own!(cuModuleLoadDataEx(out, image, count, keys, values)),
    })
}

/// The original build may have limited registers by an option that its PTX does not hold. This also compiles a
/// library, which would otherwise happen on first use, too late to fall back. It needs no context for that: the CUDA
/// runtime loads its libraries before it has one.
fn takes_same_blocks(code: &Code, [original, rewritten]: [u64; 2], is_library: bool) -> Outcome<bool> {
    // Without these functions, every kernel would pass for one that is not there.
    if is_library && [Function::cuLibraryGetKernel, Function::cuKernelGetAttribute].map(driver::address).contains(&0) {
        return Err(CudaErrorKind::NotSupported);
    }
    let most_threads = |container: u64, name: &str, device: i32| {
        let name = format!("{name}\0");
        if is_library {
            let kernel: u64 = output(|out| own!(cuLibraryGetKernel(out, container, name.as_ptr())))?;
            output(|out| own!(cuKernelGetAttribute(out, MAX_THREADS_PER_BLOCK, kernel, device)))
        } else {
            let function: u64 = output(|out| own!(cuModuleGetFunction(out, container, name.as_ptr())))?;
            output(|out| own!(cuFuncGetAttribute(out, MAX_THREADS_PER_BLOCK, function)))
        }
    };
    for device in capabilities(is_library)?.into_values() {
        for name in code.names() {
            let before = most_threads(original, name, device);
            // A link may have dropped the kernel.
            if before != Err(CudaErrorKind::NotFound) && most_threads(rewritten, name, device)? < before? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
