// Every page works without this script.

for (const button of document.querySelectorAll("[data-copy]")) {
  button.addEventListener("click", async () => {
    const source = document.getElementById(button.dataset.copy);
    getSelection().selectAllChildren(source);
    // The clipboard API exists only on HTTPS and localhost.
    await (navigator.clipboard?.writeText(source.textContent) ?? document.execCommand("copy"));
    button.textContent = button.dataset.done;
  });
}

// Follow a call that is queued or running to its outcome.
const followed = document.querySelector("[data-follow]");
const address = location.pathname.replace(/do\/\w+\/$/, "change/");
let leftAt = 0; // reloading would cancel a link that has just been clicked
async function follow(pause) {
  const page = await fetch(address).then((answer) => answer.text(), () => null);
  const now = page && new DOMParser().parseFromString(page, "text/html").querySelector("[data-follow]");
  const changed = page && now?.dataset.follow !== followed.dataset.follow;
  if (changed && Date.now() - leftAt > 10000) location.replace(address);
  else setTimeout(follow, pause, Math.min(pause * 1.5, 10000));
}
if (followed) {
  addEventListener("beforeunload", () => (leftAt = Date.now()));
  setTimeout(follow, 400, 600);
}

// While an approver types, the server says what the button would run. The seal of that changes with the words.
const review = document.getElementById("review");
let latest = 0;
async function nameWhatRuns() {
  const [turn, button] = [++latest, review.querySelector("[value=approve]")];
  const show = (said) => {
    const address = new URL(button.formAction);
    address.searchParams.set("named", said.seal);
    button.formAction = address;
    review.querySelector("#named").textContent = said.names;
    review.querySelector("#consequence").textContent = said.consequence;
  };
  const nothing = { names: "", seal: "", consequence: "" };
  show(nothing);
  button.ariaDisabled = "true"; // a disabled button takes no focus, so Tab would land on Deny
  for (const details of review.querySelectorAll("details")) details.open ||= isFilledIn(details);
  const note = document.getElementById("unedited");
  if (note) note.hidden = !isFilledIn(review.querySelector("#edit"));
  await new Promise((resume) => setTimeout(resume, 150));
  if (turn !== latest) return;
  const said = await fetch(review.dataset.check, { method: "POST", body: new FormData(review) })
    .then((answer) => answer.json())
    .catch(() => nothing);
  if (turn !== latest) return;
  show(said);
  button.ariaDisabled = null;
}
function isFilledIn(part) {
  const fields = [...(part?.querySelectorAll("input, textarea") ?? [])];
  return fields.some((field) => (field.type === "checkbox" ? field.checked !== field.defaultChecked : field.value !== field.defaultValue));
}
for (const details of review?.querySelectorAll("details") ?? []) {
  details.addEventListener("input", nameWhatRuns);
  // Back restores what was typed, after the page has loaded and with no event.
  addEventListener("pageshow", () => setTimeout(() => isFilledIn(details) && nameWhatRuns()));
}

// A vote is sent once. A disabled button would be left out of the form, so it only looks busy.
for (const form of document.querySelectorAll("form:has([name=decision])")) {
  form.addEventListener("submit", (event) => {
    if (form.ariaBusy || event.submitter?.ariaDisabled) return event.preventDefault();
    form.ariaBusy = "true";
    event.submitter?.classList.add("busy");
  });
  addEventListener("pageshow", () => {
    form.ariaBusy = null;
    document.querySelector(".busy")?.classList.remove("busy");
  });
}

// The theme keeps the page hidden until its own scripts have run.
addEventListener("load", () => setTimeout(() => document.querySelector("#review [aria-invalid]")?.focus(), 50));

for (const select of document.querySelectorAll("[data-submits]")) select.addEventListener("change", () => select.form.submit());

// Choosing several rows: one box for all, and the number on the buttons.
for (const form of document.querySelectorAll("form:has([data-counts])")) {
  const name = form.querySelector("[data-counts]").dataset.counts;
  const count = (event) => {
    const boxes = [...form.querySelectorAll(`input[name="${name}"]`)];
    if (event?.target.dataset.selects) for (const box of boxes) box.checked = event.target.checked;
    const chosen = boxes.filter((box) => box.checked || box.type === "hidden").length;
    for (const counter of form.querySelectorAll("[data-counts]")) {
      counter.textContent = chosen || "";
      counter.closest("button").disabled = !chosen;
    }
  };
  form.addEventListener("change", count);
  count();
}

// Deciding needs Shift, and a key that is held down decides once, so that the next request is not decided unseen.
addEventListener("keydown", (event) => {
  const typing = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !/^Key/.test(event.code)) return;
  const key = event.shiftKey ? event.key.toUpperCase() : event.key.toLowerCase();
  const rows = [...document.querySelectorAll("[data-row]")];
  const at = rows.indexOf(document.activeElement.closest("[data-row]"));
  if (rows.length && (key === "j" || key === "k")) rows[Math.max(at + (key === "j" ? 1 : -1), 0)]?.querySelector("a").focus();
  else if (key === "x") rows[at]?.querySelector("input").click();
  else if (!event.repeat) [...document.querySelectorAll("[data-key]")].find((control) => control.dataset.key === key)?.click();
});

for (const search of document.querySelectorAll("[data-narrows]")) {
  search.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  search.addEventListener("input", () => {
    const wanted = search.value.toLowerCase();
    for (const row of document.querySelectorAll(search.dataset.narrows)) {
      row.hidden = !row.textContent.toLowerCase().includes(wanted);
      if (wanted && !row.hidden) row.closest("details")?.setAttribute("open", "");
    }
    for (const heading of search.form?.querySelectorAll("h3") ?? []) heading.hidden = Boolean(wanted);
  });
}
