//! A progress bar for the time that traces take to read.

use cuvet_analyzer::progress::{bytes_read, events_read};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use std::io::IsTerminal;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// Work that is done by then shows no bar.
const DELAY: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

/// Runs `work`, which reads `traces` and prints nothing. The bar has no colour, and shows only on a terminal.
pub fn during<T>(traces: &[impl AsRef<Path>], work: impl FnOnce() -> T) -> T {
    if !std::io::stderr().is_terminal() {
        return work();
    }
    let size = |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len());
    let total: Option<u64> = traces.iter().map(|path| size(path.as_ref())).sum();
    let before = (bytes_read(), events_read());
    let (running, done) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        // Work goes on without a bar if there is no thread for one.
        let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
            let (mut bar, mut pause) = (None, DELAY);
            while done.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let (bytes, events) = (bytes_read() - before.0, events_read() - before.1);
                // Folders, pipes and databases do not tell how far they have been read.
                draw(bar.get_or_insert_with(ProgressBar::no_length), total.filter(|_| bytes > 0), bytes, events);
                pause = TICK;
            }
            bar.inspect(ProgressBar::finish_and_clear);
        });
        let _running = running;
        work()
    })
}

fn draw(bar: &ProgressBar, total: Option<u64>, bytes: u64, events: u64) {
    let template = match total {
        Some(_) => "{spinner} reading [{bar:30}] {percent}%, {msg}",
        None => "{spinner} reading, {msg}",
    };
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style.progress_chars("=> "));
    }
    bar.update(|state| {
        state.set_len(total.unwrap_or(0));
        state.set_pos(bytes);
    });
    bar.set_message(format!("{} events", HumanCount(events)));
}
