// Lets a policy read its params, and ask for the columns and facts that it needs.

import { PolicyError } from "./host.js";

/** @typedef {{ key: string, value: string }} Param */
/** @typedef {{ columns: string[], facts: string[] }} Needs */

/** @type {(key: string, text: string) => number} */
function parseNumber(key, text) {
  const number = text.trim() === "" ? NaN : Number(text);
  if (!Number.isNaN(number)) return number;
  throw new PolicyError(`param \`${key}\` is \`${text}\`: expected a number`);
}

/** @type {(key: string, text: string) => boolean} */
function parseFlag(key, text) {
  if (/^(yes|y|true)$/i.test(text)) return true;
  if (/^(no|n|false)$/i.test(text)) return false;
  throw new PolicyError(`param \`${key}\` is \`${text}\`: expected yes or no`);
}

/** @type {(method: string, known: Set<string>, names: string[]) => void} */
function addNames(method, known, names) {
  if (names.some((name) => typeof name !== "string")) {
    throw new PolicyError(`setup.${method} takes each name as a string argument of its own`);
  }
  for (const name of names) known.add(name);
}

/**
 * The argument of a policy's constructor.
 *
 * A param with no fallback must be given. A param that the constructor never asks for is refused,
 * so that a misspelt param does not go unnoticed.
 */
export class Setup {
  #params;
  /** @type {Set<string>} */ #asked = new Set();
  /** @type {Set<string>} */ #columns = new Set();
  /** @type {Set<string>} */ #facts = new Set();

  /** @param {Param[]} params */
  constructor(params) {
    this.#params = params;
  }

  /**
   * Configures a policy, and returns it with the columns and facts that it asked for.
   * @internal
   * @template P
   * @param {new (setup: Setup) => P} Kind
   * @param {Param[]} params
   * @returns {{ policy: P, needs: Needs }}
   */
  static run(Kind, params) {
    const setup = new Setup(params);
    const policy = new Kind(setup);
    const unknown = params.find(({ key }) => !setup.#asked.has(key));
    if (unknown) {
      const known = [...setup.#asked].join(", ") || "none";
      throw new PolicyError(`unknown param \`${unknown.key}\`; this policy takes ${known}`);
    }
    return { policy, needs: { columns: [...setup.#columns], facts: [...setup.#facts] } };
  }

  /**
   * Asks for columns, by their names in the contract: `"run-limit"`, `"label.deadline"`.
   * @param {string[]} names
   */
  columns(...names) {
    addNames("columns", this.#columns, names);
  }

  /**
   * Asks for facts: `"now"`, `"cluster.slots"`, `"job.gpus"`.
   * @param {string[]} names
   */
  facts(...names) {
    addNames("facts", this.#facts, names);
  }

  /**
   * Reads a param that is a number.
   * @param {string} key
   * @param {number} [fallback]
   */
  number(key, fallback) {
    return this.#single(key, fallback, parseNumber);
  }

  /**
   * Reads a param that is yes or no.
   * @param {string} key
   * @param {boolean} [fallback]
   */
  flag(key, fallback) {
    return this.#single(key, fallback, parseFlag);
  }

  /**
   * Reads a param as it was written.
   * @param {string} key
   * @param {string} [fallback]
   */
  text(key, fallback) {
    return this.#single(key, fallback, (_, text) => text);
  }

  /**
   * Reads every item of a param that is a list of numbers.
   * @param {string} key
   */
  numbers(key) {
    return this.texts(key).map((text) => parseNumber(key, text));
  }

  /**
   * Reads every item of a param that is a list.
   * @param {string} key
   */
  texts(key) {
    this.#asked.add(key);
    return this.#params.filter((param) => param.key === key).map((param) => param.value);
  }

  /** Returns the keys of all params, for a policy whose keys the site chooses. */
  keys() {
    return [...new Set(this.#params.map((param) => param.key))];
  }

  /**
   * @template T
   * @param {string} key
   * @param {T | undefined} fallback
   * @param {(key: string, text: string) => T} parse
   */
  #single(key, fallback, parse) {
    const texts = this.texts(key);
    if (texts.length > 1) throw new PolicyError(`param \`${key}\` takes one value, not a list`);
    if (texts.length === 1) return parse(key, texts[0]);
    if (fallback === undefined) throw new PolicyError(`param \`${key}\` is missing`);
    return fallback;
  }
}
