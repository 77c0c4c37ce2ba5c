//! Measures a value as JSON, without making any of that JSON.

use std::io;

use serde::Serialize;
use serde_json::ser::{CharEscape, Formatter};

use crate::model::limits;

#[derive(Debug, Default, PartialEq)]
pub struct JsonShape {
    /// Counting stops once this is past the limit for a job, and the others are then too low.
    pub bytes: u64,
    /// Those that are not null, lists and objects included.
    pub values: u64,
    /// The most lists and objects around a value.
    pub depth: usize,
    /// The most that the keys on the way to a value add up to.
    pub key_path_bytes: usize,
}

impl JsonShape {
    pub fn of(value: &impl Serialize) -> Self {
        let (mut shape, mut size) = (Self { values: 1, ..Self::default() }, ByteCounter(0));
        let walk = Walk { shape: &mut shape, path: vec![0], key_bytes: None };
        let _ = value.serialize(&mut serde_json::Serializer::with_formatter(&mut size, walk));
        Self { bytes: size.0, ..shape }
    }
}

struct ByteCounter(u64);

impl io::Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0 += bytes.len() as u64;
        if self.0 > limits::JOB_BYTES.max {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes compact JSON, and notes where in the value it is.
struct Walk<'a> {
    shape: &'a mut JsonShape,
    /// The length of the key path of each value that is open.
    path: Vec<usize>,
    /// The length so far of the key that is being written.
    key_bytes: Option<usize>,
}

impl Walk<'_> {
    fn enter_value(&mut self) {
        let key_path_bytes = self.path.last().unwrap_or(&0) + self.key_bytes.take().unwrap_or(0);
        self.shape.values += 1;
        self.shape.depth = self.shape.depth.max(self.path.len());
        self.shape.key_path_bytes = self.shape.key_path_bytes.max(key_path_bytes);
        self.path.push(key_path_bytes);
    }

    fn leave_value(&mut self) -> io::Result<()> {
        self.path.pop();
        Ok(())
    }
}

fn separate(out: &mut (impl io::Write + ?Sized), is_first: bool) -> io::Result<()> {
    if is_first { Ok(()) } else { out.write_all(b",") }
}

impl Formatter for Walk<'_> {
    fn write_null<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.shape.values -= 1;
        out.write_all(b"null")
    }

    fn write_string_fragment<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        self.key_bytes = self.key_bytes.map(|it| it + text.len());
        out.write_all(text.as_bytes())
    }

    fn write_char_escape<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        escape: CharEscape,
    ) -> io::Result<()> {
        self.key_bytes = self.key_bytes.map(|it| it + 1);
        serde_json::ser::CompactFormatter.write_char_escape(out, escape)
    }

    fn begin_array_value<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        is_first: bool,
    ) -> io::Result<()> {
        self.enter_value();
        separate(out, is_first)
    }

    fn end_array_value<W: io::Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.leave_value()
    }

    fn begin_object_key<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        is_first: bool,
    ) -> io::Result<()> {
        self.key_bytes = Some(0);
        separate(out, is_first)
    }

    fn begin_object_value<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.enter_value();
        out.write_all(b":")
    }

    fn end_object_value<W: io::Write + ?Sized>(&mut self, _: &mut W) -> io::Result<()> {
        self.leave_value()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_measured_as_its_compact_json() {
        let value = serde_json::json!({"a\n": [1, null, {"bcd": "long text"}], "e": null, "f": []});
        let bytes = value.to_string().len() as u64;
        assert_eq!(
            JsonShape::of(&value),
            JsonShape { bytes, values: 6, depth: 3, key_path_bytes: 5 }
        );
    }
}
