//! One claim on a conversation: taken, renewed, checked by every write, and given back.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use sqlx::Postgres;
use sqlx::Row;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::{PostgresStore, within};
use crate::error::BoxError;
use crate::store::{Claimed, Entry, Writer};
use crate::sync::lock;

// In each, $1 is the conversation, $2 the claim and $3 the lease in seconds.
const CLAIM: &str = "
    INSERT INTO pi_agent_conversations AS it (id, owner, lease_until)
    VALUES ($1, $2, clock_timestamp() + make_interval(secs => $3))
    ON CONFLICT (id) DO UPDATE SET owner = $2, lease_until = excluded.lease_until
    WHERE it.owner IS NULL OR it.lease_until < clock_timestamp()
    RETURNING last_id";
const RENEW: &str = "
    UPDATE pi_agent_conversations SET lease_until = clock_timestamp() + make_interval(secs => $3)
    WHERE id = $1 AND owner = $2 RETURNING 1";
const APPEND: &str = "
    WITH owned AS (
        UPDATE pi_agent_conversations
        SET lease_until = clock_timestamp() + make_interval(secs => $3), modified = clock_timestamp(),
            entries = entries + cardinality($4::text[]), last_id = coalesce($5, last_id)
        WHERE id = $1 AND owner = $2 RETURNING entries - cardinality($4::text[]) AS before
    ), added AS (
        INSERT INTO pi_agent_entries (conversation, position, json)
        SELECT $1, before + number, line FROM owned, unnest($4::text[]) WITH ORDINALITY AS new (line, number)
    )
    SELECT 1 FROM owned";
const RELEASE: &str = "UPDATE pi_agent_conversations SET owner = NULL WHERE id = $1 AND owner = $2";

pub(super) struct Holder {
    lease: Arc<Lease>,
    last_id: Option<String>,
    renewal: AbortOnDropHandle<()>,
}

struct Lease {
    store: PostgresStore,
    id: String,
    owner: String,
    /// When the last statement that extended it was sent, which is no later than the database thinks.
    renewed: Mutex<Instant>,
}

impl Lease {
    fn statement(&self, sql: &'static str) -> Query<'static, Postgres, PgArguments> {
        sqlx::query(sql).bind(&self.id).bind(&self.owner).bind(self.store.lease.as_secs_f64())
    }

    /// `None` if the conversation is another's.
    async fn run(
        &self,
        statement: Query<'_, Postgres, PgArguments>,
    ) -> Result<Option<PgRow>, BoxError> {
        let sent = Instant::now();
        // All rows are read, so that the statement has been committed.
        let row = within(self.store.lease, statement.fetch_all(&self.store.pool)).await?.pop();
        if row.is_some() {
            let mut renewed = lock(&self.renewed);
            *renewed = sent.max(*renewed);
        }
        Ok(row)
    }

    async fn renew(self: Arc<Self>) {
        let period = self.store.lease / 3;
        let mut due = Instant::now() + period;
        loop {
            sleep_until(due).await;
            // One that hangs must not keep the next from being sent in time.
            due = Instant::now() + period;
            match timeout_at(due, self.run(self.statement(RENEW)))
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                Ok(Some(_)) => {}
                Ok(None) => return,
                Err(error) => tracing::warn!(%error, "could not renew a lease"),
            }
        }
    }
}

impl Holder {
    pub async fn claim(store: PostgresStore, id: &str) -> Result<Self, BoxError> {
        let (owner, renewed) = (uuid::Uuid::new_v4().to_string(), Mutex::new(Instant::now()));
        let lease = Arc::new(Lease { store, id: id.into(), owner, renewed });
        let last_id = lease.run(lease.statement(CLAIM)).await?.ok_or(Claimed)?.try_get(0)?;
        Ok(Self {
            renewal: AbortOnDropHandle::new(tokio::spawn(lease.clone().renew())),
            lease,
            last_id,
        })
    }
}

#[async_trait]
impl Writer for Holder {
    fn last_id(&self) -> Option<&str> {
        self.last_id.as_deref()
    }

    async fn append(&mut self, entries: &[Entry]) -> Result<(), BoxError> {
        let lines: Vec<_> = entries.iter().map(Entry::json).collect();
        let append = self.lease.statement(APPEND).bind(lines).bind(entries.last().map(Entry::id));
        self.lease
            .run(append)
            .await?
            .map(drop)
            .ok_or("its lease lapsed, and another writer took it".into())
    }

    fn may_have_lapsed(&self) -> bool {
        lock(&self.lease.renewed).elapsed() >= self.lease.store.lease
    }

    async fn release(&mut self) {
        self.renewal.abort();
        if let Err(error) = self.lease.run(self.lease.statement(RELEASE)).await {
            tracing::warn!(%error, "could not give back a lease, which will lapse instead");
        }
    }
}
