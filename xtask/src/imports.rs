//! Tests that the agent's modules import only what they may, and never in a circle.
//!
//! The compiler allows circles within a crate. The test for them compares sibling modules at every
//! level: if anything in `a` uses anything in `b`, then nothing in `b` may use `a`. A module may use
//! what its own ancestors define. Test code is left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Attribute, Item, ItemMod, ItemUse, UseTree, visit::Visit};

/// What each part of the agent may import, besides `model`. Data flows one way, so only the daemon and
/// the commands know more than one of the sources, the engine and the sinks.
const ALLOWED: &[(&str, &str)] = &[
    ("linux", ""),
    ("worker", ""),
    ("streak", ""),
    ("net", ""),
    ("source", "linux worker streak net allocator binary runtimes"),
    ("sink", "linux worker streak net allocator report"),
    ("daemon", "linux worker net report source engine sink"),
    ("cli", "linux worker net allocator report sizing source engine sink daemon"),
];
const CRATES: &[&str] = &["binary", "engine", "report", "runtimes", "sizing"];
/// The longest chain of imports among the modules of the engine's `config`.
const MAX_CONFIG_LEVELS: usize = 6;

/// The segments of a path, from the root of its crate.
type ItemPath = Vec<String>;

#[derive(Default)]
struct Module {
    /// Every path that the module mentions, as it is written.
    mentions: Vec<ItemPath>,
    /// The names that `use` brings into the module, each with its path as it is written.
    imports: BTreeMap<String, ItemPath>,
    globs: Vec<ItemPath>,
    definitions: BTreeSet<String>,
    children: Vec<String>,
}

