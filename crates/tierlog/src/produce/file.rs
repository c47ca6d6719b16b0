//! Opening the input. A file's name alone says whether it is compressed.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

/// Endings of archives and of other compressed files. Read as lines they would give records of junk.
const NOT_UNPACKED: &[&str] =
    &[".tar", ".tar.gz", ".tar.zst", ".tgz", ".zip", ".7z", ".bz2", ".xz", ".lz4", ".snappy"];

pub struct Input {
    pub reader: Box<dyn Read + Send>,
    /// How many bytes it gives, if that is known.
    pub size: Option<u64>,
}

#[derive(Clone, Copy)]
enum Compression {
    Gzip,
    Zstd,
}

/// A file, or with `None` standard input.
pub fn open(path: Option<&Path>) -> Result<Input> {
    let Some(path) = path else { return Ok(Input { reader: Box::new(io::stdin()), size: None }) };
    let mut file = File::open(path).with_context(|| format!("cannot read {path:?}"))?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "cannot read {path:?}: it is a directory");
    let Some(compression) = Compression::of(path)? else {
        return Ok(Input { reader: Box::new(file), size: metadata.is_file().then_some(metadata.len()) });
    };

    let mut size = None;
    if metadata.is_file() {
        // Unpack the whole file once before any of it is written. The checksum comes last, so damage would
        // otherwise be found only after its junk had become records, which cannot be taken back.
        let unpacked = io::copy(&mut compression.unpack(file.try_clone()?)?, &mut io::sink());
        size = Some(unpacked.map_err(|error| compression.explain(path, &error))?);
        file.rewind()?;
    }
    Ok(Input { reader: compression.unpack(file)?, size })
}

impl Compression {
    fn of(path: &Path) -> Result<Option<Self>> {
        let name = path.to_string_lossy().to_lowercase();
        if let Some(ending) = NOT_UNPACKED.iter().find(|ending| name.ends_with(**ending)) {
            bail!("cannot read {path:?}: a {ending} file is not unpacked; unpack it, and pipe its lines in");
        }
        Ok(match name.rsplit_once('.') {
            Some((_, "gz" | "gzip")) => Some(Self::Gzip),
            Some((_, "zst" | "zstd")) => Some(Self::Zstd),
            _ => None,
        })
    }

    /// Both go on through files that were joined end to end. zstd refuses a window of over 128 MiB.
    fn unpack(self, file: File) -> io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Self::Zstd => Box::new(zstd::Decoder::new(file)?),
        })
    }

    fn explain(self, path: &Path, error: &io::Error) -> anyhow::Error {
        let name = match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        };
        let cause = match error.kind() {
            io::ErrorKind::UnexpectedEof => "it is cut short".to_owned(),
            _ => error.to_string(),
        };
        anyhow!("cannot unpack {path:?} as {name}: {cause}; nothing was written")
    }
}
