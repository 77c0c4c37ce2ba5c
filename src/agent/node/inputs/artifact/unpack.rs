//! Unpacks archives and compressed files into an empty folder, and never writes outside it.

use std::collections::{HashMap, HashSet};
use std::fs::{File, Permissions};
use std::hash::{BuildHasher, Hash, Hasher};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Component;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::AtFlags;
use tar::EntryType;

use super::budget::{UnpackBudget, check_depth};
use super::headers::HeaderLimit;
use super::sparse::{self, Filled};
use crate::agent::node::inputs::task_path::{TaskPath, create_at};
use crate::model::{ArchiveFormat, Compression};

const XZ_MEMORY_KIB: u32 = 512 << 10;
const MAX_LINK_BYTES: u64 = 4096;
/// For each entry of a tar archive, and for the whole list of a zip archive.
const TAR_HEADER_MIB: usize = 1;
const ZIP_HEADERS_MIB: usize = 64;

/// The mode and the time with which each folder of a tar archive was packed, by the inode of the unpacked one.
/// They are set last, since a folder that is read-only could not be filled.
pub type PackedFolders = HashMap<u64, (u32, Option<SystemTime>)>;

impl Compression {
    fn reader(self, file: File) -> io::Result<Box<dyn Read>> {
        let file = BufReader::new(file);
        Ok(match self {
            Self::None => Box::new(file),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
            Self::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(file, true, XZ_MEMORY_KIB)),
            Self::Zstd => Box::new(ZstdFrames(
                ruzstd::decoding::StreamingDecoder::new(file).map_err(io::Error::other)?.into(),
            )),
        })
    }
}

/// The decoder stops after one frame, and a file may have many.
struct ZstdFrames(
    Option<ruzstd::decoding::StreamingDecoder<BufReader<File>, ruzstd::decoding::FrameDecoder>>,
);

impl Read for ZstdFrames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(frame) = &mut self.0 {
            let count = frame.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            if let Some(mut rest) = self.0.take().map(|it| it.into_inner())
                && !io::BufRead::fill_buf(&mut rest)?.is_empty()
            {
                self.0 =
                    Some(ruzstd::decoding::StreamingDecoder::new(rest).map_err(io::Error::other)?);
            }
        }
        Ok(0)
    }
}

impl ArchiveFormat {
    pub fn unpack(
        self,
        download: &Path,
        name: &str,
        tree: &Path,
        budget: &mut UnpackBudget,
    ) -> io::Result<PackedFolders> {
        let (file, mut writer) = (
            File::open(download)?,
            TreeWriter { tree, budget, folders: HashSet::new(), packed: HashMap::new() },
        );
        match self {
            Self::Single(Compression::None) => {
                file.set_permissions(Permissions::from_mode(0o644))?;
                let (folder, name) = writer.make_room(Path::new(name))?;
                rustix::fs::renameat(rustix::fs::CWD, download, folder, name)
                    .map_err(io::Error::from)
            }
            Self::Single(compression) => {
                writer.write_file(Path::new(name), 0o644, &mut compression.reader(file)?).map(drop)
            }
            Self::Tar(compression) => writer.unpack_tar(compression.reader(file)?),
            Self::Zip => writer.unpack_zip(file),
        }?;
        Ok(writer.packed)
    }
}

/// An absolute name goes under the destination, as it does with Nomad and with tar.
fn relative(name: &Path) -> &Path {
    name.strip_prefix("/").unwrap_or(name)
}

struct TreeWriter<'a> {
    tree: &'a Path,
    budget: &'a mut UnpackBudget,
    /// A hash of the path of each folder that has been counted.
    folders: HashSet<u64>,
    packed: PackedFolders,
}

