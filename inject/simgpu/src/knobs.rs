//! Variables with which tests look into the driver, or make it refuse what a GPU might.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use crate::error::Error;
use crate::exec::Counts;
use crate::module::{Refusal, invalid_ptx};

#[derive(Clone, Default)]
pub struct Knobs {
    /// The file to which each launch adds a line.
    pub counts: Option<PathBuf>,
    /// Text that makes the PTX that holds it fail to load.
    pub refuse_load: Option<String>,
    /// Text that limits the kernels whose names hold it to one thread a block.
    pub refuse_launch: Option<String>,
    /// A launch returns its kernel's fault.
    pub launches_block: bool,
}

impl Knobs {
    pub fn from_environment() -> Self {
        let value = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let text = |name| value(name).map(|text| text.to_string_lossy().into_owned());
        Self {
            counts: value("CUVET_SIM_COUNTS").map(PathBuf::from),
            refuse_load: text("CUVET_SIM_REFUSE_LOAD"),
            refuse_launch: text("CUVET_SIM_REFUSE_LAUNCH"),
            launches_block: value("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1"),
        }
    }

    pub fn check_load(&self, ptx: &str) -> Result<(), Refusal> {
        match &self.refuse_load {
            Some(text) if ptx.contains(text) => Err(invalid_ptx(format_args!("CUVET_SIM_REFUSE_LOAD names `{text}`"))),
            _ => Ok(()),
        }
    }

    pub fn record(&self, kernel: &str, counts: &Counts) {
        let Some(path) = &self.counts else { return };
        // One appending write keeps the lines of several processes whole.
        let file = File::options().create(true).append(true).open(path);
        if let Err(error) = file.and_then(|mut file| file.write_all(counts.json_line(kernel).as_bytes())) {
            Error::OPERATING_SYSTEM
                .because(format_args!("cannot write CUVET_SIM_COUNTS to {}: {error}", path.display()));
        }
    }
}
