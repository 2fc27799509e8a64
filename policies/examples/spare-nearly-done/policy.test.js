import assert from "node:assert/strict";
import test from "node:test";

import { Action } from "capstan-policy";
import { Trial } from "capstan-policy/testing.js";

import { SpareNearlyDone } from "./policy.js";

const RUNNING = {
  action: [Action.REQUEUE, Action.REQUEUE, Action.REQUEUE, Action.SUSPEND],
  slots: [1, 8, 1, 64],
  "run-time": [90, 60, 200, 10],
  "run-limit": [100, 100, Infinity, 100],
};

test("a job near its limit is spared, and the others go by the work lost", () => {
  assert.deepEqual(new Trial(SpareNearlyDone).decide(RUNNING), [3, 2, 1]);
});

test("a smaller fraction spares more", () => {
  assert.deepEqual(new Trial(SpareNearlyDone, { fraction: 0.5 }).decide(RUNNING), [3, 2]);
});

test("the terms are named", () => {
  const terms = new Trial(SpareNearlyDone).explain(RUNNING, 1);
  assert.deepEqual(terms, { "part of run limit used": 0.6, "slot-seconds lost": 480 });
});

test("a percentage is refused", () => {
  assert.throws(() => new Trial(SpareNearlyDone, { fraction: 80 }), /from 0 to 1/);
});
