// What pools have used and cost: a summary beside the pools, and a page with a chart and a table.

import { linkTo } from "./address.js";
import { withCode } from "./advice.js";
import { grid, roundUp } from "./chart.js";
import { h } from "./dom.js";
import { amounts, day, duration, moment, money, number, percent, sentenceCase } from "./format.js";
import { choice, facts, figure, note, panel, sign, whenRead } from "./parts.js";

const USUAL_DAYS = 30;
/** By days. The longest reaches back as far as the app keeps its records. */
const PERIODS = new Map([
  [7, "7 days"],
  [30, "30 days"],
  [90, "90 days"],
  [430, "All"],
]);
const MOST_DAILY_BARS = 90;
const MOST_LABELS = 4;
const MOST_ROWS = 500;
const NONE = "–";

const orNone = (value, format) => (value === null ? NONE : format(value));
const share = (value) => orNone(value, (part) => percent(part, 1));
const hours = (value) => (value > 0 && value < 100 ? value.toFixed(1) : number(value));
const vmHours = (row) => `${row.estimated_hours ? "~" : ""}${hours(row.vm_hours)}`;
/** A row has one currency. A total may have several, which `totalOf` gives it as `costs`. */
function cost(row) {
  const text = row.costs ? amounts(row.costs) : row.currency !== null && money(row.cost, row.currency);
  return text ? `${row.unpriced_hours ? ">" : ""}${text}` : NONE;
}

const totalOf = ({ total, costs }) => ({ ...total, costs });

const COLUMNS = {
  Cost: cost,
  "VM-hours": vmHours,
  Idle: (row) => share(row.idle_share),
  Spot: (row) => share(row.spot_share),
  "Mean wait": (row) => orNone(row.wait_mean_s, duration),
  Jobs: (row) => orNone(row.jobs, number),
  "Parked hours": (row) => (row.parked_hours ? hours(row.parked_hours) : NONE),
};

const usualReport = (source) => source.cost(["pool"], USUAL_DAYS, null);

export function costSummary(source, isShown) {
  const title = `Last ${USUAL_DAYS} days`;
  return whenRead(usualReport(source), "spent", title, ([report]) => {
    const total = totalOf(report);
    const link = h(
      "a.entry",
      { href: linkTo({ cost: "pool" }), "aria-current": isShown && "true" },
      h("span.line", {}, h("strong", {}, "Cost"), h("b", {}, cost(total))),
      h(
        "span.note",
        {},
        facts(`${vmHours(total)} VM-hours`, total.idle_share !== null && `${share(total.idle_share)} idle`),
      ),
    );
    return panel("spent", title, null, h("ul.rows.links", {}, h("li", {}, link)));
  });
}

/** `asked` is the address, whose `cost` says what the table's rows are. */
export function costPanels(source, asked) {
  const days = PERIODS.has(Number(asked.get("days"))) ? Number(asked.get("days")) : USUAL_DAYS;
  const [by, pool] = [asked.get("cost").trim() || "pool", asked.get("pool")?.trim() || null];
  const link = (changes) => linkTo({ cost: by, days, pool, ...changes });
  const step = days > MOST_DAILY_BARS ? "month" : "day";
  const title = pool ? `Cost of ${pool.slice(0, 80)}` : "Cost";
  const reading = source.cost([by, step], days, pool);
  const periods = h(
    "nav.title",
    { "aria-label": "Period" },
    pool && choice("All pools", link({ pool: null })),
    [...PERIODS].map(([count, label]) => choice(label, link({ days: count }), count === days)),
  );
  const tags = (reading.value ?? usualReport(source).value)?.[0].tags ?? [];
  const groups = groupChoices(source.status, tags, by, link);
  // The figures at the top are the table's own total, so the two cannot disagree.
  const drawOverview = ([table, overTime]) =>
    panel("cost", title, periods, overview(totalOf(table), overTime, step));
  const drawTable = ([table]) => panel("breakdown", "Breakdown", groups, breakdown(table, link));
  return {
    title,
    panels: [
      whenRead(reading, "cost", title, drawOverview, periods),
      whenRead(reading, "breakdown", "Breakdown", drawTable, groups),
    ],
  };
}

const groupLabel = (group) => (group.startsWith("tag:") ? group.slice("tag:".length) : sentenceCase(group));

function groupChoices({ pools }, tags, chosen, link) {
  const hasRepositories =
    chosen === "repository" || Object.values(pools).some(({ demand }) => demand === "github");
  const groups = [
    "pool",
    hasRepositories && "repository",
    ...tags.map((name) => `tag:${name}`),
    "day",
    "month",
  ];
  const choices = groups
    .filter(Boolean)
    .map((by) => choice(groupLabel(by), link({ cost: by }), by.toLowerCase() === chosen.toLowerCase(), by));
  return h("nav.title", { "aria-label": "Break down by" }, choices);
}

