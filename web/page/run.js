// One run.

import { act, fileUrl, get, onDownload } from "./api.js";
import { curveCharts } from "./curves.js";
import { card, errorBanner, h, meter, redrawn, spacer, stateBadge, table, tile } from "./dom.js";
import { askToRunAgain, notesEditor, tagEditor } from "./edit.js";
import { count, date, decimal, duration, plural, time } from "./format.js";
import { formatOf, namesIn, titleOf } from "./metrics.js";
import { confusionPanel, predictionsPanel, profilePanel, samplePanel } from "./panels.js";

const MAX_LINES = 2000;

function tilesOf(run) {
  const { progress, recoveries } = run.job;
  const rest = run.state === "RUNNING" && progress?.step_seconds ? (run.total_steps - run.steps) * progress.step_seconds : null;
  const tokens = progress?.tokens_per_second;
  const shown = (name) => formatOf(name)(run.metrics[name]);
  // With five classes or fewer it is always 100%.
  const hasTop5 = "top5" in run.metrics && !(progress.classes > 0 && progress.classes <= 5);
  const metric = (name) => [`Validation ${titleOf(name)}`, shown(name), name === "top1" && hasTop5 ? `top-5 ${shown("top5")}` : ""];
  return [
    ["Steps", count(run.steps), run.total_steps ? `of ${count(run.total_steps)}, epoch ${progress.epoch} of ${progress.total_epochs}` : ""],
    ...namesIn([run.metrics]).map(metric),
    ["Validation loss", decimal(run.loss), `training ${decimal(run.train_loss)}`],
    [tokens ? "Tokens/s" : "Samples/s", count(tokens || run.speed), `on ${plural(run.workers, "worker")}`],
    ["Time", duration(run.seconds), rest ? `${duration(rest)} left` : recoveries ? `recoveries: ${recoveries}` : ""],
  ];
}

function factsOf({ job }) {
  const lost = job.provenance?.guarantee_lost;
  return [
    ["Submitted", date(job.submitted_at)],
    ["Owner", job.owner],
    ["Reproducible", lost ? `no: ${lost}` : "yes"],
    ["Weights", job.weights_sha256],
    ["Machines", job.machines.join(", ")],
    ["Device", job.progress?.device],
    ["Transport", job.progress?.transport],
    ["Recoveries", count(job.recoveries)],
    ["Data", job.data_fingerprint],
    ["Version", job.version],
    ["Folder", job.folder],
    ...(job.provenance?.changes ?? []).map((change) => ["Changed", change]),
  ].filter(([, value]) => value);
}

function noticesOf({ job, state }) {
  return [
    [".bad", job.failure?.message],
    ["", state === "QUEUED" && job.waiting_for && `Waiting for ${job.waiting_for}`],
    ["", job.checkpoint_error],
  ].filter(([, text]) => text);
}

function eventLog(id, onSample) {
  const element = h("div.scroll.log.mono", { id: "events" });
  let after = 0;
  async function fetchNew() {
    for (let events; element.isConnected && (events = await get(`/${id}/events?after=${after}`)).length > 0; ) {
      const atEnd = element.scrollTop + element.clientHeight >= element.scrollHeight - 30;
      const fresh = events.filter((it) => it.sequence > after);
      after = Math.max(after, events.at(-1).sequence);
      element.append(...fresh.map((it) => h(`div.${it.kind}`, h("span", time(it.time)), it.worker && h("span", it.worker), h("span", it.text))));
      fresh.filter((it) => it.sample).forEach((it) => onSample(it.sample));
      // Logged steps give way first, since the charts have them.
      const surplus = element.childElementCount - MAX_LINES;
      if (surplus > 0) [...element.querySelectorAll(":scope > .logged"), ...element.querySelectorAll(":scope > :not(.logged)")].slice(0, surplus).forEach((it) => it.remove());
      if (atEnd) element.scrollTop = element.scrollHeight;
    }
  }
  return { element, fetchNew };
}

