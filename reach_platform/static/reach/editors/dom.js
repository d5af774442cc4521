// What the editors share.
const settings = JSON.parse(document.getElementById("editor-settings").textContent);
export const words = settings.words;

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const labelled = (text, control) =>
  control.type === "checkbox" ? element("label", { className: "choice" }, control, text) : element("label", {}, text, control);

export const button = (text, onclick) => element("button", { type: "button", className: "small", onclick }, text);

export function select(options, value, onchange) {
  const made = element("select", { onchange }, ...Object.entries(options).map(([key, text]) => element("option", { value: key }, text)));
  return Object.assign(made, { value });
}

export const ask = (query) => fetch(`${settings.choices}?${new URLSearchParams(query)}`).then((answer) => answer.json());

export const linesOf = (field) => field.value.split("\n").map((line) => line.trim()).filter(Boolean);

export function write(field, text) {
  field.value = text;
  field.dispatchEvent(new Event("change"));
}

// Undefined if it is not JSON, or has a number that JavaScript would round.
export function jsonOf(field, blank) {
  try {
    return /\d{16}|\d[eE]/.test(field.value.replace(/"(?:[^"\\]|\\.)*"|\./g, "")) ? undefined : field.value.trim() ? JSON.parse(field.value) : blank;
  } catch {
    return undefined;
  }
}

export const isObject = (value) => value?.constructor === Object;

export const hasOnly = (value, ...keys) => isObject(value) && Object.keys(value).every((key) => keys.includes(key));

// Shows `content` in place of the field, and offers the way back where the field is JSON.
export function replace(field, content, { json = true } = {}) {
  const editor = element("div", { className: "reach editor", role: "group", ariaLabel: field.labels[0]?.textContent.trim() }, ...content);
  editor.dataset.for = field.name;
  const back = () => {
    editor.remove();
    field.classList.remove("replaced");
    field.focus();
  };
  if (json) editor.append(element("button", { type: "button", className: "link", onclick: back }, words.asJson));
  field.classList.add("replaced");
  field.required = false;
  field.after(editor);
  return editor;
}

export const keepAsJson = (field) => field.after(element("p", { className: "editor-note" }, words.tooRich));
