//! A terminal for progress bars that draws through the output queue, so that it never blocks.

use std::io;

use console::Term;
use indicatif::TermLike;
use parking_lot::Mutex;

use super::output;

/// Collects one redrawing, which is then queued or dropped as a whole.
#[derive(Debug, Default)]
pub struct QueuedTerminal(Mutex<String>);

impl QueuedTerminal {
    fn move_cursor(&self, steps: usize, direction: char) -> io::Result<()> {
        // To a terminal, zero steps mean one.
        if steps == 0 { Ok(()) } else { self.write_str(&format!("\x1b[{steps}{direction}")) }
    }
}

impl TermLike for QueuedTerminal {
    fn width(&self) -> u16 {
        Term::stderr().size().1
    }

    fn height(&self) -> u16 {
        Term::stderr().size().0
    }

    fn move_cursor_up(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'A')
    }

    fn move_cursor_down(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'B')
    }

    fn move_cursor_right(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'C')
    }

    fn move_cursor_left(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'D')
    }

    fn write_line(&self, line: &str) -> io::Result<()> {
        self.write_str(&format!("{line}\n"))
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        self.0.lock().push_str(text);
        Ok(())
    }

    fn clear_line(&self) -> io::Result<()> {
        self.write_str("\r\x1b[2K")
    }

    fn flush(&self) -> io::Result<()> {
        let frame = std::mem::take(&mut *self.0.lock());
        output::stderr_queue().inspect(|queue| queue.push_frame(&frame));
        Ok(())
    }
}
