//! Finds the database's URL in a file, and hides the password in such a URL.

use crate::{
    parse_unvalidated,
    reader::{Field, Report},
};

/// The value of `cluster.store` in a file, even if the rest of the file is wrong or missing.
pub fn store_url(bytes: &[u8]) -> Option<String> {
    let document = parse_unvalidated(bytes)?;
    let report = Report::default();
    let cluster = Field::root(&document.root, &report).section().get("cluster");
    cluster.section().get("store").text().map(String::from)
}

/// Replaces the password in a database URL with `*`, so that the URL can be shown. The password
/// may follow the user's name, or be a parameter of the query.
pub fn without_password(url: &str) -> String {
    let Some((base, query)) = url.split_once('?') else { return hide_user_password(url) };
    let parameters: Vec<_> = query
        .split('&')
        .map(|parameter| if parameter.starts_with("password=") { "password=*" } else { parameter })
        .collect();
    format!("{}?{}", hide_user_password(base), parameters.join("&"))
}

/// Turns `scheme://user:password@host` into `scheme://user:*@host`, and leaves other text alone.
fn hide_user_password(url: &str) -> String {
    if let Some((before_host, host)) = url.rsplit_once('@')
        && let Some((scheme, credentials)) = before_host.split_once("://")
        && let Some((user, _password)) = credentials.split_once(':')
    {
        format!("{scheme}://{user}:*@{host}")
    } else {
        url.into()
    }
}
