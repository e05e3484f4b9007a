//! Chooses what each object is compressed against.

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::{Base, Block, Blocks, Packed, Scratch};
use crate::proto::put_varint;

/// LZ4 looks back no further than this, so a larger object gains nothing from a base.
const WINDOW: usize = 64 << 10;

/// A larger object is cut into blocks of this size.
pub(super) const BLOCK: usize = 32 << 10;

/// Its blocks are compressed only if a sample of this size shrinks by half. LZ4 is at its slowest on text that
/// it shrinks less, where it costs more than all the rest of a sync.
const SAMPLE: usize = 4 << 10;

/// With this many siblings a base is also kept uncompressed, which saves most of the work of a read.
const PLAIN_FROM_SIBLINGS: usize = 12;

/// A challenger for the kind's base is judged on this many objects.
const TRIAL_OBJECTS: usize = 8;

/// A trial takes every object at first, and in the end one in this many. So trials come to cost 3%,
/// and a burst of changes to one object cannot win one.
const LONGEST_STRIDE: usize = 32;

/// Compresses the objects of one kind against each other.
///
/// It holds no base alive: when the last [`Packed`] that uses one is dropped, the base and its entry
/// here are freed. Its one copy of an object is the next candidate for the kind's base.
#[derive(derive_more::Debug)]
#[debug("Packer {{ owners: {}, .. }}", owners.lock().len())]
pub struct Packer {
    shared: bool,
    kind: KindBase,
    owners: Arc<Owners>,
    /// Owners, and the blocks of large objects, are known by a hash. A collision costs only compression.
    hasher: foldhash::quality::RandomState,
}

type Owners = Mutex<HashMap<u64, Family>>;

/// What is known of one owner's objects.
#[derive(Clone, Default)]
struct Family {
    base: Weak<Base>,
    /// An earlier base. While it lives, the owner has other objects.
    previous_base: Weak<Base>,
    /// How many objects were packed since a base was last chosen on merit.
    packed: usize,
}

impl Family {
    /// Whether this looks like one object that keeps changing: several were packed, and one is left.
    /// Packing its next version against the last would keep both.
    fn is_single(&self) -> bool {
        self.packed > 1 && self.base.strong_count() == 1 && self.previous_base.strong_count() == 0
    }
}

/// An owner's entry in the map, which its base removes when it is dropped.
pub(super) struct Listing {
    owners: Weak<Owners>,
    key: u64,
}

impl Drop for Listing {
    fn drop(&mut self) {
        let Some(owners) = self.owners.upgrade() else { return };
        let mut owners = owners.lock();
        if owners.get(&self.key).is_some_and(|family| family.base.strong_count() == 0) {
            owners.remove(&self.key);
            if owners.len() < owners.capacity() / 4 {
                owners.shrink_to_fit();
            }
        }
    }
}

impl Packer {
    /// A packer whose objects share bases.
    pub fn new() -> Self {
        let hasher = foldhash::quality::RandomState::default();
        Self { shared: true, kind: KindBase::default(), owners: Arc::default(), hasher }
    }

    /// A packer for Secrets. Each object is compressed alone, so none outlives its deletion as a base,
    /// and no object's size depends on another's content. Only objects above 64 KiB share anything: whole blocks
    /// of 32 KiB that both of them contain.
    pub fn unshared() -> Self {
        Self { shared: false, ..Self::new() }
    }

    /// Packs one object. Objects with the same `owner` are taken to be alike.
    pub fn pack(&mut self, bytes: &[u8], owner: Option<&str>) -> Packed {
        Packed(match bytes.len() {
            ..=WINDOW if self.shared => Blocks::One(self.against_base(bytes, owner)),
            ..=WINDOW => Blocks::One(Block::alone(bytes)),
            _ => Blocks::Many(self.in_blocks(bytes)),
        })
    }

    /// Blocks are counted from the end, since copies of an object differ in their metadata, which comes first.
    fn in_blocks(&self, bytes: &[u8]) -> Box<[Block]> {
        let sample = &bytes[bytes.len() / 2..][..SAMPLE];
        let compresses = compress(sample, &[]).len() <= SAMPLE / 2;
        bytes.rchunks(BLOCK).rev().map(|block| self.intern(block, compresses)).collect()
    }

    fn intern(&self, bytes: &[u8], compresses: bool) -> Block {
        let key = self.hasher.hash_one(bytes);
        let known = self.owners.lock().get(&key).map(|family| family.base.clone());
        if let Some(known) = known.and_then(|base| base.upgrade()).map(Block::same_as)
            && known.unpack(&mut Scratch::take().0).is_ok_and(|theirs| theirs == bytes)
        {
            return known;
        }
        let (packed, plain) = if compresses {
            (Block::alone(bytes), OnceLock::new())
        } else {
            (Block::default(), Box::<[u8]>::from(bytes).into())
        };
        let base = Arc::new(Base { packed, plain, _listing: Some(self.listing(key)) });
        self.owners.lock().insert(key, Family { base: Arc::downgrade(&base), ..Family::default() });
        Block::same_as(base)
    }

    fn listing(&self, key: u64) -> Listing {
        Listing { owners: Arc::downgrade(&self.owners), key }
    }

