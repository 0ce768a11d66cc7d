//! Lists, read as plain JSON so that one odd item does not cost the others.

use std::collections::HashSet;

use rmcp::ServiceError;
use rmcp::model::ErrorCode;

use super::connection::Connection;
use super::link::Link;
use crate::message::json_size;
use crate::{Error, Value, json};

const MAX_PAGES: usize = 5000;
const MAX_LIST_BYTES: usize = 32 << 20;

impl Link {
    /// The items under `field` on every page. A server that does not offer the list has none.
    pub async fn list(
        &self,
        connection: &Connection,
        method: &str,
        field: &str,
    ) -> Result<Vec<Value>, Error> {
        let timeout = self.settings.startup_timeout;
        let listed = tokio::time::timeout(timeout, pages(connection, method, field)).await;
        let kind = method.split('/').next().unwrap_or_default();
        let is_offered = || json!(connection.peer.peer_info())["capabilities"].get(kind).is_some();
        match listed.unwrap_or(Err(ServiceError::Timeout { timeout })) {
            Ok(items) => Ok(items),
            Err(ServiceError::McpError(it))
                if it.code == ErrorCode::METHOD_NOT_FOUND || !is_offered() =>
            {
                Ok(Vec::new())
            }
            Err(error) => Err(self.explain(connection, error).await),
        }
    }

    /// A line for each resource and template.
    pub async fn resources(&self) -> Result<Vec<String>, Error> {
        let line = |it: Value| {
            let text = |name| it[name].as_str().unwrap_or_default();
            format!(
                "{}{} ({}) {:.200}",
                text("uri"),
                text("uriTemplate"),
                text("name"),
                self.secrets().mask(text("description"))
            )
        };
        self.run(|lease, _| async move {
            let plain = self.list(&lease, "resources/list", "resources").await?;
            let templates =
                self.list(&lease, "resources/templates/list", "resourceTemplates").await;
            Ok(plain.into_iter().chain(templates.unwrap_or_default()).map(line).collect())
        })
        .await
    }
}

async fn pages(
    connection: &Connection,
    method: &str,
    field: &str,
) -> Result<Vec<Value>, ServiceError> {
    let (mut items, mut cursors, mut params) = (Vec::new(), HashSet::new(), json!({}));
    let mut bytes = 0;
    while cursors.len() < MAX_PAGES && bytes <= MAX_LIST_BYTES {
        let request = serde_json::from_value(json!({ "method": method, "params": params }));
        let mut page = json!(
            connection
                .peer
                .send_request(request.map_err(|_| ServiceError::UnexpectedResponse)?)
                .await?
        );
        bytes += json_size(&page);
        items.append(
            page.get_mut(field)
                .and_then(Value::as_array_mut)
                .ok_or(ServiceError::UnexpectedResponse)?,
        );
        match page["nextCursor"].as_str() {
            Some(cursor) if !cursor.is_empty() && cursors.insert(cursor.to_owned()) => {
                params["cursor"] = json!(cursor)
            }
            _ => return Ok(items),
        }
    }
    Err(ServiceError::ListPaginationExceeded { max_pages: cursors.len() })
}
