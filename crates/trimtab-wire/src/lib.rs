//! Kubernetes wire formats without I/O: framing, serde over protobuf, packing.
//!
//! [`ListDecoder`] and [`WatchDecoder`] cut a reply into objects as its bytes arrive. An [`Object`]
//! reads those bytes as any serde type, with the same result for protobuf as for JSON. A [`Packer`]
//! shrinks them for keeping.
//!
//! ```
//! use trimtab_wire::{Format, Object, Packer};
//!
//! #[derive(serde::Deserialize)]
//! struct View {
//!     kind: String,
//!     immutable: bool,
//! }
//!
//! let format = Format::protobuf("v1", "ConfigMap").expect("a built-in kind");
//! let object = Object::new(&format, b"\x0a\x05\x0a\x03web\x20\x01");
//! assert_eq!(object.header()?.name, "web");
//!
//! let mut stored = Vec::new();
//! object.normalize(false, &mut stored)?;
//! let packed = Packer::new().pack(&stored, None);
//!
//! let view: View = packed.with_bytes(|bytes| Object::new(&format, bytes).decode())??;
//! assert_eq!((view.kind.as_str(), view.immutable), ("ConfigMap", true));
//! # Ok::<(), trimtab_wire::Error>(())
//! ```

mod de;
mod error;
mod format;
mod frame;
mod header;
mod json;
mod normalize;
mod object;
mod pack;
mod proto;
mod table;
mod tree;

pub use error::Error;
pub use format::{Encoding, Format};
pub use frame::{EventKind, ListDecoder, ListMeta, MAX_OBJECT_BYTES, WatchDecoder, WatchEvent};
pub use header::Header;
pub use json::drop_managed_fields;
pub use object::Object;
pub use pack::{Packed, Packer};
pub use table::NEWEST_MINOR;
