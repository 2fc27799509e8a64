import { HostOrder } from "capstan-policy";
/** @import { Host, Setup } from "capstan-policy" */

/** Preferred hosts first, then the fullest, which keeps whole hosts free for wide jobs. */
export class Pack extends HostOrder {
  /** @param {Setup} setup */
  constructor(setup) {
    super();
    setup.columns("preference", "free-slots");
  }

  /**
   * Up to four keys. The host with the smallest is taken first; `null` vetoes the host.
   * @param {Host} host
   */
  keys(host) {
    return [-host.preference, host.freeSlots];
  }
}
