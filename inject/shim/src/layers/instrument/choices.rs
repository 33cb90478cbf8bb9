//! Which tools the environment asks for, and on which kernels and launches.

use crate::{host, settings};
use cuvet_ptx::rewrite::layout::log::LEAST_CAPACITY;
use cuvet_ptx::rewrite::{Tools, UserTool};
use cuvet_traces::launch_range::LaunchRange;
use regex_lite::Regex;
use std::fmt::Display;
use std::num::NonZeroU64;
use std::str::FromStr;
use std::sync::OnceLock;

const DEFAULT_RECORDS: u64 = 1 << 16;
const MOST_RECORDS: u64 = 1 << 24;

pub struct Choices {
    pub tools: Tools,
    kernels: Option<Regex>,
    pub launches: LaunchRange,
    /// One of this many launches of each kernel is instrumented.
    pub sample: NonZeroU64,
    /// The capacity of the log of `trace` and of the user's tool: a power of two.
    pub records: u64,
    /// Why no kernel can be instrumented.
    pub mistake: Option<String>,
}

static CHOICES: OnceLock<Option<Choices>> = OnceLock::new();

pub fn get() -> Option<&'static Choices> {
    CHOICES.get_or_init(|| Some(Choices::read(settings::get().instrument.as_ref()?))).as_ref()
}

/// They are read when the driver is found, and so before its first call.
#[inline(always)]
pub fn is_on() -> bool {
    matches!(CHOICES.get(), Some(Some(_)))
}

impl Choices {
    fn read(asked: &settings::Instrument) -> Self {
        let (tools, kernels, launches, mistake) = Default::default();
        let mut choices = Self { tools, kernels, launches, sample: NonZeroU64::MIN, records: DEFAULT_RECORDS, mistake };
        choices.mistake = choices.fill(asked).err();
        if let Some(mistake) = &choices.mistake {
            host::tell(&format!("cuvet: {mistake}; kernels run as they are\n"));
        }
        choices
    }

    fn fill(&mut self, asked: &settings::Instrument) -> Result<(), String> {
        let file;
        (self.tools, file) = Tools::from_list(&asked.tools).map_err(|error| wrong("CUVET_INSTRUMENT", error))?;
        if let Some(path) = file {
            let unusable = |error: &dyn Display| format!("the tool {path} cannot be used: {error}");
            let text = std::fs::read_to_string(asked.folder.join(path)).map_err(|error| unusable(&error))?;
            self.tools.user = Some(UserTool::new(&text).map_err(|error| unusable(&error))?);
        }
        self.kernels = parsed("CUVET_KERNEL", asked.kernels.as_deref())?;
        self.launches = parsed("CUVET_LAUNCHES", asked.launches.as_deref())?.unwrap_or_default();
        self.sample = parsed("CUVET_SAMPLE", asked.sample.as_deref().map(str::trim))?.unwrap_or(self.sample);
        let records = parsed("CUVET_PROBE_RECORDS", asked.records.as_deref().map(str::trim))?.unwrap_or(self.records);
        self.records = records.clamp(LEAST_CAPACITY, MOST_RECORDS).next_power_of_two();
        Ok(())
    }

    /// Whether the pattern is found in the kernel's name, mangled or not.
    pub fn wants(&self, name: &str) -> bool {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        let demangled = || cpp_demangle::Symbol::new(name).ok()?.demangle(&options).ok();
        let matches =
            |pattern: &Regex| pattern.is_match(name) || demangled().is_some_and(|name| pattern.is_match(&name));
        self.kernels.as_ref().is_none_or(matches)
    }
}

fn parsed<T: FromStr<Err: Display>>(variable: &str, text: Option<&str>) -> Result<Option<T>, String> {
    text.map(str::parse).transpose().map_err(|error| wrong(variable, error))
}

fn wrong(variable: &str, error: impl Display) -> String {
    format!("{variable} is wrong: {error}")
}
