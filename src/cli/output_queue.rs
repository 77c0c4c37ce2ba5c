//! A bounded queue of text, with a thread that writes it. Adding to it never waits for the reader.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// How long to pause when a descriptor that another process made non-blocking is full.
const FULL_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct OutputQueue(Arc<Shared>);

struct Shared {
    capacity: usize,
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

#[derive(Default)]
struct Backlog {
    texts: VecDeque<String>,
    /// This includes the text that is being written.
    bytes: usize,
    dropped_lines: usize,
}

impl Backlog {
    fn push(&mut self, text: String) {
        self.bytes += text.len();
        self.texts.push_back(text);
    }
}

impl OutputQueue {
    /// `capacity` is in bytes. `describe_gap` makes the line that says how many lines were dropped.
    pub fn start(
        sink: impl Write + Send + 'static,
        capacity: usize,
        describe_gap: fn(usize) -> String,
    ) -> io::Result<Self> {
        let shared = Shared { capacity, backlog: Mutex::default(), changed: Condvar::new() };
        let shared = Arc::new(shared);
        let queue = Self(shared.clone());
        let thread = std::thread::Builder::new().name("output".into());
        thread.spawn(move || shared.write_forever(sink, describe_gap))?;
        Ok(queue)
    }

    /// Queues whole lines, or drops and counts them if there is no room.
    pub fn push(&self, text: &str) {
        self.push_or_count(text, text.lines().count());
    }

    /// Queues a redrawing of the progress bars. The next one replaces it, so its loss is not counted.
    pub fn push_frame(&self, frame: &str) {
        self.push_or_count(frame, 0);
    }

    fn push_or_count(&self, text: &str, lines: usize) {
        let mut backlog = self.0.backlog.lock();
        let is_full = backlog.bytes > 0 && backlog.bytes + text.len() > self.0.capacity;
        // Once a line is dropped all are, until the gap is reported, so that there is only one gap.
        if is_full || backlog.dropped_lines > 0 {
            backlog.dropped_lines += lines;
        } else if !text.is_empty() {
            backlog.push(text.to_owned());
            self.0.changed.notify_all();
        }
    }

    /// Waits until everything is written, but not past the deadline.
    pub fn flush(&self, deadline: Instant) {
        self.0.changed.wait_while_until(&mut self.0.backlog.lock(), |it| it.bytes > 0, deadline);
    }
}

impl Shared {
    fn write_forever(&self, mut sink: impl Write, describe_gap: fn(usize) -> String) {
        loop {
            let text = {
                let mut backlog = self.backlog.lock();
                self.changed.wait_while(&mut backlog, |it| it.texts.is_empty());
                backlog.texts.pop_front().unwrap_or_default()
            };
            write_whole(&mut sink, text.as_bytes());
            let mut backlog = self.backlog.lock();
            backlog.bytes -= text.len();
            if backlog.dropped_lines > 0 && backlog.bytes <= self.capacity / 2 {
                let dropped = std::mem::take(&mut backlog.dropped_lines);
                backlog.push(describe_gap(dropped));
            }
            self.changed.notify_all();
        }
    }
}

/// A reader that has gone away is not an error.
fn write_whole(sink: &mut impl Write, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match sink.write(bytes).map_err(|error| error.kind()) {
            Ok(written @ 1..) => bytes = &bytes[written..],
            Err(ErrorKind::Interrupted) => {}
            Err(ErrorKind::WouldBlock) => std::thread::sleep(FULL_PAUSE),
            Ok(0) | Err(_) => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn lines_that_nobody_reads_are_dropped_whole_and_counted() {
        const LINES: usize = 20_000;
        let line = |nth| format!("line {nth:0100}");
        let (reader, writer) = io::pipe().unwrap();
        let queue = OutputQueue::start(writer, 4096, |count| format!("dropped {count}\n")).unwrap();
        (0..LINES).for_each(|nth| queue.push(&(line(nth) + "\n")));
        queue.flush(Instant::now() + Duration::from_millis(10));

        let mut read = BufReader::new(reader).lines().map(Result::unwrap);
        let (mut next, mut gaps) = (0, 0);
        while next < LINES {
            let text = read.next().unwrap();
            if let Some(count) = text.strip_prefix("dropped ") {
                (next, gaps) = (next + count.parse::<usize>().unwrap(), gaps + 1);
            } else {
                assert_eq!(text, line(next));
                next += 1;
            }
        }
        assert!(next == LINES && gaps > 0, "{next} lines, {gaps} gaps");
        queue.push("again\n");
        assert_eq!(read.next().unwrap(), "again");
    }
}
