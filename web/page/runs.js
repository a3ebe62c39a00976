// The table of all runs.

import { h, meter, redrawn, runLink, spacer, stateBadge, tile } from "./dom.js";
import { count, date, duration, figure, percent } from "./format.js";
import { formatOf, headingOf, namesIn, valueIn } from "./metrics.js";

const PAGE = 100;
const MOST_METRICS = 4;
export const MOST_COMPARED = 10;
const STATES = ["QUEUED", "RUNNING", "PAUSED", "SUCCEEDED", "FAILED", "CANCELLED"];

const share = (run) => run.steps / (run.total_steps || 1);
// `best` is the way in which a first click sorts.
const metricColumn = (name) => ({ title: headingOf(name), value: (run) => valueIn(run.metrics, name), format: formatOf(name), best: -1 });
const columnsFor = (runs) => [
  { title: "#", value: (run) => +run.id, show: (run) => h("span.quiet", run.id), best: -1 },
  { title: "Name", value: (run) => run.name, show: runLink, best: 1 },
  { title: "Project", value: (run) => run.project, best: 1 },
  { title: "State", value: (run) => STATES.indexOf(run.state), show: (run) => stateBadge(run.state), best: 1 },
  { title: "Progress", value: share, show: (run) => meter(share(run)), best: -1 },
  ...namesIn(runs.map((run) => run.metrics)).slice(0, MOST_METRICS).map(metricColumn),
  { title: "Test loss", value: (run) => run.loss, format: figure, best: 1 },
  { title: "Samples/s", value: (run) => run.speed, format: count, best: -1 },
  { title: "Time", value: (run) => run.seconds, format: duration, best: 1 },
  { title: "Submitted", value: (run) => run.submitted, format: date, best: -1 },
];

// These outlast a visit to a run.
const choice = { words: "", state: "", column: "#", way: -1, shown: PAGE };
const ticked = new Set();
const collator = new Intl.Collator([], { numeric: true });

function selection(runs, columns) {
  const words = choice.words.toLowerCase().split(/\s+/);
  const wanted = (run) =>
    (!choice.state || run.state === choice.state) &&
    words.every((word) => `#${run.id} ${run.project} ${run.name}`.toLowerCase().includes(word));
  const { value } = columns.find(({ title }) => title === choice.column) ?? columns[0];
  return runs.filter(wanted).sort((one, other) => {
    const [a, b] = [value(one), value(other)];
    if (a == null || b == null) return (a == null) - (b == null);
    return choice.way * (typeof a === "string" ? collator.compare(a, b) : a - b);
  });
}

function summary(runs) {
  const having = (state) => runs.filter((run) => run.state === state).length;
  const best = runs.reduce((top, run) => ((run.metrics.top1 ?? -1) > (top?.metrics.top1 ?? -1) ? run : top), null);
  return {
    counts: [["Runs", runs.length], ["Running", having("RUNNING")], ["Queued", having("QUEUED")], ["Failed", having("FAILED")]],
    best: best && { id: best.id, name: best.name, top1: best.metrics.top1 },
  };
}

export function runsView() {
  let all = { runs: [] };
  let columns = columnsFor([]);
  const change = (changes) => {
    Object.assign(choice, { shown: PAGE }, changes);
    draw();
  };

  const compare = h("button.main", { onclick: () => (location.hash = `/compare/${[...ticked]}`) });
  const showTicks = () => {
    compare.disabled = ticked.size < 2 || ticked.size > MOST_COMPARED;
    compare.title = `Tick 2 to ${MOST_COMPARED} runs`;
    compare.textContent = ticked.size > 0 ? `Compare ${ticked.size}` : "Compare";
  };

  const heading = ({ title, format, best }) => {
    const sorted = choice.column === title;
    const onclick = () => change({ column: title, way: sorted ? -choice.way : best });
    const ariaSort = sorted ? (choice.way > 0 ? "ascending" : "descending") : null;
    return h(format ? "th.number" : "th", { ariaSort }, h("button.plain", { onclick }, title));
  };
  const row = (run) => {
    const onchange = ({ target }) => {
      ticked[target.checked ? "add" : "delete"](run.id);
      showTicks();
    };
    const tick = h("input", { type: "checkbox", checked: ticked.has(run.id), ariaLabel: `Compare ${run.name}`, onchange });
    const cell = ({ value, show = value, format }) => (format ? h("td.number", format(value(run))) : h("td", show(run)));
    return h("tr", h("td", tick), columns.map(cell));
  };

  const tiles = h("div.tiles");
  const drawTiles = redrawn(tiles, ({ counts, best }) => [
    counts.map(([label, number]) => tile(label, count(number))),
    best ? tile(["Best top-1: ", runLink(best)], percent(best.top1)) : [],
  ]);
  const [head, body, foot] = [h("tr"), h("tbody"), h("div.empty")];
  const drawHead = redrawn(head, () => [h("th"), columns.map(heading)]);
  let rows = new Map();

  function drawRows(runs, titles) {
    const known = rows;
    rows = new Map(runs.map((run) => [JSON.stringify([run, titles]), run]).map(([key, run]) => [key, known.get(key) ?? row(run)]));
    // Rows that have not changed stay as they are, under the pointer too.
    for (const [key, element] of known) if (!rows.has(key)) element.remove();
    [...rows.values()].forEach((element, i) => body.children[i] === element || body.insertBefore(element, body.children[i] ?? null));
  }

  function draw() {
    columns = columnsFor(all.runs);
    const titles = columns.map(({ title }) => title);
    const runs = selection(all.runs, columns);
    drawTiles(summary(runs));
    drawHead([choice.column, choice.way, titles]);
    drawRows(runs.slice(0, choice.shown), titles);
    drawFoot({ left: runs.length - choice.shown, none: runs.length === 0, any: all.runs.length > 0, complete: all.complete });
  }

  const drawFoot = redrawn(foot, ({ left, none, any, complete }) => {
    foot.hidden = left <= 0 && !none && complete;
    if (left > 0) return h("button", { onclick: () => change({ shown: choice.shown + 5 * PAGE }) }, `Show more (${count(left)} left)`);
    if (!complete) return "Older runs are left out here. `lockstep jobs` finds them.";
    return any ? "No run matches." : ["No runs yet. Start one with ", h("span.mono", `lockstep ${all.cluster ? "submit" : "train"} job.yaml`)];
  });

  const search = h("input", { type: "search", placeholder: "Filter by name or project", ariaLabel: "Filter", value: choice.words, oninput: () => change({ words: search.value }) });
  const options = ["", ...STATES].map((value) => h("option", { value, selected: value === choice.state }, value ? stateBadge(value).textContent : "Any state"));
  const states = h("select", { ariaLabel: "State", onchange: () => change({ state: states.value }) }, options);
  showTicks();
  return {
    element: [
      h("div.bar", h("h1", "Runs"), spacer(), search, states, compare),
      tiles,
      h("div.card.flush", h("table", { id: "runs" }, h("thead", head), body), foot),
    ],
    wantsOverview: true,
    refresh(overview) {
      all = overview;
      draw();
    },
  };
}
