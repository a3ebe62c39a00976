// The parts of a run's page that change it: its tags and notes, and running it again.

import { act } from "./api.js";
import { errorBanner, h, redrawn, spacer } from "./dom.js";

// `annotate` takes an AnnotateJobRequest, and says whether it succeeded.
export function tagEditor(annotate) {
  const list = h("span.tags");
  const remove = (tag) => h("button.plain", { type: "button", ariaLabel: `Remove ${tag}`, onclick: () => annotate({ remove_tags: [tag] }) }, "×");
  const input = h("input", { type: "text", placeholder: "Add a tag", ariaLabel: "Add a tag", size: 10 });
  const onsubmit = async (event) => {
    event.preventDefault();
    if (await annotate({ add_tags: input.value.split(",").map((it) => it.trim()).filter(Boolean) })) input.value = "";
  };
  return { element: h("form.tags", { id: "tags", onsubmit }, list, input), show: redrawn(list, (tags) => tags.map((tag) => h("span.tag", tag, remove(tag)))) };
}

export function notesEditor(annotate) {
  let stored = "";
  const save = h("button.main", { hidden: true }, "Save");
  const text = h("textarea", { placeholder: "Add notes", ariaLabel: "Notes", rows: 1, oninput: () => (save.hidden = text.value === stored) });
  function show(notes) {
    // What is being typed stays.
    if (text.value === stored && notes !== stored) text.value = notes;
    stored = notes;
    save.hidden = text.value === stored;
  }
  const onsubmit = (event) => {
    event.preventDefault();
    annotate({ notes: text.value });
  };
  return { element: h("form.notes", { id: "notes", onsubmit }, text, save), show };
}

// Opens a box that submits the run again, with changes as for --set.
export function askToRunAgain(run) {
  const settings = new Map(run.settings);
  // So that a second click gives the same job.
  const request_id = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const rows = h("div.changes");
  function addRow(name = "") {
    const value = h("input.mono", { type: "text", placeholder: "Value", ariaLabel: "Value", value: settings.get(name) ?? "" });
    const key = h("input.mono", { type: "text", placeholder: "Another key", ariaLabel: "Key", value: name });
    key.setAttribute("list", "keys");
    key.oninput = () => {
      if (settings.has(key.value)) value.value = settings.get(key.value);
      if (value === rows.lastChild) addRow();
    };
    rows.append(key, value);
  }
  ["name", "epochs", "batch_size", "optimizer.lr"].filter((key) => settings.has(key)).forEach((key) => addRow(key));
  addRow();

  const banner = errorBanner();
  const submit = h("button.main", "Submit");
  const onsubmit = async (event) => {
    event.preventDefault();
    const texts = [...rows.children].map((input) => input.value.trim());
    const pairs = texts.flatMap((key, i) => (i % 2 === 0 && key ? [[key, texts[i + 1]]] : []));
    // A value is YAML, but a name is only text.
    const changes = pairs.filter(([key, value]) => value !== settings.get(key)).map(([key, value]) => `${key}=${key === "name" ? JSON.stringify(value) : value}`);
    submit.disabled = true;
    await banner.attempt(act(run.id, "resubmit", { settings: changes, request_id }).then((made) => (location.hash = `/run/${made.id}`)));
    submit.disabled = false;
  };
  const box = h("dialog.card", { id: "again", onclose: () => box.remove() },
    h("form", { onsubmit },
      h("h2", `Run ${run.name} again`),
      h("p.quiet", "It trains from the start, with any key of the job file changed."),
      rows,
      h("datalist", { id: "keys" }, [...settings.keys()].map((value) => h("option", { value }))),
      banner.element,
      h("div.bar", spacer(), h("button", { type: "button", onclick: () => box.close() }, "Close"), submit)));
  document.querySelector("main").append(box);
  box.showModal();
}
