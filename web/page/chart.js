// A line chart on a canvas. A series is {name, colour, x, y}, and perhaps `low` and `high` for a
// band, `raw` for a faint line behind it, and `dots`.

import { dot, fill, h, spacer } from "./dom.js";
import { count } from "./format.js";

const MARGIN = { left: 54, right: 14, top: 8, bottom: 22 };

function ticks(low, high, about, least = 0) {
  const rough = Math.max((high - low) / about, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((it) => it * power >= rough * 0.999);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => +((first + i) * step).toPrecision(12));
}

// Between two powers of ten.
function logTicks(low, high) {
  if (high - low < 0.7) return ticks(10 ** low, 10 ** high, 5);
  if (high - low > 3) return ticks(low, high, 5, 1).map((power) => 10 ** power);
  const multiples = high - low > 2 ? [1, 3] : [1, 2, 5];
  const values = ticks(low - 1, high, Infinity, 1).flatMap((power) => multiples.map((it) => it * 10 ** power));
  return values.filter((it) => low <= Math.log10(it) && Math.log10(it) <= high);
}

function extent(values) {
  const finite = values.filter(Number.isFinite);
  return [finite.reduce((a, b) => Math.min(a, b), Infinity), finite.reduce((a, b) => Math.max(a, b), -Infinity)];
}

const nearest = (xs, x) => xs.reduce((best, it, i) => (Math.abs(it - x) < Math.abs(xs[best] - x) ? i : best), 0);

export class Chart {
  // `onZoom` gets a range of steps, or null for all of them. With `log` true or false, the reader
  // can choose the scale.
  constructor(title, format, onZoom, { log, ceiling = Infinity } = {}) {
    Object.assign(this, { format, onZoom, ceiling, series: [], log });
    this.canvas = h("canvas", { role: "img", ariaLabel: title });
    this.tip = h("div.tip", { hidden: true });
    this.key = h("div.key");
    const toggle = h("button.plain", { ariaPressed: log, title: "Logarithmic scale" }, "log");
    toggle.onclick = () => {
      toggle.ariaPressed = this.log = !this.log;
      this.draw();
    };
    const bar = h("div.bar", h("h2", title), spacer(), log != null && toggle);
    this.element = h("section.card", bar, h("div.plot", this.canvas, this.tip), this.key);
    this.listen();
  }

  show(series) {
    this.series = series.filter((it) => it.x.length > 0);
    fill(this.key, this.series.map((it) => h("span", dot(it.colour), it.name)));
    this.canvas.dataset.points = this.series.reduce((sum, it) => sum + it.x.length, 0);
    this.draw();
  }

  listen() {
    const { canvas } = this;
    const move = (pointer) => {
      this.pointer = pointer;
      this.draw();
    };
    canvas.onpointermove = (event) => move(event.offsetX);
    canvas.onpointerleave = () => move((this.anchor = null));
    canvas.onpointerdown = (event) => (this.anchor = event.offsetX);
    canvas.onpointerup = ({ offsetX }) => {
      const ends = [this.anchor ?? offsetX, offsetX].sort((a, b) => a - b);
      this.anchor = null;
      if (ends[1] - ends[0] > 8 && this.stepAt) this.onZoom(ends.map((it) => Math.round(this.stepAt(it))));
    };
    canvas.ondblclick = () => this.onZoom(null);
    new ResizeObserver(() => this.draw()).observe(canvas);
    const repaint = () => (canvas.isConnected ? this.draw() : removeEventListener("theme", repaint));
    addEventListener("theme", repaint);
  }

  draw() {
    const { canvas, series } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(canvas);
    Object.assign(pen, { font: `11px ${style.fontFamily}`, fillStyle: style.color, strokeStyle: style.color, textAlign: "center" });
    this.tip.hidden = true;

    const scaled = this.log ? Math.log10 : (value) => value;
    let [bottom, top] = extent(series.flatMap((it) => [...it.y, ...(it.raw ?? [])].map(scaled)));
    if (bottom > top) return pen.fillText(series.length > 0 ? "All zero" : "Nothing yet", width / 2, height / 2);
    const slack = (top - bottom || Math.abs(top) || 1) * 0.05;
    [bottom, top] = [this.log ? bottom - slack : Math.max(bottom - slack, 0), Math.min(top + slack, this.ceiling)];
    let [first, last] = extent(series.flatMap((it) => [it.x[0], it.x.at(-1)]));
    if (first === last) [first, last] = [first - 1, last + 1];

    const inner = { width: width - MARGIN.left - MARGIN.right, height: height - MARGIN.top - MARGIN.bottom };
    const x = (step) => MARGIN.left + ((step - first) / (last - first)) * inner.width;
    const y = (value) => MARGIN.top + ((top - Math.max(scaled(value), bottom)) / (top - bottom)) * inner.height;
    this.stepAt = (pixel) => first + ((pixel - MARGIN.left) / inner.width) * (last - first);

    for (const step of ticks(first, last, width / 110, 1)) pen.fillText(count(step), x(step), height - 5);
    pen.textAlign = "right";
    for (const value of this.log ? logTicks(bottom, top) : ticks(bottom, top, 5)) {
      pen.globalAlpha = 1;
      pen.fillText(this.format(value).replace(/\.?0+%/, "%"), MARGIN.left - 8, y(value) + 4);
      pen.globalAlpha = 0.16;
      pen.fillRect(MARGIN.left, Math.round(y(value)), inner.width, 1);
    }
    if (this.pointer != null) this.drawPointer(pen, x, inner.height);
    pen.beginPath();
    pen.rect(0, MARGIN.top - 4, width, inner.height + 8);
    pen.clip();
    for (const one of series) drawSeries(pen, one, x, y);
  }

  drawPointer(pen, x, height) {
    const { pointer, anchor, series, tip } = this;
    const target = this.stepAt(pointer);
    const steps = series.map((it) => it.x[nearest(it.x, target)]);
    const step = steps[nearest(steps, target)];
    pen.globalAlpha = anchor == null ? 0.5 : 0.15;
    pen.fillRect(anchor ?? x(step), MARGIN.top, anchor == null ? 1 : pointer - anchor, height);
    const lines = series.map((it) => h("div", dot(it.colour), `${it.name}: `, h("b", this.format(it.y[nearest(it.x, step)]))));
    fill(tip, h("div.quiet", `Step ${count(step)}`), lines).hidden = false;
    const leftwards = pointer > this.canvas.clientWidth / 2;
    tip.style.left = leftwards ? "" : `${pointer + 14}px`;
    tip.style.right = leftwards ? `${this.canvas.clientWidth - pointer + 14}px` : "";
  }
}

function drawSeries(pen, series, x, y) {
  const trace = (values) => series.x.map((step, i) => [x(step), y(values[i])]);
  const path = (points, alpha) => {
    pen.globalAlpha = alpha;
    pen.beginPath();
    for (const point of points) pen.lineTo(...point);
  };
  Object.assign(pen, { fillStyle: series.colour, strokeStyle: series.colour, lineJoin: "round", lineWidth: 1 });
  if (series.low) {
    path([...trace(series.low), ...trace(series.high).reverse()], 0.13);
    pen.fill();
  }
  if (series.raw) {
    path(trace(series.raw), 0.25);
    pen.stroke();
  }
  pen.lineWidth = 2;
  path(trace(series.y), 1);
  pen.stroke();
  if (series.x.length > (series.dots ? 60 : 1)) return;
  for (const point of trace(series.y)) {
    pen.beginPath();
    pen.arc(...point, 3.2, 0, 2 * Math.PI);
    pen.fill();
  }
}
