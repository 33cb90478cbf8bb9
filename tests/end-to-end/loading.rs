//! Every route to the driver is recorded, and no other answer of the loader changes.

use crate::harness::{Bench, CUVET, stderr, stdout};

fn assert_one_init(bench: &Bench, command: &[&str]) {
    assert!(stdout(&bench.record_unchanged(command)).contains("result 7"), "{command:?}");
    let trace = bench.recorded();
    assert_eq!(Vec::from_iter(trace.calls_of("cuInit").iter().map(|call| &call["code"])), [7], "{command:?}");
    assert!(trace.is_complete() && trace.facts("unrecorded").is_empty(), "{command:?}");
}

fn bench_with_routes() -> Bench {
    let bench = Bench::with_null_driver(&[]);
    bench.build("loading/routes.c", "routes", &[]);
    bench
}

#[test]
fn linking_is_recorded_however_it_is_done() {
    let bench = Bench::with_null_driver(&[]);
    for flags in [&["-Wl,-z,lazy"][..], &["-Wl,-z,now"], &["-fno-plt"], &["-no-pie", "-fno-pic"]] {
        bench.build("loading/linked.c", "linked", &[flags, &["-lcuda"]].concat());
        assert_one_init(&bench, &["./linked"]);
    }
}

#[test]
fn dlsym_and_the_resolver_are_recorded() {
    let bench = bench_with_routes();
    let by_path = bench.path("driver/libcuda.so.1");
    for library in ["libcuda.so", "libcuda.so.1", by_path.to_str().unwrap()] {
        for route in ["", "resolver", "resolver itself", "global default", "global next", "global program", "reopen"] {
            assert_one_init(&bench, &["./routes", route, library, "cuInit"]);
        }
    }
}

#[test]
fn libraries_are_recorded_even_with_deep_binding() {
    let bench = bench_with_routes();
    let linked = ["-DLINKED", "-lcuda"];
    let builds: [&[&str]; 7] = [
        &[],
        &["-DEARLY"],
        &["-fno-plt", "-Wl,-z,now,-z,relro"],
        &["-nostartfiles"],
        &linked,
        &[linked[0], linked[1], "-DEARLY"],
        &[linked[0], linked[1], "-fno-plt", "-Wl,-z,now,-z,relro"],
    ];
    for flags in builds {
        bench.library("loading/plugin.c", "plugin.so", flags);
        for route in ["", "lazy", "deep", "deep lazy"] {
            assert_one_init(&bench, &["./routes", route, "./plugin.so", "run"]);
        }
    }
}

#[test]
fn a_constructor_that_runs_before_the_shims_is_recorded() {
    let bench = Bench::with_null_driver(&[]);
    bench.library("loading/plugin.c", "plugin.so", &["-DEARLY"]);
    bench.build("loading/routes.c", "routes", &["./plugin.so"]);
    assert_one_init(&bench, &["./routes", "", "./plugin.so", "run"]);
}

#[test]
fn the_loaders_answers_do_not_change() {
    let bench = bench_with_routes();
    for (driver, weak) in [(&[][..], "weak 0 0"), (&["-lcuda"], "weak 1 0")] {
        bench.build("loading/answers.c", "answers", driver);
        assert!(stdout(&bench.record_unchanged(&["./answers"])).contains(weak));
        bench.library("loading/answers.c", "answers.so", driver);
        for route in ["", "global", "deep"] {
            assert!(stdout(&bench.record_unchanged(&["./routes", route, "./answers.so", "run"])).contains(weak));
        }
        assert!(bench.recorded().calls.is_empty());
    }
}

#[test]
fn another_interposer_keeps_its_place_on_either_side_of_the_shim() {
    let bench = Bench::with_null_driver(&[]);
    bench.build("loading/linked.c", "linked", &["-lcuda"]);
    bench.library("loading/interposer.c", "interposer.so", &[]);
    for order in ["$LD_PRELOAD:./interposer.so", "./interposer.so:$LD_PRELOAD"] {
        let command = ["sh", "-c", &format!("LD_PRELOAD={order} ./linked")];
        assert_eq!(stdout(&bench.run(&command)), "> interposed cuInit\nresult 7\n");
        assert_one_init(&bench, &command);
    }
}

#[test]
fn a_program_built_with_address_sanitizer_is_recorded() {
    let bench = Bench::with_null_driver(&[]);
    bench.build("loading/linked.c", "linked", &["-fsanitize=address", "-lcuda"]);
    assert_one_init(&bench, &["env", "ASAN_OPTIONS=detect_leaks=0", "./linked"]);
}

