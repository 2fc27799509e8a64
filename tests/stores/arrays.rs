//! Checks that an array's records share what they have in common, and that its elements are found.

use std::sync::Arc;

use capstan_model::{
    EndCause, Indices, Job, JobId, JobSelector, Phase, Record, StopCause, Timestamp,
};
use capstan_store::{Purge, Store};
use proptest::prelude::*;
use rusqlite::Connection;

use super::{Place, job};

/// A pending array with the id 1.
fn array(indices: Indices, after: Option<&str>) -> Job {
    let mut job = job(1, after);
    Arc::make_mut(&mut job.spec).array = indices.clone();
    job.with_indices(indices).unwrap()
}

/// Indices that make as many ranges as can be.
fn scattered(count: u32) -> Indices {
    (0..count).map(|nth| nth * nth).collect::<Vec<_>>().into()
}

fn ended(mut job: Job) -> Job {
    job.end_unstarted(EndCause::Stopped(StopCause::Shutdown), Timestamp(5));
    job
}

fn put(store: &mut Store, job: &Job) {
    store.put(&Record::Job(job.clone())).unwrap();
}

/// The number of shared parts, and the bytes of all jobs' records and parts.
fn stored(place: &Place) -> (u64, u64) {
    let dir = tempfile::tempdir().unwrap();
    place.snapshot().back_up(&dir.path().join("copy")).unwrap();
    let sql = "SELECT count(*), coalesce(sum(length(record)), 0) \
        + (SELECT coalesce(sum(length(request || record)), 0) FROM jobs) FROM shared";
    let copy = Connection::open(dir.path().join("copy")).unwrap();
    copy.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?))).unwrap()
}

pub(super) fn what_an_array_shares_is_stored_once(place: &Place) {
    const ELEMENTS: u32 = 600;
    let mut store = place.open();
    let after: Vec<_> = (2..200).map(|id| format!("done({id})")).collect();
    let mut pending = array(scattered(ELEMENTS), Some(&after.join(" && ")));
    put(&mut store, &pending);
    store.roll_back().unwrap();
    put(&mut store, &pending);
    // Elements leave from the middle and from the back, which makes new lists, and from the front.
    for nth in (200..250).chain((550..600).rev()) {
        let selector = format!("1[{}]", nth * nth).parse().unwrap();
        let (mut element, others) = pending.selected(&selector).unwrap();
        Arc::make_mut(&mut element.spec).nice = 1;
        pending = others.unwrap();
        put(&mut store, &Job { phase: Phase::Held, ..element });
        put(&mut store, &pending);
    }
    for _ in 0..300 {
        let rest = std::mem::take(&mut pending.rest);
        put(&mut store, &ended(pending.clone()));
        pending = pending.with_indices(rest).unwrap();
        put(&mut store, &pending);
    }
    store.commit().unwrap();
    let (parts, bytes) = stored(place);
    assert_eq!(parts, 6, "a request, two specs, a dependency, and two lists");
    assert!(bytes < 300 * u64::from(ELEMENTS), "{bytes}");

    drop(store);
    let mut store = place.open();
    let live = store.saved().unwrap().jobs;
    assert!(live.len() == 101 && live.contains(&pending));
    for job in live {
        put(&mut store, &ended(job));
    }
    let mut purge = Purge::new(Timestamp(6));
    while store.purge(&mut purge, |_| false).unwrap() {}
    store.commit().unwrap();
    assert_eq!((purge.purged, stored(place)), (1, (0, 0)));
}

/// The selected elements, in the order in which the store's batches give them.
fn selected(store: &Store, selector: &JobSelector) -> Vec<u32> {
    let mut elements = Vec::new();
    let mut from = Some(0);
    while let Some(key) = from {
        let batch = store.selected(selector, key).unwrap();
        for job in batch.jobs.iter().filter_map(|job| job.narrowed(selector)) {
            elements.extend(job.references().filter_map(|job| job.index));
        }
        from = batch.next;
    }
    elements
}

pub(super) fn a_long_selection_is_read_in_batches(place: &Place) {
    let mut store = place.open();
    let whole = array(Indices::range(0, 2999), None);
    let (folded, singles) = whole.selected(&"1[1-2999:3]".parse().unwrap()).unwrap();
    put(&mut store, &ended(folded));
    for element in singles.unwrap().references() {
        put(&mut store, &ended(whole.narrowed(&element.into()).unwrap()));
    }
    let irregular: Vec<_> = (2..3000).filter(|index| index % 5 < 3 && index % 7 > 0).collect();
    for indices in [None, "2-2999".parse().ok(), "5-2999:2".parse().ok(), Some(irregular.into())] {
        let wanted: Vec<_> = indices.as_ref().unwrap_or(&whole.spec.array).iter().collect();
        let mut found = selected(&store, &JobSelector { id: JobId(1), indices });
        found.sort_unstable();
        assert_eq!(found, wanted);
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(40))]

    /// Each element is dealt to one of six records, of which the even ones have ended.
    #[test]
    fn an_element_is_found_however_the_records_interleave(
        records in proptest::collection::vec(0..6usize, 1..60),
        chosen in proptest::collection::btree_set(0..62u32, 1..12),
    ) {
        let mut store = Store::in_memory().unwrap();
        let count = records.len() as u32;
        let whole = array(Indices::range(0, count - 1), None);
        for record in 0..6 {
            let own: Vec<_> = (0..count).filter(|index| records[*index as usize] == record).collect();
            if let Some(job) = whole.with_indices(own.into()) {
                put(&mut store, &if record % 2 == 0 { ended(job) } else { job });
            }
        }
        let targets = (0..=count).map(|index| format!("1[{index}]").parse().unwrap());
        for (target, counts) in store.history(targets).unwrap() {
            let record = records.get(target.index.unwrap() as usize);
            prop_assert_eq!(counts.exited, u64::from(record.is_some_and(|record| record % 2 == 0)));
        }
        let indices = Some(Vec::from_iter(chosen.clone()).into());
        let mut found = selected(&store, &JobSelector { id: JobId(1), indices });
        found.sort_unstable();
        prop_assert_eq!(found, Vec::from_iter(chosen.range(..count).copied()));
    }
}
