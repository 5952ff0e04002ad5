// The marks above the chart. Each kind has a lane of its own, so that frequent ones cannot hide a rare one.

import { h } from "./dom.js";
import { clock, counted, moment, number, sum } from "./format.js";
import { facts, sign } from "./parts.js";
import { describeAction } from "./timeline.js";

const LANES = [
  { label: "scenario event", shape: "quiet", actions: ["scenario"] },
  { label: "new image or settings", shape: "active", actions: ["model"] },
  { label: "evicted", shape: "warn", actions: ["evicted"] },
  { label: "lost", shape: "silent", actions: ["lost"] },
  { label: "failed", shape: "bad", actions: ["failed"] },
  { label: "rollout halted", shape: "stop", actions: ["halt"] },
  { label: "pause or override", shape: "manual", actions: ["pause", "resume", "override"] },
];
/** How near the cursor a mark must be to be read out, as a share of the chart's width. */
const NEAR = 0.02;
const MOST_READ_OUT = 3;

/** The lanes that have marks between `start` and `end`. */
export function lanesOf(marks, { start, end }) {
  const shown = marks.filter(({ at }) => moment(at) >= start && moment(at) <= end);
  return LANES.map((lane) => ({
    ...lane,
    marks: shown.filter(({ action }) => lane.actions.includes(action)),
  })).filter((lane) => lane.marks.length > 0);
}

export function markLanes(lanes, { share }) {
  const draw = (lane) =>
    lane.marks.map((mark) =>
      h("span", { style: { x: share(moment(mark.at)) }, title: describe(mark) }, sign(lane.shape)),
    );
  return h(
    "div.marks",
    {},
    lanes.map((lane) => h("div.lane", { "data-key": lane.label }, draw(lane))),
  );
}

export function markLegend(lanes) {
  const entries = lanes.map(({ label, shape, marks }) =>
    h("li", {}, sign(shape), `${label} `, h("b", {}, `${number(sum(marks, (mark) => mark.times))}×`)),
  );
  return lanes.length > 0 && h("ul.legend.mark-legend", { "aria-label": "Marks" }, entries);
}

/** The marks near a moment, in words, since a finger or a keyboard brings up no tooltip. */
export function marksNear(lanes, at, { share }) {
  const distance = (mark) => Math.abs(share(moment(mark.at)) - share(at));
  const near = lanes.flatMap((lane) => lane.marks).filter((mark) => distance(mark) <= NEAR);
  const nearest = near.toSorted((a, b) => distance(a) - distance(b)).slice(0, MOST_READ_OUT);
  return (
    nearest.length > 0 &&
    h(
      "ul.marks-near",
      {},
      nearest.map((mark) => h("li", {}, describe(mark))),
    )
  );
}

function describe(mark) {
  return facts(
    `${clock(moment(mark.at))} ${describeAction(mark)[1]}`,
    mark.nodes && counted(mark.nodes, "node"),
    mark.times > 1 && `${number(mark.times)} times`,
    mark.reason,
  );
}
