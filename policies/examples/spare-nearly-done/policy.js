import { Action, PolicyError, Preemption } from "capstan-policy";
/** @import { RunningJob, Setup, Table } from "capstan-policy" */

/**
 * Takes the victim that loses the least work first, and spares any job that has used more than the
 * param `fraction` of its run limit. A job with no run limit counts as having used none.
 */
export class SpareNearlyDone extends Preemption {
  /** @param {Setup} setup */
  constructor(setup) {
    super();
    setup.columns("action", "slots", "run-time", "run-limit");
    this.fraction = setup.number("fraction", 0.8);
    if (this.fraction < 0 || this.fraction > 1) {
      throw new PolicyError("param `fraction` must be from 0 to 1");
    }
  }

  /** @param {Table<RunningJob>} running */
  victims(running) {
    return running.sortedBy((job) => (used(job) > this.fraction ? null : [lost(job)]));
  }

  /** @param {RunningJob} job */
  explain(job) {
    return { "part of run limit used": used(job), "slot-seconds lost": lost(job) };
  }
}

/** @param {RunningJob} job */
function used(job) {
  return job.runTime > 0 ? job.runTime / job.runLimit : 0;
}

/**
 * Returns the slot-seconds that a victim loses. A job that is suspended keeps its work.
 * @param {RunningJob} job
 */
function lost(job) {
  return job.action === Action.SUSPEND ? 0 : job.slots * job.runTime;
}
