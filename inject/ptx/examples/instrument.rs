//! Prints a PTX file as `--instrument` rewrites it: `cargo run -p cuvet-ptx --example instrument -- FILE [LIST] [PART]`
//!
//! With PART, only the kernels with that in their names get a twin.

use cuvet_ptx::rewrite::{Tools, UserTool, instrument};
use std::fs::read_to_string;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let source = read_to_string(arguments.next().ok_or("give a PTX file, and then the tools")?)?;
    let list = arguments.next();
    let (mut tools, path) = list.as_deref().map(Tools::from_list).transpose()?.unwrap_or_default();
    if let Some(path) = path {
        tools.user = Some(UserTool::new(&read_to_string(path)?)?);
    }
    let part = arguments.next().unwrap_or_default();
    let rewritten = instrument(&source, &tools, &|name| name.contains(&part))?;
    for (name, why) in &rewritten.left_out {
        why.inspect(|why| eprintln!("{name} has no twin: {why}"));
    }
    print!("{}", rewritten.text);
    Ok(())
}
