// Starts the four parts, and shows the one that the address names.
import { startBeam } from "./beam.js";
import { fill, roving } from "./dom.js";
import { startGenerate } from "./generate.js";
import { startNeighbours } from "./neighbours.js";
import { call } from "./server.js";
import { startTranslate } from "./translate.js";

const tabs = [...document.querySelectorAll("[role=tab]")];
const parts = tabs.map((tab) => document.getElementById(tab.getAttribute("aria-controls")));
const report = (message) => fill(document.getElementById("failure"), message);

function follow(first) {
  const named = parts.find((part) => `#${part.id}` === location.hash.split("?")[0]);
  if (!named) history.replaceState(null, "", `#${first.id}`);
  const chosen = parts.indexOf(named ?? first);
  tabs.forEach((tab, index) => {
    tab.ariaSelected = index === chosen;
    tab.tabIndex = index === chosen ? 0 : -1;
    parts[index].hidden = index !== chosen;
  });
  parts[chosen].dispatchEvent(new Event("open"));
  if (tabs.includes(document.activeElement)) tabs[chosen].focus();
}

try {
  const catalogue = await call("catalogue", null, report);
  report(null);
  [startTranslate, startBeam, startGenerate, startNeighbours].forEach((start, i) => start(parts[i], catalogue));
  const first = parts[catalogue.models.some((model) => model.kind === "translator") ? 0 : 2];
  roving(tabs, (i) => {
    if (!parts[i].hidden) return;
    history.pushState(null, "", parts[i].dataset.address ?? `#${parts[i].id}`);
    follow(first);
  });
  addEventListener("popstate", () => follow(first));
  follow(first);
} catch (error) {
  report(error.message);
}
