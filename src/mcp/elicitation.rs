//! A server's questions to the user.

use std::sync::Arc;

use futures::future::BoxFuture;
use rmcp::model::{
    ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, ProtocolVersion,
};
use rmcp::service::RequestContext;
use rmcp::{ClientHandler, ErrorData, RoleClient};

use super::tap::Signals;
use crate::{Value, json};

pub(super) type Elicit = dyn Fn(Elicitation) -> BoxFuture<'static, Option<Value>> + Send + Sync;

/// A form that a server wants the user to fill in. Its text is the server's, so show it as such.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Elicitation {
    /// The server's name.
    pub server: String,
    /// What it asks.
    pub message: String,
    /// The JSON Schema of the answer: an object of plain fields.
    pub schema: Value,
}

/// Our side of a connection.
pub(super) struct Client {
    pub server: String,
    pub elicit: Option<Arc<Elicit>>,
    pub signals: Arc<Signals>,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.client_info.name = env!("CARGO_PKG_NAME").into();
        info.client_info.version = env!("CARGO_PKG_VERSION").into();
        info.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        // Also without a handler, so that a form is declined and not an error.
        info.capabilities.elicitation = serde_json::from_value(json!({ "form": {} })).ok();
        info
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        cx: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let declined = ElicitResult::new(ElicitationAction::Decline);
        let (
            Some(ask),
            ElicitRequestParams::FormElicitationParams { message, requested_schema, .. },
        ) = (&self.elicit, request)
        else {
            return Ok(declined);
        };
        let (schema, _asking) = (json!(requested_schema), self.signals.asking.clone());
        let asked =
            ask(Elicitation { server: self.server.clone(), message, schema: schema.clone() });
        let Some(Some(Value::Object(mut answer))) = cx.ct.run_until_cancelled(asked).await else {
            return Ok(declined);
        };
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            if let Some(default) = field.get("default") {
                answer.entry(name).or_insert_with(|| default.clone());
            }
        }
        Ok(ElicitResult::new(ElicitationAction::Accept).with_content(answer.into()))
    }
}
