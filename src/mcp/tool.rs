//! The `mcp` tool: which of its arguments are given decides what it does.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use schemars::JsonSchema;
use serde::Deserialize;

use super::catalog::RemoteTool;
use super::output::{in_brief, shown};
use super::{Link, Mcp, promoted, search};
use crate::sync::until_aborted;
use crate::tool::given;
use crate::{
    Error, Secrets, Tool, ToolCall, ToolContext, ToolError, ToolOutput, ToolSpec, Value,
    async_trait, json,
};

/// What hooks see as the tool of a read.
const READ: &str = "resources/read";
/// A search does not wait again for a server that has failed this recently.
const BACKOFF: Duration = Duration::from_secs(60);
const SEARCH_PAGE: usize = 12;
const LIST_PAGE: usize = 200;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Arguments {
    /// `auth` or `auth-complete` to sign in to `server`; `resources` to list its resources, `read` to read one.
    action: Option<String>,
    /// Alone, lists this server's tools. Otherwise it narrows the rest.
    server: Option<String>,
    /// Words to look for in the names and descriptions of tools.
    search: Option<String>,
    /// A tool whose description and schema to show.
    describe: Option<String>,
    /// A server to connect to anew.
    connect: Option<String>,
    /// The tool to call, as `<server>_<tool>`.
    tool: Option<String>,
    /// The tool's arguments, as an object or JSON text. For `read`, {"uri"}; for `auth-complete`, {"redirectUrl"} or
    /// {"code", "state"} and any "iss".
    #[schemars(extend("anyOf" = [{ "type": "object" }, { "type": "string" }]))]
    args: Option<Value>,
    /// Whether `search` is a regular expression.
    regex: Option<bool>,
    /// Whether to show schemas. By default a search does and a list does not.
    include_schemas: Option<bool>,
    /// How many entries of a list to skip.
    offset: Option<usize>,
    /// Models put these beside `args` too.
    #[serde(flatten)]
    #[schemars(skip)]
    redirect: Redirect,
}

/// Where a user's browser ended: the URL, or its parts.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Redirect {
    redirect_url: Option<String>,
    input: Option<String>,
    code: Option<String>,
    state: Option<String>,
    iss: Option<String>,
}

impl Arguments {
    fn read(arguments: &Value) -> Result<Self, Error> {
        let mut it =
            Self::deserialize(arguments).map_err(|error| Error::config(error.to_string()))?;
        for field in [
            &mut it.action,
            &mut it.server,
            &mut it.search,
            &mut it.describe,
            &mut it.connect,
            &mut it.tool,
        ] {
            *field = given(field.take());
        }
        // Actions that models invent. Only one of them means that the tool should run.
        match it.action.as_deref() {
            Some("describe") => it.describe = it.describe.or(it.tool.take()),
            Some("search") => it.search = it.search.or(it.tool.take()),
            Some("connect" | "list" | "status") => it.tool = None,
            Some("call") => {}
            _ => return Ok(it),
        }
        it.action = None;
        Ok(it)
    }

    /// `args` as an object. Text that is no JSON is taken as the field `bare`, if there is one.
    fn args(&mut self, bare: Option<&str>) -> Result<Value, Error> {
        let args = match (self.args.take(), bare) {
            (None, _) => json!({}),
            (Some(Value::String(text)), _) if text.trim().is_empty() => json!({}),
            (Some(Value::String(text)), Some(bare)) if !text.trim_start().starts_with('{') => {
                json!({ bare: text })
            }
            (Some(Value::String(text)), _) => serde_json::from_str(&text)
                .map_err(|error| Error::config("`args` is not valid JSON").with_cause(error))?,
            (Some(args), _) => args,
        };
        if args.is_object() { Ok(args) } else { Err(Error::config("`args` must be a JSON object")) }
    }

