//! Spools that are removed, moved or replaced while the program runs.

use crate::counted::{Recorded, bench, spool_folder};
use crate::harness::{Bench, CUVET, stderr, stdout};
use std::fs;

const MISSING: &str = "the spools of 1 process were removed";

const CLEANINGS: [&str; 5] = [
    "rm -r out; mkdir out",
    "rm -f out/*/*",
    "rm -f out/*/*.spool",
    "find out -type f -size +0 -delete",
    "mv out old; mkdir out; rm -r old",
];

/// Records `script` into `out/trace`, and gives what `record` said, what is in the trace and what is beside it.
fn record_in_out(bench: &Bench, script: &str) -> (String, Recorded, usize) {
    fs::create_dir_all(bench.path("out")).unwrap();
    let run = bench.cuvet(&["record", "--linger", "60", "-o", "out/trace", "sh", "-c", script]);
    assert!(run.status.success(), "{script}: {}", stderr(&run));
    (stderr(&run), Recorded::read(&bench.path("out/trace")), bench.path("out").read_dir().unwrap().count() - 1)
}

#[test]
fn a_command_that_removes_a_spool_leaves_an_incomplete_trace() {
    let bench = bench();
    for cleaning in CLEANINGS {
        let rest = format!("{cleaning}; ./counted 7 exit");
        for script in [format!("./counted 5 exit; {rest}"), format!("./counted 5 exit; (sleep 0.1; {rest}) &")] {
            let (said, recorded, litter) = record_in_out(&bench, &script);
            assert!(said.contains(MISSING), "{script}: {said}");
            assert_eq!((recorded, litter), (Recorded { calls: [7; 3], children: 0, incomplete: true }, 0), "{script}");
        }
    }
}

#[test]
fn a_trace_that_has_lost_all_its_calls_says_why_it_has_none() {
    let bench = bench();
    bench.record(&["sh", "-c", "./counted 5 exit; rm -r cuvet-spool-*"]);
    for command in [&["analyze"][..], &["analyze", "trace.cuvet"], &["report", "-o", "page"]] {
        let run = bench.cuvet(&[command, &["trace.cuvet"]].concat());
        assert_eq!(run.status.code(), Some(2), "{command:?}");
        assert!(stderr(&run).contains(&format!("holds no CUDA call: {MISSING}")), "{command:?}: {}", stderr(&run));
    }
}

#[test]
fn cleaning_that_takes_no_spool_leaves_the_trace_complete() {
    let bench = bench();
    let before = CLEANINGS.into_iter().chain(["mv out old; mkdir out"]).map(|it| format!("{it}; ./counted 7 exit"));
    for script in before.chain(["./counted 7 exit; find out -type f -empty -delete".into()]) {
        let (_, recorded, litter) = record_in_out(&bench, &script);
        assert_eq!((recorded, litter), (Recorded { calls: [7; 3], children: 0, incomplete: false }, 0), "{script}");
    }
}

#[test]
fn a_child_that_records_elsewhere_leaves_an_incomplete_trace() {
    let bench = bench();
    for elsewhere in ["CUVET_OUTPUT=own".into(), format!("'{CUVET}' record")] {
        let (said, recorded, _) = record_in_out(&bench, &format!("./counted 7 exit; {elsewhere} ./counted 1 exit"));
        assert!(said.contains("the calls of 1 process went elsewhere"), "{said}");
        assert_eq!(recorded, Recorded { calls: [7; 3], children: 0, incomplete: true });
    }
}

#[test]
fn a_folder_that_cannot_be_packed_shows_that_a_spool_is_missing() {
    let bench = bench();
    let script = r#"./counted 5 exit; rm "$CUVET_OUTPUT"/*.spool; ./counted 7 exit; mkdir trace.cuvet"#;
    assert!(stderr(&bench.record(&["sh", "-c", script])).contains(MISSING));
    assert!(Recorded::read(&spool_folder(&bench).unwrap()).incomplete);
}

#[test]
fn a_file_that_is_no_spool_is_named_by_its_real_path() {
    let bench = bench();
    let said = stderr(&bench.record(&["sh", "-c", r#"cp counted "$CUVET_OUTPUT"/odd.spool"#]));
    let odd = spool_folder(&bench).unwrap().join("odd.spool");
    assert!(said.contains(&format!("{} is not a cuvet trace", odd.display())), "{said}");
}

#[test]
fn a_folder_that_takes_the_place_of_the_spools_is_neither_packed_nor_removed() {
    let bench = bench();
    let swap = r#"mv "$CUVET_OUTPUT" aside; mkdir "$CUVET_OUTPUT""#;
    let run = bench.record(&["sh", "-c", &format!("./counted 5 exit; {swap}; ./counted 7 exit")]);
    assert!(run.status.success() && stderr(&run).contains(MISSING), "{}", stderr(&run));
    assert_eq!(Recorded::read(&bench.path("trace.cuvet")), Recorded { calls: [5; 3], children: 0, incomplete: true });
    assert_eq!(Recorded::read(&spool_folder(&bench).unwrap()).calls, [7; 3]);
    assert!(!bench.path("aside").exists());
}

#[test]
fn the_shim_writes_to_no_file_that_takes_the_place_of_its_spool() {
    for planting in ["cp planted", "ln planted", "ln -s ../planted"] {
        let bench = Bench::with_null_driver(&[]);
        bench.build("process/interlude.c", "interlude", &["-lcuda"]);
        fs::write(bench.path("planted"), "untouched").unwrap();
        let swap = format!("spool=$(echo spools/*); mv $spool aside.spool; {planting} $spool");
        let run = bench.preloaded("./interlude").arg(swap).output().unwrap();
        assert_eq!(stdout(&run), "done\n");
        assert!(stderr(&run).contains("its spool was replaced"), "{planting}: {}", stderr(&run));
        let in_its_place = bench.path("spools").read_dir().unwrap().next().unwrap().unwrap().path();
        assert!(fs::read(in_its_place).unwrap() == b"untouched", "{planting}");
        assert!(!bench.trace("aside.spool").is_complete());
    }
}

#[test]
fn the_shim_follows_no_link_in_the_place_of_its_size_count() {
    let bench = bench();
    let record = || bench.preloaded("./counted").args(["1", "exit"]).env("CUVET_MAX_SIZE", "1GiB").output().unwrap();
    assert!(record().status.success());
    let mut files = bench.path("spools").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let quota = files.find(|path| path.extension().unwrap() == "quota").unwrap();
    fs::write(bench.path("planted"), "untouched").unwrap();
    fs::remove_file(&quota).unwrap();
    std::os::unix::fs::symlink("../planted", quota).unwrap();
    let run = record();
    assert!(run.status.success() && stderr(&run).contains("the trace is incomplete"), "{}", stderr(&run));
    assert!(fs::read(bench.path("planted")).unwrap() == b"untouched");
}