    fn against_base(&mut self, bytes: &[u8], owner: Option<&str>) -> Block {
        let Some(owner) = owner else { return self.kind.pack(bytes) };
        let key = self.hasher.hash_one(owner);
        // The lock is never held while a base might be dropped, since that takes it too.
        let family = self.owners.lock().get_mut(&key).map(|family| {
            let before = family.clone();
            family.packed = family.packed.saturating_add(1);
            before
        });
        let family = family.unwrap_or_default();
        let single = family.is_single();
        if !single && let Some(packed) = family.base.upgrade().and_then(|base| against_sibling(bytes, base)) {
            return packed;
        }
        let listing = self.listing(key);
        let base =
            Arc::new(Base { packed: self.kind.pack(bytes), plain: OnceLock::new(), _listing: Some(listing) });
        let packed = if single { family.packed } else { 1 };
        let previous_base =
            if family.previous_base.strong_count() > 0 { family.previous_base } else { family.base };
        self.owners.lock().insert(key, Family { base: Arc::downgrade(&base), previous_base, packed });
        Block::same_as(base)
    }
}

impl Block {
    fn alone(bytes: &[u8]) -> Self {
        Self { base: None, data: compress(bytes, &[]) }
    }
}

impl Default for Packer {
    fn default() -> Self {
        Self::new()
    }
}

/// `None` if the object had better take the base's place.
fn against_sibling(bytes: &[u8], base: Arc<Base>) -> Option<Block> {
    let mut scratch = Scratch::take();
    let plain = match base.plain.get() {
        Some(plain) => plain,
        None => base.packed.unpack(&mut scratch.0).ok()?,
    };
    // The base lacks much of what its siblings will hold, as a pod does before it has a status.
    if bytes.len() > plain.len() + plain.len() / 5 {
        return None;
    }
    let data = compress(bytes, plain);
    // The siblings have drifted so far that the base saves little.
    let base_size = if base.packed.data.is_empty() { plain.len() / 2 } else { base.packed.data.len() };
    if data.len() > base_size - base_size / 4 {
        return None;
    }
    if Arc::strong_count(&base) >= PLAIN_FROM_SIBLINGS {
        base.plain.get_or_init(|| plain.into());
    }
    Some(Block { base: Some(base), data })
}

/// The base of the whole kind. The first object gets the job, and loses it to any that does better.
#[derive(Default)]
struct KindBase {
    base: Weak<Base>,
    trial: Option<Trial>,
    stride: usize,
    /// How many objects go by before the next that a trial takes.
    skip: usize,
}

struct Trial {
    challenger: Box<[u8]>,
    objects: usize,
    /// What the objects came to against each.
    holder_bytes: usize,
    challenger_bytes: usize,
}

impl KindBase {
    fn pack(&mut self, bytes: &[u8]) -> Block {
        let Some(base) = self.base.upgrade() else {
            *self = Self { stride: 1, ..Self::default() };
            return Block::same_as(self.appoint(bytes.into()));
        };
        let data = compress(bytes, base.plain.get().map_or(&[], |plain| plain));
        match self.judge(bytes, data.len()) {
            Some(winner) => Block { data: compress(bytes, &winner), base: Some(self.appoint(winner)) },
            None => Block { base: Some(base), data },
        }
    }

    fn appoint(&mut self, plain: Box<[u8]>) -> Arc<Base> {
        let base = Arc::new(Base { packed: Block::default(), plain: plain.into(), _listing: None });
        self.base = Arc::downgrade(&base);
        base
    }

    /// Moves the trial on by one object, and returns the challenger if it has won.
    fn judge(&mut self, bytes: &[u8], holder_bytes: usize) -> Option<Box<[u8]>> {
        if self.skip > 0 {
            self.skip -= 1;
            return None;
        }
        self.skip = self.stride - 1;
        let Some(trial) = &mut self.trial else {
            self.trial =
                Some(Trial { challenger: bytes.into(), objects: 0, holder_bytes: 0, challenger_bytes: 0 });
            return None;
        };
        trial.objects += 1;
        trial.holder_bytes += holder_bytes;
        trial.challenger_bytes += compress(bytes, &trial.challenger).len();
        let trial = self.trial.take_if(|trial| trial.objects == TRIAL_OBJECTS)?;
        self.stride = LONGEST_STRIDE.min(self.stride * 2);
        // The old base stays for as long as its objects do, so a narrow win is not worth a change.
        (trial.challenger_bytes < trial.holder_bytes - trial.holder_bytes / 16).then_some(trial.challenger)
    }
}

fn compress(bytes: &[u8], dictionary: &[u8]) -> Box<[u8]> {
    let mut scratch = Scratch::take();
    let buffer = &mut scratch.0;
    buffer.resize(lz4_flex::block::get_maximum_output_size(bytes.len()).max(buffer.len()), 0);
    // This fails only for want of room. If it did, unpacking the block below would report it.
    let block = lz4_flex::block::compress_into_with_dict(bytes, buffer, dictionary)
        .map_or(&[0xff][..], |n| &buffer[..n]);
    let prefix = (bytes.len() | 1).ilog2() as usize / 7 + 1;
    let mut data = Vec::with_capacity(prefix + block.len());
    put_varint(bytes.len(), &mut data);
    data.extend_from_slice(block);
    data.into()
}
