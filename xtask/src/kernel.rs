//! A Debian kernel for guests, with an initramfs that mounts the host's files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{debian, tools};

/// What `guest/init` needs to reach the host's files and the scratch disk.
const BOOT_MODULES: [&str; 7] =
    ["virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "overlay", "crc32c_generic", "ext4"];

const INIT: &str = include_str!("../guest/init");

pub struct Kernel {
    pub image: PathBuf,
    pub initramfs: PathBuf,
    /// Where the package is unpacked.
    pub root: PathBuf,
}

/// The newest build of a release such as `6.12`.
pub fn fetch(sh: &Shell, release: &str) -> Result<Kernel> {
    let root = tools::cached(sh, &format!("linux-{release}"), |folder| {
        // The `cloud` flavour lacks 9p.
        let pattern = format!(r"^linux-image-{release}\.[0-9]+[-+.0-9deb]*-amd64-unsigned$");
        debian::unpack(sh, &[&debian::newest(sh, &pattern)?], folder)?;
        let (depmod, version) = (debian::require(sh, "depmod", "kmod")?, version(sh, folder)?);
        Ok(cmd!(sh, "{depmod} -b {folder} {version}").run()?)
    })?;
    let version = version(sh, &root)?;
    let recipe = tools::digest(format!("{version}{BOOT_MODULES:?}{INIT}"));
    let initramfs =
        tools::cached(sh, &format!("initramfs-{release}-{}", &recipe[..8]), |folder| {
            pack_initramfs(sh, &root, &version, folder)
        })?;
    let image = root.join(format!("boot/vmlinuz-{version}"));
    Ok(Kernel { image, initramfs: initramfs.join("cpio"), root })
}

fn version(sh: &Shell, root: &Path) -> Result<String> {
    let files = sh.read_dir(root.join("boot"))?;
    let version =
        files.iter().find_map(|file| file.file_name()?.to_str()?.strip_prefix("vmlinuz-"));
    Ok(version.context("the kernel package holds no kernel")?.to_owned())
}

fn pack_initramfs(sh: &Shell, kernel: &Path, version: &str, folder: &Path) -> Result<()> {
    let busybox = tools::busybox(sh)?;
    let tree = sh.create_dir(folder.join("tree/modules"))?.join("..");
    let _tree = sh.push_dir(&tree);
    sh.copy_file(&busybox, "busybox")?;
    sh.write_file("init", INIT)?;
    cmd!(sh, "chmod +x init").quiet().run()?;

    let modprobe = debian::require(sh, "modprobe", "kmod")?;
    let order = cmd!(sh, "{modprobe} -d {kernel} -S {version} --show-depends -a {BOOT_MODULES...}")
        .read()?;
    let mut modules: Vec<&str> = Vec::new();
    for module in order.lines().filter_map(|line| line.strip_prefix("insmod ")?.split(' ').next()) {
        if !modules.contains(&module) {
            let unpack = if module.ends_with(".xz") { "xzcat" } else { "cat" };
            let plain = cmd!(sh, "{busybox} {unpack} {module}").output()?.stdout;
            sh.write_file(format!("modules/{:02}.ko", modules.len()), plain)?;
            modules.push(module);
        }
    }
    let files = cmd!(sh, "find .").read()?;
    let archive = cmd!(sh, "{busybox} cpio -o -H newc").stdin(files).output()?.stdout;
    Ok(sh.write_file(folder.join("cpio"), archive)?)
}
