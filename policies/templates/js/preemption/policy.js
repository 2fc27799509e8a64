import { Preemption } from "capstan-policy";
/** @import { RunningJob, Setup, Table } from "capstan-policy" */

/** Takes victims from the lowest queue first, and within it the jobs that have run least. */
export class YoungestFirst extends Preemption {
  /** @param {Setup} setup */
  constructor(setup) {
    super();
    setup.columns("tier", "run-time");
  }

  /**
   * The job with the smallest keys is the first victim. `null` in place of the keys spares a job.
   * @param {Table<RunningJob>} running
   */
  victims(running) {
    return running.sortedBy((job) => [job.tier, job.runTime]);
  }
}
