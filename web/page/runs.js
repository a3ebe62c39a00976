// The table of all runs.

import { h, meter, redrawn, runLink, spacer, stateBadge, tile } from "./dom.js";
import { compare as compareValues, count, date, decimal, duration, truncateStart } from "./format.js";
import { directionOf, formatOf, headingOf, namesIn, titleOf, valueIn } from "./metrics.js";
import { settingsOf } from "./settings.js";

const PAGE = 100;
const MAX_METRICS = 4;
export const MAX_COMPARED = 10;
const STATES = ["QUEUED", "RUNNING", "PAUSED", "SUCCEEDED", "PRUNED", "FAILED", "CANCELLED"];
const FEW_SETTINGS = 3;
const COLUMN_SETS = [["few", "Main columns"], ["differing", "Settings that differ"], ["all", "All settings"]];

const progressOf = (run) => run.steps / (run.total_steps || 1);
// These outlast a visit to a run.
const choice = { words: "", state: "", tag: "", columnSet: "few", column: "#", direction: -1, shown: PAGE };
const selected = new Set();

// `best` is the direction in which a first click sorts.
function columnsFor(all, runs, onTag) {
  const few = choice.columnSet === "few";
  const metric = (name) => ({ title: headingOf(name), value: (run) => valueIn(run.metrics, name), format: formatOf(name), best: -directionOf(all.rising, name) || -1 });
  const { differing, same, valueOf } = settingsOf(runs, all.usual_settings ?? []);
  const setting = (key) => ({
    title: key,
    id: `setting ${key}`,
    value: (run) => valueOf(run, key),
    show: (run) => h("span.mono.setting", { title: valueOf(run, key) ?? "Not set" }, valueOf(run, key) ?? "–"),
    best: 1,
  });
  const keys = few ? differing.slice(0, FEW_SETTINGS) : choice.columnSet === "all" ? [...differing, ...same] : differing;
  const name = (run) => [
    runLink(run),
    run.tags.map((tag) => h("button.tag", { title: "Show only runs with this tag", onclick: () => onTag(tag) }, tag)),
    run.notes && h("div.quiet.note", { title: run.notes }, run.notes),
  ];
  return [
    { title: "#", value: (run) => +run.id, show: (run) => h("span.quiet", run.id), best: -1 },
    { title: "Name", value: (run) => run.name, show: name, best: 1 },
    { title: "Project", value: (run) => run.project, best: 1 },
    { title: "State", value: (run) => STATES.indexOf(run.state), show: (run) => stateBadge(run.state), best: 1 },
    { title: "Progress", value: progressOf, show: (run) => meter(progressOf(run)), best: -1 },
    ...namesIn(runs.map((run) => run.metrics)).slice(0, few ? MAX_METRICS : Infinity).map(metric),
    { title: "Validation loss", value: (run) => run.loss, format: decimal, best: 1 },
    ...keys.map(setting),
    { title: "Samples/s", value: (run) => run.speed, format: count, best: -1 },
    { title: "Time", value: (run) => run.seconds, format: duration, best: 1 },
    { title: "Submitted", value: (run) => run.submitted, format: date, best: -1 },
  ].map((column) => ({ id: column.title, ...column }));
}

function filtered(runs) {
  const words = choice.words.toLowerCase().split(/\s+/);
  return runs.filter((run) => {
    const text = [`#${run.id}`, run.project, run.name, run.notes, ...run.tags].join(" ").toLowerCase();
    return (!choice.state || run.state === choice.state) && (!choice.tag || run.tags.includes(choice.tag)) && words.every((word) => text.includes(word));
  });
}

function sorted(runs, columns) {
  const { value } = columns.find(({ id }) => id === choice.column) ?? columns[0];
  return runs.toSorted((one, other) => {
    const [a, b] = [value(one), value(other)];
    return a == null || b == null ? (a == null) - (b == null) : choice.direction * compareValues(a, b);
  });
}

// The best run is by the commonest metric that says which way is better.
function summary(runs, rising) {
  const having = (state) => runs.filter((run) => run.state === state).length;
  const metric = namesIn(runs.map((run) => run.metrics)).find((name) => directionOf(rising, name));
  const score = (run) => (valueIn(run?.metrics, metric) == null ? -Infinity : directionOf(rising, metric) * run.metrics[metric]);
  const best = runs.reduce((top, run) => (score(run) > score(top) ? run : top), null);
  return {
    counts: [["Runs", runs.length], ["Running", having("RUNNING")], ["Queued", having("QUEUED")], ["Failed", having("FAILED")]],
    best: best && { id: best.id, name: best.name, metric, value: best.metrics[metric] },
  };
}

