// Wraps the calls from a policy to Capstan.

/** A message for the administrator. Any other exception is reported too, with its type. */
export class PolicyError extends Error {}

/**
 * Capstan's functions. A component fills in the real functions, and a native test stand-ins.
 * @type {{ text: (symbol: number) => string, log: (line: string) => void }}
 */
export const host = { text: () => "", log: () => {} };

/** @type {Map<number, string>} */
const texts = new Map();

/**
 * Writes a line to the controller's log, or to standard error in a native test.
 * @param {unknown} line
 */
export function log(line) {
  host.log(String(line));
}

/**
 * Returns the string that a symbol stands for. Capstan is asked only once for each symbol.
 * @param {number} symbol
 */
export function text(symbol) {
  let known = texts.get(symbol);
  if (known === undefined) texts.set(symbol, (known = host.text(symbol)));
  return known;
}
