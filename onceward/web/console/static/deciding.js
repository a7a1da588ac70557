// Keeps the inbox's ticks by id, and follows a decided call to its end. The pages work without this.
"use strict";

function keepTicks(form) {
  const ticks = [...form.querySelectorAll("[type=checkbox]")];
  const [words, hint] = [byId("ticks"), byId("ticks").textContent];
  const count = () => {
    const ticked = ticks.filter((tick) => tick.checked).map((tick) => tick.name);
    words.textContent = ticked.length ? `${ticked.length} ticked` : hint;
    return ticked;
  };
  form.addEventListener("change", () => history.replaceState({ ...history.state, ticked: count() }, ""));
  addEventListener("pageshow", () => {
    for (const tick of ticks) tick.checked = history.state?.ticked?.includes(tick.name) ?? false;
    count();
  });
}

async function followOutcome() {
  const warning = byId("out-of-date");
  const sent = new Map();
  for (let pause = 300; "follow" in byId("outcome").dataset; pause = Math.min(pause * 1.3, 10000)) {
    await new Promise((resume) => setTimeout(resume, pause));
    if (document.hidden) continue;
    try {
      const options = { redirect: "manual", signal: AbortSignal.timeout(30000) };
      const response = await fetch(byId("outcome").dataset.follow || location.href, options);
      if (!response.ok) throw new Error(response.statusText);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      for (const fresh of page.querySelectorAll("[data-live]")) {
        for (const each of fresh.querySelectorAll("noscript")) each.remove();
        if (sent.get(fresh.id) === fresh.outerHTML) continue;
        sent.set(fresh.id, fresh.outerHTML);
        replace(byId(fresh.id), fresh);
      }
      warning.hidden = true;
    } catch {
      warning.textContent = "This may be out of date: the server cannot be reached, or you are signed out.";
      warning.hidden = false;
    }
  }
}

if (byId("selection")) keepTicks(byId("selection"));
if (byId("outcome") && byId("out-of-date")) followOutcome();
