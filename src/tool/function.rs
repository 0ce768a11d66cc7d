//! Tools made from closures.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Access, ExecutionMode, Folders, Tool, ToolContext, ToolError, ToolOutput, ToolSpec, parse,
};
use crate::secrets::Secrets;

type Body<A> =
    dyn Fn(A, ToolContext) -> BoxFuture<'static, Result<ToolOutput, ToolError>> + Send + Sync;
type Remake = dyn Fn(Folders) -> Option<Arc<dyn Tool>> + Send + Sync;
type Keys<A> = dyn Fn(&A) -> Access + Send + Sync;

/// Makes a tool from an async closure, whose argument type gives both the schema and the parser.
///
/// A call with a field that the type does not have is refused.
///
/// ```
/// use pi_agent::tool_fn;
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct City {
///     /// Doc comments become descriptions in the schema.
///     name: String,
/// }
///
/// let weather = tool_fn("weather", "Current weather in a city", |city: City, _cx| async move {
///     Ok(format!("17 degrees in {}", city.name))
/// })
/// .read_only();
/// ```
pub fn tool_fn<A, F, O>(
    name: impl Into<String>,
    description: impl Into<String>,
    body: impl Fn(A, ToolContext) -> F + Send + Sync + 'static,
) -> FnTool<A>
where
    A: DeserializeOwned + JsonSchema + 'static,
    F: Future<Output = Result<O, ToolError>> + Send + 'static,
    O: Into<ToolOutput>,
{
    FnTool::new(ToolSpec::of_parsed::<A>(name, description), body)
}

/// A tool made from a closure. Clones share the closure and the schema.
pub struct FnTool<A = Value> {
    spec: ToolSpec,
    body: Arc<Body<A>>,
    keys: Option<Arc<Keys<A>>>,
    home: Option<(Folders, Arc<Remake>)>,
    mode: ExecutionMode,
    read_only: bool,
    timeout: Option<Duration>,
    secrets: Secrets,
}

impl<A> FnTool<A> {
    /// Like [`tool_fn`], for a schema that is known only at run time.
    pub fn new<F, O>(
        spec: ToolSpec,
        body: impl Fn(A, ToolContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<O, ToolError>> + Send + 'static,
        O: Into<ToolOutput>,
    {
        Self {
            spec,
            body: Arc::new(move |args, cx| body(args, cx).map(|out| out.map(Into::into)).boxed()),
            keys: None,
            home: None,
            mode: ExecutionMode::Parallel,
            read_only: false,
            timeout: None,
            secrets: Secrets::default(),
        }
    }

    /// Declares that calls have no side effects. See [`Tool::is_read_only`].
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    /// Sets how calls share a batch.
    #[must_use]
    pub fn with_mode(self, mode: ExecutionMode) -> Self {
        Self { mode, ..self }
    }

    /// Derives the keys that a call reads and writes from its arguments.
    #[must_use]
    pub fn with_access(self, keys: impl Fn(&A) -> Access + Send + Sync + 'static) -> Self {
        Self { keys: Some(Arc::new(keys)), ..self }
    }

    /// Replaces the agent's tool timeout; `Duration::MAX` means none.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Names the secrets that it holds. See [`Tool::secrets`].
    #[must_use]
    pub fn with_secrets(self, secrets: Secrets) -> Self {
        Self { secrets, ..self }
    }

    /// Says where it works, and how to make it for other folders. See [`Tool::folders`].
    #[must_use]
    pub fn in_folders(
        self,
        folders: Folders,
        remake: impl Fn(Folders) -> Option<Arc<dyn Tool>> + Send + Sync + 'static,
    ) -> Self {
        Self { home: Some((folders, Arc::new(remake))), ..self }
    }
}

#[async_trait]
impl<A: DeserializeOwned + 'static> Tool for FnTool<A> {
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn call(&self, arguments: Value, cx: ToolContext) -> Result<ToolOutput, ToolError> {
        let running = (self.body)(parse(arguments)?, cx);
        running.await
    }

    fn execution_mode(&self) -> ExecutionMode {
        self.mode
    }

    fn access(&self, arguments: &Value) -> Access {
        // Arguments that do not parse touch nothing, because the call fails on them too.
        let access =
            self.keys.as_ref().and_then(|keys| Some(keys(&A::deserialize(arguments).ok()?)));
        access.unwrap_or_default()
    }

    fn is_read_only(&self, _: &Value) -> bool {
        self.read_only
    }

    fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    fn folders(&self) -> Option<Folders> {
        self.home.as_ref().map(|(folders, _)| folders.clone())
    }

    fn with_folders(&self, folders: Folders) -> Option<Arc<dyn Tool>> {
        self.home.as_ref().and_then(|(_, remake)| remake(folders))
    }

    fn secrets(&self) -> Secrets {
        self.secrets.clone()
    }
}

impl<A> Clone for FnTool<A> {
    fn clone(&self) -> Self {
        let (spec, body) = (self.spec.clone(), self.body.clone());
        Self {
            spec,
            body,
            keys: self.keys.clone(),
            home: self.home.clone(),
            secrets: self.secrets.clone(),
            ..*self
        }
    }
}

impl<A> fmt::Debug for FnTool<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FnTool").field(&self.spec.name()).finish()
    }
}
