// Every page works without this. It shows local times, guards forms, and keeps a run's page up to date.
"use strict";

const MOST_ENTRIES = 600;
const byId = (id) => document.getElementById(id);

function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    const when = new Date(time.dateTime);
    const today = when.toDateString() === new Date().toDateString();
    const style = "clock" in time.dataset && today ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" };
    time.title = time.dateTime;
    time.textContent = when.toLocaleString(undefined, style);
  }
}

function guardForms() {
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (form.method !== "post") return;
    if (form.ariaBusy === "true") event.preventDefault();
    form.ariaBusy = "true";
    setTimeout(() => (form.ariaBusy = null), 5000);
  });
  // With changes in the fields, the plain button would approve what the person has just corrected.
  const markEdits = () => {
    const fields = [...document.querySelectorAll("[data-was]")];
    for (const field of fields) field.classList.toggle("changed", field.value !== field.dataset.was);
    const edited = Boolean(document.querySelector("#edit .changed, #edit [type=checkbox]:checked"));
    for (const button of document.querySelectorAll("[data-unless-edited]")) button.disabled = edited;
    if (byId("edited")) byId("edited").hidden = !edited;
  };
  document.addEventListener("input", markEdits);
  markEdits();
}

// A choice of files past the limits is explained beside it, and its form is not sent.
function guardUploads() {
  const refuses = (chooser) => {
    const { mostFiles, mostBytes, limits, offers } = chooser.dataset;
    const files = [...chooser.files];
    const size = files.reduce((sum, file) => sum + file.size, 0);
    // The server counts the whole body. Files that go straight to the store are counted alone.
    const framing = offers ? 0 : 1024 * (files.length + 8);
    const chosen = files.length > mostFiles ? `${files.length} files` : size + framing > mostBytes ? `${Math.ceil(size / 2 ** 20)} MiB` : "";
    say(`${chooser.id}-refusal`, chosen && `You chose ${chosen}, and the limit is ${limits}. Choose fewer or smaller files.`);
    return Boolean(chosen);
  };
  document.addEventListener("change", ({ target }) => target.matches("[data-most-bytes]") && refuses(target));
  const stop = (event) => {
    const chooser = event.target.querySelector("[data-most-bytes]");
    if (!chooser || !refuses(chooser)) return;
    event.preventDefault();
    event.stopPropagation();
    chooser.focus();
  };
  document.addEventListener("submit", stop, { capture: true });
}

// The style sheet keeps room for a sticky bar. Only here is it known how high the bar has grown.
function keepFocusInView() {
  const bars = [...document.querySelectorAll("[data-sticky], .ticked")];
  const measure = new ResizeObserver(() => {
    const height = Math.max(...bars.map((bar) => bar.offsetHeight));
    document.documentElement.style.setProperty("--bar", `${height}px`);
  });
  for (const bar of bars) measure.observe(bar);
  const uncover = () => {
    const control = document.activeElement;
    if (!control.matches(":focus-visible") || bars.some((bar) => bar.contains(control))) return;
    const own = control.getBoundingClientRect();
    const covers = ({ top, bottom }) => own.bottom > top && own.top < bottom;
    if (bars.some((bar) => covers(bar.getBoundingClientRect()))) control.scrollIntoView({ block: "nearest" });
  };
  // Ticking a row is what makes the inbox's bar stick.
  for (const kind of ["focusin", "change"]) document.addEventListener(kind, () => requestAnimationFrame(uncover));
  // Not every browser opens a closed section for a link into it.
  document.addEventListener("click", ({ target }) => {
    const wanted = target.closest("a[href^='#']")?.hash.slice(1);
    if (wanted) byId(wanted)?.closest("details")?.setAttribute("open", "");
  });
}

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

function inUse(part) {
  const typing = part.contains(document.activeElement) && document.activeElement.matches("input, textarea, select");
  return typing || part.matches("[data-kept]") || part.querySelector("[aria-busy]") || isWrittenIn(part);
}

function isWrittenIn(part) {
  if (part.querySelector("[data-refused]")) return true;
  return [...part.querySelectorAll("input, textarea, select")].some((field) =>
    field.options
      ? field.selectedIndex !== Math.max([...field.options].findIndex((option) => option.defaultSelected), 0)
      : field.value !== field.defaultValue || field.checked !== field.defaultChecked,
  );
}

// What the server last sent for each part, so that one which has not changed is left alone.
const drawn = new WeakMap();

