//! cuvet's `LD_PRELOAD` library. It has no Rust interface: the `cuvet` command links it into a shared object.
//!
//! `loader` steers every route to the driver to a wrapper in `table`. The wrapper calls the `driver`, `decode`s the
//! arguments, and hands the call to the `recorder`, which asks `stacks` where it came from. `lifecycle` notes how the
//! process ends. `nvtx` records the program's own annotations.
//! `libraries` does for cuBLAS and its kin what `table` and `decode` do for the driver.

mod arch;
mod bypass;
mod contexts;
mod decode;
mod driver;
mod heap;
mod instrument;
mod interpose;
mod libraries;
mod lifecycle;
mod loader;
mod locked;
mod notices;
mod nvtx;
mod primary_turns;
mod recorder;
mod redzone;
mod settings;
mod stacks;
mod table;
mod times;
mod unnoticed;
mod wrapper;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

/// AddressSanitizer aborts a program in which any library is preloaded ahead of it, unless told that this is meant.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const std::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// ThreadSanitizer sees the shim's calls of libc but not its locks, and would report races that fail the program.
#[unsafe(no_mangle)]
extern "C" fn __tsan_default_suppressions() -> *const std::ffi::c_char {
    c"called_from_lib:libcuvet.so\n".as_ptr()
}

/// Other libraries' constructors can call the driver before this runs, so nothing may depend on its having run.
extern "C" fn start() {
    unnoticed::run(|| {
        settings::get().export_folder();
        nvtx::offer(true);
        lifecycle::resolve_ahead();
        loader::FIND_OBJECT.address();
        loader::watch_forks();
        loader::rebind_program();
        bypass::watch_exit();
    });
}
