// Picking people, groups or actions by searching for them.
import { ask, element, linesOf, replace, words, write } from "./dom.js";

function described(value, label) {
  const [kind, name] = value.split(/:(.*)/);
  const quiet = name ? words[kind] : label && label !== value ? value : "";
  return [label ?? name ?? words[value === "none" && value] ?? value, element("span", { className: "quiet" }, quiet ? ` ${quiet}` : "")];
}

export function picker({ source, label, placeholder, chosen, single, onchange, offersNobody }) {
  const chips = element("div", { className: "chips" });
  const found = element("div", { className: "found", hidden: true });
  const search = element("input", { type: "search", placeholder: placeholder || words.search, ariaLabel: label, autocomplete: "off" });
  const whole = element("div", { className: "picker" }, chips, search, found);
  let latest = 0;

  function set(values) {
    chosen = values;
    draw();
    search.value = "";
    search.setCustomValidity("");
    search.focus();
    close();
    onchange(values);
  }

  function draw() {
    const chip = (value) =>
      element("button", { type: "button", className: "chip", value, onclick: () => set(chosen.filter((other) => other !== value)) }, element("span", { className: "sr-only" }, `${words.remove} `), ...described(value), element("span", { ariaHidden: "true" }, " ×"));
    chips.replaceChildren(...chosen.map(chip));
  }

  function close() {
    latest++;
    found.hidden = true;
  }

  async function offer() {
    const turn = ++latest;
    const { choices } = await ask({ source, q: search.value });
    if (turn !== latest) return;
    if (offersNobody && !search.value) choices.push(["none", undefined]);
    const option = ([value, text]) => {
      const onclick = () => set(single || value === "none" ? [value] : [...chosen.filter((other) => other !== "none"), value]);
      // The search keeps the focus, or Safari would close the list before the click.
      return element("button", { type: "button", value, onclick, onmousedown: (event) => event.preventDefault() }, ...described(value, text));
    };
    const options = choices.filter(([value]) => !chosen.includes(value)).map(option);
    found.replaceChildren(...(options.length ? options : [element("p", { className: "quiet" }, words.nothingFound)]));
    found.hidden = false;
  }

  search.oninput = search.onclick = offer;
  // Or the form would be saved without the name that it shows.
  search.addEventListener("input", () => search.setCustomValidity(search.value.trim() ? words.notPicked : ""));
  whole.addEventListener("focusout", (event) => whole.contains(event.relatedTarget) || close());
  whole.onkeydown = async (event) => {
    const inSearch = event.target === search;
    if (!["ArrowDown", "ArrowUp", "Escape", ...(inSearch ? ["Enter"] : [])].includes(event.key) || event.isComposing) return;
    event.preventDefault();
    if (event.key === "Escape") return search.focus(), close();
    if (inSearch) await offer();
    const options = [...found.querySelectorAll("button")];
    if (event.key === "Enter") return search.value && options[0]?.click();
    (options[options.indexOf(event.target) + (event.key === "ArrowDown" ? 1 : -1)] ?? search).focus();
  };
  draw();
  return whole;
}

export function pickerFor(field) {
  const made = picker({
    source: field.dataset.source,
    label: field.labels[0].textContent.trim(),
    placeholder: field.placeholder,
    chosen: linesOf(field),
    single: field.tagName === "INPUT" || "single" in field.dataset,
    offersNobody: field.form.id === "action_form" && ["allow", "approvers"].includes(field.name),
    onchange: (values) => write(field, values.join("\n")),
  });
  replace(field, [made], { json: false });
}
