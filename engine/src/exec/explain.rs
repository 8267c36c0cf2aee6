//! A physical plan as lines of text.

use std::fmt::Write;
use std::time::Duration;

use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::displayable;
use datafusion::physical_plan::metrics::{MetricValue, MetricsSet};

use super::spill::SPILLED_BYTES;
use super::{Plan, ROWS_BEFORE_MAP_SIDE};

/// Our own counters, in the order in which they are shown.
const COUNTERS: [&str; 5] =
    ["row_groups_skipped", "chunks_skipped", "chunks_unread", "rows_scanned", ROWS_BEFORE_MAP_SIDE];

/// With `analyzed`, each line ends with what was measured when the plan ran.
pub fn lines(plan: &Plan, analyzed: bool) -> Vec<String> {
    let (mut lines, mut pending) = (Vec::new(), vec![(plan, 0)]);
    while let Some((node, depth)) = pending.pop() {
        let mut line = format!(
            "{}{}",
            "  ".repeat(depth),
            displayable(node.as_ref()).one_line().to_string().trim_end()
        );
        if let Some(metrics) = node.metrics().filter(|_| analyzed) {
            line += &format!(" ({})", measurements(node, &metrics));
        }
        lines.push(line);
        pending.extend(node.children().into_iter().rev().map(|child| (child, depth + 1)));
    }
    lines
}

fn measurements(node: &Plan, metrics: &MetricsSet) -> String {
    let count = |name: &str| metrics.sum_by_name(name).as_ref().map(MetricValue::as_usize);
    let is_partial = node
        .downcast_ref::<AggregateExec>()
        .is_some_and(|aggregate| *aggregate.mode() == AggregateMode::Partial);
    let input_rows = || node.children().first()?.metrics()?.output_rows().filter(|_| is_partial);
    let mut text = String::new();
    for name in COUNTERS {
        if let Some(value) =
            count(name).or_else(|| input_rows().filter(|_| name == ROWS_BEFORE_MAP_SIDE))
        {
            let _ = write!(text, "{name}={value}, ");
        }
    }
    let spilled = metrics.spilled_bytes().unwrap_or(0) + count(SPILLED_BYTES).unwrap_or(0);
    if spilled > 0 {
        let _ = write!(text, "{SPILLED_BYTES}={spilled}, ");
    }
    let label = if is_partial || count(ROWS_BEFORE_MAP_SIDE).is_some() {
        "rows_after_map_side"
    } else {
        "rows"
    };
    let busy = Duration::from_nanos(metrics.elapsed_compute().unwrap_or_default() as u64);
    format!(
        "{text}{label}={}, busy={:.3} ms",
        metrics.output_rows().unwrap_or_default(),
        busy.as_secs_f64() * 1e3
    )
}
