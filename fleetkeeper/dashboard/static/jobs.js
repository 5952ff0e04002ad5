// The list of Fleetkeeper's own batch jobs. Fleets that run none get no panel.

import { linkTo } from "./address.js";
import { h } from "./dom.js";
import { number, percent, sentenceCase } from "./format.js";
import { bar, facts, listEnd, note, panel, sign, whenRead } from "./parts.js";

const MOST_JOBS = 500;
const STATE_TONES = new Map([
  ["succeeded", "good"],
  ["running", "active"],
  ["failed", "bad"],
  ["lost", "warn"],
]);

/** For the state of a job or a task, or the outcome of an attempt. */
export const toneOf = (state) => STATE_TONES.get(state) ?? "quiet";

export const runsJobs = ({ pools }) => Object.values(pools).some((pool) => pool.demand === "jobs");

/** Shows `limit` jobs. `reading` has one more if the list goes on. */
export function jobList(reading, chosen, limit, setLimit) {
  return whenRead(reading, "jobs", "Jobs", (jobs) => {
    const showMore = limit < MOST_JOBS && (() => setLimit(Math.min(MOST_JOBS, limit * 4)));
    return panel(
      "jobs",
      "Jobs",
      null,
      jobs.length ? jobRows(jobs.slice(0, limit), chosen) : note("None has been submitted."),
      jobs.length > limit && listEnd(`More jobs follow these ${number(limit)}.`, showMore),
    );
  });
}

/** A tone and a label. Only a running job has a percentage: one that has ended says how. */
export function jobVerdict({ state, count, tasks, failing }) {
  if (state !== "running") return [toneOf(state), sentenceCase(state)];
  return [tasks.failed || failing ? "warn" : "active", `Running · ${percent(tasks.succeeded, count)}`];
}

export const notRunning = ({ why }) => `Not running: ${why}.`;

export function jobProgress({ count, tasks, state: jobState }) {
  const word = (state) => (state === "running" && jobState === "cancelled" ? "stopping" : state);
  const counts = ["succeeded", "running", "queued", "failed", "cancelled"].map(
    (state) => tasks[state] && `${number(tasks[state])}\u00a0${word(state)}`,
  );
  return [
    bar(
      count,
      ["full", tasks.succeeded],
      ["bad", tasks.failed],
      ["quiet", tasks.cancelled],
      ["partial", tasks.running],
    ),
    note(facts(...counts)),
  ];
}

export function jobRows(jobs, chosen) {
  const rows = jobs.map((job) => row(job, job.id === chosen));
  return h("ul.rows.links", {}, rows);
}

function row(job, isChosen) {
  const [tone, label] = jobVerdict(job);
  const link = h(
    "a.entry",
    { href: linkTo({ job: job.id }), "aria-current": isChosen && "true" },
    h("span.line", {}, h("strong", {}, job.name), h("span.condition", {}, sign(tone), label)),
    jobProgress(job),
    !job.finished_at &&
      h("span.reason", {}, job.why ? notRunning(job) : job.notes.map(({ text }) => text).join(" ")),
    h("code.note", {}, job.id),
  );
  return h("li", { "data-key": job.id }, link);
}
