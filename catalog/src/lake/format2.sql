-- What format 2 adds to format 1. Neither table is versioned by snapshots.
CREATE TABLE firesteel_loaded_file (
    table_id BIGINT NOT NULL, location VARCHAR NOT NULL, bytes BIGINT NOT NULL, modified BIGINT,
    loaded BIGINT NOT NULL, is_rejected BIGINT NOT NULL, PRIMARY KEY (table_id, location));
CREATE TABLE firesteel_job_run (
    job_id BIGINT NOT NULL, run_number BIGINT NOT NULL, record VARCHAR NOT NULL,
    PRIMARY KEY (job_id, run_number));
