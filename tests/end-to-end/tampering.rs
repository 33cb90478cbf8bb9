//! Spools that are removed, moved or replaced while the program runs.

use crate::counted::{Recorded, bench, spool_folder};
use crate::harness::{Bench, stderr, stdout};
use std::fs;

const DISTURBED: &str = "was moved, emptied or removed while the command ran";

#[test]
fn a_command_that_cleans_up_the_spools_does_not_get_a_clean_verdict() {
    for cleaning in ["rm -r out; mkdir out", "rm out/*/*"] {
        let bench = bench();
        fs::create_dir(bench.path("out")).unwrap();
        let script = format!("./counted 5 exit; {cleaning}; ./counted 7 exit");
        let run = bench.cuvet(&["record", "-o", "out/trace.cuvet", "sh", "-c", &script]);
        assert!(run.status.success() && stderr(&run).contains(DISTURBED), "{cleaning}: {}", stderr(&run));
        let expected = Recorded { calls: [7; 3], children: 0, incomplete: true };
        assert_eq!(Recorded::read(&bench.path("out/trace.cuvet")), expected, "{cleaning}");
        assert_eq!(bench.path("out").read_dir().unwrap().count(), 1, "{cleaning}");
    }
}

#[test]
fn a_folder_that_takes_the_place_of_the_spools_is_neither_packed_nor_removed() {
    let bench = bench();
    let swap = r#"mv "$CUVET_OUTPUT" aside; mkdir "$CUVET_OUTPUT""#;
    let run = bench.record(&["sh", "-c", &format!("./counted 5 exit; {swap}; ./counted 7 exit")]);
    assert!(run.status.success() && stderr(&run).contains(DISTURBED), "{}", stderr(&run));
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
