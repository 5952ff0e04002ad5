// A pool's scale sets: each one's last error, and its nodes under the image that they run.

import { findName } from "./address.js";
import { h } from "./dom.js";
import { ago, counted, nextTry, money, number } from "./format.js";
import { describeNode, nodeCells, pickedNode, stateLegend } from "./nodes.js";
import { badge, facts, note, panel, sign } from "./parts.js";

export const NODES_TITLE = "Nodes by state and image";
const MODEL_LIMIT = 10;
const NEAR_LIMIT = 8;

/** `linked` is the name of the node in the address, and `picked` the vmId of the one pointed at. */
export function scaleSets(pool, nodes, models, { linked, picked, pick }, now) {
  const linkedName =
    linked &&
    findName(
      nodes.map(({ name }) => name),
      linked,
    );
  const linkedNode = nodes.find(({ name }) => name === linkedName);
  const bySet = Map.groupBy(nodes, (node) => node.scale_set);
  const cells = (group, label) => nodeCells(group, label, picked ?? linkedNode?.vm_id, pick);
  const sets = Object.entries(pool.scale_sets).map(([name, set]) => {
    const groups = modelGroups(name, set, bySet.get(name) ?? [], models.get(name) ?? [], cells);
    return scaleSet(name, set, pool.currency, groups, now);
  });
  return panel(
    "nodes",
    NODES_TITLE,
    nodes.length ? stateLegend(nodes) : note("The pool has no nodes."),
    linked && h("p.linked", { id: "linked-node" }, aboutLinkedNode(linkedNode, linked)),
    h(nodes.length > 400 ? "div.sets.dense" : "div.sets", {}, sets),
    nodes.length > 0 && pickedNode(nodes.find((node) => node.vm_id === picked)),
  );
}

function aboutLinkedNode(node, typed) {
  if (!node) return `The pool has no node “${typed.slice(0, 80)}”. It may have been deleted.`;
  return [h("strong", {}, node.name), ` · ${describeNode(node)}`];
}

function scaleSet(name, set, currency, groups, now) {
  const details = facts(
    counted(set.nodes, "node"),
    set.upcoming && `${number(set.upcoming)} asked for`,
    set.size,
    set.hourly_cost !== null && `${money(set.hourly_cost, currency)} an hour`,
  );
  const title = h(
    "div.title",
    {},
    h("h3", {}, `Scale set ${name}`),
    set.size && badge(set.spot ? "spot" : "regular"),
    set.halted && badge("rollout halted", "bad"),
    h("span.note", {}, details),
  );
  return h(
    "article",
    { "data-key": name },
    h("header", {}, title, set.has_model_limit && set.models.at_most > 1 && slots(set.models)),
    lastError(set, now),
    groups,
  );
}

/** Hatched slots may or may not be in use: Azure does not say which model an adopted node runs. */
function slots({ at_least: least, at_most: most }) {
  const boxes = Array.from({ length: MODEL_LIMIT }, (_, n) =>
    h(n < least ? "i.full" : n < most ? "i.partial" : "i"),
  );
  const near = most >= NEAR_LIMIT;
  return h(
    near ? "div.slots.near" : "div.slots",
    {},
    near && sign("warn"),
    h(
      "span.note",
      {},
      `${least === most ? most : `${least}–${most}`} image versions in use, of ${MODEL_LIMIT} that Azure allows`,
    ),
    h("span.boxes", { "aria-hidden": "true" }, boxes),
  );
}

function lastError({ last_error: error, halted }, now) {
  if (!error) return null;
  // A halted rollout waits for a working image, and not for another try.
  const next = !halted && nextTry(error.retry_at, now);
  const summary = error.live
    ? [h("strong", {}, error.code), ` · ${facts(error.at && ago(error.at, now), next)}`]
    : facts(`Past error, ${ago(error.at ?? error.retry_at, now)}: ${error.code}`, "nothing waits on it");
  return h(error.live ? "details.error" : "details.error.past", {}, h("summary", {}, summary), error.message);
}

function modelGroups(setName, set, nodes, models, cells) {
  const byModel = Map.groupBy(nodes, (node) => (node.stale ? (node.model ?? -1) : Infinity));
  return [...byModel]
    .sort(([a], [b]) => b - a)
    .map(([id, group]) => {
      const model = models.find((entry) => (id === Infinity ? entry.latest : entry.id === id));
      const label = imageLabel(id, models);
      return h(
        "div.model",
        { "data-key": id },
        h(
          "p",
          {},
          h("span", {}, label),
          " · ",
          model?.bad && badge("does not work", "bad"),
          " ",
          modelNote(group, model, id !== Infinity && set.latest_change),
        ),
        cells(group, `${setName}: ${label}`),
      );
    });
}

function imageLabel(id, models) {
  if (id === Infinity) return "Newest image";
  if (id < 0) return "Old image, version unknown";
  const latest = models.find((entry) => entry.latest);
  return latest?.id > id ? `Old image, ${counted(latest.id - id, "change")} behind` : "Old image";
}

function modelNote(group, model, laterChange) {
  const text = facts(
    counted(group.length, "node"),
    laterChange && `from before the latest change (${laterChange})`,
    model?.changes.length && `changed: ${model.changes.join("; ")}`,
    model?.caller && `by ${model.caller}`,
  );
  return h("span.note", { title: text }, text);
}
