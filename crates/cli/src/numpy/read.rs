//! Reading the arrays of a `.npy` or `.npz` file.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::path::{Path, PathBuf};

use tenon_loader::{ElementType, Shape};
use zip::ZipArchive;
use zip::result::ZipError;

use super::{ARRAY_MAGIC, Header, is_archive};
use crate::array::Array;
use crate::error::{Error, Result};

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read it: {0}")]
    Io(#[from] io::Error),
    #[error("expected NumPy's .npy or .npz format, but it {0}")]
    NotNumpy(String),
    #[error("the archive is damaged, or is not one that NumPy wrote: {0}")]
    Archive(#[from] ZipError),
    #[error("expected .npy format version 1.0, 2.0 or 3.0, but found {major}.{minor}")]
    Version { major: u8, minor: u8 },
    #[error("it ends within its header")]
    ShortHeader,
    #[error("its header claims to be {length} bytes long, and the limit is {limit}")]
    LongHeader { length: usize, limit: usize },
    #[error("its header is damaged: expected {expected}, but found {found:?}")]
    Syntax { expected: String, found: String },
    #[error("its header is damaged: the key {0} is missing")]
    MissingKey(&'static str),
    #[error("expected an array of numbers or booleans, but it holds {0}")]
    Dtype(String),
    #[error("it is cut short: {shape} takes {} bytes, but {found} follow the header", shape.byte_size())]
    Short { shape: Shape, found: usize },
    #[error("{shape} takes {} bytes, but more follow the header; save several arrays as .npz", shape.byte_size())]
    Long { shape: Shape },
}

impl ReadError {
    pub(super) fn not_numpy(start: &[u8]) -> Self {
        Self::NotNumpy(if start.is_empty() {
            "is empty".into()
        } else {
            format!("starts with \"{}\"", start.escape_ascii())
        })
    }
}

/// Where an array is: a file, or a member of an archive.
#[derive(Clone, Debug)]
pub struct ArrayLocation {
    path: PathBuf,
    member: Option<String>,
}

impl fmt::Display for ArrayLocation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(formatter)?;
        self.member.iter().try_for_each(|member| write!(formatter, ", array {member:?}"))
    }
}

/// A file of arrays, of either format whatever its name.
pub struct Input {
    path: PathBuf,
    contents: Contents,
}

enum Contents {
    /// A regular `.npy` file. It is closed until needed, since there may be more of them than can be open at once.
    File,
    /// A `.npy` file that can be read only once, such as a pipe.
    Stream(Box<dyn Read>),
    /// An archive, with the name and index of each array by number, or else in the order saved.
    Archive(ZipArchive<Box<dyn Seekable>>, Vec<(String, usize)>),
}

trait Seekable: Read + Seek {}
impl<T: Read + Seek> Seekable for T {}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let place = ArrayLocation { path: path.to_owned(), member: None };
        let contents = Contents::open(path).map_err(|source| Error::Input { place, source })?;
        Ok(Self { path: path.to_owned(), contents })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn array_count(&self) -> usize {
        match &self.contents {
            Contents::Archive(_, members) => members.len(),
            _ => 1,
        }
    }

    /// The names that the user gave to the arrays of an archive, if they are not just numbered.
    pub fn names(&self) -> Option<Vec<&str>> {
        let Contents::Archive(_, members) = &self.contents else { return None };
        (!are_numbered(members)).then(|| members.iter().map(|(name, _)| name.as_str()).collect())
    }

    /// Reads an array, once. `accept` sees its header before any element is read, and gives its shape or refuses it.
    pub fn read(
        &mut self,
        position: usize,
        accept: impl FnOnce(&ArrayLocation, &Header) -> Result<Shape>,
    ) -> Result<Array> {
        let (place, header, mut reader) = self.start(position)?;
        let shape = accept(&place, &header)?;
        read_elements(&mut reader, &header, shape).map_err(|source| Error::Input { place, source })
    }

    /// An array's header. A pipe's array cannot be read afterwards.
    pub fn header(&mut self, position: usize) -> Result<Header> {
        Ok(self.start(position)?.1)
    }

    /// Reads up to an array's elements.
    fn start(&mut self, position: usize) -> Result<(ArrayLocation, Header, Box<dyn Read + '_>)> {
        let mut place = ArrayLocation { path: self.path.clone(), member: None };
        let reader: Result<Box<dyn Read + '_>, ReadError> = match &mut self.contents {
            Contents::File => File::open(&self.path).map(|file| Box::new(file) as _).map_err(Into::into),
            Contents::Stream(stream) => Ok(Box::new(stream)),
            Contents::Archive(archive, members) => {
                let (name, index) = &members[position];
                place.member = Some(name.clone());
                archive.by_index(*index).map(|member| Box::new(member) as _).map_err(Into::into)
            }
        };
        let failure = |source| Error::Input { place: place.clone(), source };
        let mut reader = reader.map_err(failure)?;
        let header = Header::read(&mut reader).map_err(failure)?;
        Ok((place, header, reader))
    }
}

