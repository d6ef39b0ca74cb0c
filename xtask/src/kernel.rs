//! Fetches a Debian kernel for guests, and builds an initramfs that mounts the host's files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{
    arm64,
    debian::{self, Archive},
    tools,
};

/// The modules that `guest/init` needs to reach the host's files and the scratch disk.
const BOOT_MODULES: [&str; 7] =
    ["virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "overlay", "crc32c_generic", "ext4"];

const INIT: &str = include_str!("../guest/init");

pub struct Kernel {
    pub image: PathBuf,
    pub initramfs: PathBuf,
    /// Where the package is unpacked.
    pub root: PathBuf,
}

/// Fetches the newest build of a release such as `6.12` or `6.1-arm64`.
pub fn fetch(sh: &Shell, release: &str) -> Result<Kernel> {
    let root = tools::cached(sh, &format!("linux-{release}"), |directory| {
        let (series, architecture) = release.split_once('-').unwrap_or((release, "amd64"));
        let archive = match (series, architecture) {
            ("5.10", _) => Archive::of(sh, "bullseye", architecture)?,
            ("6.1" | "6.12", "amd64") => Archive::default(),
            ("6.1" | "6.12", _) => Archive::of(sh, "bookworm", architecture)?,
            _ => Archive::of(sh, "trixie-backports", architecture)?,
        };
        // The `cloud` flavour lacks 9p. Newer kernels come in three packages.
        let build = format!(r"{series}\.[0-9]+[-+.0-9deb]*-{architecture}");
        let image = archive
            .newest(sh, &format!("^linux-(image-{build}-unsigned|binary-unsigned-{build})$"))?;
        let base = image.replace("binary-unsigned", "base");
        let modules = image.replace("binary-unsigned", "modules");
        archive.unpack(sh, &[&image, &base, &modules], directory)?;
        if !directory.join("lib").exists() {
            std::os::unix::fs::symlink("usr/lib", directory.join("lib"))?;
        }
        let depmod = debian::require(sh, "depmod", "kmod")?;
        let version = version(sh, directory)?;
        Ok(cmd!(sh, "{depmod} -b {directory} {version}").run()?)
    })?;

    let version = version(sh, &root)?;
    let recipe = tools::digest(format!("{version}{BOOT_MODULES:?}{INIT}"));
    let initramfs =
        tools::cached(sh, &format!("initramfs-{release}-{}", &recipe[..8]), |directory| {
            let own = if arm64::is_for(release) {
                arm64::root(sh)?.join("bin/busybox")
            } else {
                tools::busybox(sh)?
            };
            pack_initramfs(sh, &root, &version, &own, directory)
        })?;

    let places =
        [format!("boot/vmlinuz-{version}"), format!("lib/modules/{version}/vmlinuz.unsigned")];
    let image = places
        .iter()
        .map(|place| root.join(place))
        .find(|image| image.exists())
        .context("the package holds no kernel")?;
    Ok(Kernel { image, initramfs: initramfs.join("cpio"), root })
}

fn version(sh: &Shell, root: &Path) -> Result<String> {
    let directories = sh.read_dir(root.join("lib/modules"))?;
    let version = directories.first().and_then(|directory| directory.file_name()?.to_str());
    Ok(version.context("the kernel package holds no modules")?.to_owned())
}

fn pack_initramfs(
    sh: &Shell,
    kernel: &Path,
    version: &str,
    own_busybox: &Path,
    directory: &Path,
) -> Result<()> {
    let busybox = tools::busybox(sh)?;
    let tree = sh.create_dir(directory.join("tree/modules"))?.join("..");
    let _tree = sh.push_dir(&tree);
    sh.copy_file(own_busybox, "busybox")?;
    sh.write_file("init", INIT)?;
    cmd!(sh, "chmod +x init").quiet().run()?;

    let modprobe = debian::require(sh, "modprobe", "kmod")?;
    let order = cmd!(sh, "{modprobe} -d {kernel} -S {version} --show-depends -a {BOOT_MODULES...}")
        // Some kernels lack some of these modules.
        .ignore_status()
        .read()?;
    let mut modules: Vec<&str> = Vec::new();
    for module in order.lines().filter_map(|line| line.strip_prefix("insmod ")?.split(' ').next()) {
        if !modules.contains(&module) {
            let is_compressed =
                Path::new(module).extension().is_some_and(|extension| extension == "xz");
            let unpack = if is_compressed { "xzcat" } else { "cat" };
            let plain = cmd!(sh, "{busybox} {unpack} {module}").output()?.stdout;
            sh.write_file(format!("modules/{:02}.ko", modules.len()), plain)?;
            modules.push(module);
        }
    }
    let files = cmd!(sh, "find .").read()?;
    let archive = cmd!(sh, "{busybox} cpio -o -H newc").stdin(files).output()?.stdout;
    Ok(sh.write_file(directory.join("cpio"), archive)?)
}
