// One batch job: its progress, and a page of its tasks with every attempt at each.

import { linkTo } from "./address.js";
import { explanations, withCode } from "./advice.js";
import { h } from "./dom.js";
import { ago, byWhom, counted, duration, moment, number, words } from "./format.js";
import { jobProgress, jobVerdict, notRunning, toneOf } from "./jobs.js";
import { badge, choice, facts, markOld, note, panel, sign, whenRead } from "./parts.js";

/** The lists of tasks. A job opens on the first of them that has any task. */
const FILTERS = new Map([
  [
    "failed",
    { label: "Out of retries", count: (job) => job.tasks.failed, none: "No task has run out of retries." },
  ],
  [
    "failing",
    { label: "Being retried", count: (job) => job.failing, none: "No task with retries left has failed." },
  ],
  ["all", { label: "All", count: (job) => job.count }],
]);
const ATTEMPTS_IN_VIEW = 3;

/** `reading` is the job, and `asked` is the address. */
export function jobPanels(source, id, reading, asked) {
  const job = reading.value;
  if (job === null) return whenRead(reading, "job", `Job ${id.slice(0, 120)}`);
  const filter = FILTERS.has(asked.get("tasks"))
    ? asked.get("tasks")
    : [...FILTERS.keys()].find((name) => FILTERS.get(name).count(job) > 0);
  const start = /^\d{1,9}$/.test(asked.get("start")) ? Number(asked.get("start")) : 0;
  const choices = [...FILTERS].map(([name, { label, count }]) =>
    choice(`${label} (${number(count(job))})`, linkTo({ job: job.id, tasks: name }), name === filter, name),
  );
  const controls = h("nav.title", { "aria-label": "Tasks shown" }, choices);
  const draw = (page) => panel("tasks", "Tasks", controls, taskList(job, filter, start, page, source.now));
  return [
    markOld(summary(job, source.now), reading.old),
    whenRead(source.tasks(job, filter === "all" ? null : filter, start), "tasks", "Tasks", draw, controls),
  ];
}

function summary(job, now) {
  const [tone, label] = jobVerdict(job);
  const details = facts(
    `submitted ${ago(job.submitted_at, now)}${job.submitted_by ? ` ${byWhom(job.submitted_by)}` : ""}`,
    job.finished_at && `ended ${ago(job.finished_at, now)}`,
    job.attempts.failed && `${counted(job.attempts.failed, "attempt")} failed`,
    job.attempts.lost && `${counted(job.attempts.lost, "attempt")} lost`,
  );
  return panel(
    "job",
    job.name,
    [badge(label, tone), h("span.note.details", {}, details)],
    h("p", {}, h("code", {}, job.id), " in pool ", h("a", { href: linkTo({ pool: job.pool }) }, job.pool)),
    job.after && h("p", {}, "Runs after ", h("a", { href: linkTo({ job: job.after }) }, job.after)),
    job.why && h("p.lead", {}, withCode(notRunning(job))),
    jobProgress(job),
    explanations(job.notes, now),
  );
}

function taskList(job, filter, start, { tasks, next, whyEmpty }, now) {
  const { count, none } = FILTERS.get(filter);
  const link = (text, first) => choice(text, linkTo({ job: job.id, tasks: filter, start: first }));
  const rows = tasks.map((task) => taskRow(job, task, now));
  const paging = h(
    "footer.title",
    {},
    h("span.note.grow", {}, `${number(tasks.length)} of ${number(count(job))} shown.`),
    start > 0 && link("First tasks", null),
    next !== null && link("Next tasks", next),
  );
  const empty = note(whyEmpty ?? (count(job) ? "The list has no further task." : none));
  return [rows.length ? h("ul.rows", {}, rows) : empty, (start > 0 || next !== null) && paging];
}

function taskRow(job, task, now) {
  const parameters = Object.entries(task.parameters).map(([name, value]) => `${name} = ${value}`);
  const dropped = (task.attempts[0]?.number ?? 1) - 1;
  const attempts = task.attempts.toReversed().map((attempt) => attemptRow(job, task, attempt, now));
  const [latest, earlier] = [attempts.slice(0, ATTEMPTS_IN_VIEW), attempts.slice(ATTEMPTS_IN_VIEW)];
  return h(
    "li",
    { "data-key": task.index },
    h(
      "div.title",
      {},
      h("h3", {}, `Task ${task.index}`),
      badge(words(task.state), toneOf(task.state)),
      h("span.note", {}, facts(task.why, ...parameters)),
    ),
    h("ol.attempts", {}, latest),
    earlier.length > 0 &&
      h(
        "details",
        {},
        h("summary.note", {}, counted(earlier.length, "earlier attempt")),
        h("ol.attempts", {}, earlier),
      ),
    dropped > 0 && note(`${counted(dropped, "earlier attempt")} no longer kept.`),
  );
}

function attemptRow(job, task, attempt, now) {
  const ended = attempt.ended_at ? moment(attempt.ended_at) : now;
  const details = facts(
    attempt.exit_text,
    attempt.cause !== "exited" && attempt.why,
    `ran ${duration(ended - moment(attempt.started_at))}`,
    attempt.ended_at && `ended ${ago(attempt.ended_at, now)}`,
  );
  const node = h("a", { href: linkTo({ pool: job.pool, node: attempt.node }) }, attempt.node);
  const logs = `fleetkeeper jobs logs ${job.id} ${task.index} --attempt ${attempt.number}`;
  return h(
    "li",
    { "data-key": attempt.number },
    h(
      "p",
      {},
      sign(toneOf(attempt.outcome)),
      ` Attempt ${attempt.number}: ${words(attempt.outcome)} on `,
      node,
      " ",
      h("span.note", {}, `· ${details}`),
    ),
    attempt.output &&
      h(
        "div.output",
        { role: "group", tabindex: 0, "aria-label": `Output of attempt ${attempt.number}` },
        h("pre", {}, attempt.output),
      ),
    attempt.log_parts > 0 && note("Full output: ", h("code", {}, logs)),
  );
}
