//! Blocking access to a folder of an object store.

use std::fmt;
use std::path::{Path as LocalPath, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use xxhash_rust::xxh3::xxh3_64;

use super::Segment;
use super::data_file::DataFile;
use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::{network, s3};

/// A folder whose files are on disk when a write returns. All but data files appear whole or not at all.
#[derive(Clone)]
pub struct Folder {
    store: Arc<dyn ObjectStore>,
    root: Path,
    /// The absolute path or the URL, for messages.
    shown: PathBuf,
    is_remote: bool,
}

impl Folder {
    /// The folder at a path, or at a `file:` or `s3:` URL. It is made by the first write.
    pub fn at(location: &LocalPath) -> Result<Self> {
        let text = location.to_string_lossy();
        if let Some(url) = s3::parse_url(&text) {
            let (bucket, root) = url?;
            let shown = format!("s3://{bucket}/{root}").into();
            return Ok(Self { store: s3::Access::default().client(bucket)?, root, shown, is_remote: true });
        }
        let path = match text.split_once("://") {
            Some(("file", path)) => LocalPath::new(path),
            Some((scheme, _)) => {
                bail!(Unsupported, "state in '{scheme}://' is not supported; use a local folder or 's3://'")
            }
            None => location,
        };
        let unusable = |cause: &dyn fmt::Display| error!(Invalid, "cannot keep state in {text}: {cause}");
        let shown = without_parent_steps(&std::path::absolute(path).map_err(|cause| unusable(&cause))?);
        let root = Path::from_absolute_path(&shown).map_err(|cause| unusable(&cause))?;
        Ok(Self { store: Arc::new(LocalFileSystem::new().with_fsync(true)), root, shown, is_remote: false })
    }

    pub fn child(&self, name: &str) -> Self {
        Self { store: Arc::clone(&self.store), root: self.path(name), shown: self.shown.join(name), ..*self }
    }

    fn wait<T>(&self, request: impl Future<Output = T>) -> T {
        if self.is_remote { network::wait(request) } else { network::block_on(request) }
    }

    fn path(&self, name: &str) -> Path {
        self.root.parts().chain(name.split('/').map(Into::into)).collect()
    }

    fn failure(&self, name: &str, cause: &object_store::Error) -> Error {
        let file = self.shown.join(name);
        match cause {
            object_store::Error::NotFound { .. } => error!(State, "{} is missing", file.display()),
            _ if self.is_remote => s3::failure(file.display(), cause),
            _ => error!(Transient, "cannot use {}: {cause}", file.display()),
        }
    }

    pub fn write(&self, name: &str, parts: Vec<Bytes>) -> Result<()> {
        let written = self.wait(self.store.put(&self.path(name), PutPayload::from_iter(parts)));
        written.map(drop).map_err(|cause| self.failure(name, &cause))
    }

    pub fn is_local(&self) -> bool {
        !self.is_remote
    }

    pub fn local_path(&self) -> Option<&LocalPath> {
        self.is_local().then_some(&self.shown)
    }

    pub(super) fn write_data(&self, name: &str, data: DataFile, spare: Option<&str>) -> Result<()> {
        if self.is_remote {
            return self.write(name, data.parts);
        }
        let (file, spare) = (self.shown.join(name), spare.map(|spare| self.shown.join(spare)));
        data.write_to(&file, spare.as_deref())
            .map_err(|cause| error!(Transient, "cannot use {}: {cause}", file.display()))
    }

    /// Makes a file. Returns false if it was there already.
    pub fn create(&self, name: &str, content: Bytes) -> Result<bool> {
        match self.wait(self.store.put_opts(&self.path(name), content.into(), PutMode::Create.into())) {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(cause) => Err(self.failure(name, &cause)),
        }
    }

    pub fn exists(&self, name: &str) -> Result<bool> {
        match self.wait(self.store.head(&self.path(name))) {
            Ok(_) => Ok(true),
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            Err(cause) => Err(self.failure(name, &cause)),
        }
    }

    pub fn read(&self, name: &str) -> Result<Bytes> {
        let path = self.path(name);
        self.wait(async { self.store.get(&path).await?.bytes().await }).map_err(|cause| self.failure(name, &cause))
    }

    pub fn read_if_there(&self, name: &str) -> Result<Option<Bytes>> {
        match self.read(name) {
            Err(missing) if missing.kind() == ErrorKind::State => Ok(None),
            read => read.map(Some),
        }
    }

    /// Reads a part of a file, and checks it.
    pub fn read_segment(&self, segment: &Segment) -> Result<Bytes> {
        let Segment { file, offset, length, checksum } = segment;
        let path = self.path(file);
        let size = self.wait(self.store.head(&path)).map_err(|cause| self.failure(file, &cause))?.size;
        let bytes = if *length == 0 || size < offset + length {
            Bytes::new()
        } else {
            self.wait(self.store.get_range(&path, *offset..offset + length))
                .map_err(|cause| self.failure(file, &cause))?
        };
        if xxh3_64(&bytes) != *checksum {
            bail!(
                State,
                "{} is damaged: the checksum of the part at byte {offset} is wrong",
                self.shown.join(file).display()
            );
        }
        Ok(bytes)
    }

    /// The names of the files below a subfolder, sorted.
    pub fn files(&self, subfolder: &str) -> Result<Vec<String>> {
        let listed = self.store.list(Some(&self.path(subfolder)));
        let files: Vec<_> = self.wait(listed.try_collect()).map_err(|cause| self.failure(subfolder, &cause))?;
        Ok(sorted_names(files.iter().map(|file| &file.location)))
    }

    /// The names of the subfolders, sorted.
    pub fn subfolders(&self) -> Result<Vec<String>> {
        let listed = self.wait(self.store.list_with_delimiter(Some(&self.root)));
        Ok(sorted_names(&listed.map_err(|cause| self.failure("", &cause))?.common_prefixes))
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        match self.wait(self.store.delete(&self.path(name))) {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(cause) => Err(self.failure(name, &cause)),
        }
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.display().fmt(f)
    }
}

fn sorted_names<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Vec<String> {
    let mut names: Vec<_> = paths.into_iter().filter_map(Path::filename).map(str::to_owned).collect();
    names.sort();
    names
}

/// An object store's paths cannot hold `..`, and the folder may not exist yet.
fn without_parent_steps(path: &LocalPath) -> PathBuf {
    let resolved = path.ancestors().find_map(|existing| {
        Some(existing.canonicalize().ok()?.components().chain(path.strip_prefix(existing).ok()?.components()).collect())
    });
    resolved.unwrap_or_else(|| path.to_owned())
}
