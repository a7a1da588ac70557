// Sends files that are too large for the server straight to the store, and then starts the run with their digests.
"use strict";

const chooser = document.querySelector("[data-offers]");
let sending = false;

function tell(text, bad = false) {
  byId("sending").classList.toggle("bad", bad);
  say("sending", text);
}

async function sendAhead(file) {
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", await file.arrayBuffer()));
  const digest = [...hash].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  const body = new URLSearchParams({ csrf: chooser.form.elements.csrf.value, digest, size: file.size });
  const answer = await fetch(chooser.dataset.offers, { method: "POST", body, redirect: "manual" });
  const offer = await answer.json().catch(() => ({ detail: "Reload the page, and sign in if it asks." }));
  if (!offer.url) throw new Error(offer.detail);
  const stored = await fetch(offer.url, { method: "PUT", headers: offer.headers, body: file }).catch(() => {
    throw new Error("The store cannot be reached, or its CORS rules do not allow a PUT from this site.");
  });
  if (!stored.ok) throw new Error(`The store answered ${stored.status}. Try again.`);
  return `${digest} ${file.name}`;
}

chooser.form.addEventListener("submit", async (event) => {
  const files = [...chooser.files];
  const size = files.reduce((sum, file) => sum + file.size, 0);
  if (size <= Number(chooser.dataset.direct) && !sending) return;
  event.preventDefault();
  if (sending) return;
  if (!crypto.subtle) return tell("Files this large can be sent only over HTTPS.", true);
  sending = true;
  const named = [];
  for (const file of files) {
    try {
      tell(`Sending ${file.name} (${named.length + 1} of ${files.length})…`);
      named.push(await sendAhead(file));
    } catch (error) {
      sending = false;
      return tell(`${file.name} was not sent, and no run was started. ${error.message}`, true);
    }
  }
  // Only for this one submission, so that the form is as the person left it if they come back to it.
  const swap = ({ formData }) => {
    formData.delete("files");
    for (const each of named) formData.append("uploaded", each);
  };
  chooser.form.addEventListener("formdata", swap, { once: true });
  tell("");
  sending = false;
  chooser.form.submit();
});
