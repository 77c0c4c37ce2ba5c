//! Reads the product's source, and works out where each path in it leads.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree, Visibility};

/// A path as it is written, such as `["super", "Plan"]`.
type Segments = Vec<String>;

/// Where a path leads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// A module of the crate, such as `gitops/plan`, and the item in it if the path names one.
    Own { module: String, item: Option<String> },
    /// The full path into another crate, such as `std::fs::read`.
    External(String),
}

/// The files under `src/` by their module, without the code that only tests compile.
#[derive(Clone)]
pub struct Tree(BTreeMap<String, File>);

#[derive(Clone, Default)]
struct File {
    children: BTreeSet<String>,
    items: BTreeSet<String>,
    /// What each `use` binds, by the name that it binds.
    bindings: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    reexports: Vec<Segments>,
    paths: BTreeSet<Segments>,
    /// How many inline modules the visitor is in.
    depth: usize,
}

impl Tree {
    /// Follows the `mod` lines from `lib.rs`, as the compiler does.
    pub fn read() -> Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let (mut tree, mut unread) = (Self(BTreeMap::new()), vec![String::new()]);
        while let Some(module) = unread.pop() {
            let names = [format!("{module}.rs"), join(&module, "mod.rs")];
            let path = names.iter().map(|name| source.join(name)).find(|path| path.exists());
            let path = if module.is_empty() { Some(source.join("lib.rs")) } else { path };
            let path = path.unwrap_or_else(|| panic!("no file for the module {module}"));
            tree.add(&module, &std::fs::read_to_string(path).unwrap());
            unread.extend(tree.0[&module].children.iter().map(|child| join(&module, child)));
        }
        tree
    }

    /// Adds code to a module, which need not exist yet.
    pub fn add(&mut self, module: &str, code: &str) {
        self.0.entry(module.to_owned()).or_default().visit_file(&syn::parse_file(code).unwrap());
    }

    pub fn modules(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// All that the module's own code uses.
    pub fn uses_of(&self, module: &str) -> BTreeSet<Target> {
        self.0[module].paths.iter().filter_map(|path| self.resolve(module, path)).collect()
    }

    pub fn reexports_of(&self, module: &str) -> BTreeSet<Target> {
        self.0[module].reexports.iter().filter_map(|path| self.resolve(module, path)).collect()
    }

    /// The module's glob imports that `find` cannot follow, and that could so hide a wrong import.
    /// It follows those of a child module, and an enum's variants or a prelude hide nothing.
    pub fn opaque_globs(&self, module: &str) -> impl Iterator<Item = String> {
        let file = &self.0[module];
        let is_opaque = |glob: &&Segments| match glob.last() {
            Some(last) if last == "prelude" || last.starts_with(char::is_uppercase) => false,
            _ => !matches!(&glob[..], [child] if file.children.contains(child)),
        };
        file.globs.iter().filter(is_opaque).map(|glob| glob.join("::"))
    }

    /// It is `None` for a type parameter or a name from the prelude.
    fn resolve(&self, module: &str, path: &[String]) -> Option<Target> {
        let external = || (path.len() > 1).then(|| Target::External(path.join("::")));
        self.find(module, path).or_else(external)
    }

    /// Follows the path, through imports and re-exports, to the file that defines the item.
    fn find(&self, module: &str, path: &[String]) -> Option<Target> {
        let own = |module: &str, item| Some(Target::Own { module: module.to_owned(), item });
        let Some((first, rest)) = path.split_first() else { return own(module, None) };
        let file = self.0.get(module)?;
        // A module and a function can share a name, as in `mod run; pub use run::run;`.
        let is_module = file.children.contains(first)
            && !(rest.is_empty() && file.bindings.contains_key(first));
        let next = match first.as_str() {
            "crate" => String::new(),
            "self" => module.to_owned(),
            "super" => parent(module).to_owned(),
            name if is_module => join(module, name),
            name if file.items.contains(name) => return own(module, Some(path.join("::"))),
            name => {
                let Some(bound) = file.bindings.get(name) else {
                    return self.find(&self.glob_with(module, name)?, path);
                };
                let full = [bound, rest].concat();
                // In `use pem::pem`, the first word is a crate and not the binding itself.
                let is_crate = bound[0] == name && !file.children.contains(name);
                let inner = if is_crate { None } else { self.find(module, &full) };
                return inner.or(Some(Target::External(full.join("::"))));
            }
        };
        // An item that cannot be found still counts for the module that was named.
        self.find(&next, rest).or_else(|| own(&next, Some(rest.join("::"))))
    }

    /// The child module that this one re-exports whole, and that has the name.
    fn glob_with(&self, module: &str, name: &str) -> Option<String> {
        let mut children = self.0[module].globs.iter().map(|glob| join(module, &glob.join("/")));
        children.find(|child| {
            let Some(file) = self.0.get(child) else { return false };
            file.items.contains(name)
                || file.reexports.iter().any(|path| path.last().is_some_and(|last| last == name))
                || self.glob_with(child, name).is_some()
        })
    }
}

