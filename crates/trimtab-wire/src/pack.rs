//! Objects at rest, and how they are unpacked.
//!
//! An object is LZ4-compressed against a *base*: a sibling of the same owner, which is itself
//! compressed against one object of the kind. A base lives for as long as something is packed
//! against it, and no longer. [`packer`] chooses the bases.
//!
//! An object that is too large to gain from a base is cut into blocks, and equal blocks are stored once.

mod packer;

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

pub use packer::Packer;

use crate::Error;
use crate::proto::Reader;

/// A thread keeps buffers up to this size for the next read. It has room for an object and its base.
const POOLED_BYTES: usize = 128 << 10;

/// LZ4 takes its fast path only while it has this much room to spare.
const SLACK: usize = 64;

/// One object's bytes, compressed. It keeps its bases alive, and does not need its [`Packer`].
#[derive(derive_more::Debug)]
#[debug("{} packed bytes", self.blocks().iter().map(|it| it.data.len()).sum::<usize>())]
pub struct Packed(Blocks);

enum Blocks {
    One(Block),
    Many(Box<[Block]>),
}

#[derive(Default)]
struct Block {
    base: Option<Arc<Base>>,
    /// The plain length as a varint, then an LZ4 block. Empty if the bytes are those of the base.
    data: Box<[u8]>,
}

struct Base {
    packed: Block,
    /// Always set for a kind's base and an uncompressed block, and for an owner's once there are enough siblings to pay for it.
    plain: OnceLock<Box<[u8]>>,
    /// Dropping this takes the base out of its packer's map.
    _listing: Option<packer::Listing>,
}

impl Packed {
    /// Calls `read` with the bytes that were packed. It may unpack other objects in turn.
    ///
    /// The bytes are in a buffer of the thread's, so an object of up to 64 KiB costs no allocation.
    pub fn with_bytes<R>(&self, read: impl FnOnce(&[u8]) -> R) -> Result<R, Error> {
        let mut scratch = Scratch::take();
        match &self.0 {
            Blocks::One(block) => block.unpack(&mut scratch.0).map(read),
            Blocks::Many(blocks) => {
                let mut whole = Vec::with_capacity(blocks.len() * packer::BLOCK);
                for block in blocks {
                    whole.extend_from_slice(block.unpack(&mut scratch.0)?);
                }
                Ok(read(&whole))
            }
        }
    }

    /// The heap that this object holds, with its share of its bases. The share moves as siblings come
    /// and go, so sum it over the live objects when a total is needed, and keep no running total.
    pub fn heap_bytes(&self) -> usize {
        let list = if let Blocks::Many(blocks) = &self.0 { size_of_val(&**blocks) } else { 0 };
        list + self.blocks().iter().map(Block::heap_bytes).sum::<usize>()
    }

    fn blocks(&self) -> &[Block] {
        match &self.0 {
            Blocks::One(block) => std::slice::from_ref(block),
            Blocks::Many(blocks) => blocks,
        }
    }
}

impl Default for Packed {
    fn default() -> Self {
        Self(Blocks::One(Block::default()))
    }
}

const _: () = assert!(size_of::<Packed>() == size_of::<Block>(), "every cached object has one");

impl Block {
    fn heap_bytes(&self) -> usize {
        let share = |base: &Arc<Base>| {
            let counts = 2 * size_of::<usize>();
            let plain = base.plain.get().map_or(0, |plain| plain.len());
            (counts + size_of::<Base>() + plain + base.packed.heap_bytes()).div_ceil(Arc::strong_count(base))
        };
        self.data.len() + self.base.as_ref().map_or(0, share)
    }

    fn same_as(base: Arc<Base>) -> Self {
        Self { base: Some(base), data: Box::default() }
    }

    /// The plain length and the block.
    fn parts(&self) -> (usize, &[u8]) {
        let mut reader = Reader(&self.data);
        (reader.varint().and_then(|length| length.try_into().ok()).unwrap_or(0), reader.0)
    }

    /// How much buffer it takes to unpack this and the bases under it.
    fn room(&self) -> usize {
        let base = self.base.as_ref().filter(|base| base.plain.get().is_none());
        self.parts().0 + SLACK + base.map_or(0, |base| base.packed.room())
    }

    fn unpack<'a>(&'a self, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], Error> {
        buffer.resize(self.room().max(buffer.len()), 0);
        self.unpack_into(buffer)
    }

    fn unpack_into<'a>(&'a self, buffer: &'a mut [u8]) -> Result<&'a [u8], Error> {
        let corrupt = || Error::new("a packed object is corrupt");
        let (length, block) = self.parts();
        let (own, spare) = buffer.split_at_mut_checked(length + SLACK).ok_or_else(corrupt)?;
        let dictionary = match &self.base {
            Some(base) => {
                base.plain.get().map_or_else(|| base.packed.unpack_into(spare), |plain| Ok(plain))?
            }
            None => &[],
        };
        if block.is_empty() {
            return Ok(dictionary);
        }
        let written = lz4_flex::block::decompress_into_with_dict(block, own, dictionary);
        if written.is_ok_and(|written| written == length) { Ok(&own[..length]) } else { Err(corrupt()) }
    }
}

/// A buffer on loan from the thread's pool, which has one for each level of nested reads.
struct Scratch(Vec<u8>);

thread_local! {
    static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

impl Scratch {
    fn take() -> Self {
        Self(POOL.try_with(|pool| pool.borrow_mut().pop()).ok().flatten().unwrap_or_default())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.0.len() <= POOLED_BYTES + 3 * SLACK {
            // The pool is gone only while its thread ends, and then the buffer is not needed.
            let _ = POOL.try_with(|pool| pool.borrow_mut().push(std::mem::take(&mut self.0)));
        }
    }
}
