// What went wrong in one recorded case of a report.

import { moment } from "./format.js";
import { describeAction } from "./timeline.js";

const TROUBLING_ACTIONS = ["evicted", "lost", "failed", "halt"];
const TROUBLING_SEVERITIES = ["critical", "warning"];

export const hasFailed = ({ checks }) => checks.some((check) => !check.held);

/**
 * The earliest failed check, troubling decision or troubled pool, if there is any.
 * It has a `text`, the moment `at` which it happened, and the moment `shownAt` from which a frame shows it.
 */
export function firstTrouble(recording) {
  const troubles = [...failedChecks(recording), ...troublingMarks(recording), ...troubledPools(recording)];
  return troubles.toSorted((a, b) => a.at - b.at)[0];
}

const trouble = (text, at, shownAt = at) => ({ text, at, shownAt });

function failedChecks({ checks, started_at: startedAt }) {
  return checks
    .filter(({ held }) => !held)
    .map(({ text, after }) => trouble(text, moment(startedAt) + after));
}

/** A mark's time is cut to the second, so a frame of that same second may have come before it. */
function troublingMarks({ marks }) {
  return Object.entries(marks).flatMap(([pool, own]) =>
    own
      .filter((mark) => TROUBLING_ACTIONS.includes(mark.action))
      .map((mark) => {
        const at = moment(mark.at);
        return trouble(`${describeAction(mark)[1]} in ${pool}. ${mark.reason}`, at, at + 1);
      }),
  );
}

function troubledPools({ frames }) {
  return frames.flatMap(({ status }) =>
    Object.entries(status.pools)
      .filter(([, { condition }]) => TROUBLING_SEVERITIES.includes(condition.severity))
      .map(([pool, { condition }]) => trouble(`${condition.label} in ${pool}.`, moment(status.now))),
  );
}
