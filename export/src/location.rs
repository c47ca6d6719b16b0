//! Where a log or a table is, in a form in which two spellings of one place are equal.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use percent_encoding::percent_decode_str;
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    S3,
    Gcs,
    Azure,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// With its bucket's name. A directory has neither.
    bucket: Option<(Cloud, String)>,
    segments: Vec<String>,
}

impl Location {
    /// Reads what `--to` and `bucket.url` take. A directory need not exist yet.
    pub fn parse(typed: &str) -> Result<Self> {
        if !typed.contains("://") {
            return Self::of_directory(Path::new(typed));
        }
        let url = Url::parse(typed).context("it is not a URL")?;
        let cloud = match url.scheme() {
            "file" => {
                let path =
                    url.to_file_path().map_err(|()| anyhow!("it needs an absolute path: file:///dir"))?;
                return Self::of_directory(&path);
            }
            "s3" => Cloud::S3,
            "gs" => Cloud::Gcs,
            "az" => Cloud::Azure,
            other => bail!("it cannot start with {other}://; use a directory, s3://, gs:// or az://"),
        };
        let bucket = url.host_str().context("it names no bucket")?.to_owned();
        let path = percent_decode_str(url.path()).decode_utf8()?;
        Ok(Self { bucket: Some((cloud, bucket)), segments: segments(&path) })
    }

    /// Follows links as far as the path exists, so that none can hide that a place is inside the log.
    fn of_directory(path: &Path) -> Result<Self> {
        let mut resolved = PathBuf::new();
        for component in std::path::absolute(path)?.components() {
            if component == Component::ParentDir {
                resolved.pop();
            } else {
                resolved.push(component);
                resolved = resolved.canonicalize().unwrap_or(resolved);
            }
        }
        Ok(Self { bucket: None, segments: segments(resolved.to_str().context("its path is not UTF-8")?) })
    }

    /// Reads a location in a table's metadata, as any engine spells it. Those are not percent-encoded.
    pub fn in_metadata(text: &str) -> Option<Self> {
        let path = text.strip_prefix("file:").unwrap_or(text);
        if path.starts_with('/') {
            return Some(Self { bucket: None, segments: segments(path) });
        }
        let (scheme, rest) = text.split_once("://")?;
        let cloud = match scheme {
            "s3" | "s3a" | "s3n" => Cloud::S3,
            "gs" | "gcs" => Cloud::Gcs,
            "az" | "abfs" | "abfss" | "wasb" | "wasbs" => Cloud::Azure,
            _ => return None,
        };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let bucket = authority.split('@').next()?.to_owned();
        Some(Self { bucket: Some((cloud, bucket)), segments: segments(path) })
    }

    pub fn cloud(&self) -> Option<Cloud> {
        self.bucket.as_ref().map(|(cloud, _)| *cloud)
    }

    /// Whether `other` is this place, or lies under it. Endpoints are not compared, as one server has many names.
    pub fn contains(&self, other: &Self) -> bool {
        self.bucket == other.bucket && other.segments.starts_with(&self.segments)
    }

    /// The key of a file that metadata names, if it lies under this place.
    pub fn key_of(&self, path: &str) -> Option<String> {
        let file = Self::in_metadata(path).filter(|file| self.contains(file))?;
        let rest = &file.segments[self.segments.len()..];
        let stays_inside = !rest.is_empty() && rest.iter().all(|segment| segment != ".." && segment != ".");
        stays_inside.then(|| rest.join("/"))
    }
}

/// As engines expect it in a table's metadata.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.bucket {
            None => f.write_str("file://")?,
            Some((Cloud::S3, bucket)) => write!(f, "s3://{bucket}")?,
            Some((Cloud::Gcs, bucket)) => write!(f, "gs://{bucket}")?,
            Some((Cloud::Azure, container)) => match std::env::var("AZURE_STORAGE_ACCOUNT_NAME") {
                Ok(account) => write!(f, "abfss://{container}@{account}.dfs.core.windows.net")?,
                Err(_) => write!(f, "abfss://{container}")?,
            },
        }
        self.segments.iter().try_for_each(|segment| write!(f, "/{segment}"))
    }
}

fn segments(path: &str) -> Vec<String> {
    path.split('/').filter(|segment| !segment.is_empty()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contains(outer: &str, inner: &str) -> bool {
        Location::parse(outer).unwrap().contains(&Location::parse(inner).unwrap())
    }

    #[test]
    fn a_prefix_ends_at_a_slash() {
        assert!(contains("s3://logs/main/", "s3://logs/m%61in/tables"));
        assert!(contains("s3://logs", "s3://logs/tables"));
        assert!(!contains("s3://logs/main", "s3://logs/main-tables"));
        assert!(!contains("s3://logs/main", "gs://logs/main"));
    }

    #[test]
    fn neither_links_nor_dots_hide_a_directory() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().display();
        std::fs::create_dir(dir.path().join("log")).unwrap();
        std::os::unix::fs::symlink(dir.path().join("log"), dir.path().join("link")).unwrap();
        assert!(contains(&format!("{root}/log"), &format!("file://{root}/link/new/table")));
        assert!(contains(&format!("{root}/log"), &format!("{root}/absent/../link/table")));
        assert!(!contains(&format!("{root}/log"), &format!("{root}/link/../table")));
    }

    #[test]
    fn only_files_under_the_table_have_keys() {
        let table = Location::parse("s3://lake/orders").unwrap();
        assert_eq!(table.key_of("s3a://lake/orders/data/a.parquet").as_deref(), Some("data/a.parquet"));
        assert_eq!(table.key_of("s3://lake/orders/../log/a"), None);
        assert_eq!(table.key_of("s3://lake/orders-2/a"), None);
        assert_eq!(Location::in_metadata("file:/a/b/"), Location::in_metadata("file:///a/b"));
    }
}
