//! Recognises the small file that Git LFS commits in place of a large one.

/// No pointer is longer.
pub const LFS_POINTER_BYTES: usize = 1024;

pub fn is_lfs_pointer(content: &[u8]) -> bool {
    let is_pointer = |text: &str| {
        let has = |start| text.lines().any(|line| line.starts_with(start));
        text.starts_with("version https://git-lfs.github.com/spec/") && has("oid ") && has("size ")
    };
    content.len() <= LFS_POINTER_BYTES && str::from_utf8(content).is_ok_and(is_pointer)
}
