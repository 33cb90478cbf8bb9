//! The structure of a module: items, blocks and statements.

use crate::MAX_NESTING;
use crate::lexer::{Lexer, Token, TokenKind};
use crate::operand::{OperandReader, split};
use crate::syntax::{Block, Directive, Function, Guard, Instruction, Item, Module, Span, Statement, Variable};
use crate::variable::{declaration, is_linkage, is_state_space};

/// Text whose structure is not that of PTX.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ParseError {
    pub line: usize,
    pub message: String,
}

/// The line, counted from 1, that holds the byte at `offset`.
pub fn line_of(source: &str, offset: usize) -> usize {
    1 + source.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

/// Parses a module. Unknown opcodes, operands and directives are kept; only broken structure is an error.
pub fn parse(source: &str) -> Result<Module<'_>, ParseError> {
    let tokens: Vec<Token> = Lexer::new(source).collect();
    let mut parser = Parser { source, tokens: &tokens, position: 0 };
    let mut items = Vec::new();
    while let Some(token) = parser.peek() {
        if parser.eat(";") {
            continue;
        }
        if token.kind != TokenKind::Dotted {
            return Err(parser.expected("a directive"));
        }
        match parser.keyword() {
            Some("entry" | "func") => items.push(Item::Function(parser.function()?)),
            _ => items.extend(parser.declaration_or_directive(Item::Variable, Item::Directive)?),
        }
    }
    Ok(Module { items })
}

struct Parser<'t, 'a> {
    source: &'a str,
    tokens: &'t [Token<'a>],
    position: usize,
}

impl<'t, 'a> Parser<'t, 'a> {
    fn peek(&self) -> Option<&'t Token<'a>> {
        self.tokens.get(self.position)
    }

    fn at(&self, text: &str) -> bool {
        self.peek().is_some_and(|token| token.text == text)
    }

    fn next_if(&mut self, wanted: impl FnOnce(&Token) -> bool) -> Option<&'t Token<'a>> {
        self.peek().filter(|token| wanted(token)).inspect(|_| self.position += 1)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.next_if(|token| token.text == text).is_some()
    }

    fn eat_kind(&mut self, kind: TokenKind) -> bool {
        self.next_if(|token| token.kind == kind).is_some()
    }

