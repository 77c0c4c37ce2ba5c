//! A file that redb may change without changing it on disk. Only what is written is held in memory,
//! so checking a store of any size takes little.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

const BLOCK_BYTES: u64 = 4096;

#[derive(Debug)]
pub struct Overlay(Mutex<Content>);

#[derive(Debug, Default)]
struct Content {
    file: Option<File>,
    /// How much of the file has never been cut off. Beyond that are zeros.
    file_len: u64,
    len: u64,
    /// The blocks that have been written to, by their offsets.
    written: BTreeMap<u64, Vec<u8>>,
}

impl Overlay {
    /// A missing file counts as empty. Nothing else may write to the file meanwhile.
    pub fn over(file: &Path) -> io::Result<Self> {
        let file = match File::open(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            file => Some(file?),
        };
        let len = file.as_ref().map(File::metadata).transpose()?.map_or(0, |it| it.len());
        Ok(Self(Mutex::new(Content { file, file_len: len, len, ..Content::default() })))
    }
}

fn read_file(file: Option<&File>, file_len: u64, offset: u64, out: &mut [u8]) -> io::Result<()> {
    let (stored, rest) =
        out.split_at_mut(file_len.saturating_sub(offset).min(out.len() as u64) as usize);
    rest.fill(0);
    file.map_or(Ok(()), |file| file.read_exact_at(stored, offset))
}

/// What the block at `start` has in common with `bytes`, as a range in each of the two.
fn overlap(start: u64, bytes: &Range<u64>) -> [Range<usize>; 2] {
    let (from, to) = (start.max(bytes.start), (start + BLOCK_BYTES).min(bytes.end));
    [start, bytes.start].map(|base| (from - base) as usize..(to - base) as usize)
}

impl Content {
    /// The range of these bytes, and the range in which their blocks start.
    fn locate(&self, offset: u64, len: usize) -> io::Result<[Range<u64>; 2]> {
        let end = offset.checked_add(len as u64).filter(|end| *end <= self.len);
        let end = end.ok_or_else(|| io::Error::other("it is shorter than its header says"))?;
        Ok([offset..end, offset - offset % BLOCK_BYTES..end])
    }
}

impl StorageBackend for Overlay {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().len)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let content = self.0.lock();
        let [bytes, blocks] = content.locate(offset, out.len())?;
        read_file(content.file.as_ref(), content.file_len, offset, out)?;
        for (start, block) in content.written.range(blocks) {
            let [in_block, in_out] = overlap(*start, &bytes);
            out[in_out].copy_from_slice(&block[in_block]);
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let mut content = self.0.lock();
        (content.len, content.file_len) = (len, content.file_len.min(len));
        content.written.split_off(&len);
        if let Some((start, block)) = content.written.iter_mut().next_back() {
            block[(len - start).min(BLOCK_BYTES) as usize..].fill(0);
        }
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        let content = &mut *self.0.lock();
        let [bytes, blocks] = content.locate(offset, data.len())?;
        for start in blocks.step_by(BLOCK_BYTES as usize) {
            let block = match content.written.entry(start) {
                Entry::Occupied(block) => block.into_mut(),
                Entry::Vacant(place) => {
                    let mut block = vec![0; BLOCK_BYTES as usize];
                    read_file(content.file.as_ref(), content.file_len, start, &mut block)?;
                    place.insert(block)
                }
            };
            let [in_block, in_data] = overlap(start, &bytes);
            block[in_block].copy_from_slice(&data[in_data]);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_acts_as_a_copy_would_and_leaves_the_file_alone() {
        const LONGEST: usize = 5 * BLOCK_BYTES as usize;
        let file = tempfile::NamedTempFile::new().unwrap();
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut stored = vec![0; rng.usize(..LONGEST)];
            rng.fill(&mut stored);
            std::fs::write(&file, &stored).unwrap();
            let (overlay, mut copy) = (Overlay::over(file.path()).unwrap(), stored.clone());
            for _ in 0..40 {
                let start = rng.usize(..=copy.len());
                let range = start..rng.usize(start..=copy.len());
                match rng.u8(..4) {
                    0 => {
                        copy.resize(rng.usize(..LONGEST), 0);
                        overlay.set_len(copy.len() as u64).unwrap();
                    }
                    1 => {
                        rng.fill(&mut copy[range.clone()]);
                        overlay.write(start as u64, &copy[range]).unwrap();
                    }
                    _ => {
                        let mut read = vec![1; range.len()];
                        overlay.read(start as u64, &mut read).unwrap();
                        assert!(read == copy[range], "seed {seed}");
                    }
                }
            }
            assert!(overlay.read(copy.len() as u64, &mut [0]).is_err());
            assert!(std::fs::read(&file).unwrap() == stored);
        }
    }
}
