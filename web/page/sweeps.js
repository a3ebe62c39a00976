// The list of sweeps, and one sweep.

import { cancelSweep, get, getSweeps } from "./api.js";
import { COLOURS, curveCharts } from "./curves.js";
import { card, dot, errorBanner, h, meter, redrawn, spacer, stateBadge, table, tileRow } from "./dom.js";
import { count, date } from "./format.js";
import { formatOf, headingOf, titleOf, valueIn } from "./metrics.js";
import { parallelCoordinates } from "./parallel.js";

const MAX_LINES = 2000;
const MAX_ROWS = 200;
const MAX_CURVES = 6;
const PRUNED = "#8a93a8";

const resultOf = (sweep, trial) => valueIn(trial?.metrics, sweep.metric);
const shownResult = (sweep, trial) => formatOf(sweep.metric)(resultOf(sweep, trial));
const settingOf = (trial, i) => trial.settings[i].slice(trial.settings[i].indexOf("=") + 1);
const trialLink = ({ job, number }) => h(job ? "a" : "span", job ? { href: `#/run/${job}` } : {}, `Trial ${number}`);
// From orange for the worst to blue for the best.
const shade = (share) => `color-mix(in oklch, ${COLOURS[0]} ${Math.round(100 * share)}%, ${COLOURS[1]})`;

export function sweepsView() {
  const list = h("div.card.flush", { id: "sweeps" });
  const row = (sweep) => [
    h("span.quiet", sweep.id),
    h("a", { href: `#/sweeps/${sweep.id}` }, sweep.name),
    stateBadge(sweep.state),
    meter(sweep.ended / sweep.count),
    count(sweep.count),
    count(sweep.pruned),
    sweep.best ? `${titleOf(sweep.metric)} ${shownResult(sweep, sweep.best)}` : "–",
    date(sweep.submitted),
  ];
  const draw = redrawn(list, (sweeps) =>
    sweeps.length === 0
      ? h("div.empty", "No sweeps yet. Start one with ", h("span.mono", "lockstep sweep sweep.yaml"))
      : table(["#", "Name", "State", "Progress", ">Trials", ">Pruned", ">Best", ">Submitted"], sweeps.map(row)));
  return { element: [h("h1", "Sweeps"), list], refresh: async () => draw(await getSweeps()) };
}

export function sweepView(id, refreshAll) {
  let sweep;
  // Those that have a line. They come best first.
  let drawn = [];
  const banner = errorBanner();
  const [head, progress, failure, tiles, trials] = [h("div.bar"), h("div"), h("p.card.notice.bad", { hidden: true }), tileRow(), h("div.scroll", { id: "trials" })];

  const drawHead = redrawn(head, ({ name, state, stopping }) => {
    const onclick = async () => {
      if (!confirm(`Cancel ${name} and its trials?`)) return;
      await banner.attempt(cancelSweep(id));
      refreshAll();
    };
    const active = ["QUEUED", "RUNNING"].includes(state);
    return [
      h("h1", h("span.quiet", "Sweep / "), name), h("span.quiet", `#${id}`), stateBadge(state), spacer(),
      active && (stopping ? h("span.quiet", "Stopping its trials") : h("button.danger", { id: "cancel", onclick }, "Cancel")),
    ];
  });
  const drawProgress = redrawn(progress, meter);
  const drawTrials = redrawn(trials, ({ list, left }) => {
    const row = (trial) => [
      trialLink(trial),
      [stateBadge(trial.state), " ", h("span.quiet", trial.error)],
      ...sweep.parameters.map((_, i) => h("span.mono", settingOf(trial, i))),
      count(trial.epoch || null),
      shownResult(sweep, trial),
    ];
    return [
      table(["", "State", ...sweep.parameters.map(({ key }) => key), ">Epoch", `>${headingOf(sweep.metric)}`], list.map(row)),
      left > 0 && h("div.empty", `and ${count(left)} more`),
    ];
  });

  function listTrials() {
    const selected = drawn.filter((_, i) => plot.isSelected(i));
    const list = selected.length === drawn.length ? sweep.trials : selected;
    drawTrials({ list: list.slice(0, MAX_ROWS), left: list.length - MAX_ROWS });
  }

  const plot = parallelCoordinates(listTrials);
  function drawPlot() {
    drawn = sweep.trials.filter((trial) => trial.job).slice(0, MAX_LINES);
    const results = drawn.map((trial) => resultOf(sweep, trial));
    const scores = [...new Set(results.filter((it, i) => it != null && drawn[i].state !== "PRUNED"))].sort((a, b) => (sweep.maximise ? a - b : b - a));
    const lineOf = (trial, i) => {
      const dashed = trial.state === "PRUNED" || results[i] == null;
      return {
        title: [`Trial ${trial.number}, ${trial.state.toLowerCase()}`, ...trial.settings, `${titleOf(sweep.metric)} ${shownResult(sweep, trial)}`].join("\n"),
        href: `#/run/${trial.job}`,
        colour: dashed ? PRUNED : shade(scores.length > 1 ? scores.indexOf(results[i]) / (scores.length - 1) : 1),
        dashed,
      };
    };
    const axes = sweep.parameters.map(({ key, log }, i) => ({ title: key, log, values: drawn.map((trial) => settingOf(trial, i)) }));
    plot.show([...axes, { title: headingOf(sweep.metric), values: results, format: formatOf(sweep.metric) }], drawn.map(lineOf));
  }

  const charts = curveCharts(true);
  async function refresh() {
    sweep = await getSweeps(`/${id}`);
    const having = (state) => sweep.trials.filter((trial) => trial.state === state).length;
    drawHead({ name: sweep.name, state: sweep.state, stopping: sweep.stopping });
    drawProgress(sweep.ended / sweep.count);
    Object.assign(failure, { hidden: !sweep.error, textContent: sweep.error });
    tiles.show([
      ["Trials", `${count(sweep.ended)} of ${count(sweep.count)}`, `${sweep.method} search`],
      ["Running", count(having("RUNNING"))],
      ["Pruned", count(sweep.pruned)],
      ["Failed", count(having("FAILED"))],
      [`Best ${titleOf(sweep.metric)}`, shownResult(sweep, sweep.best), sweep.best && `trial ${sweep.best.number}`],
    ]);
    drawPlot();
    listTrials();
    // A trial's job may have been deleted.
    const jobOf = (trial) => get(`/${trial.job}`).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
    await charts.show((await Promise.all(drawn.slice(0, MAX_CURVES).map(jobOf))).filter(Boolean));
  }

  const legend = h("div.key", h("span", dot(shade(1)), "Best"), h("span", dot(shade(0)), "Worst"), h("span", dot(PRUNED), "Pruned, or without a result"),
    spacer(), h("span", "Drag along an axis to select trials"));
  return {
    element: [head, progress, banner.element, failure, tiles.element, card("Parameters and results", plot.element, legend), card("Trials, best first", trials), h("h2", "Curves of the best trials"), charts.element],
    refresh,
  };
}
