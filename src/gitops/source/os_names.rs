//! Keeps file names that are not UTF-8 as text, without loss. Each invalid byte becomes a character of
//! Unicode's last private use plane.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

const FIRST: u32 = 0x10_FE00;

pub fn text_of_bytes(name: &[u8]) -> String {
    let mut text = String::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        text += chunk.valid();
        text.extend(chunk.invalid().iter().filter_map(|&it| char::from_u32(FIRST + u32::from(it))));
    }
    text
}

pub fn text_of(path: impl AsRef<Path>) -> String {
    text_of_bytes(path.as_ref().as_os_str().as_bytes())
}

pub fn path_of(text: &str) -> PathBuf {
    let mut bytes = Vec::with_capacity(text.len());
    for c in text.chars() {
        match u32::from(c).checked_sub(FIRST).and_then(|it| u8::try_from(it).ok()) {
            Some(byte @ 0x80..) => bytes.push(byte),
            _ => bytes.extend(c.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    OsString::from_vec(bytes).into()
}
