// What was decided and why, newest first.

import { withCode } from "./advice.js";
import { h } from "./dom.js";
import {
  byWhom,
  clockName,
  counted,
  datedClock,
  datedMoment,
  moment,
  number,
  sentenceCase,
} from "./format.js";
import { badge, facts, listEnd, note, panel, sign } from "./parts.js";

/** The most that the app gives in one reply. */
export const MOST_DECISIONS = 1000;

const ACTIONS = new Map([
  ["grow", ["quiet", "Ask for"]],
  ["start", ["quiet", "Start"]],
  ["close", ["quiet", "Stop new work on"]],
  ["reopen", ["quiet", "Allow new work on"]],
  ["queue_unknown", ["warn", "Cannot see the queue"]],
  ["queue_known", ["good", "Sees the queue again"]],
  ["upgrade", ["active", "Upgrade"]],
  ["reimage", ["active", "Reimage"]],
  ["model", ["active", "New image or settings"]],
  ["evicted", ["warn", "Evicted"]],
  ["near_model_limit", ["warn", "Too many image versions"]],
  ["lost", ["bad", "Lost"]],
  ["failed", ["bad", "Failed"]],
  ["halt", ["bad", "Rollout halted"]],
]);

/** A tone and a label. Actions that are not listed, such as an operator's, go by their own name. */
export function describeAction({ action }) {
  return ACTIONS.get(action) ?? ["quiet", sentenceCase(action)];
}

export const timelineTitle = (at) => (at === null ? "History" : `History around ${datedMoment(at)}`);

/** `at` is the moment that the decisions lie around, or null if they are the latest. */
export function timeline(decisions, at, limit, showMore, now) {
  const list = h(
    "ol.rows.decisions",
    { tabindex: 0, "aria-label": "History, newest first" },
    decisions.map((decision) => entry(decision, now)),
  );
  const when = at === null ? "" : " around then";
  return panel(
    "timeline",
    timelineTitle(at),
    at === null && h("span.note", {}, clockName()),
    decisions.length ? list : note(`No change to this pool or its nodes is on record${when}.`),
    decisions.length >= limit &&
      listEnd(`The latest ${number(decisions.length)}.`, limit < MOST_DECISIONS && showMore),
  );
}

function entry(decision, now) {
  const [tone, label] = describeAction(decision);
  const at = moment(decision.at);
  const where = facts(
    decision.count > 0 && counted(decision.count, "node"),
    decision.scale_set,
    decision.by && byWhom(decision.by),
  );
  return h(
    "li",
    { "data-key": JSON.stringify([decision.at, decision.action, decision.scale_set, decision.nodes[0]]) },
    sign(tone),
    h(
      "div",
      {},
      h(
        "div.line",
        {},
        h(
          "span",
          {},
          h("strong", {}, label),
          " ",
          decision.dry_run && badge("not carried out"),
          " ",
          h("span.note", {}, where),
        ),
        h("time.note", { datetime: decision.at }, datedClock(at, now)),
      ),
      h("p", {}, withCode(decision.reason)),
      nodeNames(decision),
    ),
  );
}

function nodeNames({ nodes, count }) {
  if (nodes.length <= 2) return nodes.length > 0 && note(nodes.join(", "));
  const more = count > nodes.length ? ` and ${number(count - nodes.length)} more` : "";
  return h("details.note", {}, h("summary", {}, `${nodes[0]}, …`), nodes.slice(1).join(", ") + more);
}
