// Calls to web/api.cc. A token is kept for as long as the tab is open.

export const setToken = (token) => sessionStorage.setItem("token", token);

const given = new URLSearchParams(location.search).get("token");
if (given) {
  setToken(given);
  history.replaceState(null, "", location.pathname + location.hash);
}

// A failed call's error has a `status`, which is 0 if no whole answer came.
export const networkError = (cause) => Object.assign(new Error("lockstep does not answer", { cause }), { status: 0 });

function rethrow(cause) {
  throw cause instanceof SyntaxError ? cause : networkError(cause);
}

async function call(path, { method = "GET", send, timeout = 30_000, as = "json" } = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { "X-Lockstep": "1", ...(token && { Authorization: `Bearer ${token}` }) };
  const signal = AbortSignal.timeout(timeout);
  const response = await fetch(`api/${path}`, { method, headers, signal, body: send && JSON.stringify(send) }).catch(rethrow);
  const body = await response[response.ok ? as : "json"]().catch(rethrow);
  if (response.ok) return body;
  throw Object.assign(new Error(body.error), { status: response.status });
}

export const get = (path = "") => call(`runs${path}`);
export const act = (id, action, send) => call(`runs/${id}/${action}`, { method: "POST", send });
export const getSweeps = (path = "") => call(`sweeps${path}`);
export const cancelSweep = (id) => call(`sweeps/${id}/cancel`, { method: "POST" });
export const fileUrl = (id, name) => `api/runs/${id}/files/${name}`;

// A plain link cannot carry the token, so the page fetches the file itself.
export async function onDownload(event, id, name) {
  event.preventDefault();
  const link = event.currentTarget.cloneNode();
  link.href = URL.createObjectURL(await call(`runs/${id}/files/${name}`, { timeout: 3_600_000, as: "blob" }));
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
