//! `cuvet explain`: a rule's manual.

use crate::render::diagnostics::GATE_CHECKS;
use anyhow::bail;
use cuvet_analyzer::{Level, RULES, Rule};
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// The rule's name; without one, the rules are listed
    rule: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut out = io::stdout().lock();
    if let Some((name, cause)) = GATE_CHECKS.iter().find(|(name, _)| Some(*name) == args.rule.as_deref()) {
        writeln!(out, "# {name}\n\nA check of `cuvet check`, which cuvet.toml sets up. It fails if {cause}.")?;
        return Ok(ExitCode::SUCCESS);
    }
    match args.rule {
        None => {
            for rule in RULES {
                writeln!(out, "{:<18}{:<6}{}", rule.name, level(rule), rule.summary())?;
            }
        }
        Some(name) => {
            let likeness = |rule: &Rule| strsim::sorensen_dice(&name.to_lowercase(), rule.name);
            match RULES.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
                Some(rule) if rule.name == name => write!(out, "{}", without_links(&page(rule)))?,
                Some(rule) => {
                    bail!("no rule is named `{name}`; the nearest is `{}`, and `cuvet explain` lists all", rule.name)
                }
                None => bail!("no rule is named `{name}`"),
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn level(rule: &Rule) -> &'static str {
    match rule.level {
        Level::Deny => "deny",
        Level::Warn => "warn",
    }
}

fn page(rule: &Rule) -> String {
    format!("# {}\n\nLevel: {}. {}", rule.name, level(rule), rule.manual())
}

/// A terminal follows no links, so their pages are listed at the end.
fn without_links(mut markdown: &str) -> String {
    let (mut text, mut pages) = (String::new(), BTreeSet::new());
    while let Some((before, after)) = markdown.split_once("](")
        && let Some(((before, label), (target, rest))) = before.rsplit_once('[').zip(after.split_once(')'))
    {
        text.extend([before, label]);
        pages.extend(target.split('#').next().map(|page| format!("docs/{page}")));
        markdown = rest;
    }
    let pages = Vec::from_iter(pages).join(", ");
    text + markdown + &if pages.is_empty() { pages } else { format!("\nSee also: {pages}\n") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rule_has_a_manual() {
        for rule in RULES {
            let manual = rule.manual();
            let headings: Vec<_> = manual.lines().filter_map(|line| line.strip_prefix("## ")).collect();
            assert_eq!(headings, ["What it finds", "Why it matters", "Example", "Fix"], "{}", rule.name);
            assert!(rule.summary().ends_with('.'), "{}", rule.name);
        }
    }

    #[test]
    fn links_become_plain_text() {
        let plain =
            without_links("`x[0]` in [a loop](loops.md) or [`a range`](nvtx.md#ranges) (or [two](loops.md)).\n");
        assert_eq!(plain, "`x[0]` in a loop or `a range` (or two).\n\nSee also: docs/loops.md, docs/nvtx.md\n");
        assert!(RULES.iter().all(|rule| !without_links(&page(rule)).contains("](")));
    }

    /// `UPDATE_EXPECT=1 cargo test -p cuvet` writes the file.
    #[test]
    fn the_rule_reference_is_current() {
        let mut text = "# Rules\n\n<!-- Made from the doc comments in analyzer/src/rules by \
                        `UPDATE_EXPECT=1 cargo test -p cuvet`. -->\n\n\
                        `cuvet explain RULE` prints the same text. A `deny` finding makes `cuvet analyze` exit with 1.\n\n\
                        | Rule | Level | Finds |\n|---|---|---|\n"
            .to_owned();
        for rule in RULES {
            text += &format!("| [`{0}`](#{0}) | {1} | {2} |\n", rule.name, level(rule), rule.summary());
        }
        for rule in RULES {
            text += &format!("\n{}", page(rule)).replace("\n#", "\n##");
        }
        expect_test::expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/rules.md")].assert_eq(&text);
    }
}
