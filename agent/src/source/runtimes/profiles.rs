//! Keeping heap profiles in the state directory, readable only by their owner.

use std::{
    fs,
    fs::{DirBuilder, File},
    io,
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use model::{Bytes, FairMap, Holder, TraceId};

const MAX_COUNT: usize = 16;
const MAX_SIZE: Bytes = Bytes::mib(32);
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone)]
pub struct Profiles(PathBuf);

impl Profiles {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("profiles"))
    }

    /// Returns the file's path. The name ends in a digest of the workload, for [`Self::prune`].
    pub fn keep(
        &self,
        Holder(holder): Holder,
        trace_id: TraceId,
        profile: &[u8],
    ) -> io::Result<PathBuf> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        let path = std::path::absolute(self.0.join(format!("heap-{trace_id}-{holder:x}.pb.gz")))?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(profile)
            .and_then(|()| file.sync_data())
            .inspect_err(|_| _ = fs::remove_file(&path))?;
        Ok(path)
    }

    /// The workload with the most profiles gives up its oldest. Returns how many went before their time.
    pub fn prune(&self) -> u64 {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let own = entries.filter(|entry| {
            entry.file_name().to_str().is_some_and(|name| name.starts_with("heap-"))
        });
        let aged = own.filter_map(|entry| {
            let file = entry.metadata().ok()?;
            Some((file.modified().ok()?.elapsed().unwrap_or_default(), file.len(), entry.path()))
        });
        let mut kept = FairMap::default();
        for (age, size, path) in aged {
            if age > MAX_AGE {
                let _ = fs::remove_file(path);
            } else {
                let holder = path.file_name().and_then(|name| name.to_str()?.splitn(3, '-').nth(2));
                kept.insert(Holder::of(holder), (age, path), size);
            }
        }
        let mut evicted = 0;
        while (kept.len() > MAX_COUNT || kept.values().sum::<u64>() > MAX_SIZE.0)
            && let Some(((_, path), _)) = kept.evict_beyond(0)
        {
            let _ = fs::remove_file(path);
            evicted += 1;
        }
        evicted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn profiles_stay_within_their_count_and_size_at_the_cost_of_the_workload_with_the_most() {
        let state = tempfile::tempdir().unwrap();
        let profiles = Profiles::new(state.path());
        let kept = || fs::read_dir(&profiles.0).unwrap().count();
        let quiet = profiles.keep(Holder(1), TraceId(99), b"small").unwrap();
        (0..20).for_each(|n| drop(profiles.keep(Holder(2), TraceId(n), b"small").unwrap()));
        assert_eq!((profiles.prune(), kept()), (5, 16));
        (20..25)
            .for_each(|n| drop(profiles.keep(Holder(2), TraceId(n), &vec![0; 8 << 20]).unwrap()));
        profiles.prune();
        assert_eq!((kept(), quiet.exists()), (4, true));
    }
}
