// A pool's nodes and waiting work over time. Paths are drawn in a 1000 by 100 box that stretches to fit, and
// labels are HTML placed by share, so nothing has to be measured or redrawn on a resize.

import { h } from "./dom.js";
import { clockZero, datedMoment, moment, number, tickLabel } from "./format.js";
import { lanesOf, markLanes, markLegend, marksNear } from "./marks.js";
import { note, stepByKey } from "./parts.js";

const [AT, WANTED, READY, BUSY, WAITING] = [0, 1, 2, 3, 4];
const SERIES = { wanted: WANTED, ready: READY, busy: BUSY, waiting: WAITING };
const TIME_STEPS = [10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200, 86400];

/** The app's samples, with null for what waited and what was wanted while the queue was unknown. */
export function withGaps({ samples, queue_unknown_at: unknownAt }) {
  const unknown = new Set(unknownAt);
  return samples.map((sample) => (unknown.has(sample[AT]) ? withoutQueue(sample) : sample));
}

const withoutQueue = (sample) => sample.with(WANTED, null).with(WAITING, null);

function sampleOf(pool) {
  const sample = [moment(pool.updated_at), pool.wanted, pool.ready, pool.busy, pool.waiting];
  return pool.queue_unknown ? withoutQueue(sample) : sample;
}

/** The app keeps one sample a minute. Each status that the page has seen adds a sample to those. */
export function withStatuses(samples, name, statuses) {
  const seen = statuses
    .map((status) => status.pools[name])
    .filter((pool) => pool?.updated_at)
    .map(sampleOf);
  const byMoment = new Map([...samples, ...seen].map((sample) => [sample[AT], sample]));
  return [...byMoment.values()].sort((a, b) => a[AT] - b[AT]);
}

/**
 * The chart covers `period`, a start and an end, or else the time of the samples. `noun` is what waits.
 * `reader` has two moments, either of which may be null: the `cursor` that is pointed at, which `moveCursor`
 * sets, and the one that is `chosen` for an explanation, which `choose` sets.
 */
export function chart({ samples, marks, period }, noun, reader) {
  if (samples.length < (period ? 1 : 2)) return note("Nothing is recorded for this time yet.");
  const [start, end] = period ?? [samples[0][AT], samples.at(-1)[AT]];
  const span = { start, end, share: (at) => (at - start) / Math.max(1, end - start) };
  const { cursor, chosen } = reader;
  const index = indexAt(samples, cursor ?? chosen ?? Infinity);
  const lanes = lanesOf(marks, span);
  const gaps = gapsIn(samples, span);
  const isChosenInView = chosen !== null && chosen >= start && chosen <= end;
  const figure = h(
    "div.chart",
    { "data-key": "figure", ...readerAttributes(samples, index, span, reader) },
    gaps.map(([from, to]) => h("span.gap", { style: { x: from, share: to - from } })),
    markLanes(lanes, span),
    plot("nodes", samples, span, 4, [area("ready"), area("busy"), line("ready"), line("wanted")]),
    samples.some((sample) => sample[WAITING] > 0) &&
      plot(`waiting ${noun}s`, samples, span, 1, [area("waiting"), line("waiting")]),
    timeAxis(span),
    isChosenInView && h("span.cursor.chosen", { "data-key": "chosen", style: { x: span.share(chosen) } }),
    cursor !== null && h("span.cursor", { style: { x: span.share(samples[index][AT]) } }),
  );
  return [
    readout(samples[index]),
    figure,
    markLegend(lanes),
    gaps.length > 0 && note("Where the chart is shaded, Fleetkeeper could not see the queue."),
    cursor !== null && marksNear(lanes, cursor, span),
    h("p.note", { id: "chart-hint" }, "To see why work waited at some time, click it or use the arrow keys."),
  ];
}

/** The times at which the queue was unknown, each as a start and an end in shares of the chart's width. */
function gapsIn(samples, { share }) {
  const gaps = [];
  samples.forEach((sample, place) => {
    if (sample[WAITING] !== null) return;
    const end = samples[place + 1] ? share(samples[place + 1][AT]) : 1;
    const continuesGap = samples[place - 1]?.[WAITING] === null;
    gaps.push([continuesGap ? gaps.pop()[0] : share(sample[AT]), end]);
  });
  return gaps;
}

/** The last sample up to a moment, or else the first. */
function indexAt(samples, at) {
  const found = samples.findLastIndex((sample) => sample[AT] <= at);
  return Math.max(0, found);
}

