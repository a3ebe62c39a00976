// Chooses the view from the address, and keeps it fresh. A view has an `element`, and a `refresh`
// that is given the overview if it has `wantsOverview`.

import { get, setToken } from "./api.js";
import { clusterView } from "./cluster.js";
import { compareView } from "./compare.js";
import { card, fill, h } from "./dom.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { sweepsView, sweepView } from "./sweeps.js";

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
let view;
let timer;

function report(error) {
  byId("trouble").hidden = !error;
  byId("trouble").textContent = error?.status ? error.message : "lockstep does not answer. Trying again…";
}

function askForToken() {
  // Coming back to the tab must not clear what has been typed.
  if (byId("token")) return;
  const input = h("input", { id: "token", type: "password", ariaLabel: "Token", required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(input.value.trim());
    route();
  };
  const form = h("form.bar", { onsubmit }, input, h("button.main", "Open"));
  fill(main, card("This page needs your token, or the whole address that lockstep printed", form));
  input.focus();
}

async function overview() {
  const all = await get();
  byId("where").textContent = `${all.cluster ? "Cluster" : "This machine"} · ${all.version}`;
  byId("to-cluster").hidden = !all.cluster;
  return all;
}

async function refresh() {
  clearTimeout(timer);
  const shown = view;
  try {
    const wanted = shown.wantsOverview || !byId("where").textContent;
    if (!document.hidden) await shown.refresh(wanted ? await overview() : null);
    report(null);
  } catch (error) {
    if (error.status === 401) return askForToken();
    if (shown === view) report(error);
    if (error.status === undefined) console.error(error);
  }
  if (shown !== view) return;
  clearTimeout(timer);
  timer = setTimeout(refresh, 1500);
}

function route() {
  const [, page, argument = ""] = location.hash.split("/");
  const ids = argument.match(/\d+/g) ?? [];
  if (page === "run" && ids.length > 0) view = runView(ids[0], refresh);
  else if (page === "compare" && ids.length > 0) view = compareView(ids);
  else if (page === "sweeps") view = ids.length > 0 ? sweepView(ids[0], refresh) : sweepsView();
  else view = page === "cluster" ? clusterView() : runsView();
  const tab = ["cluster", "sweeps"].includes(page) ? page : "runs";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.id === `to-${tab}` ? "page" : null;
  document.title = "lockstep";
  fill(main, view.element);
  scrollTo(0, 0);
  refresh();
}

function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
  dispatchEvent(new Event("theme"));
}

const systemDark = matchMedia("(prefers-color-scheme: dark)");
byId("theme").onclick = () => {
  const chosen = localStorage.getItem("theme");
  localStorage.setItem("theme", (chosen ? chosen === "dark" : systemDark.matches) ? "light" : "dark");
  applyTheme();
};
systemDark.onchange = applyTheme;
addEventListener("hashchange", route);
addEventListener("visibilitychange", refresh);
applyTheme();
route();
