//! Decides which source files may be quoted. A trace can be someone else's, and can name any file of this machine.

use cuvet_analyzer::gate::Project;
use cuvet_analyzer::{Location, source_files};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const SOURCE_EXTENSIONS: &str = "py pyx c cc cpp cxx cu cuh h hh hpp hxx inl rs f f90 jl go";

/// The demo's file as its debug information names it, and its text. An installed cuvet has no such file.
const DEMO_FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/demo_program.rs");
const DEMO_SOURCE: &str = include_str!("demo_program.rs");

struct Folder {
    path: PathBuf,
    /// Without a repository or a cuvet.toml, the current folder may be a home. Only its source files are quoted then.
    is_project: bool,
}

static FOLDERS: LazyLock<Vec<Folder>> = LazyLock::new(|| {
    let listed = |name| std::env::var_os(name).map_or(Vec::new(), |it| std::env::split_paths(&it).collect());
    let project = Project::around(".".as_ref());
    let pythons = listed("PATH").into_iter().filter_map(|bin| bin.join("../lib").read_dir().ok()).flatten().flatten();
    let packages = pythons.filter(|it| it.file_name().to_string_lossy().starts_with("python3"));
    let packages = packages.flat_map(|it| ["site-packages", "dist-packages"].map(|name| (it.path().join(name), false)));
    let named = listed("CUVET_SOURCE_DIRS").into_iter().map(|path| (path, true));
    let all = [(project.root().to_owned(), project.is_marked())].into_iter().chain(named).chain(packages);
    all.filter_map(|(path, is_project)| Some(Folder { path: path.canonicalize().ok()?, is_project })).collect()
});

impl Folder {
    fn holds(&self, path: &Path) -> bool {
        let extension = path.extension().unwrap_or_default();
        let is_source = SOURCE_EXTENSIONS.split(' ').any(|it| extension.eq_ignore_ascii_case(it));
        let is_hidden = |inside: &Path| inside.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
        path.strip_prefix(&self.path).is_ok_and(|inside| match self.is_project {
            true => is_source || !is_hidden(inside),
            false => is_source && !is_hidden(inside),
        })
    }
}

/// The lines of a file from `first` on, if it is the project's or that of a Python on `PATH`.
pub fn lines_from(file: &str, first: u32) -> Option<Box<dyn Iterator<Item = String>>> {
    if file == DEMO_FILE {
        return Some(Box::new(DEMO_SOURCE.lines().skip(first.checked_sub(1)? as usize).map(str::to_owned)));
    }
    let path = Path::new(file).canonicalize().ok().filter(|path| FOLDERS.iter().any(|it| it.holds(path)))?;
    Some(Box::new(source_files::lines_from(&path, first)?))
}

const CHANGED: &str = "(the source has changed since it was recorded)";

/// The text at a place, if it may be quoted. `Err` has what to say in its place.
pub fn line_at(location: &Location) -> Option<Result<String, &'static str>> {
    let text = lines_from(location.file.as_ref()?, location.line?)?.next().unwrap_or_default();
    Some(if source_files::has_changed(location, &text) { Err(CHANGED) } else { Ok(text) })
}
