// Looking back at a pool: which time the chart covers, and why work waited at the moment chosen on it.

import { amendAddress, linkTo } from "./address.js";
import { h } from "./dom.js";
import { datedMoment, isoTime, moment } from "./format.js";
import { alertLine, choice, loading, panel } from "./parts.js";
import { conditionBadge, poolStory } from "./pools.js";

const HOUR = 3600;
export const USUAL_SECONDS = 6 * HOUR;
const PERIODS = new Map([
  ["6h", ["6 hours", USUAL_SECONDS]],
  ["24h", ["24 hours", 24 * HOUR]],
]);
const BEFORE_SECONDS = 30 * 60;
const AFTER_SECONDS = 10 * 60;

/** A time from the address, which is in UTC unless it gives an offset. Anything else gives null. */
function timeIn(asked, name) {
  // An address that was typed by hand has its plus sign read as a space.
  const text = (asked.get(name) ?? "").trim().replace(/(:\d\d) (\d\d:\d\d)$/, "$1+$2");
  const match = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d(?::\d\d)?)(Z|[+-]\d\d:\d\d)?$/i.exec(text);
  return (match && moment(`${match[1]}T${match[2]}${match[3] ?? "Z"}`)) || null;
}

/**
 * What the address asks of the past: the chosen moment `at`, and the chart's `seconds` up to `until`.
 * `until` is null for a chart that runs up to the present. The chart always takes in the chosen moment.
 */
export function lookBack(asked, status) {
  const now = moment(status.now);
  const oldest = moment(status.history_since);
  const period = PERIODS.has(asked.get("period")) ? asked.get("period") : "6h";
  const seconds = PERIODS.get(period)[1];
  const at = timeIn(asked, "at");
  let end = timeIn(asked, "until") ?? now;
  if (at !== null && (at < end - seconds || at > end)) end = at + seconds / 2;
  const until = end >= now || end <= oldest ? null : end;
  return { at, typed: asked.get("at") ?? null, period, seconds, until, now, oldest };
}

/** Puts a moment in the address, or takes it out if `at` is null. The chart stays where it is. */
export function chooseMoment(at, { until }) {
  amendAddress("at", { at: at && isoTime(at), until: until && isoTime(until) });
}

export const around = (at) => ({ since: at - BEFORE_SECONDS, until: at + AFTER_SECONDS });

/** The links that move the chart through time, and a field for an exact moment. */
export function timeControls(pool, { at, period, seconds, until, now, oldest }, choose) {
  const end = until ?? now;
  const link = (parameters) => linkTo({ pool, period, ...parameters });
  const periods = [...PERIODS].map(([name, [label]]) => {
    const href = link({ period: name, at: at && isoTime(at), until: until && isoTime(until) });
    return choice(label, href, name === period);
  });
  const submit = (event) => {
    event.preventDefault();
    choose(moment(`${event.currentTarget.elements.at.value}Z`));
  };
  const value = at && isoTime(at).slice(0, "2026-01-05T10:15".length);
  return h(
    "div.title.time-controls",
    { "data-key": "controls" },
    h(
      "nav.title.grow",
      { "aria-label": "Time covered" },
      periods,
      end - seconds > oldest && choice("Earlier", link({ until: isoTime(end - seconds) })),
      until !== null && choice("Later", link({ until: end + seconds < now ? isoTime(end + seconds) : null })),
    ),
    h(
      "form.title",
      { on: { submit } },
      h("label.note", { for: "at" }, "Time (UTC)"),
      h("input", { id: "at", type: "datetime-local", required: "", value }),
      h("button.plain", {}, "Explain"),
    ),
  );
}

/** `reading` is the fleet's status as it was at the chosen moment. */
export function pastAccount(name, { at, typed }, reading) {
  const title = at === null ? "No such time" : `${name} at ${datedMoment(at)}`;
  const pool = reading?.value?.pools[name];
  const content = () => {
    if (at === null)
      return alertLine(`“${typed.slice(0, 80)}” is not a time. Write one as 2026-01-05T10:00.`);
    if (pool) return poolStory(pool, at);
    return reading.problem ? alertLine(reading.problem) : loading();
  };
  const back = h("a.plain.details", { href: linkTo({ pool: name }) }, "Back to now");
  return panel(
    "then",
    title,
    [pool && conditionBadge(pool), back],
    h("div", { "aria-live": "polite" }, content()),
  );
}