fn join(module: &str, child: &str) -> String {
    if module.is_empty() { child.to_owned() } else { format!("{module}/{child}") }
}

fn parent(module: &str) -> &str {
    module.rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    let mut lists = attributes.iter().filter_map(|it| it.meta.require_list().ok());
    lists.any(|list| {
        let condition = list.tokens.to_string().replace(' ', "");
        list.path.is_ident("cfg") && (condition == "test" || condition.starts_with("all(test,"))
    })
}

impl File {
    /// Inside an inline module, a leading `super` stays within this file.
    fn anchored(&self, path: &[String]) -> Segments {
        let inner = path.iter().take(self.depth).take_while(|it| *it == "super").count();
        path[inner..].to_vec()
    }

    fn add_use(&mut self, prefix: &[String], tree: &UseTree, is_public: bool) {
        let with = |name: &syn::Ident| match name.to_string() {
            name if name == "self" && !prefix.is_empty() => prefix.to_vec(),
            name => [prefix, &[name]].concat(),
        };
        let (path, alias) = match tree {
            UseTree::Path(step) => return self.add_use(&with(&step.ident), &step.tree, is_public),
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.add_use(prefix, it, is_public));
            }
            UseTree::Name(name) => (with(&name.ident), with(&name.ident).pop()),
            UseTree::Rename(name) => (with(&name.ident), Some(name.rename.to_string())),
            UseTree::Glob(_) => (prefix.to_vec(), None),
        };
        let path = self.anchored(&path);
        match alias {
            Some(alias) if path.len() > 1 || path != [&*alias] => {
                self.bindings.insert(alias, path.clone());
            }
            Some(_) => {}
            None => self.globs.push(path.clone()),
        }
        if is_public { self.reexports.push(path) } else { _ = self.paths.insert(path) }
    }

    /// syn does not parse a macro's arguments, so paths are picked out of its tokens.
    fn add_paths_in(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Segments::new(), 0);
        for token in tokens {
            if matches!(&token, TokenTree::Punct(it) if it.as_char() == ':') {
                colons += 1;
                continue;
            }
            if std::mem::take(&mut colons) != 2 {
                self.add_path(&std::mem::take(&mut path));
            }
            match token {
                TokenTree::Ident(name) => path.push(name.to_string()),
                TokenTree::Group(group) => self.add_paths_in(group.stream()),
                _ => {}
            }
        }
        self.add_path(&path);
    }

    fn add_path(&mut self, path: &[String]) {
        // A single word in lower case is most often a local variable.
        if path.len() > 1 || path.iter().any(|word| word.starts_with(char::is_uppercase)) {
            self.paths.insert(self.anchored(path));
        }
    }
}

impl Visit<'_> for File {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(it) => (&it.attrs, Some(&it.ident)),
            Item::Enum(it) => (&it.attrs, Some(&it.ident)),
            Item::Fn(it) => (&it.attrs, Some(&it.sig.ident)),
            Item::Static(it) => (&it.attrs, Some(&it.ident)),
            Item::Struct(it) => (&it.attrs, Some(&it.ident)),
            Item::Trait(it) => (&it.attrs, Some(&it.ident)),
            Item::Type(it) => (&it.attrs, Some(&it.ident)),
            Item::Mod(it) => (&it.attrs, it.content.as_ref().map(|_| &it.ident)),
            Item::Impl(it) => (&it.attrs, None),
            Item::Use(it) => (&it.attrs, None),
            // A macro that is called with a list of names, such as `uuid_id!`, defines them.
            Item::Macro(it) if it.ident.is_none() => {
                let words = it.mac.tokens.to_string();
                self.items.extend(words.split(',').map(|word| word.trim().to_owned()));
                (&it.attrs, None)
            }
            _ => return visit::visit_item(self, item),
        };
        if !is_test_only(attributes) {
            self.items.extend(name.map(ToString::to_string));
            visit::visit_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        if module.content.is_none() {
            self.children.insert(module.ident.to_string());
        }
        self.depth += 1;
        visit::visit_item_mod(self, module);
        self.depth -= 1;
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&[], &item.tree, !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_path(&Vec::from_iter(path.segments.iter().map(|it| it.ident.to_string())));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_paths_in(call.tokens.clone());
        visit::visit_macro(self, call);
    }

    fn visit_meta_list(&mut self, attribute: &syn::MetaList) {
        if attribute.path.is_ident("derive") {
            self.add_paths_in(attribute.tokens.clone());
        }
        visit::visit_meta_list(self, attribute);
    }
}
