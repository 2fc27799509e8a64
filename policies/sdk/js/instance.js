// Holds a configured policy, for a component and a native test alike.

import { DECIDE, VIEW } from "./kinds.js";
import { Setup } from "./setup.js";
import { gathered, Table } from "./table.js";

/** @import { Terms } from "./kinds.js" */
/** @import { Param } from "./setup.js" */

/** @typedef {{ rows: number, columns: number[][], facts: number[][] }} Input */
/**
 * A policy of any kind, whose answer has the type `A`.
 * @template A
 * @typedef {{
 *   [VIEW]: new (table: Table<any>, number: number) => any,
 *   [DECIDE](table: Table<any>): A,
 *   explain(row: any): Terms,
 * }} Policy
 */

/** @template A */
export class Instance {
  #policy;

  /**
   * @param {new (setup: Setup) => Policy<A>} Kind
   * @param {Param[]} params
   */
  constructor(Kind, params) {
    const { policy, needs } = Setup.run(Kind, params);
    this.#policy = policy;
    this.needs = needs;
  }

  /** @param {Input} input */
  decide(input) {
    return this.#policy[DECIDE](this.#table(input));
  }

  /**
   * @param {Input} input
   * @param {number} row
   */
  explain(input, row) {
    return this.#policy.explain(this.#table(input).row(row));
  }

  /** @param {Input} input */
  #table(input) {
    /** @param {"columns" | "facts"} part */
    const named = (part) => gathered(this.needs[part].map((n, at) => [n, input[part][at]]), part);
    return new Table(this.#policy[VIEW], input.rows, named("columns"), named("facts"));
  }
}