export function runsView() {
  let all = { runs: [] };
  let columns = [];
  const change = (changes) => {
    Object.assign(choice, { shown: PAGE }, changes);
    draw();
  };

  const compare = h("button.main", { onclick: () => (location.hash = `/compare/${[...selected]}`) });
  const showSelection = () => {
    compare.disabled = selected.size < 2 || selected.size > MAX_COMPARED;
    compare.title = `Select 2 to ${MAX_COMPARED} runs`;
    compare.textContent = selected.size > 0 ? `Compare ${selected.size}` : "Compare";
  };

  const heading = ({ id, title, format, best }) => {
    const sorts = choice.column === id;
    const onclick = () => change({ column: id, direction: sorts ? -choice.direction : best });
    const ariaSort = sorts ? (choice.direction > 0 ? "ascending" : "descending") : null;
    return h(format ? "th.number" : "th", { ariaSort }, h("button.plain", { onclick, title }, truncateStart(title, 18)));
  };
  const row = (run) => {
    const onchange = ({ target }) => {
      selected[target.checked ? "add" : "delete"](run.id);
      showSelection();
    };
    const checkbox = h("input", { type: "checkbox", checked: selected.has(run.id), ariaLabel: `Compare ${run.name}`, onchange });
    const cell = ({ value, show = value, format }) => (format ? h("td.number", format(value(run))) : h("td", show(run)));
    return h("tr", h("td", checkbox), columns.map(cell));
  };

  const tiles = h("div.tiles");
  const drawTiles = redrawn(tiles, ({ counts, best }) => [
    counts.map(([label, number]) => tile(label, count(number))),
    best ? tile([`Best ${titleOf(best.metric)}: `, runLink(best)], formatOf(best.metric)(best.value)) : [],
  ]);
  const [head, body, foot] = [h("tr"), h("tbody"), h("div.empty")];
  const drawHead = redrawn(head, () => [h("th"), columns.map(heading)]);
  let rows = new Map();

  function drawRows(runs, titles) {
    const known = rows;
    rows = new Map(runs.map((run) => [JSON.stringify([run, titles, columns.map(({ value }) => value(run))]), run]).map(([key, run]) => [key, known.get(key) ?? row(run)]));
    // Rows that have not changed stay as they are, under the pointer too.
    for (const [key, element] of known) if (!rows.has(key)) element.remove();
    [...rows.values()].forEach((element, i) => body.children[i] === element || body.insertBefore(element, body.children[i] ?? null));
  }

  function draw() {
    const wanted = filtered(all.runs);
    columns = columnsFor(all, wanted, (tag) => change({ tag }));
    const titles = columns.map(({ id }) => id);
    const runs = sorted(wanted, columns);
    drawTiles(summary(runs, all.rising));
    drawTags([[...new Set([choice.tag, ...all.runs.flatMap((run) => run.tags)])].filter(Boolean).sort(compareValues), choice.tag]);
    drawHead([choice.column, choice.direction, titles]);
    drawRows(runs.slice(0, choice.shown), titles);
    drawFoot({ left: runs.length - choice.shown, none: runs.length === 0, any: all.runs.length > 0, complete: all.complete });
  }

  const drawFoot = redrawn(foot, ({ left, none, any, complete }) => {
    foot.hidden = left <= 0 && !none && complete;
    if (left > 0) return h("button", { onclick: () => change({ shown: choice.shown + 5 * PAGE }) }, `Show more (${count(left)} left)`);
    if (!complete) return "Older runs are left out here. `lockstep jobs` finds them.";
    return any ? "No run matches." : ["No runs yet. Start one with ", h("span.mono", `lockstep ${all.cluster ? "submit" : "train"} job.yaml`)];
  });

  const search = h("input", { type: "search", placeholder: "Filter by name, project, tag or note", ariaLabel: "Filter", value: choice.words, oninput: () => change({ words: search.value }) });
  const options = ["", ...STATES].map((value) => h("option", { value, selected: value === choice.state }, value ? stateBadge(value).textContent : "Any state"));
  const states = h("select", { ariaLabel: "State", onchange: () => change({ state: states.value }) }, options);
  const tags = h("select", { id: "tag", ariaLabel: "Tag", hidden: true, onchange: () => change({ tag: tags.value }) });
  const drawTags = redrawn(tags, ([list, chosen]) => {
    tags.hidden = list.length === 0;
    return ["", ...list].map((value) => h("option", { value, selected: value === chosen }, value || "Any tag"));
  });
  const columnSets = h("select", { id: "columns", ariaLabel: "Columns", onchange: () => change({ columnSet: columnSets.value }) },
    COLUMN_SETS.map(([value, title]) => h("option", { value, selected: value === choice.columnSet }, title)));
  showSelection();
  return {
    element: [
      h("div.bar", h("h1", "Runs"), spacer(), search, tags, states, columnSets, compare),
      tiles,
      h("div.card.flush", h("table", { id: "runs" }, h("thead", head), body), foot),
    ],
    wantsOverview: true,
    refresh(overview) {
      all = overview;
      // A run that has been deleted has no box left to clear.
      const ids = new Set(all.runs.map((run) => run.id));
      for (const id of selected) if (!ids.has(id)) selected.delete(id);
      showSelection();
      draw();
    },
  };
}
