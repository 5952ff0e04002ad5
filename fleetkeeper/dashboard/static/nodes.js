// The map of nodes: one cell each, shaped by state and grouped by image. A group is a single tab stop
// with arrow keys inside, so that 2,000 nodes are not 2,000 presses of Tab.

import { h } from "./dom.js";
import { counted, number } from "./format.js";
import { facts, note, stepByKey } from "./parts.js";

/** In the order in which they are drawn. A ready node is `busy`, `idle`, or `ready` if it does not say. */
export const STATES = [
  "busy",
  "ready",
  "idle",
  "unheard",
  "closed",
  "reimaging",
  "booting",
  "starting",
  "parking",
  "parked",
  "evicted",
  "lost",
  "stopped",
  "deleting",
];
const MOST_CELLS = 3000;

export function stateOf(node) {
  if (node.phase !== "ready" || node.running === null) return node.phase;
  return node.running > 0 ? "busy" : "idle";
}

/** The nodes of each state. A state that this page does not know comes last, under its own name. */
function byState(nodes) {
  const rank = (state) => (STATES.includes(state) ? STATES.indexOf(state) : STATES.length);
  return [...Map.groupBy(nodes, stateOf)].sort(([a], [b]) => rank(a) - rank(b));
}

export function stateCell(state, attributes = {}) {
  return h(`i.cell.${STATES.includes(state) ? state : "other"}`, attributes);
}

export function stateLegend(nodes) {
  const entries = byState(nodes).map(([state, group]) =>
    h("li", {}, stateCell(state), `${state} `, h("b", {}, number(group.length))),
  );
  return h("ul.legend", {}, entries);
}

/** `picked` is the vmId of the node being read, if any; `pick` sets it. */
export function nodeCells(nodes, label, picked, pick) {
  const ordered = byState(nodes)
    .flatMap(([, group]) => group)
    .slice(0, MOST_CELLS);
  const index = ordered.findIndex((node) => node.vm_id === picked);
  const point = (event) => {
    const place = [...event.currentTarget.children].indexOf(event.target);
    if (place >= 0 && place !== index) pick(ordered[place].vm_id);
  };
  const keydown = (event) => {
    const next = stepByKey(event, index, ordered.length, columns(event.currentTarget));
    if (next !== null) pick(ordered[next].vm_id);
  };
  const focus = () => index < 0 && pick(ordered[0].vm_id);
  const cells = ordered.map((node, place) =>
    stateCell(stateOf(node), {
      role: "option",
      "aria-label": node.name,
      "aria-selected": place === index && "true",
    }),
  );
  const on = { pointerdown: point, pointermove: point, focus, keydown };
  return [
    h("div.cells", { role: "listbox", tabindex: 0, "aria-label": label, on }, cells),
    nodes.length > MOST_CELLS &&
      note(`${number(nodes.length - MOST_CELLS)} more are not drawn; the search finds them.`),
  ];
}

function columns(grid) {
  return getComputedStyle(grid).gridTemplateColumns.split(" ").length;
}

export function pickedNode(node) {
  return h(
    node ? "p.picked" : "p.picked.note",
    { id: "picked", "aria-live": "polite" },
    node ? facts(node.name, describeNode(node)) : "Point at a node or tap it, or use the arrow keys.",
  );
}

/** In the words of `fleetkeeper nodes`, which are also those that the search takes. */
export function describeNode(node) {
  const state = stateOf(node);
  return facts(
    node.state,
    state !== node.phase && state,
    node.running > 0 && `runs ${node.job || counted(node.running, "job")}`,
    node.stale && "old image",
    node.order && node.order !== node.reason && `order: ${node.order}`,
    node.zone && `zone ${node.zone}`,
  );
}
