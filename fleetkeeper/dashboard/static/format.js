// Numbers and moments as people read them. Moments are epoch seconds. The live page shows them in UTC
// like the CLI, and a report shows them as the time from the start of its run.

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const PRICE = new Intl.NumberFormat("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const SMALL_PRICE = new Intl.NumberFormat("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 4 });

export const number = (value) => WHOLE.format(value);
/** A small amount keeps up to four decimals, so that it does not read as nothing. */
export const money = (amount, currency) =>
  `${(amount < 0.1 ? SMALL_PRICE : PRICE).format(amount)} ${currency}`.trim();
/** Amounts by currency are listed, and never summed. */
export const amounts = (byCurrency) =>
  Object.entries(byCurrency)
    .map(([currency, amount]) => money(amount, currency))
    .join(" + ");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (code) => code.replaceAll("_", " ");
/** The function key is the app's own admin key, which names no person. */
export const byWhom = (caller) =>
  `by ${caller === "function key" ? "someone with the shared admin key" : caller}`;
export const sentenceCase = (code) => words(code).replace(/^./, (first) => first.toUpperCase());
export const moment = (text) => Date.parse(text) / 1000;
export const isoTime = (at) => new Date(Math.floor(at) * 1000).toISOString().replace(".000", "");
export const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

/** When the recorded run started, or null on the live page. */
let runStart = null;

export function countTimeFrom(start) {
  runStart = start;
}

/** What a list of moments is headed with. */
export const clockName = () => (runStart === null ? "UTC" : "Time from the start");

/** The moment from which round times are counted. */
export const clockZero = () => runStart ?? 0;

export function clock(at, withSeconds = false) {
  if (runStart !== null) return elapsed(at - runStart);
  return new Date(at * 1000).toISOString().slice(11, withSeconds ? 19 : 16);
}

/** A moment that stands alone, and so names its clock. */
export const fullClock = (at, withSeconds = false) =>
  `${clock(at, withSeconds)} ${runStart === null ? "UTC" : "into the run"}`;

/** A moment that may lie days back. */
export const datedMoment = (at) => (runStart === null ? `${day(at)} ${fullClock(at, true)}` : fullClock(at));

/** A moment in a list, with its day if that is not the day of `now`. */
export function datedClock(at, now) {
  return runStart !== null || day(at) === day(now) ? clock(at, true) : `${day(at)} ${clock(at)}`;
}

/** The label of a tick on an axis whose ticks are `step` seconds apart. */
export function tickLabel(at, step) {
  const isMidnight = runStart === null && at % 86400 === 0;
  return isMidnight && step >= 3600 ? day(at) : clock(at, step < 60);
}

/** As a scenario's file writes it: 0s, 5m or 1h30m. */
function elapsed(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const parts = { d: whole / 86400, h: (whole / 3600) % 24, m: (whole / 60) % 60, s: whole % 60 };
  const written = Object.entries(parts).map(([unit, count]) => (count >= 1 ? Math.floor(count) + unit : ""));
  return written.join("") || "0s";
}

export function day(at) {
  return new Date(at * 1000).toLocaleDateString("en-GB", { day: "numeric", month: "short", timeZone: "UTC" });
}

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 90) return `${whole} s`;
  if (whole < 90 * 60) return `${Math.round(whole / 60)} min`;
  if (whole < 48 * 3600) return `${Math.round(whole / 360) / 10} h`;
  return `${Math.round(whole / 86400)} days`;
}

export const ago = (text, now) => `${duration(now - moment(text))} ago`;
export const ahead = (text, now) => `in ${duration(moment(text) - now)} (${fullClock(moment(text))})`;

/** A time that has passed is never shown as if it lay ahead. */
export const nextTry = (text, now) => (moment(text) > now ? `Next try ${ahead(text, now)}` : "A try is due");

/** Never rounds a part to nothing or to everything. */
export function percent(part, whole) {
  const rounded = Math.round((100 * part) / whole);
  return `${part > 0 && part < whole ? Math.min(99, Math.max(1, rounded)) : rounded}%`;
}
