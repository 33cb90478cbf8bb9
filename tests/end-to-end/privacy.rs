//! What cuvet writes is its user's alone, and holds neither the environment nor what the program's buffers do.

use crate::counted::{Running, bench, send, spool_folder};
use crate::harness::{Bench, CUVET, stderr, stdout};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o777
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn no_umask_opens_a_trace_or_the_shim_to_other_users() {
    let bench = bench();
    let mut command = bench.command("sh");
    command
        .args(["-c", "umask 0; exec \"$0\" record ./counted 10 stay", CUVET])
        .env("XDG_CACHE_HOME", bench.path("cache"));
    let mut running = Running::start(&mut command);
    running.await_calls();
    assert_eq!(mode(&spool_folder(&bench).unwrap()), 0o700);
    send(libc::SIGTERM, running.pid);
    running.end();
    assert_eq!(["trace.cuvet", "cache", "cache/cuvet"].map(|name| mode(&bench.path(name))), [0o600, 0o700, 0o700]);

    assert!(bench.preloaded("sh").args(["-c", "umask 0; ./counted 10 exit"]).output().unwrap().status.success());
    assert_eq!(mode(&bench.path("spools")), 0o755);
    assert_eq!(Vec::from_iter(files_in(&bench.path("spools")).iter().map(|spool| mode(spool))), [0o600]);
}

#[test]
fn the_shim_is_not_put_where_it_could_be_swapped_and_a_changed_one_is_restored() {
    let bench = Bench::without_driver();
    let shim_path = |cache: &str| {
        let mut command = bench.command(CUVET);
        command.arg("shim-path").env("XDG_CACHE_HOME", bench.path(cache)).env("TMPDIR", bench.path("temporary"));
        PathBuf::from(stdout(&command.output().unwrap()).trim())
    };
    for (name, mode) in [("open", 0o777), ("open/own", 0o700), ("sticky", 0o1777), ("linked", 0o700)] {
        fs::create_dir(bench.path(name)).unwrap();
        fs::set_permissions(bench.path(name), Permissions::from_mode(mode)).unwrap();
    }
    symlink("../open/own", bench.path("linked/cuvet")).unwrap();
    symlink("open/own", bench.path("into-open")).unwrap();
    for cache in ["open", "open/own", "open/new", "linked", "into-open"] {
        assert!(shim_path(cache).starts_with(bench.path("temporary")), "{cache}");
    }
    let shim = shim_path("sticky");
    assert!(shim.starts_with(bench.path("sticky")));
    let original = fs::read(&shim).unwrap();
    fs::write(&shim, "another library").unwrap();
    assert!(fs::read(shim_path("sticky")).unwrap() == original);
}

#[test]
fn a_trace_holds_the_command_line_and_neither_the_environment_nor_a_buffer() {
    let (secret, argument) = ("s3cr3t-t0k3n-0f-the-user", "an-argument");
    let bench = Bench::with_simulated_driver();
    bench.build("process/secrets.c", "secrets", &["-g", "-lcuda"]);
    let mut command = bench.preloaded("./secrets");
    command
        .arg(argument)
        .env("SECRET", secret)
        .env("CUVET_HASH_UPLOADS", "1")
        .env("CUVET_INSTRUMENT", "memcheck,count");
    let run = command.output().unwrap();
    assert!(run.status.success(), "{}", stderr(&run));
    let mut command = bench.command(CUVET);
    command.args(["record", "--hash-uploads", "--instrument", "memcheck,count", "./secrets", argument]);
    assert!(command.env("SECRET", secret).output().unwrap().status.success());

    let packed = crate::forged::columns(&fs::read(bench.path("trace.cuvet")).unwrap()).concat();
    for bytes in [fs::read(&files_in(&bench.path("spools"))[0]).unwrap(), packed] {
        let holds = |text: &[u8]| bytes.windows(text.len()).any(|window| window == text);
        assert!(holds(argument.as_bytes()) && holds(b"cuMemcpyHtoD_v2"));
        assert!(!holds(b"SECRET") && !secret.as_bytes().windows(6).any(holds));
    }
}

#[test]
fn a_finished_trace_keeps_only_the_scalars_and_cuda_addresses_of_kernel_parameters() {
    let secret = "s3cr3t-t0k3n-0f-the-user";
    let bench = Bench::with_simulated_driver();
    bench.build("process/parameters.c", "parameters", &["-g", "-lcuda"]);
    let holds_secret = |trace: &str| {
        let records = crate::forged::columns(&fs::read(bench.path(trace)).unwrap()).concat();
        records.windows(6).any(|window| secret.as_bytes().windows(6).any(|part| part == window))
    };
    let run = |arguments: &[&str], keep: &str| {
        let mut command = bench.command(CUVET);
        stdout(&command.args(arguments).env("SECRET", secret).env("CUVET_KEEP_PARAMETERS", keep).output().unwrap())
    };
    let kept = run(&["record", "./parameters"], "");
    let calls = bench.recorded().calls;
    let parameters = calls.iter().flat_map(|call| [&call["args"], &call["args"]["work"]["launch"]]);
    assert_eq!(Vec::from_iter(parameters.filter_map(|launch| launch["parameters"].as_str())), [&kept; 4]);
    assert!(!holds_secret("trace.cuvet"));

    assert!(bench.preloaded("./parameters").env("SECRET", secret).output().unwrap().status.success());
    for (arguments, keep, is_kept) in [
        (&["pack", "spools", "-o", "out"][..], "0", false),
        (&["pack", "spools", "-o", "out"], "1", true),
        (&["pack", "spools", "-o", "out", "--keep-parameters"], "", true),
        (&["check", "--no-baseline", "--keep", "out", "--", "./parameters"], "", false),
        (&["record", "-o", "out", "./parameters"], "1", true),
        (&["record", "-o", "out", "--keep-parameters", "./parameters"], "", true),
    ] {
        run(arguments, keep);
        assert_eq!(holds_secret("out"), is_kept, "{arguments:?} {keep}");
        fs::remove_file(bench.path("out")).unwrap();
    }
}