impl TreeWriter<'_> {
    fn unpack_tar(&mut self, stream: impl Read) -> io::Result<()> {
        let limit = HeaderLimit::default();
        let mut archive = tar::Archive::new(limit.guard(stream));
        let mut entries = archive.entries()?;
        while let Some(entry) = limit.within(TAR_HEADER_MIB, || entries.next()) {
            let mut entry = entry?;
            let (path, mode) =
                (relative(&entry.path()?).to_owned(), entry.header().mode().unwrap_or(0o644));
            let target = entry.link_name()?.unwrap_or_default().into_owned();
            let seconds =
                entry.header().mtime().ok().filter(|it| (1..=u32::MAX.into()).contains(it));
            let time = seconds.map(|it| SystemTime::UNIX_EPOCH + Duration::from_secs(it));
            match entry.header().entry_type() {
                EntryType::Directory => {
                    let inode = self.write_folder(&path)?.metadata()?.ino();
                    self.packed.insert(inode, (mode & 0o1777, time));
                }
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let file = match sparse::name_and_size(&mut entry)? {
                        Some((name, size)) => self.write_file(
                            relative(&name),
                            mode,
                            &mut Filled::new(&mut entry, size)?,
                        )?,
                        None => self.write_file(&path, mode, &mut entry)?,
                    };
                    time.map_or(Ok(()), |it| file.set_modified(it))?;
                }
                EntryType::Symlink => self.write_link(&path, &target)?,
                EntryType::Link => {
                    let (original, (folder, name)) =
                        (TaskPath::below(self.tree, relative(&target))?, self.make_room(&path)?);
                    let (source, original) = original.open_parent(None)?;
                    rustix::fs::linkat(source, original, folder, name, AtFlags::empty())?;
                }
                EntryType::XGlobalHeader => self.budget.spend(1, entry.size())?,
                _ => {
                    return Err(io::Error::other(format!(
                        "{} is a device or a pipe",
                        path.display()
                    )));
                }
            }
        }
        Ok(())
    }

    fn unpack_zip(&mut self, file: File) -> io::Result<()> {
        let limit = HeaderLimit::default();
        let open = || zip::ZipArchive::new(limit.guard(BufReader::new(file)));
        let mut archive = limit.within(ZIP_HEADERS_MIB, open)?;
        for at in 0..archive.len() {
            let mut entry = archive.by_index(at)?;
            let (name, mode) =
                (entry.name()?.into_owned(), entry.unix_mode().filter(|it| it & 0o777 != 0));
            let name = relative(name.as_ref());
            if entry.is_dir() {
                self.write_folder(name)?;
            } else if entry.is_symlink() {
                self.write_link(
                    name,
                    io::read_to_string((&mut entry).take(MAX_LINK_BYTES))?.as_ref(),
                )?;
            } else {
                self.write_file(name, mode.unwrap_or(0o644), &mut entry)?;
            }
        }
        Ok(())
    }

    /// Counts an entry, and the folders on the way to it that the archive has only implied.
    fn count(&mut self, path: &Path, is_folder: bool) -> io::Result<()> {
        TaskPath::below(self.tree, path)?;
        let names = Vec::from_iter(path.components().filter(|it| *it != Component::CurDir));
        check_depth(names.len())?;
        let mut hasher = self.folders.hasher().build_hasher();
        for (nth, name) in names.iter().enumerate() {
            name.hash(&mut hasher);
            let is_last = nth + 1 == names.len();
            let is_new = (is_folder || !is_last) && self.folders.insert(hasher.finish());
            self.budget.spend((is_new && !is_last).into(), 0)?;
        }
        self.budget.spend(1, 0)
    }

    fn write_folder(&mut self, path: &Path) -> io::Result<File> {
        self.count(path, true)?;
        TaskPath::below(self.tree, path)?.open_folder(Some(0o755))
    }

    /// Opens an entry's parent folder and removes what has its name, so that the later of two
    /// entries with one name wins.
    fn make_room(&mut self, path: &Path) -> io::Result<(File, std::ffi::OsString)> {
        self.count(path, false)?;
        let path = TaskPath::below(self.tree, path)?;
        let (folder, name) = path.open_parent(Some(0o755))?;
        let _ = rustix::fs::unlinkat(&folder, name, AtFlags::empty());
        Ok((folder, name.to_owned()))
    }

    /// Creates a symbolic link. Its target is checked later, when the tree is installed.
    fn write_link(&mut self, path: &Path, target: &Path) -> io::Result<()> {
        let (folder, name) = self.make_room(path)?;
        Ok(rustix::fs::symlinkat(target, folder, name)?)
    }

    /// Writes a file, without the set-user-id and set-group-id bits.
    fn write_file(&mut self, path: &Path, mode: u32, content: &mut dyn Read) -> io::Result<File> {
        let (folder, name) = self.make_room(path)?;
        let (mut file, mut buffer) = (create_at(&folder, &name)?, vec![0; 64 << 10]);
        loop {
            let count = content.read(&mut buffer)?;
            if count == 0 {
                return file.set_permissions(Permissions::from_mode(mode & 0o777)).map(|()| file);
            }
            self.budget.spend(0, count as u64)?;
            file.write_all(&buffer[..count])?;
        }
    }
}
