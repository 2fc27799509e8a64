// Defines the four kinds of policy.

import { PolicyError } from "./host.js";
import { Host, Node, RunningJob, WaitingJob } from "./rows.js";
import { checkNumbers } from "./table.js";

/** @import { Keys, Row, Table } from "./table.js" */

/** @typedef {Record<string, number>} Terms The named parts of an explanation, as users see them. */
/**
 * @typedef {object} Ranking The answer about a batch of hosts.
 * @property {number[][]} keys Up to four lists, each with a key for every host.
 * @property {number[]} vetoed Rows that the job must not run on.
 */

const MAX_KEYS = 4;

// These keys are symbols, so that they cannot clash with any name that an author chooses.
/** The class of a kind's rows. */
export const VIEW = Symbol("view");
/** The method that returns a kind's answer, or throws if the contract does not allow it. */
export const DECIDE = Symbol("decide");

/** @type {(policy: object, what: string) => PolicyError} */
const lacks = (policy, what) => new PolicyError(`${policy.constructor.name} must define ${what}`);

/** @type {(what: string, values: number[], table: Table<Row>) => number[]} */
function oneForEach(what, values, table) {
  checkNumbers(what, values);
  if (values.length === table.length) return values;
  throw new PolicyError(`there are ${values.length} ${what}s for ${table.length} rows`);
}

/** @type {(numbers: number[], table: Table<Row>) => number[]} */
function rowNumbers(numbers, table) {
  checkNumbers("row number", numbers);
  for (const number of numbers) {
    if (Number.isInteger(number) && number >= 0 && number < table.length) continue;
    throw new PolicyError(`${number} is not the number of one of the ${table.length} rows`);
  }
  if (new Set(numbers).size < numbers.length) throw new PolicyError("a row is named twice");
  return numbers;
}

/** Orders the waiting jobs of a queue. Define `score`, or else `scores`. */
export class Priority {
  [VIEW] = WaitingJob;

  /**
   * Scores a job. The job with the highest score starts first, and ties go by id.
   * @param {WaitingJob} job
   * @returns {number}
   */
  score(job) {
    throw lacks(this, "`score` or `scores`");
  }

  /**
   * Handles a whole batch. Override this to read the facts only once, or whole columns.
   * @param {Table<WaitingJob>} jobs
   */
  scores(jobs) {
    return jobs.map(this.score.bind(this));
  }

  /**
   * Returns the terms that make up a job's score, which `cjobs -l` shows.
   * @param {WaitingJob} job
   * @returns {Terms}
   */
  explain(job) {
    return { score: this.scores(job.table)[job.number] };
  }

  /** @param {Table<WaitingJob>} jobs */
  [DECIDE](jobs) {
    return oneForEach("score", this.scores(jobs), jobs);
  }
}

/** Turns shares and usage into a factor for each user. Define `factors`. */
export class FairShare {
  [VIEW] = Node;

  /**
   * Returns a factor for each node. The user with the largest factor has the next turn.
   * @param {Table<Node>} tree
   * @returns {number[]}
   */
  factors(tree) {
    throw lacks(this, "`factors`");
  }

  /**
   * Returns the terms that make up a node's factor.
   * @param {Node} node
   * @returns {Terms}
   */
  explain(node) {
    return { factor: this.factors(node.table)[node.number] };
  }

  /** @param {Table<Node>} tree */
  [DECIDE](tree) {
    return oneForEach("factor", this.factors(tree), tree);
  }
}

/** Chooses which running jobs are preempted for a waiting job. Define `victims`. */
export class Preemption {
  [VIEW] = RunningJob;

  /**
   * Returns row numbers, the first victim first (see `Table.sortedBy`). Other jobs are spared.
   * @param {Table<RunningJob>} running
   * @returns {number[]}
   */
  victims(running) {
    throw lacks(this, "`victims`");
  }

  /**
   * Returns the terms that explain a job's place among the victims.
   * @param {RunningJob} job
   * @returns {Terms}
   */
  explain(job) {
    const place = this.victims(job.table).indexOf(job.number) + 1;
    return place > 0 ? { place } : { spared: 1 };
  }

  /** @param {Table<RunningJob>} running */
  [DECIDE](running) {
    return rowNumbers(this.victims(running), running);
  }
}

/** Orders the hosts that a job could take. Define `keys`, or else `rank`. */
export class HostOrder {
  [VIEW] = Host;

  /**
   * Returns up to four keys, or `null` to veto the host. The smallest keys go first.
   * @param {Host} host
   * @returns {Keys | null}
   */
  keys(host) {
    throw lacks(this, "`keys` or `rank`");
  }

  /**
   * Handles a whole batch. Override this to read the facts only once, or whole columns.
   * @param {Table<Host>} hosts
   * @returns {Ranking}
   */
  rank(hosts) {
    /** @type {number[][]} */
    const keys = [];
    const vetoed = [];
    for (let number = 0; number < hosts.length; number++) {
      const own = this.keys(hosts.row(number));
      if (own === null) {
        vetoed.push(number);
        continue;
      }
      checkNumbers("sort key", own);
      for (let at = 0; at < own.length; at++) {
        (keys[at] ??= Array(hosts.length).fill(0))[number] = own[at];
      }
    }
    return { keys, vetoed };
  }

  /**
   * Returns the terms that make up a host's keys.
   * @param {Host} host
   * @returns {Terms}
   */
  explain(host) {
    const { keys, vetoed } = this.rank(host.table);
    if (vetoed.includes(host.number)) return { vetoed: 1 };
    return Object.fromEntries(keys.map((column, at) => [`key ${at + 1}`, column[host.number]]));
  }

  /**
   * @param {Table<Host>} hosts
   * @returns {Ranking}
   */
  [DECIDE](hosts) {
    const { keys, vetoed } = this.rank(hosts);
    if (keys.length > MAX_KEYS) {
      throw new PolicyError(`there are ${keys.length} sort keys, and the most is ${MAX_KEYS}`);
    }
    for (const column of keys) oneForEach("sort key", column, hosts);
    return { keys, vetoed: rowNumbers(vetoed, hosts) };
  }
}