function overview(total, overTime, step) {
  if (!overTime.rows.length) return note("Nothing is recorded for these days.");
  const currencies = Object.keys(overTime.costs).filter((currency) => overTime.costs[currency] > 0);
  const figures = h(
    "dl.figures",
    {},
    figure("Cost", cost(total), cost(total) === NONE ? "no price is known" : "at the prices of the time"),
    figure("VM-hours", vmHours(total), total.parked_hours > 0 && `and ${hours(total.parked_hours)} parked`),
    figure(
      "Idle",
      share(total.idle_share),
      total.idle_share === null ? "no node reports" : "booting included",
    ),
    figure("Spot", share(total.spot_share), "of VM-hours"),
    figure("Mean wait", orNone(total.wait_mean_s, duration), `${hours(total.wait_hours)} h in all`),
  );
  const caveats = [
    total.estimated_hours > 0 &&
      `~ ${hours(total.estimated_hours)} VM-hours are estimated (hatched): the app was down, or could not list a set.`,
    total.unpriced_hours > 0 &&
      `> The cost leaves out ${hours(total.unpriced_hours)} hours that had no price.`,
  ];
  return [
    figures,
    (currencies.length ? currencies : [null]).map((currency) => columnChart(overTime, step, currency)),
    caveats.filter(Boolean).map((text) => h("p.condition.note", {}, sign("warn"), text)),
  ];
}

/** Every day or month of the period, so that one without a record shows as a gap. */
function periodsOf({ start, end }, step) {
  const names = new Set();
  for (let at = moment(start); at <= moment(end); at += 86400) {
    names.add(new Date(at * 1000).toISOString().slice(0, step === "day" ? 10 : 7));
  }
  return [...names];
}

/** The costs in one currency, or VM-hours if `currency` is null. The table gives the same figures as text. */
function columnChart(report, step, currency) {
  const [unit, field] = currency === null ? ["VM-hours", "vm_hours"] : [currency || "Cost", "cost"];
  const shown = report.rows.filter((row) => currency === null || row.currency === currency);
  const rows = new Map(shown.map((row) => [row.group[step], row]));
  const periods = periodsOf(report, step);
  const peak = Math.max(1, ...shown.map((row) => row[field] ?? 0));
  const rise = roundUp(peak / 4);
  const rises = Math.ceil(peak / rise);
  const columns = periods.map((period) => {
    const row = rows.get(period);
    return h(row?.estimated_hours ? "i.partial" : "i.full", {
      style: { y: (row?.[field] ?? 0) / (rise * rises) },
      title: row && facts(period, `cost ${cost(row)}`, `${vmHours(row)} VM-hours`),
    });
  });
  const every = Math.ceil(periods.length / MOST_LABELS);
  const labels = periods.map(
    (period, place) =>
      place % every === Math.floor((every - 1) / 2) &&
      h(
        "span",
        { style: { x: (place + 0.5) / periods.length } },
        step === "day" ? day(moment(period)) : period,
      ),
  );
  return h(
    "div.chart",
    { role: "img", "aria-label": `${unit} by ${step}, at most ${number(peak)}` },
    h("p", {}, `${unit} a ${step} (UTC)`),
    h("div.plot", {}, grid(rise, rises), h("div.pillars", {}, columns)),
    h("div.axis", {}, labels),
  );
}

function breakdown(report, link) {
  const rows = ["day", "month"].includes(report.by[0])
    ? report.rows.toReversed()
    : report.rows.toSorted((a, b) => b.cost - a.cost || b.vm_hours - a.vm_hours);
  const name = (group, value) => {
    if (group === "pool") return h("a", { href: link({ pool: value }) }, value);
    return value ?? (group === "repository" ? "(no repository)" : "(no tag)");
  };
  const line = (headings, figures) =>
    h(
      "tr",
      {},
      headings.map((heading) => h("th", { scope: "row" }, heading)),
      Object.values(COLUMNS).map((cell) => h("td", {}, cell(figures))),
    );
  const lines = rows.slice(0, MOST_ROWS).map((row) => {
    const headings = report.by.map((group) => name(group, row.group[group]));
    return line(headings, row);
  });
  const totalHeadings = report.by.map((_, place) => place === 0 && "Total");
  const columns = [...report.by.map(groupLabel), ...Object.keys(COLUMNS)].map((text) =>
    h("th", { scope: "col" }, text),
  );
  const table = h(
    "table",
    {},
    h("thead", {}, h("tr", {}, columns)),
    h("tbody", {}, lines),
    h("tfoot", {}, line(totalHeadings, totalOf(report))),
  );
  return [
    h("div.table", { role: "group", tabindex: 0, "aria-label": "Cost table" }, table),
    h(
      "footer.note",
      {},
      rows.length > MOST_ROWS && `${number(rows.length - MOST_ROWS)} more rows are not shown. `,
      report.notes.map((text) => withCode(`${text} `)),
      "For a spreadsheet: ",
      h(
        "code",
        {},
        `fleetkeeper cost --by day,pool,${report.by.includes("repository") ? "repository" : "tags"} --csv`,
      ),
    ),
  ];
}
