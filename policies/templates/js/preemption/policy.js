import { Preemption } from "capstan-policy";
/** @import { RunningJob, Setup, Table } from "capstan-policy" */

/** Victims from the lowest queue first, and among those the ones that have run least. */
export class YoungestFirst extends Preemption {
  /** @param {Setup} setup */
  constructor(setup) {
    super();
    setup.columns("tier", "run-time");
  }

  /**
   * The job with the smallest keys gives way first. `null` in place of the keys spares a job.
   * @param {Table<RunningJob>} running
   */
  victims(running) {
    return running.sortedBy((job) => [job.tier, job.runTime]);
  }
}
