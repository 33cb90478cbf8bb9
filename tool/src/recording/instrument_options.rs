//! The options of `record` that look inside kernels. They are checked here, before the command starts.

use crate::text::tell;
use anyhow::{Context, Result};
use cuvet_ptx::rewrite::{MOST_ELEMENTS, Tools, UserTool};
use cuvet_traces::launch_range::LaunchRange;
use std::num::NonZeroU64;
use std::process::Command;

#[derive(clap::Args, Clone, Default)]
pub struct InstrumentOptions {
    /// Look inside kernels that have PTX: any of memcheck, racecheck, initcheck, count, trace and the .ptx file of your own tool
    #[arg(long, value_name = "LIST")]
    instrument: Vec<String>,
    /// Instrument only the kernels in whose name, mangled or not, this is found
    #[arg(long, value_name = "REGEX", requires = "instrument")]
    kernel: Option<regex_lite::Regex>,
    /// Instrument only these launches of those kernels. They count from 0, and the range ends before B
    #[arg(long, value_name = "A..B", requires = "instrument")]
    launches: Option<LaunchRange>,
    /// Instrument only the first of every N launches of each kernel
    #[arg(long, value_name = "N", requires = "instrument")]
    sample: Option<NonZeroU64>,
    /// How many records of `trace` and of your own tool are buffered before a kernel must wait [default: 65536]
    #[arg(long, value_name = "COUNT", requires = "instrument", value_parser = clap::value_parser!(u64).range(1..=1 << 24))]
    probe_records: Option<u64>,
}

impl InstrumentOptions {
    pub fn apply(&self, command: &mut Command) -> Result<()> {
        if self.instrument.is_empty() {
            return Ok(());
        }
        let list = self.instrument.join(",");
        let (_, own) = Tools::from_list(&list).context("--instrument is wrong")?;
        let mut names: Vec<_> = list.split(',').map(|name| name.trim().to_owned()).collect();
        if let Some(path) = own {
            let unusable = || format!("the tool {path} cannot be used");
            let tool = UserTool::new(&std::fs::read_to_string(path).with_context(unusable)?).with_context(unusable)?;
            for name in &tool.unreported {
                tell(format_args!(
                    "note: the trace will not have the tool's `{name}`: a counter is a number of 4 or 8 bytes, or an \
                     array of up to {MOST_ELEMENTS} of one type"
                ));
            }
            // The command may start its programs in another folder.
            let absolute =
                std::path::absolute(path)?.into_os_string().into_string().ok().filter(|it| !it.contains(','));
            let absolute =
                absolute.with_context(|| format!("move {path} to a folder whose path is UTF-8 and has no comma"))?;
            names.iter_mut().filter(|name| *name == path).for_each(|name| name.clone_from(&absolute));
        }
        command.env("CUVET_INSTRUMENT", names.join(","));
        command.envs(self.kernel.as_ref().map(|pattern| ("CUVET_KERNEL", pattern.as_str())));
        command.envs(self.launches.as_ref().map(|range| ("CUVET_LAUNCHES", range.to_string())));
        command.envs(self.sample.map(|every| ("CUVET_SAMPLE", every.to_string())));
        command.envs(self.probe_records.map(|records| ("CUVET_PROBE_RECORDS", records.to_string())));
        Ok(())
    }
}
