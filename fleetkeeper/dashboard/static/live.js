// The live page: asks for a credential if the app wants one, refreshes, and says when its data is old.

import { hasCredential, setCredential } from "./api.js";
import { Cache, REFRESH_MS } from "./cache.js";
import { h } from "./dom.js";
import { clock, duration, moment } from "./format.js";
import { alertLine, button, loading, sign } from "./parts.js";
import { signInForm } from "./signin.js";
import { liveSource, readStatuses } from "./source.js";
import { fleetView, onNavigation, searchBox, showPage } from "./view.js";

/** Replies that arrive within this long of each other are drawn together. */
const GATHER_MS = 30;

const cache = new Cache(showSoon, askForCredential);
/** While the form is up: what was wrong with the last credential, or "". */
let signInProblem = null;
let redraw = null;

function showSoon() {
  redraw ??= setTimeout(show, GATHER_MS);
}

function show() {
  clearTimeout(redraw);
  redraw = null;
  if (signInProblem !== null)
    return showPage({ titles: ["Sign in"], content: signInForm(signInProblem, signIn) });
  const statuses = readStatuses(cache);
  const source = statuses.value && liveSource(cache, statuses);
  const fleet = source && fleetView(source, show);
  showPage({
    titles: [fleet?.title],
    status: source && h("span.condition", { id: "freshness" }, freshness(source, statuses.readAt)),
    tools: [
      source && searchBox(show),
      button(cache.paused ? "Resume updates" : "Pause updates", togglePause),
      hasCredential() && button("Sign out", () => signIn({ credential: "" })),
    ],
    content: [
      h(
        "div",
        { id: "alerts", role: "alert" },
        statuses.problem && alertLine(outage(statuses.problem, source)),
      ),
      fleet?.content ?? (!statuses.problem && loading()),
    ],
  });
}

function outage(problem, source) {
  return `${problem}${source ? ` What you see was ${source.old}.` : ""}${cache.paused ? "" : " Trying again."}`;
}

function freshness(source, readAt) {
  const ago = `${duration((Date.now() - readAt) / 1000)} ago`;
  if (cache.paused) return [sign("quiet"), `Not updating · read ${ago}`];
  if (source.old) return [sign("bad"), `Old data · read ${ago}`];
  return [sign("good"), `Live · ${clock(moment(source.status.now), true)} UTC`];
}

function togglePause() {
  cache.paused = !cache.paused;
  show();
}

function askForCredential(refusal) {
  signInProblem = hasCredential() ? refusal : "";
  setCredential("");
  cache.clear();
}

function signIn({ credential, problem = null }) {
  signInProblem = problem;
  if (problem === null) {
    setCredential(credential);
    cache.clear();
  }
  show();
}

onNavigation(show);
document.addEventListener("visibilitychange", show);
setInterval(() => document.hidden || show(), REFRESH_MS);
show();
