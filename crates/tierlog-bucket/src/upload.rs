//! A leader's upload of an archive or an index run: the store's upload, and then the fencing check.

use bytes::Bytes;
use tierlog_core::Result;

use crate::Leadership;
use crate::layout::Object;
use crate::store::Upload;

/// An object on its way to the bucket. It appears whole at [`finish`](Self::finish), or not at all.
pub(crate) struct LeaderUpload {
    leader: Leadership,
    upload: Upload,
}

impl LeaderUpload {
    pub(crate) fn new(leader: &Leadership, object: Object) -> Self {
        Self { leader: leader.clone(), upload: Upload::new(&leader.store, leader.layout, object) }
    }

    /// The bytes written so far.
    pub(crate) fn size(&self) -> u64 {
        self.upload.size()
    }

    /// Adds bytes, and waits while too many are in flight.
    pub(crate) async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.upload.write(bytes).await
    }

    /// Completes the object, and gives its size.
    ///
    /// If the bucket's volume was unmounted, the object has gone to the empty directory under it, and a manifest
    /// that listed it would refer to nothing. So the fencing check follows, which fails wherever the claim is not.
    pub(crate) async fn finish(mut self) -> Result<u64> {
        let size = self.upload.complete().await?;
        self.leader.check().await?;
        Ok(size)
    }
}
