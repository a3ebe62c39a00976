// The charts of one run, or of several laid over each other.

import { get } from "./api.js";
import { Chart } from "./chart.js";
import { h, redrawn, spacer } from "./dom.js";
import { decimal } from "./format.js";
import { formatOf, headingOf, isAccuracy, namesIn, titleOf, valueIn } from "./metrics.js";

export const COLOURS = ["#5b6ff0", "#f08a3c", "#1fae84", "#e0559a", "#2fa8d8", "#9a6ae8", "#c7a412", "#e5484d", "#7aa83a", "#8a93a8"];
// Up to this many evaluations are shown as they are, each with a dot.
const MAX_DOTS = 60;

// These outlast a view.
const choice = { axis: "steps", smoothing: 0.6, added: new Set() };

// TensorBoard's moving average, which corrects its bias at the start.
function smooth(values, keep) {
  let [sum, weight] = [0, 0];
  return values.map((value) => {
    if (!Number.isFinite(value)) return value;
    [sum, weight] = [keep * sum + value, keep * weight + 1];
    return sum / weight;
  });
}

// Each of these gives `steps`, `times` and `y` from a run's curves. `name` is a metric's, or "loss".
function trainingSeries({ curve }, name) {
  const y = name === "loss" ? curve.loss : (valueIn(curve.metrics, name)?.values ?? []);
  return { steps: curve.steps.slice(0, y.length), times: curve.times.slice(0, y.length), y, noisy: true };
}

function validationSeries({ evaluations }, name) {
  const value = (it) => (name === "loss" ? it.eval.loss : valueIn(it.eval.metrics, name));
  const having = evaluations.filter((it) => value(it) != null);
  const dots = having.length <= MAX_DOTS;
  return { steps: having.map((it) => it.steps), times: having.map((it) => it.time), y: having.map(value), dots, noisy: !dots };
}

const learningRate = ({ curve }) => ({ steps: curve.steps, times: curve.times, y: curve.learning_rate });

function speed({ curve: { steps, times } }) {
  const gap = Math.max(1, Math.floor(steps.length / 100));
  const ends = steps.map((_, i) => i).filter((i) => i >= gap && i % gap === 0 && times[i] > times[i - gap]);
  const y = ends.map((i) => (steps[i] - steps[i - gap]) / (times[i] - times[i - gap]));
  return { steps: ends.map((i) => steps[i]), times: ends.map((i) => times[i]), y, noisy: true };
}

// A chart has a title, a format, options, and its series from the runs' curves. One that is
// `optional` is shown only when it is asked for.
const scaleOf = (name) => ({ format: formatOf(name), options: isAccuracy(name) ? { isPercent: true } : { log: name === "loss" } });
const noun = (name) => (isAccuracy(name) ? " accuracy" : "");
const LEARNING_RATE = { title: "Learning rate", format: decimal, options: { log: false } };
const SPEED = { title: "Steps/s", format: decimal };

function singleRunCharts(names) {
  const training = (it, series) => ({ name: "Training", colour: COLOURS[0], start: it.start, ...series });
  const band = ({ curve }, name) => name === "loss" && { low: curve.lowest_loss, high: curve.highest_loss };
  const both = (name) => ([it]) => [
    training(it, { ...trainingSeries(it, name), ...band(it, name) }),
    { name: "Validation", colour: COLOURS[1], start: it.start, ...validationSeries(it, name) },
  ];
  return [
    { title: "Loss", ...scaleOf("loss"), series: both("loss") },
    ...names.map((name) => ({ title: headingOf(name) + noun(name), ...scaleOf(name), series: both(name), optional: name === "top5" })),
    { ...LEARNING_RATE, series: ([it]) => [training(it, learningRate(it))] },
    { ...SPEED, series: ([it]) => [training(it, speed(it))] },
  ];
}

function comparisonCharts(names, trainingNames) {
  const each = (series) => (all) => all.map((it, i) => ({ ...series(it), name: it.name, colour: COLOURS[i], start: it.start }));
  const chart = (prefix, read, name, optional) => ({ title: `${prefix} ${titleOf(name)}${noun(name)}`, ...scaleOf(name), series: each((it) => read(it, name)), optional });
  return [
    chart("Training", trainingSeries, "loss"),
    ...names.map((name) => chart("Validation", validationSeries, name, name === "top5")),
    chart("Validation", validationSeries, "loss"),
    { ...LEARNING_RATE, series: each(learningRate) },
    ...trainingNames.map((name) => chart("Training", trainingSeries, name, true)),
    { ...SPEED, series: each(speed), optional: true },
  ];
}

