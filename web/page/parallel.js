// Parallel coordinates: an axis for each parameter and one for the result, and a line for each
// trial. Plotly's own would need WebGL, and a content policy that allows eval.

import { fill, h, svg } from "./dom.js";
import { compare, decimal, isNumber, truncateStart } from "./format.js";

const [HEIGHT, TOP, BOTTOM, SIDE, MIN_GAP] = [340, 40, 14, 80, 130];
const MAX_LABELS = 12;
const truncateEnd = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

// Gives each value's place from 0 at the bottom to 1 at the top, and the ticks.
function scaleOf({ values, log, format = decimal }) {
  const distinct = [...new Set(values.filter((it) => it != null))].sort(compare);
  // The few values of a grid are spaced evenly, as they were typed.
  const isGrid = typeof distinct[0] === "string" && !log && distinct.length <= 6;
  if (isGrid || distinct.length < 2 || !distinct.every(isNumber)) {
    const places = new Map(distinct.map((value, i) => [value, distinct.length > 1 ? i / (distinct.length - 1) : 0.5]));
    const every = Math.ceil(distinct.length / MAX_LABELS);
    const ticks = distinct.filter((_, i) => i % every === 0).map((it) => [places.get(it), typeof it === "string" ? it : format(it)]);
    return { place: (value) => places.get(value), ticks };
  }
  const [forward, inverse] = log ? [Math.log, Math.exp] : [Number, Number];
  const [low, high] = [forward(distinct[0]), forward(distinct.at(-1))];
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => [share, format(+inverse(low + share * (high - low)).toPrecision(3))]);
  return { place: (value) => (value == null ? undefined : (forward(value) - low) / (high - low)), ticks };
}

// `onSelect` is called when dragging along an axis has changed which lines `isSelected`.
export function parallelCoordinates(onSelect) {
  const element = h("div.parallel");
  // By the axis's title: the two places between which lines are kept.
  const brushes = new Map();
  let [axes, lines, scales] = [[], [], []];
  let dragging = false;

  const yOf = (place) => TOP + (1 - place) * (HEIGHT - TOP - BOTTOM);
  const isSelected = (line) =>
    axes.every(({ title, values }, i) => {
      const [low, high] = brushes.get(title) ?? [];
      const place = scales[i].place(values[line]);
      return low === undefined || (low <= place && place <= high);
    });

  function axisAt(x, { title }, { ticks }, paint) {
    const brush = svg("rect", { class: "brush", x: -7, width: 14 });
    const showBrush = () => {
      const [low, high] = brushes.get(title) ?? [0, 0];
      brush.setAttribute("y", yOf(high));
      brush.setAttribute("height", yOf(low) - yOf(high));
    };
    const grip = svg("rect", { class: "grip", x: -14, y: TOP - 8, width: 28, height: HEIGHT - TOP - BOTTOM + 16 });
    const placeOf = (event) => 1 - (event.clientY - grip.getBoundingClientRect().top - 8) / (HEIGHT - TOP - BOTTOM);
    grip.onpointerdown = (down) => {
      const anchor = placeOf(down);
      const follow = (event) => {
        const ends = [anchor, placeOf(event)].sort((a, b) => a - b);
        if (ends[1] - ends[0] > 0.01) brushes.set(title, ends);
        else brushes.delete(title);
        showBrush();
        paint();
      };
      dragging = true;
      grip.setPointerCapture(down.pointerId);
      grip.onpointermove = follow;
      grip.onpointerup = follow;
      grip.onlostpointercapture = () => {
        dragging = grip.onpointermove = grip.onpointerup = null;
        onSelect();
      };
    };
    showBrush();
    return svg("g", { class: "axis", transform: `translate(${x})` },
      svg("line", { y1: yOf(0), y2: yOf(1) }),
      svg("text", { class: "title", y: 16 }, truncateStart(title, 22), svg("title", {}, title)),
      ticks.map(([place, label]) => svg("text", { x: -9, y: yOf(place) + 4 }, truncateEnd(label, 11), svg("title", {}, label))),
      brush,
      grip);
  }

  function draw() {
    if (dragging || axes.length === 0) return;
    const width = Math.max(element.clientWidth, 2 * SIDE + MIN_GAP * (axes.length - 1));
    const xOf = (i) => SIDE + (i * (width - 2 * SIDE)) / (axes.length - 1);
    const paths = lines.map(({ title, href, colour, dashed }, line) => {
      const points = axes.map(({ values }, i) => [xOf(i), yOf(scales[i].place(values[line]))]).filter(([, y]) => !Number.isNaN(y));
      const bend = ([x, y], i) => {
        const [before, middle] = [points[i - 1]?.[1], (points[i - 1]?.[0] + x) / 2];
        return i === 0 ? `M${x},${y}` : `C${middle},${before} ${middle},${y} ${x},${y}`;
      };
      const path = svg("path", { d: points.map(bend).join(""), stroke: colour, "stroke-dasharray": dashed ? "5 4" : "none" });
      return svg("a", href ? { href } : {}, path, svg("title", {}, title));
    });
    const paint = () => paths.forEach((path, line) => path.classList.toggle("faded", !isSelected(line)));
    paint();
    // The first line is drawn last, and so lies on top.
    fill(element, svg("svg", { width, height: HEIGHT, role: "img", "aria-label": "Parallel coordinates of the trials" },
      paths.toReversed(), axes.map((axis, i) => axisAt(xOf(i), axis, scales[i], paint))));
  }

  // An axis is {title, values, log, format}, with a value for each line. A line is {title, href, colour, dashed}.
  let state;
  function show(newAxes, newLines) {
    const text = JSON.stringify([newAxes, newLines]);
    if (text === state || dragging) return;
    [state, axes, lines, scales] = [text, newAxes, newLines, newAxes.map(scaleOf)];
    draw();
  }

  new ResizeObserver(draw).observe(element);
  return { element, show, isSelected };
}