export function runView(id, refreshAll) {
  let run;
  const banner = errorBanner();
  async function annotate(change) {
    const succeeded = await banner.attempt(act(id, "annotate", change));
    refreshAll();
    return succeeded;
  }
  const [tags, notes] = [tagEditor(annotate), notesEditor(annotate)];
  const button = (selector, title, action, question) => {
    const onclick = async () => {
      if (question && !confirm(question)) return;
      await banner.attempt(act(id, action));
      refreshAll();
    };
    return h(selector, { id: action, onclick }, title);
  };

  // Each part is an element, what it shows of the run, and how.
  const parts = [];
  const part = (selector, pick, draw) => {
    const element = h(selector);
    const redraw = redrawn(element, draw);
    parts.push((...data) => redraw(pick(...data)));
    return element;
  };
  const fileLink = (name) => {
    const onclick = (event) => banner.attempt(onDownload(event, id, name));
    return h("a", { href: fileUrl(id, name), download: name.split("/").at(-1), onclick }, name);
  };

  const charts = curveCharts(false);
  const sample = h("div.scroll", { id: "sample" }, h("div.empty", "No sample has been generated."));
  const log = eventLog(id, (latest) => sample.replaceChildren(...samplePanel(latest)));
  const sampleCard = card("Sample", sample);
  const confusionCard = card("Confusion matrix", part("div.scroll", (_, details) => details.confusion, (it) => it && confusionPanel(it)));
  const predictions = part("div", (_, details) => details.predictions, (it) => it && predictionsPanel(it));
  const predictionsCard = Object.assign(card("Predictions", predictions), { id: "predictions", hidden: true });
  const notices = part("div.tiles", noticesOf, (list) => {
    notices.hidden = list.length === 0;
    return list.map(([kind, text]) => h(`p.card.notice${kind}`, text));
  });
  const element = [
    part("div.bar", ({ name, project, state, job }) => [name, project, state, job.tracing, job.trial], ([name, project, state, tracing, trial]) => [
      h("h1", h("span.quiet", project, " / "), name),
      h("span.quiet", `#${id}`),
      stateBadge(state),
      trial && h("a", { href: `#/sweeps/${trial.sweep}` }, `Trial ${trial.number} of sweep ${trial.sweep}`),
      spacer(),
      h("button", { id: "run-again", onclick: () => askToRunAgain(run) }, "Run again…"),
      state === "RUNNING" && (tracing ? h("span.quiet", "Waiting for a trace") : button("button", "Profile", "profile")),
      ["RUNNING", "QUEUED"].includes(state) && button("button", "Pause", "pause"),
      state === "PAUSED" && button("button.main", "Resume", "resume"),
      ["RUNNING", "QUEUED", "PAUSED"].includes(state) && button("button.danger", "Cancel", "cancel", `Cancel ${name}?`),
    ]),
    h("div.annotations", tags.element, notes.element),
    part("div", (run) => run.steps / (run.total_steps || 1), meter),
    banner.element,
    notices,
    part("div.tiles", tilesOf, (list) => list.map((it) => tile(...it))),
    charts.element,
    predictionsCard,
    h("div.grid",
      card("Where the time goes", part("div.scroll", (run, details) => details.profile ?? run.running_profile, profilePanel)),
      confusionCard,
      sampleCard),
    card("Events and logs", log.element),
    h("div.grid",
      card("Job", part("pre.scroll.mono", (run) => run.yaml, (text) => text)),
      card("Details",
        part("div", factsOf, (facts) => table([], facts.map(([key, value]) => [h("span.quiet.number", key), value]))),
        h("br"), h("h2", "Downloads"),
        part("div.bar", (run) => ["job.yaml", "curves.csv", ...run.files], (names) => names.map(fileLink)))),
  ];

  let details;
  let detailsFor;
  async function refresh() {
    run = await get(`/${id}`);
    // The details of an evaluation may follow its loss by a moment.
    const version = [run.state, run.loss, run.job.trace_sha256, run.state === "RUNNING" && Math.floor(Date.now() / 10_000)].join();
    if (version !== detailsFor) details = await get(`/${id}/details`);
    detailsFor = version;
    if (log.element.isConnected) document.title = `${run.name} · lockstep`;
    confusionCard.hidden = !details.confusion;
    predictionsCard.hidden = !details.predictions?.samples.length;
    sampleCard.hidden = !run.settings.some(([key, value]) => key === "task" && value === "causal_lm");
    tags.show(run.tags);
    notes.show(run.notes);
    for (const draw of parts) draw(run, details);
    await Promise.all([charts.show([run]), log.fetchNew()]);
  }
  return { element, refresh };
}
