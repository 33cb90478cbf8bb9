//! Each signal reaches the program once, and a server that one stops between calls has lost nothing.

use crate::counted::{Running, send};
use crate::harness::{Bench, CUVET};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::ptr::{null, null_mut};

/// Has `signal` signal `record`'s process id, and gives how many signals the program got.
fn count_signals(bench: &Bench, command: &[&str], signal: impl FnOnce(i32)) -> usize {
    let mut record = bench.command(CUVET);
    record.arg("record").args(command).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut record = record.stderr(Stdio::null()).spawn().unwrap();
    let (_input, mut lines) = (record.stdin.take(), BufReader::new(record.stdout.take().unwrap()).lines());
    assert_eq!(lines.next().unwrap().unwrap(), "ready");
    signal(record.id() as i32);
    assert_eq!(lines.next().unwrap().unwrap(), "signal");
    // The highest signal is passed on after any other.
    send(libc::SIGRTMAX(), record.id() as i32);
    assert!(record.wait().unwrap().success());
    1 + lines.count()
}

/// The processes that have `word` on their command lines, which `pkill -f` would find.
fn having(word: &str) -> Vec<i32> {
    let ids = fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    ids.filter(|id| fs::read_to_string(format!("/proc/{id}/cmdline")).is_ok_and(|it| it.contains(word))).collect()
}

#[test]
fn a_signal_arrives_once_whoever_else_gets_it() {
    let bench = Bench::without_driver();
    bench.build("process/signals.c", "signals", &[]);
    let program = bench.path("signals").into_os_string().into_string().unwrap();
    // Real-time signals queue, so a second one cannot hide in the first.
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGUSR1, libc::SIGRTMIN()] {
        for command in [&[&*program][..], &[&program, "own group"]] {
            assert_eq!(count_signals(&bench, command, |record| send(signal, -record)), 1, "{signal} {command:?}");
            assert_eq!(count_signals(&bench, command, |record| send(signal, record)), 1, "{signal} {command:?}");
        }
        let one_by_one = |record| {
            let others = having(&program).into_iter().filter(|&id| id != record);
            others.chain([record]).for_each(|id| send(signal, id));
        };
        assert_eq!(count_signals(&bench, &[&program], one_by_one), 1, "{signal}");
    }
}

#[test]
fn the_terminal_reads_stops_continues_and_interrupts_as_ever() {
    let bench = Bench::without_driver();
    bench.build("process/signals.c", "signals", &[]);
    let (mut master, mut slave) = (0, 0);
    // SAFETY: both are writable, and the descriptors have no other owner.
    let (mut master, slave) = unsafe {
        assert_eq!(libc::openpty(&mut master, &mut slave, null_mut(), null(), null()), 0);
        (File::from_raw_fd(master), File::from_raw_fd(slave))
    };
    let mut shell = bench.command("setsid");
    let script = r#"set -m; "$0" record ./signals; echo "stopped $?"; fg >/dev/null; echo "ended $?""#;
    shell.args(["--ctty", "env", "--default-signal", "bash", "-c", script, CUVET]);
    let mut shell = shell.stdin(slave.try_clone().unwrap()).stderr(slave).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(shell.stdout.take().unwrap()).lines();
    let dialogue = [
        ("", "ready"),
        ("a\n", "read a"),
        ("\x1a", "stopped 148"),
        ("b\n", "read b"),
        ("\x03", "signal"),
        ("\x04", "ended 0"),
    ];
    for (typed, answer) in dialogue {
        master.write_all(typed.as_bytes()).unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), answer);
    }
    assert!(shell.wait().unwrap().success());
}

#[test]
fn a_server_that_is_stopped_between_calls_leaves_a_complete_trace() {
    let bench = Bench::with_null_driver(&[]);
    bench.build("process/server.c", "server", &["-lcuda"]);
    for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGKILL] {
        for command in [&["./server"][..], &["sh", "-c", "./server; true"]] {
            let mut running = Running::start(bench.command(CUVET).arg("record").args(command).stdin(Stdio::piped()));
            let _input = running.child.stdin.take();
            send(signal, running.pid);
            running.end();
            let trace = bench.recorded();
            assert_eq!(trace.facts("process_end")[0]["ending"]["signal"], signal, "{command:?}");
            assert_eq!(trace.is_complete(), signal != libc::SIGKILL, "{signal} {command:?}");
        }
    }
}

#[test]
fn a_server_whose_parent_tells_nothing_is_complete_where_the_kernel_keeps_its_ending() {
    let bench = Bench::with_null_driver(&[]);
    bench.build("process/server.c", "server", &["-lcuda"]);
    bench.build("process/children.c", "children", &["-static"]);
    let mut record = bench.command(CUVET);
    let mut running =
        Running::start(record.args(["record", "./children", "inherit", "./server"]).stdin(Stdio::piped()));
    let _input = running.child.stdin.take();
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version = Vec::from_iter(release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()));
    let keeps_endings = version >= vec![6, 15];
    let is_watched = || {
        let mut descriptors = fs::read_dir(format!("/proc/{}/fdinfo", running.child.id())).unwrap().flatten();
        descriptors
            .any(|it| fs::read_to_string(it.path()).is_ok_and(|it| it.contains(&format!("Pid:\t{}\n", running.pid))))
    };
    while keeps_endings && !is_watched() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    send(libc::SIGTERM, running.pid);
    running.end();
    assert!(bench.recorded().is_complete() || !keeps_endings);
    assert_eq!(bench.recorded().facts("process_end")[0]["ending"] == "unseen", !bench.recorded().is_complete());
}
