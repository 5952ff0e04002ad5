// What is shown lives in the address, after the #, so that links, reloads and the Back button work.
//
//   #pool=arm&node=arm_3    a pool, and optionally one of its nodes
//   #pool=arm&at=TIME       the same with why work waited at that time; `period` and `until` move its chart
//   #job=ID&tasks=all       a job, with its `failed`, `failing` or `all` tasks from the index `start`
//   #cost=tag:team&days=7   cost, broken down by pool, repository, tag, day or month, and optionally of one `pool`
//   #find=render            the jobs, and the nodes of every pool, that match

/** The address's parameters, with their names in lower case. */
export function address() {
  const entries = [...new URLSearchParams(location.hash.slice(1))];
  return new Map(entries.map(([name, value]) => [name.toLowerCase(), value]));
}

/** A parameter whose value is null is left out. */
export function linkTo(parameters) {
  const present = Object.entries(parameters).filter(([, value]) => value !== null);
  return `#${new URLSearchParams(present)}`.replaceAll("%3A", ":");
}

/** The one of `names` that `typed` means, in any letter case as in the CLI. */
export function findName(names, typed) {
  return names.find((name) => name.toLowerCase() === typed.trim().toLowerCase()) ?? null;
}

export const setSearch = (text) => goTo("find", { find: text });

/** Changes some of the address's parameters, of which `name` is the one that the reader is adjusting. */
export const amendAddress = (name, changes) => goTo(name, { ...Object.fromEntries(address()), ...changes });

/** Makes the address name what the page chose to show, with no new step in the history. */
export const correctAddress = (parameters) => history.replaceState(null, "", linkTo(parameters));

/** A whole search is one step in the history, not one for each letter. So is a walk along the chart. */
function goTo(name, parameters) {
  if (address().has(name)) correctAddress(parameters);
  else history.pushState(null, "", linkTo(parameters));
}
