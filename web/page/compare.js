// Several runs: their curves laid over each other, and what differs in their settings.

import { get } from "./api.js";
import { COLOURS, curveCharts } from "./curves.js";
import { card, dot, h, redrawn, runLink, stateBadge, table } from "./dom.js";
import { count, decimal, duration, plural } from "./format.js";
import { directionOf, formatOf, headingOf, namesIn, valueIn } from "./metrics.js";
import { MAX_COMPARED } from "./runs.js";

function rows(runs) {
  const settings = runs.map((run) => new Map(run.settings));
  const keys = new Set(settings.flatMap((it) => [...it.keys()]));
  keys.delete("name");
  keys.delete("tags");
  const differing = [...keys]
    .map((key) => [key, ...settings.map((it) => it.get(key) ?? "–")])
    .filter(([, ...values]) => new Set(values).size > 1)
    .map((row) => row.map((it) => h("span.mono", it)));
  const metric = (name) => {
    const value = (run) => valueIn(run.metrics, name);
    const direction = directionOf(Object.assign({}, ...runs.map((run) => run.rising)), name);
    const best = direction ? direction * Math.max(...runs.filter((run) => value(run) != null).map((run) => direction * value(run))) : NaN;
    return [headingOf(name), (run) => h(value(run) === best ? "b" : "span", formatOf(name)(value(run)))];
  };
  const results = [
    ["State", (run) => stateBadge(run.state)],
    ...(runs.some((run) => run.tags.length > 0) ? [["Tags", (run) => run.tags.map((tag) => h("span.tag", tag))]] : []),
    ...namesIn(runs.map((run) => run.metrics)).map(metric),
    ["Validation loss", (run) => decimal(run.loss)],
    ["Samples/s", (run) => count(run.speed)],
    ["Time", (run) => duration(run.seconds)],
  ];
  return [...results.map(([title, cell]) => [h("span.quiet", title), ...runs.map(cell)]), ...differing];
}

export function compareView(allIds) {
  const ids = allIds.slice(0, MAX_COMPARED);
  const charts = curveCharts(true);
  const differences = h("div.scroll", { id: "differences" });
  const draw = redrawn(differences, (runs) => table(["", ...runs.map((run, i) => [dot(COLOURS[i]), runLink(run)])], rows(runs)));
  return {
    element: [h("h1", `Comparing ${plural(ids.length, "run")}`), card("Results, and the settings that differ", differences), charts.element],
    async refresh() {
      const runs = await Promise.all(ids.map((id) => get(`/${id}`)));
      draw(runs);
      await charts.show(runs);
    },
  };
}
