// Snapshots, facts and undo: pick another action, and say where each of its parameters comes from.
import { ask, button, element, hasOnly, isObject, jsonOf, keepAsJson, labelled, replace, select, words, write } from "./dom.js";
import { picker } from "./picker.js";

const ownNames = (form) => Object.keys(jsonOf(form.elements.parameters, {})?.properties ?? {});
const isMapping = (params) => isObject(params) && Object.values(params).every((value) => typeof value === "string");
const asText = (value) => JSON.stringify(value, null, 2);
let lists = 0;

// Edits `params` in place. With `guess`, which is for a newly picked action, it fills them in afresh.
async function drawMapping(holder, action, params, { suggestions, guess, save }) {
  const theirs = action ? (await ask({ action })).params : [];
  if (guess) {
    for (const name of Object.keys(params)) delete params[name];
    for (const name of theirs.filter(guess)) params[name] = guess(name);
    save();
  }
  const row = (name) => {
    const offered = element("datalist", { id: `suggestions-${++lists}` });
    const input = element("input", { value: params[name] ?? "" });
    input.setAttribute("list", offered.id);
    input.onfocus = () => offered.replaceChildren(...suggestions(name).map((value) => element("option", { value })));
    input.oninput = () => (input.value.trim() ? (params[name] = input.value.trim()) : delete params[name], save());
    return element("div", {}, labelled(`${name} ←`, input), offered);
  };
  holder.replaceChildren(...[...new Set([...theirs, ...Object.keys(params)])].map(row));
}

function pickAndMap(entry, source, options) {
  const holder = element("div", { className: "columns" });
  const onchange = ([action]) => drawMapping(holder, (entry.action = action ?? ""), entry.params, options);
  drawMapping(holder, entry.action, entry.params, { ...options, guess: undefined });
  return [picker({ source, label: words[source.slice(0, -1)], chosen: entry.action ? [entry.action] : [], single: true, onchange }), holder];
}

export function snapshot(field) {
  const params = jsonOf(field, {});
  if (!isMapping(params)) return keepAsJson(field);
  const [reader, holder] = [field.form.elements.snapshot__action, element("div", { className: "columns" })];
  const options = { suggestions: () => ownNames(field.form), save: () => write(field, reader.value ? asText(params) : "") };
  const guess = (name) => (ownNames(field.form).includes(name) ? name : undefined);
  reader.addEventListener("change", () => editor.isConnected && drawMapping(holder, reader.value, params, { ...options, guess }));
  drawMapping(holder, reader.value, params, options);
  const editor = replace(field, [holder]);
}

export function facts(field) {
  const stored = jsonOf(field, {});
  const fits = (fact) => hasOnly(fact, "action", "params", "each", "lock") && isMapping(fact.params ?? {});
  if (!isObject(stored) || !Object.values(stored).every(fits)) return keepAsJson(field);
  const [rows, list] = [[], element("div")];
  const save = () => {
    for (const row of rows) row.input.setCustomValidity(row.name && rows.every((other) => other === row || other.name !== row.name) ? "" : words.badName);
    write(field, rows.length ? asText(Object.fromEntries(rows.map((row) => [row.name, row.fact]))) : "");
  };

  function add(name, given) {
    const row = { name, fact: { ...given, params: given.params ?? {} } };
    row.input = element("input", { value: name, oninput: () => ((row.name = row.input.value.trim()), save()) });
    const each = element("input", { value: given.each ?? "", oninput: () => ((row.fact.each = each.value.trim() || undefined), save()) });
    const suggestions = (theirs) => [
      ...ownNames(field.form).map((own) => `params.${own}`),
      ...rows.slice(0, rows.indexOf(row)).map((above) => `facts.${above.name}.${theirs}`),
      ...(row.fact.each ? ["item", `item.${theirs}`] : []),
      "user.name",
    ];
    const guess = (theirs) => (ownNames(field.form).includes(theirs) ? `params.${theirs}` : undefined);
    const remove = button(words.remove, () => (rows.splice(rows.indexOf(row), 1), shown.remove(), adding.focus(), save()));
    const shown = element("div", { className: "entry" },
      element("div", { className: "columns" }, labelled(words.name, row.input), labelled(words.each, each)),
      ...pickAndMap(row.fact, "reads", { suggestions, guess, save }),
      element("div", { className: "buttons" }, remove));
    rows.push(row);
    list.append(shown);
    return row;
  }

  for (const [name, fact] of Object.entries(stored)) add(name, fact);
  const adding = button(words.addFact, () => (add("", { action: "" }).input.focus(), save()));
  const editor = replace(field, [list, element("div", { className: "buttons" }, adding)]);
  field.form.addEventListener("submit", (event) => {
    if (editor.isConnected && !rows.every((row) => row.input.reportValidity())) event.preventDefault();
  });
}

export function undo(field) {
  const stored = jsonOf(field, null);
  if (stored !== null && stored !== false && !(hasOnly(stored, "action", "params") && isMapping(stored.params ?? {}))) return keepAsJson(field);
  const entry = { action: "", params: {}, ...(stored || {}) };
  const save = () => {
    declared.hidden = way.value !== "declared";
    write(field, { default: "", never: "false", declared: asText(entry) }[way.value]);
  };
  // What names the record stays as it was asked. The rest goes back to what the snapshot had.
  const guess = (name) => {
    const naming = Object.values(jsonOf(field.form.elements.snapshot__params, {}) ?? {});
    return ownNames(field.form).includes(name) ? `${naming.length && !naming.includes(name) ? "before" : "params"}.${name}` : undefined;
  };
  const suggestions = (name) => [`before.${name}`, `result.${name}`, "result.id", ...ownNames(field.form).map((own) => `params.${own}`)];
  const ways = { default: words.undoDefault, declared: words.undoDeclared, never: words.undoNever };
  const way = Object.assign(select(ways, stored ? "declared" : stored === false ? "never" : "default", save), { ariaLabel: field.labels[0].textContent });
  const declared = element("div", { hidden: !stored }, ...pickAndMap(entry, "writes", { suggestions, guess, save }));
  replace(field, [way, declared]);
}