impl Contents {
    fn open(path: &Path) -> Result<Self, ReadError> {
        let mut file = File::open(path)?;
        let is_regular = file.metadata()?.is_file();
        let mut start = read_up_to(&mut file, ARRAY_MAGIC.len())?;
        if start == ARRAY_MAGIC {
            return Ok(if is_regular { Self::File } else { Self::Stream(Box::new(Cursor::new(start).chain(file))) });
        }
        if !is_archive(&start) {
            return Err(ReadError::not_numpy(&start));
        }
        let archive = ZipArchive::new(if is_regular {
            Box::new(BufReader::new(file)) as Box<dyn Seekable>
        } else {
            file.read_to_end(&mut start)?;
            Box::new(Cursor::new(start))
        })?;
        let members = arrays_in(&archive)?;
        Ok(Self::Archive(archive, members))
    }
}

fn arrays_in(archive: &ZipArchive<impl Seekable>) -> Result<Vec<(String, usize)>, ZipError> {
    let mut members = Vec::new();
    for (index, name) in archive.file_names().enumerate() {
        // An archive that was packed again may have gained folders, notes, and the metadata of macOS.
        if let Some(name) = name?.strip_suffix(".npy").filter(|name| !base_name(name).starts_with("._")) {
            members.push((name.to_owned(), index));
        }
    }
    if are_numbered(&members) {
        members.sort_by_key(number);
    }
    Ok(members)
}

fn number((name, _): &(String, usize)) -> Option<u64> {
    base_name(name).strip_prefix("arr_")?.parse().ok()
}

fn are_numbered(members: &[(String, usize)]) -> bool {
    members.iter().all(|member| number(member).is_some())
}

fn base_name(name: &str) -> &str {
    name.rsplit_once('/').map_or(name, |(_, base)| base)
}

/// The vector grows as bytes arrive, so a count that a file merely claims costs nothing.
pub(super) fn read_up_to(reader: &mut dyn Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read_elements(reader: &mut dyn Read, header: &Header, shape: Shape) -> Result<Array, ReadError> {
    let mut bytes = read_up_to(reader, shape.byte_size())?;
    if bytes.len() < shape.byte_size() {
        return Err(ReadError::Short { shape, found: bytes.len() });
    }
    // Reaching the end is also what makes an archive verify the member's checksum.
    if !read_up_to(reader, 1)?.is_empty() {
        return Err(ReadError::Long { shape });
    }
    if header.dtype.is_big_endian {
        let parts = if matches!(shape.element_type, ElementType::C64 | ElementType::C128) { 2 } else { 1 };
        bytes.chunks_exact_mut(shape.element_type.byte_size() / parts).for_each(<[u8]>::reverse);
    }
    if shape.element_type == ElementType::Bool {
        // To NumPy any byte but zero is true, while compiled code counts on 0 and 1.
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    if header.is_fortran_order && !bytes.is_empty() {
        bytes = to_row_major(&bytes, &shape)?;
    }
    Ok(Array { shape, bytes })
}

/// Reorders an array that is not empty, and whose first axis is the fastest.
fn to_row_major(bytes: &[u8], shape: &Shape) -> io::Result<Vec<u8>> {
    let element_size = shape.element_type.byte_size();
    let strides = shape.dimensions.iter().scan(element_size, |next, size| Some(std::mem::replace(next, *next * size)));
    let mut axes: Vec<_> = shape.dimensions.iter().zip(strides).map(|(&size, stride)| (0, size, stride)).collect();
    let (mut reordered, mut offset) = (Vec::new(), 0);
    reordered.try_reserve_exact(bytes.len())?;
    for _ in 0..shape.element_count() {
        reordered.extend_from_slice(&bytes[offset..][..element_size]);
        for (position, size, stride) in axes.iter_mut().rev() {
            (*position, offset) = (*position + 1, offset + *stride);
            if position < size {
                break;
            }
            (*position, offset) = (0, offset - *size * *stride);
        }
    }
    Ok(reordered)
}
