//! An S3-compatible bucket behind the local store. An entry's files lie under `PREFIX/KEY/`.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;

use super::manifest::{self, Manifest};
use super::store::{self, EntryError, Store};

pub const SCHEME: &str = "s3://";
/// Larger files travel in parts of this size.
const PART: usize = 16 << 20;
const LARGEST_MANIFEST: u64 = 1 << 24;

pub struct Bucket {
    pub url: String,
    prefix: Path,
    client: AmazonS3,
    runtime: Runtime,
    /// Why it is of no use for the rest of the run. Each further try would cost its timeouts.
    down: RefCell<Option<String>>,
}

/// Why an entry did not come, or go.
pub enum BucketError {
    EntryError(EntryError),
    /// The bucket or the local disk failed.
    Failed(String),
}

impl Bucket {
    /// Makes no request. The endpoint and the credentials come from the `AWS_*` variables.
    pub fn open(url: &str) -> Result<Self, String> {
        let refuse = |why: String| format!("cannot use {url}: {why}");
        let place = url.strip_prefix(SCHEME).unwrap_or(url);
        let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
        if name.is_empty()
            || !name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        {
            return Err(refuse("write it as s3://BUCKET/PREFIX".into()));
        }
        #[allow(
            deprecated,
            reason = "its successor is a large C library, for a cache of test results"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let retry = RetryConfig {
            max_retries: 2,
            retry_timeout: Duration::from_secs(20),
            ..Default::default()
        };
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(name)
            .with_retry(retry);
        let endpoints = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
        if let Some(endpoint) = endpoints
            .iter()
            .find_map(|key| builder.get_config_value(key))
        {
            let scheme = reqwest::Url::parse(&endpoint)
                .ok()
                .filter(|own| own.has_host())
                .map(|own| own.scheme().to_owned());
            let plain = match scheme.as_deref() {
                Some(scheme @ ("http" | "https")) => scheme == "http",
                _ => {
                    return Err(refuse(format!(
                        "the endpoint `{endpoint}` is no http:// or https:// URL"
                    )));
                }
            };
            builder = builder.with_config(
                AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp),
                plain.to_string(),
            );
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        Ok(Self {
            url: url.into(),
            prefix: Path::parse(prefix).map_err(|error| refuse(error.to_string()))?,
            client: builder.build().map_err(|error| refuse(error.to_string()))?,
            runtime: runtime.map_err(|error| refuse(error.to_string()))?,
            down: RefCell::default(),
        })
    }

    fn path(&self, key: &str, file: &str) -> Path {
        self.prefix.clone().join(key).join(file)
    }

    fn request<T>(
        &self,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, BucketError> {
        if let Some(why) = &*self.down.borrow() {
            return Err(BucketError::Failed(why.clone()));
        }
        self.runtime.block_on(request).map_err(|error| {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |own| own.source());
            let cause = causes.last().map_or(String::new(), ToString::to_string);
            let why = format!(
                "{} failed: {}",
                self.url,
                cause.split_whitespace().collect::<Vec<_>>().join(" ")
            );
            match error {
                object_store::Error::NotFound { .. } if !why.contains("NoSuchBucket") => {
                    BucketError::EntryError(EntryError::Missing)
                }
                // A bucket that refuses a write may still be read.
                object_store::Error::PermissionDenied { .. } => BucketError::Failed(why),
                _ => BucketError::Failed(self.down.borrow_mut().insert(why).clone()),
            }
        })
    }

    pub fn keys(&self) -> Result<Vec<String>, BucketError> {
        let listed = self.request(self.client.list_with_delimiter(Some(&self.prefix)))?;
        let names = listed.common_prefixes.iter().filter_map(Path::filename);
        Ok(names
            .filter(|name| store::is_key(name))
            .map(Into::into)
            .collect())
    }

    /// An entry's manifest, and its text.
    pub fn manifest(&self, key: &str) -> Result<(Manifest, Vec<u8>), BucketError> {
        let path = self.path(key, manifest::FILE);
        let found = self.request(self.client.get(&path))?;
        if found.meta.size > LARGEST_MANIFEST {
            return Err(BucketError::EntryError(EntryError::Damaged(
                "its manifest is far too large".into(),
            )));
        }
        let bytes = self.request(found.bytes())?;
        Ok((
            store::checked(&bytes, key).map_err(BucketError::EntryError)?,
            bytes.into(),
        ))
    }

    /// Copies an entry into the store, if every byte of it is sound.
    pub fn pull(&self, manifest: &Manifest, text: &[u8], store: &Store) -> Result<(), BucketError> {
        let unwritable = |error| {
            BucketError::Failed(format!("cannot write to {}: {error}", store.root.display()))
        };
        let draft = store.draft().map_err(unwritable)?;
        for name in manifest.files.keys() {
            let path = self.path(&manifest.key, name);
            let size = self
                .request(self.client.head(&path))
                .map_err(|miss| match miss {
                    BucketError::EntryError(_) => {
                        BucketError::EntryError(EntryError::Damaged(format!("{name} is missing")))
                    }
                    failed => failed,
                })?;
            let mut file = File::create(draft.path().join(name)).map_err(unwritable)?;
            for start in (0..size.size).step_by(PART) {
                let range = start..size.size.min(start + PART as u64);
                file.write_all(&self.request(self.client.get_range(&path, range))?)
                    .map_err(unwritable)?;
            }
        }
        store::open(draft.path(), manifest.clone()).map_err(BucketError::EntryError)?;
        store
            .commit(&draft, &manifest.key, text)
            .map_err(unwritable)
    }

    /// Copies an entry from the store. Its manifest goes last, so that no reader finds half of it.
    pub fn push(&self, manifest: &Manifest, store: &Store) -> Result<(), BucketError> {
        let folder = store.folder(&manifest.key);
        let unreadable =
            |error| BucketError::Failed(format!("cannot read {}: {error}", folder.display()));
        let text = fs::read(folder.join(manifest::FILE)).map_err(unreadable)?;
        for name in manifest.files.keys() {
            self.put(
                &self.path(&manifest.key, name),
                &store::map(&folder.join(name)).map_err(unreadable)?,
            )?;
        }
        self.put(&self.path(&manifest.key, manifest::FILE), &text)
    }

    fn put(&self, path: &Path, bytes: &[u8]) -> Result<(), BucketError> {
        if bytes.len() <= PART {
            return self
                .request(self.client.put(path, bytes.to_vec().into()))
                .map(drop);
        }
        let mut upload = self.request(self.client.put_multipart(path))?;
        let sent = bytes
            .chunks(PART)
            .try_for_each(|part| self.request(upload.put_part(part.to_vec().into())));
        sent.and_then(|()| self.request(upload.complete()).map(drop))
            .inspect_err(|_| drop(self.request(upload.abort())))
    }
}

impl BucketError {
    /// In a sentence about this bucket.
    pub fn describe(self, bucket: &Bucket) -> String {
        match self {
            Self::EntryError(absent) => format!("the golden in {} is {absent}", bucket.url),
            Self::Failed(why) => why,
        }
    }
}