#[test]
fn thread_sanitizer_finds_no_race_in_the_shim() {
    let bench = Bench::with_null_driver(&[]);
    bench.build("process/sanitized.c", "sanitized", &["-fsanitize=thread", "-lcuda"]);
    // Older releases of it cannot start where addresses are randomized widely.
    assert_one_init(&bench, &["setarch", "-R", "./sanitized"]);
}

#[test]
fn address_sanitizer_keeps_the_programs_own_options() {
    let bench = Bench::with_null_driver(&[]);
    bench.build("process/sanitized.c", "sanitized", &["-fsanitize=address", "-DOWN_DEFAULTS", "-lcuda"]);
    assert_one_init(&bench, &["./sanitized"]);
    assert_one_init(&bench, &["sh", "-c", "PATH=.:$PATH exec env ASAN_OPTIONS=halt_on_error=1 sanitized"]);
    let help = stderr(&bench.record(&["env", "ASAN_OPTIONS=help=1", "./sanitized"]));
    assert!(help.contains("Available flags for AddressSanitizer"), "{help}");
    // Other programs get no ASAN_OPTIONS, which would keep a script from setting its default.
    bench.record_unchanged(&["sh", "-c", "printenv ASAN_OPTIONS"]);
}

#[test]
fn thread_sanitizer_keeps_the_programs_own_options_and_finds_its_races() {
    let bench = Bench::with_null_driver(&[]);
    bench.build("process/sanitized.c", "sanitized", &["-fsanitize=thread", "-DOWN_DEFAULTS", "-lcuda"]);
    assert_one_init(&bench, &["setarch", "-R", "./sanitized"]);
    for (options, code) in [("TSAN_OPTIONS=", 42), ("TSAN_OPTIONS=exitcode=43", 43)] {
        let run = bench.record(&["env", options, "setarch", "-R", "./sanitized", "race"]);
        assert!(run.status.code() == Some(code) && !stderr(&run).contains("libcuvet"), "{}", stderr(&run));
    }
}

#[test]
fn a_function_that_the_resolver_finds_in_another_library_is_said_to_be_unrecorded() {
    let bench = bench_with_routes();
    assert!(stdout(&bench.record_unchanged(&["./routes", "resolver", "libcuda.so.1", "cuMemGetInfo"])).contains("7"));
    assert_eq!(bench.recorded().facts("unrecorded")[0]["function"], "cuMemGetInfo");
}

#[test]
fn a_reference_to_a_function_that_the_driver_lacks_fails_as_it_does_alone() {
    let bench = Bench::with_null_driver(&[]);
    bench.library("loading/linked.c", "linked.so", &["-DLACKING", "-lcuda"]);
    bench.build("loading/routes.c", "routes", &[]);
    bench.build("loading/routes.c", "with_driver", &["-Wl,--no-as-needed", "-lcuda"]);
    for (program, binding) in [("lazy", "-Wl,-z,lazy"), ("now", "-Wl,-z,now")] {
        let library = format!("./{program}.so");
        bench.library("loading/linked.c", &library, &["-DLACKING", "-lcuda", binding]);
        bench.build(
            "loading/linked.c",
            program,
            &["-Dmain=unused", "-w", &library, "-lcuda", "-Wl,--allow-shlib-undefined"],
        );
    }
    let opened = |program, route| [program, route, "./linked.so", "main"];
    let opened = [opened("./routes", "lazy"), opened("./routes", "now"), opened("./with_driver", "now")];
    for command in [&["./lazy"][..], &["./now"]].into_iter().chain(opened.iter().map(|it| &it[..])) {
        let (alone, recorded) = (bench.run(command), bench.record(command));
        let said = |it: &std::process::Output| stdout(it) + &stderr(it);
        assert!(said(&alone).contains("undefined symbol: cuGraphLaunch"), "{command:?}: {}", said(&alone));
        assert!(said(&recorded).starts_with(&said(&alone)), "{command:?}: {}", said(&recorded));
        assert_eq!(recorded.status.code(), alone.status.code(), "{command:?}");
    }
}

