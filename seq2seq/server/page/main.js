// Starts the four parts, and switches between them.
import { startBeam } from "./beam.js";
import { call, fill, roving } from "./dom.js";
import { startGenerate } from "./generate.js";
import { startNeighbours } from "./neighbours.js";
import { startTranslate } from "./translate.js";

const tabs = [...document.querySelectorAll("[role=tab]")];
const parts = tabs.map((tab) => document.getElementById(tab.getAttribute("aria-controls")));

function show(chosen) {
  tabs.forEach((tab, index) => {
    tab.setAttribute("aria-selected", index === chosen);
    tab.tabIndex = index === chosen ? 0 : -1;
    parts[index].hidden = index !== chosen;
  });
  history.replaceState(null, "", `#${parts[chosen].id}`);
}

try {
  const catalogue = await call("catalogue");
  const [translate, beam, generate, neighbours] = parts;
  const search = startBeam(beam, catalogue);
  startTranslate(translate, catalogue, (way, text) => {
    tabs[parts.indexOf(beam)].focus();
    search(way, text);
  });
  startGenerate(generate, catalogue);
  startNeighbours(neighbours, catalogue);
  roving(tabs, show);
  const first = catalogue.models.some((model) => model.kind === "translator") ? translate : generate;
  const follow = () => show(parts.indexOf(parts.find((part) => `#${part.id}` === location.hash) ?? first));
  addEventListener("hashchange", follow);
  follow();
} catch (error) {
  fill(document.getElementById("failure"), error.message);
}
