//! The capture window of one recording: what the user asks for, and the file in which its processes share its state.
//!
//! Times are in nanoseconds since the Unix epoch.

use super::shared_words::SharedWords;
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

pub const EXTENSION: &str = "window";
/// When the recording began, which the delay counts from. It also names the file.
pub const START: &str = "CUVET_WINDOW_START";
pub const DELAY: &str = "CUVET_DELAY";
pub const DURATION: &str = "CUVET_DURATION";
pub const TRIGGER: &str = "CUVET_TRIGGER";

#[derive(Clone, Debug, PartialEq)]
pub enum Trigger {
    /// `cuvet trigger`.
    Command,
    Range(String),
}

impl FromStr for Trigger {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("range:") {
            Some(name) if !name.is_empty() => Ok(Self::Range(name.into())),
            _ if text == "command" => Ok(Self::Command),
            _ => Err("give `command`, to wait for `cuvet trigger`, or `range:NAME`, to wait for an NVTX range"),
        }
    }
}

/// Takes seconds, or a time with a unit.
pub fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let time = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    time.ok_or("give seconds, or a time such as 500ms, 10m or 2h")
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    Some(parse_time(text)?).filter(|it| !it.is_zero()).ok_or("a window must last longer than 0")
}

#[derive(Debug, Default)]
pub struct Plan {
    pub delay: Option<Duration>,
    pub duration: Option<Duration>,
    pub trigger: Option<Trigger>,
}

impl Plan {
    /// `None` if no variable asks for a window.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        fn read<T>(
            name: &str,
            text: Option<String>,
            parse: fn(&str) -> Result<T, &'static str>,
        ) -> Result<Option<T>, String> {
            let parse = |text: String| parse(&text).map_err(|why| format!("{name} is {text:?}: {why}"));
            text.filter(|text| !text.is_empty()).map(parse).transpose()
        }
        let plan = Self {
            delay: read(DELAY, variable(DELAY), parse_time)?,
            duration: read(DURATION, variable(DURATION), parse_duration)?,
            trigger: read(TRIGGER, variable(TRIGGER), str::parse)?,
        };
        Ok((plan.delay.or(plan.duration).is_some() || plan.trigger.is_some()).then_some(plan))
    }
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanos)
}

pub fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

pub fn path_in(folder: &Path, start: u64) -> PathBuf {
    folder.join(format!("{start}.{EXTENSION}"))
}

/// Each is `u64::MAX` while it is not known.
#[derive(Clone, Copy)]
pub struct Times {
    pub opens: u64,
    pub closes: u64,
}

impl Times {
    /// 0 stands for none.
    fn of([earliest, duration, triggered, stopped]: [u64; 4]) -> Self {
        let or_never = |time| if time == 0 { u64::MAX } else { time };
        let opens = or_never(triggered).max(earliest);
        Self { opens, closes: opens.saturating_add(or_never(duration)).min(or_never(stopped)) }
    }

    pub fn read(path: &Path) -> Option<Self> {
        let mut bytes = [[0; 8]; 4];
        let file = path.is_file().then(|| std::fs::File::open(path).ok())??;
        io::Read::read_exact(&mut &file, bytes.as_flattened_mut()).ok()?;
        Some(Self::of(bytes.map(u64::from_ne_bytes)))
    }
}

/// The four words of [`Times::of`], and how many processes are in the range that triggered it.
pub struct Window(SharedWords<5>);

impl Window {
    /// Any number of processes may do this at once. `owner` is that of the spools.
    pub fn create(folder: &Path, owner: u32, start: u64, plan: &Plan) -> io::Result<Self> {
        let window = Self::open(&path_in(folder, start), owner)?;
        let [earliest, duration, ..] = window.0.words();
        earliest.store(start.saturating_add(plan.delay.map_or(0, nanos)), SeqCst);
        duration.store(plan.duration.map_or(0, nanos), SeqCst);
        if plan.trigger.is_none() {
            set_once(&window.0.words()[2], start);
        }
        Ok(window)
    }

    pub fn open(path: &Path, owner: u32) -> io::Result<Self> {
        SharedWords::open(path, owner).map(Self)
    }

    pub fn times(&self) -> Times {
        Times::of(std::array::from_fn(|index| self.0.words()[index].load(SeqCst)))
    }

    /// Opens it, as soon as the delay is over. Gives whether it was waiting for that.
    pub fn trigger(&self) -> bool {
        set_once(&self.0.words()[2], now())
    }

    pub fn stop(&self) {
        set_once(&self.0.words()[3], now());
    }

    /// A process has entered the range. Gives whether that counts, as it does not during the delay.
    pub fn enter_range(&self) -> bool {
        let [earliest, .., entered] = self.0.words();
        let counts = now() >= earliest.load(SeqCst);
        if counts {
            entered.fetch_add(1, SeqCst);
            self.trigger();
        }
        counts
    }

    /// A window with no duration closes when the last process leaves the range.
    pub fn leave_range(&self) {
        let [_, duration, .., entered] = self.0.words();
        if entered.fetch_sub(1, SeqCst) == 1 && duration.load(SeqCst) == 0 {
            self.stop();
        }
    }
}

fn set_once(word: &AtomicU64, time: u64) -> bool {
    word.compare_exchange(0, time, SeqCst, SeqCst).is_ok()
}
