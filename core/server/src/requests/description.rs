//! What anyone may know of the cluster as a whole.

use capstan_api::v1;

use super::Client;
use crate::controller::Controller;

fn words_that_hold<const N: usize>(words: [(&str, bool); N]) -> Vec<String> {
    words.into_iter().filter(|(_, holds)| *holds).map(|(word, _)| word.into()).collect()
}

impl Controller {
    pub(crate) fn describe(&self, Client { caller, certificate, .. }: &Client) -> v1::ClusterInfo {
        let config = self.engine.config();
        let (general, enforces) = (&config.general, config.general.enforces);
        v1::ClusterInfo {
            name: config.cluster.name.to_string(),
            controller_host: self.host.to_string(),
            default_queues: general.default_queues.iter().map(ToString::to_string).collect(),
            memory_per_slot: general.memory_per_slot,
            keep_finished_s: general.keep_finished.as_secs_f64(),
            terminate_interval_s: general.terminate_interval.as_secs_f64(),
            usage_half_life_s: general.usage_half_life.as_secs_f64(),
            time_slice_s: general.time_slice.as_secs_f64(),
            preempt_type: general.preempt_type.name().into(),
            preempt_mode: general.preempt_mode.name().into(),
            job_requeue: general.job_requeue,
            refuses_over_queue_limits: general.refuses_over_queue_limits,
            accounting_enforce: words_that_hold([
                ("associations", enforces.associations),
                ("limits", enforces.limits),
                ("qos", enforces.qos),
            ]),
            cgroup: words_that_hold([
                ("mem", general.cgroup.memory),
                ("cpu", general.cgroup.cpu),
                ("gpu", general.cgroup.gpu),
            ]),
            version: env!("CARGO_PKG_VERSION").into(),
            time: self.now.as_secs_f64(),
            caller: Some(v1::CallerInfo {
                user: caller.user.name.to_string(),
                is_administrator: caller.is_administrator(config),
                certificate: certificate.as_ref().map(|it| self.certificate_info(it)),
            }),
        }
    }
}
