//! The config manager reads cb.yaml, compiles its policies, and puts configurations in force.
//!
//! Reading and compiling happen away from the transaction core, which goes on with its work meanwhile.
//! A change is all or nothing: any failure leaves the configuration, the policies and the ports as
//! they were.

mod apply;
mod changes;
mod files;
mod listeners;
mod manager;
mod monitors;
mod setup;
mod system_groups;

pub(crate) use changes::{ConfigAction, describe_history, provenance};
pub(crate) use files::without_password;
pub use files::{has_password, read_files, read_module, write_files};
pub(crate) use listeners::{BoundPorts, Listeners, PortServer};
pub(crate) use manager::ConfigManager;
pub(crate) use monitors::PolicyMonitors;
pub(crate) use setup::Setup;
pub use setup::check_file;
pub use system_groups::look_up_groups;