    fn page<T>(&self, what: &str, all: &[T], size: usize, line: impl Fn(&T) -> String) -> String {
        let lines: Vec<_> =
            all.iter().skip(self.offset.unwrap_or(0)).take(size).map(line).collect();
        let next = self.offset.unwrap_or(0).saturating_add(lines.len());
        let more = if next < all.len() {
            format!("; for more, set `offset` to {next}")
        } else {
            String::new()
        };
        format!("{} {what}{more}\n{}", all.len(), lines.join("\n")).trim_end().into()
    }
}

#[async_trait]
impl Tool for Mcp {
    fn spec(&self) -> ToolSpec {
        let about = format!(
            "Reaches the tools of these MCP servers: {}. Find a tool with `search`, then call it with `tool` and \
            `args`. With no arguments it shows the servers' status. If a result says `auth_required`, use the action \
            `auth`, give the user the URL, and pass the address that their browser ends at to `auth-complete`.",
            self.names()
        );
        ToolSpec::of_parsed::<Arguments>("mcp", about)
    }

    fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        self.0.links.iter().for_each(|link| secrets.merge(&link.secrets()));
        secrets
    }

    fn inner_call(&self, arguments: &Value) -> Option<ToolCall> {
        self.inner(&mut Arguments::read(arguments).ok()?).ok()?
    }

    async fn call(&self, arguments: Value, cx: ToolContext) -> Result<ToolOutput, ToolError> {
        let outcome = match cx.inner_call() {
            // Exactly what the hooks have allowed.
            Some(call) => self.forward(call, &cx).await,
            None => self.obey(&arguments, &cx).await,
        };
        Ok(shown(outcome, self.0.settings.max_output_bytes))
    }
}

impl Mcp {
    /// The call or read that the arguments ask for, if they ask for one.
    fn inner(&self, it: &mut Arguments) -> Result<Option<ToolCall>, Error> {
        Ok(match (it.action.as_deref(), it.tool.take()) {
            (None, Some(name)) => {
                let (link, tool) = self.resolve(it.server.as_deref(), &name)?;
                Some(promoted::inner_call(link, tool, it.args(None)?))
            }
            (Some("read"), _) => {
                Some(promoted::inner_call(self.named(it)?, READ, it.args(Some("uri"))?))
            }
            _ => None,
        })
    }

    async fn forward(&self, call: &ToolCall, cx: &ToolContext) -> Result<ToolOutput, Error> {
        let target =
            call.target.as_ref().ok_or_else(|| Error::config("the call names no server"))?;
        let link = self.link(&target.server)?;
        match (target.tool.as_str(), call.arguments["uri"].as_str()) {
            (READ, Some(uri)) => Box::pin(link.read(uri, cx)).await,
            (READ, None) => Err(Error::config("`read` needs `args` with a `uri`")),
            (tool, _) => link.call(tool, &call.arguments, cx).await,
        }
    }

    async fn obey(&self, arguments: &Value, cx: &ToolContext) -> Result<ToolOutput, Error> {
        let mut it = Arguments::read(arguments)?;
        if let Some(call) = self.inner(&mut it)? {
            return match promoted::allowed(call, cx).await {
                Ok(call) => self.forward(&call, cx).await,
                Err(refusal) => Ok(refusal),
            };
        }
        until_aborted(cx.cancellation(), Box::pin(self.look(it))).await.map(Into::into)
    }

    async fn look(&self, mut it: Arguments) -> Result<String, Error> {
        match it.action.as_deref() {
            Some("auth" | "auth-start") => return begin_sign_in(self.named(&it)?).await,
            Some("auth-complete") => {
                let (link, args) = (self.named(&it)?, it.args(Some("redirectUrl"))?);
                link.finish_sign_in(&redirect_url(&args, it.redirect)).await?;
                return Ok(format!("Signed in to `{}`. Make the call again.", link.name));
            }
            Some("resources") => {
                let lines = self.named(&it)?.resources().await?;
                return Ok(it.page("resources", &lines, LIST_PAGE, String::clone));
            }
            Some(other) => {
                let known = "auth, auth-complete, resources and read";
                return Err(Error::config(format!(
                    "no action is called `{other:.100}`; there are {known}"
                )));
            }
            None => {}
        }
        if let Some(name) = &it.describe {
            let (link, tool) = self.resolve(it.server.as_deref(), name)?;
            return Ok(entry(link.catalog().await?.find(tool)?, usize::MAX, true));
        }
        if let Some(query) = &it.search {
            return self.search(query, &it).await;
        }
        let catalog = match (&it.connect, &it.server) {
            (Some(server), _) => {
                let link = self.link(server)?;
                link.retire();
                link.run(async |_, catalog| Ok(catalog)).await?
            }
            (None, Some(server)) => self.link(server)?.catalog().await?,
            (None, None) => return Ok(it.page("MCP servers", &self.0.links, usize::MAX, status)),
        };
        let schemas = it.include_schemas == Some(true);
        Ok(it.page("tools", catalog.tools(), LIST_PAGE, |tool| entry(tool, 160, schemas)))
    }

