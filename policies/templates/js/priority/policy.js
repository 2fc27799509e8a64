import { Priority } from "capstan-policy";
/** @import { Setup, WaitingJob } from "capstan-policy" */

/** Starts the shortest run limit first. Jobs over the param `horizon_s` go last, by arrival. */
export class ShortestFirst extends Priority {
  /** @param {Setup} setup */
  constructor(setup) {
    super();
    setup.columns("run-limit");
    this.horizon = setup.number("horizon_s", 7 * 86400);
  }

  /**
   * Scores a job. The job with the highest score starts first, and ties go by id.
   * @param {WaitingJob} job
   */
  score(job) {
    return -Math.min(job.runLimit, this.horizon);
  }
}
