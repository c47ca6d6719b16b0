//! The body of a value from format 2 on: tagged sections, back to back.
//!
//! ```text
//! 0 tag, 4 letters     4 flags u8 (1: must be understood)     5 length u32     9 content, a value
//! ```
//!
//! A reader refuses a section that it does not know and must understand. It skips any other that it does not know,
//! and drops it when it writes the value again. So only what can be rebuilt, or done without, may be skippable.

use bytes::{Buf, BufMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Result, err};

const HEADER_BYTES: usize = 9;
const MUST_UNDERSTAND_FLAG: u8 = 1;

/// A section's name.
pub type Tag = [u8; 4];

/// What a reader does with a section that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// It refuses the whole value.
    MustUnderstand,
    /// It skips the section.
    MaySkip,
}

/// Sections that are being written.
#[derive(Debug, Default)]
pub struct SectionsBuilder(Vec<u8>);

impl SectionsBuilder {
    /// Adds one. No tag may come twice.
    pub fn add(&mut self, tag: Tag, need: Need, content: &impl Serialize) {
        let content = postcard::to_stdvec(content).expect("stored types can be encoded");
        self.0.put_slice(&tag);
        self.0.put_u8(if need == Need::MustUnderstand { MUST_UNDERSTAND_FLAG } else { 0 });
        self.0.put_u32_le(u32::try_from(content.len()).expect("the limits keep a section far smaller"));
        self.0.put_slice(&content);
    }

    /// The body.
    pub fn finish(self) -> Vec<u8> {
        self.0
    }
}

/// Sections that are being read.
#[derive(Debug)]
pub struct Sections<'a> {
    unread: Vec<Section<'a>>,
}

#[derive(Debug)]
struct Section<'a> {
    tag: Tag,
    need: Need,
    content: &'a [u8],
}

impl<'a> Sections<'a> {
    /// The most in one value, which bounds the work on a damaged one.
    const LIMIT: usize = 256;

    /// Has `read` take what it knows from a body, and refuses what is left and must be understood.
    pub fn read<T>(body: &'a [u8], read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut sections = Self::split(body)?;
        let value = read(&mut sections)?;
        match sections.unread.iter().find(|section| section.need == Need::MustUnderstand) {
            None => Ok(value),
            Some(unknown) => Err(err!(
                Unsupported,
                "it has a section {} that this tierlog does not know: upgrade",
                unknown.tag.escape_ascii()
            )),
        }
    }

    /// Takes a section that may be absent.
    pub fn optional<T: DeserializeOwned>(&mut self, tag: Tag) -> Result<Option<T>> {
        let Some(index) = self.unread.iter().position(|section| section.tag == tag) else { return Ok(None) };
        let content = super::parse(self.unread.remove(index).content);
        content.map(Some).map_err(|error| error.context(format_args!("its section {}", tag.escape_ascii())))
    }

    /// Takes a section that must be there. Every later release of the format has to go on writing it.
    pub fn required<T: DeserializeOwned>(&mut self, tag: Tag) -> Result<T> {
        self.optional(tag)?.ok_or_else(|| err!(Damaged, "it lacks its section {}", tag.escape_ascii()))
    }

    fn split(mut body: &'a [u8]) -> Result<Self> {
        let mut unread = Vec::<Section<'a>>::new();
        while !body.is_empty() {
            let cut_short = || err!(Damaged, "a section of it is cut short");
            let mut header = body.split_off(..HEADER_BYTES).ok_or_else(cut_short)?;
            let tag = header.get_u32().to_be_bytes();
            let need = if header.get_u8() & MUST_UNDERSTAND_FLAG == 0 {
                Need::MaySkip
            } else {
                Need::MustUnderstand
            };
            let content = body.split_off(..header.get_u32_le() as usize).ok_or_else(cut_short)?;
            if unread.len() == Self::LIMIT || unread.iter().any(|section| section.tag == tag) {
                return Err(err!(Damaged, "it has a section twice, or over {} of them", Self::LIMIT));
            }
            unread.push(Section { tag, need, content });
        }
        Ok(Self { unread })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    fn with_another(tag: Tag, need: Need) -> Vec<u8> {
        let mut sections = SectionsBuilder::default();
        sections.add(tag, need, &"later");
        sections.add(*b"KNOW", Need::MustUnderstand, &7_u8);
        sections.finish()
    }

    fn read(body: &[u8]) -> Result<u8, ErrorKind> {
        Sections::read(body, |sections| sections.required(*b"KNOW")).map_err(|error| error.kind())
    }

    #[test]
    fn the_layout_never_changes() {
        assert_eq!(with_another(*b"NEWS", Need::MaySkip), b"NEWS\0\x06\0\0\0\x05laterKNOW\x01\x01\0\0\0\x07");
    }

    #[test]
    fn an_unknown_section_is_skipped_or_refused_as_its_writer_says() {
        assert_eq!(read(&with_another(*b"NEWS", Need::MaySkip)), Ok(7));
        assert_eq!(read(&with_another(*b"NEWS", Need::MustUnderstand)), Err(ErrorKind::Unsupported));
    }

    #[test]
    fn a_body_that_is_truncated_anywhere_or_repeats_a_tag_is_damaged() {
        let body = with_another(*b"NEWS", Need::MaySkip);
        for length in 0..body.len() {
            assert_eq!(read(&body[..length]), Err(ErrorKind::Damaged), "{length}");
        }
        assert_eq!(read(&with_another(*b"KNOW", Need::MaySkip)), Err(ErrorKind::Damaged));
    }
}
