//! Finding functions in a workload's binaries.
//!
//! The bytes are not to be trusted. They are read through a small window under a budget, never
//! mapped, and an offset is returned only for an instruction that was decoded.

mod build_info;
mod code;
mod elf;
pub mod pclntab;
pub mod reader;
#[cfg(test)]
mod tests;

pub use self::{
    build_info::{GoBuild, release},
    code::Exit,
    reader::{Error, Source},
};
use self::{elf::Elf, reader::Reader};

/// Larger than any parser's own code.
const MAX_FUNCTION: u64 = 256 << 10;

#[derive(Debug, Default)]
pub struct Binary {
    pub go: Option<GoBuild>,
    pub functions: Vec<Function>,
    /// Which of the wanted names it takes from a library.
    pub imports: Vec<usize>,
}

/// Offsets are from the start of the file.
#[derive(Debug)]
pub struct Function {
    /// Its place among the wanted names.
    pub name: usize,
    pub is_go: bool,
    pub entry: u64,
    pub exits: Vec<Exit>,
}

/// A wanted name, and where its code is once loaded.
#[derive(Debug, PartialEq)]
pub struct Symbol {
    name: usize,
    address: u64,
    size: u64,
}

/// Returns `None` for anything but a Go program for this CPU.
pub fn go_build(source: &dyn Source) -> Result<Option<GoBuild>, Error> {
    let reader = &mut Reader::new(source);
    match Elf::read(reader)? {
        Some(elf) => build_info::read(reader, &elf),
        None => Ok(None),
    }
}

/// Anything that is not a program for this CPU has nothing in it.
pub fn inspect(source: &dyn Source, names: &[&str]) -> Result<Binary, Error> {
    let reader = &mut Reader::new(source);
    let Some(elf) = Elf::read(reader)? else { return Ok(Binary::default()) };
    let go = build_info::read(reader, &elf)?;
    let of_go = match go {
        Some(_) => pclntab::find(reader, &elf, names)?,
        None => Vec::new(),
    };
    let (of_c, imports) = elf.symbols(reader, names)?;
    let mut functions: Vec<Function> = Vec::new();
    // An unstripped Go binary lists its Go functions in both tables.
    for (symbol, is_go) in
        of_go.iter().map(|symbol| (symbol, true)).chain(of_c.iter().map(|symbol| (symbol, false)))
    {
        let is_go_name = go.is_some() && names[symbol.name].contains('.');
        if is_go != is_go_name || functions.iter().any(|known| known.name == symbol.name) {
            continue;
        }
        let Some(entry) =
            elf.code_offset(symbol.address, symbol.size).filter(|_| symbol.size <= MAX_FUNCTION)
        else {
            continue;
        };
        if let Some(exits) = code::exits(reader.bytes(entry, symbol.size)?, entry) {
            functions.push(Function { name: symbol.name, is_go, entry, exits });
        }
    }
    Ok(Binary { go, functions, imports })
}
