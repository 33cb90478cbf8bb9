//! The time and memory that a command takes.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Instant;

pub struct Usage {
    pub seconds: f64,
    /// The peak resident set of the largest process, mapped pages included.
    pub megabytes: f64,
    pub output: String,
}

impl Usage {
    /// The command must exit with 0.
    #[expect(clippy::zombie_processes, reason = "`wait4` collects it")]
    pub fn of(command: &mut Command, cpu_time: bool) -> Self {
        let (mut pipe, input) = std::io::pipe().unwrap();
        let started = Instant::now();
        let child = command.stdout(input.try_clone().unwrap()).stderr(input).spawn().unwrap();
        // Closes this process's copies of the pipe's input.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let (mut output, mut status) = (String::new(), -1);
        pipe.read_to_string(&mut output).unwrap();
        // SAFETY: both results are writable, and zeros are an `rusage`.
        let usage = unsafe {
            let mut usage = std::mem::zeroed();
            libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
            usage
        };
        let wall = started.elapsed().as_secs_f64();
        assert_eq!(status, 0, "{command:?}: {output}");
        let busy = [usage.ru_utime, usage.ru_stime].map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6);
        let seconds = if cpu_time { busy.iter().sum() } else { wall };
        Self { seconds, megabytes: usage.ru_maxrss as f64 * 1024.0 / 1e6, output }
    }

    /// The fastest of five runs, or of as many as start within two seconds.
    pub fn best(mut run: impl FnMut() -> Self) -> Self {
        let started = Instant::now();
        let runs = (0..5).take_while(|&index| index == 0 || started.elapsed().as_secs() < 2).map(|_| run());
        runs.min_by(|one, other| one.seconds.total_cmp(&other.seconds)).unwrap()
    }
}
