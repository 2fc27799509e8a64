// Tests the JavaScript SDK natively.

import assert from "node:assert/strict";
import test from "node:test";

import { exportAs } from "../exports.js";
import { Action, FairShare, HostOrder, Preemption, Priority, Setup } from "../index.js";
import { order, Trial } from "../testing.js";

/**
 * Makes a trial of a policy that asks for the given names, and has the given methods.
 * @param {any} Kind
 * @param {{ columns: string[], facts?: string[] }} needs
 * @param {Record<string, (input: any) => unknown>} methods
 * @returns {Trial<any>}
 */
function policy(Kind, { columns, facts = [] }, methods) {
  class Mine extends Kind {
    /** @param {Setup} setup */
    constructor(setup) {
      super();
      setup.columns(...columns);
      setup.facts(...facts);
      Object.assign(this, methods);
    }
  }
  return new Trial(/** @type {any} */ (Mine));
}

const SLOTS = { columns: ["slots"] };

test("params are parsed or take their fallbacks", () => {
  const given = [["a", "1.5"], ["b", "Yes"], ["c", "x"], ["d", "1"], ["d", "2"]];
  const setup = new Setup(given.map(([key, value]) => ({ key, value })));
  const parsed = [setup.number("a"), setup.flag("b"), setup.text("c"), setup.numbers("d")];
  assert.deepEqual(parsed, [1.5, true, "x", [1, 2]]);
  const absent = [setup.number("e", 0), setup.flag("e", false), setup.texts("e")];
  assert.deepEqual(absent, [0, false, []]);
  assert.deepEqual(setup.keys(), ["a", "b", "c", "d"]);
});

test("params are refused by name", () => {
  class Weighted extends Priority {
    /** @param {Setup} setup */
    constructor(setup) {
      super();
      setup.number("weight");
      setup.flag("strict", false);
    }
  }
  /** @type {(params: import("../testing.js").Values, message: RegExp) => void} */
  const refused = (params, message) => assert.throws(() => new Trial(Weighted, params), message);
  refused({}, /param `weight` is missing/);
  refused({ weight: "x" }, /param `weight` is `x`: expected a number/);
  refused({ weight: "" }, /expected a number/);
  refused({ weight: [1, 2] }, /takes one value/);
  refused({ weight: 1, strict: 2 }, /param `strict` is `2`: expected yes or no/);
  refused({ weight: 1, wieght: 2 }, /unknown param `wieght`; this policy takes weight, strict$/);
});

test("text, labels and facts read back", () => {
  /** @type {unknown[]} */
  const seen = [];
  const needs = { columns: ["user", "label.due"], facts: ["now", "queue.name"] };
  const trial = policy(Priority, needs, {
    score: (job) =>
      seen.push([job.user, job.label("due"), job.now, job.table.factText("queue.name")]),
  });
  trial.decide({ user: ["ann", ""], "label.due": [5, 6], now: 9, "queue.name": "night" });
  assert.deepEqual(seen, [["ann", 5, 9, "night"], ["", 6, 9, "night"]]);
});

test("a name that was not asked for says what to add", () => {
  /** @type {(keys: (host: any) => unknown, remedy: RegExp) => void} */
  const refused = (keys, remedy) =>
    assert.throws(() => policy(HostOrder, SLOTS, { keys }).decide({ slots: [1] }), remedy);
  refused((host) => host.freeSlots, /setup.columns\("free-slots"\)/);
  refused((host) => host.tag("fast"), /setup.columns\("tag.fast"\)/);
  refused((host) => host.now, /setup.facts\("now"\)/);
  refused((host) => host.job.slots, /setup.facts\("job.slots"\)/);
});

test("a batch override decides and explains", () => {
  const trial = policy(Priority, SLOTS, { scores: (jobs) => jobs.columns.slots });
  assert.deepEqual(trial.decide({ slots: [4, 2] }), [4, 2]);
  assert.deepEqual(trial.explain({ slots: [4, 2] }, 1), { score: 2 });
});

test("the root has no parent", () => {
  const trial = policy(FairShare, { columns: ["parent"] }, {
    factors: (tree) => [...tree].map((node) => Number(node.parent === null)),
  });
  assert.deepEqual(trial.decide({ parent: [-1, 0] }), [1, 0]);
  assert.deepEqual(trial.explain({ parent: [-1, 0] }, 0), { factor: 1 });
});

test("victims are sorted, and some spared", () => {
  /** @param {import("../index.js").RunningJob} job */
  const keys = (job) => (job.action === Action.CANCEL ? null : [job.waiting.slots - job.slots]);
  const needs = { columns: ["slots", "action"], facts: ["job.slots"] };
  const trial = policy(Preemption, needs, { victims: (running) => running.sortedBy(keys) });
  const running = { slots: [1, 8, 8], action: [1, 2, 0], "job.slots": 8 };
  assert.deepEqual(trial.decide(running), [2, 0]);
  assert.deepEqual(trial.explain(running, 0), { place: 2 });
  assert.deepEqual(trial.explain(running, 1), { spared: 1 });
});

test("hosts are ranked, and some vetoed", () => {
  const trial = policy(HostOrder, SLOTS, { keys: (host) => (host.slots ? [-host.slots] : null) });
  const hosts = { slots: [1, 0, 4] };
  assert.deepEqual(order(trial.decide(hosts)), [2, 0]);
  assert.deepEqual(trial.explain(hosts, 1), { vetoed: 1 });
  assert.deepEqual(trial.explain(hosts, 2), { "key 1": -4 });
  assert.deepEqual(trial.decide({ slots: [] }), { keys: [], vetoed: [] });
});

test("an answer that the contract rules out is refused", () => {
  /** @type {(Kind: unknown, method: string, answer: unknown, message: RegExp) => void} */
  const refused = (Kind, method, answer, message) => {
    const trial = policy(Kind, SLOTS, { [method]: () => answer });
    assert.throws(() => trial.decide({ slots: [1, 2] }), message);
  };
  refused(Priority, "score", NaN, /a score is NaN/);
  refused(Priority, "score", undefined, /a score is undefined, not a number/);
  refused(Priority, "scores", [1], /1 scores for 2 rows/);
  refused(Priority, "scor", 1, /Mine must define `score` or `scores`/);
  refused(Preemption, "victims", [-1], /-1 is not the number of one of the 2 rows/);
  refused(Preemption, "victims", [1, 1], /named twice/);
  refused(HostOrder, "keys", undefined, /the sort keys are undefined, not an array/);
  refused(HostOrder, "keys", [0, 0, 0, 0, 0], /5 sort keys/);
});

test("a module exports the one class of a kind that no other extends", () => {
  class Base extends Priority {
    score() {
      return 1;
    }
  }
  class Derived extends Base {
    score() {
      return 2;
    }
  }
  const priority = exportAs({ Base, Derived, unrelated: null }, Priority, "score");
  assert.deepEqual(priority.configure([]), { columns: [], facts: [] });
  const terms = priority.explain({ rows: 1, columns: [], facts: [] }, 0);
  assert.deepEqual(terms, [{ name: "score", value: 2 }]);
  const absent = exportAs({ Base }, Preemption, "victims");
  assert.throws(() => absent.configure([]), /must export one Preemption class, and has 0$/);
});
