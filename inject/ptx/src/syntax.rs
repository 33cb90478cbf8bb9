//! The syntax tree. Directives, types, state spaces and modifiers are given without their leading dot.

/// A range of bytes in the source.
pub type Span = std::ops::Range<usize>;

#[derive(Clone, Debug, PartialEq)]
pub struct Module<'a> {
    pub items: Vec<Item<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Item<'a> {
    Function(Function<'a>),
    Variable(Variable<'a>),
    /// Any other directive, or a declaration of a form that the parser does not know.
    Directive(Directive<'a>),
}

/// An `.entry` or a `.func`.
#[derive(Clone, Debug, PartialEq)]
pub struct Function<'a> {
    pub is_entry: bool,
    pub linkage: Option<&'a str>,
    pub name: &'a str,
    pub returns: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    /// The list with its parentheses; where there is none, the empty range after the name.
    pub parameters_span: Span,
    /// Those between the parameters and the body, such as `.maxntid`.
    pub directives: Vec<Directive<'a>>,
    /// `None` in a declaration.
    pub body: Option<Block<'a>>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Block<'a> {
    pub statements: Vec<Statement<'a>>,
    /// With the braces.
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Statement<'a> {
    Label {
        name: &'a str,
        span: Span,
    },
    Variable(Variable<'a>),
    Instruction(Instruction<'a>),
    Block(Block<'a>),
    /// Any other directive, or a declaration of a form that the parser does not know.
    Directive(Directive<'a>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Directive<'a> {
    pub name: &'a str,
    /// What follows the name, split at commas.
    pub arguments: Vec<Operand<'a>>,
    pub span: Span,
}

/// One declared name. Those of `.reg .b32 a, b;` share a span.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variable<'a> {
    pub linkage: Option<&'a str>,
    pub space: &'a str,
    /// Its own alignment, never that of what a `.ptr` parameter points to.
    pub alignment: Option<u64>,
    /// The 4 of `.v4`.
    pub vector: Option<u32>,
    pub element_type: &'a str,
    pub name: &'a str,
    /// The 6 of `%r<6>`, which declares `%r0` to `%r5`.
    pub count: Option<u64>,
    /// `None` stands for `[]`.
    pub dimensions: Vec<Option<u64>>,
    pub initializer: Option<Operand<'a>>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction<'a> {
    pub guard: Option<Guard<'a>>,
    pub opcode: &'a str,
    pub modifiers: Vec<&'a str>,
    pub operands: Vec<Operand<'a>>,
    /// From the guard to the semicolon.
    pub span: Span,
}

/// `@p` or `@!p`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guard<'a> {
    pub predicate: &'a str,
    pub negated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Operand<'a> {
    pub kind: OperandKind<'a>,
    pub span: Span,
}

impl Operand<'_> {
    /// A vector's elements, or the operand itself.
    pub(crate) fn parts(&self) -> &[Self] {
        if let OperandKind::Vector(parts) = &self.kind { parts } else { std::slice::from_ref(self) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum OperandKind<'a> {
    /// A register, variable, label or function, with its component if it has one: `%tid.x`.
    Name(&'a str),
    /// `!p`.
    Not(&'a str),
    /// The value of a constant expression; one above `i64::MAX` keeps its bits.
    Integer(i64),
    /// The bits of a `0f` literal.
    Float32(u32),
    /// The bits of a `0d` or decimal literal.
    Float64(u64),
    /// `name+4`, in bytes.
    Offset { name: &'a str, offset: i64 },
    /// `name[4]`, in elements.
    Element { name: &'a str, index: i64 },
    /// `[base+4]` or `[4]`.
    Address { base: Option<&'a str>, offset: i64 },
    /// `{a, b}`.
    Vector(Vec<Operand<'a>>),
    /// `(a, b)` in a call.
    List(Vec<Operand<'a>>),
    /// `a|b`.
    Pair(Box<[Operand<'a>; 2]>),
    /// Anything else, such as a texture address or `generic(name)`; its text is at the span.
    Other,
}
