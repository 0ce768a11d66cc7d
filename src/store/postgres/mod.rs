//! A store that replicas share. Each step is one statement, so a frozen replica holds no lock.

mod lease;

use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{PgPool, SqlSafeStr};

use super::{Entry, Listing, Store, Writer, checked};
use crate::error::{BoxError, Error, ErrorKind};

/// Keeps conversations in two tables, `pi_agent_conversations` and `pi_agent_entries`.
/// Feature `postgres`.
///
/// A claim is a lease on the database's clock. It is renewed while it is held, and holds no
/// connection. Once it has lapsed another replica may take it, and its writes are then refused.
#[derive(Clone, Debug)]
pub struct PostgresStore {
    pool: PgPool,
    lease: Duration,
}

impl PostgresStore {
    /// Uses your pool, after making or upgrading the tables. Any number of replicas may do so at once.
    pub async fn new(pool: PgPool) -> Result<Self, Error> {
        let migrated = migrate(&pool).await;
        migrated.map_err(|cause| {
            Error::new(ErrorKind::Store, "could not set up the tables").with_cause(cause)
        })?;
        Ok(Self { pool, lease: Duration::from_secs(30) })
    }

    /// Sets how long a dead replica keeps its conversations, and a statement may take. 30 seconds by
    /// default, and from a second to a day.
    #[must_use]
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: lease.clamp(Duration::from_secs(1), Duration::from_secs(86_400)), ..self }
    }
}

async fn migrate(pool: &PgPool) -> Result<(), BoxError> {
    let sql = include_str!("1_conversations.sql").into_sql_str();
    let first = Migration::new(1, "conversations".into(), MigrationType::Simple, sql, false);
    let mut migrator = Migrator::with_migrations(vec![first]);
    // Apart from the host's own migrations; and an older replica may start beside a newer.
    migrator.dangerous_set_table_name("pi_agent_migrations");
    migrator.set_ignore_missing(true);
    // sqlx's own lock outlives a failure, on a connection that goes back to the host's pool.
    migrator.set_locking(false);
    let mut all = pool.begin().await?;
    sqlx::query("SELECT pg_advisory_xact_lock(hashtext('pi_agent_migrations'))")
        .execute(&mut *all)
        .await?;
    migrator.run_direct(None, &mut *all, false).await?;
    Ok(all.commit().await?)
}

/// A connection that has gone silent would otherwise be waited on for ever.
async fn within<T>(
    limit: Duration,
    statement: impl Future<Output = sqlx::Result<T>>,
) -> Result<T, BoxError> {
    let answer = tokio::time::timeout(limit, statement).await;
    Ok(answer.map_err(|_| format!("the database did not answer within {limit:?}"))??)
}

#[async_trait]
impl Store for PostgresStore {
    async fn load(&self, id: &str) -> Result<Vec<Entry>, BoxError> {
        let query =
            "SELECT position, json FROM pi_agent_entries WHERE conversation = $1 ORDER BY position";
        let rows: Vec<(i64, String)> =
            within(self.lease, sqlx::query_as(query).bind(checked(id)?).fetch_all(&self.pool))
                .await?;
        let entry = |(position, json)| {
            Entry::parse(json).map_err(|error| {
                format!("the entry at position {position} is damaged: {error}").into()
            })
        };
        rows.into_iter().map(entry).collect()
    }

    async fn claim(&self, id: &str) -> Result<Box<dyn Writer>, BoxError> {
        Ok(Box::new(lease::Holder::claim(self.clone(), checked(id)?).await?))
    }

    async fn list(&self) -> Result<Vec<Listing>, BoxError> {
        let query =
            "SELECT id, (extract(epoch FROM modified) * 1e6)::bigint FROM pi_agent_conversations
            WHERE entries > 0 ORDER BY modified DESC";
        let rows: Vec<(String, i64)> =
            within(self.lease, sqlx::query_as(query).fetch_all(&self.pool)).await?;
        let listing = |(id, micros): (_, i64)| Listing {
            id,
            modified: UNIX_EPOCH + Duration::from_micros(micros.unsigned_abs()),
        };
        Ok(rows.into_iter().map(listing).collect())
    }
}
