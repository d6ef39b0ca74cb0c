//! Just enough of a BTF reader to find members, enum values and prototypes.
//!
//! It indexes the bytes in place. The crates for this build every type up front, which for a
//! kernel takes more memory than the whole agent is allowed.

use std::collections::HashMap;

const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FUNC: u32 = 12;
/// Typedef, volatile, const, restrict and type tag: each only refers to another type.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
/// How deep aliases and unnamed members may nest, and how many members one search may visit.
/// Bad input can make them cyclic.
const MAX_DEPTH: usize = 16;
const MAX_MEMBERS: usize = 20_000;

pub struct Btf<'a> {
    strings: &'a [u8],
    /// By id, less one. Each slice starts at the type's header.
    types: Vec<Type<'a>>,
    /// Structs and enums by name. Of several with one name, the first.
    named: HashMap<&'a [u8], Type<'a>>,
}

#[derive(Clone, Copy)]
struct Type<'a>(&'a [u8]);

impl Type<'_> {
    fn word(self, index: usize) -> u32 {
        word(self.0, index).unwrap_or(0)
    }

    fn kind(self) -> u32 {
        self.word(1) >> 24 & 0x7f
    }

    fn count(self) -> usize {
        self.word(1) as usize & 0xff_ffff
    }

    /// Its size, or the type that it refers to.
    fn operand(self) -> u32 {
        self.word(2)
    }

    /// In words, header included. `None` for a kind that is newer than this reader.
    fn len(self) -> Option<usize> {
        Some(
            3 + match self.kind() {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                ARRAY => 3,
                ENUM | 13 => 2 * self.count(),
                STRUCT | UNION | 15 | 19 => 3 * self.count(),
                _ => return None,
            },
        )
    }
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(4 * index..)?.first_chunk()?))
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        if *bytes.first_chunk()? != 0xeb9f_u16.to_ne_bytes() {
            return None;
        }
        let field = |index| word(bytes, index).map(|value| value as usize);
        let section = |index| bytes.get(field(1)? + field(index)?..)?.get(..field(index + 1)?);
        let mut btf = Self { strings: section(4)?, types: Vec::new(), named: HashMap::new() };
        let mut rest = section(2)?;
        // The types before an unknown kind are still good.
        while let Some((bytes, after)) =
            Type(rest).len().and_then(|len| rest.split_at_checked(4 * len))
        {
            let found = Type(bytes);
            if matches!(found.kind(), STRUCT | ENUM) {
                btf.named.entry(btf.string(found.word(0))).or_insert(found);
            }
            btf.types.push(found);
            rest = after;
        }
        Some(btf)
    }

    /// How many parameters a function takes, if the kernel has it.
    pub fn parameters(&self, function: &str) -> Option<usize> {
        let is_it = |found: &&Type| {
            found.kind() == FUNC && self.string(found.word(0)) == function.as_bytes()
        };
        Some(self.resolve(self.types.iter().find(is_it)?.operand())?.count())
    }

    pub fn size_of(&self, name: &str) -> Option<u32> {
        Some(self.named.get(name.as_bytes())?.operand())
    }

    /// The value at a path such as `cgroup_subsys_id.memory_cgrp_id`.
    pub fn enum_value(&self, path: &str) -> Option<u32> {
        let (name, variant) = path.split_once('.')?;
        let found = self.named.get(name.as_bytes()).filter(|found| found.kind() == ENUM)?;
        let index = (0..found.count())
            .find(|index| self.string(found.word(3 + 2 * index)) == variant.as_bytes())?;
        Some(found.word(4 + 2 * index))
    }

    /// The offset in bits of a path such as `mm_struct.rss_stat.1.count`.
    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        let mut steps = path.split('.');
        let (mut outer, mut offset) = (*self.named.get(steps.next()?.as_bytes())?, 0u32);
        for step in steps {
            let (inner, within) = match step.parse::<u32>() {
                Ok(index) if outer.kind() == ARRAY && index < outer.word(5) => {
                    let element =
                        self.resolve(outer.word(3)).filter(|element| element.kind() == STRUCT)?;
                    (element, element.operand().checked_mul(index)?.checked_mul(8)?)
                }
                _ => self.member(outer, step.as_bytes(), 0, &mut { MAX_MEMBERS })?,
            };
            (outer, offset) = (inner, offset.checked_add(within)?);
        }
        Some(offset)
    }

    /// Descends into unnamed members, as C does.
    fn member(
        &self,
        outer: Type,
        name: &[u8],
        depth: usize,
        budget: &mut usize,
    ) -> Option<(Type<'a>, u32)> {
        if !matches!(outer.kind(), STRUCT | UNION) || depth > MAX_DEPTH {
            return None;
        }
        // With this flag, the top byte of an offset holds a bit field's width.
        let mask = if outer.word(1) >> 31 == 1 { 0xff_ffff } else { u32::MAX };
        for index in 0..outer.count() {
            *budget = budget.checked_sub(1)?;
            let [own_name, id, offset] = [3, 4, 5].map(|field| outer.word(field + 3 * index));
            let found = match self.string(own_name) {
                b"" => {
                    self.resolve(id).and_then(|inner| self.member(inner, name, depth + 1, budget))
                }
                own_name if own_name == name => Some((self.resolve(id)?, 0)),
                _ => None,
            };
            if let Some((inner, within)) = found {
                return Some((inner, within.checked_add(offset & mask)?));
            }
        }
        None
    }

    fn resolve(&self, mut id: u32) -> Option<Type<'a>> {
        for _ in 0..MAX_DEPTH {
            let found = *self.types.get(id.checked_sub(1)? as usize)?;
            if !ALIASES.contains(&found.kind()) {
                return Some(found);
            }
            id = found.operand();
        }
        None
    }

    fn string(&self, offset: u32) -> &'a [u8] {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        rest.split(|byte| *byte == 0).next().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `struct a { int x; const struct b { int x; int y: 1; }; struct b z[4]; }`
    fn sample() -> Vec<u8> {
        let strings = b"\0a\0b\0x\0y\0z\0";
        let types: [&[u32]; 5] = [
            &[0, 1 << 24, 4, 32],
            &[3, 1 << 31 | STRUCT << 24 | 2, 8, 5, 1, 0, 7, 1, 1 << 24 | 35],
            &[0, 10 << 24, 2],
            &[0, ARRAY << 24, 0, 2, 1, 4],
            &[1, STRUCT << 24 | 3, 44, 5, 1, 0, 0, 3, 32, 9, 4, 96],
        ];
        let types = types.concat();
        let len = 4 * types.len() as u32;
        let header = [0x0001_eb9f, 24, 0, len, len, strings.len() as u32];
        header.iter().chain(&types).flat_map(|word| word.to_ne_bytes()).chain(*strings).collect()
    }

    #[test]
    fn paths_pass_through_unnamed_members_and_arrays() {
        let bytes = sample();
        let btf = Btf::parse(&bytes).unwrap();
        let offsets =
            ["a.x", "a.y", "a.z.2.y", "a.z.4.y", "a.w", "c.x"].map(|path| btf.bit_offset(path));
        assert_eq!(offsets, [Some(0), Some(67), Some(96 + 128 + 35), None, None, None]);
        assert_eq!(btf.size_of("a"), Some(44));
    }

    proptest! {
        #[test]
        fn damage_never_panics_or_hangs(damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6)) {
            let mut bytes = sample();
            for (place, byte) in damage {
                *place.get_mut(&mut bytes) = byte;
            }
            if let Some(btf) = Btf::parse(&bytes) {
                let _ = (btf.bit_offset("a.z.3.y"), btf.parameters("a"), btf.enum_value("a.x"));
                prop_assert_eq!(btf.bit_offset("a.absent"), None);
            }
        }
    }
}
