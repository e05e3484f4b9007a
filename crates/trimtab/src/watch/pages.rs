//! A consistent list, page by page, handing on each item as its bytes arrive.

use std::time::Duration;

use tokio::time::timeout;
use trimtab_wire::{Encoding, ListDecoder, ListMeta};

use crate::{
    ErrorKind,
    cache::{Partition, Query},
    client::{ApiClient, request::Call},
};

/// The longest that a whole list may take, however steadily it trickles.
pub(super) const LIST_DEADLINE: Duration = Duration::from_mins(10);

pub(crate) struct Pages<'a> {
    pub(crate) api: &'a ApiClient,
    pub(crate) query: &'a Query,
    pub(crate) part: &'a Partition,
    pub(crate) protobuf: bool,
    pub(crate) paged: bool,
}

impl Pages<'_> {
    /// Reads every item, and returns the list's resourceVersion. It is a consistent read, on any API server.
    pub(crate) async fn read(
        &self,
        mut item: impl FnMut(Encoding, &[u8]) -> Result<(), ErrorKind>,
    ) -> Result<String, ErrorKind> {
        let limit = if self.paged { self.api.settings().page_size.to_string() } else { String::new() };
        let all = async {
            let mut token = String::new();
            loop {
                let page = self.page(&[("limit", &limit), ("continue", &token)], &mut item).await?;
                match page.continue_token {
                    Some(next) => token = next,
                    None => return Ok(page.resource_version),
                }
            }
        };
        timeout(LIST_DEADLINE, all).await.map_err(|_| ErrorKind::Timeout(LIST_DEADLINE))?
    }

    pub(super) async fn current_version(&self) -> Result<String, ErrorKind> {
        Ok(self.page(&[("limit", "1")], &mut |_, _| Ok(())).await?.resource_version)
    }

    async fn page(
        &self,
        parameters: &[(&str, &str)],
        item: &mut impl FnMut(Encoding, &[u8]) -> Result<(), ErrorKind>,
    ) -> Result<ListMeta, ErrorKind> {
        let accept = self.query.accept(self.protobuf, true);
        let mut reply = self.api.open(&Call::stream(self.query.uri(self.part, parameters)?, &accept)).await?;
        let mut decoder = ListDecoder::new(reply.encoding);
        let silence = self.api.settings().request_timeout;
        while let Some(chunk) =
            timeout(silence, reply.chunk()).await.map_err(|_| ErrorKind::Timeout(silence))??
        {
            decoder.push(&chunk);
            while let Some(bytes) = decoder.next_item().map_err(ErrorKind::decode)? {
                item(reply.encoding, bytes)?;
            }
        }
        // A truncated list is a transport error, and must not cause a fallback to JSON.
        decoder.finish().map_err(|error| ErrorKind::Transport(Box::new(error)))
    }
}
