//! `policies:` and `shadow:` blocks, which choose a module and its params for each kind.

use std::fmt;

use capstan_model::{PolicyKind, names};

use crate::{
    reader::{Field, Section},
    yaml::Node,
};

/// Where a policy's component comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Module {
    /// The executable, under this name.
    BuiltIn(String),
    /// This path, from the folder of `cb.yaml`.
    File(String),
}

impl Module {
    /// A path if it ends in `.wasm`, and else a built-in.
    pub fn named(text: &str) -> Self {
        if text.ends_with(".wasm") { Self::File(text.into()) } else { Self::BuiltIn(text.into()) }
    }

    /// The path, if it is a site's own.
    pub fn file(&self) -> Option<&str> {
        match self {
            Self::BuiltIn(_) => None,
            Self::File(path) => Some(path),
        }
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::BuiltIn(text) | Self::File(text)) = self;
        f.write_str(text)
    }
}

/// The policy of one kind for one queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PolicyChoice {
    /// Its component.
    pub module: Module,
    /// Its params, flattened as the contract describes, in the order of their keys.
    pub params: Vec<(String, String)>,
}

impl PolicyChoice {
    /// The params may be in any order.
    pub fn new(module: Module, mut params: Vec<(String, String)>) -> Self {
        params.sort_by(|(a, _), (b, _)| a.cmp(b));
        Self { module, params }
    }
}

/// A queue's policies, and the candidates that shadow them, for each of [`PolicyKind::ALL`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Choices {
    pub(crate) live: [PolicyChoice; 4],
    pub(crate) shadows: [Option<PolicyChoice>; 4],
}

pub(crate) fn built_in() -> Choices {
    let live = PolicyKind::ALL.map(|kind| PolicyChoice {
        module: Module::named(kind.default_module()),
        params: Vec::new(),
    });
    Choices { live, shadows: Default::default() }
}

/// Reads `policies:` and `shadow:`. A shadow that has only params is the live module with those.
pub(crate) fn read(outer: &mut Section<'_>, inherited: &Choices) -> Choices {
    let (mut policies, mut shadow) =
        (outer.get("policies").section(), outer.get("shadow").section());
    let live = PolicyKind::ALL
        .map(|kind| choice(&policies.get(kind.key()), &inherited.live[kind as usize], None));
    let off = Module::named("none");
    let shadows = PolicyKind::ALL.map(|kind| match shadow.get(kind.key()) {
        field if field.node().is_blank() => inherited.shadows[kind as usize].clone(),
        field => {
            Some(choice(&field, &live[kind as usize], Some(&off))).filter(|it| it.module != off)
        }
    });
    policies.finish(&[]);
    shadow.finish(&[]);
    Choices { live, shadows }
}

/// `off` is the name that stands for no module, if there is one.
fn choice(field: &Field<'_>, inherited: &PolicyChoice, off: Option<&Module>) -> PolicyChoice {
    let (mut named, mut params) = (field.clone(), Vec::new());
    if field.node().is_blank() {
        return inherited.clone();
    } else if let Node::Map(_) = field.node() {
        let mut section = field.section();
        named = section.get("module");
        for (key, value) in section.get("params").entries() {
            flatten(key, &value, &mut params);
        }
        section.finish(&[]);
    }
    let module = named.text().map(|text| match Module::named(text) {
        Module::BuiltIn(name) => Module::BuiltIn(name.to_ascii_lowercase()),
        file => file,
    });
    module.iter().filter(|it| Some(*it) != off).for_each(|module| named.check_module(module));
    let module = module.unwrap_or(inherited.module.clone());
    if module.file().is_none() {
        params = params.iter().flat_map(|(key, value)| built_in_param(key, value)).collect();
    }
    PolicyChoice::new(module, params)
}

/// The params of a built-in are read like the rest of the file: in any letter case, but for the name
/// of a site's resource, and with a string for a list. A site's own module gets them as they are.
fn built_in_param(key: &str, value: &str) -> impl Iterator<Item = (String, String)> {
    let is_own = |nth: usize, part: &str| {
        nth < 2 || ["cpu", "mem", "gpu"].iter().any(|own| own.eq_ignore_ascii_case(part))
    };
    let parts = key.splitn(3, '.').enumerate().map(|(nth, part)| match is_own(nth, part) {
        true => part.to_ascii_lowercase().replace('-', "_"),
        false => part.into(),
    });
    let key = parts.collect::<Vec<_>>().join(".");
    names::split_list(value).map(move |word| (key.clone(), word.to_ascii_lowercase()))
}

fn flatten(key: &str, field: &Field<'_>, params: &mut Vec<(String, String)>) {
    match field.node() {
        Node::Empty => params.push((key.into(), String::new())),
        Node::Text(text) => params.push((key.into(), text.clone())),
        Node::List(_) => field.items().iter().for_each(|item| flatten(key, item, params)),
        Node::Map(_) => {
            for (inner, value) in field.entries() {
                flatten(&format!("{key}.{inner}"), &value, params);
            }
        }
    }
}
