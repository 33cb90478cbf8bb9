//! Writes a folder of spools, or any other trace, as one packed file.

use crate::tell;
use anyhow::{Context, Result};
use cuvet_analyzer::TraceError;
use cuvet_traces::{Aspect, Event, Fact, Origin, ReadError, Writer};
use std::fs::File;
use std::io::BufWriter;
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Where a packed trace, or another file that must appear whole, goes.
pub struct Destination {
    path: PathBuf,
    /// A pipe or a device, which is written to and must never be replaced.
    is_stream: bool,
}

impl Destination {
    pub fn new(path: &Path) -> Result<Self> {
        anyhow::ensure!(!path.is_dir(), "{} is a folder; give -o the name of a file", path.display());
        let is_stream = path.exists() && !path.is_file();
        // Following a link, to replace the file that it names and not the link.
        let path = if path.is_file() { path.canonicalize() } else { std::path::absolute(path) }?;
        Ok(Self { path, is_stream })
    }

    /// As [`new`](Self::new), but never one of `inputs`, by any of its names.
    pub fn apart_from(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        let is_input = identity(path).is_some_and(|output| inputs.iter().any(|it| identity(it) == Some(output)));
        anyhow::ensure!(!is_input, "{} is the trace itself, or another input; give -o another name", path.display());
        Self::new(path)
    }

    /// A folder for working files, on the same disk.
    pub fn folder(&self) -> PathBuf {
        self.path.parent().filter(|_| !self.is_stream).map_or_else(std::env::temp_dir, PathBuf::from)
    }

    /// Removes an earlier trace, which could otherwise pass for this one if this one is never written.
    pub fn discard_old(&self) {
        if !self.is_stream {
            let _ = std::fs::remove_file(&self.path);
        }
    }

    /// Packs `source`, and `command` if it was recorded just now, which also lets it be empty. The file appears whole
    /// or not at all.
    pub fn pack(&self, source: &Path, command: Option<Fact>) -> Result<Contents> {
        let cannot_write = || format!("cannot write {}", self.path.display());
        self.write(|file| crate::progress::during(&[source], || write(source, command, file, cannot_write)))
    }

    /// An earlier file is replaced only if `fill` succeeds.
    pub fn write<T>(&self, fill: impl FnOnce(&File) -> Result<T>) -> Result<T> {
        let cannot_write = || format!("cannot write {}", self.path.display());
        if self.is_stream {
            return fill(&File::create(&self.path).with_context(cannot_write)?);
        }
        let file = tempfile::Builder::new().prefix(".cuvet-").tempfile_in(self.folder()).with_context(cannot_write)?;
        let contents = fill(file.as_file())?;
        file.persist(&self.path).with_context(cannot_write)?;
        Ok(contents)
    }
}

fn write(source: &Path, command: Option<Fact>, file: &File, cannot_write: impl Fn() -> String) -> Result<Contents> {
    let mut writer = Writer::new(BufWriter::new(file)).with_context(&cannot_write)?;
    let may_be_empty = command.is_some();
    let mut written = command.map_or(Ok(()), |command| writer.write(Origin::default(), &Event::Fact(command)));
    let mut contents = Contents::default();
    let read = cuvet_analyzer::read(source, &mut |origin, event| {
        contents.add(event);
        if written.is_ok() {
            written = writer.write(origin, event);
        }
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    written.with_context(&cannot_write)?;
    match read {
        Err(TraceError::Read(ReadError::NoSpools { .. })) if may_be_empty => {}
        read => read?,
    }
    writer.finish().with_context(&cannot_write)?;
    Ok(contents)
}

/// What the user should hear of a trace that has just been packed.
#[derive(Default)]
pub struct Contents {
    pub calls: u64,
    pub uses_nvtx: bool,
    processes: u64,
    simulated: bool,
    gaps: Vec<String>,
    unannotated: Option<String>,
    unrecorded: std::collections::BTreeSet<String>,
}

impl Contents {
    fn add(&mut self, event: &Event) {
        match *event {
            Event::Call(_) => self.calls += 1,
            Event::Fact(Fact::Process { .. }) => self.processes += 1,
            Event::Fact(Fact::Driver { simulated, .. }) => self.simulated |= simulated,
            Event::Fact(Fact::NvtxAttached) => self.uses_nvtx = true,
            Event::Fact(Fact::Gap { reason }) => self.gaps.push(reason.into()),
            Event::Fact(Fact::Unrecorded { function }) => _ = self.unrecorded.insert(function.into()),
            Event::Fact(Fact::Lacks { aspect: Aspect::Annotations, reason }) => self.unannotated = Some(reason.into()),
            _ => {}
        }
    }

    pub fn is_incomplete(&self) -> bool {
        !self.gaps.is_empty()
    }

    pub fn tell(&self, path: &Path) {
        for reason in &self.gaps {
            tell(format_args!("warning: the trace is incomplete: {reason}"));
        }
        if let Some(reason) = &self.unannotated {
            tell(format_args!("warning: {reason}"));
        }
        if !self.unrecorded.is_empty() {
            let names = Vec::from_iter(self.unrecorded.iter().map(String::as_str)).join(", ");
            tell(format_args!("warning: any calls to these went unrecorded, as the shim cannot wrap them: {names}"));
        }
        let counted = |count, one, many| format!("{count} {}", if count == 1 { one } else { many });
        let (calls, processes) =
            (counted(self.calls, "call", "calls"), counted(self.processes, "process", "processes"));
        let driver = if self.simulated { " on the simulated driver" } else { "" };
        tell(format_args!("wrote {}: {calls} from {processes}{driver}", path.display()));
    }
}
