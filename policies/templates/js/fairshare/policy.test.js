import assert from "node:assert/strict";
import test from "node:test";

import { Trial } from "capstan-policy/testing.js";

import { SharesOverUsage } from "./policy.js";

test("usage lowers a factor, and a member stands with its group", () => {
  // The root, an idle user, a busy group, and a member of that group.
  const tree = {
    parent: [-1, 0, 0, 2],
    inherits: [false, false, false, true],
    shares: [1, 2, 2, 0],
    usage: [10800, 0, 10800, 10800],
  };
  assert.deepEqual(new Trial(SharesOverUsage).decide(tree), [1, 2, 0.5, 0.5]);
});
