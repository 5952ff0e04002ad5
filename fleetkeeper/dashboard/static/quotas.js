// The Azure quotas that Fleetkeeper has learnt, fullest first.

import { h } from "./dom.js";
import { ahead, counted, moment, number } from "./format.js";
import { bar, facts, listEnd, note, panel, sign } from "./parts.js";

const MOST_NAMED = 3;

const fullness = (quota) => (quota.limit > 0 ? quota.used / quota.limit : 1);

export function quotaList(quotas, now) {
  const several = new Set(quotas.map((quota) => quota.subscription)).size > 1;
  const rows = quotas.toSorted((a, b) => fullness(b) - fullness(a)).map((quota) => row(quota, several, now));
  const footer = listEnd("A region is listed once a pool has asked for VMs there.");
  return panel("quotas", "Azure quotas", null, h("ul.rows", {}, rows), footer);
}

function row(quota, showSubscription, now) {
  const unit = quota.unit === "vcpus" ? "vCPUs" : quota.unit;
  const full = !quota.guessed && fullness(quota) >= 1;
  const isProbed = (full || quota.guessed) && moment(quota.next_probe) > now;
  const amount = quota.guessed
    ? `At least ${number(quota.limit)} ${unit} (a guess: Azure gave no figures), ${number(quota.used)} in use`
    : `${number(quota.used)} of ${number(quota.limit)} ${unit}`;
  const { pools } = quota;
  const users = pools.length > MOST_NAMED ? counted(pools.length, "pool") : pools.join(", ");
  return h(
    "li",
    {},
    h("div.line", {}, h("strong", {}, quota.title), full && h("span.condition", {}, sign("warn"), "Full")),
    !quota.guessed && bar(1, [full ? "warn" : "full", fullness(quota)]),
    note(facts(amount, quota.region)),
    users && note(`Used by ${users}`),
    showSubscription && note(quota.subscription),
    isProbed && note(`Next check for a higher limit: ${ahead(quota.next_probe, now)}`),
  );
}
