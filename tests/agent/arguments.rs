use crate::support::*;

fn check(schema: Value, value: Value) -> Result<Value, String> {
    let defs = json!({ "count": { "type": "integer" }, "nest": { "type": "array", "items": { "$ref": "#/$defs/nest" } } });
    let spec = ToolSpec::new(
        "t",
        "",
        json!({ "properties": { "a/b~": schema }, "required": ["a/b~"], "$defs": defs }),
    );
    spec.validate(json!({ "a/b~": value })).map(|arguments| arguments["a/b~"].clone())
}

fn of(kind: &str) -> Value {
    json!({ "type": kind })
}

#[test]
fn lossless_slips_are_mended() {
    let list = |kind| json!({ "type": "array", "items": of(kind) });
    let tagged = |tag, kind| json!({ "properties": { "tag": { "const": tag }, "n": of(kind) } });
    for (schema, given, expected) in [
        (of("integer"), json!("42"), json!(42)),
        (of("integer"), json!(3.0), json!(3)),
        (of("integer"), json!("18446744073709551615"), json!(u64::MAX)),
        (of("integer"), json!(true), json!(1)),
        (of("number"), json!(" -1.50 "), json!(-1.5)),
        (of("number"), json!("1e3"), json!(1000)),
        (of("number"), json!(".5"), json!(0.5)),
        (of("string"), json!(7), json!("7")),
        (json!({ "enum": [1, 2] }), json!("2"), json!(2)),
        (
            json!({ "type": "array", "items": [of("integer"), of("string")] }),
            json!(["1", 2]),
            json!([1, "2"]),
        ),
        (of("string"), json!(false), json!("false")),
        (of("boolean"), json!("TRUE"), json!(true)),
        (of("boolean"), json!(0), json!(false)),
        (list("integer"), json!("5"), json!([5])),
        (list("string"), json!(r#"["a","b"]"#), json!(["a", "b"])),
        (json!({ "$ref": "#/$defs/count" }), json!("2"), json!(2)),
        (json!({ "type": ["integer", "null"] }), json!("2"), json!(2)),
        (json!({ "anyOf": [of("boolean"), of("integer")] }), json!("1"), json!(true)),
        (json!({ "anyOf": [of("integer"), of("string")] }), json!("1"), json!("1")),
        (
            json!({ "oneOf": [tagged("a", "boolean"), tagged("b", "integer")] }),
            json!({ "tag": "b", "n": "1" }),
            json!({ "tag": "b", "n": 1 }),
        ),
        (
            json!({ "properties": { "x/y": of("integer") } }),
            json!({ "x/y": null, "extra": 1 }),
            json!({ "extra": 1 }),
        ),
    ] {
        assert_eq!(check(schema.clone(), given.clone()), Ok(expected), "{given} as {schema}");
    }
}

#[test]
fn lossy_changes_are_refused() {
    for (schema, given) in [
        (of("integer"), json!(3.7)),
        (of("integer"), json!("3.7")),
        (of("integer"), json!("123456789012345678901234567890")),
        (of("number"), json!("0.12345678901234567890123")),
        (of("number"), json!("")),
        (of("number"), json!(null)),
        (of("string"), json!(null)),
        (of("string"), json!(1e30)),
        (of("string"), json!({})),
        (of("boolean"), json!(2)),
        (of("boolean"), json!("yes")),
        (of("object"), json!("{}")),
        (of("array"), json!(null)),
        (json!({ "additionalProperties": of("string") }), json!({ "A": null })),
        (json!({ "type": "string", "format": "date" }), json!("tomorrow")),
        (of("array"), json!("[1,")),
        (json!({ "type": "array", "items": of("string") }), json!([null])),
        (json!({ "$ref": "#/$defs/nest" }), json!(1)),
    ] {
        assert!(check(schema.clone(), given.clone()).is_err(), "{given} as {schema}");
    }
}

#[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
#[expect(dead_code, reason = "read through Debug")]
struct Order {
    zone: String,
    items: Vec<Item>,
    note: Option<String>,
}

#[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
#[expect(dead_code, reason = "read through Debug")]
struct Item {
    count: u32,
}

async fn order(arguments: Value) -> (bool, String) {
    let tool = tool_fn("order", "", |order: Order, _| async move { Ok(format!("{order:?}")) });
    let outcome =
        once(Reply::call("order", arguments)).tool(tool).build().unwrap().prompt("go").await;
    results(&outcome.unwrap().messages).remove(0)
}

#[tokio::test]
async fn the_model_is_told_each_failing_path_and_no_other() {
    let (is_error, text) =
        order(json!({ "items": [{ "count": "1" }, { "count": "many" }, { "count": -1 }] })).await;
    assert!(is_error);
    for part in ["'zone'", "/items/1/count", "/items/2/count"] {
        assert_has(&text, part);
    }
    assert!(!text.contains("/items/0"), "{text}");
}

#[tokio::test]
async fn what_only_the_rust_type_refuses_has_a_path_too() {
    assert_has(
        order(json!({ "zone": "a", "items": [{ "count": 5_000_000_000u64 }] })).await.1,
        "items[0].count",
    );
}

#[tokio::test]
async fn a_long_list_of_problems_is_cut() {
    let (_, text) = order(json!({ "zone": "a", "items": vec![json!({}); 1000] })).await;
    assert_has(text, "and 950 more");
}

#[test]
fn a_derived_schema_keeps_the_order_of_the_fields() {
    let spec = ToolSpec::of::<Order>("order", "");
    let fields: Vec<_> = spec.parameters()["properties"].as_object().unwrap().keys().collect();
    assert_eq!(fields, ["zone", "items", "note"]);
    assert_eq!(
        *ToolSpec::of::<()>("none", "").parameters(),
        json!({ "type": "object", "properties": {} })
    );
}

#[tokio::test]
async fn a_number_becomes_text_only_as_the_model_spelt_it() {
    let tool = tool_fn("order", "", |order: Order, _| async move { Ok(order.zone) });
    let call = |reply: Reply, zone| {
        reply.and_raw_call("order", &format!(r#"{{"items":[],"zone":{zone}}}"#))
    };
    let reply = ["3.1", "3.10", "1e3"].into_iter().fold(Reply::new(), call);
    let results =
        results(&once(reply).tool(tool).build().unwrap().prompt("go").await.unwrap().messages);
    assert!(results[0] == (false, "3.1".into()) && results[1].0 && results[2].0, "{results:?}");
}

#[test]
fn a_deep_tree_of_tagged_unions_is_checked_without_trying_every_path() {
    #[derive(schemars::JsonSchema)]
    #[schemars(tag = "op")]
    #[expect(dead_code, reason = "only its schema is used")]
    enum Filter {
        And { left: Box<Filter> },
        Or { left: Box<Filter> },
        Not { left: Box<Filter> },
        Is { n: u8 },
    }
    let nested = |n: Value| json!({ "f": (0..30).fold(json!({ "op": "Is", "n": n }), |left, _| json!({ "op": "Or", "left": left })) });
    let spec = ToolSpec::of::<std::collections::HashMap<String, Filter>>("t", "");
    assert_eq!(spec.validate(nested(json!("1"))), Ok(nested(json!(1))));
    assert!(spec.validate(nested(json!("x"))).is_err());
    let bare = FnTool::new(ToolSpec::of::<Filter>("t", ""), |_: Value, _| async { Ok(()) });
    assert_has(once(Reply::new()).tool(bare).build().unwrap_err(), "must be an object");
}
