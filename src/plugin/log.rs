//! Logs in the form that the CLIs sort by level: `[DEBUG] message`, on stderr.

use std::fmt;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::host::Env;

pub fn start(env: &Env) {
    if env.first(&["TF_LOG_PROVIDER", "TF_LOG"]).is_none() {
        return;
    }
    let lines = tracing_subscriber::fmt::layer()
        .event_format(LevelPrefix)
        .with_writer(std::io::stderr)
        // Reporting a failed write would panic, once the CLI has died.
        .log_internal_errors(false);
    // Libraries log requests and credentials, so only our own events pass.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::TRACE);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

struct LevelPrefix;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for LevelPrefix {
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        write!(writer, "[{}] ", event.metadata().level())?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
