// The live page's source of data: which routes make up each part, how often it is read, and when it is old.

import { address } from "./address.js";
import { get } from "./api.js";
import { withGaps, withStatuses } from "./chart.js";
import { clock, isoTime, moment } from "./format.js";
import { USUAL_SECONDS } from "./past.js";

/** Listing nodes costs a storage read per node, so while a pool's status stays the same it is done only this often. */
const UNCHANGED_EVERY_MS = 30_000;
const OLD_AFTER_MS = 45_000;
/** Cost is a storage row for each pool and day, and changes slowly. */
const COST_EVERY_MS = 300_000;
const LONG_CHART_EVERY_MS = 300_000;
/** Marks are read again from this far back, in case a decision was stored late. */
const MARK_OVERLAP_SECONDS = 120;
const KEPT_STATUSES = 120;
const TASKS_A_PAGE = 20;

/** Each visit to the cost page reads every cost again, so that the figures on one screen are of one time. */
let costVisits = 0;
addEventListener("hashchange", () => {
  if (address().has("cost")) costVisits += 1;
});

/** The cache's entry for the status. Its value is the statuses read so far, oldest first. */
export function readStatuses(cache) {
  return cache.read("status", async (seen) => [...(seen ?? []), await get(["status"])].slice(-KEPT_STATUSES));
}

/** A source as view.js describes it. `statuses` is that entry, once it has a value. */
export function liveSource(cache, statuses) {
  const status = statuses.value.at(-1);
  // The app's clock, run on by the browser's, so that ages keep growing when the app stops.
  const appTime = (ms) => moment(status.now) + (ms - statuses.readAt) / 1000;
  const reading = ({ value, readAt, problem }, every = 0) => {
    const cause = problem || statuses.problem;
    const isOld = value !== null && (cause || Date.now() - readAt > Math.max(OLD_AFTER_MS, 1.5 * every));
    return { value, problem: cause, old: isOld ? `read at ${clock(appTime(readAt), true)} UTC` : null };
  };
  const read = (key, load, options) =>
    reading(cache.read(JSON.stringify(key), load, options), options?.every);
  const ofPool = (part, name, load, extra = "") =>
    read([part, name], load, {
      every: UNCHANGED_EVERY_MS,
      version: `${status.pools[name].updated_at} ${extra}`,
    });
  // What follows the reader's keys shares one entry, so that only one request at a time is under way.
  const latest = (part, question, load, every) => {
    const version = JSON.stringify(question);
    const answered = async () => ({ version, answer: await load() });
    const { value, ...rest } = read([part], answered, { every, version });
    return { ...rest, value: value?.version === version ? value.answer : null };
  };
  return {
    isLive: true,
    status,
    now: appTime(Date.now()),
    old: reading(statuses).old,
    nodes: (name) => ofPool("nodes", name, async () => (await get(["pools", name, "nodes"])).nodes),
    models: (name) => ofPool("models", name, () => loadModels(name, status.pools[name])),
    chart: (name, { seconds, until, period }) =>
      until === null && period === "6h"
        ? ofPool("chart", name, (last) => loadRecentChart(name, statuses.value, last))
        : read(["chart", name, period, until], () => loadChart(name, seconds, until ?? moment(status.now)), {
            every: LONG_CHART_EVERY_MS,
          }),
    statusAt: (pool, at) =>
      latest("past", [pool, at], () => get(["status"], { pool, at: isoTime(at) }), Infinity),
    decisions: (pool, limit, span) =>
      span
        ? latest(
            "history around",
            [pool, limit, span],
            () => loadHistory(pool, limit, span),
            UNCHANGED_EVERY_MS,
          )
        : ofPool("history", pool, async () => (await get(["history"], { pool, limit })).decisions, limit),
    cost: (groups, days, pool) =>
      read(
        ["cost", groups, days, pool],
        () => Promise.all(groups.map((by) => get(["cost"], { by, days, pool }))),
        {
          every: COST_EVERY_MS,
          version: costVisits,
        },
      ),
    findJobs: (search, limit) =>
      latest("search", search, async () => (await get(["jobs"], { search, limit })).jobs, UNCHANGED_EVERY_MS),
    jobs: (limit) => read(["jobs"], async () => (await get(["jobs"], { limit })).jobs, { version: limit }),
    job: (id) => read(["job", id], () => get(["jobs", id])),
    tasks: (job, state, start) =>
      read(
        ["tasks", job.id, state, start],
        () => get(["jobs", job.id, "tasks"], { state, start, limit: TASKS_A_PAGE }),
        {
          every: UNCHANGED_EVERY_MS,
          version: JSON.stringify([job.tasks, job.attempts]),
        },
      ),
  };
}

async function loadModels(name, pool) {
  const changing = Object.entries(pool.scale_sets).filter(([, set]) => set.stale > 0 || set.halted);
  const load = async ([set]) => [set, (await get(["pools", name, "scale-sets", set, "models"])).models];
  return Promise.all(changing.map(load));
}

async function loadHistory(pool, limit, { since, until }) {
  return (await get(["history"], { pool, limit, since: isoTime(since), until: isoTime(until) })).decisions;
}

/** Marks come from going through the history, so a chart of more than six hours has none. */
async function loadChart(name, seconds, until) {
  const [stored, { marks }] = await Promise.all([
    get(["pools", name, "samples"], { since: isoTime(until - seconds), until: isoTime(until) }),
    seconds <= USUAL_SECONDS ? get(["pools", name, "marks"], { until: Math.floor(until) }) : { marks: [] },
  ]);
  return { samples: withGaps(stored), marks };
}

/** Only the first read asks for every mark, which means going through six hours of history. */
async function loadRecentChart(name, statuses, last) {
  const now = moment(statuses.at(-1).now);
  const since = last ? last.until - MARK_OVERLAP_SECONDS : null;
  const [stored, recent] = await Promise.all([
    get(["pools", name, "samples"]),
    get(["pools", name, "marks"], { since }),
  ]);
  const start = now - USUAL_SECONDS;
  const earlier = (last?.marks ?? []).filter(({ at }) => at < recent.since && moment(at) >= start);
  return {
    samples: withStatuses(withGaps(stored), name, statuses).filter(([at]) => at >= start),
    marks: [...earlier, ...recent.marks],
    until: now,
  };
}
