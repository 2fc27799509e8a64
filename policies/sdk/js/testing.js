// Runs a policy natively, for its unit tests.

import { host, PolicyError } from "./host.js";
import { Instance } from "./instance.js";
import { compareKeys } from "./table.js";

/** @import { Policy } from "./instance.js" */
/** @import { Ranking } from "./kinds.js" */
/** @import { Setup } from "./setup.js" */

/** @typedef {number | string | boolean} Value */
/**
 * Params, or columns and facts, by name. A single value stands for a list of one item.
 * @typedef {Record<string, Value | Value[]>} Values
 */

const symbols = [""];

host.log = (line) => console.error(line);
host.text = (symbol) => {
  if (symbol in symbols) return symbols[symbol];
  throw new PolicyError(`${symbol} is not a symbol: give a text column strings`);
};

/**
 * Returns a number unchanged, and gives a string a symbol, as Capstan would.
 * @param {Value} value
 */
function cell(value) {
  if (typeof value !== "string") return Number(value);
  if (!symbols.includes(value)) symbols.push(value);
  return symbols.indexOf(value);
}

/**
 * A policy, configured as Capstan would: `new Trial(Mine, { weight: 2 })`.
 * @template A
 */
export class Trial {
  #instance;

  /**
   * @param {new (setup: Setup) => Policy<A>} Kind
   * @param {Values} params
   */
  constructor(Kind, params = {}) {
    /** @param {string} key */
    const items = (key) => [params[key]].flat().map((item) => ({ key, value: String(item) }));
    this.#instance = new Instance(Kind, Object.keys(params).flatMap(items));
  }

  /**
   * Returns the scores, factors, victims or ranking. Throws if Capstan would refuse them.
   * @param {Values} values
   */
  decide(values) {
    return this.#instance.decide(this.#input(values));
  }

  /**
   * Returns the terms that explain one row.
   * @param {Values} values
   * @param {number} row
   */
  explain(values, row) {
    return this.#instance.explain(this.#input(values), row);
  }

  /** @param {Values} values */
  #input(values) {
    /** @param {string} name */
    const find = (name) => {
      if (name in values) return [values[name]].flat().map(cell);
      throw new PolicyError(`the policy reads \`${name}\`, which the test does not give`);
    };
    const columns = this.#instance.needs.columns.map(find);
    const rows = columns[0]?.length ?? 0;
    if (columns.some((column) => column.length !== rows)) {
      throw new PolicyError("the test's columns differ in length");
    }
    return { rows, columns, facts: this.#instance.needs.facts.map(find) };
  }
}

/**
 * Returns row numbers in the order in which Capstan would try the hosts.
 * @param {Ranking} ranking
 */
export function order({ keys, vetoed }) {
  const rows = (keys[0] ?? []).map((_, number) => keys.map((column) => column[number]));
  const numbers = [...rows.keys()].filter((number) => !vetoed.includes(number));
  return numbers.sort((a, b) => compareKeys(rows[a], rows[b]));
}
