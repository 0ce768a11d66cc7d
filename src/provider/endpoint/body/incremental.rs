//! Builds WebSocket messages, which leave out the history that the server remembers.

use std::sync::{Arc, Mutex};

use super::{Config, HistoryCache, Placed};
use crate::message::AssistantMessage;
use crate::provider::Request;
use crate::provider::endpoint::socket::Link;
use crate::provider::repair::Part;

impl HistoryCache {
    pub(in crate::provider::endpoint) fn link(
        &self,
        endpoint: &Arc<Config>,
        request: &Request,
    ) -> Arc<Mutex<Link>> {
        self.with(endpoint, request, |encoded| encoded.link.get_or_insert_default().clone())
    }

    /// A `response.create` message. It has only the new items if the history is exactly what the
    /// server remembers under the id `previous`, and more.
    pub(in crate::provider::endpoint) fn socket_message(
        &self,
        endpoint: &Arc<Config>,
        request: &Request,
        previous: Option<String>,
    ) -> Vec<u8> {
        self.with(endpoint, request, |encoded| {
            let mut options = endpoint.options(request);
            options.shift_remove("stream");
            options.shift_insert(0, "type".into(), "response.create".into());
            let known = encoded.on_socket.replace(encoded.parts.len());
            let remembered = request
                .latest_reply
                .as_ref()
                .filter(|reply| previous.is_some() && reply.response_id == previous);
            let mut items = Vec::new();
            if let Some([Placed { part: Part::Reply(reply, results), .. }, later @ ..]) =
                known.map(|known| &encoded.parts[known..])
                && remembered.is_some_and(|remembered| Arc::ptr_eq(remembered, reply))
            {
                let nothing = AssistantMessage::new([], reply.stop_reason);
                encoded.codec().part(
                    &mut items,
                    &Part::Reply(nothing.into(), results.clone()),
                    &endpoint.model,
                );
                later.iter().for_each(|placed| {
                    items.extend_from_slice(&encoded.buffers[placed.buffer][placed.range.clone()])
                });
            }
            let Some((_comma, items)) = items.split_first() else {
                return encoded.body(options, request).concat();
            };
            options.insert("previous_response_id".into(), previous.into());
            [&encoded.opening(options, request).concat(), items, b"]}"].concat()
        })
    }
}
