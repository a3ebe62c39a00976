// A line chart, drawn by plotly.js. A series is {name, colour, x, y}, and perhaps `low` and `high`
// for a band, `raw` for a faint line behind it, and `dots`.

import { networkError } from "./api.js";
import { dot, fill, h, spacer } from "./dom.js";

const GRID = "rgba(128, 138, 160, 0.18)";
const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false, showAxisDragHandles: false };

// It is large, so only a view with charts waits for it.
let library;
function loadLibrary() {
  library ??= new Promise((onload, reject) => {
    const onerror = () => {
      library = null;
      reject(networkError());
    };
    document.head.append(h("script", { src: "plotly.min.js", onload, onerror }));
  });
  return library;
}

// Plotly reads tags and entities in a name.
const asText = (name) => name.replace(/[&<>]/g, (it) => `&#${it.charCodeAt(0)};`);

function tracesOf({ name, colour, x, y, low, high, raw, dots }, format) {
  const behind = (values, more) => ({ x, y: values, mode: "lines", hoverinfo: "skip", ...more });
  const line = {
    x,
    y,
    name: asText(name),
    text: y.map((value, i) => format(value) + (raw ? ` (${format(raw[i])} unsmoothed)` : "")),
    hovertemplate: "%{text}",
    mode: dots || x.length === 1 ? "lines+markers" : "lines",
    line: { color: colour, width: 2 },
    marker: { size: 6 },
  };
  return [
    ...(low ? [behind(low, { line: { width: 0 } }), behind(high, { line: { width: 0 }, fill: "tonexty", fillcolor: `${colour}20` })] : []),
    ...(raw ? [behind(raw, { line: { color: `${colour}40`, width: 1 } })] : []),
    line,
  ];
}

export class Chart {
  // `onZoom` gets a range of x, or null for all of it. With `log` true or false, the reader can
  // choose the scale.
  constructor(title, format, onZoom, { log, isPercent = false } = {}) {
    Object.assign(this, { format, onZoom, isPercent, log, series: [] });
    this.plot = h("div.plot", { role: "img", ariaLabel: title });
    this.legend = h("div.key");
    this.toggle = h("button.plain", { title: "Logarithmic scale" }, "log");
    this.toggle.onclick = () => {
      this.log = !this.log;
      this.draw();
    };
    this.element = h("section.card", h("div.bar", h("h2", title), spacer(), log != null && this.toggle), this.plot, this.legend);

    // Fresh data must not end a drag. A touch that becomes a scroll ends without a pointerup.
    this.plot.addEventListener("pointerdown", () => {
      this.dragging = true;
      const listeners = new AbortController();
      const release = () => {
        this.dragging = false;
        listeners.abort();
      };
      for (const type of ["pointerup", "pointercancel"]) addEventListener(type, release, { signal: listeners.signal });
    });
    const repaint = () => {
      if (this.plot.isConnected) return this.draw();
      removeEventListener("theme", repaint);
      if (this.listening) Plotly.purge(this.plot);
    };
    new ResizeObserver(repaint).observe(this.plot);
    addEventListener("theme", repaint);
  }

  // `axis` has the `range` of x, or null, and Plotly's words for how x is written.
  async show(series, axis) {
    await loadLibrary();
    const state = JSON.stringify([series, axis]);
    if (state === this.state || this.dragging) return;
    Object.assign(this, { state, axis, series: series.filter((it) => it.x.length > 0) });
    fill(this.legend, this.series.map((it) => h("span", dot(it.colour), it.name)));
    this.draw();
  }

  draw() {
    const { plot, series, axis } = this;
    if (!axis || plot.clientWidth === 0) return;
    const values = series.flatMap((it) => it.y);
    this.toggle.disabled = values.some((it) => it < 0) || !values.some((it) => it > 0);
    const log = Boolean(this.log) && !this.toggle.disabled;
    this.toggle.ariaPressed = log;
    // Plotly would show a constant, such as a learning rate, within 1 of itself.
    const flat = !log && values[0] > 0 && values.every((it) => it === values[0]) && { range: [0, 1.2 * values[0]] };
    // Its own ticks for a decade or two lie too close.
    const positive = values.filter((it) => it > 0).sort((a, b) => a - b);
    const ratio = positive.at(-1) / positive[0];
    const ticks = log && ratio > 5 && ratio < 300 && { dtick: "D2" };
    const { color, fontFamily } = getComputedStyle(plot);
    const card = getComputedStyle(this.element);
    const shared = { visible: series.length > 0, zeroline: false, gridcolor: GRID, automargin: true };
    const layout = {
      width: plot.clientWidth,
      height: plot.clientHeight,
      margin: { l: 52, r: 12, t: 8, b: 24 },
      font: { family: fontFamily, size: 11, color },
      paper_bgcolor: "transparent",
      plot_bgcolor: "transparent",
      showlegend: false,
      hovermode: "x unified",
      hoverlabel: { bgcolor: card.backgroundColor, bordercolor: GRID, font: { color: card.color }, namelength: 40 },
      xaxis: { ...shared, ...structuredClone(axis), autorange: !axis.range, showgrid: false, nticks: 7, spikethickness: 1, spikedash: "solid", spikecolor: color },
      yaxis: { ...shared, ...flat, ...ticks, ticklabelstandoff: 6, type: log ? "log" : "linear", fixedrange: true, nticks: 6, minorloglabels: "complete", tickformat: this.isPercent ? ".3~%" : ".4~g" },
      annotations: series.length > 0 ? [] : [{ text: "Nothing yet", showarrow: false, xref: "paper", yref: "paper" }],
    };
    Plotly.react(plot, series.flatMap((it) => tracesOf(it, this.format)), layout, CONFIG);
    if (this.listening) return;
    this.listening = true;
    plot.on("plotly_doubleclick", () => this.onZoom(null));
    plot.on("plotly_relayout", (change) => "xaxis.range[0]" in change && this.onZoom([change["xaxis.range[0]"], change["xaxis.range[1]"]]));
  }
}