    async fn search(&self, query: &str, it: &Arguments) -> Result<String, Error> {
        let only = it.server.as_deref().map(|server| self.link(server)).transpose()?;
        let links = only.map_or(&self.0.links[..], std::slice::from_ref);
        let catalogs = join_all(links.iter().map(|link| async {
            match link.failed_within(BACKOFF) {
                Some(error) => link.known().ok_or(error),
                None => link.catalog().await,
            }
        }));
        let catalogs = catalogs.await;
        let tools = catalogs.iter().flatten().flat_map(|catalog| catalog.tools()).collect();
        let found = search::search(tools, query, it.regex == Some(true))?;
        let schemas = it.include_schemas != Some(false);
        let page = it.page("matches", &found, SEARCH_PAGE, |tool| entry(tool, 500, schemas));
        let missed = catalogs.iter().filter_map(|catalog| catalog.as_ref().err());
        let missed = missed.map(|error| format!("\nNot searched: {}", in_brief(error)));
        Ok(page + &missed.collect::<String>())
    }

    /// The server that an action is about, which need not be named if there is only one.
    fn named(&self, it: &Arguments) -> Result<&Arc<Link>, Error> {
        match (&it.server, &self.0.links[..]) {
            (Some(server), _) => self.link(server),
            (None, [only]) => Ok(only),
            (None, _) => Err(Error::config(format!(
                "this action needs a `server`, one of: {}",
                self.names()
            ))),
        }
    }
}

async fn begin_sign_in(link: &Link) -> Result<String, Error> {
    Ok(match link.sign_in().await? {
        Some(url) => format!(
            "Ask the user to sign in at this URL, and to send you the address that their browser ends at, even if \
            that page does not load. Then use `auth-complete`.\n{url}"
        ),
        None => format!("Signed in to `{}`.", link.name),
    })
}

/// The URL that was given, or one made of its parts.
fn redirect_url(args: &Value, beside: Redirect) -> String {
    let field = |name: &str, beside| given(args[name].as_str().map(Into::into)).or(given(beside));
    let url = field("redirectUrl", beside.redirect_url).or(field("input", beside.input));
    url.unwrap_or_else(|| {
        let parts = [("code", beside.code), ("state", beside.state), ("iss", beside.iss)];
        let parts = parts.into_iter().filter_map(|(name, it)| Some((name, field(name, it)?)));
        reqwest::Url::parse_with_params("http://localhost", parts)
            .map(Into::into)
            .unwrap_or_default()
    })
}

fn status(link: &Arc<Link>) -> String {
    let state = match link.problem().or(link.failed_within(Duration::MAX)) {
        _ if link.is_connected() => "connected".into(),
        Some(error) => in_brief(&error),
        None => "not connected; it connects when it is used".into(),
    };
    let tools = link.known().map(|catalog| format!(" ({} tools)", catalog.tools().len()));
    format!("{}{}: {state}", link.name, tools.unwrap_or_default())
}

fn entry(tool: &RemoteTool, characters: usize, with_schema: bool) -> String {
    let about: String = tool.listed.description.trim().chars().take(characters).collect();
    let schema =
        if with_schema { format!("\n  args: {}", tool.listed.schema) } else { String::new() };
    format!("- {}: {about}{schema}", tool.name)
}
