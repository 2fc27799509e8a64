import { HostOrder } from "capstan-policy";
/** @import { Host, Setup } from "capstan-policy" */

/** Takes preferred hosts first, then the fullest, to keep whole hosts free for wide jobs. */
export class Pack extends HostOrder {
  /** @param {Setup} setup */
  constructor(setup) {
    super();
    setup.columns("preference", "free-slots");
  }

  /**
   * Returns up to four keys, or `null` to veto the host. The smallest keys go first.
   * @param {Host} host
   */
  keys(host) {
    return [-host.preference, host.freeSlots];
  }
}
