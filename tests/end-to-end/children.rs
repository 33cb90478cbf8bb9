//! A descendant is recorded whatever its environment. One that is not, and may have used CUDA, leaves a gap.

use crate::harness::{Bench, CUVET, stderr, stdout};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

const ROUTES: [&str; 15] = [
    "execve",
    "execvpe",
    "execle",
    "fexecve",
    "execveat",
    "execv",
    "execvp",
    "execl",
    "execlp",
    "vfork",
    "many",
    "posix_spawn",
    "posix_spawnp",
    "system",
    "popen",
];

fn bench() -> Bench {
    let bench = Bench::with_null_driver(&[]);
    bench.build("process/children.c", "children", &[]);
    bench.build("loading/linked.c", "linked", &["-lcuda", "-Wl,-rpath,$ORIGIN/driver"]);
    bench
}

fn assert_recorded(bench: &Bench, command: &[&str]) -> String {
    let run = bench.record_unchanged(command);
    let trace = bench.recorded();
    assert!(trace.calls.len() == 1 && trace.is_complete(), "{command:?}: {}", stderr(&run));
    assert!(!bench.path("cuvet-trace").exists(), "{command:?}");
    stdout(&run)
}

fn gaps(bench: &Bench) -> String {
    String::from_iter(bench.recorded().facts("gap").iter().map(|gap| gap["reason"].as_str().unwrap()))
}

#[test]
fn a_child_is_recorded_in_an_empty_environment_and_beside_its_own_preload() {
    let bench = bench();
    bench.library("loading/interposer.c", "interposer.so", &[]);
    for route in ROUTES {
        assert_eq!(assert_recorded(&bench, &["./children", route, "./linked"]), "result 7\n");
        let said = assert_recorded(&bench, &["./children", route, "./linked", "LD_PRELOAD=./interposer.so"]);
        assert_eq!(said, "> interposed cuInit\nresult 7\n");
    }
    for script in ["LD_PRELOAD=libm.so.6 ./linked", "env -i ./linked", r#"env -i LD_PRELOAD="$LD_PRELOAD" ./linked"#] {
        assert_recorded(&bench, &["bash", "-c", script]);
        assert_recorded(&bench, &["./children", "system", script]);
    }
}

#[test]
fn a_child_keeps_its_own_variables_and_a_shell_its_command() {
    let bench = bench();
    let script = r#"printf '%s|' "$0" $# 'it'\''s' "$A" "${B-unset}" "$HOME"
        ./linked; exit 3"#;
    for route in ["system", "popen"] {
        let said = assert_recorded(&bench, &["./children", route, script, "A=a 'b'"]);
        assert_eq!(said, "sh|0|it's|a 'b'|unset||result 7\n");
    }
    let said = stdout(&bench.record(&["./children", "execve", "/usr/bin/env", "A=1"]));
    assert_eq!(Vec::from_iter(said.lines().filter(|line| !line.to_lowercase().contains("cuvet"))), ["A=1"]);
    assert_eq!(bench.record_unchanged(&["./children", "execvp", "missing"]).status.code(), Some(127));
}

#[test]
fn a_child_in_an_empty_environment_keeps_the_options_and_the_driver() {
    let bench = bench();
    bench.build("loading/linked.c", "linked", &["-lcuda"]);
    let run = bench.cuvet(&["record", "--driver", "sim", "--hash-uploads", "env", "-i", "./linked"]);
    assert!(run.status.success(), "{}", stderr(&run));
    let trace = bench.recorded();
    assert!(trace.facts("driver")[0]["simulated"] == true && trace.facts("options")[0]["hash_uploads"] == true);
}

#[test]
fn a_child_is_recorded_without_the_launcher_too() {
    let bench = bench();
    assert!(bench.preloaded("./children").args(["execve", "./linked"]).output().unwrap().status.success());
    assert_eq!(bench.trace("spools").calls.len(), 1);
}

#[test]
fn a_static_program_is_a_gap_only_if_it_can_load_the_driver() {
    let bench = bench();
    bench.build("process/children.c", "helper", &["-static"]);
    assert_recorded(&bench, &["./helper", "inherit", "./linked"]);
    assert_recorded(&bench, &["env", "-i", "./helper", "inherit", "./linked"]);

    bench.build("process/children.c", "loader", &["-static", "-DNAMES_DRIVER"]);
    for command in [&["./loader", "inherit", "./linked"][..], &["env", "PATH=.", "loader", "inherit", "./linked"]] {
        bench.record_unchanged(command);
        assert!(gaps(&bench).contains("without the shim") && gaps(&bench).contains("/loader"), "{command:?}");
    }
}

