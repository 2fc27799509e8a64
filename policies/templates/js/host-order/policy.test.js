import assert from "node:assert/strict";
import test from "node:test";

import { order, Trial } from "capstan-policy/testing.js";

import { Pack } from "./policy.js";

test("preference comes before fullness", () => {
  const hosts = { preference: [0, 0, 1], "free-slots": [8, 2, 64] };
  assert.deepEqual(order(new Trial(Pack).decide(hosts)), [2, 1, 0]);
});
