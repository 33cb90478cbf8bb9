//! What the shim takes from the environment, once, before the program can change it or its directory.

use crate::elf::scope;
use cuvet_traces::library::{Library, UnknownLibrary};
use cuvet_traces::spool::Folder;
use cuvet_traces::spool::window::{self, Plan};
use cuvet_traces::{Aspect, Fact};
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

const OUTPUT: &CStr = c"CUVET_OUTPUT";
const CHECK_HOST: &CStr = c"CUVET_CHECK_HOST";
const UNCACHED: &CStr = c"PYTORCH_NO_CUDA_MEMORY_CACHING";
pub const NVTX_VARIABLE: &CStr = c"NVTX_INJECTION64_PATH";
/// Not a path: this finds the shim where it is preloaded, and nothing in a child that has dropped `LD_PRELOAD`.
pub const SONAME: &CStr = c"libcuvet.so";

pub struct Settings {
    pub folder: Folder,
    /// Where `cuvet record` wants to hear of each spool.
    pub manifest: Option<CString>,
    /// Leaves it to whoever reads the trace to tell of a loss, as long as the trace can say so.
    pub quiet: bool,
    pub options: Options,
    pub stacks: bool,
    pub python_nvtx: bool,
    pub libraries: Result<Vec<Library>, UnknownLibrary>,
    pub instrument: Option<Instrument>,
    pub redzone: Option<String>,
    pub guard: bool,
    /// Whether PyTorch has no cache under `guard`, as it has not unless the user says otherwise.
    pub turns_cache_off: bool,
    pub gpu_times: bool,
    pub check_host: bool,
    /// The limit on the bytes in the folder, or else the text that was given for one and is no size.
    pub max_size: Option<Result<u64, String>>,
    /// With when the recording began, or else what is wrong with a variable.
    pub window: Result<Option<(Plan, u64)>, String>,
    /// The process that loaded the shim. Any other was forked from it.
    pub first_pid: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    pub hash_uploads: bool,
    pub sync_launches: bool,
}

impl Options {
    #[inline(always)]
    pub fn any(self) -> bool {
        self.hash_uploads | self.sync_launches
    }
}

/// As the user wrote it. It is parsed only in a process that loads the driver.
pub struct Instrument {
    pub tools: String,
    pub kernels: Option<String>,
    pub launches: Option<String>,
    pub sample: Option<String>,
    pub records: Option<String>,
    /// Where a tool's file is looked for.
    pub folder: PathBuf,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

pub fn get() -> &'static Settings {
    SETTINGS.get_or_init(|| {
        // The shim has its own copy of the standard library, so this silences only its own panics.
        std::panic::set_hook(Box::new(|_| {}));
        let folder = PathBuf::from(variable(OUTPUT).unwrap_or("cuvet-trace".into()));
        let guard = is_on(c"CUVET_GUARD");
        Settings {
            folder: Folder::new(&std::path::absolute(&folder).unwrap_or(folder)),
            manifest: variable(c"CUVET_ROLL").and_then(|path| CString::new(path.as_bytes()).ok()),
            quiet: is_on(c"CUVET_QUIET"),
            options: Options {
                hash_uploads: is_on(c"CUVET_HASH_UPLOADS"),
                sync_launches: is_on(c"CUVET_SYNC_LAUNCHES"),
            },
            stacks: variable(c"CUVET_STACKS").is_none() || is_on(c"CUVET_STACKS"),
            python_nvtx: is_on(c"CUVET_PYTHON_NVTX"),
            libraries: Library::parse_list(&variable(c"CUVET_LIBRARIES").unwrap_or("all".into()).to_string_lossy()),
            instrument: text(c"CUVET_INSTRUMENT").map(|tools| Instrument {
                tools,
                kernels: text(c"CUVET_KERNEL"),
                launches: text(c"CUVET_LAUNCHES"),
                sample: text(c"CUVET_SAMPLE"),
                records: text(c"CUVET_PROBE_RECORDS"),
                folder: std::env::current_dir().unwrap_or_default(),
            }),
            redzone: text(c"CUVET_REDZONE"),
            guard,
            turns_cache_off: guard && variable(UNCACHED).is_none_or(|value| value == "1"),
            gpu_times: is_on(c"CUVET_GPU_TIMES"),
            check_host: is_on(CHECK_HOST),
            max_size: variable(c"CUVET_MAX_SIZE").map(|text| size(&text.to_string_lossy())),
            window: Plan::read(|name| std::env::var(name).ok()).map(|plan| plan.map(|plan| (plan, window_start()))),
            first_pid: std::process::id(),
        }
    })
}

