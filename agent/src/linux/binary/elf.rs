//! ELF headers and symbol tables. `object` gives the layouts, but its own readers want whole
//! tables in memory.

use std::ops::Range;

use object::{
    LittleEndian as Le, U64, elf,
    elf::{FileHeader64, ProgramHeader64, Rela64, SectionHeader64, Sym64},
};

use super::{
    Symbol,
    reader::{Error, Reader, name_at},
};

const MAX_HEADERS: u64 = 1024;
const MAX_SECTION_NAMES: u64 = 64 << 10;

pub struct Elf {
    segments: Vec<ProgramHeader64<Le>>,
    sections: Vec<SectionHeader64<Le>>,
    section_names: Vec<u8>,
}

pub struct Section {
    pub address: u64,
    /// In the file.
    pub range: Range<u64>,
}

fn extent(section: &SectionHeader64<Le>) -> Range<u64> {
    let start = section.sh_offset.get(Le);
    start..start.saturating_add(section.sh_size.get(Le))
}

impl Elf {
    pub fn read(reader: &mut Reader) -> Result<Option<Self>, Error> {
        let header: FileHeader64<Le> = match reader.value(0) {
            Err(Error::Malformed) => return Ok(None),
            header => header?,
        };
        let machine = if cfg!(target_arch = "aarch64") { elf::EM_AARCH64 } else { elf::EM_X86_64 };
        let ident = header.e_ident;
        if (ident.magic, ident.class, ident.data, header.e_machine.get(Le))
            != (elf::ELFMAG, elf::ELFCLASS64, elf::ELFDATA2LSB, machine)
        {
            return Ok(None);
        }
        let table = |at: u64, count: u16, size: usize| {
            at..at.saturating_add(u64::from(count).min(MAX_HEADERS) * size as u64)
        };
        let segments =
            table(header.e_phoff.get(Le), header.e_phnum.get(Le), size_of::<ProgramHeader64<Le>>());
        let sections =
            table(header.e_shoff.get(Le), header.e_shnum.get(Le), size_of::<SectionHeader64<Le>>());
        let mut elf = Self {
            segments: reader.table(segments).collect::<Result<_, _>>()?,
            sections: reader.table(sections).collect::<Result<_, _>>()?,
            section_names: Vec::new(),
        };
        if let Some(names) = elf.sections.get(usize::from(header.e_shstrndx.get(Le).0)).map(extent)
        {
            elf.section_names =
                reader.bytes(names.start, (names.end - names.start).min(MAX_SECTION_NAMES))?.into();
        }
        Ok(Some(elf))
    }

    pub fn section(&self, name: &str) -> Option<Section> {
        let is_named = |section: &&SectionHeader64<Le>| {
            let rest =
                self.section_names.get(section.sh_name.get(Le) as usize..).unwrap_or_default();
            rest.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
        };
        self.sections
            .iter()
            .find(is_named)
            .map(|section| Section { address: section.sh_addr.get(Le), range: extent(section) })
    }

    /// Where in the file `size` bytes of code are, if the loader maps them all as executable.
    pub fn code_offset(&self, address: u64, size: u64) -> Option<u64> {
        let is_code = |segment: &&ProgramHeader64<Le>| {
            segment.p_type.get(Le) == elf::PT_LOAD
                && segment.p_flags.get(Le) & elf::PF_X == elf::PF_X
        };
        self.segments.iter().filter(is_code).find_map(|segment| {
            let within = address.checked_sub(segment.p_vaddr.get(Le))?;
            segment.p_offset.get(Le).checked_add(within).filter(|_| {
                within.checked_add(size).is_some_and(|end| end <= segment.p_filesz.get(Le))
            })
        })
    }

    /// The pointer at an offset within a section. Some linkers leave it to a relocation.
    pub fn pointer(
        &self,
        reader: &mut Reader,
        section: &Section,
        within: u64,
    ) -> Result<u64, Error> {
        let stored = reader.value::<U64<Le>>(section.range.start.saturating_add(within))?.get(Le);
        for table in self
            .sections
            .iter()
            .filter(|table| stored == 0 && table.sh_type.get(Le) == elf::SHT_RELA)
        {
            for relocation in reader.table::<Rela64<Le>>(extent(table)) {
                let relocation = relocation?;
                if relocation.r_offset.get(Le) == section.address.wrapping_add(within) {
                    return Ok(relocation.r_addend.get(Le) as u64);
                }
            }
        }
        Ok(stored)
    }

    /// The wanted functions that it defines, and those that it imports.
    pub fn symbols(
        &self,
        reader: &mut Reader,
        names: &[&str],
    ) -> Result<(Vec<Symbol>, Vec<usize>), Error> {
        let (mut defined, mut imported) = (Vec::<Symbol>::new(), Vec::new());
        for kind in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
            let Some(table) = self.sections.iter().find(|table| table.sh_type.get(Le) == kind)
            else {
                continue;
            };
            let strings =
                self.sections.get(table.sh_link.get(Le) as usize).ok_or(Error::Malformed)?;
            let places = reader.find_names(extent(strings), names)?;
            for symbol in
                reader.table::<Sym64<Le>>(extent(table)).take_while(|_| !places.is_empty())
            {
                let symbol = symbol?;
                let Some(name) = name_at(&places, symbol.st_name.get(Le)) else { continue };
                if symbol.st_shndx.get(Le) == elf::SHN_UNDEF {
                    imported.extend((!imported.contains(&name)).then_some(name));
                } else if symbol.st_type() == elf::STT_FUNC
                    && defined.iter().all(|known| known.name != name)
                {
                    defined.push(Symbol {
                        name,
                        address: symbol.st_value.get(Le),
                        size: symbol.st_size.get(Le),
                    });
                }
            }
        }
        Ok((defined, imported))
    }
}
