// Metrics by name: what they are called, and how they are written.

import { decimal, percent } from "./format.js";

const ACCURACIES = new Map([["top1", "top-1"], ["top5", "top-5"]]);

export const isAccuracy = (name) => ACCURACIES.has(name);
export const titleOf = (name) => ACCURACIES.get(name) ?? name;
export const headingOf = (name) => titleOf(name).replace(/^top-/, "Top-");
export const formatOf = (name) => (isAccuracy(name) ? percent : decimal);
// A metric may be named as an inherited property is.
export const valueIn = (metrics, name) => (Object.hasOwn(metrics ?? {}, name) ? metrics[name] : null);

// 1 if higher is better, -1 if lower is, and 0 if its name does not say. `rising` comes with the runs.
export const directionOf = (rising, name) => (valueIn(rising, name) == null ? 0 : rising[name] ? 1 : -1);

// The names in these maps, the commonest first. Top-5 is only ever shown beside top-1.
export function namesIn(maps) {
  const counts = new Map();
  for (const name of maps.flatMap((it) => Object.keys(it ?? {}))) counts.set(name, (counts.get(name) ?? 0) + 1);
  counts.delete("top5");
  return [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a) || a.localeCompare(b));
}
