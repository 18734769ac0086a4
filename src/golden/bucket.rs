//! An S3-compatible bucket behind the local store. An entry's files lie under `PREFIX/KEY/`.

use std::cell::OnceCell;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path as ObjectPath;
use object_store::{ClientConfigKey, MultipartUpload, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;

use super::error::{Damage, EntryError};
use super::manifest::{self, Manifest};
use super::store::{self, Store};

pub const SCHEME: &str = "s3://";
/// A larger file travels in parts of this many bytes.
const PART_SIZE: usize = 16 << 20;
const LARGEST_MANIFEST: u64 = 1 << 24;

pub struct Bucket {
    pub url: String,
    prefix: ObjectPath,
    client: AmazonS3,
    runtime: Runtime,
    /// Why the bucket is of no use for the rest of the run. Each further try would cost its timeouts.
    outage: OnceCell<String>,
}

/// The error of one of the libraries that a client is built from.
type Cause = Box<dyn Error + Send + Sync>;

/// Why a URL gives no bucket.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot use {url}: write it as s3://BUCKET/PREFIX")]
    Name { url: String },
    #[error("cannot use {url}: the endpoint `{endpoint}` is no http:// or https:// URL")]
    Endpoint { url: String, endpoint: String },
    #[error("cannot use {url}: {source}")]
    Client { url: String, source: Cause },
}

/// Why an entry was not copied.
#[derive(Debug, thiserror::Error)]
pub enum BucketError {
    /// Something is wrong with this entry, and others may still be copied.
    #[error(transparent)]
    EntryError(#[from] EntryError),
    #[error(transparent)]
    Failed(#[from] TransferError),
}

/// A failure of the bucket or of the local disk.
#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("{url} failed: {cause}")]
    Request { url: String, cause: String },
    #[error("{url} failed: {cause}")]
    Denied { url: String, cause: String },
    #[error("cannot read {folder}: {source}")]
    Read { folder: PathBuf, source: io::Error },
    #[error("cannot write to {store}: {source}")]
    Write { store: PathBuf, source: io::Error },
}

impl From<Damage> for BucketError {
    fn from(damage: Damage) -> Self {
        Self::EntryError(damage.into())
    }
}

impl BucketError {
    /// The error as a sentence about this bucket.
    pub fn describe(self, bucket: &Bucket) -> String {
        match self {
            Self::EntryError(error) => format!("the golden in {} is {error}", bucket.url),
            Self::Failed(error) => error.to_string(),
        }
    }
}

impl Bucket {
    /// This makes no request. The endpoint and the credentials come from the `AWS_*` variables.
    pub fn open(url: &str) -> Result<Self, OpenError> {
        let location = url.strip_prefix(SCHEME).unwrap_or(url);
        let (name, prefix) = location.split_once('/').unwrap_or((location, ""));
        if !is_bucket_name(name) {
            return Err(OpenError::Name { url: url.into() });
        }
        let builder = client_builder(name, url)?;
        Self::build(url, prefix, builder).map_err(|source| OpenError::Client {
            url: url.into(),
            source,
        })
    }

    fn build(url: &str, prefix: &str, client: AmazonS3Builder) -> Result<Self, Cause> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        Ok(Self {
            url: url.into(),
            prefix: ObjectPath::parse(prefix)?,
            client: client.build()?,
            runtime: runtime.enable_all().build()?,
            outage: OnceCell::new(),
        })
    }

    /// The keys of the bucket's entries.
    pub fn keys(&self) -> Result<Vec<String>, BucketError> {
        let listing = self.request(self.client.list_with_delimiter(Some(&self.prefix)))?;
        let folders = listing.common_prefixes.iter();
        let names = folders.filter_map(ObjectPath::filename);
        let keys = names.filter(|name| store::is_key(name));
        Ok(keys.map(String::from).collect())
    }

    /// An entry's manifest, and its text.
    pub fn manifest(&self, key: &str) -> Result<(Manifest, Vec<u8>), BucketError> {
        let path = self.object_path(key, manifest::FILE);
        let object = self.request(self.client.get(&path))?;
        if object.meta.size > LARGEST_MANIFEST {
            return Err(Damage::ManifestTooLarge.into());
        }
        let text = self.request(object.bytes())?;
        let manifest = store::parse_manifest(&text, key)?;
        Ok((manifest, text.into()))
    }

