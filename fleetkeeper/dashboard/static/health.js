// The top of the page: the app's verdict on the fleet, what needs a look, and the fleet's totals.

import { linkTo } from "./address.js";
import { severityTone, urgency, withCode } from "./advice.js";
import { h } from "./dom.js";
import { amounts, counted, duration, moment, number, percent, sum } from "./format.js";
import { facts, figure, note, sign } from "./parts.js";
import { worstFirst } from "./pools.js";

const MOST_CONCERNS = 5;

/** `jobs` are the batch jobs that have been read. A verdict that was read long ago is shown as past. */
export function health({ status, old }, jobs) {
  const { verdict } = status;
  const unfinished = jobs.filter((job) => !job.finished_at);
  const stuck = unfinished.filter((job) => job.notes.some((entry) => entry.needs_person)).length;
  const aboutJobs = stuck > 0 && ` ${counted(stuck, "batch job")} ${stuck === 1 ? "needs" : "need"} someone.`;
  const tone = old ? "quiet" : severityTone(stuck && verdict.worst === null ? "warning" : verdict.severity);
  const found = concerns(status, unfinished);
  return h(
    `section.panel.${tone}`,
    { id: "health", "aria-labelledby": "health-title" },
    h(
      "h2",
      { id: "health-title" },
      sign(tone),
      h("span", {}, old && "Was: ", withCode(verdict.text), aboutJobs),
    ),
    found.length > 0 && h("ul.concerns", {}, found.slice(0, MOST_CONCERNS)),
    found.length > MOST_CONCERNS &&
      note(`${number(found.length - MOST_CONCERNS)} more are in the lists below.`),
  );
}

/** One line for each pool and each job that has a warning. */
function concerns({ pools }, jobs) {
  const ofPools = worstFirst(pools).map((pool) => concern(`Pool ${pool}`, { pool }, pools[pool].warnings));
  const ofJobs = jobs.map((job) => concern(`Job ${job.name}`, { job: job.id }, job.notes));
  return [...ofPools, ...ofJobs].filter(Boolean);
}

function concern(name, parameters, entries) {
  const warnings = entries.filter((entry) => entry.severity);
  const worst = warnings.find((entry) => entry.needs_person) ?? warnings[0];
  const href = linkTo(parameters);
  return (
    worst &&
    h(
      "li.title",
      { "data-key": href },
      sign(severityTone(worst.severity)),
      h("a", { href }, name),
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
  const supply = facts(
    all.missing && `${number(all.missing)} missing`,
    all.upcoming && `${number(all.upcoming)} on the way`,
    all.spare && `${number(all.spare)} spare`,
  );
  const figures = h(
    "dl.totals",
    {},
    figure("Wanted nodes ready", `${number(all.ready)} of ${number(all.wanted)}`, supply || "none missing"),
    figure("Busy nodes", number(all.busy), "running work now"),
    waitingFigure(all.waiting, pools, status.now),
    figure("On an old image", number(oldImage), `of ${counted(nodes, "node")}`),
    figure("Spot share", nodes ? percent(spot, nodes) : "–", `${counted(evictions, "eviction")} so far`),
    costFigure(all),
  );
  return h("section.panel", { id: "totals", "aria-label": "Totals" }, figures);
}

function waitingFigure(byNoun, pools, now) {
  const counts = Object.entries(byNoun).filter(([, count]) => count > 0);
  if (!counts.length) {
    const isUnknown = pools.some((pool) => pool.warnings.some(({ code }) => code === "source"));
    return figure("Waiting", isUnknown ? "–" : "0", isUnknown ? "a queue cannot be read" : "nothing waits");
  }
  const starts = pools.filter((pool) => pool.waiting_since).map((pool) => moment(pool.waiting_since));
  const longest = starts.length > 0 && `the longest for ${duration(moment(now) - Math.min(...starts))}`;
  return figure("Waiting", counts.map(([noun, count]) => counted(count, noun)).join(", "), longest);
}

function costFigure({ hourly_cost: byCurrency, unpriced_pools: unpriced }) {
  const detail = facts(
    unpriced > 0 && `no price is known for ${counted(unpriced, "pool")}`,
    "" in byCurrency && "set `currency` to name it",
  );
  return figure("Cost per hour", amounts(byCurrency) || "–", withCode(detail));
}
