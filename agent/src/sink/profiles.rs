//! Keeping heap profiles in the state folder, readable only by their owner.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use crate::model::{Bytes, TraceId};

const MAX_COUNT: usize = 16;
const MAX_SIZE: Bytes = Bytes::mib(32);
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Profiles(PathBuf);

impl Profiles {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("profiles"))
    }

    /// Returns the file's path.
    pub fn keep(&self, trace_id: TraceId, profile: &[u8]) -> io::Result<PathBuf> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let path = std::path::absolute(self.0.join(format!("heap-{trace_id}.pb.gz")))?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(profile)
            .and_then(|()| file.sync_data())
            .inspect_err(|_| _ = fs::remove_file(&path))?;
        self.prune();
        Ok(path)
    }

    pub fn prune(&self) {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let own = entries.filter(|entry| {
            entry.file_name().to_str().is_some_and(|name| name.starts_with("heap-"))
        });
        let aged = own.filter_map(|entry| {
            let file = entry.metadata().ok()?;
            Some((file.modified().ok()?.elapsed().unwrap_or_default(), file.len(), entry.path()))
        });
        let (mut files, mut total) = (aged.collect::<Vec<_>>(), 0);
        files.sort();
        for (newer, (age, size, path)) in files.into_iter().enumerate() {
            total += size;
            if newer >= MAX_COUNT || total > MAX_SIZE.0 || age > MAX_AGE {
                let _ = fs::remove_file(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn profiles_stay_within_their_count_and_size() {
        let state = tempfile::tempdir().unwrap();
        let profiles = Profiles::new(state.path());
        let kept = || fs::read_dir(&profiles.0).unwrap().count();
        (0..20).for_each(|n| drop(profiles.keep(TraceId(n), b"small").unwrap()));
        assert_eq!(kept(), 16);
        (20..25).for_each(|n| drop(profiles.keep(TraceId(n), &vec![0; 8 << 20]).unwrap()));
        assert_eq!(kept(), 4);
    }
}