    /// Copies an entry into the store, if every byte of it is sound. `text` is its manifest's.
    pub fn pull(&self, manifest: &Manifest, text: &[u8], store: &Store) -> Result<(), BucketError> {
        let unwritable = |source| TransferError::Write {
            store: store.root.clone(),
            source,
        };
        let draft = store.draft().map_err(unwritable)?;
        for name in manifest.files.keys() {
            let path = self.object_path(&manifest.key, name);
            let size = match self.request(self.client.head(&path)) {
                Ok(meta) => meta.size,
                Err(BucketError::EntryError(_)) => {
                    return Err(Damage::MissingFile { file: name.clone() }.into());
                }
                Err(error) => return Err(error),
            };
            let mut file = File::create(draft.path().join(name)).map_err(unwritable)?;
            for start in (0..size).step_by(PART_SIZE) {
                let end = size.min(start + PART_SIZE as u64);
                let part = self.request(self.client.get_range(&path, start..end))?;
                file.write_all(&part).map_err(unwritable)?;
            }
        }
        store::open_folder(draft.path(), manifest.clone())?;
        store
            .commit(&draft, &manifest.key, text)
            .map_err(unwritable)?;
        Ok(())
    }

    /// Copies an entry from the store. Its manifest goes last, so that no reader finds half of it.
    pub fn push(&self, manifest: &Manifest, store: &Store) -> Result<(), BucketError> {
        let folder = store.folder(&manifest.key);
        let unreadable = |source| TransferError::Read {
            folder: folder.clone(),
            source,
        };
        let text = fs::read(folder.join(manifest::FILE)).map_err(unreadable)?;
        for name in manifest.files.keys() {
            let bytes = store::load(&folder.join(name)).map_err(unreadable)?;
            self.upload(&self.object_path(&manifest.key, name), &bytes)?;
        }
        self.upload(&self.object_path(&manifest.key, manifest::FILE), &text)
    }

    fn object_path(&self, key: &str, file: &str) -> ObjectPath {
        self.prefix.clone().join(key).join(file)
    }

    fn upload(&self, path: &ObjectPath, bytes: &[u8]) -> Result<(), BucketError> {
        if bytes.len() <= PART_SIZE {
            self.request(self.client.put(path, bytes.to_vec().into()))?;
            return Ok(());
        }
        let mut upload = self.request(self.client.put_multipart(path))?;
        let result = self.upload_parts(upload.as_mut(), bytes);
        if result.is_err() {
            // Parts that are left are billed, so this is tried even if the bucket seems down.
            let _ = self.runtime.block_on(upload.abort());
        }
        result
    }

    fn upload_parts(
        &self,
        upload: &mut dyn MultipartUpload,
        bytes: &[u8],
    ) -> Result<(), BucketError> {
        for part in bytes.chunks(PART_SIZE) {
            self.request(upload.put_part(part.to_vec().into()))?;
        }
        self.request(upload.complete())?;
        Ok(())
    }

    /// Makes a request and waits for it, unless an earlier one has found the bucket to be down.
    fn request<T>(
        &self,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, BucketError> {
        if let Some(cause) = self.outage.get() {
            return Err(self.failure(cause));
        }
        let error = match self.runtime.block_on(request) {
            Ok(response) => return Ok(response),
            Err(error) => error,
        };
        let cause = root_cause(&error);
        Err(match error {
            object_store::Error::NotFound { .. } if !cause.contains("NoSuchBucket") => {
                EntryError::Missing.into()
            }
            // A bucket that refuses a write may still be read.
            object_store::Error::PermissionDenied { .. } => {
                let url = self.url.clone();
                TransferError::Denied { url, cause }.into()
            }
            _ => self.failure(self.outage.get_or_init(|| cause)),
        })
    }

    fn failure(&self, cause: &str) -> BucketError {
        let url = self.url.clone();
        let cause = cause.into();
        TransferError::Request { url, cause }.into()
    }
}

fn is_bucket_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    !name.is_empty() && name.chars().all(is_allowed)
}

/// The settings of a client for the bucket `name`, as the environment gives them.
fn client_builder(name: &str, url: &str) -> Result<AmazonS3Builder, OpenError> {
    #[allow(
        deprecated,
        reason = "its successor is a large C library, for a cache of test results"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let retry = RetryConfig {
        max_retries: 2,
        // A request times out after 30 s, and this lets it be tried once more.
        retry_timeout: Duration::from_secs(45),
        ..RetryConfig::default()
    };
    let builder = AmazonS3Builder::from_env()
        .with_bucket_name(name)
        .with_retry(retry);

    let endpoint = builder
        .get_config_value(&AmazonS3ConfigKey::S3Endpoint)
        .or_else(|| builder.get_config_value(&AmazonS3ConfigKey::Endpoint));
    let Some(endpoint) = endpoint else {
        return Ok(builder);
    };
    let allow_http = match reqwest::Url::parse(&endpoint) {
        Ok(parsed) if parsed.has_host() && parsed.scheme() == "http" => "true",
        Ok(parsed) if parsed.has_host() && parsed.scheme() == "https" => "false",
        _ => {
            let url = url.into();
            return Err(OpenError::Endpoint { url, endpoint });
        }
    };
    let key = AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp);
    Ok(builder.with_config(key, allow_http))
}

/// The innermost cause of an error, on one line.
fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    let text = error.to_string();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
