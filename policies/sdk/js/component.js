// This is a component's main module. It is built in a project's .capstan/ folder, four levels
// below policy.js.

import capstan from "capstan:policy/host@1.0.0";

import * as module from "../../../../policy.js";
import { exportAs } from "./exports.js";
import { host } from "./host.js";
import { FairShare, HostOrder, Preemption, Priority } from "./kinds.js";

Object.assign(host, { text: capstan.text, log: capstan.log });

// The bindings look up only the exports of the world that is built.
export const priority = exportAs(module, Priority, "score");
export const fairShare = exportAs(module, FairShare, "factors");
export const preemption = exportAs(module, Preemption, "victims");
export const hostOrder = exportAs(module, HostOrder, "rank");
