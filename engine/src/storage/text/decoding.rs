//! From a file's bytes to UTF-8. Compression is known by the first bytes, whatever the name says.

use std::io::{self, BufReader, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use firesteel_catalog::store::Reader;
use firesteel_catalog::{Error, Result, error};

use super::invalid_option;

const BUFFER_BYTES: usize = 128 << 10;

pub type Text = Box<dyn Read + Send>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Packing {
    None,
    Gzip,
    Zstd,
}

#[derive(Clone, Copy)]
pub struct Decoding {
    packing: Packing,
    encoding: &'static Encoding,
    /// The length of its byte-order mark.
    mark: u64,
}

/// Tells a decompressor's complaints from the errors of reading the file.
struct Unpacked<R>(R);

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).map_err(|cause| {
            match cause.get_ref().is_some_and(|own| own.is::<Error>()) {
                true => cause,
                false => io::Error::other(error!(
                    BAD_FILE_FORMAT,
                    "its compressed data is damaged: {cause}"
                )),
            }
        })
    }
}

fn unpacked(file: Reader, packing: Packing) -> Result<Text> {
    let buffered = || BufReader::with_capacity(BUFFER_BYTES, file.clone().stream());
    Ok(match packing {
        Packing::None => Box::new(file.stream()),
        Packing::Gzip => Box::new(Unpacked(flate2::bufread::MultiGzDecoder::new(buffered()))),
        Packing::Zstd => Box::new(Unpacked(zstd::Decoder::with_buffer(buffered())?)),
    })
}

impl Decoding {
    /// A byte-order mark overrules `encoding`.
    pub fn detect(file: &Reader, encoding: Option<&str>) -> Result<Self> {
        let named = |label: &str| {
            Encoding::for_label(label.as_bytes())
                .ok_or_else(|| invalid_option("encoding", "a name such as 'latin1'"))
        };
        let named = encoding.map_or(Ok(UTF_8), named)?;
        let mut start = file.read(0, file.bytes().min(10) as usize)?;
        let refuse = |name: &str| {
            Err(Error::unsupported(format_args!("{name} compression"))
                .with_hint("Use gzip or zstd."))
        };
        let packing = match start[..] {
            [0x1f, 0x8b, ..] => Packing::Gzip,
            // The second is a frame to skip, with which parallel compressors start.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Packing::Zstd,
            [b'B', b'Z', b'h', _, 0x31, 0x41, 0x59, ..] => return refuse("bzip2"),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => return refuse("xz"),
            [b'P', b'K', 3, 4, ..] => return refuse("zip"),
            _ => Packing::None,
        };
        if packing != Packing::None {
            start.clear();
            unpacked(file.clone(), packing)?.take(3).read_to_end(&mut start)?;
        }
        let (encoding, mark) = Encoding::for_bom(&start).unwrap_or((named, 0));
        Ok(Self { packing, encoding, mark: mark as u64 })
    }

    /// Where the text starts in the file, if it is there as it is.
    pub fn start(&self) -> Option<u64> {
        (self.packing == Packing::None && self.encoding == UTF_8).then_some(self.mark)
    }

    pub fn text(&self, file: Reader) -> Result<Text> {
        let mut bytes = unpacked(file, self.packing)?;
        bytes.read_exact(&mut vec![0; self.mark as usize])?;
        Ok(match self.encoding == UTF_8 {
            true => bytes,
            false => {
                Box::new(DecodeReaderBytesBuilder::new().encoding(Some(self.encoding)).build(bytes))
            }
        })
    }
}
