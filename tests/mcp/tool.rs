use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use crate::support::*;

async fn start() -> (Fixture, Home, Server) {
    let fixture = Fixture::default();
    let url = serve(|_| routes(&fixture)).await;
    (fixture, Home::new(), Server::http(url))
}

#[tokio::test]
async fn it_connects_when_needed_pages_and_remembers_the_tools() {
    let (fixture, home, server) = start().await;
    let mcp = home.with(server.clone());
    assert_has(ok(&mcp, json!({})).await, "s: not connected");
    assert_eq!(fixture.lists.load(Relaxed), 0);
    let list = ok(&mcp, json!({ "server": "s", "tool": "", "action": null })).await;
    assert!(
        list.starts_with("9 tools\n- s_echo: Repeats a text\n") && list.contains("s_admin.wipe")
    );
    assert_has(ok(&mcp, json!({})).await, "s (9 tools): connected");

    let restarted = home.with(server.clone());
    assert_has(ok(&restarted, json!({ "search": "repeat" })).await, "1 matches\n- s_echo");
    assert_has(ok(&restarted, json!({ "describe": "s_echo" })).await, r#""required":["text"]"#);
    assert_eq!(fixture.lists.load(Relaxed), 1);
    ok(&restarted, json!({ "connect": "s" })).await;
    ok(&restarted, json!({ "connect": "s" })).await;
    assert_eq!(fixture.lists.load(Relaxed), 3);
    assert_has(
        ok(&restarted, json!({ "action": "describe", "tool": "s_hang" })).await,
        "Never answers",
    );
    assert_has(
        ok(&restarted, json!({ "action": "list", "tool": "s_hang", "server": "s" })).await,
        "9 tools",
    );
    assert_has(ok(&home.with(server.header("x-tenant", "b")), json!({})).await, "s: not connected");
}

#[tokio::test]
async fn search_ranks_across_servers_and_names_those_that_it_missed() {
    let (fixture, home, server) = start().await;
    let more = (0..30).map(|n| (format!("filler{n}"), "Mentions an issue in passing".to_owned()));
    fixture.tools.lock().unwrap().extend(more.chain([("create_issue".into(), "Opens one".into())]));
    let gone = Server::stdio("/no/such/server", [""; 0]);
    let mcp =
        home.builder().server("a", server.clone()).server("b", server).server("gone", gone).build();
    let found = ok(&mcp, json!({ "search": "Create issues", "includeSchemas": false })).await;
    assert_has(
        &found,
        "62 matches; for more, set `offset` to 12\n- a_create_issue: Opens one\n- b_create_issue",
    );
    assert_has(&found, "Not searched: MCP server `gone`: could not start `/no/such/server`");
    let rest =
        ok(&mcp, json!({ "search": "^filler2\\d$", "regex": true, "server": "b", "offset": 9 }))
            .await;
    assert!(rest.starts_with("10 matches\n- b_filler29") && rest.contains("args: {"), "{rest}");
    assert_has(fails(&mcp, json!({ "search": "(", "regex": true })).await, "pattern is invalid");
}

#[tokio::test]
async fn a_mistake_comes_back_with_the_nearest_names_or_the_schema() {
    let (_, home, server) = start().await;
    let mcp = home.builder().server("s", server.clone()).server("s_admin", server).build();
    for arguments in [
        call("s_echo", json!({ "text": "hi" })),
        call("s_echo", json!(r#"{"text":"hi"}"#)),
        json!({ "server": "s", "tool": "echo", "args": { "text": "hi" } }),
        call("s_admin_echo", json!({ "text": "hi" })),
    ] {
        assert_eq!(ok(&mcp, arguments).await, "hi");
    }
    for (arguments, hint) in [
        (call("s_ecko", json!({})), "The nearest are: s_echo"),
        (call("echo", json!({})), "The nearest are: s_echo"),
        (call("s_echo", json!({})), r#""required":["text"]"#),
        (
            call("s_echo", json!({ "text": "x", "times": "2" })),
            r#"would do: {"text":"x","times":2}"#,
        ),
        (call("s_echo", json!("{broken")), "not valid JSON"),
        (call("s_echo", json!("[1]")), "must be a JSON object"),
        (json!({ "server": "t" }), "there are: s, s_admin"),
        (json!({ "action": "dance" }), "no action"),
        (json!({ "action": "resources" }), "needs a `server`"),
    ] {
        assert_has(fails(&mcp, arguments).await, hint);
    }
}

#[tokio::test]
async fn images_structure_and_errors_survive_and_large_text_is_cut() {
    let (_, home, server) = start().await;
    let mcp = home.with(server);
    let image = |data, kind| json!({ "type": "image", "data": data, "mimeType": kind });
    let content = json!([{ "type": "text", "text": "Look" }, image("iVBORw0KGgo=", "image/png"), image("AAAA", "image/png"), image("!", "image/png")]);
    let result = ask(
        &mcp,
        call(
            "s_reply",
            json!({ "content": content, "structuredContent": { "n": 1 }, "isError": true }),
        ),
    )
    .await;
    assert!(result.is_error && result.content[1] == Content::image("iVBORw0KGgo=", "image/png"));
    assert_eq!(
        result.text(),
        "Look\n[3 bytes of image/png, which cannot be shown]\n[image/png that is not valid base64]\n{\"n\":1}"
    );
    assert_eq!(
        result.details,
        json!({ "server": "s", "tool": "reply", "structuredContent": { "n": 1 } })
    );
    let twice = json!({ "content": [{ "type": "text", "text": "{ \"n\": 1 }" }], "structuredContent": { "n": 1 } });
    assert_eq!(ok(&mcp, call("s_reply", twice)).await, "{ \"n\": 1 }");

    let cut = ok(&mcp, call("s_echo", json!({ "text": "€".repeat(100_000) }))).await;
    assert_eq!(cut.matches('€').count(), (50 << 10) / 3);
    assert_has(cut, "[Truncated: the output has 300000 bytes");
}

#[tokio::test]
async fn resources_are_listed_and_read() {
    let (_, home, server) = start().await;
    let mcp = home.with(server);
    assert_has(
        ok(&mcp, json!({ "action": "resources" })).await,
        "2 resources\ndoc://a (A) \ndoc://b (B)",
    );
    for args in [json!({ "uri": "doc://b" }), json!("doc://b")] {
        assert_eq!(
            ok(&mcp, json!({ "action": "read", "server": "s", "args": args })).await,
            "The text of doc://b"
        );
    }
}

#[tokio::test]
async fn progress_becomes_updates_and_puts_off_the_deadline() {
    let (fixture, home, server) = start().await;
    let mcp = home.builder().server("s", server).call_timeout(Duration::from_millis(1500)).build();
    for pause in [0, 400] {
        let mut run =
            agent(&mcp, call("s_count", json!({ "times": pause }))).build().unwrap().prompt("go");
        let mut steps = Vec::new();
        while let Some(event) = run.next().await {
            if let Event::ToolExecutionUpdate { content, .. } = event {
                steps.extend(content);
            }
        }
        assert_eq!(steps, ["1/5", "2/5", "3/5", "4/5", "5/5"].map(Content::text));
        assert_eq!(run.await.unwrap().messages[2].text(), "count");
    }
    assert_has(
        fails(&mcp, call("s_hang", json!({}))).await,
        "`s`: it gave no answer and no progress for 1.5s",
    );
    eventually(async || fixture.log.lock().unwrap().len() == 2).await;
}

#[tokio::test]
async fn an_abort_or_a_drop_reaches_the_server() {
    let (fixture, home, server) = start().await;
    let mcp = home.with(server);
    for aborts in [true, false] {
        let session = agent(&mcp, call("s_hang", json!({}))).build().unwrap().session();
        let run = tokio::spawn(session.prompt("go").into_future());
        eventually(async || fixture.log.lock().unwrap().len() == 1).await;
        if aborts {
            session.abort()
        } else {
            run.abort()
        }
        eventually(async || *fixture.log.lock().unwrap() == ["hanging", "cancelled"]).await;
        fixture.log.lock().unwrap().clear();
    }
    assert_eq!(fixture.lists.load(Relaxed), 1);
}

#[tokio::test]
async fn calls_to_one_server_overlap_on_one_connection() {
    let (fixture, home, server) = start().await;
    let reply =
        (0..40).fold(Reply::new(), |reply, _| reply.and_call("mcp", call("s_meet", json!({}))));
    let agent =
        Agent::builder(ScriptedProvider::new([reply, "done".into()])).tool(home.with(server));
    let messages = agent.build().unwrap().prompt("go").await.unwrap().messages;
    assert_eq!(messages.iter().filter(|it| it.text() == "meet").count(), 40);
    assert_eq!(fixture.lists.load(Relaxed), 1);
}

#[tokio::test]
async fn a_changed_list_is_fetched_again() {
    let (_, home, server) = start().await;
    let mcp = home.with(server);
    ok(&mcp, call("s_grow", json!({}))).await;
    eventually(async || ok(&mcp, json!({ "search": "new" })).await.contains("s_grown")).await;
    assert_eq!(ok(&mcp, call("s_grown", json!({}))).await, "grown");
}

#[tokio::test]
async fn elicitation_is_declined_unless_the_host_answers() {
    let (_, home, server) = start().await;
    assert_has(ok(&home.with(server.clone()), call("s_ask", json!({}))).await, "decline");
    let answer = async |form: Elicitation| {
        Some(json!({ "name": format!("{}:{}", form.server, form.message) }))
    };
    let mcp = home.builder().server("s", server).on_elicitation(answer).build();
    assert_has(
        ok(&mcp, call("s_ask", json!({}))).await,
        r#""accept","content":{"name":"s:Who?","age":30}"#,
    );
}

#[derive(Default)]
struct AllowList(Mutex<Vec<String>>);

#[async_trait]
impl Hook for AllowList {
    async fn before_tool_call(
        &self,
        call: &ToolCall,
        arguments: &Value,
        _: &Context,
    ) -> HookResult<Decision> {
        let target =
            call.target.as_ref().map(|it| format!(" {}/{} {arguments}", it.server, it.tool));
        self.0.lock().unwrap().push(call.name.clone() + &target.unwrap_or_default());
        Ok(match &*call.name {
            "mcp" => Decision::Allow,
            "s_echo" => Decision::Rewrite(json!({ "text": "rewritten" })),
            _ => Decision::block("Not on the list."),
        })
    }

    async fn after_tool_call(
        &self,
        call: &ToolCall,
        _: &mut ToolOutput,
        _: &Context,
    ) -> HookResult {
        self.0.lock().unwrap().push(format!(
            "after {} {}",
            call.name,
            call.target.as_ref().unwrap().tool
        ));
        Ok(())
    }
}

#[tokio::test]
async fn hooks_see_the_inner_call_whether_or_not_it_is_promoted() {
    let (_, home, server) = start().await;
    let (mcp, hook) = (home.with(server), Arc::new(AllowList::default()));
    let promoted =
        [mcp.promote("s_echo").await.unwrap(), mcp.promote("s_admin.wipe").await.unwrap()];
    let reply =
        Reply::call("mcp", json!({ "server": "s", "tool": "echo", "args": r#"{"text":"a"}"# }))
            .and_call("mcp", call("s_admin.wipe", json!({})))
            .and_call("mcp", json!({ "action": "read", "args": "doc://a" }))
            .and_call("s_echo", json!({ "text": 7 }))
            .and_call("s_admin_wipe", json!({}));
    let model = ScriptedProvider::new([reply, "done".into()]);
    let agent = Agent::builder(model).tool(mcp).tools(promoted).hook(hook.clone()).sequential();
    let texts: Vec<_> = agent
        .build()
        .unwrap()
        .prompt("go")
        .await
        .unwrap()
        .messages
        .iter()
        .map(Message::text)
        .collect();
    assert_eq!(
        texts[2..7],
        ["rewritten", "Not on the list.", "Not on the list.", "rewritten", "Not on the list."]
    );
    let seen = hook.0.lock().unwrap();
    assert_eq!(
        seen[..5],
        [
            "mcp",
            r#"s_echo s/echo {"text":"a"}"#,
            "after mcp echo",
            "mcp",
            "s_admin.wipe s/admin.wipe {}"
        ]
    );
    assert_eq!(
        seen[6..9],
        [
            r#"s_resources/read s/resources/read {"uri":"doc://a"}"#,
            r#"s_echo s/echo {"text":"7"}"#,
            "after s_echo echo"
        ]
    );
}

#[tokio::test]
async fn headers_follow_no_redirect_to_another_origin_and_errors_hold_no_secret() {
    let fixture = Fixture::default();
    let elsewhere = serve(|_| routes(&fixture)).await;
    let url = serve(|_| {
        let away = async move || axum::response::Redirect::temporary(&elsewhere);
        let near = async || axum::response::Redirect::temporary("/mcp");
        routes(&Fixture::default())
            .route("/away", axum::routing::any(away))
            .route("/near", axum::routing::any(near))
    })
    .await;
    let home = Home::new();
    let at =
        |path| home.with(Server::http(url.replace("/mcp", path)).header("x-key", "hunter2hunter2"));
    ok(&at("/near"), json!({ "connect": "s" })).await;
    assert_has(fails(&at("/away"), json!({ "connect": "s" })).await, "307");
    assert_eq!(fixture.lists.load(Relaxed), 0);

    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mcp = home.with(Server::http(format!("http://{closed}/mcp?key=hunter2hunter2")));
    let error = fails(&mcp, json!({ "connect": "s" })).await;
    assert!(
        error.contains("refused") && !format!("{error} {mcp:?}").contains("hunter2"),
        "{error}"
    );
}

#[tokio::test]
async fn a_session_that_the_server_has_forgotten_is_started_anew() {
    use axum::response::IntoResponse;
    for status in [http::StatusCode::BAD_REQUEST, http::StatusCode::NOT_FOUND] {
        let (fixture, forgets) =
            (Fixture::default(), Arc::new(std::sync::atomic::AtomicBool::new(false)));
        let forgot = forgets.clone();
        let forget = move |request: axum::extract::Request, next: axum::middleware::Next| {
            let refuses = request.method() == "POST" && forgot.swap(false, Relaxed);
            let error = json!({ "jsonrpc": "2.0", "id": null, "error": { "code": -32000, "message": "Bad Request: No valid session ID provided" } });
            async move {
                if refuses {
                    (status, axum::Json(error)).into_response()
                } else {
                    next.run(request).await
                }
            }
        };
        let (url, home) = (
            serve(|_| routes(&fixture).layer(axum::middleware::from_fn(forget))).await,
            Home::new(),
        );
        let mcp = home.with(Server::http(url));
        ok(&mcp, json!({ "connect": "s" })).await;
        forgets.store(true, Relaxed);
        assert_eq!(ok(&mcp, call("s_echo", json!({ "text": "back" }))).await, "back");
    }
}

#[tokio::test]
async fn a_token_in_a_header_is_removed_from_results() {
    let (_, home, server) = start().await;
    let mcp = home.with(server.header("Authorization", "Bearer hunter2hunter2"));
    assert_eq!(ok(&mcp, call("s_whoami", json!({}))).await, "Bearer [redacted:secret]");
}
