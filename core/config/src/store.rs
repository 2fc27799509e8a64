//! Finds the database's URL in a file, and hides its password.

use crate::{
    document,
    reader::{Field, Report},
};

/// What a file has for `store`, whatever else is wrong with it or missing.
pub fn store_url(bytes: &[u8]) -> Option<String> {
    let (document, report) = (document(bytes)?, Report::default());
    Field::root(&document.root, &report)
        .section()
        .get("cluster")
        .section()
        .get("store")
        .text()
        .map(String::from)
}

/// A database's URL, fit to be shown.
pub fn without_password(url: &str) -> String {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let hidden = base.rsplit_once('@').and_then(|(user, host)| {
        let (scheme, user) = user.split_once("://")?;
        Some(format!("{scheme}://{}:*@{host}", user.split_once(':')?.0))
    });
    let pairs = query
        .split('&')
        .map(|pair| if pair.starts_with("password=") { "password=*" } else { pair });
    format!(
        "{}{}{}",
        hidden.as_deref().unwrap_or(base),
        &url[base.len()..url.len() - query.len()],
        pairs.collect::<Vec<_>>().join("&")
    )
}
