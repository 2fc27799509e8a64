//! What must hold whenever the engine is at rest. It is worked out from the jobs' records alone.

use std::collections::BTreeMap;

use capstan_engine::Engine;
use capstan_model::{Gpus, JobState};

use super::world::World;

pub(super) fn all(world: &World) {
    no_host_is_overcommitted(&world.engine);
    no_limit_is_exceeded(&world.engine);
    every_job_is_stored_and_says_why_it_waits(world);
}

pub(super) fn no_host_is_overcommitted(engine: &Engine) {
    for host in engine.hosts().iter().filter(|host| !host.is_retired) {
        let runs = engine.live_jobs(None).filter_map(|job| Some((job, job.run()?)));
        let here = runs.flat_map(|(job, run)| {
            run.seats
                .iter()
                .filter(|seat| seat.host == host.config.name)
                .map(move |seat| (job, run, seat))
        });
        let here: Vec<_> = here.collect();
        let active: Vec<_> =
            here.iter().filter(|(_, run, _)| !run.suspension.gives_up_slots()).collect();
        assert!(
            active.iter().map(|(.., seat)| seat.slots).sum::<u32>() <= host.max_slots.unwrap_or(0),
            "slots of {}",
            host.config.name
        );
        assert!(
            active.len() < 2 || !active.iter().any(|(job, ..)| job.request.exclusive),
            "an exclusive job has company"
        );
        assert!(
            here.iter().map(|(.., seat)| seat.memory.as_mb()).sum::<f64>()
                <= host.resources[0].total,
            "memory of {}",
            host.config.name
        );
        let mut devices = BTreeMap::<_, u64>::new();
        here.iter()
            .flat_map(|(.., seat)| &seat.gpus)
            .for_each(|(device, part)| *devices.entry(*device).or_default() += part.0);
        assert!(
            devices.iter().all(|(device, used)| *used <= Gpus::WHOLE
                && f64::from(*device) < host.resources[1].total)
        );
        for resource in &host.resources[2..] {
            assert!(
                here.iter().filter_map(|(.., seat)| seat.resources.get(&resource.name)).sum::<u64>()
                    as f64
                    <= resource.total
            );
        }
    }
    for pool in engine.pools() {
        let held = engine.live_jobs(None).filter_map(|job| job.run()?.pooled.get(&pool.name));
        assert!(held.sum::<u64>() as f64 <= pool.total, "pool {}", pool.name);
    }
}

pub(super) fn no_limit_is_exceeded(engine: &Engine) {
    let running: Vec<_> = engine.live_jobs(None).filter(|job| job.run().is_some()).collect();
    for job in &running {
        let request = &job.request;
        let own = running.iter().filter(|other| {
            (&other.request.queue, &other.request.owner) == (&request.queue, &request.owner)
        });
        let limit = engine.config().queue(&request.queue).and_then(|queue| queue.user_max_slots);
        assert!(
            own.map(|other| other.request.slots).sum::<u32>() <= limit.unwrap_or(u32::MAX),
            "usermaxslots of {}",
            request.queue
        );
        assert_eq!(
            job.run().unwrap().seats.iter().map(|seat| seat.slots).sum::<u32>(),
            request.slots
        );
    }
}

fn every_job_is_stored_and_says_why_it_waits(world: &World) {
    assert!(
        world.store.saved().unwrap().jobs.iter().eq(world.engine.live_jobs(None)),
        "the store and the engine differ"
    );
    assert!(world.live().iter().all(|view| view.state == JobState::Run || view.reason.is_some()));
}