/// What torchrun, Open MPI, PMIx, MPICH or Slurm calls this process. A worker may have set it since it started.
pub fn rank() -> Option<u32> {
    let names = [c"RANK", c"OMPI_COMM_WORLD_RANK", c"PMIX_RANK", c"PMI_RANK", c"SLURM_PROCID"];
    names.into_iter().find_map(|name| variable(name)?.to_str()?.trim().parse().ok())
}

pub fn nvtx_tool() -> Option<&'static [u8]> {
    // SAFETY: `getenv` gives null or a C string, which glibc never frees.
    let value = unsafe { libc::getenv(NVTX_VARIABLE.as_ptr()).as_ref().map(|value| CStr::from_ptr(value)) };
    value.map(CStr::to_bytes).filter(|value| !value.is_empty())
}

/// What the trace must say if NVTX reports to another tool.
pub fn nvtx_displacement() -> Option<Fact<'static>> {
    let file_name = nvtx_tool()?.rsplit(|&byte| byte == b'/').next()?;
    let reason = "NVTX ranges and pools were not recorded, as NVTX_INJECTION64_PATH names another tool";
    (file_name != SONAME.to_bytes()).then_some(Fact::Lacks { aspect: Aspect::Annotations, reason })
}

/// The first process of a recording says when that began, unless `cuvet record` has.
fn window_start() -> u64 {
    std::env::var(window::START).ok().and_then(|it| it.parse().ok()).filter(|&it| it != 0).unwrap_or_else(window::now)
}

fn size(text: &str) -> Result<u64, String> {
    parse_size::parse_size(text.trim()).ok().filter(|&bytes| bytes > 0).ok_or_else(|| text.into())
}

pub fn launches_block() -> bool {
    variable(c"CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1")
}

fn is_on(name: &CStr) -> bool {
    variable(name).is_some_and(|value| !["0", "false", "no", "off"].iter().any(|off| value.eq_ignore_ascii_case(off)))
}

fn text(name: &CStr) -> Option<String> {
    variable(name).map(|value| value.to_string_lossy().into())
}

fn variable(name: &CStr) -> Option<std::ffi::OsString> {
    std::env::var_os(OsStr::from_bytes(name.to_bytes())).filter(|value| !value.is_empty())
}

/// # Safety
/// No other thread may be using the environment.
pub unsafe fn set_variable(name: &CStr, value: &CStr) {
    type Setenv = unsafe extern "C" fn(*const c_char, *const c_char, c_int) -> c_int;
    // Not the program's `setenv`: bash has its own, and forgets what that is told before `main`.
    let setenv = scope::after_shim(c"setenv");
    // SAFETY: libc has it, with this signature; the rest is the caller's promise.
    unsafe { std::mem::transmute::<usize, Setenv>(setenv)(name.as_ptr(), value.as_ptr(), 1) };
}

/// Also before the shim's constructor, when the program's libraries start. Only a yes then loads the settings.
pub fn checks_host() -> bool {
    if_loaded().map_or_else(|| is_on(CHECK_HOST) && get().check_host, |settings| settings.check_host)
}

/// For signal handlers, which must not initialize anything.
pub fn if_loaded() -> Option<&'static Settings> {
    SETTINGS.get()
}

impl Settings {
    /// Whether an option needs to see every call.
    pub fn observes_calls(&self) -> bool {
        self.options.any() || self.gpu_times || self.checks_memory() || matches!(self.window, Ok(Some(_)))
    }

    /// Whether an option follows memory from call to call.
    pub fn checks_memory(&self) -> bool {
        self.instrument.is_some() || self.redzone.is_some() || self.guard || self.check_host
    }

    /// Sets what the program needs to know. Children that start in another directory must write to the same folder.
    pub fn export(&self) {
        if self.turns_cache_off {
            // SAFETY: only the shim's constructor calls this, before `main` can start threads.
            unsafe { set_variable(UNCACHED, c"1") };
        }
        if let Ok(Some((_, start))) = self.window
            && let [Ok(name), Ok(start)] = [window::START, &start.to_string()].map(CString::new)
        {
            // SAFETY: as above.
            unsafe { set_variable(&name, &start) };
        }
        if variable(OUTPUT).is_none_or(|folder| folder != self.folder.path())
            && let Ok(folder) = CString::new(self.folder.path().as_os_str().as_bytes())
        {
            // SAFETY: as above.
            unsafe { set_variable(OUTPUT, &folder) };
        }
    }
}