export function curveCharts(several) {
  let runs = [];
  let range = null;
  // By id and query: the curves, and what they were fetched for.
  const cache = new Map();

  async function fetchCurves(run, query) {
    // A running job's curve follows its steps by a moment.
    const version = run.state === "RUNNING" ? Date.now() : [run.state, run.steps].join();
    if (cache.get(run.id + query)?.version !== version) {
      cache.set(run.id + query, { version, name: `${run.name} #${run.id}`, start: run.job.started_at, ...(await get(`/${run.id}/curves${query}`)) });
    }
    return cache.get(run.id + query);
  }

  // Zooming fetches the detail, which is asked for by steps.
  async function curvesOf(run) {
    if (!range) return fetchCurves(run, "");
    let [first, last] = range;
    if (choice.axis === "time") {
      const { curve, start } = await fetchCurves(run, "");
      first = curve.steps.findLast((_, i) => curve.times[i] - start < range[0]) ?? 0;
      last = curve.steps.find((_, i) => curve.times[i] - start > range[1]) ?? run.steps;
    }
    return fetchCurves(run, `?after=${Math.max(0, Math.floor(first) - 1)}&last=${Math.max(1, Math.ceil(last))}`);
  }

  function plotted({ steps, times, start, y, noisy, ...rest }) {
    // JSON has NaN and infinity as text.
    const values = y.map(Number);
    const smoothed = noisy && choice.smoothing > 0;
    const x = choice.axis === "time" ? times.map((it) => it - start) : steps;
    return { ...rest, x, y: smoothed ? smooth(values, choice.smoothing) : values, raw: smoothed && !several && values };
  }

  let latestCall = 0;
  async function show(latest = runs) {
    runs = latest;
    const call = ++latestCall;
    const all = await Promise.all(runs.map(curvesOf));
    if (call !== latestCall) return;
    // A chart stays once it is there, since a range may hold no evaluation.
    const namesOf = (maps) => [...namesIn(maps), ...(maps.some((it) => valueIn(it, "top5") != null) ? ["top5"] : [])];
    for (const name of namesOf(all.flatMap((it) => [it.curve.metrics, it.evaluations.at(-1)?.eval.metrics]))) names.add(name);
    for (const name of namesOf(all.map((it) => it.curve.metrics))) trainingNames.add(name);
    const axis = { range, ...(choice.axis === "time" ? { ticksuffix: " s", hoverformat: ",.1f" } : { tickformat: ",~f", hoverformat: ",d" }) };
    await Promise.all(arrange().map(({ title, series }) => charts.get(title).show(all.length > 0 ? series(all).map(plotted) : [], axis)));
  }

  // Returns the charts that are shown.
  function arrange() {
    const possible = (several ? comparisonCharts : singleRunCharts)([...names], [...trainingNames]);
    const wanted = possible.filter(({ title, optional }) => !optional || choice.added.has(title));
    for (const { title, format, options } of wanted) {
      if (!charts.has(title)) charts.set(title, new Chart(title, format, zoom, options));
    }
    drawGrid(wanted.map(({ title }) => title));
    drawOthers(possible.filter((it) => !wanted.includes(it)).map(({ title }) => title));
    return wanted;
  }

  // The next refresh reports a server that does not answer.
  const redraw = () => show().catch((error) => error.status === undefined && console.error(error));

  function zoom(to) {
    range = to;
    for (const key of cache.keys()) if (key.includes("?")) cache.delete(key);
    [hint.hidden, reset.hidden] = [Boolean(to), !to];
    redraw();
  }

  const [names, trainingNames] = [new Set(), new Set()];
  const charts = new Map();
  const grid = h("div.grid.charts");
  const drawGrid = redrawn(grid, (titles) => titles.map((title) => charts.get(title).element));
  const others = h("select", { id: "add-chart", ariaLabel: "Add a chart" });
  others.onchange = () => {
    choice.added.add(others.value);
    redraw();
  };
  const drawOthers = redrawn(others, (titles) => {
    others.hidden = titles.length === 0;
    return [h("option", { value: "" }, "Add a chart…"), titles.map((title) => h("option", { value: title }, title))];
  });
  const axes = [["steps", "Steps"], ["time", "Time"]].map(([axis, title]) => {
    const onclick = ({ target }) => {
      choice.axis = axis;
      for (const button of axes) button.ariaPressed = button === target;
      zoom(null);
    };
    return h("button.plain", { id: `by-${axis}`, ariaPressed: choice.axis === axis, onclick }, title);
  });
  const amount = h("span", choice.smoothing.toFixed(2));
  const oninput = ({ target }) => {
    choice.smoothing = +target.value;
    amount.textContent = choice.smoothing.toFixed(2);
    redraw();
  };
  const slider = h("input", { id: "smoothing", type: "range", min: 0, max: 0.99, step: 0.01, value: choice.smoothing, oninput });
  const hint = h("span", "Drag across a chart to zoom in");
  const reset = h("button.plain", { id: "show-all", hidden: true, onclick: () => zoom(null) }, "Show all");
  arrange();
  return { element: [h("div.bar.controls", h("span", axes), h("label.bar", "Smoothing", slider, amount), others, spacer(), hint, reset), grid], show };
}
