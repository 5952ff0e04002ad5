// The top of the page: the app's verdict on the fleet, what needs a look, and the fleet's totals.

import { linkTo } from "./address.js";
import { severityTone, urgency, withCode } from "./advice.js";
import { h } from "./dom.js";
import { amounts, counted, duration, moment, number, percent, sum } from "./format.js";
import { facts, figure, note, panel, sign } from "./parts.js";
import { worstFirst } from "./pools.js";

const MOST_CONCERNS = 5;

/** A verdict that was read long ago is shown as past. */
export function health({ status, old }) {
  const { verdict } = status;
  const tone = old ? "quiet" : severityTone(verdict.severity);
  const found = concerns(status);
  return h(
    `section.panel.${tone}`,
    { id: "health", "aria-labelledby": "health-title" },
    h("h2", { id: "health-title" }, sign(tone), h("span", {}, old && "Was: ", withCode(verdict.text))),
    found.length > 0 && h("ul.concerns", {}, found.slice(0, MOST_CONCERNS)),
    found.length > MOST_CONCERNS &&
      note(`${number(found.length - MOST_CONCERNS)} more are in the lists below.`),
  );
}

/** One line for each pool that has a warning. */
function concerns({ pools }) {
  return worstFirst(pools)
    .map((pool) => concern(pool, pools[pool].warnings))
    .filter(Boolean);
}

function concern(pool, warnings) {
  const worst = warnings.find((entry) => entry.needs_person) ?? warnings[0];
  const href = linkTo({ pool });
  return (
    worst &&
    h(
      "li.title",
      { "data-key": href },
      sign(severityTone(worst.severity)),
      h("a", { href }, `Pool ${pool}`),
      h("span", {}, facts(...new Set(warnings.map(({ label }) => label)))),
      urgency(worst),
    )
  );
}

export function totals(status) {
  const all = status.verdict.totals;
  const pools = Object.values(status.pools);
  const sets = pools.flatMap((pool) => Object.values(pool.scale_sets));
  const nodes = sum(sets, (set) => set.nodes);
  const spot = sum(sets, (set) => (set.spot ? set.nodes : 0));
  const oldImage = sum(sets, (set) => set.stale);
  const evictions = sum(pools, (pool) => pool.evictions);
  // These nodes are there, but take no work, as while they wait to be reimaged.
  const notReady = all.missing - all.upcoming - all.short;
  const supply = facts(
    all.upcoming && `${number(all.upcoming)} on the way`,
    all.short && `${number(all.short)} short`,
    notReady > 0 && `${number(notReady)} up but not ready`,
    all.spare && `${number(all.spare)} spare`,
  );
  const figures = h(
    "dl.totals",
    {},
    figure("Wanted nodes ready", `${number(all.ready)} of ${number(all.wanted)}`, supply || "all are ready"),
    figure("Busy nodes", number(all.busy), "running work now"),
    waitingFigure(all, pools, status.now),
    figure("On an old image", number(oldImage), `of ${counted(nodes, "node")}`),
    figure("Spot share", nodes ? percent(spot, nodes) : "–", `${counted(evictions, "eviction")} so far`),
    costFigure(all),
  );
  return panel("totals", "All pools together", null, figures);
}

function waitingFigure({ waiting: byNoun, unknown_queues: unknownQueues }, pools, now) {
  const unknown = unknownQueues > 0 && `${counted(unknownQueues, "queue")} cannot be seen`;
  const counts = Object.entries(byNoun).filter(([, count]) => count > 0);
  if (!counts.length) return figure("Waiting", unknown ? "Unknown" : "0", unknown || "nothing waits");
  const starts = pools.filter((pool) => pool.waiting_since).map((pool) => moment(pool.waiting_since));
  const longest = starts.length > 0 && `the longest for ${duration(moment(now) - Math.min(...starts))}`;
  const work = counts.map(([noun, count]) => counted(count, noun)).join(", ");
  return figure("Waiting", work, facts(longest, unknown));
}

function costFigure({ hourly_cost: byCurrency, unpriced_pools: unpriced }) {
  const detail = facts(
    unpriced > 0 && `no price is known for ${counted(unpriced, "pool")}`,
    "" in byCurrency && "set `currency` to name it",
  );
  return figure("Cost per hour", amounts(byCurrency) || "–", withCode(detail));
}
