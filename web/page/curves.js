// The charts of one run, or of several laid over each other.

import { get } from "./api.js";
import { Chart } from "./chart.js";
import { h, spacer } from "./dom.js";
import { count, figure } from "./format.js";
import { formatOf, headingOf, isAccuracy, namesIn, titleOf, valueIn } from "./metrics.js";

export const COLOURS = ["#5b6ff0", "#f08a3c", "#1fae84", "#e0559a", "#2fa8d8", "#9a6ae8", "#c7a412", "#e5484d", "#7aa83a", "#8a93a8"];

// Averages each point with its neighbours, over a window that narrows at the start.
function smooth(values) {
  const reach = Math.floor(values.length / 80);
  return values.map((_, i) => {
    const around = values.slice(i - Math.min(i, reach), i + Math.min(i, reach) + 1);
    return around.reduce((a, b) => a + b) / around.length;
  });
}

function stepsPerSecond({ steps, times }) {
  const gap = Math.max(1, Math.floor(steps.length / 100));
  const ends = steps.map((_, i) => i).filter((i) => i >= gap && i % gap === 0 && times[i] > times[i - gap]);
  return { x: ends.map((i) => steps[i]), y: ends.map((i) => (steps[i] - steps[i - gap]) / (times[i] - times[i - gap])) };
}

// `name` is a metric's, or "loss".
function trained({ curve }, name) {
  const raw = name === "loss" ? curve.loss : (valueIn(curve.metrics, name)?.values ?? []);
  return { x: curve.steps.slice(0, raw.length), y: smooth(raw), raw };
}

function tested({ evaluations }, name) {
  const value = (it) => (name === "loss" ? it.eval.loss : valueIn(it.eval.metrics, name));
  const having = evaluations.filter((it) => value(it) != null);
  return { x: having.map((it) => it.steps), y: having.map(value), dots: true };
}

const rate = ({ curve }) => ({ x: curve.steps, y: curve.learning_rate });

// Each chart has a title, a format, options, and its series from the runs' curves.
const LOSS = [figure, { log: true }];
const RATE = [figure, { log: false }];
const scaleOf = (name) => [formatOf(name), isAccuracy(name) ? { ceiling: 1 } : {}];
const noun = (name) => (isAccuracy(name) ? " accuracy" : "");
const training = (series) => ({ name: "Training", colour: COLOURS[0], ...series });
const test = (series) => ({ name: "Test", colour: COLOURS[1], ...series });
const alone = (names) => [
  ["Loss", ...LOSS, ([it]) => [training({ ...trained(it, "loss"), low: it.curve.lowest_loss, high: it.curve.highest_loss }), test(tested(it, "loss"))]],
  ...names.map((name) => [headingOf(name) + noun(name), ...scaleOf(name), ([it]) => [training(trained(it, name)), test(tested(it, name))]]),
  ["Learning rate", ...RATE, ([it]) => [training(rate(it))]],
  ["Steps a second", figure, {}, ([it]) => [training(stepsPerSecond(it.curve))]],
];
const each = (series) => (all) => all.map((it, i) => ({ ...series(it), name: it.name, colour: COLOURS[i], raw: null }));
const together = (names) => [
  ["Training loss", ...LOSS, each((it) => trained(it, "loss"))],
  ...names.map((name) => [`Test ${titleOf(name)}${noun(name)}`, ...scaleOf(name), each((it) => tested(it, name))]),
  ["Test loss", ...LOSS, each((it) => tested(it, "loss"))],
  ["Learning rate", ...RATE, each(rate)],
];

export function curveCharts(several) {
  let runs = [];
  let range = null;
  // By id: the curves, and what they were fetched for.
  const known = new Map();

  async function curvesOf(run) {
    const query = range ? `?after=${Math.max(0, range[0] - 1)}&last=${Math.max(1, range[1])}` : "";
    // A running job's curve follows its steps by a moment.
    const version = run.state === "RUNNING" ? Date.now() : [query, run.state, run.steps].join();
    if (known.get(run.id)?.version !== version) {
      known.set(run.id, { version, name: `${run.name} #${run.id}`, ...(await get(`/${run.id}/curves${query}`)) });
    }
    return known.get(run.id);
  }

  async function show(latest) {
    runs = latest;
    const all = await Promise.all(runs.map(curvesOf));
    const names = namesIn(all.flatMap((it) => [it.curve.metrics, it.evaluations.at(-1)?.eval.metrics]));
    for (const { chart, series } of chartsFor(names)) chart.show(series(all));
  }

  // A chart stays once it is there, since a range may hold no evaluation.
  function chartsFor(names) {
    const before = charts.size;
    for (const name of names) metrics.add(name);
    const wanted = (several ? together : alone)([...metrics]);
    for (const [title, format, options, series] of wanted) {
      if (!charts.has(title)) charts.set(title, { chart: new Chart(title, format, zoom, options), series });
    }
    if (charts.size > before) grid.replaceChildren(...wanted.map(([title]) => charts.get(title).chart.element));
    return charts.values();
  }

  function zoom(to) {
    range = to;
    hint.textContent = to ? `Steps ${count(Math.max(1, to[0]))} to ${count(to[1])}` : "Drag across a chart to zoom in";
    reset.hidden = !to;
    if (runs.length > 0) show(runs);
  }

  const metrics = new Set();
  const charts = new Map();
  const grid = h("div.grid");
  chartsFor([]);
  const hint = h("span");
  const reset = h("button.plain", { onclick: () => zoom(null) }, "Show all");
  zoom(null);
  return { element: [grid, h("div.bar.key", spacer(), hint, reset)], show };
}
