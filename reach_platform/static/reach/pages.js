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
async function follow(pause) {
  const page = await fetch(address).then((answer) => answer.text(), () => null);
  const now = page && new DOMParser().parseFromString(page, "text/html").querySelector("[data-follow]");
  if (page && now?.dataset.follow !== followed.dataset.follow) location.replace(address);
  else setTimeout(follow, pause, Math.min(pause * 1.5, 10000));
}
if (followed) setTimeout(follow, 400, 600);

// While an approver edits, the server says what the button would run.
const review = document.getElementById("review");
let latest = 0;
review?.querySelector("#edit")?.addEventListener("input", async () => {
  const turn = ++latest;
  review.querySelector("#amounts").textContent = review.querySelector("#consequence").textContent = "";
  await new Promise((resume) => setTimeout(resume, 150));
  if (turn !== latest) return;
  const answer = await fetch(review.dataset.check, { method: "POST", body: new FormData(review) });
  const said = await answer.json();
  if (turn !== latest) return;
  review.querySelector("#amounts").textContent = said.amounts;
  review.querySelector("#consequence").textContent = said.consequence;
});

// The theme keeps the page hidden until its own scripts have run.
addEventListener("load", () => setTimeout(() => document.querySelector("#review [aria-invalid]")?.focus(), 50));
