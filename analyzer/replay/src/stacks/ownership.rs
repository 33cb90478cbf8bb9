//! Tells the program's own code from that of the runtimes, libraries and packages that pass its requests on.

use wildmatch::WildMatch;

/// Python packages, whose paths a profiler gives without the folder that they are installed in.
const FRAMEWORKS: &[&str] = &["torch/", "numpy/", "cupy/", "triton/"];

/// Parts of the paths of installed or generated sources and libraries.
const INSTALLED: &[&str] = &[
    "/site-packages/",
    "/dist-packages/",
    "/lib/python3",
    "/lib64/python3",
    "/torchinductor_",
    "/.triton/",
    "/__triton_launcher.",
    "/registry/src/",
    "cargo/git/checkouts/",
    "/rustlib/",
    "/vendor/cudarc",
    "/include/c++/",
    "/targets/x86_64-linux/",
    "/targets/sbsa-linux/",
    "/targets/aarch64-linux/",
    "/include/crt/",
    "/include/cuda_runtime",
    "/tmpxft_",
    ".cudafe1.stub.c",
];

const SYSTEM_FOLDERS: &[&str] = &[
    "/rustc/",
    "/rust/deps/",
    "/lib/",
    "/lib64/",
    "/usr/lib/",
    "/usr/lib64/",
    "/usr/include/",
    "/usr/local/include/",
    "/usr/local/cuda",
    "/opt/nvidia/",
];

/// How the file names of runtimes start, wherever they are installed.
const RUNTIME_MODULES: &[&str] = &[
    "libcuda.",
    "libcudart",
    "libcublas",
    "libcudnn",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libcupti",
    "libnccl",
    "libnvinfer",
    "libnvrtc",
    "libtorch",
    "libc10",
    "libffi",
    "libpython",
    "python3",
    "libc.so",
    "libstdc++",
    "libgomp",
    "libmpi.",
    "libopen-pal",
    "libucm",
    "libucp.",
    "libucs",
    "libuct",
];

/// How the file names start of modules that ask the driver only for what their caller has asked them for.
const FORWARDING_MODULES: &[&str] = &[
    "libcuda.",
    "libcudart",
    "libtorch_python",
    "libffi",
    "_ctypes",
    "_cffi_backend",
    "libpython",
    "libc.so",
    "libstdc++",
];

/// Parts of the paths of Python's bindings of the driver and the runtime, which do the same.
const BINDINGS: &[&str] =
    &["/cuda/bindings/", "/cuda/core/", "/cupy_backends/", "/cupy/cuda/", "/pycuda/", "/cudadrv/", "/bin/python"];

/// How the names start of functions that are linked or inlined into the program.
const RUNTIME_FUNCTIONS: &[&str] = &[
    "std::",
    "core::",
    "alloc::",
    "cudarc::",
    "__gnu_cxx::",
    "thrust::",
    "cub::",
    "cudart::",
    "nvtx3::",
    "nvtxMem",
    "libcudart_static_",
    "__cuda",
    "__device_stub_",
    "__wrapper__device_stub_",
];

/// PyTorch's files that only pass an operation on, so that their lines tell a user nothing.
const FORWARDERS: &[&str] = &[
    "torch/_tensor.py",
    "torch/_tensor_str.py",
    "torch/_jit_internal.py",
    "torch/_ops.py",
    "torch/functional.py",
    "torch/overrides.py",
    "torch/utils/_device.py",
    "torch/autograd/__init__.py",
    "torch/autograd/graph.py",
    "torch/cuda/__init__.py",
    "torch/cuda/streams.py",
];

/// The files and functions that the user says are not the program's own.
#[derive(Default)]
pub struct LibraryCode(Vec<WildMatch>);

impl LibraryCode {
    pub fn new(patterns: &[String]) -> Self {
        let pattern = |text: &String| {
            let text = text.trim_start_matches("./");
            WildMatch::new(&if text.ends_with('/') { format!("{text}*") } else { text.to_owned() })
        };
        Self(patterns.iter().map(pattern).collect())
    }

    pub fn has<'a>(&self, paths: impl IntoIterator<Item = &'a str>, function: &'a str) -> bool {
        let mut names = paths.into_iter().flat_map(|path| tails(path, "/")).chain(short_names(function));
        !self.0.is_empty() && names.any(|name| self.0.iter().any(|pattern| pattern.matches(name)))
    }
}

/// `name`, and what follows each separator in it.
pub fn tails<'a>(name: &'a str, separator: &'a str) -> impl Iterator<Item = &'a str> {
    std::iter::once(name).chain(name.match_indices(separator).map(move |(at, _)| &name[at + separator.len()..]))
}

/// `name` with and without its namespaces, class and template arguments.
pub fn short_names(name: &str) -> impl Iterator<Item = &str> {
    let plain = name.split(['<', '(']).next().filter(|it| !it.is_empty()).unwrap_or(name);
    tails(name, "::").chain(tails(plain, "::")).chain(tails(plain, "."))
}

