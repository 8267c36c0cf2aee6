//! Rewrites a script with a server's answers.

use sqllogictest::{
    DefaultColumnType, ExpectedError, QueryExpect, RecordOutput, StatementExpect,
    default_normalizer, default_validator, update_record_with_output,
};

use crate::client::Error;
use crate::script::{Record, Script};

/// The text of the script, with each answer that differs replaced.
pub async fn completed(script: &mut Script) -> String {
    let (mut text, mut is_halted) = (String::new(), false);
    for record in std::mem::take(&mut script.records) {
        is_halted |= matches!(record, Record::Halt { .. });
        let output = match is_halted {
            true => RecordOutput::Nothing,
            false => script.runner.apply_record(record.clone()).await,
        };
        text += &format!("{}\n", updated(record, &output));
    }
    text.trim_end().to_owned() + "\n"
}

/// Letters are not checked against types, so those that were written stay.
#[expect(clippy::ptr_arg, reason = "the crate's validators take vectors")]
fn has_same_width(actual: &Vec<DefaultColumnType>, written: &Vec<DefaultColumnType>) -> bool {
    actual.len() == written.len()
}

fn updated(mut record: Record, output: &RecordOutput<DefaultColumnType>) -> Record {
    let error = match output {
        RecordOutput::Query { error, .. } | RecordOutput::Statement { error, .. } => error.as_ref(),
        _ => None,
    };
    // The crate would write the message, which servers word differently.
    let Some((error, state)) =
        error.and_then(|error| Some((error, error.downcast_ref::<Error>()?.state()?)))
    else {
        let new = update_record_with_output(
            &record,
            output,
            " ",
            default_validator,
            default_normalizer,
            has_same_width,
        );
        return new.unwrap_or(record);
    };
    let by_state = ExpectedError::SqlState(state.to_owned());
    match &mut record {
        Record::Statement { expected: StatementExpect::Error(known), .. }
        | Record::Query { expected: QueryExpect::Error(known), .. }
            if *known != ExpectedError::Empty
                && known.is_match(&error.to_string(), Some(state)) => {}
        Record::Statement { expected, .. } => *expected = StatementExpect::Error(by_state),
        Record::Query { expected, .. } => *expected = QueryExpect::Error(by_state),
        _ => {}
    }
    record
}
