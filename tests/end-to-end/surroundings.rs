//! Whatever happens around the program, it runs as it would have, and the user is told of any loss.

use crate::counted::{Recorded, Running, bench, returned, send, spool_folder};
use crate::harness::{CUVET, stderr, stdout};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Output};

fn ran_to_its_end(run: &Output) -> bool {
    run.status.success() && stdout(run).ends_with("done\n")
}

/// Makes permissions bind root too. For anyone else the request fails, and they bind already.
fn unprivileged(command: &mut Command) -> &mut Command {
    // SAFETY: between `fork` and `exec` this makes one system call.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_SECUREBITS, libc::SECBIT_NOROOT);
            Ok(())
        })
    }
}

#[test]
fn forks_and_raw_clones_among_busy_threads_lose_no_call() {
    let bench = bench();
    for _ in 0..std::env::var("CUVET_KILLS").map_or(3, |kills| kills.parse::<u32>().unwrap() / 10) {
        let run = bench.record(&["./counted", "10000", "exit", "forks"]);
        assert!(ran_to_its_end(&run), "{}", stderr(&run));
        let expected = Recorded { calls: returned(&bench), children: 10, incomplete: false };
        assert_eq!(Recorded::read(&bench.path("trace.cuvet")), expected);
    }
}

#[test]
fn ctrl_c_ends_the_program_and_leaves_its_trace() {
    let bench = bench();
    let mut command = bench.command(CUVET);
    command.args(["record", "./counted", "1000", "stay"]).process_group(0);
    // SAFETY: between `fork` and `exec` this makes one system call. A shell's background jobs ignore SIGINT.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        })
    };
    let mut running = Running::start(&mut command);
    running.await_calls();
    send(libc::SIGINT, -(running.child.id() as i32));
    assert_eq!(running.end().signal(), Some(libc::SIGINT));
    let recorded = Recorded::read(&bench.path("trace.cuvet"));
    assert_eq!((recorded, spool_folder(&bench)), (Recorded { calls: [1000; 3], children: 0, incomplete: false }, None));
}

#[test]
fn a_read_only_folder_stops_the_launcher_and_not_a_preloaded_program() {
    let bench = bench();
    fs::create_dir(bench.path("spools")).unwrap();
    fs::set_permissions(bench.path("spools"), Permissions::from_mode(0o555)).unwrap();
    let launched =
        unprivileged(bench.command(CUVET).args(["record", "-o", "spools/t", "./counted", "10", "exit"])).output();
    let launched = launched.unwrap();
    assert!(launched.status.code() == Some(2) && launched.stdout.is_empty());
    assert!(stderr(&launched).contains("choose another place with -o"), "{}", stderr(&launched));

    let run = unprivileged(bench.preloaded("./counted").args(["10", "exit"])).output().unwrap();
    assert!(ran_to_its_end(&run) && stderr(&run).matches("Permission denied").count() == 1, "{}", stderr(&run));
}

#[test]
fn with_no_room_for_the_packed_file_the_spools_stay_and_the_user_is_told() {
    let bench = bench();
    let mut command = bench.command(CUVET);
    command.args(["record", "-o", "/dev/full", "./counted", "1000", "exit"]).env("TMPDIR", bench.path(""));
    let run = command.output().unwrap();
    let folder = spool_folder(&bench).unwrap();
    let told = stderr(&run).contains("No space left") && stderr(&run).contains(folder.to_str().unwrap());
    assert!(ran_to_its_end(&run) && told, "{}", stderr(&run));
    assert_eq!(Recorded::read(&folder), Recorded { calls: [1000; 3], children: 0, incomplete: false });
}

#[test]
#[ignore = "mounts a small file system, for which not every system gives users a namespace"]
fn on_a_disk_that_fills_the_program_runs_on_and_what_fitted_is_kept() {
    for kibibytes in [4, 8, 64, 300, 1500] {
        let bench = bench();
        let script = format!(
            "mkdir disk && mount -t tmpfs -o size={kibibytes}k none disk && \
             \"$0\" record -o disk/trace.cuvet ./counted 100000 exit && cp -r disk/* ."
        );
        let run = bench.run(&["unshare", "--map-root-user", "--mount", "sh", "-c", &script, CUVET]);
        assert!(ran_to_its_end(&run) && stderr(&run).contains("incomplete"), "{kibibytes}: {}", stderr(&run));
        let recorded = Recorded::read(&spool_folder(&bench).unwrap_or(bench.path("trace.cuvet")));
        assert!(recorded.incomplete && (kibibytes < 64 || recorded.calls != [0; 3]), "{kibibytes}: {recorded:?}");
    }
}

#[test]
fn paths_with_spaces_colons_and_line_breaks_work_everywhere() {
    let (bench, odd) = (bench(), "a b:c;$d\né");
    fs::create_dir(bench.path(odd)).unwrap();
    fs::rename(bench.path("counted"), bench.path(odd).join(odd)).unwrap();
    fs::rename(bench.path("driver"), bench.path(odd).join("driver")).unwrap();
    let within = |mut command: Command| {
        let folders = ["TMPDIR", "XDG_CACHE_HOME", "CUVET_OUTPUT"].map(|variable| (variable, bench.path(odd)));
        let run = command.current_dir(bench.path(odd)).envs(folders).output().unwrap();
        assert!(ran_to_its_end(&run), "{}", stderr(&run));
    };
    let (program, mut launched) = (format!("./{odd}"), bench.command(CUVET));
    launched.args(["record", "--driver", "driver", &program, "10", "exit"]);
    within(launched);
    let mut preloaded = bench.preloaded(&program);
    preloaded.args(["10", "exit"]).env("LD_LIBRARY_PATH", "driver");
    within(preloaded);
    for trace in [bench.path(odd), bench.path(odd).join("trace.cuvet")] {
        assert_eq!(Recorded::read(&trace), Recorded { calls: [10; 3], children: 0, incomplete: false });
    }
}
