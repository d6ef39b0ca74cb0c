//! Turns the name that a process opened into an absolute path in the process's mount namespace.
//!
//! Positions live in map memory and are masked before each use. That bounds them for the
//! verifier, and keeps it from exploring each loop once for every value that they could have.

use agent_common::load::{Load, PATH_LEN};

use super::{Name, file_of};
use crate::{
    kernel::{copy, copy_string, copy_user_string, follow, opaque, read},
    task::Task,
};

pub const AT_FDCWD: i32 = -100;

/// The offset of the name in the buffer. Its parent directories are written backwards from here.
const NAME_AT: usize = 1024;
const PATH_MAX: usize = 4096;
/// The power of two that positions are masked with.
const SPAN: usize = 8192;
/// How many directories and mounts a walk to the root may pass.
const MAX_STEPS: usize = 40;
/// How many leading `./` and `../` are resolved.
const MAX_DOTS: usize = 8;

pub struct PathBuffer {
    start: u32,
    end: u32,
    /// The number of directories to leave out: one for each leading `../`.
    skip: u32,
    /// Whether the path reaches all the way to the root.
    whole: u32,
    text: [u8; SPAN + PATH_LEN],
}

impl PathBuffer {
    /// Copies the name into the buffer. Returns false if it is empty or cannot be read.
    #[inline(always)]
    pub fn set_name(&mut self, name: Name) -> bool {
        let room = &mut self.text[NAME_AT..NAME_AT + PATH_MAX];
        let with_nul = match name {
            Name::Kernel(address) => copy_string(room, address),
            Name::InStruct(filename) => copy_string(room, follow(filename + at!(file.name))),
            Name::User(address) => copy_user_string(room, address),
        };
        self.start = NAME_AT as u32;
        self.end = (NAME_AT as i64 + with_nul - 1) as u32;
        with_nul > 1
    }

    #[inline(always)]
    pub fn byte_from_end(&self, back: u32) -> Option<u8> {
        if NAME_AT as u32 + back >= opaque(&self.end) {
            return None;
        }
        Some(self.text[opaque(&self.end).wrapping_sub(back + 1) as usize % SPAN])
    }

    /// Returns whether the name ends in `ending`, if its last `skipped` bytes are left out.
    #[inline(always)]
    pub fn has_ending<const LEN: usize>(&self, ending: &[u8; LEN], skipped: u32) -> bool {
        (0..LEN)
            .all(|back| self.byte_from_end(back as u32 + skipped) == Some(ending[LEN - 1 - back]))
    }

    #[inline(always)]
    fn byte(&self, index: usize) -> u8 {
        self.text[opaque(&self.start) as usize % SPAN + index]
    }

    #[inline(never)]
    pub fn make_absolute(&mut self, dirfd: i32) {
        self.whole = 1;
        if self.byte(0) == b'/' {
            return;
        }

        self.skip = 0;
        for _ in 0..MAX_DOTS {
            match (self.byte(0), self.byte(1), self.byte(2)) {
                (b'.', b'/', _) => self.start += 2,
                (b'.', b'.', b'/') => {
                    self.start += 3;
                    self.skip += 1;
                }
                _ => break,
            }
        }
        self.prepend_slash();

        let fs = follow(Task::current().0 + at!(file.task_fs));
        let directory = match dirfd {
            AT_FDCWD => fs + at!(file.fs_cwd),
            fd => file_of(fd as u32) + at!(file.path),
        };
        self.whole = self.prepend_directories(directory, fs + at!(file.fs_root)).into();
    }

    /// Walks from one `struct path` up to another, and prepends each name. Returns whether it
    /// reached the root.
    #[inline(always)]
    fn prepend_directories(&mut self, directory: u64, root: u64) -> bool {
        let parts =
            |path| (follow(path + at!(file.path_dentry)), follow(path + at!(file.path_mount)));
        let root = parts(root);
        let (mut dentry, mut vfsmount) = parts(directory);
        for _ in 0..MAX_STEPS {
            if (dentry, vfsmount) == root {
                return true;
            }
            if dentry == follow(vfsmount + at!(file.mount_root)) {
                let mount = vfsmount - at!(file.mount_public);
                let parent = follow(mount + at!(file.mount_parent));
                if parent == mount {
                    return true;
                }
                dentry = follow(mount + at!(file.mount_point));
                vfsmount = parent + at!(file.mount_public);
                continue;
            }
            if opaque(&self.start) < (NAME_AT - PATH_LEN) as u32 {
                break;
            }
            self.prepend_name(dentry);
            dentry = follow(dentry + at!(file.dentry_parent));
        }
        false
    }

    #[inline(always)]
    fn prepend_name(&mut self, dentry: u64) {
        if opaque(&self.skip) > 0 {
            self.skip -= 1;
            return;
        }
        let len = read::<u32>(dentry + at!(file.dentry_name_len)) as u8;
        let name = follow(dentry + at!(file.dentry_name));
        self.start -= u32::from(len);
        let start = opaque(&self.start) as usize % SPAN;
        copy(&mut self.text[start..start + usize::from(len)], name);
        self.prepend_slash();
    }

    #[inline(always)]
    fn prepend_slash(&mut self) {
        self.start -= 1;
        self.text[opaque(&self.start) as usize % SPAN] = b'/';
    }

    /// Copies the path into `load`, keeping its end if it is too long.
    #[inline(always)]
    pub fn store(&mut self, load: &mut Load) {
        let len = self.end - self.start;
        load.path_len = len.min(PATH_LEN as u32 - 1);
        load.path_cut = (self.whole == 0 || load.path_len < len).into();
        self.start = self.end - load.path_len;
        // The copy includes the path's NUL.
        let from = &self.text[opaque(&self.start) as usize % SPAN..];
        copy(&mut load.path, from.as_ptr() as u64);
    }
}
