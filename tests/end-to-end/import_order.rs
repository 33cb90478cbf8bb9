//! Each folder of the shim, of replay and of the analyzer imports only those below it.

use std::path::{Path, PathBuf};

/// From the bottom up.
const SHIM: &str = "arch host elf settings spool heap stacks children hooks hooks/driver hooks/decode recorder \
    layers/shared layers/times layers/redzone layers/instrument layers/host_check layers frameworks/nvtx \
    frameworks libraries loader";
const REPLAY: &str = "collections stacks actions objects streams accounts uses memory libraries communicators \
    instrumentation graphs loops timing usage totals process";
const ANALYZER: &str = "words options input report judging rules analysis views gate";

struct Crate {
    source: PathBuf,
    order: &'static str,
}

impl Crate {
    /// The place in the order of the innermost folder that holds the item, which may be one that lib.rs passes on.
    fn level(&self, path: &[&str]) -> usize {
        let place = |depth: usize| self.order.split(' ').position(|it| it == path[..depth.min(path.len())].join("/"));
        place(2).or(place(1)).unwrap_or_else(|| {
            let root = std::fs::read_to_string(self.source.join("lib.rs")).unwrap();
            let mut exports = root.split("pub use ").skip(1).flat_map(|rest| paths(&[], rest));
            let export = exports.find(|it| it.last() == path.first());
            let export = export.unwrap_or_else(|| panic!("{path:?} is in no folder of the order"));
            if export[0].starts_with("cuvet_") { 0 } else { self.level(&export) }
        })
    }
}

/// The paths in a text that starts `a::b` or `a::{b, c::d}`, each after `before`.
fn paths<'a>(before: &[&'a str], text: &'a str) -> Vec<Vec<&'a str>> {
    if let Some(list) = text.strip_prefix('{') {
        return list.split('}').next().unwrap().split(',').flat_map(|item| paths(before, item.trim())).collect();
    }
    let (name, rest) = text.split_at(text.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(text.len()));
    let path = [before, &[name]].concat();
    match rest.strip_prefix("::") {
        Some(rest) => paths(&path, rest),
        None => vec![path],
    }
}

fn check(of: &Crate, folder: &Path, module: &[&str]) -> usize {
    let mut imports = 0;
    for file in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let name = file.file_stem().unwrap().to_str().unwrap();
        let own = [module, &[name][..usize::from(name != "mod")]].concat();
        if file.is_dir() {
            imports += check(of, &file, &own);
        } else if name != "lib" {
            let source = std::fs::read_to_string(&file).unwrap();
            let code = source.split("#[cfg(test)]").next().unwrap();
            for (start, base) in [("crate::", &[][..]), ("super::", &own[..own.len() - 1])] {
                let lines = code.lines().filter(|line| !line.trim().starts_with("//")).collect::<String>();
                for path in lines.split(start).skip(1).flat_map(|rest| paths(base, rest)) {
                    assert!(of.level(&path) <= of.level(&own), "{} imports {}", own.join("::"), path.join("::"));
                    imports += 1;
                }
            }
        }
    }
    imports
}

#[test]
fn no_import_goes_up() {
    for (source, order) in [("inject/shim/src", SHIM), ("analyzer/replay/src", REPLAY), ("analyzer/src", ANALYZER)] {
        let of = Crate { source: Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(source), order };
        let imports = check(&of, &of.source, &[]);
        assert!(imports > 200, "only {imports} imports were read in {source}");
    }
}
