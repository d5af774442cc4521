// An action's parameters as rows. Keywords that rows do not show, such as `pattern`, stay as they are.
import { button, element, hasOnly, isObject, jsonOf, keepAsJson, labelled, linesOf, replace, select, words, write } from "./dom.js";

const TYPES = ["string", "number", "integer", "boolean"];
const limitsOf = (type) => (type === "string" ? ["minLength", "maxLength"] : type === "boolean" ? [] : ["minimum", "maximum"]);

function fitsRows(schema) {
  const plainChoice = (type) => (choice) => (type === "string" ? typeof choice === "string" && /^[^,，\s]([^,，\n]*[^,，\s])?$/.test(choice) : typeof choice === "number");
  const plain = (one) => isObject(one) && TYPES.includes(one.type) && (!one.enum || one.enum.every?.(plainChoice(one.type)));
  const properties = schema?.properties ?? {};
  return hasOnly(schema, "type", "properties", "required") && isObject(properties) && Object.values(properties).every(plain)
    && (schema.required ?? []).every?.((name) => name in properties);
}

export function parameters(field) {
  const schema = jsonOf(field, {});
  if (!fitsRows(schema)) return keepAsJson(field);
  const form = field.form.elements;
  const rows = [];
  const list = element("div");

  function save() {
    for (const row of rows) {
      const repeated = rows.some((other) => other !== row && other.name === row.name);
      row.input.setCustomValidity(row.name && !repeated ? "" : words.badName);
    }
    const properties = Object.fromEntries(rows.map((row) => [row.name, row.schema]));
    write(field, JSON.stringify({ type: "object", properties, required: rows.filter((row) => row.required).map((row) => row.name) }, null, 2));
  }

  // `sensitive` and `editable` are fields of their own, which can also name fields of the result.
  function listIn(key, name, wanted) {
    const others = linesOf(form[key]).filter((line) => line !== name && line !== "none");
    write(form[key], [...others, ...(wanted && name ? [name] : [])].join("\n"));
  }

  function add(name, own, required) {
    const row = { name, schema: own, required };
    const keep = (key, value) => (value === undefined ? delete own[key] : (own[key] = value), save());
    const text = (value, oninput) => element("input", { value: value ?? "", oninput: (event) => oninput(event.target.value.trim(), event.target) });
    const numbers = (typed, input) => {
      const read = typed.map((item) => Number(item.normalize("NFKC")));
      input.setCustomValidity(read.every(Number.isFinite) ? "" : words.badNumber);
      return read;
    };
    const marks = ["sensitive", "editable"].map((key) => {
      const box = element("input", { type: "checkbox", checked: linesOf(form[key]).includes(name), onchange: () => listIn(key, row.name, box.checked) });
      return [key, box];
    });
    row.input = text(name, (value) => {
      for (const [key, box] of marks.filter(([, box]) => box.checked)) listIn(key, row.name, false), listIn(key, value, box.checked);
      row.name = value;
      save();
    });
    const limits = [0, 1].map((end) => text(own[limitsOf(own.type)[end]], (value, input) => keep(limitsOf(own.type)[end], numbers(value ? [value] : [], input)[0])));
    const choices = text(own.enum?.join(", "), (value, input) => {
      const items = value.split(/[,，]/).map((item) => item.trim()).filter(Boolean);
      const read = own.type === "string" ? items : numbers(items, input);
      keep("enum", read.length ? read : undefined);
    });
    const fit = () => [...limits, choices].forEach((input) => (input.disabled = own.type === "boolean"));
    const type = select(Object.fromEntries(TYPES.map((kind) => [kind, words[kind]])), own.type, () => {
      if (limitsOf(own.type)[0] !== limitsOf(type.value)[0]) {
        for (const key of [...limitsOf(own.type), "enum"]) delete own[key];
        for (const input of [...limits, choices]) (input.value = ""), input.setCustomValidity("");
      }
      keep("type", type.value);
      fit();
    });
    const must = element("input", { type: "checkbox", checked: required, onchange: () => ((row.required = must.checked), save()) });
    const remove = button(words.remove, () => {
      rows.splice(rows.indexOf(row), 1);
      listIn("editable", row.name, false);
      shown.remove();
      adding.focus();
      save();
    });
    const shown = element("div", { className: "entry" },
      element("div", { className: "columns" }, labelled(words.name, row.input), labelled(words.type, type), labelled(words.description, text(own.description, (value) => keep("description", value || undefined)))),
      element("div", { className: "columns" }, labelled(words.least, limits[0]), labelled(words.most, limits[1]), labelled(words.choices, choices)),
      element("div", { className: "buttons" }, labelled(words.required, must), ...marks.map(([key, box]) => labelled(words[key], box)), remove));
    fit();
    rows.push(row);
    list.append(shown);
    return row;
  }

  for (const [name, own] of Object.entries(schema.properties ?? {})) add(name, own, (schema.required ?? []).includes(name));
  const adding = button(words.addParameter, () => {
    add("", { type: "string" }, true).input.focus();
    save();
  });
  const editor = replace(field, [list, element("div", { className: "buttons" }, adding)]);

  // A name in the path or the statement must be a parameter.
  for (const [key, pattern] of [["path", /\{([^{}]+)\}/g], ["sql", /(?<![:\w'"]):(?!reach_)([\p{L}_][\p{L}\d_]*)/gu]]) {
    form[key]?.addEventListener("change", () => {
      const named = new Set([...form[key].value.matchAll(pattern)].map((match) => match[1]));
      const missing = [...named].filter((name) => editor.isConnected && !rows.some((row) => row.name === name) && !form.fixed?.value.includes(`"${name}"`));
      for (const name of missing) add(name, { type: "string" }, true);
      if (missing.length) save();
    });
  }
  // The theme turns the browser's own validation off, and a row with a fault would be lost.
  field.form.addEventListener("submit", (event) => {
    if (editor.isConnected && ![...editor.querySelectorAll("input")].every((input) => input.reportValidity())) event.preventDefault();
  });
}
