// The list of pools, and the plain account of the chosen one. The app decides each pool's condition.

import { linkTo } from "./address.js";
import { explanations, severityRank, severityTone, withCode } from "./advice.js";
import { h } from "./dom.js";
import { ago, ahead, counted, fullClock, moment, money, number, words } from "./format.js";
import { badge, bar, facts, panel, sign } from "./parts.js";

/** What Fleetkeeper may do to a pool, by the pool's `mode`. */
const MODES = new Map([
  ["observe", "Fleetkeeper only watches this pool"],
  ["grow", "Fleetkeeper may add nodes, and never updates or deletes one"],
  ["manage", "Fleetkeeper may add, update and delete nodes"],
]);

/** The pools' names. */
export function worstFirst(pools) {
  const rank = (name) => severityRank(pools[name].condition.severity);
  const needsPerson = (name) => Number(pools[name].needs_person);
  return Object.keys(pools).sort(
    (a, b) => needsPerson(b) - needsPerson(a) || rank(a) - rank(b) || pools[b].short - pools[a].short,
  );
}

/** Words for when the app last looked at a pool, if that is long ago. */
export function sinceLastCheck(pool) {
  return pool.condition.code === "old_data"
    ? `not checked since ${fullClock(moment(pool.updated_at), true)}`
    : null;
}

/** A tone and a label. A condition that was read long ago must not be taken for the present one. */
function verdict({ condition }, old) {
  return old ? ["quiet", `Was: ${condition.label}`] : [severityTone(condition.severity), condition.label];
}

export function conditionBadge(pool, old = null) {
  const [tone, label] = verdict(pool, old);
  return badge(label, tone);
}

export function poolList({ status, old }, chosen) {
  const items = worstFirst(status.pools).map((name) => {
    const pool = status.pools[name];
    const [tone, label] = verdict(pool, old);
    const kinds = [...new Set(pool.in_force.map(({ kind }) => kind))];
    const wanted = pool.queue_unknown ? "size kept as it is" : `${number(pool.wanted)} wanted`;
    const link = h(
      "a.entry",
      { href: linkTo({ pool: name }), "aria-current": name === chosen && "true" },
      h("span.line", {}, h("strong", {}, name), h("span.condition", {}, sign(tone), label)),
      bar(
        Math.max(pool.wanted, pool.ready + pool.upcoming),
        ["full", pool.ready],
        ["partial", pool.upcoming],
      ),
      h(
        "span.title",
        {},
        h("span.note", {}, facts(`${number(pool.ready)} ready`, wanted)),
        kinds.map((kind) => badge(words(kind), "manual")),
      ),
      h("span.reason", {}, [pool.condition.text, ...troubles(pool).map(({ text }) => text)].join(" ")),
    );
    return h("li", { "data-key": name }, link);
  });
  return panel("pools", "Pools", h("span.note", {}, number(items.length)), h("ul.rows.links", {}, items));
}

export function poolAccount(name, { status, now, old }) {
  const pool = status.pools[name];
  const details = facts(
    pool.serves,
    pool.hourly_cost !== null && `${money(pool.hourly_cost, pool.currency)} an hour`,
    pool.evictions && counted(pool.evictions, "eviction"),
    pool.updated_at && `checked ${ago(pool.updated_at, now)}`,
  );
  return panel(
    "account",
    name,
    [conditionBadge(pool, old), h("span.note.details", {}, details)],
    poolStory(pool, now),
    pool.forecast && forecast(pool.forecast),
    !pool.paused && h("p.note.mode", {}, `${MODES.get(pool.mode)} (mode: ${pool.mode}).`),
  );
}

/** What waits, what is wrong and what an operator has put in force, as of `now`. */
export function poolStory(pool, now) {
  const inForce = pool.in_force.map((each) => intervention(each, now));
  return [
    h("p.lead", {}, pool.condition.text),
    inForce.length > 0 && h("ul.in-force", { "aria-label": "In force" }, inForce),
    explanations(troubles(pool), now),
  ];
}

/** The warnings, and then the notes on what is routine. */
function troubles({ warnings, why }) {
  return [...warnings, ...why.filter((entry) => !entry.severity)];
}

function forecast({ spares, text }) {
  const verdict = h("strong", {}, `Forecast: ${spares ? counted(spares, "spare node") : "no spare nodes"}`);
  return h("p.forecast", { "data-key": "forecast" }, verdict, h("span.help", {}, text));
}

function intervention({ text, until, undo }, now) {
  const ending =
    until && (moment(until) > now ? `; lapses ${ahead(until, now)}.` : `; lapsed ${ago(until, now)}.`);
  return h("li", {}, withCode(text), ending, h("span.help", {}, "To lift: ", h("code", {}, undo)));
}
