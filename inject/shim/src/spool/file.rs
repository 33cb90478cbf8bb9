//! A process's spool file. No descriptor stays open, so the program has none to trip over or to close.

use super::clock;
use super::mapping::Mapping;
use super::window::Window;
use crate::settings::Settings;
use cuvet_traces::spool::{self, Description, Identity, PAGE, Quota, header, seal, stop_code};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

/// Leaves room in the header's page for the lengths and the host's name.
const MAX_COMMAND_BYTES: usize = 3000;

pub struct Spool {
    path: PathBuf,
    /// No other file can get these numbers while the header is mapped.
    device_and_inode: (u64, u64),
    pub header: Mapping,
    pub claimed: AtomicU64,
    /// The count of the folder's bytes, and their limit.
    pub quota: Option<(Quota, u64)>,
    pub window: Option<Box<Window>>,
}

impl Spool {
    /// `file` is new and empty.
    pub fn begin(path: PathBuf, file: File, first_page: &[u8], settings: &'static Settings) -> io::Result<Self> {
        let made = file.metadata()?;
        // A header that was written and cannot be mapped would pass for that of a process with no calls.
        let header = Mapping::extend(&file, 0, PAGE, first_page).inspect_err(|error| {
            if file.metadata().is_ok_and(|written| written.len() == PAGE as u64) {
                _ = file.write_all_at(&stop_code(error).to_le_bytes(), header::LOST as u64);
            }
        })?;
        // The program may have only one descriptor to spare.
        drop(file);
        let (quota, window) = open_quota(&path, made.uid(), settings)
            .and_then(|quota| Ok((quota, open_window(&header, made.uid(), settings)?)))
            .inspect_err(|error| header.half_word(header::LOST).store(stop_code(error), Ordering::Release))?;
        let claimed = AtomicU64::new(PAGE as u64);
        Ok(Self { path, device_and_inode: device_and_inode(&made), header, claimed, quota, window })
    }

    /// Maps `length` zeros at `offset`, unless another file has taken the spool's name.
    pub fn extend(&self, offset: u64, length: usize) -> io::Result<Mapping> {
        let file = File::options().read(true).write(true).open(&self.path)?;
        if device_and_inode(&file.metadata()?) != self.device_and_inode {
            return Err(io::Error::from_raw_os_error(libc::ESTALE));
        }
        Mapping::extend(&file, offset, length, &[])
    }
}

fn device_and_inode(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

pub fn header_page(pid: u32, settings: &Settings) -> Vec<u8> {
    let mut page = vec![0; PAGE];
    page[..spool::MAGIC.len()].copy_from_slice(&spool::MAGIC);
    page[header::VERSION..][..4].copy_from_slice(&spool::VERSION.to_le_bytes());
    let identity = Identity {
        pid,
        parent_pid: std::os::unix::process::parent_id(),
        forked: pid != settings.first_pid,
        opened: clock::moment(),
        opened_unix_ns: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64),
    };
    seal(&identity, &mut page[header::IDENTITY..header::DESCRIPTION]);
    let command_line = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let command_line = String::from_utf8_lossy(&command_line);
    let mut bytes = 0;
    let command = command_line.split_terminator('\0').take_while(|word| {
        bytes += size_of::<u64>() + word.len();
        bytes <= MAX_COMMAND_BYTES
    });
    seal(&Description { host: &spool::host_name(), command: command.collect() }, &mut page[header::DESCRIPTION..]);
    page
}

fn open_window(header: &Mapping, owner: u32, settings: &'static Settings) -> io::Result<Option<Box<Window>>> {
    match &settings.window {
        Ok(None) => Ok(None),
        Ok(Some((plan, start))) => {
            let shared = spool::window::Window::create(settings.folder.path(), owner, *start, plan)?;
            header.word(header::WINDOW).store(*start, Ordering::Release);
            Ok(Some(Box::new(Window::new(shared, plan, !settings.checks_memory()))))
        }
        Err(problem) => {
            crate::host::tell(&format!("cuvet: {problem}. The whole run is recorded\n"));
            Ok(None)
        }
    }
}

/// The header counts whether it fits or not, since it is what marks the trace.
fn open_quota(spool: &Path, owner: u32, settings: &Settings) -> io::Result<Option<(Quota, u64)>> {
    match &settings.max_size {
        None => Ok(None),
        Some(Ok(limit)) => {
            let quota = Quota::open(&Quota::path_for(spool), owner)?;
            quota.add(PAGE as i64);
            Ok(Some((quota, *limit)))
        }
        Some(Err(text)) => {
            crate::host::tell(&format!(
                "cuvet: CUVET_MAX_SIZE is {text:?}, so the recording has no limit; give a size above 0, such as 10GiB\n"
            ));
            Ok(None)
        }
    }
}
