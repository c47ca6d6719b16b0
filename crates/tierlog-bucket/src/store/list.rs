//! Listings.

use std::collections::{BTreeMap, HashSet};

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use object_store::ObjectMeta;
use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use tierlog_core::{Result, err};

use super::{Failure, KEYS_PER_REQUEST, Listed, RequestKind, Store};

/// Enough for 100 million objects and delete markers in one folder.
const MAX_PAGES: usize = 100_000;

/// Objects' sizes by their whole keys.
type Sizes = BTreeMap<Path, u64>;

impl Store {
    /// The objects in a folder whose names sort after `after`, in order.
    pub fn list<'a>(&'a self, folder: &'a str, after: Option<&'a str>) -> BoxFuture<'a, Result<Vec<Listed>>> {
        Box::pin(async move {
            let start = after.map(|after| self.path(&format!("{folder}/{after}")));
            let sizes = match self.inner.backend.cloud() {
                Some(_) => self.list_pages(folder, start.as_ref()).await,
                None => self.list_stream(folder, start.as_ref()).await,
            };
            let prefix = format!("{}/", self.path(folder));
            let listed = sizes.map_err(|failure| self.to_error(folder, failure))?.into_iter();
            // The marker that a console makes for the folder itself is no object in it, and lacks the prefix's slash.
            let listed = listed.filter_map(|(key, size)| {
                Some(Listed { name: key.as_ref().strip_prefix(&prefix)?.to_owned(), size })
            });
            Ok(listed.filter(|object| after.is_none_or(|after| object.name.as_str() > after)).collect())
        })
    }

    /// The names of the objects and folders that lie directly under the prefix.
    pub async fn top_level(&self) -> Result<Vec<String>> {
        let backend = &self.inner.backend;
        let listing = self.retry("", |attempt| {
            attempt.request(RequestKind::List, backend.objects().list_with_delimiter(Some(&backend.prefix)))
        });
        let listing = listing.await.map_err(|failure| self.to_error("its listing", failure))?;
        let paths = listing.objects.into_iter().map(|object| object.location).chain(listing.common_prefixes);
        let inside = paths.filter(|path| *path != backend.prefix);
        Ok(inside.filter_map(|path| path.filename().map(str::to_owned)).collect())
    }

    /// Each page has its own timeout and attempts. The delete markers of a versioned bucket can fill minutes of
    /// pages that hold no object, so a wait for the next object could time out on every attempt.
    async fn list_pages(&self, folder: &str, start: Option<&Path>) -> Result<Sizes, Failure> {
        let cloud = self.inner.backend.cloud().expect("only a cloud lists in pages");
        let prefix = format!("{}/", self.path(folder));
        let mut options = PaginatedListOptions { offset: start.map(Path::to_string), ..Default::default() };
        let mut sizes = Sizes::new();
        let mut tokens = HashSet::new();
        loop {
            let page = self.retry(folder, |attempt| {
                attempt.request(RequestKind::List, cloud.list_paginated(Some(&prefix), options.clone()))
            });
            let page = page.await?;
            for object in page.result.objects {
                self.add_to_listing(&mut sizes, object, folder)?;
            }
            let Some(token) = page.page_token.filter(|token| !token.is_empty()) else { return Ok(sizes) };
            if !tokens.insert(token.clone()) || tokens.len() >= MAX_PAGES {
                return Err(Failure::Other(err!(
                    Unavailable,
                    "{self} gives a listing of {folder} that never ends"
                )));
            }
            options.page_token = Some(token);
        }
    }

    async fn list_stream(&self, folder: &str, start: Option<&Path>) -> Result<Sizes, Failure> {
        let objects = self.inner.backend.objects();
        let prefix = &self.path(folder);
        let listing = self.retry(folder, |attempt| async move {
            let mut stream = match start {
                Some(start) => objects.list_with_offset(Some(prefix), start),
                None => objects.list(Some(prefix)),
            };
            let mut sizes = Sizes::new();
            self.count(|requests| requests.list += 1);
            while let Some(object) = attempt.step(stream.try_next()).await? {
                self.add_to_listing(&mut sizes, object, folder)?;
                if sizes.len().is_multiple_of(KEYS_PER_REQUEST) {
                    self.count(|requests| requests.list += 1);
                }
            }
            Ok(sizes)
        });
        listing.await
    }

    fn add_to_listing(&self, sizes: &mut Sizes, object: ObjectMeta, folder: &str) -> Result<(), Failure> {
        match sizes.insert(object.location, object.size) {
            // A server that ignores the continuation token would give its first page for ever.
            Some(_) => Err(Failure::Other(err!(Unavailable, "{self} lists an object of {folder} twice"))),
            None => Ok(()),
        }
    }
}