#[test]
fn a_program_that_cannot_load_the_shim_is_not_given_it() {
    let bench = bench();
    // glibc's loader stands in for musl's, and would record the program if it were given the shim.
    symlink("/lib64/ld-linux-x86-64.so.2", bench.path("ld-musl-x86_64.so.1")).unwrap();
    bench.build("loading/linked.c", "foreign", &["-lcuda", "-Wl,--dynamic-linker=./ld-musl-x86_64.so.1"]);
    for command in [&["./foreign"][..], &["sh", "-c", "./foreign"]] {
        bench.record_unchanged(command);
        assert!(bench.recorded().calls.is_empty() && gaps(&bench).contains("foreign"), "{command:?}");
    }
    // To another user, or under another root, the shim is as good as gone.
    for (program, is_complete) in [("./linked", false), ("/bin/true", true)] {
        let mut record = bench.command(CUVET);
        record.args(["record", "sh", "-c", &format!("./linked; rm $LD_PRELOAD; {program}")]);
        let run = record.env("XDG_CACHE_HOME", bench.path("cache")).output().unwrap();
        assert!(stderr(&run).lines().all(|line| line.starts_with("cuvet:")), "{}", stderr(&run));
        assert_eq!(bench.recorded().is_complete(), is_complete, "{program}");
    }
}

/// Records a script that starts `survivor`, and ends once that has printed a line. The survivor's input stays open
/// until the trace is written. Gives the gaps.
fn leave(bench: &Bench, survivor: &str) -> String {
    let script = format!("./linked; rm -f ready; mkfifo ready; exec 3<&0; {survivor} <&3 >ready & read line <ready");
    let mut record = bench.command(CUVET);
    record.args(["record", "--linger", "0", "sh", "-c", &script]).stdin(Stdio::piped()).stdout(Stdio::null());
    let mut record = record.stderr(fs::File::create(bench.path("said")).unwrap()).spawn().unwrap();
    let _input = record.stdin.take();
    assert!(record.wait().unwrap().success());
    let gaps = gaps(bench);
    assert_eq!(fs::read_to_string(bench.path("said")).unwrap().contains("warning"), !gaps.is_empty(), "{survivor}");
    gaps
}

#[test]
fn a_survivor_is_a_gap_only_if_it_may_use_cuda() {
    let bench = bench();
    bench.build("process/server.c", "server", &["-lcuda"]);
    bench.build("process/signals.c", "helper", &[]);
    fs::write(bench.path("later"), "#!/bin/sh\necho; read line && ./linked").unwrap();
    fs::set_permissions(bench.path("later"), PermissionsExt::from_mode(0o755)).unwrap();
    for survivor in
        ["./server late", "setsid env -i LD_LIBRARY_PATH=driver ./server late", "./later", "sh -c './later; :'"]
    {
        assert!(leave(&bench, survivor).contains("left processes running"), "{survivor}");
    }
    for helper in [
        "./helper",
        "sh -c 'echo; read line; ls'",
        "./server late multiprocessing.resource_tracker",
        "./server torch/_inductor/compile_worker/__main__.py",
    ] {
        assert_eq!(leave(&bench, helper), "", "{helper}");
    }
}

#[test]
fn a_frameworks_helper_that_gave_the_gpu_work_is_a_gap() {
    let bench = bench();
    bench.build("process/server.c", "server", &["-lcuda"]);
    assert!(leave(&bench, "./server allocate multiprocessing.forkserver").contains("still running"));
}

#[test]
fn a_process_that_has_the_driver_and_not_the_shim_is_a_gap() {
    let bench = bench();
    bench.build("process/server.c", "server", &["-lcuda"]);
    let gaps = leave(&bench, "./children raw ./server LD_LIBRARY_PATH=driver");
    assert!(gaps.contains("loaded the CUDA driver without the shim"), "{gaps}");
}

#[test]
fn an_orphan_has_init_for_its_parent_and_its_ending_is_in_the_trace() {
    let bench = bench();
    bench.build("process/server.c", "server", &["-lcuda"]);
    assert_eq!(stdout(&bench.cuvet(&["record", "--linger", "60", "./server", "orphan"])), "1\n");
    let trace = bench.recorded();
    assert!(trace.is_complete() && trace.facts("process_end")[0]["ending"]["signal"] == libc::SIGTERM);
    let parent = stdout(&bench.record(&["sh", "-c", "cat /proc/$PPID/comm"]));
    assert_eq!(parent, "cuvet\n");
}

#[test]
fn a_child_that_the_launcher_already_had_is_none_of_the_commands() {
    let bench = bench();
    bench.build("process/server.c", "server", &["-lcuda"]);
    let script = r#"mkfifo ready; exec 3<&0; ./server <&3 >ready & read line <ready; exec "$0" record ./linked"#;
    let mut shell = bench.command("sh");
    shell.args(["-c", script, CUVET]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut shell = shell.spawn().unwrap();
    let _input = shell.stdin.take();
    assert!(shell.wait().unwrap().success());
    assert_eq!(gaps(&bench), "");
}

#[test]
fn work_that_is_handed_to_a_daemon_is_not_checked() {
    let bench = Bench::with_simulated_driver();
    bench.build("faults/readback_async.c", "program", &["-lcuda"]);
    for (client, is_named) in [("docker", true), ("helper", false)] {
        std::fs::copy("/bin/sleep", bench.path(client)).unwrap();
        assert!(bench.record(&["sh", "-c", &format!("./program; ./{client} 2")]).status.success());
        let (code, report) = bench.analyze(&["trace.cuvet"]);
        assert_eq!((code, report["not_checked"].to_string().contains(client)), (0, is_named), "{report:#}");
    }
}
