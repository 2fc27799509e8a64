//! `policies:` blocks, which choose a module and its params for each kind.

use std::fmt;

use capstan_model::PolicyKind;

use crate::{reader::Field, yaml::Node};

/// Where a policy's component comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Module {
    /// The executable, under this name.
    BuiltIn(String),
    /// This path, from the folder of `cb.yaml`.
    File(String),
}

impl Module {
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

/// A choice for each of [`PolicyKind::ALL`].
pub(crate) type Choices = [PolicyChoice; 4];

pub(crate) fn built_in() -> Choices {
    PolicyKind::ALL.map(|kind| PolicyChoice {
        module: Module::BuiltIn(kind.default_module().into()),
        params: Vec::new(),
    })
}

pub(crate) fn read(field: &Field<'_>, inherited: &Choices) -> Choices {
    let mut section = field.section();
    let choices =
        PolicyKind::ALL.map(|kind| choice(&section.get(kind.key()), &inherited[kind as usize]));
    section.finish(&[]);
    choices
}

fn choice(field: &Field<'_>, inherited: &PolicyChoice) -> PolicyChoice {
    let (mut module, mut params) = (field.clone(), Vec::new());
    match field.node() {
        Node::Empty => return inherited.clone(),
        Node::Map(_) => {
            let mut section = field.section();
            module = section.get("module");
            for (key, value) in section.get("params").entries() {
                flatten(key, value.node(), &mut params);
            }
            params.sort_by(|(a, _), (b, _)| a.cmp(b));
            section.finish(&[]);
        }
        Node::Text(_) | Node::List(_) => {}
    }
    let module = module.text().map_or(inherited.module.clone(), |text| {
        if text.ends_with(".wasm") {
            Module::File(text.into())
        } else {
            Module::BuiltIn(text.into())
        }
    });
    PolicyChoice { module, params }
}

fn flatten(key: &str, node: &Node, params: &mut Vec<(String, String)>) {
    match node {
        Node::Empty => params.push((key.into(), String::new())),
        Node::Text(text) => params.push((key.into(), text.clone())),
        Node::List(items) => items.iter().for_each(|item| flatten(key, item, params)),
        Node::Map(entries) => {
            entries
                .iter()
                .for_each(|(inner, node)| flatten(&format!("{key}.{inner}"), node, params));
        }
    }
}
