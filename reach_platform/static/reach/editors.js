// Editors for the configuration forms. Each writes into a plain field, which is all that the server reads,
// and only when something is edited. Without this script, those fields take text or JSON.
import { words } from "./editors/dom.js";
import { facts, snapshot, undo } from "./editors/mappings.js";
import { parameters } from "./editors/parameters.js";
import { pickerFor } from "./editors/picker.js";

const editors = { picker: pickerFor, parameters, snapshot, facts, undo };
for (const field of document.querySelectorAll("[data-editor]")) editors[field.dataset.editor](field);

// data-when="NAME VALUE…": the field applies only while NAME has one of those values. A disabled field is not sent.
for (const field of document.querySelectorAll("[data-when]")) {
  const [name, ...values] = field.dataset.when.split(" ");
  const deciding = field.form.elements[name];
  const follow = () => {
    field.disabled = field.closest(".field, .form-row").hidden = !values.includes(deciding.value);
  };
  deciding.addEventListener("change", follow);
  follow();
}

// The server knows which choices go with the new value.
for (const field of document.querySelectorAll("[data-refreshes]")) {
  field.addEventListener("change", () => field.form.requestSubmit(field.form.querySelector(`[value=${field.dataset.refreshes}]`)));
}

const test = document.getElementById("test");
test?.addEventListener("click", async () => {
  const result = document.getElementById("tested");
  Object.assign(result, { textContent: words.testing, className: "value" });
  const said = await fetch(test.dataset.address, { method: "POST", body: new URLSearchParams(new FormData(test.form)) })
    .then((answer) => answer.json())
    .catch(() => ({ message: words.noAnswer }));
  Object.assign(result, { textContent: said.message, className: said.ok ? "value new" : "value problem" });
});
