//! Changes the configuration, and shows the configurations that have been in force.

use capstan_api::{
    peer::{Peer, is_operator},
    v1,
};

use super::App;
use crate::{
    config::{describe_history, without_password},
    error::Result,
    sync::{blocking, run_to_completion},
};

/// Applies cb.yaml or an earlier configuration, or previews doing so.
pub(crate) async fn reconfigure(
    app: &App,
    caller: Peer,
    request: v1::ReconfigureRequest,
) -> Result<v1::ReconfigureReply> {
    let user = app.administrator(caller).await?.caller.user.name;
    let config = app.config.clone();
    run_to_completion(async move { config.reconfigure(user, request).await }).await
}

/// Lists every configuration that has been in force, with what it changed.
pub(crate) async fn list_configurations(
    app: &App,
    caller: Peer,
) -> Result<v1::ListConfigurationsReply> {
    app.administrator(caller).await?;
    let all = app.history.read(|store| store.config_history(u32::MAX)).await?;
    let configurations = blocking(move || describe_history(&all)).await?;
    Ok(v1::ListConfigurationsReply { configurations })
}

/// Returns the files of a numbered configuration, or of the configuration in force.
pub(crate) async fn get_configuration(
    app: &App,
    caller: Peer,
    request: v1::GetConfigurationRequest,
) -> Result<v1::GetConfigurationReply> {
    let client = app.administrator(caller).await?;
    let (_, files) = app.history.configuration(request.serial, 0).await?;
    // With the database's password, an administrator could read the cluster's keys.
    let may_know_password = client.is_local() && is_operator(client.caller.user.uid);
    let text = if may_know_password {
        files.text
    } else {
        blocking(move || without_password(files.text)).await?
    };
    Ok(v1::GetConfigurationReply { text, modules: files.modules })
}
