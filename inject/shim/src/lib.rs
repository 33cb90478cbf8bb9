//! cuvet's `LD_PRELOAD` library. It has no Rust interface: the `cuvet` command links it into a shared object.
//!
//! `loader` steers every route to the driver to a wrapper, made from the table in `hooks`. The wrapper calls the driver
//! through any `layers`, and hands the call to the `recorder`, which decodes it, asks `stacks` where it came from, and
//! writes it to the `spool`. The test `import_order` has the order in which these may import each other.

mod arch;
mod children;
mod elf;
mod frameworks;
mod heap;
mod hooks;
mod host;
mod layers;
mod libraries;
mod loader;
mod recorder;
mod settings;
mod spool;
mod stacks;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = start;

/// Other libraries' constructors can call the driver before this runs, so nothing may depend on its having run.
extern "C" fn start() {
    host::guarded(|| {
        settings::get().export();
        spool::process::watch_exit();
        frameworks::nvtx::offer(true);
        children::orphans::find_reaper();
        children::remember_environment();
        loader::lifecycle::resolve_ahead();
        elf::FIND_OBJECT.address();
        layers::host_check::start();
        elf::watch_forks();
        loader::rebind_program();
        loader::sanitizers::hide_from_tsan();
        recorder::bypass::watch_exit();
    });
}
