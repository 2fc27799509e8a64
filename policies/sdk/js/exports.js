// Connects a policy's class to an interface of the contract.

import { PolicyError } from "./host.js";
import { Instance } from "./instance.js";

/** @import { Input } from "./instance.js" */
/** @import { Param } from "./setup.js" */

/** Matches the file and line of a frame in a stack trace. */
const FRAME = /([^\s(]+\.[cm]?js):(\d+)/g;
const IN_SDK = /\/(capstan-policy|policies\/sdk\/js)\//;

/**
 * Returns an error's message, after the last line of the author's code that led to it.
 * @param {unknown} error
 */
function describe(error) {
  if (!(error instanceof Error)) return String(error);
  const frame = [...(error.stack ?? "").matchAll(FRAME)].find(([, file]) => !IN_SDK.test(file));
  const place = frame ? `${frame[1].split("/").pop()}:${frame[2]}: ` : "";
  return place + (error instanceof PolicyError ? error.message : String(error));
}

/**
 * Turns any exception into the call's error, which the bindings want as a thrown string.
 * @template T
 * @param {() => T} call
 */
function guarded(call) {
  try {
    return call();
  } catch (error) {
    throw describe(error);
  }
}

/**
 * Finds a module's exported class of the given kind, ignoring any that another export extends.
 * @param {Record<string, any>} module
 * @param {Function} Kind
 */
function findClass(module, Kind) {
  const all = [...new Set(Object.values(module))].filter((each) => each?.prototype instanceof Kind);
  const found = all.filter((each) => !all.some((other) => other.prototype instanceof each));
  if (found.length === 1) return found[0];
  throw new PolicyError(`policy.js must export one ${Kind.name} class, and has ${found.length}`);
}

/**
 * Returns the functions of one interface of the contract.
 * @param {Record<string, unknown>} module
 * @param {Function} Kind
 * @param {string} decide The name of the function that decides.
 */
export function exportAs(module, Kind, decide) {
  /** @type {Instance<unknown>} */
  let instance;
  /** @type {(input: Input, row: number) => { name: string, value: number }[]} */
  const terms = (input, row) =>
    Object.entries(instance.explain(input, row)).map(([name, value]) => ({ name, value: +value }));
  return {
    /** @param {Param[]} params */
    configure(params) {
      instance = guarded(() => new Instance(findClass(module, Kind), params));
      return instance.needs;
    },
    /** @param {Input} input */
    [decide]: (input) => guarded(() => instance.decide(input)),
    /** @type {typeof terms} */
    explain: (input, row) => guarded(() => terms(input, row)),
  };
}