function readerAttributes(samples, index, span, { cursor, moveCursor, choose }) {
  const sample = samples[index];
  const values = Object.entries(SERIES).map(([name, column]) => `${sample[column] ?? "unknown"} ${name}`);
  const pointedAt = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    return span.start + ((event.clientX - box.left) / box.width) * (span.end - span.start);
  };
  const point = (event) => moveCursor(pointedAt(event));
  const click = (event) => choose(samples[indexAt(samples, pointedAt(event))][AT]);
  const keydown = (event) => {
    const next = stepByKey(event, index, samples.length, -1);
    if (next !== null) moveCursor(samples[next][AT]);
    if (event.key === "Enter") choose(sample[AT]);
    if (event.key === "Escape") choose(null);
  };
  // A key that is held down passes many samples, and only the one on which it is let go is explained.
  const keyup = (event) => {
    const hasMoved = cursor !== null && stepByKey(event, index, samples.length, -1) !== null;
    if (hasMoved) choose(sample[AT]);
  };
  const leave = () => moveCursor(null);
  return {
    role: "slider",
    tabindex: 0,
    "aria-label": "Moment shown",
    "aria-describedby": "chart-hint",
    "aria-valuemin": 0,
    "aria-valuemax": samples.length - 1,
    "aria-valuenow": index,
    "aria-valuetext": `${datedMoment(sample[AT])}: ${values.join(", ")}`,
    on: { pointerdown: point, pointermove: point, mouseleave: leave, blur: leave, click, keydown, keyup },
  };
}

function readout(sample) {
  const inWords = (count) => (count === null ? "unknown" : number(count));
  const entries = Object.entries(SERIES).map(([name, column]) =>
    h("li", {}, h(`span.swatch.${name}`), `${name} `, h("b", {}, inWords(sample[column]))),
  );
  return h("ul.legend.readout", {}, entries, h("li", {}, datedMoment(sample[AT])));
}

const line = (name) => ({ name, kind: "line" });
const area = (name) => ({ name, kind: "area" });

function plot(unit, samples, span, divisions, layers) {
  const peak = Math.max(1, ...layers.map(({ name }) => Math.max(...samples.map((s) => s[SERIES[name]]))));
  const step = roundUp(peak / divisions);
  const steps = Math.ceil(peak / step);
  const paths = layers.map(({ name, kind }) =>
    h(`path.${kind}.${name}`, { d: staircase(samples, SERIES[name], span, step * steps, kind) }),
  );
  return h(
    divisions > 1 ? "div.plot" : "div.plot.low",
    { "data-key": unit },
    grid(step, steps),
    h("svg", { viewBox: "0 0 1000 100", preserveAspectRatio: "none" }, paths),
    h("span.unit", {}, unit),
  );
}

/** A plot's labelled lines, at zero and at each of `steps` multiples of `step`. */
export function grid(step, steps) {
  return Array.from({ length: steps + 1 }, (_, n) =>
    h("span.grid", { style: { y: n / steps } }, h("span", {}, number(n * step))),
  );
}

/** The least round whole number that is at least `value`. */
export function roundUp(value) {
  const power = 10 ** Math.max(0, Math.floor(Math.log10(value)));
  return [1, 2, 3, 5, 10].map((digit) => digit * power).find((candidate) => candidate >= value);
}

/**
 * A count holds until the next sample, so paths go across and then up or down.
 * Where the count is unknown, a line is broken off and an area falls to zero.
 */
function staircase(samples, column, span, top, kind) {
  const y = (sample) => (100 - (100 * (sample[column] ?? 0)) / top).toFixed(2);
  const isBroken = (sample) => kind === "line" && sample?.[column] === null;
  const stairs = samples.map((sample, place) => {
    const x = (1000 * span.share(sample[AT])).toFixed(1);
    if (isBroken(samples[place - 1] ?? sample)) return `M${x} ${y(sample)}`;
    return isBroken(sample) ? `H${x}` : `H${x}V${y(sample)}`;
  });
  return `M0 ${y(samples[0])}${stairs.join("")}${kind === "area" ? "V100H0Z" : ""}`;
}

function timeAxis({ start, end, share }) {
  // Labels with seconds are wider, so fewer of them fit a phone.
  const fits = (seconds) => (end - start) / seconds <= (seconds < 60 ? 4 : 6);
  const step = TIME_STEPS.find(fits) ?? 86400 * Math.ceil((end - start) / 518400);
  const ticks = [];
  const firstTick = clockZero() + Math.ceil((start - clockZero()) / step) * step;
  for (let at = firstTick; share(at) < 0.97; at += step) {
    ticks.push(h("span", { style: { x: share(at) } }, tickLabel(at, step)));
  }
  return h("div.axis", {}, ticks);
}
