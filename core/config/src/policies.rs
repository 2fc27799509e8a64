//! Reads `policies:` and `shadow:` blocks, which choose a module and params for each kind of policy.

use std::fmt;

use capstan_model::{PolicyKind, names};

use crate::{
    reader::{Field, Section},
    yaml::Node,
};

/// Where a policy's WebAssembly component comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Module {
    /// The name of a component that is built into the executable.
    BuiltIn(String),
    /// The path of a site's own component, relative to the folder of `cb.yaml`.
    File(String),
}

impl Module {
    /// Takes text that ends in `.wasm` as a path, and any other text as the name of a built-in.
    pub fn named(text: &str) -> Self {
        if text.ends_with(".wasm") { Self::File(text.into()) } else { Self::BuiltIn(text.into()) }
    }

    /// The module's path, or `None` for a built-in.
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

/// The module and params that a queue uses for a kind of policy.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PolicyChoice {
    /// Where the policy's component comes from.
    pub module: Module,
    /// The policy's params, flattened as the contract in `wit/` describes, and sorted by key.
    pub params: Vec<(String, String)>,
}

impl PolicyChoice {
    /// Makes a choice from params in any order. Values with the same key keep their order.
    pub fn new(module: Module, mut params: Vec<(String, String)>) -> Self {
        params.sort_by(|(a, _), (b, _)| a.cmp(b));
        Self { module, params }
    }
}

/// A queue's live policies and their shadows, both in the order of [`PolicyKind::ALL`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct PolicyChoices {
    pub(crate) live: [PolicyChoice; 4],
    pub(crate) shadows: [Option<PolicyChoice>; 4],
}

impl PolicyChoices {
    /// The default built-in of each kind, with no params and no shadow.
    pub(crate) fn built_in() -> Self {
        let live = PolicyKind::ALL.map(|kind| PolicyChoice {
            module: Module::named(kind.default_module()),
            params: Vec::new(),
        });
        Self { live, shadows: Default::default() }
    }

    pub(crate) fn live_and_shadows(&self) -> impl Iterator<Item = &PolicyChoice> {
        self.live.iter().chain(self.shadows.iter().flatten())
    }
}

/// Reads the `policies:` and `shadow:` keys of a section. A kind that the section does not mention
/// is inherited. A shadow that gives only params uses the live policy's module, and a shadow named
/// `none` turns an inherited shadow off.
pub(crate) fn read(section: &mut Section<'_>, inherited: &PolicyChoices) -> PolicyChoices {
    let mut live_section = section.get("policies").section();
    let mut shadow_section = section.get("shadow").section();
    let mut choices = inherited.clone();
    for kind in PolicyKind::ALL {
        let field = live_section.get(kind.key());
        if !field.node().is_blank() {
            let live = &mut choices.live[kind as usize];
            *live = read_choice(&field, &live.module, None);
        }
    }
    let no_shadow = Module::named("none");
    for kind in PolicyKind::ALL {
        let field = shadow_section.get(kind.key());
        if !field.node().is_blank() {
            let shadow = read_choice(&field, &choices.live[kind as usize].module, Some(&no_shadow));
            choices.shadows[kind as usize] = (shadow.module != no_shadow).then_some(shadow);
        }
    }
    live_section.finish(&[]);
    shadow_section.finish(&[]);
    choices
}

/// Reads a module's name, or a map with `module` and `params`. The module must exist, unless it is
/// `placeholder`, a name that stands for no module.
fn read_choice(
    field: &Field<'_>,
    default_module: &Module,
    placeholder: Option<&Module>,
) -> PolicyChoice {
    let mut module_field = field.clone();
    let mut params = Vec::new();
    if let Node::Map(_) = field.node() {
        let mut section = field.section();
        module_field = section.get("module");
        for (key, value) in section.get("params").entries() {
            flatten_param(key, &value, &mut params);
        }
        section.finish(&[]);
    }
    let named = module_field.text().map(|text| match Module::named(text) {
        Module::BuiltIn(name) => Module::BuiltIn(name.to_ascii_lowercase()),
        file => file,
    });
    if let Some(module) = &named
        && Some(module) != placeholder
    {
        module_field.check_module(module);
    }
    let module = named.unwrap_or_else(|| default_module.clone());
    if let Module::BuiltIn(_) = module {
        params = normalize_built_in_params(&params);
    }
    PolicyChoice::new(module, params)
}

/// Appends a param to `params`. Nested keys are joined by dots, and a list repeats its key.
fn flatten_param(key: &str, field: &Field<'_>, params: &mut Vec<(String, String)>) {
    match field.node() {
        Node::Empty => params.push((key.into(), String::new())),
        Node::Text(text) => params.push((key.into(), text.clone())),
        Node::List(_) => {
            for item in field.items() {
                flatten_param(key, &item, params);
            }
        }
        Node::Map(_) => {
            for (inner_key, value) in field.entries() {
                flatten_param(&format!("{key}.{inner_key}"), &value, params);
            }
        }
    }
}

/// Lets a built-in's params be written like the rest of the file: in any letter case, and with a
/// string in place of a list. A site's own module receives its params as they are written.
fn normalize_built_in_params(params: &[(String, String)]) -> Vec<(String, String)> {
    let mut normalized = Vec::new();
    for (key, value) in params {
        let key = normalize_built_in_key(key);
        for word in names::split_list(value) {
            normalized.push((key.clone(), word.to_ascii_lowercase()));
        }
    }
    normalized
}

/// Puts a key in lower case with `_` for `-`. The third part of a dotted key names a resource, and
/// is left alone if the site defines that resource, because letter case matters in such names.
fn normalize_built_in_key(key: &str) -> String {
    let mut parts = Vec::new();
    for (index, part) in key.splitn(3, '.').enumerate() {
        let lower_case = part.to_ascii_lowercase();
        let is_site_resource = index == 2 && !["cpu", "mem", "gpu"].contains(&lower_case.as_str());
        parts.push(if is_site_resource { part.into() } else { lower_case.replace('-', "_") });
    }
    parts.join(".")
}