/// Whether it is where `torch.compile`, Triton or XLA times a kernel's variants.
pub fn is_autotuner(path: &str, function: &str) -> bool {
    path.ends_with("torch/_inductor/runtime/benchmarking.py")
        || path.ends_with("torch/_inductor/runtime/triton_heuristics.py") && function == "bench"
        || path.ends_with("triton/runtime/autotuner.py") && function.ends_with("_bench")
        || path.ends_with("torch/cuda/graphs.py") && function == "make_graphed_callables"
        || path.ends_with("jax/_src/compiler.py")
        || function.starts_with("cudnn_frontend::time_sorted_plan")
        || function.starts_with("xla::") && ["Autotuner", "AlgorithmPicker"].iter().any(|it| function.contains(it))
}

/// Which of NVIDIA's libraries of kernels a module is.
pub fn math_library(path: &str) -> Option<&'static str> {
    let name = file_name(path).strip_prefix("lib")?;
    let all = ["cuBLAS", "cuDNN", "cuFFT", "cuRAND", "cuSOLVER", "cuSPARSE", "cuTENSOR"];
    all.into_iter().find(|it| name.get(..it.len()).is_some_and(|start| start.eq_ignore_ascii_case(it)))
}

/// A file's path from the folder of installed packages on. An environment is often named after a package in it.
pub fn path_in_packages(path: &str) -> &str {
    path.rsplit_once("-packages/").map_or(path, |(_, rest)| rest)
}

pub fn only_forwards(path: &str) -> bool {
    FORWARDERS.iter().any(|file| path.ends_with(file))
}

pub fn is_foreign_file(path: &str) -> bool {
    path.starts_with('<') && path != "<stdin>"
        || FRAMEWORKS.iter().chain(SYSTEM_FOLDERS).any(|folder| path.starts_with(folder))
        || INSTALLED.iter().any(|part| path.contains(part))
        || is_in_inductor_cache(path)
}

/// Wherever its cache is, `torch.compile` names a file `c` and a hash, in a folder named by the start of that hash.
fn is_in_inductor_cache(path: &str) -> bool {
    let mut parts = path.rsplit('/');
    let hash = parts.next().and_then(|name| name.split('.').next()?.strip_prefix('c'));
    hash.is_some_and(|hash| hash.len() == 51 && hash.get(..2) == parts.next())
}

pub fn is_foreign_module(path: &str) -> bool {
    is_foreign_file(path) || is_runtime_module(path)
}

pub fn is_runtime_module(path: &str) -> bool {
    let name = file_name(path);
    // A program may be called `libtorch_demo` or `python3_bench`.
    (name.contains(".so") || !name.contains('_')) && RUNTIME_MODULES.iter().any(|start| name.starts_with(start))
}

/// Whether a module or Python file is the CUDA runtime or a binding, so that its calls are really its caller's.
pub fn forwards_calls(path: &str) -> bool {
    FORWARDING_MODULES.iter().any(|name| file_name(path).starts_with(name))
        || BINDINGS.iter().any(|part| path.contains(part))
}

/// Whether a module is in the `lib` folder of an installation, such as a conda environment or `/opt/hpcx`.
pub fn is_in_library_folder(path: &str) -> bool {
    let mut from_lib = path.split('/').rev().skip(1).skip_while(|folder| !matches!(*folder, "lib" | "lib64"));
    // A build tree has its `lib` near the top. A CI job has all its files below some `builds`.
    let is_build_tree = |folder: &str| folder.contains("build") && folder != "builds" || folder == "target";
    file_name(path).contains(".so") && from_lib.next().is_some() && !from_lib.take(2).any(is_build_tree)
}

pub fn is_foreign_function(name: &str) -> bool {
    RUNTIME_FUNCTIONS.iter().any(|start| name.trim_start_matches('<').starts_with(start))
}

/// Such as `cudaMemcpy`. Programs name their own helpers so too, but the runtime comes without source lines.
pub fn is_named_like_runtime_call(name: &str) -> bool {
    name.strip_prefix("cuda").is_some_and(|rest| rest.starts_with(|letter: char| letter.is_ascii_uppercase()))
}

/// Whether `caller` is the host function that nvcc makes of a kernel, which has the kernel's name and source line
/// and does nothing but call `stub`.
pub fn is_launch_stub_of(stub: &str, caller: &str) -> bool {
    let base_name = |name: &str| name.split('<').next().unwrap_or(name).rsplit(':').next().unwrap_or(name).to_owned();
    let Some((_, kernel)) = stub.split_once("__device_stub_") else { return false };
    let caller = base_name(caller);
    base_name(kernel) == caller || kernel.contains(&format!("{}{caller}", caller.len()))
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
