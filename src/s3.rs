//! Access to S3 and the stores that are compatible with it, for files and for checkpoints.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::{ObjectStore, RetryConfig};

use crate::error::{Error, Result, bail, error};
use crate::options::Options;

/// A request that fails is tried again for this long. After that the job restarts.
const PATIENCE: Duration = Duration::from_secs(10);
/// Long enough to move a large file over a slow link.
const LONGEST_REQUEST: Duration = Duration::from_mins(10);

/// The bucket and the key of an `s3://` URL, or of Flink's `s3a://` and `s3p://`.
pub fn parse_url(url: &str) -> Option<Result<(&str, Path)>> {
    let (_, rest) = url.split_once("://").filter(|(scheme, _)| matches!(*scheme, "s3" | "s3a" | "s3p"))?;
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    Some(match Path::parse(key) {
        _ if bucket.contains([':', '@']) => Err(error!(Invalid, "an S3 URL starts with the bucket's name alone")),
        Ok(key) if !bucket.is_empty() => Ok((bucket, key)),
        _ => Err(error!(Invalid, "'{url}' is not a valid S3 URL")),
    })
}

/// What is not set here comes from the `AWS_*` environment variables.
#[derive(Default)]
pub struct Access(Vec<(AmazonS3ConfigKey, String)>);

impl Access {
    pub fn new(options: &Options) -> Result<Self> {
        use AmazonS3ConfigKey::{AccessKeyId, Endpoint, Region, SecretAccessKey, VirtualHostedStyleRequest};
        if options.text("s3.access-key").is_some() != options.text("s3.secret-key").is_some() {
            bail!(Invalid, "options 's3.access-key' and 's3.secret-key' go together")
        }
        let keys =
            [("endpoint", Endpoint), ("region", Region), ("access-key", AccessKeyId), ("secret-key", SecretAccessKey)];
        let given =
            keys.into_iter().filter_map(|(name, key)| Some((key, options.text(&format!("s3.{name}"))?.to_owned())));
        let style =
            options.flag("s3.path.style.access")?.map(|by_path| (VirtualHostedStyleRequest, (!by_path).to_string()));
        Ok(Self(given.chain(style).collect()))
    }

    /// Contacts nothing.
    pub fn client(&self, bucket: &str) -> Result<Arc<dyn ObjectStore>> {
        use object_store::ClientConfigKey::Timeout;
        let builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
        let builder = self.0.iter().fold(builder, |builder, (key, value)| builder.with_config(*key, value));
        let endpoint = builder.get_config_value(&AmazonS3ConfigKey::Endpoint).unwrap_or_else(|| "https://".into());
        if !["http://", "https://"].iter().any(|scheme| endpoint.starts_with(scheme)) {
            bail!(Invalid, "the S3 endpoint must start with https:// or http://")
        }
        let builder = builder
            .with_allow_http(endpoint.starts_with("http://"))
            .with_config(AmazonS3ConfigKey::Client(Timeout), format!("{}s", LONGEST_REQUEST.as_secs()))
            .with_retry(RetryConfig { max_retries: 5, retry_timeout: PATIENCE, ..RetryConfig::default() });
        Ok(Arc::new(builder.build().map_err(|cause| error!(Invalid, "cannot use S3: {cause}"))?))
    }
}

/// The error of a request about `place`. Only a refusal is taken to last.
pub fn failure(place: impl Display, cause: &object_store::Error) -> Error {
    use object_store::Error::{NotFound, PermissionDenied, Precondition, Unauthenticated};
    // The body of a refusal repeats the access key, so only its code is shown.
    let text = cause.to_string();
    let code = text.split_once("<Code>").and_then(|(_, rest)| Some(rest.split_once("</Code>")?.0));
    let is_refusal = ["400 Bad Request", "403 Forbidden", "404 Not Found"].iter().any(|status| text.contains(status));
    match (cause, code) {
        (_, Some(code)) if is_refusal && code != "RequestTimeout" => error!(External, "S3 refuses {place}: {code}"),
        (NotFound { .. }, _) => error!(External, "{place} does not exist"),
        (Precondition { .. }, _) => error!(External, "{place} was replaced while it was read"),
        (PermissionDenied { .. } | Unauthenticated { .. }, _) => error!(External, "S3 refuses access to {place}"),
        _ => error!(Transient, "cannot use {place}: {text}"),
    }
}
