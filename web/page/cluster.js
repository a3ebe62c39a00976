// The nodes and the queue.

import { card, h, meter, redrawn, runLink, table, tileRow } from "./dom.js";
import { bytes, count, date, plural } from "./format.js";

const MAX_QUEUED = 200;

const gauge = (used, total, text) => h("div.gauge", text, total > 0 && meter(used / total));

function usageCells(node, usage = { cores: 0, memory_bytes: 0 }) {
  const { cores, memory_bytes: memory, gpu_utilization: busy, gpu_memory_bytes: gpuMemory } = usage;
  const outOf = (used, total) => gauge(used, total, total > 0 ? `${bytes(used)} of ${bytes(total)}` : bytes(used));
  return [
    gauge(cores, node.threads, node.threads > 0 ? `${cores.toFixed(1)} of ${plural(node.threads, "core")}` : `${cores.toFixed(1)} cores`),
    outOf(memory, node.memory_bytes),
    !node.gpu ? "–" : busy == null ? node.gpu.model : gauge(busy, 1, `${Math.round(100 * busy)}% of ${node.gpu.model}`),
    node.gpu && gpuMemory != null ? outOf(gpuMemory, node.gpu.bytes) : "–",
  ];
}

export function clusterView() {
  const [tiles, nodes, queue] = [tileRow(), h("div"), h("div")];
  const drawNodes = redrawn(nodes, (list) => {
    if (list.length === 0) return h("div.empty", "No nodes yet. Start one with ", h("span.mono", "lockstep worker"));
    const rows = list.map(({ node, runs, usage, unavailable }) => [
      [node.name, h("div.quiet.mono", node.address)],
      node.role === "NODE_ROLE_WORKER" ? "Worker" : "Parameter server",
      runs.length > 0 ? runs.map((run) => h("div", runLink(run))) : h("span.quiet", unavailable || "Idle"),
      ...usageCells(node, usage),
    ]);
    return table(["Name", "Role", "Running", "CPU", "Memory", "GPU", "GPU memory"], rows);
  });
  const drawQueue = redrawn(queue, (runs) => {
    if (runs.length === 0) return h("div.empty", "No job is waiting.");
    const rows = runs.map((run) => [run.id, runLink(run), run.project, run.waiting_for, date(run.submitted)]);
    return table(["#", "Name", "Project", "Waiting for", ">Submitted"], rows);
  });

  function refresh(all) {
    const named = (id) => ({ id, name: all.runs.find((run) => run.id === id)?.name ?? id });
    const list = all.nodes.map(({ jobs, ...rest }) => ({ ...rest, runs: jobs.map(named) }));
    list.sort((a, b) => b.node.role.localeCompare(a.node.role) || a.node.name.localeCompare(b.node.name));
    const workers = list.filter(({ node }) => node.role === "NODE_ROLE_WORKER");
    const queued = all.runs.filter((run) => run.state === "QUEUED").reverse();
    const speed = all.runs.reduce((sum, run) => sum + (run.state === "RUNNING" ? run.speed : 0), 0);
    tiles.show([
      ["Busy workers", `${workers.filter(({ runs }) => runs.length > 0).length} of ${workers.length}`],
      ["Parameter servers", count(list.length - workers.length)],
      ["Queued jobs", count(queued.length)],
      ["Samples/s", count(speed)],
    ]);
    drawNodes(list);
    drawQueue(queued.slice(0, MAX_QUEUED));
  }

  return { element: [h("h1", "Cluster"), tiles.element, card("Nodes", nodes), card("Queue", queue)], wantsOverview: true, refresh };
}
