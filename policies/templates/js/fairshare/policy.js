import { FairShare } from "capstan-policy";
/** @import { Node, Setup, Table } from "capstan-policy" */

/** A node's factor is its parent's, times its shares / (1 + its decayed slot-hours). */
export class SharesOverUsage extends FairShare {
  /** @param {Setup} setup */
  constructor(setup) {
    super();
    setup.columns("parent", "inherits", "shares", "usage");
  }

  /**
   * The user with the largest factor has the next turn. Parents come before children.
   * @param {Table<Node>} tree
   */
  factors(tree) {
    /** @type {number[]} */
    const factors = [];
    for (const node of tree) {
      const own = node.inherits ? 1 : node.shares / (1 + node.usage / 3600);
      factors.push(node.parent === null ? 1 : factors[node.parent] * own);
    }
    return factors;
  }
}
