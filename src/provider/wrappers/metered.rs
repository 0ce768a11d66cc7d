//! What a rate limit and a budget share: reserve before each attempt, and settle after it.

use std::sync::Arc;

use futures::{StreamExt, stream};

use crate::error::{Error, ErrorKind};
use crate::message::{Block, Content, Message, Usage, json_size};
use crate::provider::tab::{Stage, Tab};
use crate::provider::{Delta, DeltaStream, Model, Portable, Provider, Request};
use crate::secrets::Secrets;
use crate::tool::ToolSpec;

pub(super) trait Meter: Send + Sync + 'static {
    type Reservation: Send;

    /// Waits for room. It may lower the request's output limit to fit.
    fn reserve(
        &self,
        request: &mut Request,
        model: &Model,
    ) -> impl Future<Output = Result<Self::Reservation, Error>> + Send;

    fn settle(&self, reservation: Self::Reservation, attempt: &Attempt);

    fn check(&self, model: &Model) -> Result<(), Error>;

    /// Says on the model that it is behind this kind of meter.
    fn mark(model: Model) -> Model;
}

/// What is known of an attempt when it is over.
pub(super) struct Attempt {
    pub model: Model,
    /// The server's last count.
    pub usage: Option<Usage>,
    pub streamed_bytes: u64,
    /// `None` if it was dropped.
    pub end: Option<Result<(), Error>>,
    /// Whether another model is asked at once in its place.
    pub is_replaced: bool,
    stage: Stage,
}

impl Attempt {
    /// Whether it is certain that the server did no work.
    pub fn was_turned_away(&self) -> bool {
        use ErrorKind::{Aborted, Network, Protocol, Refused, Timeout, TooLarge};
        let refused = |error: &Error| match error.kind() {
            _ if error.status().is_some_and(|status| status >= 300) => true,
            Aborted | Timeout => false,
            Network | Protocol | Refused | TooLarge => self.stage != Stage::Accepted,
            _ => true,
        };
        self.usage.is_none()
            && self.streamed_bytes == 0
            && (self.stage == Stage::HeldBack
                || matches!(&self.end, Some(Err(error)) if refused(error)))
    }

    /// The usage, if the count is the server's final one.
    pub fn final_usage(&self) -> Option<Usage> {
        self.usage.filter(|usage| usage.total_tokens() > 0 && matches!(self.end, Some(Ok(()))))
    }
}

pub(super) struct Metered<M> {
    pub meter: Arc<M>,
    pub provider: Arc<dyn Provider>,
}

impl<M: Meter> Provider for Metered<M> {
    fn stream(&self, mut request: Request) -> DeltaStream {
        let Some(tab) = request.tabs.open(&self.meter) else {
            return self.provider.stream(request);
        };
        let flow = Flow {
            tab,
            meter: self.meter.clone(),
            provider: self.provider.clone(),
            request,
            deltas: None,
            held: None,
        };
        let deltas = stream::unfold(Some(flow), async |flow| {
            let mut flow = flow?;
            let item = flow.next().await;
            let ends = matches!(item, Ok(Delta::End(_)) | Err(_));
            Some((item, (!ends).then_some(flow)))
        });
        super::detached::detached(deltas.boxed())
    }

    fn model(&self) -> Model {
        M::mark(self.provider.model())
    }

    fn portable(&self) -> Option<Portable> {
        self.provider.portable()
    }

    fn secrets(&self) -> Secrets {
        self.provider.secrets()
    }

    fn check(&self) -> Result<(), Error> {
        self.provider.check().and_then(|()| self.meter.check(&self.provider.model()))
    }
}

struct Flow<M: Meter> {
    meter: Arc<M>,
    provider: Arc<dyn Provider>,
    request: Request,
    tab: Arc<Tab>,
    deltas: Option<DeltaStream>,
    held: Option<(M::Reservation, Attempt)>,
}

impl<M: Meter> Flow<M> {
    async fn next(&mut self) -> Result<Delta, Error> {
        // Again after a restart from within, since a stream does nothing until it is polled.
        let (_, attempt) = match &mut self.held {
            Some(held) => held,
            none => {
                let model = self.provider.model();
                self.request.tabs.note(Stage::HeldBack);
                let reservation = self.meter.reserve(&mut self.request, &model).await?;
                self.request.tabs.note(Stage::Sent);
                none.insert((
                    reservation,
                    Attempt {
                        model,
                        usage: None,
                        streamed_bytes: 0,
                        end: None,
                        is_replaced: false,
                        stage: Stage::Sent,
                    },
                ))
            }
        };
        let deltas = self.deltas.get_or_insert_with(|| self.provider.stream(self.request.clone()));
        let item = deltas.next().await.unwrap_or_else(|| Err(Error::cut_short()));
        match &item {
            Ok(Delta::Start(model)) => attempt.model = model.clone(),
            Ok(Delta::Usage(usage)) => attempt.usage = Some(*usage),
            Ok(Delta::End(_)) => attempt.end = Some(Ok(())),
            Ok(Delta::Restart { error, notice }) => {
                (attempt.end, attempt.is_replaced) =
                    (Some(Err(error.clone())), notice.delay.is_zero())
            }
            Err(error) => attempt.end = Some(Err(error.clone())),
            Ok(delta) => attempt.streamed_bytes += delta.size() as u64,
        }
        if attempt.end.is_some() {
            self.settle();
        }
        item
    }

    fn settle(&mut self) {
        if let Some((reservation, attempt)) = self.held.take() {
            self.meter.settle(reservation, &Attempt { stage: self.tab.stage(), ..attempt });
        }
    }
}

impl<M: Meter> Drop for Flow<M> {
    fn drop(&mut self) {
        self.settle();
    }
}

/// The most tokens that a request's prompt can have: a token is at least a byte.
pub(super) fn prompt_bound(request: &Request) -> u64 {
    /// What a server adds around a message or a call, and for an image of 2000 pixels a side.
    const FRAMING: usize = 32;
    const IMAGE: usize = 6400;
    /// The instructions that a server adds when there are tools.
    const TOOL_PREAMBLE: usize = 1024;

    let content =
        |parts: &[Content]| parts.iter().map(|part| part.as_text().map_or(IMAGE, str::len)).sum();
    let block = |block: &Block| match block {
        Block::Text { text, .. } => text.len(),
        Block::Thinking { text, signature, .. } => {
            text.len().max(signature.as_ref().map_or(0, String::len))
        }
        Block::ToolCall(call) => {
            FRAMING
                + call.name.len()
                + json_size(&call.arguments)
                + call.signature.as_ref().map_or(0, String::len)
        }
        Block::Hosted { data } => json_size(data),
    };
    let messages = request.messages().iter().map(|message| match message {
        Message::User(user) => content(&user.content),
        Message::Custom(custom) => content(&custom.content),
        Message::Other(_) => message.text().len(),
        Message::ToolResult(result) => content(&result.content),
        Message::Assistant(reply) if !reply.failed() => reply.content.iter().map(block).sum(),
        _ => 0,
    });
    let tools = request.tools.iter().map(ToolSpec::size);
    let preamble = request.system.len() + if request.tools.is_empty() { 0 } else { TOOL_PREAMBLE };
    (preamble + messages.chain(tools).map(|size| size + FRAMING).sum::<usize>()) as u64
}
