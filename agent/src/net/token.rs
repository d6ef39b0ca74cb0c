//! Reads bearer tokens from files.

use std::{fs, path::Path};

use anyhow::{Result, anyhow, ensure};

pub fn read(path: &Path) -> Result<String> {
    let name = path.display();
    let text = fs::read_to_string(path)
        .map_err(|error| anyhow!("cannot read {name}: {error}; check the token's path and mode"))?;

    let token = text.trim();
    ensure!(!token.is_empty(), "{name} is empty; put a token in it");
    Ok(token.into())
}
