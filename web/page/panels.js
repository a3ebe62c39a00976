// The parts of a run's page that are drawn from its details.

import { COLOURS } from "./curves.js";
import { dot, h, meter, table } from "./dom.js";
import { bytes, count, percent, shortDuration } from "./format.js";

const MAX_IN_MATRIX = 20;

export function profilePanel(profile) {
  if (profile.workers.length === 0) return h("div.empty", "No steps have been timed yet.");
  const { mean, workers, operators, memory } = profile;
  const traced = profile.last_step > 0;
  const computing = traced
    ? [["Forward", mean.forward, COLOURS[4]], ["Backward", mean.backward, COLOURS[0]], ["Update", mean.update, COLOURS[5]]]
    : [["Compute", mean.compute, COLOURS[0]]];
  const phases = [["Data wait", mean.data_wait, COLOURS[1]], ...computing, ["Communication", mean.communication, COLOURS[3]]];
  const total = operators.reduce((sum, it) => sum + it.seconds, 0);
  const whole = phases.reduce((sum, [, seconds]) => sum + seconds, 0);
  const gap = () => h("br");
  return [
    h("div", profile.advice),
    h("div.stack", phases.map(([title, seconds, background]) => h("i", { title, style: { background, flex: `${seconds / whole}` } }))),
    h("div.key", phases.map(([title, seconds, colour]) => h("span", dot(colour), `${title} ${shortDuration(seconds)}`))),
    workers.length > 1 && [gap(), table(
      ["Worker", ">Samples", ">Data wait", ">Compute", ">Communication"],
      workers.slice(0, 256).map((it) => [it.worker, count(it.samples), shortDuration(it.data_wait), shortDuration(it.compute), shortDuration(it.communication)]),
    )],
    traced && [gap(), table(
      [`Operators in steps ${count(profile.first_step)} to ${count(profile.last_step)}`, "Layer", "", ">Per step", ">GFLOP/s"],
      operators.slice(0, 25).map((it) => [it.name, it.layer, meter(it.seconds / total), shortDuration(it.seconds), (it.flops / it.seconds / 1e9).toFixed(1)]),
    )],
    traced && [gap(), table(["Memory of a worker", ">"], memory.map((it) => [it.name, bytes(it.bytes)]))],
  ];
}

export function confusionPanel(confusion) {
  const { classes, truths, guesses, counts } = confusion;
  const totals = classes.map(() => 0);
  truths.forEach((truth, i) => (totals[truth] += counts[i]));
  if (classes.length > MAX_IN_MATRIX) {
    // The cells come largest first.
    const worst = counts.map((_, i) => i).filter((i) => truths[i] !== guesses[i]).slice(0, 100);
    const row = (i) => [classes[truths[i]], classes[guesses[i]], count(counts[i]), percent(counts[i] / totals[truths[i]])];
    return table(["Class", "Predicted as", ">Samples", ">Of the class"], worst.map(row));
  }
  const matrix = classes.map(() => classes.map(() => 0));
  counts.forEach((number, i) => (matrix[truths[i]][guesses[i]] = number));
  const cell = (truth) => (number, guess) => {
    // The root keeps rare mistakes visible.
    const strength = Math.round(55 * Math.sqrt(number / (totals[truth] || 1)));
    const background = `color-mix(in srgb, var(${truth === guess ? "--accent" : "--bad"}) ${strength}%, transparent)`;
    return h("td", { style: { background }, title: `${classes[truth]} predicted as ${classes[guess]}` }, number > 0 ? count(number) : "");
  };
  return h(
    classes.some((name) => name.length > 5) ? "table.confusion.long" : "table.confusion",
    h("caption.quiet", `True classes down, predictions across, after step ${count(confusion.steps)}`),
    h("thead", h("tr", h("th"), classes.map((name) => h("th", { title: name }, name)))),
    h("tbody", matrix.map((row, truth) => h("tr", h("th", { title: classes[truth] }, classes[truth]), row.map(cell(truth))))),
  );
}

export function samplePanel({ steps, prompt, text }) {
  return [
    h("div.quiet", `How the model continues a text of the validation set, after step ${count(steps)}`),
    h("pre.mono.sample", h("span.quiet", prompt), h("b", text)),
  ];
}

export function predictionsPanel({ steps, samples }) {
  const image = (png, alt) => png && h("figure", h("img", { src: `data:image/png;base64,${png}`, alt }), alt && h("figcaption.quiet", alt));
  const one = ({ name, text, predicted, truth, ...it }) => {
    const masked = Boolean(it.predicted_mask);
    return h(masked ? "div.prediction.wide" : text ? "div.prediction.worded" : "div.prediction",
      h("div.images", image(it.picture, masked ? "Image" : ""), image(it.predicted_mask, "Predicted"), image(it.true_mask, "Truth")),
      text && h("div.text", text),
      predicted && h("div", h("b", predicted), predicted === truth && h("span.right", { title: "Correct" }, " ✓")),
      truth && predicted !== truth && h("div", h("span.quiet", "Truth: "), truth),
      h("div.quiet.name", { title: name }, name));
  };
  return [h("p.quiet", `On samples of the validation set, after step ${count(steps)}`), h("div.predictions", samples.map(one))];
}
