//! `cuvet judge`: serves the pytest plugin and the notebook's kernel, which ask for a verdict as each test or cell ends.
//!
//! Each request is a line of JSON on standard input, and so is its answer on standard output.

use super::check::Settings;
use crate::destination::write_with_folders;
use crate::render::verdict;
use anyhow::{Context, Result, anyhow, bail, ensure};
use cuvet_analyzer::RangeSettings;
use cuvet_analyzer::gate::{Section, Sections, TestBaselines};
use nix::fcntl::{Flock, FlockArg};
use serde_json::{Value, json};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    spools: PathBuf,
    #[arg(long)]
    baseline: Option<PathBuf>,
    #[arg(long, requires = "baseline")]
    update_baseline: bool,
    #[command(flatten)]
    settings: Settings,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut sections = None;
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let mut answer =
            answer(&request, &args, &mut sections).unwrap_or_else(|error| json!({"error": format!("{error:#}")}));
        answer["id"] = request["id"].clone();
        writeln!(io::stdout(), "{answer}")?;
        // The program's forked children may keep the pipe open.
        if request["kind"] == "end" {
            break;
        }
    }
    // If the program has crashed, its tests so far still count.
    end(&args, sections).map(|()| ExitCode::SUCCESS)
}

fn answer(request: &Value, args: &Args, sections: &mut Option<Sections>) -> Result<Value> {
    let text = |key: &str| request[key].as_str().unwrap_or_default();
    let passed = request["passed"] == true;
    let mut judge = |section| -> Result<_> { Ok(sections.as_mut().context("it has not started")?.judge(&section)?) };
    let judgement = match text("kind") {
        "start" => return start(args).map(|started| *sections = Some(started)).map(|()| json!({})),
        "end" => return end(args, sections.take()).map(|()| json!({})),
        "fixtures" => judge(Section::Fixtures)?,
        "cell" => judge(Section::Cell { passed })?,
        "test" => {
            let budgets = RangeSettings::of_test(&request["budgets"]);
            let passed = passed && budgets.is_ok();
            let judgement = judge(Section::Test { name: text("name"), budgets: budgets.clone().ok(), passed });
            budgets.map_err(|why| anyhow!("the `cuvet` marker is wrong: {why}"))?;
            judgement?
        }
        other => bail!("this cuvet knows no request `{other}`; install the command and its Python package together"),
    };
    Ok(verdict::of(&judgement)?)
}

fn start(args: &Args) -> Result<Sections> {
    let (config, project) = args.settings.load()?;
    let baselines = args.baseline.as_deref().map(|path| load(path, args.update_baseline)).transpose()?;
    Ok(Sections::new(&args.spools, config, project, baselines.unwrap_or_default(), args.update_baseline))
}

fn load(path: &Path, may_be_missing: bool) -> Result<TestBaselines> {
    if path.exists() {
        return Ok(TestBaselines::load(path)?);
    }
    ensure!(may_be_missing, "there is no baseline at {}: write one with --cuvet-update-baseline", path.display());
    Ok(TestBaselines::default())
}

fn end(args: &Args, sections: Option<Sections>) -> Result<()> {
    let updates = sections.map(Sections::into_updates).unwrap_or_default();
    let Some(path) = args.baseline.as_deref().filter(|_| !updates.is_empty()) else { return Ok(()) };
    // Each of xdist's workers adds its own tests. They share their current folder, and the file may not be there yet.
    let _turn = Flock::lock(File::open(".")?, FlockArg::LockExclusive).map_err(|(_, cause)| cause);
    let mut baselines = load(path, true)?;
    baselines.update(updates);
    write_with_folders(path, baselines.to_toml()?).with_context(|| format!("cannot write {}", path.display()))
}
