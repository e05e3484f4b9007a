//! Proving that a cache is current when its watch says nothing, by comparing versions with a list of metadata.
//!
//! A quiet watch and a frozen one look alike: neither reaches the server's version, which all resources share.

use trimtab_wire::{Encoding, Format, Object};

use super::Pages;
use crate::{
    ErrorKind, Key,
    cache::{Cache, Partition, Query},
};

/// Whether `part` of `cache`, whose watch must be closed, holds exactly what the server does.
pub(super) async fn is_current(cache: &Cache, part: &Partition, protobuf: bool) -> Result<bool, ErrorKind> {
    let query = Query { metadata_only: true, ..cache.query.clone() };
    let protobuf = protobuf && query.may_use_protobuf(&cache.api).await?;
    let pages = Pages { api: &cache.api, query: &query, part, protobuf, paged: true };
    let (mut listed, mut held, mut formats) = (0, 0, None::<(Encoding, Format)>);
    let compare = |encoding, bytes: &[u8]| {
        formats.take_if(|(known, _)| *known != encoding);
        let (_, format) = match &mut formats {
            Some(known) => known,
            unknown => unknown.insert((encoding, query.format(encoding)?)),
        };
        let header = Object::new(format, bytes).header().map_err(ErrorKind::decode)?;
        let key = Key::new(&header.namespace, &header.name);
        listed += 1;
        held += usize::from(cache.holds(&key, &header.uid, &header.resource_version));
        Ok(())
    };
    pages.read(compare).await?;
    Ok(held == listed && listed == cache.count(part))
}
