//! Checks the records of attempts, and the search of the history.

use std::sync::Arc;

use capstan_model::{End, EndCause, Exit, Job, Phase, Record, ResourceUse, Timestamp};
use capstan_store::{EndFilter, Purge, Search, Store};

use super::{Place, examples, job};

const HOUR: u64 = 3_600_000;

/// The selectors that a search finds, with spaces between them.
pub(super) fn found(store: &Store, filter: EndFilter) -> String {
    let mut search = Search::new(filter);
    while store.search(&mut search).unwrap() {}
    search.take_found().map(|selector| selector.to_string()).collect::<Vec<_>>().join(" ")
}

/// A job that was submitted and exited at these hours.
fn exited(id: u64, [submitted, ended]: [u64; 2], code: i32) -> Job {
    let mut job = job(id, None);
    Arc::make_mut(&mut job.spec).submitted = Timestamp(submitted * HOUR);
    let end = End {
        at: Timestamp(ended * HOUR),
        run: Some(examples::bare_run()),
        exit: Some(Exit::Code(code)),
        cause: EndCause::Finished,
        used: ResourceUse::default(),
    };
    Job { attempts: 1, phase: Phase::Ended(Box::new(end)), ..job }
}

pub(super) fn a_search_finds_the_jobs_of_a_period_a_user_an_account_or_a_state(place: &Place) {
    let mut store = place.open();
    let lives =
        [[0, 9], [0, 10], [0, 9000], [12, 13], [20, 21], [20, 36], [20, 37], [21, 21], [30, 15]];
    for (life, id) in lives.into_iter().zip(1..) {
        let mut job = exited(id, life, i32::from(id % 3 == 0));
        let request = Arc::make_mut(&mut job.request);
        request.owner.uid = id as u32 % 2;
        request.account = if id < 5 { "lab" } else { "" }.into();
        store.put(&Record::Job(job)).unwrap();
    }
    let period = EndFilter {
        since: Timestamp(10 * HOUR),
        submitted_until: Some(Timestamp(20 * HOUR)),
        ..EndFilter::default()
    };
    let uids = Some([1].into());
    let of =
        |account: &str| EndFilter { accounts: Some([account.into()].into()), ..period.clone() };
    for (filter, ids) in [
        (period.clone(), "2 3 4 5 6 7"),
        (EndFilter { uids: uids.clone(), ..period.clone() }, "3 5 7"),
        (EndFilter { uids: Some([].into()), ..period.clone() }, ""),
        (of("lab"), "2 3 4"),
        (of(""), "5 6 7"),
        (EndFilter { uids, ..of("lab") }, "3"),
        (EndFilter { skips_completed: true, ..period.clone() }, "3 6"),
        (EndFilter { skips_completed: true, ..of("") }, "6"),
    ] {
        assert_eq!(found(&store, filter.clone()), ids, "{filter:?}");
    }
    assert_eq!(store.owners().unwrap().len(), 2);

    // More jobs end in one millisecond than one query reads.
    for id in 100..5200 {
        store.put(&Record::Job(exited(id, [10_000; 2], 0))).unwrap();
    }
    let since = Timestamp(10_000 * HOUR);
    assert_eq!(found(&store, EndFilter { since, ..EndFilter::default() }).split(' ').count(), 5100);
}

pub(super) fn every_attempt_is_kept_until_its_job_is_purged(place: &Place) {
    let mut store = place.open();
    let attempt = |number: u32| Job { attempts: number, ..exited(1, [0, number.into()], 1) };
    let pending = Job { phase: Phase::Pending, ..attempt(2) };
    for record in
        [Record::Attempt(attempt(1)), Record::Attempt(attempt(2)), Record::Job(pending.clone())]
    {
        store.put(&record).unwrap();
    }
    assert_eq!(store.earlier_attempts(&pending).unwrap(), [attempt(1), attempt(2)]);
    assert_eq!(store.earlier_attempts(&attempt(2)).unwrap(), [attempt(1)], "as it was listed");
    let purge = |store: &mut Store| {
        let mut purge = Purge::new(Timestamp(9 * HOUR));
        while store.purge(&mut purge, |_| false).unwrap() {}
        (found(store, EndFilter::default()), store.earlier_attempts(&pending).unwrap().len())
    };
    assert_eq!(purge(&mut store), ("1".into(), 2));
    store.put(&Record::Job(attempt(3))).unwrap();
    assert_eq!(purge(&mut store), (String::new(), 0));
}
