//! The value of `--launches`, which the command checks and the shim obeys.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchRange(pub Range<u64>);

#[derive(Debug, thiserror::Error)]
pub enum LaunchRangeError {
    #[error("write it as 10..20, 10.. or ..20")]
    Form,
    #[error("it holds no launch: they count from 0, and A..B ends before B")]
    Empty,
}

impl Default for LaunchRange {
    fn default() -> Self {
        Self(0..u64::MAX)
    }
}

impl FromStr for LaunchRange {
    type Err = LaunchRangeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (start, end) = text.split_once("..").ok_or(LaunchRangeError::Form)?;
        let number = |text: &str, absent| match text.trim() {
            "" => Ok(absent),
            digits => digits.parse().map_err(|_| LaunchRangeError::Form),
        };
        let range = number(start, 0)?..number(end, u64::MAX)?;
        if range.is_empty() { Err(LaunchRangeError::Empty) } else { Ok(Self(range)) }
    }
}

impl fmt::Display for LaunchRange {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Range { start, end: u64::MAX } => write!(out, "{start}.."),
            Range { start, end } => write!(out, "{start}..{end}"),
        }
    }
}
