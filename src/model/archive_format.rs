//! The kinds of archive that an artifact may be, and which of them a download is.

#[derive(Clone, Copy)]
pub enum Compression {
    None,
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

#[derive(Clone, Copy)]
pub enum ArchiveFormat {
    Single(Compression),
    Tar(Compression),
    Zip,
}

/// The known file extensions. One that ends in another, such as `tar.gz`, comes before it.
const EXTENSIONS: [(&str, ArchiveFormat); 14] = {
    use ArchiveFormat::*;
    use Compression::*;
    [
        ("tar.gz", Tar(Gzip)),
        ("tgz", Tar(Gzip)),
        ("tar.bz2", Tar(Bzip2)),
        ("tbz2", Tar(Bzip2)),
        ("tar.xz", Tar(Xz)),
        ("txz", Tar(Xz)),
        ("tar.zst", Tar(Zstd)),
        ("tzst", Tar(Zstd)),
        ("tar", Tar(None)),
        ("zip", Zip),
        ("gz", Single(Gzip)),
        ("bz2", Single(Bzip2)),
        ("xz", Single(Xz)),
        ("zst", Single(Zstd)),
    ]
};

impl ArchiveFormat {
    /// Returns the format, and the name without its extension. `archive` is the artifact's option.
    pub fn detect(name: &str, archive: Option<&str>) -> Result<(Self, String), String> {
        let by_name = EXTENSIONS.iter().find_map(|(kind, format)| {
            Some((*format, name.strip_suffix(kind)?.strip_suffix('.')?))
        });
        let plain = (Self::Single(Compression::None), name);
        let (format, name) = match archive {
            None | Some("true" | "1") => by_name.unwrap_or(plain),
            Some("false" | "False" | "FALSE" | "f" | "F" | "0") => plain,
            Some(kind) => {
                let found = EXTENSIONS.iter().find(|(known, _)| *known == kind);
                (
                    found.ok_or_else(|| format!("`{kind}` is not a known kind of archive"))?.1,
                    by_name.unwrap_or(plain).1,
                )
            }
        };

        Ok((format, if name.is_empty() { "download" } else { name }.to_owned()))
    }

    pub fn is_archive(self) -> bool {
        !matches!(self, Self::Single(_))
    }
}
