use cuvet_ptx::syntax::{Function, Guard, Item, OperandKind, Statement};
use cuvet_ptx::{entry_signatures, parse};

const MODULE: &str = r#".version 8.0 .target sm_80, debug .address_size 64
.file 1 "dir/é.cu", 0, 0
.from_the_future 1,
    2
.extern .func (.param .b32 status) print(.param .b64 text);
.global .attribute(.managed) .align 8 .s32 table[][2] = {{1, -2}, {3, 4}}, single;
.extern .shared .align 16 .b8 dynamic[];
.visible .entry scale(.param .u64 .ptr .align 1 data, .param .align 8 .b8 options[24])
.maxntid 128, 1, 1 .pragma "nounroll";
{
    .reg.b8 %b <6>; .loc 1 7 3, function_name $name+4, inlined_at 1 9 2 @!%p1 ld.global.v2.f32 {%f1, _}, [ %rd1 + -8 ];
again: { .reg .pred p; teleport.far::away %r1, [%rd1, {%f1}]; }
    .also_new 3
    @p bra again;
}
.section .debug_str { $name: .b8 95, 0 }
"#;

fn kernel(source: &str) -> Function<'_> {
    let entry = |item| if let Item::Function(function) = item { Some(function) } else { None };
    parse(source).unwrap().items.into_iter().filter_map(entry).find(|function| function.is_entry).unwrap()
}

fn describe_operands(instruction: &str) -> Vec<String> {
    fn describe(kind: &OperandKind) -> String {
        let parts = match kind {
            OperandKind::Vector(parts) | OperandKind::List(parts) => &parts[..],
            OperandKind::Pair(parts) => &parts[..],
            _ => return format!("{kind:?}"),
        };
        let inner: Vec<String> = parts.iter().map(|part| describe(&part.kind)).collect();
        format!("{:.4}<{}>", format!("{kind:?}"), inner.join(" "))
    }
    let source = format!(".entry k {{ {instruction}; }}");
    let Statement::Instruction(parsed) = &kernel(&source).body.unwrap().statements[0] else { panic!("{instruction}") };
    parsed.operands.iter().map(|operand| describe(&operand.kind)).collect()
}

#[test]
fn items_cover_their_text() {
    let starts: Vec<&str> = (parse(MODULE).unwrap().items.into_iter())
        .map(|item| match item {
            Item::Function(function) => function.name,
            Item::Variable(variable) => variable.name,
            Item::Directive(directive) => &MODULE[directive.span],
        })
        .collect();
    let expected = [
        ".version 8.0",
        ".target sm_80, debug",
        ".address_size 64",
        ".file 1 \"dir/é.cu\", 0, 0",
        ".from_the_future 1,\n    2",
        "print",
        "table",
        "single",
        "dynamic",
        "scale",
        ".section .debug_str { $name: .b8 95, 0 }",
    ];
    assert_eq!(starts, expected);
}

#[test]
fn statements_cover_their_text() {
    let statements = kernel(MODULE).body.unwrap().statements;
    let texts: Vec<&str> = (statements.iter())
        .map(|statement| match statement {
            Statement::Label { span, .. } => &MODULE[span.clone()],
            Statement::Variable(variable) => &MODULE[variable.span.clone()],
            Statement::Instruction(instruction) => &MODULE[instruction.span.clone()],
            Statement::Block(block) => &MODULE[block.span.clone()],
            Statement::Directive(directive) => &MODULE[directive.span.clone()],
        })
        .collect();
    let expected = [
        ".reg.b8 %b <6>;",
        ".loc 1 7 3, function_name $name+4, inlined_at 1 9 2",
        "@!%p1 ld.global.v2.f32 {%f1, _}, [ %rd1 + -8 ];",
        "again:",
        "{ .reg .pred p; teleport.far::away %r1, [%rd1, {%f1}]; }",
        ".also_new 3",
        "@p bra again;",
    ];
    assert_eq!(texts, expected);
    let Statement::Instruction(load) = &statements[2] else { panic!("not an instruction") };
    assert_eq!(load.guard, Some(Guard { predicate: "%p1", negated: true }));
    assert_eq!((load.opcode, &load.modifiers[..]), ("ld", &["global", "v2", "f32"][..]));
    assert_eq!(load.operands[1].kind, OperandKind::Address { base: Some("%rd1"), offset: -8 });
    assert_eq!(&MODULE[load.operands[1].span.clone()], "[ %rd1 + -8 ]");
}

#[test]
fn reads_a_kernel_header() {
    let scale = kernel(MODULE);
    let parameters: Vec<_> = scale.parameters.iter().map(|p| (p.name, p.element_type, p.alignment)).collect();
    assert_eq!(parameters, [("data", "u64", None), ("options", "b8", Some(8))]);
    assert_eq!(scale.parameters[1].dimensions, [Some(24)]);
    assert!(MODULE[scale.parameters_span].ends_with("options[24])"));
    let directives: Vec<_> = scale.directives.iter().map(|d| (d.name, d.arguments.len())).collect();
    assert_eq!(directives, [("maxntid", 3), ("pragma", 1)]);
}

#[test]
fn reads_every_operand_form() {
    assert_eq!(
        describe_operands("x (1+2)*3-1, 1<<4|1, 0xFFFFFFFFFFFFFFFFU, 1/0, 0f3F800000, -2.0"),
        ["Integer(8)", "Integer(17)", "Integer(-1)", "Other", "Float32(1065353216)", "Float64(13835058055282163712)"]
    );
    assert_eq!(
        describe_operands("x %tid.x, !p, a|b, t[2], t+8, [16], generic(t)"),
        [
            r#"Name("%tid.x")"#,
            r#"Not("p")"#,
            r#"Pair<Name("a") Name("b")>"#,
            r#"Element { name: "t", index: 2 }"#,
            r#"Offset { name: "t", offset: 8 }"#,
            "Address { base: None, offset: 16 }",
            "Other",
        ]
    );
    assert_eq!(describe_operands("call (r), f, (1)"), [r#"List<Name("r")>"#, r#"Name("f")"#, "List<Integer(1)>"]);
}

#[test]
fn errors_name_the_line() {
    let error = |source| parse(source).unwrap_err().to_string();
    assert_eq!(error("\nhello"), "line 2: expected a directive, found \"hello\"");
    assert_eq!(error(".entry k() {\n ret\n}"), "line 3: expected `;`, found \"}\"");
    assert_eq!(error(".entry k() {"), "line 1: expected `}`, found the end of the text");
}

#[test]
fn nesting_is_bounded() {
    let error = parse(&format!(".entry k {}", "{".repeat(100_000))).unwrap_err();
    assert!(error.message.contains("nested"), "{error}");
    for (open, close) in [("(", ")"), ("[", "]"), ("-", ""), ("{", "}")] {
        let operands = describe_operands(&format!("x {}1{}", open.repeat(10_000), close.repeat(10_000)));
        assert!(operands[0].contains("Other"), "{open}");
    }
}

#[test]
fn damaged_text_gives_a_tree_or_an_error_within_it() {
    for (cut, removed) in MODULE.char_indices() {
        let (before, after) = (&MODULE[..cut], &MODULE[cut + removed.len_utf8()..]);
        let patches = ["", "{", "}", "(", ")", "[", "]", ",", ";", "\"", ".", "é", "/*", "|", "0"];
        for source in patches.map(|patch| format!("{before}{patch}{after}")).into_iter().chain([before.to_owned()]) {
            assert!(entry_signatures(&source).len() <= 1);
            if let Err(error) = parse(&source) {
                assert!(error.line <= source.lines().count() + 1);
            }
        }
    }
}
