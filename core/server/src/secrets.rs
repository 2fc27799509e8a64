//! Reads the cluster's secrets from the store, and generates each when it is first needed.

use capstan_api::tls::{self, Authority};
use capstan_store::{Secret, Store};

use crate::{
    error::{Error, OperationError, Result},
    txn::Transaction,
};

fn get_or_generate(
    store: &mut Store,
    secret: Secret,
    generate: fn() -> Result<String, tls::Error>,
) -> Result<String, Error> {
    if let Some(known) = store.secret(secret)? {
        return Ok(known);
    }
    let new = generate()?;
    store.put_secret(secret, &new)?;
    Ok(new)
}

/// The cluster's certificate authority.
pub(crate) fn authority(store: &mut Store) -> Result<Authority, Error> {
    let key = get_or_generate(store, Secret::Authority, Authority::generate)?;
    Ok(Authority::new(&key)?)
}

/// As [`authority`], once the transaction core owns the store.
pub(crate) fn authority_in(txn: &mut Transaction) -> Result<Authority> {
    let found = txn.write_store(|store| match authority(store) {
        // The transaction has to see an error of the store, in order to fail its batch.
        Err(Error::Store(error)) => Err(error),
        other => Ok(other),
    })?;
    found.map_err(OperationError::internal)
}

/// The token that a scraper of the metrics must show.
pub(crate) fn metrics_token(store: &mut Store) -> Result<String, Error> {
    get_or_generate(store, Secret::MetricsToken, generate_token)
}

/// A new random token.
pub(crate) fn generate_token() -> Result<String, tls::Error> {
    let (private_key, _) = tls::new_key()?;
    Ok(tls::fingerprint(&private_key))
}
