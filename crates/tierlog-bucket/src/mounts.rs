//! Warnings about file systems that lack a guarantee that the log relies on. They never stop a start.

use std::path::Path;

/// A line of `/proc/self/mounts`.
struct Mount<'a> {
    file_system: &'a str,
    options: &'a str,
}

/// Logs a warning if the local tier is not safe on the file system that holds this directory.
pub fn warn_of_data_dir(directory: &Path) {
    warn("storage.data_dir", directory, data_dir_hazard);
}

pub(crate) fn warn_of_bucket(directory: &Path) {
    warn("bucket.url", directory, bucket_hazard);
}

fn warn(setting: &str, directory: &Path, hazard: fn(&Mount<'_>) -> Option<&'static str>) {
    // Only Linux has the table.
    let Ok(table) = std::fs::read("/proc/self/mounts") else { return };
    let Ok(path) = directory.canonicalize() else { return };
    let table = String::from_utf8_lossy(&table);
    if let Some(mount) = mount_of(&path, &table)
        && let Some(hazard) = hazard(&mount)
    {
        tracing::warn!("{setting} {directory:?} is on {}, {hazard}", mount.file_system);
    }
}

/// A leader learns that it is fenced by looking for the next epoch's claim. A network file system that caches
/// the absence of that name hides the claim, and the old leader goes on acknowledging writes that the new leader never
/// sees. So a bucket needs a file system that asks its server each time.
fn bucket_hazard(mount: &Mount<'_>) -> Option<&'static str> {
    let has_option = |wanted: &[&str]| mount.options.split(',').any(|option| wanted.contains(&option));
    match mount.file_system {
        "nfs" | "nfs4" if has_option(&["lookupcache=pos", "lookupcache=positive", "lookupcache=none"]) => {
            None
        }
        "nfs" | "nfs4" => Some(
            "which caches absent names, so a broker on another machine cannot fence this one and acknowledged \
             records can be lost; mount it with lookupcache=positive",
        ),
        name if is_shared(name) => Some(
            "which may cache absent names, so a broker on another machine may fail to fence this one; use it from \
             one machine only, or use an object store",
        ),
        _ => None,
    }
}

/// Segments are written through a mapping, where a write that fails is a SIGBUS and not an error.
fn data_dir_hazard(mount: &Mount<'_>) -> Option<&'static str> {
    match mount.file_system {
        "zfs" | "btrfs" | "bcachefs" => Some(
            "which copies on write, so fallocate reserves no space and a full disk can kill the broker with \
             SIGBUS; keep it from filling, or use ext4 or XFS",
        ),
        name if is_shared(name) => Some(
            "where a full or unreachable server can kill the broker with SIGBUS; use ext4 or XFS on a block device",
        ),
        _ => None,
    }
}

fn is_shared(file_system: &str) -> bool {
    ["nfs", "nfs4", "cifs", "smb3"].contains(&file_system) || file_system.starts_with("fuse.")
}

/// The deepest mount that holds the path. Of several at one place, the last hides the others.
fn mount_of<'a>(path: &Path, table: &'a str) -> Option<Mount<'a>> {
    let mounts = table.lines().filter_map(|line| {
        let [_device, place, file_system, options, ..] = Vec::from_iter(line.split(' '))[..] else {
            return None;
        };
        let place = place.replace("\\040", " ");
        path.starts_with(&place).then_some((place.len(), Mount { file_system, options }))
    });
    mounts.max_by_key(|(depth, _)| *depth).map(|(_, mount)| mount)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "\
        /dev/vda / ext4 rw,relatime 0 0\n\
        systemd-1 /mnt/logs autofs rw,direct 0 0\n\
        filer:/logs /mnt/logs nfs4 rw,vers=4.2,hard 0 0\n\
        filer:/safe /mnt/logs/safe nfs4 rw,vers=4.2,lookupcache=pos 0 0\n\
        s3fs /mnt/s3 fuse.s3fs rw 0 0\n\
        tank/data /srv/my\\040pool zfs rw,xattr 0 0\n\
        /dev/vdb /home btrfs rw 0 0\n";

    #[test]
    fn a_bucket_is_unsafe_where_absent_names_are_cached() {
        let hazard = |path: &str| bucket_hazard(&mount_of(Path::new(path), TABLE).unwrap());
        assert!(hazard("/mnt/logs/bucket").unwrap().contains("lookupcache=positive"));
        assert!(hazard("/mnt/s3").unwrap().contains("one machine"));
        for safe in ["/mnt/logs/safe/bucket", "/mnt/logs2", "/home/bucket"] {
            assert_eq!(hazard(safe), None, "{safe}");
        }
    }

    #[test]
    fn a_data_directory_is_unsafe_where_no_space_is_reserved() {
        let hazard = |path: &str| data_dir_hazard(&mount_of(Path::new(path), TABLE).unwrap());
        for path in ["/srv/my pool/local", "/home/ada", "/mnt/logs/safe"] {
            assert!(hazard(path).unwrap().contains("SIGBUS"), "{path}");
        }
        assert_eq!(hazard("/var/lib/tierlog"), None);
    }
}
