//! `cargo xtask image`: OCI images, made with no container engine.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::{Value, json};
use tar::{Builder, Header};
use xshell::Shell;

use crate::{cargo, root, tools};

pub const NAME: &str = concat!("localhost/nodescope:", env!("CARGO_PKG_VERSION"));

pub fn run(sh: &Shell) -> Result<()> {
    let archive = root().join("target/nodescope-image.tar");
    of_agent(&cargo::build_static(sh, "release")?, &archive)?;
    println!("{} holds {NAME}", archive.display());
    Ok(())
}

pub fn of_agent(binary: &Path, archive: &Path) -> Result<()> {
    write(NAME, &[("nodescope", binary.into())], &["nodescope"], &["run"], archive)
}

/// An image of static programs, each in `/usr/bin`. The same programs give the same bytes.
pub fn write(
    name: &str,
    programs: &[(&str, PathBuf)],
    entry_point: &[&str],
    arguments: &[&str],
    archive: &Path,
) -> Result<()> {
    let mut layer = Builder::new(Vec::new());
    for (name, file) in programs {
        add(&mut layer, &format!("usr/bin/{name}"), &fs::read(file)?)?;
    }
    let layer = layer.into_inner()?;

    let mut image = Builder::new(File::create(archive)?);
    let mut blob = |kind: &str, bytes: &[u8]| -> Result<(Value, String)> {
        let digest = tools::digest(bytes);
        let path = format!("blobs/sha256/{digest}");
        add(&mut image, &path, bytes)?;
        let kind = format!("application/vnd.oci.image.{kind}");
        Ok((
            json!({"mediaType": kind, "digest": format!("sha256:{digest}"), "size": bytes.len()}),
            path,
        ))
    };
    let (layer, layer_path) = blob("layer.v1.tar", &layer)?;
    let config = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": {"Env": ["PATH=/usr/bin"], "Entrypoint": entry_point, "Cmd": arguments},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    let (config, config_path) = blob("config.v1+json", config.to_string().as_bytes())?;
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": config,
        "layers": [layer],
    });
    let (mut manifest, _) = blob("manifest.v1+json", manifest.to_string().as_bytes())?;

    manifest["annotations"] = json!({
        "io.containerd.image.name": name,
        "org.opencontainers.image.ref.name": name.rsplit(':').next(),
    });

    for (path, content) in [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        ("index.json", json!({"schemaVersion": 2, "manifests": [manifest]})),
        // For `docker load`.
        (
            "manifest.json",
            json!([{"Config": config_path, "RepoTags": [name], "Layers": [layer_path]}]),
        ),
    ] {
        add(&mut image, path, content.to_string().as_bytes())?;
    }
    Ok(image.finish()?)
}

fn add(archive: &mut Builder<impl std::io::Write>, path: &str, bytes: &[u8]) -> Result<()> {
    let mut header = Header::new_ustar();
    header.set_size(bytes.len() as u64);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    Ok(archive.append_data(&mut header, path, bytes)?)
}
