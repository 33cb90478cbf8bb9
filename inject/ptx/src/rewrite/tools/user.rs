//! A tool that the user wrote, as PTX device functions.

use super::counters::{self, Counter};
use super::instructions::{self, Callback};
use crate::lexer::{Lexer, TokenKind};
use crate::rewrite::access::{Effect, Space};
use crate::rewrite::body::{Body, Step, variable_bytes};
use crate::rewrite::layout::fill_in;
use crate::rewrite::outline::Outline;
use crate::rewrite::probe::{AccessPoint, Probe, Surroundings};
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
    #[error("there is no tool `{0}`; list memcheck, racecheck, initcheck, count, trace, or the .ptx file of your own")]
    Unknown(String),
    #[error("only one tool of your own can run at a time; put their functions in one file")]
    Several,
    #[error("it is not PTX: {0}")]
    Syntax(#[from] ParseError),
    #[error(
        "it defines none of cuvet_at_entry, cuvet_at_exit, cuvet_at_block, cuvet_at_access and cuvet_at_instruction \
         (in C++, declare them extern \"C\")"
    )]
    NoHook,
    #[error("`{name}` must be a device function that returns nothing and takes parameters of {bytes:?} bytes")]
    Signature { name: String, bytes: &'static [u64] },
    #[error("`{0}` names no PTX opcode; write it as cuvet_at_instruction_bra or cuvet_at_instruction_ld_global")]
    Opcode(String),
    #[error("`{0}` has a C++ name; declare it extern \"C\"")]
    Mangled(String),
}

#[derive(Clone, Debug)]
pub struct UserTool {
    text: String,
    hooks: [bool; 4],
    callbacks: Vec<Callback>,
    pub counters: Vec<Counter>,
    /// The names of its other variables in global memory.
    pub unreported: Vec<String>,
    pub(crate) version: Version,
}

/// Calls the tool from one function of the program at a time.
pub struct Calls<'t> {
    tool: &'t UserTool,
    uses_carry: bool,
}

impl UserTool {
    pub fn new(source: &str) -> Result<Self, ToolError> {
        let source = source.trim_start_matches('\u{feff}');
        let module = parse(source)?;
        let (mut own, mut kept, mut dropped) = (HashSet::from([RECORD]), Vec::<Span>::new(), Vec::new());
        let (mut hooks, mut callbacks, mut variables) = ([false; 4], Vec::new(), Vec::new());
        for item in &module.items {
            match item {
                Item::Function(function) if function.name == RECORD => check(function, &[8, 4, 8, 8, 8])?,
                Item::Function(function) => {
                    if let Some(body) = &function.body {
                        own.insert(function.name);
                        source_lines(body, &mut dropped);
                        if let Some(index) = HOOKS.iter().position(|(name, _)| *name == function.name) {
                            check(function, HOOKS[index].1)?;
                            hooks[index] = true;
                        } else if let Some(callback) = Callback::named(function.name)? {
                            check(function, instructions::PARAMETER_BYTES)?;
                            callbacks.push(callback);
                        }
                    }
                    kept.push(function.span.clone());
                }
                Item::Variable(variable) => {
                    own.insert(variable.name);
                    kept.push(variable.span.clone());
                    variables.extend(counters::is_candidate(variable).then_some(variable));
                }
                Item::Directive(_) => {}
            }
        }
        if hooks == [false; 4] && callbacks.is_empty() {
            return Err(ToolError::NoHook);
        }
        kept.dedup();
        let private = |span: &Span| private_copy(source, span, &own, &dropped);
        let text = kept.iter().map(|span| private(span) + "\n").collect();
        let (mut counters, mut unreported) = (Vec::new(), Vec::new());
        let uses = counters::uses(&Outline::of(source, &module));
        for variable in variables {
            match Counter::of(variable, variable.initializer.as_ref().map(|value| private(&value.span)), &uses) {
                Some(counter) => counters.push(counter),
                None => unreported.push(variable.name.to_owned()),
            }
        }
        let version = version(source, &module).map(|(version, _)| version).unwrap_or_default();
        Ok(Self { text, hooks, callbacks, counters, unreported, version })
    }
}

impl<'t> Calls<'t> {
    pub fn of(tool: &'t UserTool) -> Self {
        Self { tool, uses_carry: false }
    }

    fn call(&self, hook: usize, guard: &str, arguments: String) -> String {
        match self.tool.hooks[hook] {
            true => format!("{guard}call {PREFIX}{}, (%__cuvet_context, {arguments});\n", HOOKS[hook].0),
            false => String::new(),
        }
    }
}

/// Each of several inputs of a link gets one, with the tool's `own` names changed.
fn private_copy(source: &str, span: &Span, own: &HashSet<&str>, dropped: &[Span]) -> String {
    let (mut text, mut done) = (String::new(), span.start);
    for token in Lexer::new(&source[span.clone()]) {
        let start = span.start + token.start;
        text += &source[done..start];
        done = start + token.text.len();
        if matches!(token.text, ".visible" | ".weak") || dropped.iter().any(|line| line.contains(&start)) {
            continue;
        }
        let is_own = token.kind == TokenKind::Name && own.contains(token.text);
        text.extend([if is_own { PREFIX } else { "" }, token.text]);
    }
    text
}

fn check(function: &Function, bytes: &'static [u64]) -> Result<(), ToolError> {
    let fits = function.parameters.iter().map(variable_bytes).eq(bytes.iter().copied().map(Some));
    (fits && !function.is_entry && function.returns.is_empty())
        .then_some(())
        .ok_or_else(|| ToolError::Signature { name: function.name.to_owned(), bytes })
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

impl<'m> Probe<'m> for Calls<'_> {
    fn support(&self, _module: &Outline<'m>) -> String {
        let UserTool { text, counters, .. } = self.tool;
        let reports = if counters.is_empty() { String::new() } else { counters::support(counters, PREFIX) };
        fill_in(include_str!("user.ptx")) + text + &reports
    }

    fn begin(&mut self, body: &Body<'m>, _surroundings: &Surroundings) {
        self.uses_carry = body.steps.iter().any(|step| step.instruction.modifiers.contains(&"cc"));
    }

    fn entry(&mut self, site: u32) -> String {
        let begin =
            if self.tool.counters.is_empty() { "" } else { "call __cuvet_begin_counting, (%__cuvet_context);\n" };
        begin.to_owned() + &self.call(0, "", site.to_string())
    }

    fn instruction(&mut self, site: u32, step: &Step<'m>) -> String {
        let wanted = self.tool.callbacks.iter().filter(|it| it.wants(step.instruction));
        match &Vec::from_iter(wanted.map(|it| format!("{PREFIX}{}", it.function)))[..] {
            [] => String::new(),
            functions => instructions::calls(functions, site, step.instruction, self.uses_carry),
        }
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
