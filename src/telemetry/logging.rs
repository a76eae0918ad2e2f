//! JSON lines on standard output, written without ever blocking an answer.

use std::io::{self, BufWriter, Stdout, Write};
use std::time::Duration;

use anyhow::Result;
use tracing::Level;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// About 8 MB, if nothing reads standard output.
const MAX_QUEUED_LINES: usize = 8_192;

const BATCH_BYTES: usize = 64 << 10;
const BATCH_PAUSE: Duration = Duration::from_millis(5);

/// Rests after each flush. Under load, lines then gather instead of each waking the writer's
/// thread.
struct Batched(BufWriter<Stdout>);

impl Write for Batched {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().map(|()| std::thread::sleep(BATCH_PAUSE))
    }
}

/// Returns the writer, which audit records share. Dropping the guard writes out what is queued.
pub fn start(level: Level) -> Result<(NonBlocking, WorkerGuard)> {
    let (stdout, flusher) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_QUEUED_LINES)
        .finish(Batched(BufWriter::with_capacity(BATCH_BYTES, io::stdout())));
    let lines = stdout.clone();
    let format = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_span_list(false)
        .with_target(false)
        .with_writer(move || lines.clone());
    // What fails in a library comes back as an error, which is logged with its context.
    let ours = Targets::new().with_target("hpa_guard", level);
    tracing_subscriber::registry().with(format).with(ours).try_init()?;
    Ok((stdout, flusher))
}
