// The Azure quotas that Fleetkeeper has learnt, fullest first.

import { h } from "./dom.js";
import { ahead, moment, number } from "./format.js";
import { bar, facts, note, panel, sign } from "./parts.js";

const fullness = (quota) => (quota.limit > 0 ? quota.used / quota.limit : 1);

export function quotaList(quotas, now) {
  const several = new Set(quotas.map((quota) => quota.subscription)).size > 1;
  const rows = quotas.toSorted((a, b) => fullness(b) - fullness(a)).map((quota) => row(quota, several, now));
  return panel("quotas", "Azure quotas", null, h("ul.rows", {}, rows));
}

function row(quota, showSubscription, now) {
  const unit = quota.unit === "vcpus" ? "vCPUs" : quota.unit;
  const full = !quota.guessed && fullness(quota) >= 1;
  const isProbed = (full || quota.guessed) && moment(quota.next_probe) > now;
  const amount = quota.guessed
    ? `At least ${number(quota.limit)} ${unit} (a guess: Azure gave no figures), ${number(quota.used)} in use`
    : `${number(quota.used)} of ${number(quota.limit)} ${unit}`;
  return h(
    "li",
    {},
    h("div.line", {}, h("strong", {}, quota.title), full && h("span.condition", {}, sign("warn"), "Full")),
    !quota.guessed && bar(1, [full ? "warn" : "full", fullness(quota)]),
    note(facts(amount, quota.region)),
    showSubscription && note(quota.subscription),
    isProbed && note(`Fleetkeeper checks whether it was raised ${ahead(quota.next_probe, now)}`),
  );
}
