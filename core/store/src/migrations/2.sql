-- The rows of `jobs` are converted after this script, in the same transaction: see `migrations.rs`.

-- The last index of a record that stands for several elements.
ALTER TABLE jobs ADD COLUMN last_element INTEGER;
DROP INDEX jobs_by_end;
CREATE INDEX live_jobs ON jobs (id, element, last_element) WHERE ended_ms IS NULL;
CREATE INDEX ended_ranges ON jobs (id, element, last_element) WHERE last_element IS NOT NULL AND ended_ms IS NOT NULL;

-- What the elements of an array have in common, as JSON. Their records name a part by the digest of its text.
-- A negative `slot` is a kind of part. Any other is the last index of the one record whose indices these are.
CREATE TABLE shared (
    id INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    digest INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (id, slot, digest)
) STRICT;

-- Each attempt that its job's row no longer shows, in the form of a job that ended with it.
-- `step` is -1 for the attempt as a whole.
CREATE TABLE attempts (
    id INTEGER NOT NULL,
    element INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    step INTEGER NOT NULL,
    ended_ms INTEGER NOT NULL,
    request TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (id, element, attempt, step)
) STRICT, WITHOUT ROWID;

-- The index of the history: a row for each end of a job or an attempt. Only a purge removes a row.
-- `span` is the class of the time from submission to end. `completed` is 1 if the command exited with 0 by itself.
CREATE TABLE ends (
    span INTEGER NOT NULL,
    ended_ms INTEGER NOT NULL,
    id INTEGER NOT NULL,
    element INTEGER NOT NULL,
    completed INTEGER NOT NULL,
    last_element INTEGER NOT NULL,
    submitted_ms INTEGER NOT NULL,
    uid INTEGER NOT NULL,
    account TEXT,
    PRIMARY KEY (span, ended_ms, id, element, completed)
) STRICT, WITHOUT ROWID;
CREATE INDEX ends_by_user ON ends (uid, span, ended_ms, id, element);
CREATE INDEX ends_by_account ON ends (account, span, ended_ms, id, element) WHERE account IS NOT NULL;
CREATE INDEX ends_by_state ON ends (completed, span, ended_ms, id, element) WHERE completed = 0;

-- Everyone who has had a job end, so that a name or a group can be turned into uids.
CREATE TABLE owners (
    name TEXT NOT NULL,
    uid INTEGER NOT NULL,
    gid INTEGER NOT NULL,
    PRIMARY KEY (name, uid, gid)
) STRICT, WITHOUT ROWID;

-- A controller of format 1 may still be connected. The new epoch refuses its commits, and without the
-- column that it knows, it cannot take the lease again. This comes last, so that it waits for no commit
-- that waits for it.
UPDATE lease SET epoch = epoch + 1;
ALTER TABLE lease RENAME COLUMN beats TO heartbeats;
