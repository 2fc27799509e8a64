import { Priority } from "capstan-policy";
/** @import { Setup, WaitingJob } from "capstan-policy" */

/** The shortest run limit first. Jobs past the param `horizon_s` go last, as they arrived. */
export class ShortestFirst extends Priority {
  /** @param {Setup} setup */
  constructor(setup) {
    super();
    setup.columns("run-limit");
    this.horizon = setup.number("horizon_s", 7 * 86400);
  }

  /**
   * The highest score starts first, and ties go by id.
   * @param {WaitingJob} job
   */
  score(job) {
    return -Math.min(job.runLimit, this.horizon);
  }
}
