// Presents the input of a call as a table of rows.

import { PolicyError, text } from "./host.js";

/** @typedef {number[]} Keys Sort keys, which are compared in turn. The smaller sorts first. */
/** @typedef {Record<string, number[]>} Gathered */

/**
 * Makes a call's columns or facts readable by name. A missing name falls through to the prototype,
 * whose error says how to ask for it, so a read that succeeds pays for no check.
 * @param {[string, number[]][]} entries
 * @param {"columns" | "facts"} method
 * @returns {Gathered}
 */
export function gathered(entries, method, prefix = "") {
  const missing = new Proxy(Object.create(null), {
    get(_, key) {
      if (typeof key === "symbol") return undefined;
      const remedy = `add setup.${method}("${prefix}${key}") to the constructor`;
      throw new PolicyError(`\`${prefix}${key}\` was not asked for: ${remedy}`);
    },
  });
  return Object.setPrototypeOf(Object.fromEntries(entries), missing);
}

/**
 * Refuses NaN, and any value that is not a number, which would make the bindings trap.
 * @param {string} what
 * @param {number[]} values
 */
export function checkNumbers(what, values) {
  if (!Array.isArray(values)) throw new PolicyError(`the ${what}s are ${values}, not an array`);
  for (let at = 0; at < values.length; at++) {
    const value = values[at];
    if (typeof value !== "number") throw new PolicyError(`a ${what} is ${value}, not a number`);
    if (value !== value) throw new PolicyError(`a ${what} is NaN`);
  }
}

/** @type {(a: Keys, b: Keys) => number} */
export function compareKeys(a, b) {
  for (let at = 0; at < a.length || at < b.length; at++) {
    const left = a[at] ?? 0;
    const right = b[at] ?? 0;
    if (left !== right) return left < right ? -1 : 1;
  }
  return 0;
}

/**
 * The input of one call: its rows, and the facts.
 * @template {Row} R
 */
export class Table {
  #View;
  /** @type {Table<Row> | undefined} */ #jobFacts;

  /**
   * @param {new (table: Table<any>, number: number) => R} View
   * @param {number} length
   * @param {Gathered} columns
   * @param {Gathered} facts
   */
  constructor(View, length, columns, facts) {
    this.#View = View;
    /** The number of rows. */
    this.length = length;
    /** Whole columns by name. Reading these is faster than reading row by row. */
    this.columns = columns;
    /** All the values of each fact, for the facts that are lists. */
    this.facts = facts;
  }

  /** @param {number} number */
  row(number) {
    return new this.#View(this, number);
  }

  *[Symbol.iterator]() {
    for (let number = 0; number < this.length; number++) yield this.row(number);
  }

  /**
   * Calls `each` on every row in order, and returns the results.
   * @template T
   * @param {(row: R) => T} each
   */
  map(each) {
    const View = this.#View;
    const results = [];
    for (let number = 0; number < this.length; number++) {
      results[number] = each(new View(this, number));
    }
    return results;
  }

  /**
   * Returns a fact that is a number.
   * @param {string} name
   */
  fact(name) {
    return this.facts[name][0];
  }

  /**
   * Returns a fact that is text.
   * @param {string} name
   */
  factText(name) {
    return text(this.facts[name][0]);
  }

  /**
   * Sorts the row numbers by their keys, leaving out rows for which `keys` returns `null`.
   * @param {(row: R) => Keys | null} keys
   */
  sortedBy(keys) {
    const all = /** @type {Keys[]} */ (this.map(keys));
    const numbers = [...all.keys()].filter((number) => all[number] !== null);
    for (const number of numbers) checkNumbers("sort key", all[number]);
    return numbers.sort((a, b) => compareKeys(all[a], all[b]));
  }

  /**
   * Presents the facts `job.COLUMN` as a table of one row, since each has one value.
   * @internal
   */
  get jobFacts() {
    if (!this.#jobFacts) {
      const job = Object.entries(this.facts).filter(([name]) => name.startsWith("job."));
      for (const entry of job) entry[0] = entry[0].slice("job.".length);
      this.#jobFacts = new Table(Row, 1, gathered(job, "facts", "job."), this.facts);
    }
    return this.#jobFacts;
  }
}

/** One job, host or node of a share tree. */
export class Row {
  /**
   * @param {Table<any>} table
   * @param {number} number
   */
  constructor(table, number) {
    /** The table that the row belongs to. */
    this.table = table;
    /** The row's position in the table, counting from 0. */
    this.number = number;
  }

  /**
   * Returns any column as a number.
   * @param {string} column
   */
  get(column) {
    return this.table.columns[column][this.number];
  }

  /**
   * Returns the string in any text column.
   * @param {string} column
   */
  text(column) {
    return text(this.table.columns[column][this.number]);
  }

  /**
   * Returns a fact that is a number. `row.table` has methods for the other facts.
   * @param {string} name
   */
  fact(name) {
    return this.table.facts[name][0];
  }

  /** The fact `now`. */
  get now() {
    return this.table.facts.now[0];
  }
}
