//! A task's log files. They are named `<task>.stdout.0`, `.1` and so on, and `<task>.stdout` is a
//! link to the newest.
//!
//! Tasks can write to this folder, so nothing in it is trusted: no link is followed, and only
//! regular files are read or written.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, Mode, OFlags};
use serde::{Deserialize, Serialize};

/// A file's name has at most 255 bytes, and a task's name is followed by the stream and a number.
const MAX_TASK_NAME_BYTES: usize = 255 - ".stdout.4294967295".len();

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LogLimits {
    pub max_files: u64,
    pub max_file_bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogPosition {
    pub file: u64,
    pub offset: u64,
}

/// The files of one stream of one task.
pub struct LogFolder {
    folder: OwnedFd,
    stem: String,
}

impl LogFolder {
    pub fn open(path: &Path, task: &str, stream: Stream) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = rustix::fs::open(path, flags, Mode::empty())?;
        Ok(Self { folder, stem: format!("{task}.{}", stream.name()) })
    }

    /// Checks that the task's log can be kept here. The files themselves are made only for output.
    pub fn check(path: &Path, task: &str) -> io::Result<()> {
        if task.len() > MAX_TASK_NAME_BYTES {
            let why = format!("the task's name is longer than {MAX_TASK_NAME_BYTES} bytes");
            return Err(io::Error::new(io::ErrorKind::InvalidFilename, why));
        }
        Self::open(path, task, Stream::Stdout).map(drop)
    }

    pub fn file_name(&self, number: u64) -> String {
        format!("{}.{number}", self.stem)
    }

    /// Returns the numbers of the files, oldest first.
    pub fn numbers(&self) -> io::Result<Vec<u64>> {
        let number = |entry: rustix::fs::DirEntry| {
            let name = entry.file_name().to_str().ok()?;
            name.strip_prefix(&self.stem)?.strip_prefix('.')?.parse::<u32>().ok().map(u64::from)
        };
        let mut numbers: Vec<_> =
            Dir::read_from(&self.folder)?.flatten().filter_map(number).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Returns zero for a file that does not exist.
    pub fn size(&self, number: u64) -> u64 {
        let stat =
            rustix::fs::statat(&self.folder, self.file_name(number), AtFlags::SYMLINK_NOFOLLOW);
        stat.map_or(0, |stat| stat.st_size.unsigned_abs())
    }

    pub fn read(&self, number: u64) -> io::Result<File> {
        self.open_file(number, OFlags::RDONLY)
    }

    fn open_file(&self, number: u64, access: OFlags) -> io::Result<File> {
        let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let name = self.file_name(number);
        let file = File::from(rustix::fs::openat(&self.folder, &name, flags, Mode::from(0o644))?);
        if !file.metadata()?.is_file() {
            return Err(io::Error::other(format!("{name} is not a regular file")));
        }
        Ok(file)
    }

    fn point_link_at(&self, number: u64) -> io::Result<()> {
        let fresh = format!(".{}.new", self.stem);
        let _ = rustix::fs::unlinkat(&self.folder, &fresh, AtFlags::empty());
        rustix::fs::symlinkat(self.file_name(number), &self.folder, &fresh)?;
        Ok(rustix::fs::renameat(&self.folder, &fresh, &self.folder, &self.stem)?)
    }
}

/// Appends to a stream's newest file. It never fails and never waits. Output that a full disk
/// refuses is dropped, and a note in the log says so once there is room.
pub struct LogWriter {
    folder: LogFolder,
    limits: LogLimits,
    position: LogPosition,
    /// The file is opened at the first write, which keeps a silent task's start cheap.
    file: Option<File>,
    in_mid_line: bool,
    dropped: Option<(usize, io::Error)>,
}

impl LogWriter {
    pub fn new(folder: LogFolder, limits: LogLimits) -> io::Result<Self> {
        let file = folder.numbers()?.pop().unwrap_or(0);
        let position = LogPosition { file, offset: folder.size(file) };
        Ok(Self { folder, limits, position, file: None, in_mid_line: false, dropped: None })
    }

    pub fn position(&self) -> LogPosition {
        self.position
    }

    pub fn bytes_since(&self, earlier: LogPosition) -> u64 {
        let sizes = (earlier.file..=self.position.file).map(|number| self.folder.size(number));
        sizes.sum::<u64>().saturating_sub(earlier.offset)
    }

    pub fn write(&mut self, mut bytes: &[u8]) {
        if let Some((count, cause)) = self.dropped.take() {
            let note = format!("\ntrueup: {count} bytes of this log were dropped: {cause}\n");
            if self.append(&mut note.as_bytes()).is_err() {
                self.dropped = Some((count + bytes.len(), cause));
                return;
            }
        }
        if let Err(cause) = self.append(&mut bytes) {
            self.dropped = Some((bytes.len(), cause));
        }
    }

    /// On an error, `bytes` holds what could not be written.
    fn append(&mut self, bytes: &mut &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let count = self.part_that_fits(bytes);
            if count == 0 {
                self.position = LogPosition { file: self.position.file + 1, offset: 0 };
                self.file = None;
                continue;
            }
            let file = match &mut self.file {
                Some(file) => file,
                None => self.file.insert(open_newest(&self.folder, self.position, self.limits)?),
            };
            let written = file.write(&bytes[..count])?;
            self.in_mid_line = !bytes[..written].ends_with(b"\n");
            self.position.offset += written as u64;
            *bytes = &bytes[written..];
        }
        Ok(())
    }

    /// Returns how many bytes go into the current file. A file ends at the end of a line, unless
    /// the line is too long for that.
    fn part_that_fits(&self, bytes: &[u8]) -> usize {
        let room = self.limits.max_file_bytes.max(1).saturating_sub(self.position.offset);
        let Some(fitting) = bytes.get(..room as usize) else {
            return bytes.len();
        };
        match fitting.iter().rposition(|&byte| byte == b'\n') {
            Some(end) => end + 1,
            None if self.in_mid_line || self.position.offset == 0 => fitting.len(),
            None => 0,
        }
    }
}

