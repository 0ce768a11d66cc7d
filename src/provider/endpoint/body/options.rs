//! The small fields of a body: the codec's, and the user's on top of them.

use serde_json::{Map, Value};

use super::Config;
use crate::provider::Request;

const OUTPUT_LIMITS: [&str; 4] =
    ["max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens"];

impl Config {
    pub(super) fn options(&self, request: &Request) -> Map<String, Value> {
        let mut fields = self.vendor.codec.options(&self.model, request, self.dialect);
        merge(&mut fields, &self.body_fields, request.reserved_output());
        fields
    }

    /// The output limit that the server is sent, under whichever name.
    pub(in crate::provider::endpoint) fn output_limit(&self, request: &Request) -> Option<u64> {
        let options = Value::from(self.options(request));
        let fields = options.get("generationConfig").unwrap_or(&options);
        OUTPUT_LIMITS.iter().find_map(|name| fields[name].as_u64())
    }
}

/// No output limit is raised past what a budget or a rate limit has `reserved`.
fn merge(ours: &mut Map<String, Value>, theirs: &Map<String, Value>, reserved: Option<u32>) {
    for (name, value) in theirs {
        if let Some(reserved) = reserved
            && OUTPUT_LIMITS.contains(&name.as_str())
            && !value.is_null()
        {
            let limit = value.as_u64().unwrap_or(u64::MAX).min(reserved.into());
            ours.insert(name.clone(), limit.into());
            continue;
        }
        match (ours.get_mut(name), value) {
            (_, Value::Null) => drop(ours.shift_remove(name)),
            (Some(Value::Object(ours)), Value::Object(theirs)) => merge(ours, theirs, reserved),
            _ => drop(ours.insert(name.clone(), value.clone())),
        }
    }
}
