//! The baselines of a suite's tests, in one file. Each is a table `[test."NAME"]` with the keys of a [`Baseline`].

use super::Baseline;
use super::baseline::VERSION;
use crate::options::toml_file::{self, FileError};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::Path;

const HEADER: &str = "# Written by `pytest --cuvet-update-baseline`. Commit it.\n";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TestBaselines {
    test: BTreeMap<String, Baseline>,
}

impl TestBaselines {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let all: Self = toml_file::parse(path, &toml_file::read(path)?)?;
        match all.test.values().find(|it| it.version != VERSION) {
            Some(Baseline { version, .. }) => Err(FileError::new(
                path,
                format!("a test's baseline is of version {version}, and this cuvet reads {VERSION}; upgrade cuvet"),
            )),
            None => Ok(all),
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&Baseline> {
        self.test.get(name)
    }

    /// The other tests keep theirs.
    pub fn update(&mut self, updates: Vec<(String, Option<Baseline>)>) {
        for (name, baseline) in updates {
            match baseline {
                Some(baseline) => self.test.insert(name, baseline),
                None => self.test.remove(&name),
            };
        }
    }

    pub fn to_toml(&self) -> Result<String, toml::ser::Error> {
        let mut text = HEADER.to_owned();
        for (name, baseline) in &self.test {
            let entry = toml::to_string(&BTreeMap::from([(name, 0)]))?;
            let table = format!("test.{}", entry.trim_end().trim_end_matches(" = 0"));
            text += &format!("\n[{table}]\n{}", baseline.keys_and_tables(&format!("{table}."))?);
        }
        Ok(text)
    }
}
