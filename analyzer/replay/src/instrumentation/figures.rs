//! What the probes of `--instrument` have counted.

use cuvet_traces::Traffic;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Default)]
pub struct Tools {
    pub memcheck: bool,
    pub racecheck: bool,
    pub initcheck: bool,
    pub count: bool,
    pub trace: bool,
    pub user: bool,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: String,
    pub site: Option<u32>,
}

/// The value or growth of a counter of the user's tool.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Amount {
    Integer(i64),
    Float(f64),
}

impl Amount {
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }

    pub fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => Self::Integer(left.wrapping_add(right)),
            _ => Self::Float(self.as_f64() + other.as_f64()),
        }
    }
}

impl std::fmt::Display for Amount {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Integer(integer) => write!(out, "{integer}"),
            Self::Float(float) => write!(out, "{float:?}"),
        }
    }
}

#[derive(Clone, Default)]
pub struct KernelFigures {
    pub launches: u64,
    /// Of the user's tool.
    pub records: BTreeMap<Line, u64>,
    /// How much each has grown, by its name, and by the label or index of an array's element.
    pub counters: BTreeMap<(String, Option<String>), Amount>,
    /// Only machine code has them.
    pub warp_instructions: Option<u64>,
    pub blind_spots: BTreeSet<String>,
    pub opcodes: BTreeMap<String, u64>,
    /// Global and shared.
    pub traffic: [Traffic; 2],
    pub requests: BTreeMap<(Line, bool), [u64; 3]>,
}

impl KernelFigures {
    pub fn add_counts<'a>(&mut self, opcodes: impl Iterator<Item = (&'a str, u64)>, traffic: [Traffic; 2]) {
        opcodes.for_each(|(opcode, count)| add(self.opcodes.entry(opcode.to_owned()).or_default(), count));
        for (sum, more) in self.traffic.iter_mut().zip(traffic) {
            add(&mut sum.read, more.read);
            add(&mut sum.written, more.written);
        }
    }

    pub fn add_requests(&mut self, place: (Line, bool), totals: [u64; 3]) {
        self.requests.entry(place).or_default().iter_mut().zip(totals).for_each(|(sum, more)| add(sum, more));
    }

    pub fn add_records(&mut self, place: Line, count: u64) {
        add(self.records.entry(place).or_default(), count);
    }

    pub fn add_to_counter(&mut self, counter: (String, Option<String>), change: Amount) {
        self.counters.entry(counter).and_modify(|sum| *sum = sum.plus(change)).or_insert(change);
    }

    pub fn add_warp_instructions(&mut self, count: u64) {
        add(self.warp_instructions.get_or_insert(0), count);
    }

    pub fn absorb(&mut self, other: Self) {
        self.launches += other.launches;
        other.records.into_iter().for_each(|(place, count)| self.add_records(place, count));
        other.counters.into_iter().for_each(|(counter, change)| self.add_to_counter(counter, change));
        other.warp_instructions.into_iter().for_each(|count| self.add_warp_instructions(count));
        self.blind_spots.extend(other.blind_spots);
        self.add_counts(other.opcodes.iter().map(|(opcode, count)| (opcode.as_str(), *count)), other.traffic);
        other.requests.into_iter().for_each(|(place, totals)| self.add_requests(place, totals));
    }
}

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}
