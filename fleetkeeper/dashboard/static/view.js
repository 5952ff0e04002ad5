// The whole page, from a source of data and what the reader has chosen. The live page and the report share it.
//
// A source has `status`, `now` (epoch seconds), `old` (words for when the status was read, if that is long
// ago), and a function for each further part: nodes, models, chart, statusAt, decisions, jobs, findJobs, job
// and tasks. Each returns a reading, `{value, old, problem}`, whose value is null until it has been read.
// Only a source that `isLive` has `cost`, and a chart that can be moved through time.

import { address, correctAddress, findName, linkTo, setSearch } from "./address.js";
import { chart } from "./chart.js";
import { costPanels, costSummary } from "./cost.js";
import { h, patch } from "./dom.js";
import { keepingFocus, skipLink } from "./focus.js";
import { health, totals } from "./health.js";
import { jobPanels } from "./job.js";
import { jobList, runsJobs } from "./jobs.js";
import { markOld, panel, whenRead } from "./parts.js";
import { around, chooseMoment, lookBack, pastAccount, timeControls } from "./past.js";
import { poolAccount, poolList, sinceLastCheck, worstFirst } from "./pools.js";
import { quotaList } from "./quotas.js";
import { searchResults } from "./search.js";
import { NODES_TITLE, scaleSets } from "./sets.js";
import { MOST_DECISIONS, timeline, timelineTitle } from "./timeline.js";

const CHART_TITLE = "Nodes and waiting work";

/** Choices too slight for the address: the moment and the node pointed at, and the lengths of lists. */
const FIRST_CHOICES = { cursor: null, node: null, decisions: 100, matches: 50 };
const choices = { ...FIRST_CHOICES, jobs: 8 };
/** The pool that was shown last. Clearing a search returns to it. */
let lastPool = null;
/** The address has changed, and what it names has yet to be scrolled to. */
let arriving = location.hash !== "";

export function onNavigation(show) {
  addEventListener("hashchange", () => {
    Object.assign(choices, FIRST_CHOICES);
    arriving = location.hash !== "" && !address().has("find");
    show();
  });
}

/** `titles` name what is shown, the most specific first. `status` stays in view as the page scrolls. */
export function showPage({ titles, status = null, tools = null, content }) {
  document.title = [...titles, "Fleetkeeper"].filter(Boolean).join(" · ");
  const logo = h("span.logo", { "aria-hidden": "true" }, h("i"), h("i"), h("i"), h("i"));
  const top = h(
    "header.top",
    {},
    h("div.pinned", {}, h("h1", {}, h("a", { href: "#" }, logo, "Fleetkeeper")), status),
    h("div.tools", {}, tools),
  );
  const page = h("div", { id: "page" }, skipLink(), top, h("main", { tabindex: -1 }, content));
  keepingFocus(() => patch(document.getElementById("page"), page));
  if (arriving) scrollToSubject();
}

function scrollToSubject() {
  const subject = document.getElementById("subject");
  if (!subject || subject.querySelector(".loading")) return;
  arriving = false;
  // The chart stays in view above an explanation of the past, so that another time can be chosen.
  const explanation = document.getElementById("then");
  if (explanation) return explanation.scrollIntoView({ block: "nearest" });
  const target = document.getElementById("linked-node") ?? subject;
  const { top } = target.getBoundingClientRect();
  if (top < 0 || top > innerHeight * 0.6) target.scrollIntoView();
}

export function searchBox(redraw) {
  const input = (event) => {
    setSearch(event.target.value);
    redraw();
  };
  return h("input", {
    id: "search",
    type: "search",
    value: address().get("find") ?? "",
    maxlength: 200,
    placeholder: "Find a job or a node",
    "aria-label": "Find a job or a node",
    on: { input },
  });
}

