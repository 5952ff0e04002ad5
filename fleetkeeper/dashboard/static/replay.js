// The report: the same panels over a recording of each case, with a slider for the moment shown.

import { withGaps, withStatuses } from "./chart.js";
import { h } from "./dom.js";
import { clock, countTimeFrom, fullClock, moment } from "./format.js";
import { badge, button, note, panel, sign } from "./parts.js";
import { firstTrouble, hasFailed } from "./troubles.js";
import { fleetView, onNavigation, searchBox, showPage } from "./view.js";

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const NO_TASKS = {
  tasks: [],
  next: null,
  whyEmpty: "A report keeps only a job's first failed and failing tasks.",
};

/** The case on show, and its frame. */
let recording = null;
let index = 0;

function show(report) {
  const redraw = () => show(report);
  const fleet = fleetView(recordedSource(recording), redraw);
  showPage({
    titles: [fleet.title, report.title],
    status: slider(redraw),
    tools: searchBox(redraw),
    content: [verdict(report, redraw), fleet.content],
  });
}

/** Turns to a case, at the first thing that went wrong in it, or else at its end. */
function openCase(chosen) {
  recording = chosen;
  countTimeFrom(moment(chosen.started_at));
  moveTo(firstTrouble(chosen)?.shownAt ?? Infinity);
}

/** Turns to the first frame from this moment on. */
function moveTo(at) {
  const found = recording.frames.findIndex((frame) => moment(frame.status.now) >= at);
  index = found < 0 ? recording.frames.length - 1 : found;
}

/** A source as view.js describes it. */
function recordedSource({ frames, marks, samples, queue_unknown_at: unknownAt, started_at: startedAt }) {
  const { status, jobs, tasks, pools } = frames[index];
  const statuses = frames.slice(0, index + 1).map((frame) => frame.status);
  const reading = (value, problem = "") => ({ value: value ?? null, old: null, problem });
  const now = moment(status.now);
  const samplesSoFar = (name) =>
    withGaps({ samples: samples[name], queue_unknown_at: unknownAt[name] }).filter(([at]) => at <= now);
  return {
    status,
    now,
    old: null,
    nodes: (name) => reading(pools[name].nodes),
    models: (name) => reading(pools[name].models),
    chart: (name) =>
      reading({
        samples: withStatuses(samplesSoFar(name), name, statuses),
        marks: marks[name],
        period: [moment(startedAt), now],
      }),
    statusAt: (name, at) =>
      reading(
        frames.findLast((frame) => moment(frame.status.now) <= at)?.status,
        "The report has no record from so early.",
      ),
    decisions: (name, limit, span) => {
      const isInSpan = ({ at }) => !span || (moment(at) >= span.since && moment(at) <= span.until);
      return reading(pools[name].decisions.filter(isInSpan).slice(0, limit));
    },
    findJobs: (text, limit) =>
      reading(jobs.filter(({ name }) => name.toLowerCase().includes(text.toLowerCase())).slice(0, limit)),
    jobs: (limit) => reading(jobs.slice(0, limit)),
    job: (id) =>
      reading(
        jobs.find((job) => job.id === id),
        "The report has no such job at this moment.",
      ),
    tasks: (job, state, start) => reading(state && !start ? (tasks[job.id]?.[state] ?? NO_TASKS) : NO_TASKS),
  };
}

function slider(redraw) {
  const move = (event) => {
    index = event.target.valueAsNumber;
    redraw();
  };
  const when = fullClock(moment(recording.frames[index].status.now));
  const input = h("input", {
    type: "range",
    min: 0,
    max: recording.frames.length - 1,
    value: index,
    "aria-label": "Moment of the run",
    "aria-valuetext": when,
    on: { input: move },
  });
  return h("div.slider", {}, input, h("span.when", {}, when));
}

function verdict({ title, summary, cases }, redraw) {
  const checks = cases.flatMap((each) => each.checks);
  const failed = checks.filter((check) => !check.held).length;
  const outcome = failed
    ? badge(`${failed} of ${checks.length} checks failed`, "bad")
    : badge("Every check passed", "good");
  const failedFirst = recording.checks.toSorted((a, b) => a.held - b.held);
  const items = failedFirst.map(({ text, held }) =>
    h("li", {}, sign(held ? "good" : "bad"), held ? text : `Failed. ${text}`),
  );
  return panel(
    "verdict",
    title,
    h("div.title", {}, badge("Simulated"), checks.length > 0 && outcome),
    h("p", {}, summary),
    cases.length > 1 && casePicker(cases, redraw),
    h("ul.checks", {}, items),
    troubleLine(redraw),
  );
}

function casePicker(cases, redraw) {
  const choice = (each) => {
    const click = () => {
      openCase(each);
      redraw();
    };
    const [tone, outcome] = hasFailed(each) ? ["bad", "failed"] : ["good", "passed"];
    const attributes = { type: "button", "aria-pressed": String(each === recording), on: { click } };
    return h("button.plain", attributes, sign(tone), `${each.name}: ${outcome}`);
  };
  return h("div.title.cases", { role: "group", "aria-label": "Cases" }, cases.map(choice));
}

function troubleLine(redraw) {
  const trouble = firstTrouble(recording);
  const click = () => {
    moveTo(trouble.shownAt);
    redraw();
  };
  return (
    trouble &&
    h(
      "div.title.trouble",
      {},
      note(`The first thing that went wrong, at ${clock(trouble.at)}: ${trouble.text}`),
      button("Go to that moment", click),
    )
  );
}

unpack(document.getElementById("recording").textContent).then((report) => {
  const { cases } = report;
  openCase(cases.find(hasFailed) ?? cases.find(firstTrouble) ?? cases[0]);
  onNavigation(() => show(report));
  show(report);
});
