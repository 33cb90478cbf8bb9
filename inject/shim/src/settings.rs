//! What the shim takes from the environment, once, before the program can change it or its directory.

use cuvet_traces::spool::Folder;
use std::path::PathBuf;
use std::sync::OnceLock;

const OUTPUT: &str = "CUVET_OUTPUT";

pub struct Settings {
    pub folder: Folder,
    /// Leaves it to whoever reads the trace to tell of a loss, as long as the trace can say so.
    pub quiet: bool,
    /// The process that loaded the shim. Any other was forked from it.
    pub first_pid: u32,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

pub fn get() -> &'static Settings {
    SETTINGS.get_or_init(|| {
        // The shim has its own copy of the standard library, so this silences only its own panics.
        std::panic::set_hook(Box::new(|_| {}));
        crate::lifecycle::watch_exit();
        let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let folder = PathBuf::from(set(OUTPUT).unwrap_or("cuvet-trace".into()));
        Settings {
            folder: Folder::new(&std::path::absolute(&folder).unwrap_or(folder)),
            quiet: set("CUVET_QUIET").is_some_and(|value| value != "0"),
            first_pid: std::process::id(),
        }
    })
}

/// For signal handlers, which must not initialize anything.
pub fn if_loaded() -> Option<&'static Settings> {
    SETTINGS.get()
}

impl Settings {
    /// Makes children that start in another directory write to the same folder.
    pub fn export_folder(&self) {
        if std::env::var_os(OUTPUT).is_none_or(|folder| folder != self.folder.path()) {
            // SAFETY: only the shim's constructor calls this, before `main` can start threads.
            unsafe { std::env::set_var(OUTPUT, self.folder.path()) };
        }
    }
}