#[test]
fn a_library_without_start_up_code_is_recorded_though_it_brings_the_driver() {
    let bench = Bench::with_null_driver(&[]);
    bench.library("loading/linked.c", "bare.so", &["-nostartfiles", "-Wl,-z,now", "-Dmain=inner", "-w", "-lcuda"]);
    std::fs::write(bench.path("outer.c"), "int inner(void); int main(void) { inner(); }").unwrap();
    bench.library(bench.path("outer.c").to_str().unwrap(), "outer.so", &["./bare.so"]);
    bench.build("loading/routes.c", "routes", &[]);
    assert_one_init(&bench, &["./routes", "now", "./outer.so", "main"]);

    // This one does not ask for the driver, and so starts before it.
    let early = "int cuInit(int); __attribute__((constructor)) int inner(void) { return cuInit(7); }";
    std::fs::write(bench.path("early.c"), early).unwrap();
    bench.library(bench.path("early.c").to_str().unwrap(), "bare.so", &["-nostartfiles"]);
    bench.library(bench.path("outer.c").to_str().unwrap(), "outer.so", &["-Wl,--no-as-needed", "-lcuda", "./bare.so"]);
    bench.record_unchanged(&["./routes", "now", "./outer.so", "main"]);
    assert!(!bench.recorded().is_complete());
}

#[test]
fn a_newer_function_works_and_is_said_to_be_unrecorded() {
    let bench = bench_with_routes();
    bench.build("loading/linked.c", "linked", &["-DNEWER", "-lcuda"]);
    let route = |route| ["./routes", route, "libcuda.so.1", "cuNewerThanTheShim"];
    for (command, line) in [(&route("")[..], "result 8"), (&route("resolver"), "result 8"), (&["./linked"], "newer 2")]
    {
        let recorded = bench.record_unchanged(command);
        assert!(stdout(&recorded).contains(line) && stderr(&recorded).contains("cuNewerThanTheShim"));
        assert_eq!(bench.recorded().facts("unrecorded")[0]["function"], "cuNewerThanTheShim");
        assert!(bench.analyze(&["trace.cuvet"]).1.to_string().contains("cuNewerThanTheShim"));
    }
}

#[test]
fn a_driver_that_is_used_past_the_shim_leaves_a_gap_and_one_that_is_only_loaded_does_not() {
    let bench = Bench::with_simulated_driver();
    bench.build("loading/bypass.c", "bypass", &[]);
    let driver = format!("{}/libcuda.so.1", stdout(&bench.run(&[CUVET, "sim-path"])).trim());
    std::fs::copy(&driver, bench.path("libcuda.so.2")).unwrap();
    for (route, library) in [("namespace", &*driver), ("versioned", &driver), ("beside", "./libcuda.so.2")] {
        assert!(bench.record_unchanged(&["./bypass", route, library]).status.success());
        assert!(bench.recorded().is_complete(), "{route}");
        assert!(bench.record_unchanged(&["./bypass", route, library, "init"]).status.success());
        let trace = bench.recorded();
        assert!(matches!(trace.facts("gap")[..], [gap] if gap.to_string().contains("past the shim")), "{route}");
    }
    assert!(bench.record_unchanged(&["./bypass", "mixed-versioned", &driver, "init"]).status.success());
    assert!(bench.analyze(&["trace.cuvet"]).1["not_checked"][0]["why"].to_string().contains("glibc's own `dlsym`"));
    assert!(bench.record_unchanged(&["./bypass", "fork", &driver, "init"]).status.success());
    assert!(bench.recorded().is_complete());
}

#[test]
fn without_a_driver_nothing_changes_and_nothing_is_left() {
    let bench = Bench::without_driver();
    bench.build("loading/answers.c", "answers", &[]);
    let (plain, preloaded) = (bench.run(&["./answers"]), bench.preloaded("./answers").output().unwrap());
    assert_eq!(plain, preloaded);
    assert!(!bench.path("spools").exists());
}

/// 2.34 moved `dlsym` and threads into libc, so nothing that is linked against a later glibc can do with less.
#[test]
fn the_libraries_need_no_glibc_after_2_34() {
    let bench = Bench::without_driver();
    let path = |command| stdout(&bench.cuvet(&[command])).trim().to_owned();
    for library in [path("shim-path"), path("sim-path") + "/libcuda.so.1"] {
        let needs = stdout(&bench.run(&["readelf", "--version-info", &library]));
        let minor = |rest: &str| rest.split(|it: char| !it.is_ascii_digit()).next()?.parse::<u32>().ok();
        let newest = needs.split("GLIBC_2.").skip(1).filter_map(minor).max();
        assert!(matches!(newest, Some(..=34)), "{needs}");
    }
}
