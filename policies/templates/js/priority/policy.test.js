import assert from "node:assert/strict";
import test from "node:test";

import { Trial } from "capstan-policy/testing.js";

import { ShortestFirst } from "./policy.js";

test("short beats long, and long beats unlimited", () => {
  const jobs = { "run-limit": [60, 7200, Infinity] };
  const [short, long, unlimited] = new Trial(ShortestFirst).decide(jobs);
  assert.ok(short > long && long > unlimited);
});

test("jobs past the horizon tie", () => {
  const trial = new Trial(ShortestFirst, { horizon_s: 3600 });
  assert.deepEqual(trial.decide({ "run-limit": [7200, Infinity] }), [-3600, -3600]);
});