/** The page's `content`, and the `title` of what the address asks for. */
export function fleetView(source, redraw) {
  const { status, old } = source;
  if (!Object.keys(status.pools).length) return { title: null, content: markOld(health(source), old) };
  const change = (changes) => {
    Object.assign(choices, changes);
    redraw();
  };
  const { kind, title, pool, job, panels, aside } = subject(source, change);
  const jobs = runsJobs(status) ? source.jobs(choices.jobs + 1) : null;
  const fleet = [
    markOld(poolList(source, pool), old),
    source.isLive && costSummary(source, kind === "cost"),
    jobs && jobList(jobs, job, choices.jobs, (limit) => change({ jobs: limit })),
    status.quotas.length > 0 && markOld(quotaList(status.quotas, source.now), old),
  ];
  const content = [
    markOld(health(source), old),
    markOld(totals(status), old),
    h(
      "div.columns",
      { id: "columns", "data-subject": kind },
      h("div.fleet", {}, fleet),
      h("div.subject", { id: "subject", tabindex: -1 }, panels),
      aside,
    ),
  ];
  return { title, content };
}

/** What the address asks for. An address that names nothing is made to name the pool that is shown. */
function subject(source, change) {
  const asked = address();
  const [text, job, typedPool] = ["find", "job", "pool"].map((name) => asked.get(name)?.trim());
  if (text) {
    const results = searchResults(source, text, choices.matches, (matches) => change({ matches }));
    return { kind: "search", title: `Search for ${text}`, panels: results };
  }
  if (job) {
    const reading = source.job(job);
    const title = `Job ${reading.value?.name ?? job}`;
    return { kind: "job", title, job, panels: jobPanels(source, job, reading, asked) };
  }
  if (asked.has("cost") && source.isLive) return { kind: "cost", ...costPanels(source, asked) };
  const names = worstFirst(source.status.pools);
  const unnamedPool = asked.has("find") && names.includes(lastPool) ? lastPool : names[0];
  const pool = typedPool ? findName(names, typedPool) : unnamedPool;
  if (pool === null)
    return { kind: "unknown", title: "No such pool", panels: noSuchPool(typedPool, source.status) };
  if (!typedPool) correctAddress({ ...Object.fromEntries(asked), find: null, pool });
  lastPool = pool;
  return { kind: "pool", title: pool, pool, ...poolPanels(source, pool, asked, change) };
}

function poolPanels(source, name, asked, change) {
  const pool = source.status.pools[name];
  const unvisited = sinceLastCheck(pool);
  const part = (reading, ...rest) => whenRead({ ...reading, old: reading.old ?? unvisited }, ...rest);
  const models = new Map(source.models(name).value ?? []);
  const picking = { linked: asked.get("node"), picked: choices.node, pick: (node) => change({ node }) };
  const showMore = () => change({ decisions: MOST_DECISIONS });

  const past = lookBack(asked, source.status);
  const choose = (at) => {
    chooseMoment(at, past);
    arriving = at !== null;
    change({});
  };
  const reader = {
    cursor: choices.cursor,
    moveCursor: (cursor) => change({ cursor }),
    chosen: past.at,
    choose,
  };
  const controls = source.isLive && timeControls(name, past, choose);
  const drawChart = (data) => panel("chart", CHART_TITLE, controls, chart(data, pool.work_noun, reader));
  const decisions = source.decisions(name, choices.decisions, past.at && around(past.at));
  return {
    panels: [
      markOld(poolAccount(name, source), source.old ?? unvisited),
      part(source.chart(name, past), "chart", CHART_TITLE, drawChart, controls),
      past.typed !== null && pastAccount(name, past, past.at && source.statusAt(name, past.at)),
      part(source.nodes(name), "nodes", NODES_TITLE, (nodes) =>
        scaleSets(pool, nodes, models, picking, source.now),
      ),
    ],
    aside: part(decisions, "timeline", timelineTitle(past.at), (found) =>
      timeline(found, past.at, choices.decisions, showMore, source.now),
    ),
  };
}

/** A key that is limited to some pools cannot tell whether another exists. */
function noSuchPool(typed, { pools, limited_to: limitedTo }) {
  const name = `“${typed.slice(0, 80)}”`;
  const links = worstFirst(pools).map((pool, place) => [
    place > 0 && ", ",
    h("a", { href: linkTo({ pool }) }, pool),
  ]);
  const [title, lead] = limitedTo
    ? [`Your key does not cover a pool ${name}`, "It is limited to "]
    : [`There is no pool ${name}`, "The pools are "];
  return panel("unknown", title, null, h("p", {}, lead, links, "."));
}
