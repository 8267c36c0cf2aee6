//! The history of jobs. It is no part of any snapshot.

use super::{Lake, Sql};
use crate::job::MAX_RUNS;
use crate::{Error, Result, Run, error};

impl Lake {
    pub fn record_run(&self, run: &Run) -> Result<()> {
        let (json, mut connection) =
            (serde_json::to_string(run).map_err(Error::internal)?, self.writer.lock());
        let sql = connection.transaction()?;
        sql.run(
            "INSERT OR REPLACE INTO firesteel_job_run VALUES (?1, ?2, ?3)",
            (run.job, run.number, json),
        )?;
        let forgotten = (run.job, run.number - MAX_RUNS as i64);
        sql.run("DELETE FROM firesteel_job_run WHERE job_id = ?1 AND run_number <= ?2", forgotten)?;
        Ok(sql.commit()?)
    }

    /// Each job's in their order.
    pub fn runs(&self) -> Result<Vec<Run>> {
        let sql = "SELECT record FROM firesteel_job_run ORDER BY job_id, run_number";
        let parse = |text: &String| {
            serde_json::from_str(text)
                .map_err(|cause| error!(DATA_CORRUPTED, "a job's history is damaged: {cause}"))
        };
        self.history.lock().all(sql, [], |row| row.get(0))?.iter().map(parse).collect()
    }
}
