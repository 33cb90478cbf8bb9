//! One view of every kind of row, so that a column is defined once for all the tables that have it.

use super::rows::{Call, Caller, Memory, Migration, Process, Range, Reading, ReadingKind, Row, Site, Task, Work};
use crate::{Finding, Rank};
use std::borrow::Cow;
use std::rc::Rc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value<'a> {
    /// The trace does not tell.
    Null,
    Flag(bool),
    /// Signed, as Spark has no unsigned types.
    Number(i64),
    /// The bits of an `f64`.
    Float(u64),
    Text(Cow<'a, str>),
}

impl Value<'_> {
    pub(crate) fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Flag(flag) => Value::Flag(flag),
            Self::Number(number) => Value::Number(number),
            Self::Float(bits) => Value::Float(bits),
            Self::Text(text) => Value::Text(text.into_owned().into()),
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Saturates.
    pub(crate) fn of(number: Option<impl TryInto<i64>>) -> Self {
        number.map_or(Self::Null, |number| Self::Number(number.try_into().unwrap_or(i64::MAX)))
    }
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub process: &'a Process,
    pub caller: Option<&'a Caller>,
    pub call: Option<&'a Call<'a>>,
    pub work: Option<&'a Work>,
    pub migration: Option<&'a Migration<'a>>,
    pub memory: Option<&'a Memory>,
    pub range: Option<&'a Range>,
    pub reading: Option<&'a Reading<'a>>,
    /// Its number in the report, and this process's share in it.
    pub finding: Option<(usize, &'a Finding, &'a Rank)>,
}

impl<'a> Record<'a> {
    pub fn of_process(process: &'a Process) -> Self {
        Self {
            process,
            caller: None,
            call: None,
            work: None,
            migration: None,
            memory: None,
            range: None,
            reading: None,
            finding: None,
        }
    }

    pub fn of(row: Row<'a>) -> Option<Self> {
        Some(match row {
            Row::Call(it) => Self { caller: Some(&it.caller), call: Some(it), ..Self::of_process(&it.caller.process) },
            Row::Work(it) => Self { caller: it.caller.as_deref(), work: Some(it), ..Self::of_process(&it.process) },
            Row::Memory(it) => Self { caller: it.caller.as_deref(), memory: Some(it), ..Self::of_process(&it.process) },
            Row::Migration(it) => Self { migration: Some(it), ..Self::of_process(&it.process) },
            Row::Range(it) => Self { range: Some(it), ..Self::of_process(&it.process) },
            Row::Reading(it) => Self { reading: Some(it), ..Self::of_process(it.process) },
            Row::Run(_) => return None,
        })
    }

    pub fn task(&self) -> Option<&'a Task> {
        self.work.map(|it| &it.task)
    }

    pub fn reading_kind(&self) -> Option<ReadingKind<'a>> {
        self.reading.map(|it| it.kind)
    }

    pub fn site(&self) -> Option<&'a Rc<Site>> {
        self.memory.map(|it| &it.site).or(self.caller.map(|it| &it.site))?.as_ref()
    }

    pub fn host_ns(&self) -> Option<u64> {
        match (self.work, self.memory) {
            (Some(work), _) => work.host_ns,
            (_, Some(memory)) => memory.host_ns,
            _ => self.caller.map(|it| it.host_ns),
        }
    }

    pub fn device_ns(&self) -> Option<u64> {
        Some(self.migration.map(|it| it.execution).or_else(|| self.work?.execution)?.duration)
    }

    pub fn bytes(&self) -> Option<u64> {
        match self.task() {
            Some(&(Task::Copy { bytes, .. } | Task::Fill { bytes })) => Some(bytes),
            _ => self.migration.map(|it| it.bytes).or_else(|| self.memory?.bytes),
        }
    }
}
