//! Works out the addresses at which other hosts reach a controller.

use std::{collections::BTreeMap, net::SocketAddr};

use capstan_config::Config;
use capstan_model::Name;

/// The address to give out for a listener on `host`. `given` is the address that an administrator
/// chose, which may lack a port or be empty.
pub(crate) fn advertised(given: &str, listener: SocketAddr, host: &str) -> String {
    let has_port = given.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if has_port {
        given.into()
    } else if !given.is_empty() {
        format!("{given}:{}", listener.port())
    } else if listener.ip().is_unspecified() {
        format!("{host}:{}", listener.port())
    } else {
        listener.to_string()
    }
}

/// The addresses of the master candidates, with commas between. A candidate that has not registered
/// an address in the store is reached by its name.
pub(crate) fn of_candidates(config: &Config, registered: &BTreeMap<Name, String>) -> String {
    let by_name = |host: &Name| Some(format!("{host}:{}", config.cluster.listen?.port()));
    let address = |host: &Name| registered.get(host).cloned().or_else(|| by_name(host));
    config.cluster.candidates().filter_map(address).collect::<Vec<_>>().join(",")
}