// What the person had opened stays open, and the focus stays where it was.
function replace(old, part) {
  const opened = [old, ...old.querySelectorAll("details[id]")].filter((each) => each.open).map((each) => each.id);
  const controls = (root) => [root, ...root.querySelectorAll("a, button, summary")];
  const name = (control) => `${control.tagName} ${control.closest("[id]").id} ${control.getAttribute("href")}`;
  const focused = old.contains(document.activeElement) && name(document.activeElement);
  old.replaceWith(part);
  for (const id of opened) byId(id)?.setAttribute("open", "");
  if (focused) controls(part).find((control) => name(control) === focused)?.focus({ preventScroll: true });
}

function update(region, fresh) {
  const wanted = [...fresh.children];
  const present = new Map([...region.children].map((part) => [part.id, part]));
  for (const [id, part] of present) {
    const gone = !wanted.some((each) => each.id === id);
    if (gone && !isWrittenIn(part)) part.remove();
    else if (gone !== part.classList.contains("overtaken")) {
      // What was written stays, to be copied, but can no longer be sent.
      part.classList.toggle("overtaken", gone);
      for (const button of part.querySelectorAll("button")) button.disabled = gone;
    }
  }
  let previous = null;
  for (const part of wanted) {
    const old = present.get(part.id);
    if (old && (drawn.get(old) === part.outerHTML || inUse(old))) {
      // A hint says what the form will do, which may have changed.
      for (const hint of part.querySelectorAll(".hint[id]")) if (byId(hint.id)) say(hint.id, hint.textContent);
      previous = old;
      continue;
    }
    drawn.set(part, part.outerHTML);
    localize(part);
    if (old) replace(old, part);
    else if (previous) previous.after(part);
    else region.prepend(part);
    previous = part;
  }
}

function append(timeline, html) {
  const entries = parse(html);
  localize(entries);
  timeline.append(entries);
  if (timeline.children.length <= MOST_ENTRIES) return;
  while (timeline.children.length > MOST_ENTRIES) timeline.firstElementChild.remove();
  byId("earlier").hidden = false;
  byId("earlier").firstElementChild.search = `?until=${Math.min(...[...timeline.children].map((each) => each.dataset.seq)) - 1}`;
}

function say(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
  byId(id).hidden = !text;
}

// Whoever has gone to the end of the timeline keeps it in view, however the page grows or shrinks above it.
function keepingTheEnd(change) {
  const place = () => byId("end").getBoundingClientRect().top;
  const before = place();
  const follows = before > 0 && before < innerHeight && (scrollY > 0 || location.hash === "#end");
  change();
  if (follows && place() !== before) scrollBy(0, place() - before);
}

async function follow(timeline) {
  const { nonce } = timeline.dataset;
  // Without a cursor the page shows an earlier part of the timeline, and only the rest is kept up to date.
  let { after = "", stamp } = timeline.dataset;
  for (let pause = 300; ; ) {
    await new Promise((resume) => setTimeout(resume, pause));
    if (document.hidden) {
      pause = 1000;
      continue;
    }
    try {
      const url = `${timeline.dataset.poll}?${new URLSearchParams({ after, stamp, nonce })}`;
      const response = await fetch(url, { redirect: "manual", signal: AbortSignal.timeout(30000) });
      if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) {
        return say("connection", "You are signed out, so this page is no longer kept up to date. Reload it to sign in.");
      }
      if (!response.ok) throw new Error(response.statusText);
      const news = await response.json();
      if (news.erased) return location.reload();
      ({ stamp, pause } = news);
      keepingTheEnd(() => {
        for (const fresh of [...parse(news.regions).children]) if (byId(fresh.id)) update(byId(fresh.id), fresh);
        if (after === "") return;
        after = news.after;
        append(timeline, news.events);
        say("draft", news.draft);
      });
      say("connection", "");
    } catch {
      say("connection", "The server cannot be reached, so this page may be out of date. Trying again.");
      pause = Math.min(pause * 2 + 1000, 15000);
    }
  }
}

for (const part of document.querySelectorAll("[data-region] > *")) drawn.set(part, part.outerHTML);
localize(document);
guardForms();
guardUploads();
keepFocusInView();
// The answer to a form is drawn at the form's address. A reload should fetch the page, not send the form again.
const address = document.querySelector("[data-address]")?.dataset.address;
if (address && address !== location.pathname) history.replaceState(null, "", address);
if (byId("timeline")?.dataset.poll) follow(byId("timeline"));
