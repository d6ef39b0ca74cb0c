//! A minimal BTF reader that finds struct members, enum values and function prototypes.
//!
//! It indexes the bytes in place. The existing crates build every type up front, which for a kernel
//! takes more memory than the whole agent is allowed.

use std::collections::HashMap;

const MAGIC: u16 = 0xeb9f;

// The kinds of type: `BTF_KIND_*` in the kernel.
const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
const FUNC: u32 = 12;
const FUNC_PROTO: u32 = 13;
const VAR: u32 = 14;
const DATASEC: u32 = 15;
const FLOAT: u32 = 16;
const DECL_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

/// The kinds that only refer to another type.
const ALIASES: [u32; 5] = [TYPEDEF, VOLATILE, CONST, RESTRICT, TYPE_TAG];
/// How deep aliases and unnamed members may nest, and how many members one search may visit.
/// Bad input can make them cyclic.
const MAX_DEPTH: usize = 16;
const MAX_MEMBERS: usize = 20_000;

pub struct Btf<'a> {
    strings: &'a [u8],
    /// All types, indexed by their id minus one.
    types: Vec<Type<'a>>,
    /// Structs and enums by name. If several have the same name, the first is kept.
    named: HashMap<&'a [u8], Type<'a>>,
}

/// The bytes of one type: a header of three words (name, info, and size or type), followed by data
/// that depends on its kind.
#[derive(Clone, Copy)]
struct Type<'a>(&'a [u8]);

impl Type<'_> {
    fn word(self, index: usize) -> u32 {
        word(self.0, index).unwrap_or(0)
    }

    fn kind(self) -> u32 {
        (self.word(1) >> 24) & 0x7f
    }

    /// The number of members, enum values or parameters.
    fn count(self) -> usize {
        self.word(1) as usize & 0xff_ffff
    }

    /// The type's size, or the id of the type that it refers to.
    fn operand(self) -> u32 {
        self.word(2)
    }

    /// The length in words, including the header. Returns `None` for a kind that is newer than this
    /// reader.
    fn len(self) -> Option<usize> {
        let data_len = match self.kind() {
            POINTER | FORWARD | TYPEDEF | VOLATILE | CONST | RESTRICT | FUNC | FLOAT | TYPE_TAG => {
                0
            }
            INT | VAR | DECL_TAG => 1,
            ARRAY => 3,
            ENUM | FUNC_PROTO => 2 * self.count(),
            STRUCT | UNION | DATASEC | ENUM64 => 3 * self.count(),
            _ => return None,
        };
        Some(3 + data_len)
    }
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(4 * index..)?.first_chunk()?))
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        if *bytes.first_chunk()? != MAGIC.to_ne_bytes() {
            return None;
        }

        // Word 1 of the header is its length. Words 2 and 3 are the offset and the length of the
        // types, and words 4 and 5 are those of the strings.
        let field = |index| word(bytes, index).map(|value| value as usize);
        let section = |index| {
            let start = field(1)? + field(index)?;
            let len = field(index + 1)?;
            bytes.get(start..)?.get(..len)
        };
        let mut btf = Self { strings: section(4)?, types: Vec::new(), named: HashMap::new() };
        let mut rest = section(2)?;

        // Parsing stops at an unknown kind. The types before it remain usable.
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

    /// Returns how many parameters a function takes, or `None` if the kernel lacks the function.
    pub fn parameters(&self, function: &str) -> Option<usize> {
        let is_function = |found: &&Type| {
            found.kind() == FUNC && self.string(found.word(0)) == function.as_bytes()
        };
        let declaration = self.types.iter().find(is_function)?;
        let prototype = self.resolve(declaration.operand())?;
        Some(prototype.count())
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
        let mut outer = *self.named.get(steps.next()?.as_bytes())?;
        let mut offset = 0u32;
        for step in steps {
            let (inner, within) = match step.parse::<u32>() {
                // Word 3 of an array is the type of its elements, and word 5 is their number.
                Ok(index) if outer.kind() == ARRAY && index < outer.word(5) => {
                    let element =
                        self.resolve(outer.word(3)).filter(|element| element.kind() == STRUCT)?;
                    (element, element.operand().checked_mul(index)?.checked_mul(8)?)
                }
                _ => {
                    let mut budget = MAX_MEMBERS;
                    self.member(outer, step.as_bytes(), 0, &mut budget)?
                }
            };
            outer = inner;
            offset = offset.checked_add(within)?;
        }
        Some(offset)
    }

    /// Returns the type and the bit offset of a member. Like C, this looks inside unnamed members.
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
            let first_word = 3 + 3 * index;
            let own_name = outer.word(first_word);
            let id = outer.word(first_word + 1);
            let offset = outer.word(first_word + 2);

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

    /// Returns the type with this id, after following aliases.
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
            &[0, INT << 24, 4, 32],
            &[3, (1 << 31) | (STRUCT << 24) | 2, 8, 5, 1, 0, 7, 1, (1 << 24) + 35],
            &[0, CONST << 24, 2],
            &[0, ARRAY << 24, 0, 2, 1, 4],
            &[1, (STRUCT << 24) | 3, 44, 5, 1, 0, 0, 3, 32, 9, 4, 96],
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