fn open_newest(folder: &LogFolder, at: LogPosition, limits: LogLimits) -> io::Result<File> {
    if let Some(last_unwanted) = at.file.checked_sub(limits.max_files.max(1)) {
        for old in folder.numbers()?.into_iter().filter(|&number| number <= last_unwanted) {
            let _ = rustix::fs::unlinkat(&folder.folder, folder.file_name(old), AtFlags::empty());
        }
    }
    let file = folder.open_file(at.file, OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE)?;
    // The link is only a convenience, so logging goes on without it.
    let _ = folder.point_link_at(at.file);
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn writer(path: &Path) -> LogWriter {
        let folder = LogFolder::open(path, "web", Stream::Stdout).unwrap();
        LogWriter::new(folder, LogLimits { max_files: 2, max_file_bytes: 10 }).unwrap()
    }

    #[test]
    fn files_end_at_lines_and_only_the_newest_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let read = |name: &str| fs::read_to_string(folder.path().join(name)).ok();
        writer(folder.path()).write(b"one\ntwo\nthree\n");
        writer(folder.path()).write(b"four\nfive\nsix\n");

        assert_eq!(read("web.stdout.0"), None);
        assert_eq!(read("web.stdout.2").unwrap(), "four\nfive\n");
        assert_eq!(read("web.stdout.3").unwrap(), "six\n");
        assert_eq!(read("web.stdout").unwrap(), "six\n");
    }

    #[test]
    fn a_name_is_accepted_only_if_every_file_of_its_log_can_be_made() {
        let (folder, name) = (tempfile::tempdir().unwrap(), "n".repeat(MAX_TASK_NAME_BYTES));
        LogFolder::check(folder.path(), &name).unwrap();
        let log = LogFolder::open(folder.path(), &name, Stream::Stderr).unwrap();
        log.open_file(u32::MAX.into(), OFlags::CREATE).unwrap();
        log.point_link_at(0).unwrap();
        assert!(LogFolder::check(folder.path(), &(name + "n")).is_err());
    }

    #[test]
    fn a_line_longer_than_a_file_is_split() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = writer(folder.path());
        log.write(b"0123456789abc");
        assert_eq!(log.position(), LogPosition { file: 1, offset: 3 });
        assert_eq!(log.bytes_since(LogPosition { file: 0, offset: 4 }), 9);
    }

    #[test]
    fn a_link_in_place_of_a_file_is_not_followed_and_the_gap_is_noted() {
        let folder = tempfile::tempdir().unwrap();
        let (other, first) = (folder.path().join("other"), folder.path().join("web.stdout.0"));
        fs::write(&other, "mine").unwrap();
        let mut log = writer(folder.path());
        log.limits.max_file_bytes = 1000;
        std::os::unix::fs::symlink(&other, &first).unwrap();
        log.write(b"lost\n");
        assert_eq!(fs::read_to_string(&other).unwrap(), "mine");
        assert!(log.folder.read(0).is_err());

        fs::remove_file(&first).unwrap();
        log.write(b"kept\n");
        let text = fs::read_to_string(&first).unwrap();
        assert!(text.contains("5 bytes of this log were dropped") && text.ends_with("kept\n"));
    }
}
