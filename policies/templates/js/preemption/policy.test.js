import assert from "node:assert/strict";
import test from "node:test";

import { Trial } from "capstan-policy/testing.js";

import { YoungestFirst } from "./policy.js";

test("the tier comes before the run time", () => {
  const running = { tier: [5, 1, 1], "run-time": [10, 900, 60] };
  assert.deepEqual(new Trial(YoungestFirst).decide(running), [2, 1, 0]);
});
