//! This module translates nodes, node sets and licences into hosts, host groups and resources.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{names, requirement::Attribute};
use serde_json::json;

use super::{
    conf::{Conf, Entry},
    items::{Item, Items},
    section::Section,
};

/// Whether a site's resource may have this name, which a built-in attribute must not have already.
pub(super) fn is_free_name(name: &str) -> bool {
    matches!(name.parse(), Ok(Attribute::Site(_))) && !["type", "hname"].contains(&name)
}

/// Translates a `Nodes` list into a list of hosts.
pub(super) fn hosts(nodes: &Item<'_>) -> Option<String> {
    Some(if nodes.says(&["all"]) { "all".into() } else { nodes.list().join(",") })
}

pub(super) fn licences<'a>(item: &Item<'a>) -> Vec<Section<'a>> {
    let pool = |one: &str| {
        let (name, count) = one.split_once([':', '*']).unwrap_or((one, "1"));
        if !is_free_name(name) {
            item.leave_part(one, "it cannot name a resource");
            return None;
        }
        let mut pool = Section::named(name, item);
        pool.put("count", item.count::<u32>(count)?);
        Some(pool)
    };
    item.list().into_iter().filter_map(pool).collect()
}

fn cpus(items: &mut Items<'_>) -> u64 {
    let boards = items.number("Boards").unwrap_or(1);
    let sockets = items.number("SocketsPerBoard").map(|each| each.saturating_mul(boards));
    let shape = [
        items.number("Sockets").or(sockets),
        items.number("CoresPerSocket"),
        items.number("ThreadsPerCore"),
    ];
    let product = shape.into_iter().flatten().fold(1, u64::saturating_mul);
    items.number("CPUs").or(items.number("Procs")).unwrap_or(product)
}

/// What the translation of one node needs to know about all the nodes.
pub(super) struct Nodes {
    /// The nodes that have each feature.
    features: BTreeMap<String, Vec<String>>,
    /// The names of GRES and licences, which no tag can have.
    counted: BTreeSet<String>,
}

impl Nodes {
    pub(super) fn new(conf: &Conf<'_>) -> Self {
        let all = conf.nodes.iter().flat_map(|(_, items)| &items.unread).chain(&conf.cluster);
        let counted = all.filter(|item| item.is("Gres") || item.is("Licenses"));
        let name = |one: String| one.split([':', '*']).next().map(String::from);
        let counted = counted.flat_map(Item::words).filter_map(name).collect();
        Self { features: BTreeMap::new(), counted }
    }

    fn is_tag(&self, name: &str) -> bool {
        is_free_name(name) && !self.counted.contains(&name.to_lowercase())
    }

    /// Reads a `Gres` item. Returns the amount of each resource, and the GPUs' type if that can be
    /// a tag.
    fn gres(&self, gres: &Item<'_>) -> (BTreeMap<String, u64>, Option<String>) {
        let mut counted = BTreeMap::<String, u64>::new();
        let mut tag = None;
        for one in gres.words() {
            let mut parts: Vec<_> = one.split('(').next().unwrap_or_default().split(':').collect();
            let name = parts.remove(0);
            let amount = parts.pop_if(|last| last.bytes().all(|byte| byte.is_ascii_digit()));
            let has_unit =
                |last: &&str| last.trim_end_matches(['k', 'm', 'g', 't']).parse::<u64>().is_ok();
            let is_scaled = amount.is_none() && parts.last().is_some_and(has_unit);
            if (name != "gpu" && !is_free_name(name)) || is_scaled || parts.contains(&"no_consume")
            {
                gres.leave_part(&one, "");
                continue;
            }
            let amount = amount.and_then(|amount| gres.count::<u32>(amount)).unwrap_or(1);
            *counted.entry(name.into()).or_default() += u64::from(amount);
            match parts[..] {
                [] => {}
                [kind] if name == "gpu" && tag.is_none() && self.is_tag(kind) => {
                    tag = Some(kind.into())
                }
                _ => gres.leave("its count is kept, and not its type"),
            }
        }
        (counted, tag)
    }

    pub(super) fn host<'a>(&mut self, (name, mut items): Entry<'a>) -> Section<'a> {
        let nodes = name.list().join(",");
        let mut host = Section::named(&nodes, &name);
        host.put("maxslots", cpus(&mut items));
        host.set_from("memory", items.take("RealMemory"), |it| Some(format!("{}M", it.number()?)));
        let gres = items.take("Gres");
        let (mut counted, kind) = gres.as_ref().map(|gres| self.gres(gres)).unwrap_or_default();
        host.put("gpus", counted.remove("gpu").unwrap_or(0));
        host.set_from("resources", gres, |_| (!counted.is_empty()).then(|| json!(counted)));
        let mut tags = Vec::from_iter(kind);
        if let Some(features) = items.take_any(&["Feature", "Features"]) {
            for feature in features.list() {
                self.features.entry(feature.into()).or_default().push(nodes.clone());
            }
            let (plain, odd): (Vec<_>, _) =
                features.list().into_iter().partition(|tag| self.is_tag(tag));
            if !odd.is_empty() {
                features.leave_part(&odd.join(","), "it cannot name a tag");
            }
            tags.retain(|kind| !plain.contains(&&**kind));
            tags.extend(plain.into_iter().map(String::from));
        }
        host.set("tags", (!tags.is_empty()).then(|| tags.join(" ")));
        if let Some(state) = items.take("State").filter(|it| !it.says(&["unknown", "idle"])) {
            state.leave("use `csadmin hclose`");
        }
        items.finish();
        host
    }

    pub(super) fn host_group<'a>(&self, (name, mut items): Entry<'a>) -> Section<'a> {
        let featured = items.take("Feature").and_then(|feature| {
            let nodes = self.features.get(&feature.value);
            if nodes.is_none() {
                let near = names::did_you_mean(&feature.value, self.features.keys());
                feature.leave(&format!("no node has it{near}"));
            }
            nodes.cloned()
        });
        let listed = items.take("Nodes").as_ref().and_then(hosts);
        let members: Vec<_> = featured.into_iter().flatten().chain(listed).collect();
        let mut group = Section::named(&name.value, &name);
        group.put("members", members.join(" "));
        items.finish();
        group
    }
}
