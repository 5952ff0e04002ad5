// Warnings and notes as the app words them: the cause, whether a person must act, and the command.

import { linkTo } from "./address.js";
import { h } from "./dom.js";
import { nextTry } from "./format.js";
import { badge, sign } from "./parts.js";

/** By severity, worst first. */
const TONES = new Map([
  ["critical", "bad"],
  ["warning", "warn"],
  ["passive", "quiet"],
  ["changing", "active"],
  ["ok", "good"],
]);

export const severityTone = (severity) => TONES.get(severity) ?? "warn";
export const severityRank = (severity) => [...TONES.keys()].indexOf(severity);

/** The app puts commands and keys between backticks. */
export function withCode(text) {
  return text.split(/`([^`]+)`/).map((part, place) => (place % 2 ? h("code", {}, part) : part));
}

export const urgency = ({ needs_person: needsPerson }) =>
  needsPerson ? badge("Someone must act", "bad") : badge("No action needed yet");

/** A list of the app's explanations. One that has a severity is a warning, and any other is a note. */
export function explanations(entries, now) {
  const items = entries.map((entry) => (entry.severity ? warning(entry, now) : routineNote(entry, now)));
  return items.length > 0 && h("ul.why", {}, items);
}

function warning(entry, now) {
  const tone = severityTone(entry.severity);
  return h(
    `li.warning.${tone}`,
    {},
    h("div.title", {}, sign(tone), h("strong", {}, entry.label), urgency(entry)),
    h("p", {}, cause(entry, now)),
    entry.help && h("p", {}, h("b", {}, "What to do: "), withCode(entry.help)),
    entry.command && h("p", {}, h("code.command", {}, entry.command)),
    entry.job && h("p", {}, h("a", { href: linkTo({ job: entry.job }) }, "Show the job and its output")),
  );
}

function routineNote(entry, now) {
  return h("li", {}, cause(entry, now), entry.help && h("span.help", {}, withCode(entry.help)));
}

function cause({ text, next_try: nextTryAt }, now) {
  return [withCode(text), nextTryAt && ` ${nextTry(nextTryAt, now)}.`];
}
