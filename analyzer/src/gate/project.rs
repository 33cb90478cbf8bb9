//! Makes a trace's paths independent of the folder that the project was checked out in.

use crate::input::source_files;
use cuvet_replay::Location;
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

/// How deep in the checkout a file of another checkout is looked for.
const DEPTH_LIMIT: usize = 32;

/// The checkout whose files a trace names.
#[derive(Debug)]
pub struct Project {
    root: PathBuf,
    /// What a relative path is taken from first.
    folder: PathBuf,
    /// A peak can have thousands of holders, on a few lines.
    lines: RefCell<HashMap<(String, u32), Option<String>>>,
    relative: RefCell<HashMap<String, String>>,
}

impl Project {
    /// The repository that holds `folder`, or else the folder of the nearest cuvet.toml, or else `folder`.
    pub fn around(folder: &Path) -> Self {
        let folder = folder.canonicalize().unwrap_or_else(|_| folder.into());
        let with = |name: &str| folder.ancestors().find(|it| it.join(name).exists());
        let root = with(".git").or_else(|| with(super::Config::FILE_NAME)).unwrap_or(&folder).into();
        Self { root, folder, lines: RefCell::default(), relative: RefCell::default() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether the root is that of a repository or has a cuvet.toml.
    pub fn is_marked(&self) -> bool {
        [".git", super::Config::FILE_NAME].iter().any(|name| self.root.join(name).exists())
    }

    /// The nearest cuvet.toml, from the folder up to the root.
    pub fn config(&self) -> Option<PathBuf> {
        let folders = self.folder.ancestors().take_while(|it| it.starts_with(&self.root));
        folders.map(|it| it.join(super::Config::FILE_NAME)).find(|it| it.exists())
    }

    /// `file` from the root, even if it was recorded in another checkout. A file of no checkout keeps its path.
    pub fn relative(&self, file: &str) -> String {
        self.relative.borrow_mut().entry(file.to_owned()).or_insert_with(|| self.find(file)).clone()
    }

    fn find(&self, file: &str) -> String {
        let path = normalized(file.as_ref());
        let inside = |path: &Path| path.strip_prefix(&self.root).ok().map(Path::to_path_buf);
        let names: Vec<_> = path.components().filter(|it| matches!(it, Component::Normal(_))).collect();
        let mut tails =
            (names.len().saturating_sub(DEPTH_LIMIT)..names.len()).map(|skipped| PathBuf::from_iter(&names[skipped..]));
        let here = self.folder.join(&path).canonicalize().ok();
        let found = here.as_deref().and_then(inside).or_else(|| inside(&path)).or_else(|| {
            // A library's `__init__.py` is not the project's.
            tails.find(|tail| !file.contains("-packages/") && self.root.join(tail).is_file())
        });
        found.unwrap_or(path).to_string_lossy().into_owned()
    }

    /// As [`relative`](Self::relative), but never with the folders of this machine.
    pub(super) fn portable(&self, file: &str) -> String {
        let relative = self.relative(file);
        match relative.rsplit_once("-packages/") {
            Some((_, in_package)) => in_package.to_owned(),
            None if relative.starts_with(['/']) || relative.starts_with("../") => file_name(&relative).to_owned(),
            None => relative,
        }
    }

    /// The trimmed text of a line, if the file is the project's and the line is still as it was recorded.
    pub(super) fn code(&self, location: &Location) -> Option<String> {
        let (file, line, mut lines) = (location.file.as_ref()?, location.line?, self.lines.borrow_mut());
        let text = lines.entry((file.clone(), line)).or_insert_with(|| self.read_line(file, line)).as_ref()?;
        (!source_files::has_changed(location, text)).then(|| text.trim().chars().take(100).collect())
    }

    fn read_line(&self, file: &str, line: u32) -> Option<String> {
        let path = self.root.join(self.relative(file)).canonicalize().ok().filter(|it| it.starts_with(&self.root))?;
        source_files::lines_from(&path, line)?.next()
    }
}

/// Whether two portable paths can be one file: they were made with different roots, or without the file at hand.
pub(super) fn is_same_file(a: &str, b: &str) -> bool {
    Path::new(a).ends_with(b) || Path::new(b).ends_with(a)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn normalized(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if clean.file_name().is_some() => _ = clean.pop(),
            _ => clean.push(component),
        }
    }
    clean
}

#[test]
fn paths_lose_the_checkout_folder() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(folder.path().join(".git")).unwrap();
    std::fs::create_dir_all(folder.path().join("src")).unwrap();
    std::fs::write(folder.path().join("src/a.c"), "first\r\n  second\r\n").unwrap();
    let project = Project::around(&folder.path().join("src"));
    let code = |file: &str, line| {
        let mut location = Location::default();
        (location.file, location.line) = (Some(file.to_owned()), Some(line));
        project.code(&location)
    };
    let here = folder.path().join("build/../src/a.c");
    for file in [here.to_str().unwrap(), "/builds/17/src/a.c", "src/a.c", "./a.c", "../src/a.c"] {
        assert_eq!(project.portable(file), "src/a.c", "{file}");
        assert_eq!(code(file, 2).as_deref(), Some("second"));
    }
    assert_eq!(project.relative("/opt/lib/b.c"), "/opt/lib/b.c");
    assert_eq!(project.portable("/opt/lib/b.c"), "b.c");
    assert_eq!(project.portable("/venv/site-packages/torch/nn.py"), "torch/nn.py");

    let outside = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&outside, "private").unwrap();
    assert_eq!(code(outside.path().to_str().unwrap(), 1), None);
    assert!(is_same_file("src/a.c", "a.c") && !is_same_file("src/a.c", "lib/a.c") && !is_same_file("aa.c", "a.c"));
}
