/**
 * Write a Capstan scheduling policy in JavaScript.
 *
 * In policy.js, export a class that extends `Priority`, `FairShare`, `Preemption` or `HostOrder`,
 * or one class for each of several kinds. `wit/1.0.0/policy.wit` lists each kind's columns and
 * facts.
 *
 *     export class WidestFirst extends Priority {
 *       constructor(setup) {
 *         super();
 *         setup.columns("slots");
 *       }
 *
 *       score(job) {
 *         return job.slots;
 *       }
 *     }
 *
 * A component has the language's own library, and nothing of Node's or a browser's. The same source
 * runs in Node, where `capstan-policy/testing.js` feeds it tables.
 *
 * @module
 */

export { log, PolicyError } from "./host.js";
export { FairShare, HostOrder, Preemption, Priority } from "./kinds.js";
export { Action, Host, Job, Node, RunningJob, WaitingJob } from "./rows.js";
export { Setup } from "./setup.js";
export { Row, Table } from "./table.js";

/** @typedef {import("./kinds.js").Ranking} Ranking */
/** @typedef {import("./kinds.js").Terms} Terms */
/** @typedef {import("./table.js").Keys} Keys */
