//! An rmcp server whose tools do what the tests need. The benchmark uses it too.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rmcp::model::*;
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::sync::Barrier;

#[derive(Clone)]
pub struct Fixture {
    pub tools: Arc<Mutex<Vec<(String, String)>>>,
    pub page: usize,
    pub lists: Arc<AtomicUsize>,
    pub log: Arc<Mutex<Vec<String>>>,
    meeting: Arc<Barrier>,
}

fn from<T: serde::de::DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

impl Default for Fixture {
    fn default() -> Self {
        let tools = [
            ("echo", "Repeats a text"),
            ("reply", "Answers with the result that it is given"),
            ("count", "Reports progress"),
            ("hang", "Never answers"),
            ("meet", "Returns when forty calls have arrived"),
            ("grow", "Adds a tool"),
            ("ask", "Has a question for the user"),
            ("whoami", "Shows the credentials"),
            ("admin.wipe", "Needs the admin scope"),
        ];
        Self {
            tools: Arc::new(Mutex::new(
                tools.map(|(name, about)| (name.into(), about.into())).into(),
            )),
            page: 2,
            lists: Arc::default(),
            log: Arc::default(),
            meeting: Arc::new(Barrier::new(40)),
        }
    }
}

impl ServerHandler for Fixture {
    async fn list_tools(
        &self,
        request: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let start = request.and_then(|it| it.cursor).map_or(0, |cursor| cursor.parse().unwrap());
        self.lists.fetch_add(usize::from(start == 0), Relaxed);
        let all = self.tools.lock().unwrap();
        let tools = all.iter().skip(start).take(self.page).map(|(name, about)| {
            let fields = json!({ "text": { "type": "string" }, "times": { "type": "integer" } });
            let required = if name == "echo" { vec!["text"] } else { vec![] };
            let schema = json!({ "type": "object", "properties": fields, "required": required });
            json!({ "name": name, "description": about, "inputSchema": schema })
        });
        let next =
            Some(start + self.page).filter(|next| *next < all.len()).map(|it| it.to_string());
        Ok(from(json!({ "tools": tools.collect::<Vec<_>>(), "nextCursor": next })))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        cx: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = Value::from(call.arguments.unwrap_or_default());
        let mut text = arguments["text"].as_str().unwrap_or(&call.name).to_owned();
        match &*call.name {
            "reply" => return Ok(from::<CallToolResult>(arguments).into()),
            "count" => {
                for step in 1..=5 {
                    let notice = json!({ "progressToken": cx.meta.get_progress_token(), "progress": step, "total": 5 });
                    cx.peer.notify_progress(from(notice)).await.ok();
                    let pause = arguments["times"].as_u64().unwrap_or(0);
                    tokio::time::sleep(std::time::Duration::from_millis(pause)).await;
                }
            }
            "hang" => {
                self.log.lock().unwrap().push("hanging".into());
                cx.ct.cancelled().await;
                self.log.lock().unwrap().push("cancelled".into());
            }
            "meet" => _ = self.meeting.wait().await,
            "grow" => {
                self.tools.lock().unwrap().push(("grown".into(), "Is new".into()));
                cx.peer.notify_tool_list_changed().await.unwrap();
            }
            "ask" => {
                let fields = json!({ "name": { "type": "string" }, "age": { "type": "integer", "default": 30 } });
                let form = json!({ "message": "Who?", "requestedSchema": { "type": "object", "properties": fields } });
                let request = from(json!({ "method": "elicitation/create", "params": form }));
                text = json!(cx.peer.send_request(request).await.unwrap()).to_string();
            }
            "whoami" => {
                let headers = &cx.extensions.get::<http::request::Parts>().unwrap().headers;
                text = headers["authorization"].to_str().unwrap().into();
            }
            _ => {}
        }
        Ok(CallToolResult::success(vec![ContentBlock::text(text)]).into())
    }

    async fn list_resources(
        &self,
        request: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        Ok(from(match request.and_then(|it| it.cursor) {
            None => json!({ "resources": [{ "uri": "doc://a", "name": "A" }], "nextCursor": "b" }),
            Some(_) => json!({ "resources": [{ "uri": "doc://b", "name": "B" }] }),
        }))
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let contents =
            json!([{ "uri": request.uri, "text": format!("The text of {}", request.uri) }]);
        Ok(from::<ReadResourceResult>(json!({ "contents": contents })).into())
    }
}