    fn name(&mut self, what: &str) -> Result<&'a str, ParseError> {
        self.next_if(|token| token.kind == TokenKind::Name).map(|token| token.text).ok_or_else(|| self.expected(what))
    }

    fn next_directive(&mut self) -> Option<&'a str> {
        self.peek()?.directive().inspect(|_| self.position += 1)
    }

    /// The directive here, or the one after it if this is a linkage.
    fn keyword(&self) -> Option<&'a str> {
        match self.peek()?.directive()? {
            word if is_linkage(word) => self.tokens.get(self.position + 1)?.directive(),
            word => Some(word),
        }
    }

    fn error(&self, offset: usize, message: String) -> ParseError {
        ParseError { line: line_of(self.source, offset), message }
    }

    fn expected(&self, what: &str) -> ParseError {
        match self.peek() {
            Some(token) => self.error(token.start, format!("expected {what}, found {:.40?}", token.text)),
            None => self.error(self.source.len(), format!("expected {what}, found the end of the text")),
        }
    }

    fn start(&self) -> usize {
        self.peek().map_or(self.source.len(), |token| token.start)
    }

    fn end(&self) -> usize {
        self.tokens[..self.position].last().map_or(0, Token::end)
    }

    /// Consumes `close`, and returns the tokens before it, whose brackets must balance.
    fn until(&mut self, close: &str) -> Result<&'t [Token<'a>], ParseError> {
        let first = self.position;
        let mut depth = 0;
        while depth > 0 || !self.eat(close) {
            let token = self.next_if(|token| depth + token.nesting() >= 0);
            depth += token.ok_or_else(|| self.expected(&format!("`{close}`")))?.nesting();
        }
        Ok(&self.tokens[first..self.position - 1])
    }

    fn declaration_or_directive<T>(
        &mut self,
        variable: fn(Variable<'a>) -> T,
        directive: fn(Directive<'a>) -> T,
    ) -> Result<Vec<T>, ParseError> {
        let (first, start) = (self.position, self.start());
        if self.keyword().is_some_and(is_state_space) {
            let tokens = self.until(";")?;
            if let Some(variables) = declaration(self.source, tokens, start..self.end()) {
                return Ok(variables.into_iter().map(variable).collect());
            }
            self.position = first;
        }
        Ok(vec![directive(self.directive()?)])
    }

    fn directive(&mut self) -> Result<Directive<'a>, ParseError> {
        let (start, keyword) = (self.start(), self.keyword());
        let name = self.next_directive().ok_or_else(|| self.expected("a directive"))?;
        let first = self.position;
        match keyword.unwrap_or(name) {
            "version" | "address_size" | "target" | "file" | "loc" => self.skip_unterminated_arguments(name),
            "pragma" | "callprototype" | "branchtargets" | "calltargets" | "alias" => _ = self.until(";")?,
            word if is_state_space(word) => _ = self.until(";")?,
            _ => self.skip_unknown_arguments()?,
        }
        Ok(self.finish_directive(name, first, start))
    }

    fn finish_directive(&self, name: &'a str, first_argument: usize, start: usize) -> Directive<'a> {
        let tokens = match &self.tokens[first_argument..self.position] {
            [tokens @ .., last] if last.text == ";" => tokens,
            tokens => tokens,
        };
        Directive { name, arguments: OperandReader::new(self.source, false).list(tokens), span: start..self.end() }
    }

    /// These have no semicolon, and another statement may follow on their line.
    fn skip_unterminated_arguments(&mut self, name: &str) {
        if name == "target" {
            self.eat_kind(TokenKind::Name);
        }
        loop {
            while self.eat_kind(TokenKind::Number) || self.eat_kind(TokenKind::String) || self.eat("+") {}
            if !self.eat(",") {
                return;
            }
            if self.eat("function_name") && self.eat_kind(TokenKind::Dotted) {
                continue;
            }
            self.eat_kind(TokenKind::Name);
        }
    }

    /// An unknown directive ends at a semicolon, with a group in braces, or with its line.
    fn skip_unknown_arguments(&mut self) -> Result<(), ParseError> {
        let mut continued = false;
        while let Some(token) = self.peek() {
            let on_new_line = self.source[self.end()..token.start].contains(['\n', '\0']);
            if token.text == "}" || (on_new_line && !continued && token.kind != TokenKind::Symbol) {
                break;
            }
            if on_new_line && token.text == "@" {
                break;
            }
            self.position += 1;
            match token.text {
                ";" => break,
                "{" => return self.until("}").map(drop),
                "(" => _ = self.until(")")?,
                _ => {}
            }
            continued = token.text == ",";
        }
        Ok(())
    }

    fn function(&mut self) -> Result<Function<'a>, ParseError> {
        let start = self.start();
        let linkage = self.next_if(|token| token.directive().is_some_and(is_linkage)).and_then(Token::directive);
        let is_entry = self.next_directive() == Some("entry");
        if self.eat(".attribute") && self.eat("(") {
            self.until(")")?;
        }
        let (returns, _) = self.parameters()?;
        let name = self.name("the function's name")?;
        let (parameters, parameters_span) = self.parameters()?;
        let mut directives = Vec::new();
        while let Some(directive) = self.function_directive()? {
            directives.push(directive);
        }
        let body = match self.at("{") {
            true => Some(self.block(0)?),
            false if self.eat(";") || linkage == Some("extern") => None,
            false => return Err(self.expected("`{` or `;`")),
        };
        let span = start..self.end();
        Ok(Function { is_entry, linkage, name, returns, parameters, parameters_span, directives, body, span })
    }

    fn function_directive(&mut self) -> Result<Option<Directive<'a>>, ParseError> {
        let begins_item = |word: &str| matches!(word, "entry" | "func" | "file" | "section") || is_state_space(word);
        if self.keyword().is_none_or(begins_item) {
            return Ok(None);
        }
        if self.at(".pragma") {
            return self.directive().map(Some);
        }
        let start = self.start();
        let Some(name) = self.next_directive() else { return Ok(None) };
        let first = self.position;
        while self.next_if(|token| token.kind != TokenKind::Dotted && !matches!(token.text, "{" | ";")).is_some() {}
        Ok(Some(self.finish_directive(name, first, start)))
    }

    fn parameters(&mut self) -> Result<(Vec<Variable<'a>>, Span), ParseError> {
        let start = self.start();
        if !self.eat("(") {
            return Ok((Vec::new(), self.end()..self.end()));
        }
        let mut parameters = Vec::new();
        for tokens in split(self.until(")")?, ",") {
            let span = tokens.first().map_or(start, |token| token.start)..tokens.last().map_or(start, Token::end);
            let declared = declaration(self.source, tokens, span.clone());
            parameters.extend(declared.ok_or_else(|| self.error(span.start, "malformed parameter".to_owned()))?);
        }
        Ok((parameters, start..self.end()))
    }

    fn block(&mut self, depth: usize) -> Result<Block<'a>, ParseError> {
        let start = self.start();
        if depth >= MAX_NESTING {
            return Err(self.error(start, format!("blocks are nested more than {MAX_NESTING} deep")));
        }
        self.eat("{");
        let mut statements = Vec::new();
        while !self.eat("}") {
            let token = self.peek().ok_or_else(|| self.expected("`}`"))?;
            let before_colon = self.tokens.get(self.position + 1).is_some_and(|next| next.text == ":");
            match (token.kind, token.text) {
                (_, ";") => self.position += 1,
                (_, "{") => statements.push(Statement::Block(self.block(depth + 1)?)),
                (TokenKind::Name, name) if before_colon => {
                    self.position += 2;
                    statements.push(Statement::Label { name, span: token.start..self.end() });
                }
                (TokenKind::Dotted, _) => {
                    statements.extend(self.declaration_or_directive(Statement::Variable, Statement::Directive)?);
                }
                _ => statements.push(Statement::Instruction(self.instruction()?)),
            }
        }
        Ok(Block { statements, span: start..self.end() })
    }

    fn instruction(&mut self) -> Result<Instruction<'a>, ParseError> {
        let start = self.start();
        let guard = match self.eat("@") {
            true => Some(Guard { negated: self.eat("!"), predicate: self.name("a predicate")? }),
            false => None,
        };
        let opcode = self.name("an instruction")?;
        let modifiers = std::iter::from_fn(|| self.next_directive()).collect();
        let operands = OperandReader::new(self.source, opcode == "call").list(self.until(";")?);
        Ok(Instruction { guard, opcode, modifiers, operands, span: start..self.end() })
    }
}
