// Calls to the server, and what the page says when one fails.
import { fill, flag } from "./dom.js";

const [PATIENCE, RETRY] = [3000, 1500]; // milliseconds

/** A route's answer. While the server is slow or away this keeps trying, and tells `onDelay` why. */
export async function call(route, body, onDelay, signal) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body };
  for (;;) {
    const timer = setTimeout(onDelay, PATIENCE, "The server has not answered yet. Still waiting…");
    const response = await fetch(`api/${route}`, { ...post, signal }).catch(() => null);
    const answer = await response?.json().catch(() => null);
    clearTimeout(timer);
    signal?.throwIfAborted();
    if (response?.ok && answer) return answer;
    const isAway = !response || response.ok || response.status > 501; // cut off, or so a proxy says
    if (!isAway) throw new Error(answer?.error ?? `The server failed with status ${response.status}.`);
    onDelay("The server does not answer. Check that it is running. This page keeps trying.");
    await new Promise((resolve) => setTimeout(resolve, RETRY));
  }
}

/**
 * Returns a function that sends `request()` to a route, unless its answer is on show already.
 * `show` gets the answer and the request, or null. `place` has the `.error`; `controls()` are those it reads.
 */
export function caller({ place, controls, route, request, show }) {
  let running, sent, model;

  function report(message) {
    fill(place.querySelector(".error"), message);
    show(null);
  }

  return async () => {
    const invalid = [...controls()].find((control) => control.matches(":invalid"));
    const body = invalid ? null : request();
    if (body && JSON.stringify(body) === sent) return;
    running?.abort(); // which also stops the server's work on it
    const { signal } = (running = new AbortController());
    sent = JSON.stringify(body);
    place.ariaBusy = true;
    try {
      if (invalid) throw new Error(`${label(invalid)}: ${invalid.validationMessage}`);
      if (model !== `${body.model} ${body.target}`) report(null); // never one model's results under another's name
      model = `${body.model} ${body.target}`;
      const answer = await call(route, sent, report, signal);
      fill(place.querySelector(".error"));
      show(answer, body);
    } catch (error) {
      if (signal.aborted) return;
      sent = null;
      report(invalid ? error.message : inPageWords(error.message, [...controls()]));
    }
    place.ariaBusy = false;
  };
}

const label = (control) => control.ariaLabel ?? control.labels[0].firstChild.data.trim();

/** A refusal with each flag replaced by its control's label, and without the note for whoever runs the server. */
function inPageWords(message, controls) {
  return message.replace(/ \(The server's .*\)$/, "").replace(/--([a-z-]+)/g, (_, name) => {
    const control = controls.find((own) => flag(own.name) === name);
    return `“${control ? label(control) : name}”`;
  });
}
