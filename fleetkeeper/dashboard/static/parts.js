// The small pieces that several panels share.

import { h } from "./dom.js";

/** A shape for a tone, such as good, active, warn, bad or quiet. Each has its own, and words always go with it. */
export const sign = (tone) => h(`span.sign.${tone}`, { "aria-hidden": "true" });

export const badge = (text, tone = "quiet") => h(`span.badge.${tone}`, {}, text);

export const note = (...content) => h("p.note", {}, content);

export const alertLine = (text) => h("p.alert", {}, sign("bad"), text);

export const button = (text, click) => h("button.plain", { type: "button", on: { click } }, text);

/** One of a row of links, of which one may be the present choice. */
export function choice(label, href, isChosen = false, key = label) {
  return h("a.plain", { href, "aria-current": isChosen && "true", "data-key": key }, label);
}

export const loading = () => h("p.note.loading", {}, "Loading…");

export const facts = (...items) => items.filter(Boolean).join(" · ");

/** An entry of a `dl`. */
export function figure(label, value, detail) {
  return h("div", {}, h("dt", {}, label), h("dd.value", {}, value), h("dd.note", {}, detail));
}

export function panel(id, title, aside, ...content) {
  return h(
    "section.panel",
    { id, tabindex: -1, "aria-labelledby": `${id}-title` },
    h("header", {}, h("h2", { id: `${id}-title` }, title), aside),
    content,
  );
}

/**
 * The panel that `draw` makes of a reading's value. Until there is one, it says whether to wait, or why not.
 * `controls` stay in the panel's header meanwhile, so that the reader can choose something else.
 */
export function whenRead({ value, old, problem }, id, title, draw, controls = null) {
  if (value === null) return panel(id, title, controls, problem ? alertLine(problem) : loading());
  return markOld(draw(value), old);
}

/** Heads a panel with the age of its data, if `old` gives one. */
export function markOld(element, old) {
  if (old) {
    element.classList.add("old");
    element.prepend(h("p.old-mark", { "data-key": "old" }, sign("warn"), `Old data · ${old}`));
  }
  return element;
}

/** Says that a list goes on, so that its last row is not taken for the last there is. */
export function listEnd(text, showMore) {
  return h("footer.title", {}, h("span.note.grow", {}, text), showMore && button("Show more", showMore));
}

/** A bar of `[kind, amount]` parts. It repeats figures that stand beside it as text. */
export function bar(total, ...parts) {
  const segments = parts
    .filter(([, amount]) => amount > 0)
    .map(([kind, amount]) => h(`span.${kind}`, { style: { share: Math.min(1, amount / total) } }));
  return h("div.bar", { "aria-hidden": "true" }, segments);
}

/** Where an arrow, Page, Home or End key leads among `count` items, or null for any other key. */
export function stepByKey(event, index, count, stride) {
  const last = count - 1;
  const target = {
    ArrowLeft: index - 1,
    ArrowRight: index + 1,
    ArrowUp: index - stride,
    ArrowDown: index + stride,
    PageUp: index - 10 * stride,
    PageDown: index + 10 * stride,
    Home: 0,
    End: last,
  }[event.key];
  if (target === undefined || event.altKey || event.metaKey) return null;
  event.preventDefault();
  return Math.max(0, Math.min(last, target));
}
