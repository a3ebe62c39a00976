// Calls to web/api.cc. A token is kept for as long as the tab is open.

export const setToken = (token) => sessionStorage.setItem("token", token);

async function call(path, method = "GET", timeout = 30_000) {
  const token = sessionStorage.getItem("token");
  const headers = { "X-Lockstep": "1", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(`api/runs${path}`, { method, headers, signal: AbortSignal.timeout(timeout) });
  if (response.ok) return response;
  throw Object.assign(new Error((await response.json()).error), { status: response.status });
}

export const get = async (path = "") => (await call(path)).json();
export const act = (id, action) => call(`/${id}/${action}`, "POST");
export const fileAddress = (id, name) => `api/runs/${id}/files/${name}`;

// A plain link cannot carry the token, so with one the page fetches the file itself.
export async function onDownload(event, id, name) {
  if (!sessionStorage.getItem("token")) return;
  event.preventDefault();
  const link = event.currentTarget.cloneNode();
  link.href = URL.createObjectURL(await (await call(`/${id}/files/${name}`, "GET", 3_600_000)).blob());
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
