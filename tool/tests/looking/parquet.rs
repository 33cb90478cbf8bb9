//! What needs polars. `tests/real-stack` reads the Parquet files.

use super::*;

/// The files under a folder, from it.
fn files(folder: &std::path::Path) -> Vec<String> {
    let listing = Command::new("find").args([".", "-type", "f"]).current_dir(folder).output().unwrap();
    let mut files = Vec::from_iter(String::from_utf8(listing.stdout).unwrap().lines().map(|it| it[2..].to_owned()));
    files.sort();
    files
}

#[test]
fn an_export_of_an_incomplete_trace_says_so() {
    let folder = Folder::with(&[Worker { is_killed: true, ..WORKER }]);
    let (code, _, error) = folder.cuvet("export job --to parquet -o tables");
    assert!(code == 0 && error.contains("incomplete: process 40 was killed"), "{error}");
    let manifest: Value = serde_json::from_slice(&fs::read(folder.path("tables/_cuvet.json")).unwrap()).unwrap();
    assert_eq!(manifest["complete"], false);
}

#[test]
fn a_host_name_cannot_leave_its_folder() {
    let long: &str = "é/".repeat(300).leak();
    let folder = Folder::with(&["../../a b=%", "", long].map(|host| Worker { host, ..WORKER }));
    assert_eq!(folder.cuvet("export job --to parquet -o tables").0, 0);
    let hosts = [format!("{}%C3%A9", "%C3%A9%2F".repeat(26)), "..%2F..%2Fa%20b%3D%25".into(), "unknown".into()];
    let expected =
        hosts.iter().zip([3, 1, 2]).map(|(host, process)| format!("host={host}/process={process}/part-00000.parquet"));
    assert_eq!(files(&folder.path("tables/calls")), Vec::from_iter(expected));
}

#[test]
fn an_export_replaces_an_earlier_one_whole_and_nothing_else() {
    let folder = Folder::with(&[WORKER, WORKER]);
    folder.write("one", &[WORKER]);
    let export = |traces: &str| folder.cuvet(&format!("export {traces} --to parquet -o tables"));
    assert!(export("missing").0 == 2 && !folder.path("tables").exists());
    assert_eq!(export("job").0, 0);
    fs::write(folder.path("tables/notes.txt"), "mine").unwrap();
    let before = files(&folder.path("tables"));
    assert_eq!((export("one missing").0, files(&folder.path("tables"))), (2, before));

    assert_eq!(export("one").0, 0);
    let after = files(&folder.path("tables"));
    assert!(after.len() == 12 && after.contains(&"notes.txt".into()), "{after:?}");

    for mine in ["tables/calls/host=node/mine.parquet", "tables/_cuvet.json"] {
        fs::write(folder.path(mine), "mine").unwrap();
        let (code, _, error) = export("job");
        assert!(code == 2 && error.contains("would be lost"), "{error}");
        assert_eq!(fs::read_to_string(folder.path(mine)).unwrap(), "mine");
        fs::remove_file(folder.path(mine)).unwrap();
    }
    assert_eq!(folder.cuvet("export job --to parquet -o one").0, 2);
}

#[test]
fn an_export_that_can_start_no_thread_is_an_error_and_leaves_nothing() {
    let folder = Folder::with(&[WORKER]);
    let mut export = folder.command("export job --to parquet -o out");
    let run = export.env("RUST_MIN_STACK", (1u64 << 60).to_string()).output().unwrap();
    assert_eq!(run.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&run.stderr).contains("lacked memory or threads"));
    assert!(!folder.path("out").exists());
}