impl Module {
    fn add_use(&mut self, tree: &UseTree, mut path: ItemPath) {
        let (original, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(&step.tree, path);
            }
            UseTree::Group(group) => {
                for item in &group.items {
                    self.add_use(item, path.clone());
                }
                return;
            }
            UseTree::Glob(_) => {
                self.mentions.push(path.clone());
                self.globs.push(path);
                return;
            }
            UseTree::Name(item) => (&item.ident, &item.ident),
            UseTree::Rename(item) => (&item.ident, &item.rename),
        };
        if original != "self" {
            path.push(original.to_string());
            self.imports.insert(name.to_string(), path.clone());
        }
        self.mentions.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let name = match item {
            Item::Const(item) => Some(&item.ident),
            Item::Enum(item) => Some(&item.ident),
            Item::Fn(item) => Some(&item.sig.ident),
            Item::Struct(item) => Some(&item.ident),
            Item::Trait(item) => Some(&item.ident),
            Item::Type(item) => Some(&item.ident),
            _ => None,
        };
        if let Some(name) = name {
            self.definitions.insert(name.to_string());
        }
        syn::visit::visit_item(self, item);
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        if !is_test_only(&item.attrs) {
            self.add_use(&item.tree, Vec::new());
        }
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if item.content.is_none() && !is_test_only(&item.attrs) {
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentions.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

#[derive(Default)]
struct Crate(BTreeMap<ItemPath, Module>);

impl Crate {
    /// Reads a module and its descendants. `source_of` returns the text of a module.
    fn read(&mut self, path: ItemPath, source_of: &impl Fn(&[String]) -> String) {
        let mut module = Module::default();
        module.visit_file(&syn::parse_file(&source_of(&path)).unwrap());
        for child in &module.children {
            self.read([path.as_slice(), std::slice::from_ref(child)].concat(), source_of);
        }
        self.0.insert(path, module);
    }

    /// The module that defines what a path names, after following re-exports. A path into another
    /// crate gives the module that it is written in.
    fn defining_module(&self, written_in: &[String], path: &[String]) -> ItemPath {
        let Some((first, rest)) = path.split_first() else { return written_in.to_vec() };
        let module = &self.0[written_in];
        match first.as_str() {
            "crate" => return self.defining_module(&[], rest),
            "super" => return self.defining_module(&written_in[..written_in.len() - 1], rest),
            "self" => return self.defining_module(written_in, rest),
            _ => {}
        }
        if module.children.contains(first) {
            return self.defining_module(&[written_in, &path[..1]].concat(), rest);
        }
        if let Some(original) = module.imports.get(first)
            && original[0] != *first
        {
            return self.defining_module(written_in, &[original, rest].concat());
        }
        for glob in module.globs.iter().filter(|glob| glob[0] == "self" && glob.len() == 2) {
            let child = [written_in, &glob[1..]].concat();
            if self.0.get(&child).is_some_and(|child| child.definitions.contains(first)) {
                return child;
            }
        }
        written_in.to_vec()
    }

    /// For each module, the siblings that it or its descendants use.
    fn uses_among_siblings(&self) -> BTreeMap<ItemPath, BTreeSet<ItemPath>> {
        let mut uses = BTreeMap::<_, BTreeSet<_>>::new();
        for (importer, module) in &self.0 {
            for mention in &module.mentions {
                let target = self.defining_module(importer, mention);
                if let Some(level) =
                    importer.iter().zip(&target).position(|(one, other)| one != other)
                {
                    uses.entry(importer[..=level].to_vec())
                        .or_default()
                        .insert(target[..=level].to_vec());
                }
            }
        }
        uses
    }

    /// The longest chain of imports that begins at a module, among the modules in `within`.
    fn levels(&self, module: &ItemPath, within: &[String], chain: &mut Vec<ItemPath>) -> usize {
        chain.push(module.clone());
        let mentions = self.0[module].mentions.iter();
        let imported: BTreeSet<_> =
            mentions.map(|path| self.defining_module(module, path)).collect();
        let mut deepest = 0;
        for next in imported.iter().filter(|next| next.starts_with(within)) {
            if !chain.contains(next) {
                deepest = deepest.max(self.levels(next, within, chain));
            }
        }
        chain.pop();
        deepest + 1
    }

    /// Each use of a sibling that leads back to the importer, as `importer -> target`.
    fn circles(&self) -> Vec<String> {
        let uses = self.uses_among_siblings();
        let reaches = |start: &ItemPath, goal: &ItemPath| {
            let mut seen = BTreeSet::new();
            let mut waiting = vec![start];
            while let Some(module) = waiting.pop() {
                if seen.insert(module) {
                    waiting.extend(uses.get(module).into_iter().flatten());
                }
            }
            seen.contains(goal)
        };
        let mut circles = Vec::new();
        for (importer, targets) in &uses {
            for target in targets.iter().filter(|target| reaches(target, importer)) {
                circles.push(format!("{} -> {}", importer.join("::"), target.join("::")));
            }
        }
        circles
    }
}

fn source_in(directory: &Path, module: &[String]) -> String {
    let name = module.join("/");
    let files = [format!("{name}.rs"), format!("{name}/mod.rs")];
    let files = if module.is_empty() { &["lib.rs".to_owned()][..] } else { &files };
    files.iter().find_map(|file| fs::read_to_string(directory.join(file)).ok()).unwrap()
}

fn read_crate(name: &str) -> Crate {
    let directory = crate::root().join(name).join("src");
    let mut library = Crate::default();
    library.read(Vec::new(), &|module| source_in(&directory, module));
    library
}

#[test]
fn each_part_of_the_agent_imports_exactly_what_it_may() {
    let agent = read_crate("agent");
    for (part, allowed) in ALLOWED {
        let mut imported = BTreeSet::new();
        for (path, module) in
            agent.0.iter().filter(|(path, _)| path.first().is_some_and(|top| top == part))
        {
            for mention in &module.mentions {
                imported.extend(agent.defining_module(path, mention).into_iter().next());
                let is_crate = mention.len() > 1
                    && CRATES.contains(&&*mention[0])
                    && !module.children.contains(&mention[0])
                    && !module.imports.contains_key(&mention[0]);
                imported.extend(is_crate.then(|| mention[0].clone()));
            }
        }
        imported.remove(*part);
        assert_eq!(imported, allowed.split_whitespace().map(String::from).collect(), "in {part}");
    }
}

#[test]
fn the_config_engine_is_shallow() {
    let config = vec!["config".to_owned()];
    let levels = read_crate("agent/engine").levels(&config, &config, &mut Vec::new());
    assert!(levels <= MAX_CONFIG_LEVELS, "it has {levels} levels of imports");
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let mut circles = Vec::new();
    for name in [
        "agent",
        "agent/binary",
        "agent/engine",
        "agent/model",
        "agent/report",
        "agent/runtimes",
        "agent-common",
    ] {
        circles.extend(read_crate(name).circles().iter().map(|edge| format!("{name}: {edge}")));
    }
    assert!(circles.is_empty(), "these imports are part of a circle:\n{}", circles.join("\n"));
}

#[test]
fn a_circle_is_found_through_a_re_export_and_a_descendant() {
    let mut library = Crate::default();
    library.read(Vec::new(), &|module| {
        let source = match module.join("::").as_str() {
            "" => "mod a; mod b; mod c; pub use self::a::A;",
            "a" => "mod inner; pub struct A;",
            "a::inner" => "fn call() { crate::b::run() }",
            "b" => "use super::A; pub fn run() {}",
            _ => "use crate::b::run;",
        };
        source.into()
    });
    assert_eq!(library.circles(), ["a -> b", "b -> a"]);
}
