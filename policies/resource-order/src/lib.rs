//! Orders hosts by preference, and then by the keys of the job's or the queue's `order[]`.

use capstan_policy::{Column, HostOrder, Keys, Result, Row, Setup, Term};

const ORDER_COLUMNS: [&str; 3] = ["order.1", "order.2", "order.3"];

/// The `resource-order` host-order policy, which takes no params.
pub struct ResourceOrder {
    preference: Column,
    order: [Column; 3],
}

impl HostOrder for ResourceOrder {
    fn configure(setup: &mut Setup) -> Result<Self> {
        let order = ORDER_COLUMNS.map(|name| setup.column(name));
        Ok(Self { preference: setup.column("preference"), order })
    }

    fn keys(&self, host: Row<'_>) -> Option<Keys> {
        let [first, second, third] = self.order.map(|key| host[key]);
        Some(Keys::from([-host[self.preference], first, second, third]))
    }

    fn explain(&self, host: Row<'_>) -> Vec<Term> {
        let order =
            ORDER_COLUMNS.iter().zip(self.order).map(|(name, key)| Term::new(name, host[key]));
        [Term::new("preference", host[self.preference])].into_iter().chain(order).collect()
    }
}

capstan_policy::export_host_order!(ResourceOrder);

#[test]
fn preference_comes_before_the_order_keys() {
    let trial = capstan_policy::testing::Trial::new(ResourceOrder::configure, &[]).unwrap();
    let hosts = trial.table(&[
        ("preference", &[0.0, 0.0, 0.0, 1.0]),
        ("order.1", &[0.5, 0.1, 0.1, 9.0]),
        ("order.2", &[-900.0, -100.0, -200.0, 0.0]),
        ("order.3", &[0.0; 4]),
    ]);
    assert_eq!(hosts.sorted_by(|host| trial.policy.keys(host)), [3, 2, 1, 0]);
}
