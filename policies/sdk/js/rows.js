// Presents each kind of row's columns as typed properties. The contract says what they mean.

import { Row } from "./table.js";

/** The columns that waiting and running jobs both have. */
export class Job extends Row {
  get id() { return this.get("id"); }
  get index() { return this.get("index"); }
  get submitTime() { return this.get("submit-time"); }
  get eligibleSince() { return this.get("eligible-since"); }
  get restarts() { return this.get("restarts"); }
  get slots() { return this.get("slots"); }
  get hosts() { return this.get("hosts"); }
  get memory() { return this.get("memory"); }
  get gpus() { return this.get("gpus"); }
  get runLimit() { return this.get("run-limit"); }
  get user() { return this.text("user"); }
  get queue() { return this.text("queue"); }
  get project() { return this.text("project"); }
  get account() { return this.text("account"); }
  get qos() { return this.text("qos"); }
  get jobFactor() { return this.get("job-factor"); }
  get qosPriority() { return this.get("qos-priority"); }
  get associationPriority() { return this.get("association-priority"); }
  get nice() { return this.get("nice"); }
  get siteFactor() { return this.get("site-factor"); }

  /**
   * The column `resource.NAME`.
   * @param {string} name
   */
  resource(name) {
    return this.get(`resource.${name}`);
  }

  /**
   * The column `label.KEY`: NaN if the label is absent or not a number.
   * @param {string} key
   */
  label(key) {
    return this.get(`label.${key}`);
  }

  /**
   * The column `label-text.KEY`: empty if the label is absent.
   * @param {string} key
   */
  labelText(key) {
    return this.text(`label-text.${key}`);
  }
}

/** A row of `priority`. */
export class WaitingJob extends Job {
  get fairshare() { return this.get("fairshare"); }

  /**
   * The column `user-run-time.N`: NaN if the user has finished fewer jobs.
   * @param {number} n
   */
  userRunTime(n) {
    return this.get(`user-run-time.${n}`);
  }
}

/** What would be done to a victim: the values of `RunningJob.action`. */
export const Action = Object.freeze({ SUSPEND: 0, REQUEUE: 1, CANCEL: 2 });

/** A row of `preemption`. */
export class RunningJob extends Job {
  get runTime() { return this.get("run-time"); }
  get tier() { return this.get("tier"); }
  get action() { return this.get("action"); }
  get firstHost() { return this.text("first-host"); }
  get usableSlots() { return this.get("usable-slots"); }

  /** The job that would preempt this job: `waiting.slots` is the fact `job.slots`. */
  get waiting() {
    return new Job(this.table.jobFacts, 0);
  }
}

/** A row of `fair-share`. */
export class Node extends Row {
  get isUser() { return this.get("is-user") !== 0; }
  get name() { return this.text("name"); }
  get shares() { return this.get("shares"); }
  get inherits() { return this.get("inherits") !== 0; }
  get usage() { return this.get("usage"); }
  get runningSlots() { return this.get("running-slots"); }

  /** The row number of the node's parent, which is an earlier row; `null` for the root. */
  get parent() {
    const parent = this.get("parent");
    return parent >= 0 ? parent : null;
  }
}

/** A row of `host-order`. */
export class Host extends Row {
  get name() { return this.text("name"); }
  get preference() { return this.get("preference"); }
  get slots() { return this.get("slots"); }
  get memory() { return this.get("memory"); }
  get gpus() { return this.get("gpus"); }
  get freeSlots() { return this.get("free-slots"); }
  get freeMemory() { return this.get("free-memory"); }
  get freeGpus() { return this.get("free-gpus"); }
  get cpus() { return this.get("cpus"); }

  /** The job that is being placed: `job.gpus` is the fact `job.gpus`. */
  get job() {
    return new Job(this.table.jobFacts, 0);
  }

  /**
   * The column `resource.NAME`.
   * @param {string} name
   */
  resource(name) {
    return this.get(`resource.${name}`);
  }

  /**
   * The column `free-resource.NAME`.
   * @param {string} name
   */
  freeResource(name) {
    return this.get(`free-resource.${name}`);
  }

  /**
   * The column `load.INDEX`.
   * @param {string} index
   */
  load(index) {
    return this.get(`load.${index}`);
  }

  /**
   * The column `tag.NAME`.
   * @param {string} name
   */
  tag(name) {
    return this.get(`tag.${name}`) !== 0;
  }

  /**
   * The column `order.N`.
   * @param {number} n
   */
  order(n) {
    return this.get(`order.${n}`);
  }
}
