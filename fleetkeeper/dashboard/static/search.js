// Finds jobs by name, and nodes in every pool by the words that `fleetkeeper nodes` prints.

import { linkTo } from "./address.js";
import { h } from "./dom.js";
import { counted, number } from "./format.js";
import { jobRows, runsJobs } from "./jobs.js";
import { STATES, describeNode, stateCell, stateOf } from "./nodes.js";
import { alertLine, listEnd, markOld, note, panel, whenRead } from "./parts.js";
import { sinceLastCheck } from "./pools.js";

/** These match only as whole words, or `ready` would find a lost node whose job is "already-built". */
const WHOLE_WORDS = new Set([...STATES, "old", "stale", "hold", "drain", "reimage", "remove"]);
const MOST_JOBS = 20;

export function searchResults(source, text, limit, setLimit) {
  return [
    runsJobs(source.status) && matchingJobs(source, text),
    matchingNodes(source, text, limit, setLimit),
  ];
}

function matchingJobs(source, text) {
  const title = `Jobs that match “${text}”`;
  return whenRead(source.findJobs(text, MOST_JOBS + 1), "matching-jobs", title, (jobs) =>
    panel(
      "matching-jobs",
      title,
      null,
      jobs.length ? jobRows(jobs.slice(0, MOST_JOBS), null) : note("No job has that in its name."),
      jobs.length > MOST_JOBS && listEnd("More jobs match. Type more of the name."),
    ),
  );
}

function matchingNodes(source, text, limit, setLimit) {
  const terms = text.toLowerCase().split(/\s+/);
  const pools = Object.keys(source.status.pools).map((pool) => ({ pool, ...source.nodes(pool) }));
  const found = pools.flatMap(({ pool, value }) =>
    (value ?? []).filter((node) => matches(pool, node, terms)).map((node) => ({ pool, node })),
  );
  const unread = pools.filter(({ value }) => value === null);
  const failed = unread.filter(({ problem }) => problem);
  const old = pools.map((each) => each.old ?? sinceLastCheck(source.status.pools[each.pool])).find(Boolean);
  const within = counted(new Set(found.map(({ pool }) => pool)).size, "pool");
  const results = panel(
    "matches",
    `Nodes that match “${text}”`,
    found.length > 0 && h("span.note", {}, `${counted(found.length, "node")} in ${within}`),
    failed.length > 0 &&
      alertLine(`Not searched: ${failed.map(({ pool }) => pool).join(", ")}. ${failed[0].problem}`),
    unread.length > failed.length && h("p.note.loading", {}, "Searching…"),
    found.length > 0 && h("ul.rows.links", {}, found.slice(0, limit).map(row)),
    found.length + unread.length === 0 &&
      note(
        "No node of any pool matches. Try a name, a pool, a job, a zone, or words such as ready, busy, lost or old image.",
      ),
    found.length > limit && listEnd(`${number(found.length - limit)} more match.`, () => setLimit(limit * 4)),
  );
  return markOld(results, old);
}

function matches(pool, node, terms) {
  const fields = [
    ...[node.phase, stateOf(node), node.state, node.order, node.reason, node.power],
    ...(node.stale ? ["old", "image", "stale"] : []),
    ...[pool, node.name, node.scale_set, `${pool}/${node.name}`, `${pool}/${node.scale_set}`, node.job],
  ]
    .filter(Boolean)
    .map((field) => field.toLowerCase());
  const hasPart = (term) => fields.some((field) => field.includes(term));
  // A zone is one digit, which most names hold, so the digit after "zone" is compared with the zone alone.
  return terms.every((term, place) => {
    if (terms[place - 1] === "zone") return node.zone === term;
    if (term === "zone") return node.zone !== "";
    if (WHOLE_WORDS.has(term)) return fields.includes(term);
    return hasPart(term) || (term.length >= 8 && node.vm_id.toLowerCase().startsWith(term));
  });
}

function row({ pool, node }) {
  const link = h(
    "a.entry.match",
    { href: linkTo({ pool, node: node.name }) },
    h("strong.title", {}, stateCell(stateOf(node)), node.name),
    h("span.note", {}, `${pool}/${node.scale_set}`),
    h("span", {}, describeNode(node)),
  );
  return h("li", { "data-key": node.vm_id }, link);
}
