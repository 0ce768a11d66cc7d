//! Tools: what the model can call.

mod access;
mod arguments;
mod context;
mod fields;
mod folders;
mod function;
mod output;
mod progress;
mod spec;
mod unions;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use crate::message::ToolCall;
use crate::secrets::Secrets;
pub use access::{Access, ExecutionMode};
#[cfg(any(feature = "mcp", feature = "subagent"))]
pub(crate) use arguments::given;
pub(crate) use arguments::parse;
#[cfg(any(feature = "subagent", feature = "workspace"))]
pub(crate) use arguments::time_limit;
pub use context::{Context, ToolContext};
pub(crate) use context::{Emitter, WeakContext};
pub use folders::Folders;
pub use function::{FnTool, tool_fn};
pub use output::{ToolError, ToolOutput};
pub(crate) use progress::Progress;
pub use spec::ToolSpec;
pub(crate) use spec::{MAX_NAME_LEN, is_name, is_name_char};

/// Something that the model can call. [`tool_fn`] makes one from a closure.
///
/// Each call runs in a tokio task of its own. An error, a panic or a timeout becomes an error
/// result that the model reads, and the run goes on.
#[async_trait]
pub trait Tool: Send + Sync + 'static {
    /// The name, description and schema. Read once, when the agent is built.
    fn spec(&self) -> ToolSpec;

    /// Runs one call, with arguments that match the schema.
    ///
    /// The future is dropped on a timeout, when the run is dropped, or a grace period after an
    /// abort. Work that blocks its thread cannot be dropped, so give it to `spawn_blocking`.
    async fn call(&self, arguments: Value, cx: ToolContext) -> Result<ToolOutput, ToolError>;

    /// How its calls share a batch with others. Read once, when the agent is built.
    fn execution_mode(&self) -> ExecutionMode {
        ExecutionMode::Parallel
    }

    /// The keys that a call with these validated arguments reads and writes.
    fn access(&self, _arguments: &Value) -> Access {
        Access::new()
    }

    /// Whether this call has no side effects, and so may start while the model is still streaming
    /// and be thrown away. The arguments may not have been validated yet.
    fn is_read_only(&self, _arguments: &Value) -> bool {
        false
    }

    /// Replaces the agent's tool timeout; `Duration::MAX` means none. Read once, when the agent is
    /// built.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// The call that this one stands for, if the tool is a gateway to others, as `mcp` is.
    ///
    /// Hooks are asked about both. The tool must then do what [`ToolContext::inner_call`] says.
    fn inner_call(&self, _arguments: &Value) -> Option<ToolCall> {
        None
    }

    /// Where it works, if it works on files.
    fn folders(&self) -> Option<Folders> {
        None
    }

    /// The same tool in other folders. A tool that has [`folders`](Self::folders) must give this.
    fn with_folders(&self, _folders: Folders) -> Option<Arc<dyn Tool>> {
        None
    }

    /// The secrets that it holds, which are masked in the results of every tool. It is asked for each
    /// result, so the answer may change.
    fn secrets(&self) -> Secrets {
        Secrets::default()
    }
}

#[async_trait]
impl<T: Tool + ?Sized> Tool for Arc<T> {
    fn spec(&self) -> ToolSpec {
        (**self).spec()
    }

    async fn call(&self, arguments: Value, cx: ToolContext) -> Result<ToolOutput, ToolError> {
        (**self).call(arguments, cx).await
    }

    fn execution_mode(&self) -> ExecutionMode {
        (**self).execution_mode()
    }

    fn access(&self, arguments: &Value) -> Access {
        (**self).access(arguments)
    }

    fn is_read_only(&self, arguments: &Value) -> bool {
        (**self).is_read_only(arguments)
    }

    fn timeout(&self) -> Option<Duration> {
        (**self).timeout()
    }

    fn inner_call(&self, arguments: &Value) -> Option<ToolCall> {
        (**self).inner_call(arguments)
    }

    fn folders(&self) -> Option<Folders> {
        (**self).folders()
    }

    fn with_folders(&self, folders: Folders) -> Option<Arc<dyn Tool>> {
        (**self).with_folders(folders)
    }

    fn secrets(&self) -> Secrets {
        (**self).secrets()
    }
}
