//! JSON in gzip, as helm stores a release and the hub a revision.

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Serialize, de::DeserializeOwned};

/// A Secret holds 1 MiB, which real content unpacks to about a tenth of this.
const MAX_UNPACKED: usize = 64 << 20;

pub(crate) fn pack(content: &impl Serialize) -> Result<Vec<u8>, String> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    let json = serde_json::to_vec(content).map_err(|error| error.to_string())?;
    std::io::Write::write_all(&mut packer, &json)
        .and_then(|()| packer.finish())
        .map_err(|error| error.to_string())
}

/// Its errors quote nothing of the content.
pub(crate) fn unpack<T: DeserializeOwned>(packed: &[u8]) -> Result<T, String> {
    let json =
        trimtab::util::read_at_most(GzDecoder::new(packed), MAX_UNPACKED).map_err(|_| "it is not gzip")?;
    let json = json.ok_or_else(|| format!("it is larger than {} MiB", MAX_UNPACKED >> 20))?;
    serde_json::from_slice(&json).map_err(|error| format!("it is malformed at column {}", error.column()))
}
