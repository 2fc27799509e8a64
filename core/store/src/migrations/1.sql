-- This is SQLite's dialect. For PostgreSQL its types are renamed, and its table options left out.

-- One row: the controller in charge. Its epoch rises with each start, and it adds to `beats` while it lives.
CREATE TABLE lease (epoch INTEGER PRIMARY KEY, holder TEXT, beats INTEGER NOT NULL) STRICT;
INSERT INTO lease VALUES (0, NULL, 0);

-- Where each master candidate is reached, and the certificate with which it relays as a standby.
CREATE TABLE candidates (host TEXT PRIMARY KEY, address TEXT NOT NULL, fingerprint TEXT NOT NULL) STRICT;

-- The recent answers to requests that may be sent again.
CREATE TABLE replies (request TEXT PRIMARY KEY, at_ms INTEGER NOT NULL, reply BLOB NOT NULL) STRICT, WITHOUT ROWID;

-- One row: what is known of the cluster as a whole.
CREATE TABLE cluster (last_job_id INTEGER NOT NULL) STRICT;
INSERT INTO cluster VALUES (0);

-- The key that signs certificates, and the token for metrics.
CREATE TABLE secrets (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- A job, or a run of array elements that are alike. `element` is the first index, or -1.
-- `request` and `record` are JSON, and together the whole job. The columns before them repeat what queries select by.
CREATE TABLE jobs (
    id INTEGER NOT NULL,
    element INTEGER NOT NULL,
    ended_ms INTEGER,
    request TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (id, element)
) STRICT, WITHOUT ROWID;
CREATE INDEX jobs_by_end ON jobs (ended_ms, id);

CREATE TABLE events (
    id INTEGER NOT NULL,
    element INTEGER NOT NULL,
    nth INTEGER NOT NULL,
    at_ms INTEGER NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (id, element, nth)
) STRICT, WITHOUT ROWID;

-- In these two tables a list is its items, each followed by a zero byte. An environment has the id of the first job to use it.
CREATE TABLE environments (id INTEGER PRIMARY KEY, variables BLOB NOT NULL) STRICT;
CREATE TABLE payloads (
    id INTEGER PRIMARY KEY,
    form TEXT NOT NULL CHECK (form IN ('shell', 'argv', 'script')),
    command BLOB NOT NULL,
    arguments BLOB NOT NULL,
    environment INTEGER NOT NULL REFERENCES environments,
    environment_difference BLOB NOT NULL,
    cwd BLOB NOT NULL,
    umask INTEGER NOT NULL,
    output BLOB NOT NULL,
    overwrites_output INTEGER NOT NULL,
    errors BLOB,
    overwrites_errors INTEGER NOT NULL,
    input BLOB,
    pre_exec BLOB,
    login_shell BLOB
) STRICT;
CREATE INDEX payloads_by_environment ON payloads (environment);

CREATE TABLE usage (
    queue TEXT NOT NULL,
    user_name TEXT NOT NULL,
    account TEXT NOT NULL,
    qos TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (queue, user_name, account, qos)
) STRICT, WITHOUT ROWID;

-- All accounts, associations and QOS, as JSON. It has no row until they are first changed.
CREATE TABLE accounting (id INTEGER PRIMARY KEY CHECK (id = 1), record TEXT NOT NULL) STRICT;

CREATE TABLE hardware (host TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE switches (
    switch TEXT NOT NULL,
    name TEXT NOT NULL,
    comment TEXT NOT NULL,
    PRIMARY KEY (switch, name)
) STRICT, WITHOUT ROWID;

-- Every configuration that was accepted, with the modules that it named. The last is in force.
-- `policies` is JSON: the module and digest of each queue and kind.
CREATE TABLE configurations (
    serial INTEGER PRIMARY KEY,
    at_ms INTEGER NOT NULL,
    user_name TEXT NOT NULL,
    action TEXT NOT NULL,
    policies TEXT NOT NULL,
    text BLOB NOT NULL
) STRICT;
CREATE TABLE modules (digest TEXT PRIMARY KEY, bytes BLOB NOT NULL) STRICT;
CREATE TABLE configuration_modules (
    serial INTEGER NOT NULL REFERENCES configurations,
    path TEXT NOT NULL,
    digest TEXT NOT NULL REFERENCES modules,
    PRIMARY KEY (serial, path)
) STRICT;

-- The certificates that were issued and not taken back. An invitation is good only for joining.
CREATE TABLE certificates (
    fingerprint TEXT PRIMARY KEY,
    host TEXT NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('invitation', 'host')),
    issued_ms INTEGER NOT NULL,
    expires_ms INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
