CREATE TABLE pi_agent_conversations (
    id text PRIMARY KEY,
    -- The claim that may append. It is new for each claim, and so fences off every earlier one.
    owner text,
    lease_until timestamptz NOT NULL,
    entries bigint NOT NULL DEFAULT 0,
    last_id text,
    modified timestamptz
) WITH (fillfactor = 70);

CREATE TABLE pi_agent_entries (
    conversation text NOT NULL REFERENCES pi_agent_conversations ON DELETE CASCADE,
    position bigint NOT NULL,
    -- Not jsonb, which refuses \u0000 and reorders fields.
    json text NOT NULL,
    PRIMARY KEY (conversation, position)
);
