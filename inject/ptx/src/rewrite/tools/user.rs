//! A tool that the user wrote, as PTX device functions.

use crate::lexer::{Lexer, TokenKind};
use crate::rewrite::access::{Effect, Space};
use crate::rewrite::body::variable_bytes;
use crate::rewrite::layout::fill_in;
use crate::rewrite::outline::Outline;
use crate::rewrite::probe::{AccessPoint, Probe};
use crate::rewrite::{Version, version};
use crate::syntax::{Block, Function, Item, Span, Statement};
use crate::{ParseError, parse};
use std::collections::HashSet;

/// Keeps the tool's names apart from the program's.
const PREFIX: &str = "__cuvet_tool_";
const RECORD: &str = "cuvet_record";
/// Each function that a tool may define, and the bytes of its parameters.
const HOOKS: [(&str, &[u64]); 4] = [
    ("cuvet_at_entry", &[8, 4]),
    ("cuvet_at_exit", &[8, 4]),
    ("cuvet_at_block", &[8, 4, 4]),
    ("cuvet_at_access", &[8, 4, 8, 4, 4]),
];

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("there is no tool `{0}`; list memcheck, count, trace, or the .ptx file of your own")]
    Unknown(String),
    #[error("only one tool of your own can run at a time; put their functions in one file")]
    Several,
    #[error("it is not PTX: {0}")]
    Syntax(#[from] ParseError),
    #[error(
        "it defines none of cuvet_at_entry, cuvet_at_exit, cuvet_at_block and cuvet_at_access (in C++, declare them extern \"C\")"
    )]
    NoHook,
    #[error("`{name}` must be a device function that returns nothing and takes parameters of {bytes:?} bytes")]
    Signature { name: &'static str, bytes: &'static [u64] },
}

#[derive(Clone, Debug)]
pub struct UserTool {
    text: String,
    hooks: [bool; 4],
    pub(crate) version: Version,
}

impl UserTool {
    pub fn new(source: &str) -> Result<Self, ToolError> {
        let source = source.trim_start_matches('\u{feff}');
        let module = parse(source)?;
        let (mut own, mut kept, mut dropped) = (HashSet::from([RECORD]), Vec::<Span>::new(), Vec::new());
        let mut hooks = [false; 4];
        for item in &module.items {
            match item {
                Item::Function(function) if function.name == RECORD => check(function, (RECORD, &[8, 4, 8, 8, 8]))?,
                Item::Function(function) => {
                    if let Some(body) = &function.body {
                        own.insert(function.name);
                        source_lines(body, &mut dropped);
                        if let Some(index) = HOOKS.iter().position(|(name, _)| *name == function.name) {
                            check(function, HOOKS[index])?;
                            hooks[index] = true;
                        }
                    }
                    kept.push(function.span.clone());
                }
                Item::Variable(variable) => {
                    own.insert(variable.name);
                    kept.push(variable.span.clone());
                }
                Item::Directive(_) => {}
            }
        }
        if hooks == [false; 4] {
            return Err(ToolError::NoHook);
        }
        kept.dedup();
        let mut text = String::new();
        for span in kept {
            let mut done = span.start;
            for token in Lexer::new(&source[span.clone()]) {
                let start = span.start + token.start;
                text += &source[done..start];
                done = start + token.text.len();
                // Each of several inputs of a link gets a private copy.
                if matches!(token.text, ".visible" | ".weak") || dropped.iter().any(|line| line.contains(&start)) {
                    continue;
                }
                let is_own = token.kind == TokenKind::Name && own.contains(token.text);
                text.extend([if is_own { PREFIX } else { "" }, token.text]);
            }
            text.push('\n');
        }
        Ok(Self { text, hooks, version: version(source, &module).map(|(version, _)| version).unwrap_or_default() })
    }

    fn call(&self, hook: usize, guard: &str, arguments: String) -> String {
        match self.hooks[hook] {
            true => format!("{guard}call {PREFIX}{}, (%__cuvet_slot, {arguments});\n", HOOKS[hook].0),
            false => String::new(),
        }
    }
}

fn check(function: &Function, (name, bytes): (&'static str, &'static [u64])) -> Result<(), ToolError> {
    let fits = function.parameters.iter().map(variable_bytes).eq(bytes.iter().copied().map(Some));
    (fits && !function.is_entry && function.returns.is_empty())
        .then_some(())
        .ok_or(ToolError::Signature { name, bytes })
}

/// The tool's `.loc`s number its own files, not the program's.
fn source_lines(block: &Block, spans: &mut Vec<Span>) {
    for statement in &block.statements {
        match statement {
            Statement::Directive(directive) if directive.name == "loc" => spans.push(directive.span.clone()),
            Statement::Block(inner) => source_lines(inner, spans),
            _ => {}
        }
    }
}

impl<'m> Probe<'m> for &UserTool {
    fn support(&self, _module: &Outline<'m>) -> String {
        fill_in(include_str!("user.ptx")) + &self.text
    }

    fn entry(&mut self, site: u32) -> String {
        self.call(0, "", site.to_string())
    }

    fn exit(&mut self, site: u32) -> String {
        self.call(1, "", site.to_string())
    }

    fn block(&mut self, site: u32, instructions: usize) -> String {
        self.call(2, "", format!("{site}, {instructions}"))
    }

    fn access(&mut self, point: &AccessPoint<'m, '_>) -> String {
        let effect = match point.access.effect {
            Effect::Read => 1,
            Effect::Write => 2,
            Effect::Update => 3,
        };
        let space = match point.access.space {
            Space::Global => 0,
            Space::Shared => 4,
            Space::Generic => 8,
        };
        self.call(
            3,
            "@%__cuvet_active ",
            format!("{}, %__cuvet_address, %__cuvet_bytes, {}", point.site, effect | space),
        )
    }
}
